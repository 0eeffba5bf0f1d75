//! The namespace, and the calls that are run on it.

use std::hint::black_box;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use lightfoot::backend::{Lease, Token, Traits};
use lightfoot::proc::{Area, Entry, HidePid};
use lightfoot::testing::{set_path_cache, set_splitting};
use lightfoot::{
    Access, AclKind, Cache, Credentials, Errno, Handle, Host, Location, MountOptions, Permissions,
    Proc, Resolve, Task, Tmpfs,
};
use test_support::nfs::{Mock, Server};

use crate::memory::{await_other_threads, in_arena, protected};

#[path = "../suite/remote.rs"]
#[expect(dead_code, reason = "the suite uses the rest")]
mod remote;

const LONG: &str = "/a/b/a name too long to be stored inline in its entry";

/// Paths, and what `stat` says of each.
const PATHS: &[(&str, Result<(), Errno>)] = &[
    ("/", Ok(())),
    ("/a/b/file", Ok(())),
    ("b/./../b//file", Ok(())),
    (LONG, Ok(())),
    ("/a/b/missing", Err(Errno::ENOENT)),
    ("/a/missing/file", Err(Errno::ENOENT)),
    ("/a/b/file/below", Err(Errno::ENOTDIR)),
    ("/closed/file", Err(Errno::EACCES)),
    ("/group/file", Ok(())),
    ("/acl/file", Ok(())),
    ("/denied/file", Err(Errno::EACCES)),
    ("/host/acl/file", Ok(())),
    ("/overlay/acl/file", Ok(())),
    ("/split", Ok(())),
    ("/split/file", Ok(())),
    ("/split/missing", Err(Errno::ENOENT)),
    ("/link/file", Ok(())),
    ("/a/last", Ok(())),
    ("/loop", Err(Errno::ELOOP)),
    ("/mnt/inner/../inner/../../a/b/file", Ok(())),
    ("/mnt/inner/bound/b/../b/file", Ok(())),
    ("/mnt/inner/bound/last", Err(Errno::ELOOP)),
    ("/host/dir/file", Ok(())),
    ("/host/link", Ok(())),
    ("/host/dir/missing", Err(Errno::ENOENT)),
    ("/remote/dir/.", Ok(())),
    ("/nfs/dir/file", Ok(())),
    ("/nfs/link", Ok(())),
    ("/nfs/dir/missing", Err(Errno::ENOENT)),
    ("/image/dir/file", Ok(())),
    ("/image/link", Ok(())),
    ("/overlay/a/b/file", Ok(())),
    ("/overlay/a/new", Ok(())),
    ("/overlay/a/missing", Err(Errno::ENOENT)),
    ("/over-host/link", Ok(())),
    ("/folded/Dir/File", Ok(())),
    ("/folded/dIR/fILE", Ok(())),
    ("/folded/dir/CAFE\u{301}", Ok(())),
    ("/folded/dir/Missing", Err(Errno::ENOENT)),
    ("/folded-fork/dIR/fILE", Ok(())),
    ("/image/dir/missing", Err(Errno::ENOENT)),
    ("/proc/1/status", Ok(())),
    ("/proc/1/task/1/stat", Ok(())),
    ("/proc/1/fd/0", Err(Errno::EACCES)),
    ("/proc/1/cwd", Err(Errno::EACCES)),
    ("/proc/999/status", Err(Errno::ENOENT)),
    ("/proc/self/maps", Ok(())),
    ("/proc/thread-self/maps", Ok(())),
    ("/proc/self/statm", Ok(())),
    ("/proc/self/status", Ok(())),
    ("/proc/thread-self/comm", Ok(())),
    ("/proc/self/cwd/b/file", Ok(())),
    ("/proc/self/root/link/..", Ok(())),
    ("/proc/self/fd/0", Ok(())),
    ("/proc/self/fd/0/file", Ok(())),
    ("/proc/self/fd/7", Err(Errno::ENOENT)),
    ("/proc/self/fdinfo/0", Ok(())),
    ("/proc/self/ns/mnt", Ok(())),
    ("/proc/self/map_files/1000-2000", Ok(())),
    ("/proc/net/dev", Ok(())),
    ("/proc/mounts", Ok(())),
    ("/proc/sys/fs/dentry-state", Ok(())),
    ("/proc/sys/missing", Err(Errno::ENOENT)),
    ("/hidden/1/stat", Err(Errno::ENOENT)),
    ("/hidden/self/stat", Ok(())),
];

struct Scene {
    task: Task,
    dir: Handle,
    _first: Task,
    _server: Mock,
}

