//! In an async store, a call that waits leaves the executor's only thread free, and one that need not wait stays on it.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use lightfoot::{
    Backend, Errno, FileType, MountOptions, OpenFlags, OpenOptions, Overlay, Task, without_waiting,
};
use lightfoot_nfs::{Nfs, Options};
use test_support::nfs::{Fate, Mock, Proxy, Server};
use tokio::runtime::Builder;

use crate::host::Guest;
use crate::scene::{PREVIEWS, memory, program, results, run, tree, whole};

/// Runs the guest on one thread, which also calls `meanwhile` again and again. Returns the output, and how many other
/// threads were started.
fn run_beside(guest: &mut Guest, mut meanwhile: impl FnMut()) -> (String, usize) {
    let (threads, mut builder) = (Arc::new(AtomicUsize::new(0)), Builder::new_current_thread());
    let count = Arc::clone(&threads);
    let runtime =
        builder.enable_all().on_thread_start(move || _ = count.fetch_add(1, SeqCst)).build();
    let output = runtime.unwrap().block_on(async {
        let mut running = std::pin::pin!(guest.run_async());
        loop {
            tokio::select! {
                biased;
                output = &mut running => break output.unwrap(),
                () = tokio::task::yield_now() => (meanwhile(), std::thread::yield_now()).0,
            }
        }
    });
    (output, threads.load(SeqCst))
}

fn start(name: &'static str, preview: u8, task: &Task, args: &[&str]) -> Guest {
    program(name, preview).start(whole(task), true, args).unwrap()
}

/// A call that blocks the executor fails after a while, instead of hanging the test.
fn connect(url: &str) -> Nfs {
    let options = Options::new().soft(true).timeout(Duration::from_secs(10)).retransmissions(0);
    options.attribute_timeout(Duration::from_secs(3600)).reserved_port(false).connect(url).unwrap()
}

fn needs_the_executor_for_each_reply<B: Backend>(mount: fn(Nfs) -> B) {
    for preview in PREVIEWS {
        for case in ["contents", "names", "times"] {
            let (plain, mock) = (Mock::start(), Mock::start());
            let reference = Task::new(mount(connect(&plain.url())));
            let expected = run("ordinary", preview, case, whole(&reference));

            let proxy = Proxy::start(&mock.url());
            let task = Task::new(mount(connect(proxy.url())));
            let mut guest = start("ordinary", preview, &task, &[case]);
            proxy.set_rule(|_, _| Fate::Hold);
            let (output, _) = run_beside(&mut guest, || proxy.release());
            proxy.set_rule(|_, _| Fate::Pass);
            proxy.release();
            drop(guest);
            assert_eq!(output, expected, "preview {preview}");
            tree(&task, "/").assert_equals(&tree(&reference, "/"), case);
        }
    }
}

#[test]
fn every_call_on_nfs_yields() {
    needs_the_executor_for_each_reply(|nfs| nfs);
}

#[test]
fn every_call_on_an_overlay_of_nfs_yields() {
    needs_the_executor_for_each_reply(Overlay::over);
}

#[test]
fn a_warm_lookup_and_any_call_in_memory_make_no_hop() {
    for preview in PREVIEWS {
        let mock = Mock::start();
        crate::crowd::fill(&mock.tree).unwrap();
        let task = Task::new(connect(&mock.url()));
        let hops = || run_beside(&mut start("workloads", preview, &task, &["stat", "64"]), || ()).1;
        assert_ne!(hops(), 0);
        assert_eq!(hops(), 0, "preview {preview}");
        assert_eq!(run_beside(&mut start("ordinary", preview, &memory(), &["names"]), || ()).1, 0);
    }
}

fn with_fifo() -> Task {
    let task = memory();
    task.remount("/", MountOptions::new().fifos(true)).unwrap();
    task.make_node("/fifo", FileType::Fifo, 0o666, 0).unwrap();
    task
}

/// The guest reads more than a pipe holds, from a writer on the executor's thread.
fn feed(preview: u8, case: &str) -> String {
    let (task, mut writer, mut left) = (with_fifo(), None, 200_000);
    let options = OpenOptions::from_flags(OpenFlags::WRONLY | OpenFlags::NONBLOCK);
    let write = || match &writer {
        None if left > 0 => writer = task.open_with("/fifo", &options).ok(),
        Some(file) if left > 0 => {
            left -= file.write_next(&[0; 50_000][..left.min(50_000)]).unwrap_or(0)
        }
        _ => writer = None,
    };
    run_beside(&mut start("pipes", preview, &task, &[case]), write).0
}

#[test]
fn opening_reading_and_writing_a_fifo_yield() {
    for preview in PREVIEWS {
        assert_eq!(results(&feed(preview, "drain")), ["0", "200000"]);

        let (task, mut total) = (with_fifo(), 0);
        let reader =
            task.open_with("/fifo", &OpenOptions::from_flags(OpenFlags::NONBLOCK)).unwrap();
        let mut read = || total += reader.read_next(&mut [0; 70_000]).unwrap_or(0);
        let (output, _) = run_beside(&mut start("pipes", preview, &task, &["fill"]), &mut read);
        read();
        assert_eq!((results(&output), total), (vec!["0", "300000"], 300_000));
    }
}

#[test]
fn a_module_polls_a_fifo_and_need_not_block_on_it() {
    assert_eq!(results(&feed(1, "polled")), ["0", "1", "0", "200000"]);
    for is_async in [false, true] {
        let guest = program("pipes", 1).start(whole(&with_fifo()), is_async, &["alone"]);
        let output = guest.unwrap().run().unwrap();
        let expected = ["No such device or address", "0", "0", "1", "0", "4", "1", "4", "1"];
        assert_eq!(results(&output), expected, "{output}");
    }
}

#[test]
fn a_read_that_is_cancelled_loses_nothing() {
    assert_eq!(results(&run("pipes", 3, "cancelled", whole(&with_fifo()))), ["1", "2", "4"]);
}

#[test]
fn dropping_a_guest_frees_the_thread_that_waits_for_it() {
    for preview in PREVIEWS {
        let task = with_fifo();
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let mut guest = start("pipes", preview, &task, &["drain"]);
        let timed =
            async { tokio::time::timeout(Duration::from_millis(100), guest.run_async()).await };
        assert!(runtime.block_on(timed).is_err());
        // Dropping a runtime waits for its threads.
        drop((guest, runtime));
        let options = OpenOptions::from_flags(OpenFlags::WRONLY | OpenFlags::NONBLOCK);
        assert_eq!(
            without_waiting(|| task.open_with("/fifo", &options)).unwrap_err(),
            Errno::ENXIO
        );
    }
}
