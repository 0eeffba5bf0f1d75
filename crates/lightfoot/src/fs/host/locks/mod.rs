//! Making the core's locks hold against other processes too.
//!
//! Each holder gets an open file description of its own, and takes a `flock` or open file description locks on that.
//! Those conflict with other processes' POSIX locks, and no close of another descriptor ends them. The kernel sees
//! no owner behind them, so it finds no deadlock that involves one.

mod calls;
mod description;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use super::reach::Open;
use crate::backend::{LockAction, LockRequest};
use crate::locks::END;
use crate::sync::Mutex;
use crate::types::{Errno, HeldLock, LockKind, Result};
use description::Description;

/// The holders of one `Host`, by their numbers.
#[derive(Default)]
pub(super) struct Holders(Mutex<HashMap<u64, Holder>>);

struct Holder {
    description: Description,
    is_for_ranges: bool,
    /// While the description cannot write: the end of each of its shared locks, by its start.
    shared: BTreeMap<u64, u64>,
}

impl Holders {
    pub(super) fn serve(
        &self,
        open: &Arc<Open>,
        request: &LockRequest,
    ) -> Result<Option<HeldLock>> {
        // A holder's requests take turns, so it can be out of the table while one is served.
        let known = self.0.lock().remove(&request.holder);
        let known = known.filter(|holder| holder.description.fd().is_some());
        let mut holder = match (known, request.action, &request.range) {
            (Some(holder), ..) => holder,
            (None, LockAction::Take(_), range) => Holder::new(open, range.is_some(), false)?,
            (None, LockAction::Test(kind), Some(range)) => {
                return calls::conflict(open.fd.as_raw_fd(), kind, range);
            }
            (None, ..) => return Ok(None),
        };
        let answer = match (request.action, &request.range) {
            (LockAction::Close, _) => return Ok(None),
            (LockAction::Test(kind), Some(range)) => {
                holder.fd().and_then(|fd| calls::conflict(fd, kind, range))
            }
            (LockAction::Test(_), None) => Ok(None),
            (LockAction::Take(kind), Some(range)) => holder.lock_range(open, kind, range),
            (LockAction::Take(kind), None) => holder.flock(Some(kind)),
            (LockAction::Unlock, Some(range)) => holder.unlock_range(range).map(|()| None),
            (LockAction::Unlock, None) => holder.flock(None),
        };
        self.0.lock().insert(request.holder, holder);
        answer
    }

    /// Ends every lock. After a forced unmount, files that are still open have not done so.
    pub(super) fn clear(&self) {
        let all = std::mem::take(&mut *self.0.lock());
        drop(all);
    }
}

impl Holder {
    fn new(open: &Arc<Open>, is_for_ranges: bool, must_read: bool) -> Result<Holder> {
        let description = Description::new(open, is_for_ranges, must_read)?;
        Ok(Holder { description, is_for_ranges, shared: BTreeMap::new() })
    }

    fn fd(&self) -> Result<RawFd> {
        Ok(self.description.fd().ok_or(Errno::ENOLCK)?)
    }

    fn flock(&self, kind: Option<LockKind>) -> Result<Option<HeldLock>> {
        let is_taken = calls::flock(self.fd()?, kind)?;
        Ok((!is_taken).then(|| HeldLock::new(LockKind::Exclusive, 0, None)))
    }

    fn lock_range(
        &mut self,
        open: &Arc<Open>,
        kind: LockKind,
        range: &Range<u64>,
    ) -> Result<Option<HeldLock>> {
        if kind == LockKind::Exclusive && !self.description.allows(kind) {
            self.move_to(Holder::new(open, true, !self.shared.is_empty())?)?;
        }
        // Where nothing could be opened for both reading and writing, an exclusive lock stands in for a shared one.
        let kind = if self.description.allows(kind) { kind } else { LockKind::Exclusive };
        if !calls::set_range(self.fd()?, Some(kind), range)? {
            // If the lock in the way has ended since, it was in the way all the same.
            let gone = HeldLock::new(
                LockKind::Exclusive,
                range.start,
                (range.end < END).then_some(range.end),
            );
            return Ok(calls::conflict(self.fd()?, kind, range)?.or(Some(gone)));
        }
        if !self.description.allows(LockKind::Exclusive) {
            self.forget_shared(range);
            self.shared.insert(range.start, range.end);
        }
        Ok(None)
    }

    /// Changes to a description that can write. That takes each shared lock before the old one gives it up.
    fn move_to(&mut self, writer: Holder) -> Result<()> {
        for (&start, &end) in &self.shared {
            if !calls::set_range(writer.fd()?, Some(LockKind::Shared), &(start..end))? {
                return Err(Errno::ENOLCK.into());
            }
        }
        *self = writer;
        Ok(())
    }

    fn unlock_range(&mut self, range: &Range<u64>) -> Result<()> {
        calls::set_range(self.fd()?, None, range)?;
        self.forget_shared(range);
        Ok(())
    }

    fn forget_shared(&mut self, range: &Range<u64>) {
        while let Some((&start, &end)) = self.shared.range(..range.end).next_back()
            && end > range.start
        {
            self.shared.remove(&start);
            self.shared.extend((start < range.start).then_some((start, range.start)));
            self.shared.extend((end > range.end).then_some((range.end, end)));
        }
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        // Closing is not enough: see `description`.
        let _ = match self.is_for_ranges {
            true => self.unlock_range(&(0..END)),
            false => self.flock(None).map(drop),
        };
    }
}