fn build(host: &Path) -> Scene {
    let root = Task::new(Tmpfs::new());
    for dir in ["/a/b", "/closed", "/group", "/mnt", "/host", "/remote", "/proc", "/hidden"] {
        root.create_dir_all(dir).unwrap();
    }
    for file in ["/a/b/file", LONG, "/group/file"] {
        root.write(file, "").unwrap();
    }
    for (target, link) in [("a/b", "/link"), ("/link/file", "/a/last"), ("loop", "/loop")] {
        root.symlink(target, link).unwrap();
    }
    set_splitting(true);
    root.create_dir("/split").and_then(|()| root.write("/split/file", "")).unwrap();
    set_splitting(false);
    root.set_permissions("/closed", Permissions::from_mode(0o700)).unwrap();
    root.set_permissions("/group", Permissions::from_mode(0o750)).unwrap();
    root.chown("/group", None, Some(7)).unwrap();
    root.mount("/mnt", Tmpfs::new()).unwrap();
    root.create_dir("/mnt/inner").unwrap();
    root.mount("/mnt/inner", Tmpfs::new()).unwrap();
    root.create_dir("/mnt/inner/bound").unwrap();
    root.bind("/a", "/mnt/inner/bound").unwrap();
    root.remount("/mnt/inner/bound", MountOptions::new().read_only(true).no_symfollow(true))
        .unwrap();

    root.mount("/host", Host::open(host).unwrap().cache(Cache::For(Duration::from_secs(3600))))
        .unwrap();
    root.set_permissions("/host", Permissions::from_mode(0o755)).unwrap();
    root.create_dir("/host/dir").unwrap();
    root.write("/host/dir/file", "").unwrap();
    root.symlink("dir/file", "/host/link").unwrap();

    let image = lightfoot_ufs::Memory::new(1 << 20);
    lightfoot_ufs::Layout::new().format(image.clone()).unwrap();
    root.create_dir("/image").unwrap();
    root.mount("/image", lightfoot_ufs::Options::new().write(true).open_storage(image).unwrap())
        .unwrap();
    root.create_dir("/image/dir").unwrap();
    root.write("/image/dir/file", "").unwrap();
    root.symlink("dir/file", "/image/link").unwrap();

    let server = Mock::start();
    server.tree.create_dir("/dir").and_then(|()| server.tree.write("/dir/file", "")).unwrap();
    server.tree.symlink("dir/file", "/link").unwrap();
    let nfs = lightfoot_nfs::Options::new().attribute_timeout(Duration::from_secs(3600));
    root.create_dir("/nfs").and_then(|()| root.mount("/nfs", nfs.connect(server.url())?)).unwrap();

    let lower = Task::new(Tmpfs::new());
    lower.create_dir_all("/a/b").and_then(|()| lower.write("/a/b/file", "")).unwrap();
    for (task, dir) in [(&root, "/acl"), (&root, "/host/acl"), (&lower, "/acl"), (&root, "/denied")]
    {
        let allowed = if dir == "/denied" { "-" } else { "rx" };
        let acl = format!(
            "u::rwx,u:2000:{allowed},g::-,m::rx,o::{}",
            if dir == "/denied" { "rx" } else { "-" }
        );
        let (file, acl) = (format!("{dir}/file"), acl.parse().unwrap());
        task.create_dir(dir).and_then(|()| task.write(&file, "")).unwrap();
        [dir, &file]
            .iter()
            .for_each(|path| task.set_acl(path, AclKind::Access, Some(&acl)).unwrap());
    }
    for (point, task, dir) in [("/overlay", &lower, "/"), ("/over-host", &root, "/host")] {
        root.create_dir(point).unwrap();
        root.mount(
            point,
            lightfoot::overlay::Options::new().hide("*.key").over_dir(task, dir).unwrap(),
        )
        .unwrap();
    }
    root.write("/overlay/a/new", "").unwrap();
    ["/folded", "/folded-fork"].iter().for_each(|point| root.create_dir(point).unwrap());
    root.mount("/folded", Tmpfs::new().casefold()).unwrap();
    root.create_dir("/folded/Dir").unwrap();
    ["File", "Caf\u{e9}"]
        .iter()
        .for_each(|name| root.write(format!("/folded/Dir/{name}"), "").unwrap());
    let frozen = lightfoot::overlay::Frozen::new(&root, "/folded").unwrap();
    root.mount("/folded-fork", frozen.fork()).unwrap();

    let token = Token::new();
    let remote =
        remote::Remote::new(Task::new(Tmpfs::new())).leased(move || Lease::FOREVER.until(&token));
    root.mount("/remote", remote.with(|remote| remote.traits = Traits::cached().checks_access()))
        .unwrap();
    root.create_dir("/remote/dir").unwrap();
    let proc = Proc::new(&root);
    root.mount("/proc", proc.clone()).unwrap();
    root.mount("/hidden", Proc::new(&root).hide_pid(HidePid::Invisible)).unwrap();

    let credentials = Credentials::new(2000, 2000).with_groups(&[7]);
    let task =
        root.spawn().own_namespace().credentials(credentials).current_dir("/a").start().unwrap();
    task.descriptors().insert(task.open("b").unwrap(), false).unwrap();
    proc.add(Area::Tasks, "maps", Entry::text("").private()).unwrap();
    proc.add(Area::Tasks, "statm", Entry::text("")).unwrap();
    proc.add(Area::Net, "dev", Entry::text("")).unwrap();
    proc.add(Area::MapFiles(&task), "1000-2000", Entry::jump(task.handle("b/file").unwrap()))
        .unwrap();
    Scene { dir: task.handle("/a").unwrap(), task, _first: root, _server: server }
}

