//! Lets a process end although it uses a mount that it serves itself.
//!
//! A dying process loses its server threads first. It then waits, unkillably, for the replies to its own requests: those
//! that were under way, and a FLUSH for each file that it has open. The kernel would fail them once `/dev/fuse` is closed,
//! but a process closes that only afterwards. So a watchdog process, which shares the descriptor table, closes it instead.
//!
//! The watchdog also shares the memory, so it costs nothing to start and keeps no copy. It sends no signal when it ends,
//! so `wait` does not see it.

#![expect(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::{io, ptr};

use parking_lot::Mutex;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, RawDir, StatxFlags};
use rustix::process::{Pid, Signal};

/// The device number of `/dev/fuse`.
const FUSE_DEVICE: (u32, u32) = (10, 229);
const STACK_BYTES: usize = 256 << 10;

/// One connection's watchdog. It starts with the first request that the server's own process makes.
#[derive(Default)]
pub(crate) struct Watchdog(Mutex<Option<Keeper>>);

/// The thread that has started a watchdog. It ends the watchdog when its channel is closed, so it dies while that
/// runs only with the whole process.
struct Keeper {
    stop: Sender<()>,
    thread: JoinHandle<()>,
    process: u32,
}

impl Watchdog {
    /// Starts it if the thread `tid`, which has made a request, belongs to this process.
    pub(crate) fn note_caller(&self, tid: u32) {
        // The threads of one program have numbers that lie close together.
        thread_local!(static CALLERS: [Cell<u32>; 32] = const { [const { Cell::new(0) }; 32] });
        if CALLERS.with(|last| last[tid as usize % last.len()].replace(tid)) != tid
            && is_own_thread(tid)
        {
            let mut keeper = self.0.lock();
            // A mount that cannot have one works all the same.
            *keeper = keeper.take().or_else(|| Keeper::start().ok());
        }
    }

    /// Otherwise it keeps the process's descriptors, and so its locks, for a moment after the process has ended.
    pub(crate) fn stop(&self) {
        match self.0.lock().take() {
            Some(Keeper { stop, thread, process }) if process == std::process::id() => {
                drop(stop);
                let _ = thread.join();
            }
            inherited => std::mem::forget(inherited),
        }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Keeper {
    fn start() -> io::Result<Keeper> {
        let ((started, has_started), (stop, is_stopped)) = (mpsc::channel::<()>(), mpsc::channel());
        let keep = move || {
            let _ = with_watchdog(|| {
                drop(started);
                let _ = is_stopped.recv();
            });
        };
        let thread = thread::Builder::new().name("fuse-watchdog".into()).spawn(keep)?;
        let _ = has_started.recv();
        Ok(Keeper { stop, thread, process: std::process::id() })
    }
}

/// Runs `work` while a watchdog watches the calling thread.
fn with_watchdog(work: impl FnOnce()) -> io::Result<()> {
    let status = rustix::fs::open(c"/proc/thread-self/status", OFlags::CLOEXEC, Mode::empty())?;
    if is_dying(status.as_raw_fd()) {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let mut stack = Box::<[u128]>::new_uninit_slice(STACK_BYTES / size_of::<u128>());
    // SAFETY: the stack is aligned, used by the watchdog alone, and kept with `status` until that has been reaped. With
    // every signal blocked, none of the program's handlers runs on it. Of this thread's local storage, which it shares,
    // it touches only `errno`, and `work` makes no call that depends on that.
    let watchdog = unsafe {
        libc::pthread_sigmask(libc::SIG_BLOCK, &all_signals(), ptr::null_mut());
        let (top, flags) = (stack.as_mut_ptr_range().end, libc::CLONE_VM | libc::CLONE_FILES);
        libc::clone(
            watch,
            top.cast(),
            flags,
            ptr::without_provenance_mut(status.as_raw_fd() as usize),
        )
    };
    let watchdog = Pid::from_raw(watchdog.max(0)).ok_or_else(io::Error::last_os_error)?;
    // In a process group of its own, it outlives a SIGKILL to the program's.
    let _ = rustix::process::setpgid(Some(watchdog), None);
    work();
    let _ = rustix::process::kill_process(watchdog, Signal::KILL);
    let any_kind = rustix::process::WaitOptions::from_bits_retain(libc::__WALL as u32);
    Ok(rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(watchdog), any_kind))
        .map(drop)?)
}

fn all_signals() -> libc::sigset_t {
    let mut signals = MaybeUninit::uninit();
    // SAFETY: the call fills the set.
    unsafe {
        libc::sigfillset(signals.as_mut_ptr());
        signals.assume_init()
    }
}

/// Whether the thread whose `/proc` status that is has exited, or its process has crashed. A crash waits for the
/// process's requests before any thread exits.
fn is_dying(status: RawFd) -> bool {
    const ALIVE: &[u8] = b"\nCoreDumping:\t0";
    let mut text = [0; 16 << 10];
    // SAFETY: `with_watchdog` keeps it open.
    match rustix::io::pread(unsafe { BorrowedFd::borrow_raw(status) }, &mut text, 0) {
        // A thread that is exiting has no such line.
        Ok(len) => len < text.len() && !text[..len].windows(ALIVE.len()).any(|line| line == ALIVE),
        Err(errno) => errno == rustix::io::Errno::SRCH,
    }
}

/// The watchdog. It must not allocate or lock, since the dead threads may have held any lock.
extern "C" fn watch(status: *mut c_void) -> c_int {
    // It must not keep a directory busy.
    let _ = rustix::process::chdir(c"/");
    let _ = rustix::process::set_parent_process_death_signal(Some(Signal::HUP));
    while !is_dying(status.addr() as RawFd) {
        let second = libc::timespec { tv_sec: 1, tv_nsec: 0 };
        // SAFETY: the call only reads its arguments.
        unsafe { libc::sigtimedwait(&all_signals(), ptr::null_mut(), &second) };
    }
    close_devices().map_or(1, |()| 0)
}

/// `fuser` does not tell which descriptors its threads have, so this looks at all.
fn close_devices() -> rustix::io::Result<()> {
    let dir = rustix::fs::open(c"/proc/self/fd", OFlags::DIRECTORY, Mode::empty())?;
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut entries = RawDir::new(dir, &mut buffer);
    while let Some(entry) = entries.next() {
        let Ok(Ok(fd)) = entry?.file_name().to_str().map(str::parse::<RawFd>) else { continue };
        // SAFETY: the threads that own the descriptors have all been killed.
        unsafe {
            if is_fuse_device(BorrowedFd::borrow_raw(fd)) {
                rustix::io::close(fd);
            }
        }
    }
    Ok(())
}

fn is_fuse_device(fd: BorrowedFd) -> bool {
    // A plain `fstat` of a file on the mount would ask the dead server.
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    rustix::fs::statx(fd, c"", flags, StatxFlags::TYPE).is_ok_and(|status| {
        FileType::from_raw_mode(status.stx_mode.into()) == FileType::CharacterDevice
            && (status.stx_rdev_major, status.stx_rdev_minor) == FUSE_DEVICE
    })
}

fn is_own_thread(tid: u32) -> bool {
    // SAFETY: signal 0 is not sent, and the call touches no memory.
    unsafe { libc::syscall(libc::SYS_tgkill, std::process::id(), tid, 0) == 0 }
}
