//! Waiting on several files, wakers, streams that report readiness, and interrupts.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use lightfoot::backend::{Attributes, Call, Found, Inode, Lease, Lookup, NewNode};
use lightfoot::{
    Backend, Errno, File, FileType, Interrupt, OpenFlags, PollFile, Readiness, Result, Stream,
    Task, Unmount, poll,
};

use crate::blocking::block;
use crate::pipes::{open, pipe, with_fifo};
use crate::scene::*;

fn readable<const N: usize>(
    files: &[File; N],
    timeout: Option<Duration>,
) -> Result<[Readiness; N]> {
    let mut polled = files.each_ref().map(|file| PollFile::new(file, Readiness::READABLE));
    let count = poll(&mut polled, timeout)?;
    assert_eq!(count, polled.iter().filter(|one| one.ready() != Readiness::empty()).count());
    Ok(polled.map(|one| one.ready()))
}

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Wakes>) {
        self.0.fetch_add(1, SeqCst);
    }
}

/// A stream of single bytes, which the test sends.
#[derive(Default)]
struct Mailbox(Mutex<(Vec<u8>, Vec<Waker>)>);

impl Mailbox {
    fn open(self: &Arc<Self>, task: &Task, flags: OpenFlags) -> File {
        task.open_stream(Arc::clone(self) as _, FileType::Socket, "socket:[1]", flags).unwrap()
    }

    fn send(&self, byte: u8) {
        let (bytes, wakers) = &mut *self.0.lock().unwrap();
        bytes.push(byte);
        wakers.drain(..).for_each(Waker::wake);
    }
}

impl Stream for Mailbox {
    fn read(&self, _: &Call, buffer: &mut [u8], _: Option<u64>) -> Result<usize> {
        buffer[0] = self.0.lock().unwrap().0.pop().ok_or(Errno::EAGAIN)?;
        Ok(1)
    }

    fn poll(&self, _: &Call, waker: Option<&Waker>) -> Option<Readiness> {
        let (bytes, wakers) = &mut *self.0.lock().unwrap();
        wakers.extend(waker.cloned());
        Some(if bytes.is_empty() { Readiness::empty() } else { Readiness::READABLE })
    }

    fn ioctl(&self, _: &Call, request: u32, argument: &mut [u8]) -> Result<u32> {
        argument.reverse();
        Ok(request + 1)
    }
}

#[test]
fn one_call_waits_on_a_pipe_a_stream_and_a_watcher() {
    let (none, ready) = (Readiness::empty(), Readiness::READABLE);
    for which in 0..4 {
        let task = tree(&[]);
        let ((reader, writer), mailbox) = (pipe(&task), Arc::<Mailbox>::default());
        let watcher = task.watcher(OpenFlags::empty()).unwrap();
        task.watch(&watcher, "/", lightfoot::WatchMask::CREATE).unwrap();
        let files =
            [reader, mailbox.open(&task, OpenFlags::RDONLY), watcher.file().try_clone().unwrap()];
        let waiter = block(move || readable(&files, None).unwrap());
        match which {
            0 => drop(writer.write_next(b"x")),
            1 => mailbox.send(1),
            2 => task.create_dir("/new").unwrap(),
            _ => drop(writer),
        }
        let expected = [
            [ready, none, none],
            [none, ready, none],
            [none, none, ready],
            [Readiness::HANG_UP, none, none],
        ];
        assert_eq!(waiter.finish(), expected[which]);
    }
}

#[test]
fn a_poll_ends_at_its_timeout_at_an_interrupt_and_at_a_forced_unmount() {
    let task = with_fifo();
    let fifo = || [open(&task, "/mnt/fifo", OpenFlags::RDWR).unwrap()];
    for timeout in [Duration::ZERO, Duration::from_millis(20)] {
        let start = Instant::now();
        assert_eq!(readable(&fifo(), Some(timeout)).unwrap(), [Readiness::empty()]);
        assert!(start.elapsed() >= timeout);
    }
    let waiter = |files: [File; 1]| block(move || readable(&files, Some(Duration::MAX)));
    assert_eq!(errno(waiter(fifo()).interrupt()), Errno::EINTR);
    let killed = waiter(fifo());
    task.unmount_with("/mnt", Unmount::Forced).unwrap();
    assert_eq!(killed.finish().unwrap(), [Readiness::ERROR]);
}

