//! `flock`, and the locking commands of `fcntl`.

use std::ops::{Bound, RangeBounds};
use std::task::Poll;
use std::time::{Duration, Instant};

use super::io::check_open;
use crate::backend::Caller;
use crate::file::OpenFile;
use crate::locks::{END, Family, Owner, Refusal, Request, Waiting};
use crate::sync::block_on;
use crate::types::{Errno, Error, HeldLock, LockKind, LockOwner, Result, unique};

/// A lock that another process holds is tried again after these pauses, each twice the last.
const FIRST_PAUSE: Duration = Duration::from_micros(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// What a call does if another lock is in the way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnConflict {
    Wait,
    /// EAGAIN.
    Fail,
}

/// The first byte, and one past the last.
#[inline(always)]
pub(crate) fn bytes(range: impl RangeBounds<u64>) -> (u64, u64) {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&last) => last.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => END,
    };
    (start, end)
}

/// EBADF with `O_PATH`. After a forced unmount it is EIO, unless the call unlocks: others may be waiting for
/// that, through another mount.
#[inline(always)]
fn check_usable(file: &OpenFile, kind: Option<LockKind>) -> Result<(), Errno> {
    check_open(file, true)?;
    if kind.is_some() && file.place.mount.is_aborted() { Err(Errno::EIO) } else { Ok(()) }
}

#[inline(always)]
fn range_request<'a>(
    file: &'a OpenFile,
    user: &Caller,
    (owner, kind): (LockOwner, Option<LockKind>),
    (start, end): (u64, u64),
) -> Result<Request<'a>> {
    check_usable(file, kind)?;
    if start >= end.min(END) {
        return Err(Error::with_reason(Errno::EINVAL, "the range is empty, or starts past 2^63"));
    }
    if end > END {
        return Err(Errno::EOVERFLOW.into());
    }
    let (owner, process_id) = match owner {
        LockOwner::Process => (Owner::Process(user.process_serial.get()), Some(user.process)),
        LockOwner::OpenFile => (Owner::File(file.address()), None),
        LockOwner::Client { id, process_id } => (Owner::Client(id), Some(process_id)),
    };
    let (family, budget) = (Family::Ranges, &file.locker().budget);
    Ok(Request { family, owner, kind, start, end, process_id, file: file.address(), budget })
}

/// `F_SETLK` and `F_SETLKW`. With no kind it unlocks.
pub(crate) fn lock_range(
    file: &OpenFile,
    user: &Caller,
    (owner, kind): (LockOwner, Option<LockKind>),
    range: (u64, u64),
    on_conflict: OnConflict,
) -> Result<()> {
    // A server unlocks like this at each of its clients' closes, whether or not they have locked.
    if let (LockOwner::Client { id, .. }, None, (0, END)) = (owner, kind, range) {
        check_open(file, true)?;
        file.end_locks(|table, source| table.descriptor_closed(Owner::Client(id), source));
        return Ok(());
    }
    let request = range_request(file, user, (owner, kind), range)?;
    match kind {
        Some(LockKind::Shared) => check_open(file, file.flags().reads())?,
        Some(LockKind::Exclusive) => check_open(file, file.flags().writes())?,
        None => {}
    }
    change(file, user, &request, on_conflict)
}

/// `F_GETLK`.
pub(crate) fn conflicting_lock(
    file: &OpenFile,
    user: &Caller,
    (owner, kind): (LockOwner, LockKind),
    range: (u64, u64),
) -> Result<Option<HeldLock>> {
    let request = range_request(file, user, (owner, Some(kind)), range)?;
    file.with_lock_source(user, |source| file.locker().table.test(&request, source))?
}

/// With no kind it unlocks.
pub(crate) fn flock(
    file: &OpenFile,
    user: &Caller,
    kind: Option<LockKind>,
    on_conflict: OnConflict,
) -> Result<()> {
    check_usable(file, kind)?;
    check_open(file, kind.is_none() || file.flags().reads() || file.flags().writes())?;
    let request = Request {
        family: Family::Flock,
        owner: Owner::File(file.address()),
        kind,
        start: 0,
        end: END,
        process_id: None,
        file: file.address(),
        budget: &file.locker().budget,
    };
    change(file, user, &request, on_conflict)
}

#[inline(always)]
fn attempt(
    file: &OpenFile,
    user: &Caller,
    request: &Request,
    waiting: Option<Waiting>,
) -> Result<(), Refusal> {
    let table = &file.locker().table;
    if !file.shares_locks() {
        return table.change(request, waiting);
    }
    let shared = file.with_lock_source(user, |source| {
        table.change_shared(request, waiting, source.expect("the file shares locks"))
    });
    shared.unwrap_or_else(|error| match request.kind {
        // The back end has been shut down, and its locks have ended with it.
        None => table.change(request, waiting),
        Some(_) => Err(Refusal::Failed(error)),
    })
}

#[inline(always)]
fn change(
    file: &OpenFile,
    user: &Caller,
    request: &Request,
    on_conflict: OnConflict,
) -> Result<()> {
    match attempt(file, user, request, None) {
        Ok(()) => Ok(()),
        Err(Refusal::Failed(error)) => Err(error),
        Err(Refusal::Conflict | Refusal::OutsideConflict) => {
            resolve_conflict(file, user, request, on_conflict)
        }
    }
}

#[cold]
fn resolve_conflict(
    file: &OpenFile,
    user: &Caller,
    request: &Request,
    on_conflict: OnConflict,
) -> Result<()> {
    if on_conflict == OnConflict::Fail {
        return Err(Errno::EAGAIN.into());
    }
    let id = unique();
    let result = wait(file, user, request, id);
    file.locker().table.stop_waiting(request.family, id);
    result
}

fn wait(file: &OpenFile, user: &Caller, request: &Request, id: u64) -> Result<()> {
    let mut pause = FIRST_PAUSE;
    loop {
        let outcome = block_on(None, |waker| {
            let checked =
                check_usable(file, request.kind).map_err(|errno| Refusal::Failed(errno.into()));
            match checked.and_then(|()| attempt(file, user, request, Some(Waiting { id, waker }))) {
                Err(Refusal::Conflict) => Poll::Pending,
                outcome => Poll::Ready(outcome),
            }
        });
        match outcome.map_err(|_| Errno::EINTR)? {
            Some(Ok(())) => return Ok(()),
            Some(Err(Refusal::Failed(error))) => return Err(error),
            // A blocking system call could not be interrupted, so this sleeps and asks again.
            _ => block_on(Some(Instant::now() + pause), |_| Poll::<()>::Pending),
        }
        .map_err(|_| Errno::EINTR)?;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}
