//! Writing the journal of a directory of changes, and the reserve of space that lets that go on
//! when the disk is full.

use std::fs::{self, File};
use std::io::{self};
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::FallocateFlags;

use super::appender::Appender;
use super::{UpperDir, cannot_write};
use crate::fs::overlay::store::is_full;
use crate::fs::overlay::store::journal::{frame, write_list};
use crate::fs::overlay::store::record::Op;
use crate::fs::overlay::store::state::State;
use crate::types::{Errno, Error, RenameMode, Result};

/// The journal is written afresh once it is this much longer than twice its last fresh length.
const SLACK: u64 = 1 << 20;

/// The name of a file that only takes up space, and how much larger than the journal it is. It is
/// removed when the disk is full, to make room for an apply's log or a new journal.
pub(super) const RESERVE: (&str, u64) = ("reserve", 192 << 10);

const RESERVE_STEP: u64 = 32 << 10;

impl UpperDir {
    /// Writes steps that are about to be made to `state`. If they free space, they may use the
    /// spare room and the reserve.
    pub(crate) fn append(&self, state: &State, ops: &[Op], frees_space: bool) -> Result<()> {
        let (mut journal, frame) = (self.journal.lock(), frame::<Op>(ops));
        let journal = journal.as_mut().ok_or(Errno::EROFS)?;
        if journal.len > 2 * journal.fresh_len + SLACK {
            // A checkpoint may be in the old journal.
            let has_checkpoints = !self.checkpoints.lock().all.is_empty();
            let _ = has_checkpoints.then(|| journal.sync());
            match self.rewrite(state) {
                Ok(fresh) => (*journal, journal.opened_len) = (fresh, 0),
                Err(_) => journal.fresh_len = journal.len,
            }
        }
        if journal.len / RESERVE_STEP != (journal.len + frame.len() as u64) / RESERVE_STEP {
            let _ = self.grow_reserve(RESERVE.1 + journal.len);
        }
        let written = journal.write(&frame, frees_space).map_err(Error::from);
        match written {
            Err(error) if is_full(&error) && frees_space && self.give_up_reserve() => {
                journal.write(&frame, true).map_err(Error::from)
            }
            written => written,
        }
        .map_err(|error| cannot_write(&self.path.join("journal"), error))
    }

    pub(crate) fn replace(&self, state: &State) -> Result<()> {
        let mut journal = self.journal.lock();
        *journal = Some(match self.rewrite(state) {
            Err(error) if is_full(&error) && self.give_up_reserve() => self.rewrite(state),
            fresh => fresh,
        }?);
        Ok(())
    }

    /// Writes `state` as a new journal, and renames that over the old one.
    pub(super) fn rewrite(&self, state: &State) -> Result<Appender> {
        let (top, new) = (self.top()?, "journal.new");
        let write = || -> Result<Appender> {
            top.remove_all(new.as_bytes())?;
            let file = top.create(new.as_bytes())?;
            let len = write_list::<Op>(&*file, 0, state.to_ops())?;
            file.sync()?;
            let journal =
                Appender::with_room(File::options().write(true).open(self.path.join(new))?, len)?;
            top.rename(new.as_bytes(), &*top, b"journal", RenameMode::Replace).map(|()| journal)
        };
        let journal = write().map_err(|error| {
            let _ = top.remove_file(new.as_bytes());
            cannot_write(&self.path.join(new), error)
        })?;
        // The new file is the journal now, even if this sync fails. A later sync tries again.
        self.is_renamed.store(top.sync().is_err(), Relaxed);
        Ok(journal)
    }

    pub(crate) fn sync(&self) -> Result<()> {
        let mut journal = self.journal.lock();
        let Some(journal) = journal.as_mut() else { return Ok(()) };
        if self.is_renamed.load(Relaxed) {
            self.top()?.sync()?;
            self.is_renamed.store(false, Relaxed);
        }
        journal.sync().map_err(|error| cannot_write(&self.path.join("journal"), error.into()))
    }

    pub(crate) fn sync_all(&self) -> Result<()> {
        if self.journal.lock().as_ref().is_some_and(|journal| journal.len > journal.opened_len) {
            rustix::fs::syncfs(&self.format).map_err(io::Error::from)?;
        }
        Ok(())
    }

    fn reserve_len(&self) -> u64 {
        RESERVE.1 + self.journal.lock().as_ref().map_or(0, |journal| journal.len)
    }

    pub(super) fn shrink_reserve(&self) -> io::Result<()> {
        let (file, len) =
            (File::options().write(true).open(self.path.join(RESERVE.0))?, self.reserve_len());
        if file.metadata()?.len() > 2 * len { file.set_len(len) } else { Ok(()) }
    }

    /// Makes the reserve `more` bytes larger than it usually is.
    pub(crate) fn reserve(&self, more: u64) -> Result<()> {
        self.grow_reserve(self.reserve_len() + more)
    }

    fn grow_reserve(&self, len: u64) -> Result<()> {
        let file = File::options().append(true).create(true).open(self.path.join(RESERVE.0))?;
        let former = file.metadata()?.len();
        match (len > former)
            .then(|| rustix::fs::fallocate(&file, FallocateFlags::empty(), former, len - former))
        {
            Some(Err(full @ (rustix::io::Errno::NOSPC | rustix::io::Errno::DQUOT))) => {
                file.set_len(former)?;
                Err(io::Error::from(full).into())
            }
            // Not every filesystem has `fallocate`.
            _ => Ok(()),
        }
    }

    /// Removes the reserve. Returns whether there was one.
    pub(crate) fn give_up_reserve(&self) -> bool {
        fs::remove_file(self.path.join(RESERVE.0)).is_ok()
    }
}
