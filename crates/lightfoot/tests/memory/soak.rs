//! Many threads on every back end at once, some of them paused in the middle of a call.
//! `LIGHTFOOT_SOAK` gives the seconds.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use lightfoot::{Errno, Host, Overlay, Proc, Result, Task, Tmpfs, Unmount, overlay, testing};
use lightfoot_nfs::Nfs;
use lightfoot_ufs::{Layout, Memory};
use test_support::nfs::{Mock, Server};
use test_support::{RandomCalls, random_tree};

use crate::Meter;

const THREADS: u64 = 64;
const MOUNTS: [&str; 6] = ["/tmpfs", "/host", "/overlay", "/stored", "/ufs", "/nfs"];
/// Most of it is what the mounts may hold.
const MAX_BYTES: usize = 256 << 20;
const MAX_DESCRIPTORS: usize = 400;
/// Each thread's slot in the reclaimer is kept for the next, with room for a batch.
const KEPT_BYTES: usize = 2 << 20;

fn descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

/// Calls race, so most errors are in order.
fn assert_sound<T>(what: &str, result: Result<T>) {
    if let Err(error) = result {
        let faults = [Errno::EIO, Errno::EUCLEAN, Errno::EMFILE, Errno::EBADF, Errno::EROFS];
        assert!(!faults.contains(&error.errno()), "{what}: {error}");
    }
}

/// A task's whole life.
fn visit(root: &Task, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mount = MOUNTS[random.usize(..MOUNTS.len())];
    let builder = root.spawn().current_dir(mount);
    let task = if random.bool() { builder.own_namespace() } else { builder }.start().unwrap();
    let (mut calls, point) = (RandomCalls::new(seed, 20_000), format!("/points/{}", task.id()));
    for _ in 0..20 {
        let (what, result) = calls.make(&task);
        assert_sound(&format!("{what} in {mount}"), result);
        let path = random.choice(["a", "a/d", "b/c", "d", "e", "c/f"]).unwrap();
        assert_sound(mount, task.canonicalize(path).and_then(|path| task.metadata(path)));
        assert_sound(mount, task.read(path));
        assert_sound(mount, task.read_dir(path).map(Iterator::count));
    }
    match random.u8(..8) {
        0 => assert_sound(mount, task.remove_dir_all(random.choice(["a", "b", "c"]).unwrap())),
        1 => task.filesystem(mount).unwrap().invalidate_all(),
        2 => task.read_dir("/proc").unwrap().for_each(|entry| {
            assert_sound("/proc", task.read(entry.unwrap().path().join("status")));
        }),
        3 => {
            task.create_dir(&point).and_then(|()| task.mount(&point, Tmpfs::new())).unwrap();
            let _open = task.create(format!("{point}/file")).unwrap();
            task.unmount_with(&point, random.choice([Unmount::Lazy, Unmount::Forced]).unwrap())
                .unwrap();
            task.remove_dir(&point).unwrap();
        }
        _ => {}
    }
}

/// Returns how many tasks came and went, and the most bytes and descriptors in use.
fn soak(meter: &Meter, span: Duration) -> (u64, usize, usize) {
    let (root, server, image) = (Task::new(Tmpfs::new()), Mock::start(), Memory::new(16 << 20));
    let [host, lower, upper] = [(); 3].map(|()| tempfile::tempdir().unwrap());
    MOUNTS.iter().chain(&["/proc", "/points"]).for_each(|dir| root.create_dir(dir).unwrap());
    random_tree(&Task::new(Host::open(&lower).unwrap()), 1);
    Layout::new().format(image.clone()).unwrap();
    let ufs = lightfoot_ufs::Options::new().write(true);
    root.mount("/proc", Proc::new(&root)).unwrap();
    root.mount("/tmpfs", Tmpfs::new()).unwrap();
    root.mount("/host", Host::open(&host).unwrap()).unwrap();
    root.mount("/overlay", Overlay::over(Host::open(&lower).unwrap())).unwrap();
    root.mount(
        "/stored",
        overlay::Options::new().upper(&upper).watch(true).over_host(&lower).unwrap(),
    )
    .unwrap();
    root.mount("/ufs", ufs.open_storage(image.clone()).unwrap()).unwrap();
    root.mount("/nfs", Nfs::connect(server.url()).unwrap()).unwrap();

    let (visits, is_over, start) = (AtomicU64::new(0), AtomicBool::new(false), Instant::now());
    let work = || {
        testing::on_stall(|_| {
            if fastrand::u32(..20_000) == 0 {
                thread::sleep(Duration::from_millis(fastrand::u64(..100)));
            }
        });
        while !is_over.load(Relaxed) {
            visit(&root, visits.fetch_add(1, Relaxed));
        }
    };
    let (mut bytes, mut open) = (0, 0);
    thread::scope(|scope| {
        let crew: Vec<_> = (0..THREADS).map(|_| scope.spawn(work)).collect();
        while start.elapsed() < span && !crew.iter().any(|thread| thread.is_finished()) {
            thread::sleep(Duration::from_millis(100));
            (bytes, open) = (bytes.max(meter.with_garbage()), open.max(descriptors()));
        }
        is_over.store(true, Relaxed);
        crew.into_iter().for_each(|thread| thread.join().unwrap());
    });
    MOUNTS.iter().for_each(|mount| root.unmount(mount).unwrap());
    let report = ufs.check(image).unwrap();
    assert!(report.is_consistent(), "{report:?}");
    (visits.into_inner(), bytes, open)
}

#[test]
fn memory_and_descriptors_stay_bounded_and_come_back() {
    let seconds = std::env::var("LIGHTFOOT_SOAK").map_or(2, |text| text.parse().unwrap());
    let (meter, before) = (Meter::start(), descriptors());
    let (visits, bytes, open) = soak(&meter, Duration::from_secs(seconds));
    // The threads of the server, the client and the watcher end by themselves.
    let deadline = Instant::now() + Duration::from_secs(20);
    while (descriptors() > before || meter.read() > KEPT_BYTES) && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(10));
    }
    let (kept, after) = (meter.read(), descriptors());
    println!(
        "{visits} tasks; {bytes} bytes at most, {kept} after; descriptors {before}, {open}, {after}"
    );
    assert!(bytes < MAX_BYTES && open < MAX_DESCRIPTORS);
    assert!(kept <= KEPT_BYTES && after <= before);
}
