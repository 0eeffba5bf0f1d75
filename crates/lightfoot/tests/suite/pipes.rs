//! Pipes and FIFOs between threads. Call scripts hold their capacity and their errors to the kernel.

use std::io::{IoSlice, Read, Write};
use std::sync::Arc;
use std::thread;

use lightfoot::{
    Errno, File, FileType, MountOptions, OpenFlags, OpenOptions, Overlay, Result, Task, Tmpfs,
    Unmount,
};

use crate::blocking::block;
use crate::scene::*;

const CAPACITY: usize = 65536;

pub fn pipe(task: &Task) -> (File, File) {
    task.pipe(OpenFlags::empty()).unwrap()
}

pub fn open(task: &Task, path: &str, flags: OpenFlags) -> Result<File> {
    task.open_with(path, &OpenOptions::from_flags(flags))
}

/// With a FIFO at `/mnt/fifo`.
pub fn with_fifo() -> Task {
    let task = with_proc(&["/mnt/"]);
    task.mount_with("/mnt", Tmpfs::new(), MountOptions::new().fifos(true)).unwrap();
    task.make_node("/mnt/fifo", FileType::Fifo, 0o666, 0).unwrap();
    task
}

fn opening(task: &Task, flags: OpenFlags) -> impl FnOnce() -> Result<File> + use<> {
    let task = task.clone();
    move || open(&task, "/mnt/fifo", flags)
}

#[test]
fn a_fifo_opens_only_on_a_mount_that_allows_it_and_a_guest_cannot_change_that() {
    let task = with_fifo();
    task.remount("/mnt", MountOptions::new()).unwrap();
    assert_eq!(errno(task.open("/mnt/fifo")), Errno::ENXIO);
    let guest = task.spawn().own_namespace().start().unwrap();
    assert_eq!(errno(guest.remount("/mnt", MountOptions::new().fifos(true))), Errno::EPERM);

    task.remount("/mnt", MountOptions::new().fifos(true).read_only(true)).unwrap();
    assert_eq!(open(&task, "/mnt/fifo", OpenFlags::RDWR).unwrap().write_next(b"x").unwrap(), 1);
}

#[test]
fn each_side_of_a_fifo_waits_for_the_other_even_if_that_closes_at_once() {
    let overlay = tree(&["/mnt/"]);
    overlay
        .mount_with("/mnt", Overlay::over(Tmpfs::new()), MountOptions::new().fifos(true))
        .unwrap();
    overlay.make_node("/mnt/fifo", FileType::Fifo, 0o666, 0).unwrap();
    for task in [with_fifo(), overlay] {
        let reader = block(opening(&task, OpenFlags::RDONLY));
        task.write("/mnt/fifo", "brief").unwrap();
        assert_eq!(std::io::read_to_string(reader.finish().unwrap()).unwrap(), "brief");

        let writer = block(opening(&task, OpenFlags::WRONLY));
        drop(task.open("/mnt/fifo").unwrap());
        assert_eq!(errno(writer.finish().unwrap().write_next(b"x")), Errno::EPIPE);
    }
}

#[test]
fn an_interrupted_open_leaves_no_end_behind() {
    let task = with_fifo();
    assert_eq!(errno(block(opening(&task, OpenFlags::RDONLY)).interrupt()), Errno::EINTR);
    let writer = open(&task, "/mnt/fifo", OpenFlags::WRONLY | OpenFlags::NONBLOCK);
    assert_eq!(errno(writer), Errno::ENXIO);
    task.unmount("/mnt").unwrap();
}

#[test]
fn a_blocked_write_returns_what_it_has_written_however_it_ends() {
    let task = tree(&[]);
    for is_interrupted in [false, true] {
        let (reader, writer) = pipe(&task);
        let writer = Arc::new(writer);
        let write = |len| {
            let writer = Arc::clone(&writer);
            block(move || writer.write_next(&vec![1; len]).map_err(|error| error.errno()))
        };
        let (partial, none) = (write(CAPACITY + 4096), write(1));
        let ends = match is_interrupted {
            true => [partial.interrupt(), none.interrupt()],
            false => {
                drop(reader);
                [partial.finish(), none.finish()]
            }
        };
        assert_eq!(
            ends,
            [Ok(CAPACITY), Err(if is_interrupted { Errno::EINTR } else { Errno::EPIPE })]
        );
    }
}

#[test]
fn an_interrupt_that_cuts_a_write_short_also_ends_the_loop_around_it() {
    let task = with_fifo();
    let _idle = open(&task, "/mnt/fifo", OpenFlags::NONBLOCK).unwrap();
    let writer = block(move || task.write("/mnt/fifo", vec![0; 4 * CAPACITY]));
    assert_eq!(errno(writer.interrupt()), Errno::EINTR);
}

