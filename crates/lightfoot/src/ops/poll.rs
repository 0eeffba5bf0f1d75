//! `poll`: which calls on a file would not block.

use std::task::Waker;

use crate::backend::Caller;
use crate::file::{FileKind, OpenFile};
use crate::types::Readiness;

/// What `file` is ready for, of `interest` and of what is always reported. If that is nothing, `waker` is
/// woken when it may have changed.
pub(crate) fn readiness(
    file: &OpenFile,
    user: &Caller,
    interest: Readiness,
    waker: Option<&Waker>,
) -> Readiness {
    let always = Readiness::READABLE | Readiness::WRITABLE;
    let wanted = interest | Readiness::ERROR | Readiness::HANG_UP | Readiness::INVALID;
    let ready = match &file.kind {
        FileKind::Path => Readiness::INVALID,
        FileKind::Pipe(end) => end.readiness(wanted, waker),
        FileKind::Stream(stream) => stream.poll(&file.place, user, waker).unwrap_or(always),
        FileKind::Regular(_) | FileKind::Directory(_) | FileKind::RemovedDirectory => always,
    };
    // Check this last. A forced unmount that comes later finds the waker in its place.
    if file.place.mount.is_aborted() { Readiness::ERROR } else { ready.intersection(wanted) }
}
