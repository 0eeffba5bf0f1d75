//! Running a check in a forked child, and counting its memory.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A thread that one test blocks in a back end would decide how another test's fork goes.
pub fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Fails if `check` panics or hangs in a child of this process.
pub fn in_child(check: impl FnOnce()) {
    // SAFETY: the child runs only the code under test and glibc's allocator, and leaves by `_exit`.
    let status = unsafe {
        let child = libc::fork();
        assert!(child >= 0);
        if child == 0 {
            libc::alarm(60);
            // The test runner's capture of output would keep the message in the child.
            let failure = catch_unwind(AssertUnwindSafe(check)).err();
            if let Some(message) = failure.as_ref().and_then(|panic| panic.downcast_ref::<String>())
            {
                libc::write(2, message.as_ptr().cast(), message.len());
            }
            libc::_exit(failure.is_some().into());
        }
        let mut status = 0;
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
        status
    };
    assert!(
        !libc::WIFSIGNALED(status) || libc::WTERMSIG(status) != libc::SIGALRM,
        "the child hung"
    );
    assert_eq!(status, 0, "the child failed");
}

pub fn live_bytes() -> isize {
    LIVE.load(Relaxed)
}

static LIVE: AtomicIsize = AtomicIsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: `System` does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE.fetch_add(layout.size() as isize, Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size() as isize, Relaxed);
        // SAFETY: the same.
        unsafe { System.dealloc(block, layout) }
    }
}