#[test]
fn a_future_s_waker_is_kept_once_and_woken_by_a_change_or_a_forced_unmount() {
    let task = with_fifo();
    let fifo = open(&task, "/mnt/fifo", OpenFlags::RDWR | OpenFlags::NONBLOCK).unwrap();
    let wakes = Arc::<Wakes>::default();
    let waker = Waker::from(Arc::clone(&wakes));
    let poll = || fifo.poll_ready(&mut Context::from_waker(&waker), Readiness::READABLE);
    (0..100).for_each(|_| assert_eq!(poll(), Poll::Pending));
    fifo.write_next(b"x").unwrap();
    assert_eq!((wakes.0.load(SeqCst), poll()), (1, Poll::Ready(Readiness::READABLE)));

    fifo.read_next(&mut [0]).unwrap();
    assert_eq!(poll(), Poll::Pending);
    let before = wakes.0.load(SeqCst);
    task.unmount_with("/mnt", Unmount::Forced).unwrap();
    assert!(wakes.0.load(SeqCst) > before);
    assert_eq!(poll(), Poll::Ready(Readiness::ERROR));
}

#[test]
fn a_forced_unmount_wakes_a_future_that_waits_on_a_device() {
    let task = tree(&["/dev/"]);
    task.mount_with("/dev", lightfoot::Tmpfs::new(), lightfoot::MountOptions::new().devices(true))
        .unwrap();
    let device = |_: &Call, _| Ok(Arc::<Mailbox>::default() as Arc<dyn Stream>);
    task.add_device(FileType::CharDevice, 99, device).unwrap();
    task.make_node("/dev/box", FileType::CharDevice, 0o666, 99).unwrap();
    let (file, wakes) = (task.open("/dev/box").unwrap(), Arc::<Wakes>::default());
    let waker = Waker::from(Arc::clone(&wakes));
    assert_eq!(
        file.poll_ready(&mut Context::from_waker(&waker), Readiness::READABLE),
        Poll::Pending
    );
    task.unmount_with("/dev", Unmount::Forced).unwrap();
    assert_eq!(wakes.0.load(SeqCst), 1);
}

#[test]
fn an_idle_pipe_does_not_keep_the_wakers_of_cancelled_futures_for_ever() {
    let ((reader, _writer), first) = (pipe(&tree(&[])), Arc::<Wakes>::default());
    for wakes in [Arc::clone(&first)].into_iter().chain((0..100).map(|_| Arc::default())) {
        let polled =
            reader.poll_ready(&mut Context::from_waker(&wakes.into()), Readiness::READABLE);
        assert_eq!(polled, Poll::Pending);
    }
    assert_eq!((first.0.load(SeqCst), Arc::strong_count(&first)), (1, 1));
}

#[test]
fn the_core_waits_for_a_stream_that_reports_readiness_unless_the_file_is_nonblocking() {
    let (task, mailbox) = (tree(&[]), Arc::<Mailbox>::default());
    let read = |file: File| move || file.read_next(&mut [0]);
    let waiters = [(); 2].map(|()| block(read(mailbox.open(&task, OpenFlags::RDONLY))));
    (0..2).for_each(|byte| mailbox.send(byte));
    assert_eq!(waiters.map(|waiter| waiter.finish().unwrap()), [1, 1]);
    assert_eq!(
        errno(block(read(mailbox.open(&task, OpenFlags::RDONLY))).interrupt()),
        Errno::EINTR
    );

    let file = mailbox.open(&task, OpenFlags::RDONLY);
    file.set_status_flags(OpenFlags::NONBLOCK).unwrap();
    let mut argument = [1, 2];
    assert_eq!((file.ioctl(7, &mut argument).unwrap(), argument), (8, [2, 1]));
    assert_eq!(errno(read(file)()), Errno::EAGAIN);
}

#[test]
fn a_stream_that_reports_nothing_is_always_ready_and_its_eagain_goes_to_the_caller() {
    struct Silent;
    impl Stream for Silent {
        fn read(&self, _: &Call, _: &mut [u8], _: Option<u64>) -> Result<usize> {
            Err(Errno::EAGAIN.into())
        }
    }
    let file = tree(&[])
        .open_stream(Arc::new(Silent), FileType::Fifo, "silent", OpenFlags::RDONLY)
        .unwrap();
    assert_eq!(errno(file.read_next(&mut [0])), Errno::EAGAIN);
    assert_eq!(errno(file.ioctl(0x5401, &mut [])), Errno::ENOTTY);
    assert_eq!(readable(&[file], None).unwrap(), [Readiness::READABLE]);
}

