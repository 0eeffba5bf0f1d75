//! Reading a file whose mode shuts its own owner out, without changing that mode.
//!
//! A program on an overlay may `chmod` such a file and then read it, while the real one has to stay as
//! it is. In a user namespace of its own a process may override the modes of its user's files. A thread
//! cannot enter one, so the call is made by a short-lived process that shares this one's memory and
//! descriptors. It gains nothing that the owner could not get with `chmod`.

use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;

use rustix::fs::{Mode, OFlags};

use crate::types::{Errno, Result};

const STACK: usize = 256 << 10;

/// Runs `call`, and after EACCES runs it again in a user namespace, where the owner's mode bits do
/// not apply. Other users' ids are not mapped there, so `call` should only open or read, never
/// `stat`.
pub(super) fn retry<T>(mut call: impl FnMut() -> Result<T>) -> Result<T> {
    match call() {
        Err(error) if error == Errno::EACCES => {
            let mut second = Err(error);
            in_user_namespace(&mut || second = call());
            second
        }
        first => first,
    }
}

fn write(path: &CStr, text: &str) -> rustix::io::Result<usize> {
    let file = rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
    rustix::io::write(file, text.as_bytes())
}

/// Where user namespaces are not allowed, `work` is not run.
#[expect(unsafe_code)]
fn in_user_namespace(work: &mut dyn FnMut()) {
    extern "C" fn start(child: *mut c_void) -> c_int {
        // SAFETY: it points to `child` below, whose thread is suspended until this process ends.
        unsafe { (*child.cast::<&mut dyn FnMut()>())() };
        0
    }

    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    if uid == 0 {
        return;
    }
    let maps = [(c"/proc/self/uid_map", uid), (c"/proc/self/gid_map", gid)]
        .map(|(path, id)| (path, format!("{id} {id} 1")));
    let mut child: &mut dyn FnMut() = &mut || {
        if write(c"/proc/self/setgroups", "deny").is_ok()
            && maps.iter().all(|(path, map)| write(path, map).is_ok())
        {
            work();
        }
    };
    let mut stack = Box::<[u128]>::new_uninit_slice(STACK / size_of::<u128>());
    let flags = libc::CLONE_NEWUSER | libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES;
    let (mut all, mut former) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: the child has a stack of its own, and this thread sleeps until it has ended, so it uses
    // this thread's other state just as a call would. No signal handler can run in it. It sends no
    // signal as it ends, so only a wait with `__WALL` can reap it.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), former.as_mut_ptr());
        let top = stack.as_mut_ptr_range().end.cast();
        let pid = libc::clone(start, top, flags, (&raw mut child).cast());
        if pid > 0 {
            libc::waitpid(pid, std::ptr::null_mut(), libc::__WALL);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, former.as_ptr(), std::ptr::null_mut());
    }
}
