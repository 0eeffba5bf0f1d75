//! The scripts that `oracle/check` has just recorded, in the directory `$LIGHTFOOT_SCRIPTS`.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use lightfoot::{Cache, Host};

use super::scratch::Scratch;
use super::{
    Mode, assert_all_agree, assert_all_agree_on_tmpfs, is_of, portable, recorded, scripts_under,
    task_on,
};

pub fn scripts() -> Vec<PathBuf> {
    let directory = env::var_os("LIGHTFOOT_SCRIPTS")
        .expect("LIGHTFOOT_SCRIPTS must name a directory of scripts; oracle/check makes one");
    scripts_under(Path::new(&directory))
}

/// Nothing can clear the set-id bits of a host's immutable or append-only file, as a write by another
/// user would. So a script with flags stops at such a write.
fn text_for_host(script: &Path) -> String {
    let (has_flags, mut is_root) = (is_of(script, &["flags"]), true);
    portable(script, |line| {
        let call = line.split(' ').next().unwrap();
        is_root = if call == "as" { line.starts_with("as 0 ") } else { is_root };
        let writes =
            call.contains("write") || ["copy_range", "fallocate", "ftruncate"].contains(&call);
        has_flags && !is_root && writes && !line.contains("=> E")
    })
}

fn difference_on_host(script: &Path, cache: Cache, mode: Mode) -> Option<String> {
    // Filesystems differ in details of the newer calls, and a tmpfs is the one that was recorded.
    let is_general = is_of(script, &["files", "at", "locks"]);
    let root = Scratch::new_in(&if is_general { env::temp_dir() } else { "/dev/shm".into() });
    let task = task_on(Host::open(root.path()).unwrap().cache(cache));
    Some(format!("{} ({cache:?})", mode.first_difference_in(task, script, &text_for_host(script))?))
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
    let mut scripts = [scripts(), recorded::scripts("cases")].concat();
    scripts.retain(|script| {
        is_of(script, &["files", "at", "locks", "pipes", "watch", "io", "acls", "flags"])
    });
    assert!(!scripts.is_empty(), "there is no script that suits a host directory");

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