/// Returns how many results were allocated, or `None` if an answer was wrong. It cannot panic,
/// which would write to static data.
fn calls(task: &Task, at: Location, expected: Result<(), Errno>) -> Option<usize> {
    let errno = |error: lightfoot::Error| error.errno();
    let seen =
        [task.metadata(at).map(drop), task.access(at, Access::READ), task.describe(at).map(drop)];
    black_box(task.symlink_metadata(at).is_ok());
    // A namespace has no real path. Its name is printed on the way to that answer.
    let real = task.canonicalize(at).map(drop).map_err(errno);
    let text = task.read_link(at);
    let is_namespace =
        text.as_ref().is_ok_and(|text| text.as_os_str().as_encoded_bytes().starts_with(b"mnt:"));
    let results = 2 * usize::from(expected.is_ok()) + usize::from(text.is_ok());
    let is_real = real == if is_namespace { Err(Errno::ENOENT) } else { expected };
    (seen.map(|result| result.map_err(errno)) == [expected; 3] && is_real).then_some(results)
}

fn cases(scene: &Scene) -> Vec<(Location<'_>, Result<(), Errno>)> {
    let by_handle = [
        (lightfoot::ToLocation::to_location(&scene.dir), Ok(())),
        (scene.dir.at("b/../b/file").resolve(Resolve::BENEATH), Ok(())),
        (scene.dir.at("/b/file").resolve(Resolve::IN_ROOT), Ok(())),
    ];
    PATHS.iter().map(|(path, expected)| (Location::new(path), *expected)).chain(by_handle).collect()
}

/// Shows that the protection catches what it is there for.
fn trespass(scene: &Scene, how: &str) {
    static COUNTER: AtomicUsize = AtomicUsize::new(0);
    static NONZERO_COUNTER: AtomicUsize = AtomicUsize::new(1);
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable).unwrap();
    protected(|| match how {
        "arc" => drop(black_box(scene.task.clone())),
        "reference" => drop(black_box(scene.dir.clone())),
        "counter" => drop(black_box(&COUNTER).fetch_add(1, Ordering::Relaxed)),
        _ => drop(black_box(&NONZERO_COUNTER).fetch_add(1, Ordering::Relaxed)),
    });
}

pub fn run() {
    let host = match std::env::var_os("TRESPASS_IN") {
        Some(parent) => tempfile::tempdir_in(parent),
        None => tempfile::tempdir(),
    };
    let host = host.unwrap();
    // This thread gets its own state for reclamation now, outside the arena.
    Task::new(Tmpfs::new()).exists("/a/b").unwrap();
    let scene = in_arena(|| {
        let scene = build(host.path());
        // Each path is repeated until the thread looks it up whole, and records it.
        for (at, expected) in cases(&scene).repeat(2).into_iter().flat_map(|case| [case; 3]) {
            assert!(calls(&scene.task, at, expected).is_some(), "{at:?} gave a wrong answer");
        }
        scene
    });
    await_other_threads();
    if let Ok(how) = std::env::var("TRESPASS") {
        return trespass(&scene, &how);
    }

    let mut passed = 0;
    for (at, expected) in cases(&scene) {
        eprintln!("{at:?}");
        for uses_cache in [false, true] {
            set_path_cache(uses_cache);
            // The first call may allocate this thread's buffer for following links.
            let mut results = None;
            protected(|| results = calls(&scene.task, at, expected));
            let allocations = protected(|| results = results.and(calls(&scene.task, at, expected)));
            assert_eq!(Some(allocations), results, "allocations, and results that need one");
            passed += 1;
        }
    }
    for how in ["arc", "reference", "counter", "nonzero counter"] {
        let mut again = Command::new(std::env::current_exe().unwrap());
        let status = again.env("TRESPASS", how).env("TRESPASS_IN", host.path()).status().unwrap();
        assert_eq!(
            status.signal(),
            Some(rustix::process::Signal::SEGV.as_raw()),
            "a planted {how} went unnoticed"
        );
        passed += 1;
    }
    println!("{passed} passed, 0 failed");
}
