//! The scripts that `oracle/check` has just recorded, in the directory `$LIGHTFOOT_SCRIPTS`.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use lightfoot::{Cache, Host, Task};

use super::{Mode, assert_all_agree, assert_all_agree_on_tmpfs, scripts_under};

pub fn scripts() -> Vec<PathBuf> {
    let directory = env::var_os("LIGHTFOOT_SCRIPTS")
        .expect("LIGHTFOOT_SCRIPTS must name a directory of scripts; oracle/check makes one");
    scripts_under(Path::new(&directory))
}

/// Whether a script is of a profile that stays user 0 and sets no extended attributes.
fn suits_a_host(script: &Path) -> bool {
    let name = script.file_name().unwrap().to_string_lossy();
    name.starts_with("files-") || name.starts_with("at-")
}

fn difference_on_host(script: &Path, cache: Cache, mode: Mode) -> Option<String> {
    let root = tempfile::tempdir().unwrap();
    fs::set_permissions(&root, Permissions::from_mode(0o755)).unwrap();
    let task = Task::new(Host::open(&root).unwrap().cache(cache));
    Some(format!("{} ({cache:?})", mode.first_difference(task, script)?))
}

#[test]
#[ignore = "needs scripts from oracle/check"]
fn scripts_agree_with_linux_on_tmpfs_in_every_mode() {
    assert_all_agree_on_tmpfs(&scripts());
}

#[test]
#[ignore = "needs root, and scripts from oracle/check"]
fn scripts_agree_with_linux_on_a_host_directory_with_every_cache() {
    assert!(rustix::process::geteuid().is_root(), "the scripts expect their files to be root's");
    let mut scripts = scripts();
    scripts.retain(|script| suits_a_host(script));
    assert!(!scripts.is_empty(), "there is no script of the profiles `files` and `at`");

    // Host calls are slow, so each run is in the users' mode and in one other, taken in turn.
    let modes = Mode::all();
    let mut others = modes[1..].iter().cycle();
    assert_all_agree(&scripts, |script| {
        let caches = [Cache::Never, Cache::For(Duration::from_secs(1)), Cache::Always];
        caches.into_iter().find_map(|cache| {
            let modes = [modes[0], *others.next().unwrap()];
            modes.into_iter().find_map(|mode| difference_on_host(script, cache, mode))
        })
    });
}
