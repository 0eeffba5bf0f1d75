//! A name that is replaced by rename, again and again, always leads to a whole file.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use lightfoot::{Cache, Host, Overlay, Task, Tmpfs, overlay};
use lightfoot_fuse::Options;
use lightfoot_nfs::Nfs;
use lightfoot_ufs::{Layout, Memory};
use test_support::nfs::{Mock, Server};
use test_support::rounds;

use crate::Scene;

/// Replaces `b/file` and `b/link` in `root`, while threads read them in the mount. Counts each way in which that fails.
fn failures(scene: &Scene, root: &Path) -> BTreeMap<String, usize> {
    let replace = |round: usize| {
        fs::write(root.join("a/new"), "x".repeat(round % 3 + 1) + ".").unwrap();
        fs::rename(root.join("a/new"), root.join("b/file")).unwrap();
        symlink("file", root.join("a/new")).unwrap();
        fs::rename(root.join("a/new"), root.join("b/link")).unwrap();
    };
    ["a", "b"].into_iter().for_each(|dir| fs::create_dir(root.join(dir)).unwrap());
    replace(0);
    let (is_done, failures) = (AtomicBool::new(false), parking_lot::Mutex::new(BTreeMap::new()));
    let read = || {
        for _ in 0..rounds(150) {
            let results = [
                ("stat", fs::metadata(scene.at("b/file")).map(|found| found.len() > 1)),
                ("read", fs::read(scene.at("b/file")).map(|text| text.ends_with(b"x."))),
                (
                    "readlink",
                    fs::read_link(scene.at("b/link")).map(|text| text == Path::new("file")),
                ),
            ];
            for (call, result) in results.into_iter().filter(|result| !matches!(result.1, Ok(true)))
            {
                *failures.lock().entry(format!("{call}: {result:?}")).or_insert(0) += 1;
            }
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| (1..).take_while(|_| !is_done.load(Relaxed)).for_each(replace));
        let readers = [(); 3].map(|()| scope.spawn(read));
        readers.into_iter().for_each(|reader| drop(reader.join()));
        is_done.store(true, Relaxed);
    });
    failures.into_inner()
}

#[test]
#[ignore = "needs root"]
fn through_the_mount_on_each_back_end() {
    for skips_opens in [false, true] {
        let (dirs, server) = ([(); 3].map(|()| tempfile::tempdir().unwrap()), Mock::start());
        let image = Memory::new(64 << 20);
        Layout::new().format(image.clone()).unwrap();
        let tasks = [
            ("tmpfs", Task::new(Tmpfs::new())),
            ("host", Task::new(Host::open(&dirs[0]).unwrap())),
            ("uncached host", Task::new(Host::open(&dirs[1]).unwrap().cache(Cache::Never))),
            ("overlay", Task::new(Overlay::over(Host::open(&dirs[2]).unwrap()))),
            (
                "UFS",
                Task::new(lightfoot_ufs::Options::new().write(true).open_storage(image).unwrap()),
            ),
            ("NFS", Task::new(Nfs::connect(server.url()).unwrap())),
        ];
        // Without OPEN, only a back end that keeps a file which has lost its name can be served.
        let is_served = |name: &str| !skips_opens || ["tmpfs", "overlay", "UFS"].contains(&name);
        for (name, task) in tasks.into_iter().filter(|task| is_served(task.0)) {
            let options = if skips_opens { Options::new().skip_opens(64) } else { Options::new() };
            let scene = Scene::new(task, options);
            assert_eq!(
                failures(&scene, scene.dir.path()),
                BTreeMap::new(),
                "{name}, skipping opens: {skips_opens}"
            );
        }
    }
}

#[test]
#[ignore = "needs root"]
fn behind_the_mount_in_a_host_directory() {
    for cache in [Cache::Never, Cache::For(std::time::Duration::from_secs(1)), Cache::Watch] {
        let real = tempfile::tempdir().unwrap();
        let scene = Scene::new(Task::new(Host::open(&real).unwrap().cache(cache)), Options::new());
        assert_eq!(failures(&scene, real.path()), BTreeMap::new(), "{cache:?}");
    }
}

#[test]
#[ignore = "needs root"]
fn behind_the_mount_under_an_overlay() {
    let run = |options| {
        let real = tempfile::tempdir().unwrap();
        let task = Task::new(overlay::Options::new().watch(true).over_host(real.path()).unwrap());
        failures(&Scene::new(task, options), real.path())
    };
    assert_eq!(run(Options::new()), BTreeMap::new());
    // With no OPEN, a file can go before its first read. That is an error, and never another file's data.
    let without_opens = run(Options::new().skip_opens(64));
    assert!(
        without_opens.keys().all(|how| how.starts_with("read: ") && how.contains("Stale")),
        "{without_opens:?}"
    );
}