#[test]
fn a_larger_capacity_wakes_a_writer() {
    let (reader, writer) = pipe(&tree(&[]));
    let writer = block(move || writer.write_next(&[0; CAPACITY + 1]));
    assert_eq!(reader.set_pipe_capacity(CAPACITY + 1).unwrap(), 2 * CAPACITY);
    assert_eq!(writer.finish().unwrap(), CAPACITY + 1);
}

#[test]
fn small_writes_of_many_threads_arrive_whole_and_in_order() {
    let (mut reader, writer) = pipe(&tree(&[]));
    let (threads, each) = (4u8, rounds(2000));
    let len_of = |serial: usize| 3 + serial * 37 % 4094;
    for id in 0..threads {
        let writer = writer.try_clone().unwrap();
        thread::spawn(move || {
            for serial in 0..each {
                let (head, rest) = ([id, serial as u8], vec![id; len_of(serial) - 2]);
                let written =
                    writer.write_vectored_next(&[IoSlice::new(&head), IoSlice::new(&rest)]);
                assert_eq!(written.unwrap(), len_of(serial));
            }
        });
    }
    drop(writer);
    let (mut next, mut message) = (vec![0; threads.into()], [0; 4096]);
    while reader.read_exact(&mut message[..2]).is_ok() {
        let (id, serial) = (message[0], next[usize::from(message[0])]);
        assert_eq!(message[1], serial as u8);
        reader.read_exact(&mut message[2..len_of(serial)]).unwrap();
        assert!(message[2..len_of(serial)].iter().all(|&byte| byte == id));
        next[usize::from(id)] += 1;
    }
    assert_eq!(next, vec![each; threads.into()]);
}

#[test]
fn large_writes_pass_through_the_smallest_pipe_unchanged() {
    let (mut reader, mut writer) = pipe(&tree(&[]));
    writer.set_pipe_capacity(1).unwrap();
    let mut data = vec![0; 3 << 20];
    fastrand::Rng::with_seed(1).fill(&mut data);
    let sent = data.clone();
    thread::spawn(move || {
        let parts: Vec<_> = sent.chunks(700_001).map(IoSlice::new).collect();
        assert_eq!(writer.write_vectored(&parts).unwrap(), sent.len());
    });
    let mut received = Vec::new();
    reader.read_to_end(&mut received).unwrap();
    assert!(received == data);
}

#[test]
fn a_pipe_shows_in_proc_and_opens_from_there_without_waiting() {
    let task = with_proc(&[]);
    let (reader, writer) = pipe(&task);
    let ino = reader.metadata().unwrap().ino();
    task.descriptors().insert(reader, false).unwrap();
    assert_eq!(link(&task, "/proc/self/fd/0"), format!("pipe:[{ino}]"));
    task.write("/proc/self/fd/0", "again").unwrap();
    drop(writer);
    assert_eq!(task.read("/proc/self/fd/0").unwrap(), b"again");
}

#[test]
fn a_forced_unmount_wakes_all_who_wait_on_a_fifo() {
    let task = with_fifo();
    task.make_node("/mnt/empty", FileType::Fifo, 0o666, 0).unwrap();
    task.make_node("/mnt/full", FileType::Fifo, 0o666, 0).unwrap();
    let [empty, full] =
        ["/mnt/empty", "/mnt/full"].map(|path| open(&task, path, OpenFlags::RDWR).unwrap());
    full.write_next(&[0; CAPACITY]).unwrap();
    let opener = opening(&task, OpenFlags::WRONLY);
    let waiters = [
        block(move || opener().map(drop)),
        block(move || empty.read_next(&mut [0]).map(drop)),
        block(move || full.write_next(&[0]).map(drop)),
    ];
    task.unmount_with("/mnt", Unmount::Forced).unwrap();
    assert_eq!(waiters.map(|waiter| errno(waiter.finish())), [Errno::EIO; 3]);
}

#[test]
fn the_limit_counts_capacity_until_the_last_end_closes() {
    let task = with_fifo();
    let mut limits = task.limits();
    limits.pipe_bytes = 3 * CAPACITY;
    task.set_limits(limits);
    let ((reader, writer), _fifo) =
        (pipe(&task), open(&task, "/mnt/fifo", OpenFlags::RDWR).unwrap());
    assert_eq!(errno(writer.set_pipe_capacity(4 * CAPACITY)), Errno::EPERM);
    writer.set_pipe_capacity(2 * CAPACITY).unwrap();
    drop(writer);
    assert_eq!(errno(task.pipe(OpenFlags::empty())), Errno::ENFILE);
    drop(reader);
    let _two = [pipe(&task), pipe(&task)];
}

#[test]
fn an_interrupt_ends_a_convenience_that_would_try_again_after_another_eintr() {
    let task = Task::with_options(Tmpfs::new(), MountOptions::new().fifos(true));
    task.make_node("/fifo", FileType::Fifo, 0o600, 0).unwrap();
    let interrupt = lightfoot::Interrupt::new();
    interrupt.raise();
    assert_eq!(interrupt.scope(|| task.read("/fifo")), Err(Errno::EINTR.into()));
}
