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
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::mpsc;
use std::{io, ptr, thread};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, RawDir, StatxFlags};
use rustix::process::Pid;
use rustix::thread::futex;

/// The device number of `/dev/fuse`.
const FUSE_DEVICE: (u32, u32) = (10, 229);
const STACK_BYTES: usize = 256 << 10;

/// The process that has a watchdog. The child of a fork needs one of its own.
static WATCHED: AtomicU32 = AtomicU32::new(0);

/// Starts the watchdog if the thread `tid`, which has made a request, belongs to this process.
pub(crate) fn note_caller(tid: u32) {
    thread_local!(static LAST_CALLER: Cell<u32> = const { Cell::new(0) });
    if LAST_CALLER.replace(tid) != tid && is_own_thread(tid) {
        start();
    }
}

/// Starts this process's watchdog, unless it has one. If none can be started, the next call tries again.
fn start() {
    let process = std::process::id();
    if WATCHED.swap(process, Relaxed) == process {
        return;
    }
    let (started, outcome) = mpsc::channel();
    // This thread ends only with the process, which is how the watchdog learns of that.
    let _ = thread::Builder::new().name("fuse-watchdog".into()).spawn(move || {
        if spawn().is_ok() && started.send(()).is_ok() {
            loop {
                thread::park();
            }
        }
    });
    if outcome.recv().is_err() {
        WATCHED.store(0, Relaxed);
    }
}

/// After a success, the calling thread must do nothing more, since the watchdog shares its thread-local storage.
fn spawn() -> io::Result<()> {
    let is_alive: &AtomicU32 = Box::leak(Box::new(AtomicU32::new(1)));
    let stack = Box::leak(Box::<[u128]>::new_uninit_slice(STACK_BYTES / size_of::<u128>()));
    let mut signals = MaybeUninit::uninit();
    // SAFETY: `signals` is filled before it is read. The stack and the word are never freed, and the stack is aligned
    // and used by the watchdog alone. With every signal blocked, none of the program's handlers runs on it. Only
    // `join` needs the address that `set_tid_address` replaces, and nobody joins this thread.
    let watchdog = unsafe {
        libc::sigfillset(signals.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, signals.as_ptr(), ptr::null_mut());
        libc::syscall(libc::SYS_set_tid_address, is_alive.as_ptr());
        let (top, flags) = (stack.as_mut_ptr_range().end, libc::CLONE_VM | libc::CLONE_FILES);
        libc::clone(watch, top.cast(), flags, is_alive.as_ptr().cast())
    };
    let watchdog = Pid::from_raw(watchdog.max(0)).ok_or_else(io::Error::last_os_error)?;
    // In a process group of its own, it outlives a SIGKILL to the program's.
    let _ = rustix::process::setpgid(Some(watchdog), None);
    Ok(())
}

/// The watchdog. It must not allocate or lock, since the dead threads may have held any lock.
extern "C" fn watch(is_alive: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes a word that is never freed.
    let is_alive = unsafe { AtomicU32::from_ptr(is_alive.cast()) };
    // It must not keep a directory busy.
    let _ = rustix::process::chdir(c"/");
    // The kernel clears the word, and wakes this, when the thread that started the watchdog ends.
    while is_alive.load(Acquire) != 0 {
        let _ = futex::wait(is_alive, futex::Flags::empty(), 1, None);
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
