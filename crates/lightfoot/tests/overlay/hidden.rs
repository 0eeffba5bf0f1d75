//! Hidden paths.

use lightfoot::overlay::{Apply, ConflictKind, Options};
use lightfoot::{Errno, RenameMode};

use crate::scene::*;

const SECRETS: &str = ".env config/keys/id config/token src/.env.local";

fn scene() -> Scene {
    let patterns = "\u{feff}# secrets\r\n.env*  \r\n\r\n!.env.example\r\nkeys/\r\n";
    let lower = tree(&format!("{SECRETS} .env.example config/app src/main token"));
    Scene::with(lower, Options::new().hide(patterns).hide("/config/token"))
}

fn assert_secrets_are_kept(scene: &Scene) {
    SECRETS.split(' ').for_each(|path| assert_eq!(text(&scene.lower, path), path));
}

#[test]
fn they_are_absent_by_every_route() {
    let Scene { over, .. } = scene();
    assert_eq!(paths(&over), ".env.example config config/app src src/main token");
    over.symlink("config", "link").and_then(|()| over.symlink(".env", "direct")).unwrap();
    assert!(
        ["link/token", "direct", "config/keys/id", "src/../.env"]
            .iter()
            .all(|path| !over.exists(path).unwrap())
    );
    over.rename("config", "src/public").unwrap();
    assert!(
        !over.exists("src/public/token").unwrap()
            && over.read_dir("src/public").unwrap().count() == 1
    );
    assert_eq!(over.remove_file(".env").unwrap_err(), Errno::ENOENT);
}

#[test]
fn creating_one_is_refused() {
    let Scene { over, .. } = scene();
    over.create_dir("new")
        .and_then(|()| over.write("new/keys", "a file may have this name"))
        .unwrap();
    over.rename("config", "moved").and_then(|()| over.create_dir("config")).unwrap();
    for refused in [
        over.write(".env", ""),
        over.write("new/.env.absent", ""),
        over.write("config/token", ""),
        over.write("moved/token", ""),
        over.write("moved/keys", ""),
        over.create_dir("keys"),
        over.symlink("token", ".env"),
        over.hard_link("token", ".env"),
        over.rename("token", ".env"),
        over.rename_with("src", "new/keys", RenameMode::Exchange),
    ] {
        assert_eq!(refused.unwrap_err(), Errno::EACCES);
    }
}

#[test]
fn apply_leaves_them_where_they_are() {
    let scene = scene();
    scene.over.remove_dir_all("src").and_then(|()| scene.over.rename("config", "moved")).unwrap();
    assert_done(scene.changes.apply(&Apply::new()));
    assert_secrets_are_kept(&scene);
    assert_eq!(paths(&scene.over), ".env.example config moved moved/app src token");
}

#[test]
fn not_even_force_overwrites_one() {
    let scene = scene();
    let over = &scene.over;
    add(over, "mine/token");
    over.remove_dir_all("config").and_then(|()| over.rename("mine", "config")).unwrap();
    over.remove_dir_all("src").and_then(|()| over.write("src", "")).unwrap();
    let hidden = ["config/token", "src"].map(|path| (path.to_owned(), ConflictKind::Hidden));
    assert_eq!(scene.conflicts(Apply::new().force(true)), hidden);
    assert_secrets_are_kept(&scene);
}