#[test]
fn an_interrupt_stays_pending_until_one_call_would_wait() {
    let (reader, writer) = pipe(&tree(&[]));
    let interrupt = Interrupt::new();
    (0..2).for_each(|_| interrupt.raise());
    writer.write_next(b"x").unwrap();
    interrupt.scope(|| {
        assert_eq!(reader.read_next(&mut [0]).unwrap(), 1);
        Interrupt::new().scope(|| ());
        assert_eq!(errno(reader.read_next(&mut [0])), Errno::EINTR);
    });
    assert!(!interrupt.clear());
}

#[test]
fn no_interrupt_is_lost_however_it_races_with_the_wait() {
    let (task, interrupt) = (tree(&[]), Interrupt::new());
    let ((idle, _writer), (answers, answer)) = (pipe(&task), pipe(&task));
    let (count, own) = (rounds(5000), interrupt.clone());
    thread::spawn(move || {
        for _ in 0..count {
            assert_eq!(errno(own.scope(|| idle.read_next(&mut [0]))), Errno::EINTR);
            answer.write_next(b"x").unwrap();
        }
    });
    let raiser = start(&task, move |_| {
        (0..count).map(|_| interrupt.raise()).map(|()| answers.read_next(&mut [0]).unwrap()).sum()
    });
    assert_eq!(count, raiser.finish());
}

/// Has one file, and never answers about another name, nor a read.
struct Stuck;

impl Backend for Stuck {
    type Node = ();
    type File = ();

    fn root(&self) -> Found<()> {
        Found::new((), Attributes::new(1, FileType::Directory, 0o755), Lease::FOREVER)
    }

    fn lookup(&self, call: &Call, _: Inode<()>, name: &[u8]) -> Result<Lookup<()>> {
        match name {
            b"file" => Ok(Lookup::Found(Found::new(
                (),
                Attributes::new(2, FileType::File, 0o644),
                Lease::FOREVER,
            ))),
            b"new" | b"other" => Ok(Lookup::Absent(Lease::FOREVER)),
            _ => call.wait(|_| Poll::Pending),
        }
    }

    fn make(&self, call: &Call, _: Inode<()>, _: &[u8], _: &NewNode) -> Result<Found<()>> {
        call.wait(|_| Poll::Pending)
    }

    fn open(&self, _: &Call, _: Inode<()>, _: OpenFlags) -> Result<()> {
        Ok(())
    }

    fn read(&self, call: &Call, _: Inode<()>, _: &(), _: &mut [u8], _: u64) -> Result<usize> {
        call.wait(|_| Poll::Pending)
    }
}

#[test]
fn a_call_in_a_back_end_can_be_interrupted_and_so_can_those_that_wait_behind_it() {
    let task = tree(&["/mnt/"]);
    task.mount("/mnt", Stuck).unwrap();
    let file = Arc::new(task.open("/mnt/file").unwrap());
    type Step = fn(&Task, &File) -> Result<()>;
    let cases: [[Step; 2]; 3] = [
        [|task, _| task.metadata("/mnt/unknown").map(drop); 2],
        [|task, _| task.create_dir("/mnt/new"), |task, _| task.create_dir("/mnt/other")],
        [|_, file| file.read_next(&mut [0]).map(drop); 2],
    ];
    for [first, second] in cases {
        let (own_task, own_file) = (task.clone(), Arc::clone(&file));
        let inside = block(move || first(&own_task, &own_file));
        let interrupt = Interrupt::new();
        let (own, own_file) = (interrupt.clone(), Arc::clone(&file));
        let behind = start(&task, move |task| own.scope(|| second(task, &own_file)));
        behind.assert_waiting();
        interrupt.raise();
        assert_eq!(errno(behind.finish()), Errno::EINTR);
        assert_eq!(errno(inside.interrupt()), Errno::EINTR);
    }
    let killed = block(move || file.read_next(&mut [0]));
    task.unmount_with("/mnt", Unmount::Forced).unwrap();
    assert_eq!(errno(killed.finish()), Errno::EIO);
}

#[test]
fn a_change_to_a_tmpfs_is_never_interrupted_even_if_it_has_to_wait() {
    let (task, interrupt) = (tree(&["/file"]), Interrupt::new());
    interrupt.raise();
    let file = task.create("/file").unwrap();
    let large = vec![0; 8 << 20];
    beside(&[&|_| drop(file.write_at(&large, 0))], || {
        interrupt.scope(|| (0..50).for_each(|_| chmod(&task, "/file", 0o644)));
    });
    assert!(interrupt.clear());
}
