//! A directory of changes on the host, like overlayfs's `upperdir`: its lock, its format, and the
//! files in it.
//!
//! `start` opens one and recovers it after a crash, and `write` keeps its journal and its reserve
//! of space. Only the process that holds the `flock` on the file `format` writes to it.
//! `docs/overlay-format.md` lists the files.

mod appender;
mod checkpoints;
mod reads_file;
mod start;
mod write;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use super::journal::{Extent, Replayed, replay};
use super::reads::{LastRead, ReadEntry};
use super::state::State;
use super::{APPLIES, hex_name};
use crate::api::Task;
use crate::fs::disk::Fd;
use crate::fs::host::{Cache, Descriptor, Host, disk_of};
use crate::sync::{Creator, Inheritance, LongMutex};
use crate::types::{Errno, Error, Result, Timestamp};
use appender::Appender;
pub(crate) use checkpoints::{List, Saved};
use reads_file::{READS_NAMES, ReadsFile};
use write::RESERVE;

const FORMAT: &str = "lightfoot overlay 2\n";
const FORMAT_1: &str = "lightfoot overlay 1\n";

/// The directory that keeps the data of unnamed files while the changes are lent.
const LENT: &str = "lent";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum UpperAccess {
    /// Without the lock, so that it works while another process uses the directory.
    Read,
    /// With the lock.
    Change,
}

pub(crate) struct UpperDir {
    pub(super) creator: Creator,
    path: PathBuf,
    /// The file `format`, whose `flock` is the lock of the whole directory.
    format: File,
    usage: UpperAccess,
    /// `None` until the directory has been recovered for changing.
    journal: LongMutex<Option<Appender>>,
    /// The journal has been written afresh, and the rename that put it in place may not be on
    /// storage.
    is_renamed: AtomicBool,
    reads_file: LongMutex<Option<ReadsFile>>,
    pub(crate) checkpoints: LongMutex<List>,
    pub(crate) skips_final_sync: bool,
}

fn refusal(errno: Errno, path: &Path, what: impl std::fmt::Display) -> Error {
    Error::with_reason(errno, format!("{path:?} {what}"))
}

pub(super) fn cannot_write(path: &Path, error: Error) -> Error {
    Error::with_reason(error.errno(), format!("cannot write {path:?} {}", disk_of(path)))
}

impl UpperDir {
    /// Checks the directory's format and takes its lock. With `may_make`, an absent or empty
    /// directory is set up.
    pub(crate) fn claim(path: &Path, usage: UpperAccess, may_make: bool) -> Result<UpperDir> {
        let cannot =
            |error: io::Error| refusal(Error::from(error).errno(), path, "cannot be opened");
        let foreign = || refusal(Errno::EINVAL, path, "is not a directory of lightfoot's changes");
        if may_make {
            DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(cannot)?;
        }
        // `format` is made first, so it may be all that an interrupted start has left.
        let names = fs::read_dir(path).map_err(cannot)?.flatten().take(2);
        let is_new = may_make && names.into_iter().all(|entry| entry.file_name() == "format");
        if !is_new && !path.join("format").is_file() {
            return Err(foreign());
        }
        let mut options = File::options();
        let format = options
            .read(true)
            .write(usage == UpperAccess::Change)
            .create(is_new)
            .open(path.join("format"))
            .map_err(cannot)?;
        match if usage == UpperAccess::Read { Ok(()) } else { format.try_lock() } {
            Err(TryLockError::WouldBlock) => {
                return Err(refusal(
                    Errno::EBUSY,
                    path,
                    "is in use; until that ends, it can only be diffed",
                ));
            }
            locked => locked.map_err(io::Error::from)?,
        }
        let mut text = Vec::new();
        (&format).take(64).read_to_end(&mut text)?;
        if is_new && text.is_empty() {
            let written =
                format.write_all_at(FORMAT.as_bytes(), 0).and_then(|()| format.sync_all());
            written.map_err(|error| cannot_write(&path.join("format"), error.into()))?;
        } else if text != FORMAT.as_bytes() && text != FORMAT_1.as_bytes() {
            let is_later = text.starts_with(b"lightfoot overlay ");
            return Err(if is_later {
                refusal(Errno::EINVAL, path, "has a format that needs a later lightfoot")
            } else {
                foreign()
            });
        }
        Ok(UpperDir {
            creator: Creator::here(Inheritance::Never),
            path: path.canonicalize()?,
            format,
            usage,
            journal: LongMutex::new(None),
            is_renamed: AtomicBool::new(false),
            reads_file: LongMutex::new(None),
            checkpoints: LongMutex::default(),
            skips_final_sync: false,
        })
    }

    pub(super) fn top(&self) -> Result<Fd> {
        Descriptor::root(&self.path)
    }

    pub(crate) fn applies_dir(&self) -> Result<Fd> {
        let top = self.top()?;
        if self.is_locked() {
            top.reach_or_make(APPLIES.as_bytes())
        } else {
            top.reach(APPLIES.as_bytes())
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Replays the journal, if there is one.
    fn read(&self) -> Result<Option<(State, Extent)>> {
        match self.top()?.open(b"journal").and_then(|file| replay(&*file)) {
            Err(error) if error == Errno::ENOENT => Ok(None),
            Err(error) if error == Errno::EUCLEAN => {
                Err(refusal(Errno::EUCLEAN, &self.path, "has a damaged journal"))
            }
            Err(error) => Err(refusal(error.errno(), &self.path, "cannot be read")),
            Ok(Replayed { mut state, extent }) => {
                // Format 1 did not record when the changes began, but it wrote this file then.
                if state.history.since == Timestamp::default() {
                    state.history.since = self.format.metadata()?.modified()?.into();
                }
                Ok(Some((state, extent)))
            }
        }
    }

    /// Loads how the lower files were when earlier users of the directory opened them.
    pub(super) fn load_reads(&self) -> Result<HashMap<u64, LastRead>> {
        let loaded =
            self.is_locked().then(|| ReadsFile::load(&*self.top()?, &self.path)).transpose()?;
        let (reads_file, opened) = loaded.unwrap_or_default();
        *self.reads_file.lock() = reads_file;
        Ok(opened)
    }

    /// As [`UpperDir::load_reads`], and writes nothing.
    pub(crate) fn read_reads(&self) -> Result<HashMap<u64, LastRead>> {
        Ok(reads_file::read_all(&*self.top()?)?.0)
    }

    /// Gives up the lock during `work`, waits for it again, and returns the state that the directory has by then.
    /// The data files `kept` are there afterwards, even if the borrower has removed them.
    pub(super) fn lend<T>(&self, kept: &[u64], work: impl FnOnce() -> T) -> Result<(T, State)> {
        let [data, aside] = ["data", LENT].map(|dir| self.path.join(dir));
        let link_all = |from: &Path, to: &Path| {
            kept.iter()
                .for_each(|&id| _ = fs::hard_link(from.join(hex_name(id)), to.join(hex_name(id))))
        };
        let _ = (!kept.is_empty()).then(|| fs::create_dir(&aside));
        link_all(&data, &aside);
        *self.journal.lock() = None;
        self.format.unlock()?;
        let outcome = work();
        self.format.lock()?;
        link_all(&aside, &data);
        let _ = fs::remove_dir_all(aside);
        let (mut state, extent) =
            self.read()?.ok_or_else(|| refusal(Errno::ENOENT, &self.path, "has been removed"))?;
        self.recover(&mut state, extent).map(|()| (outcome, state))
    }

    pub(super) fn append_reads(&self, entries: &[ReadEntry]) {
        self.reads_file.lock().as_ref().inspect(|file| file.append(entries));
    }

    pub(super) fn is_locked(&self) -> bool {
        self.usage == UpperAccess::Change
    }

    /// A task whose root is the directory of data files.
    pub(super) fn data(&self) -> Result<Task> {
        let cache = if self.is_locked() { Cache::Always } else { Cache::Never };
        Ok(Task::new(Host::open(self.path.join("data"))?.cache(cache).cache_budget(8 << 20)))
    }

    /// This directory's path relative to the host's directory `lower`, if it lies in there.
    pub(crate) fn path_within(&self, lower: &[u8]) -> Option<Vec<u8>> {
        let within =
            self.path.strip_prefix(OsStr::from_bytes(lower)).ok().filter(|_| !lower.is_empty());
        Some(within?.as_os_str().as_bytes().to_vec())
    }

    /// Locks a directory without reading it, to remove it.
    pub(crate) fn lock(path: &Path) -> Result<UpperDir> {
        UpperDir::claim(path, UpperAccess::Change, false)
    }

    /// Whether no apply or undo is unfinished. `None` if the journal is damaged.
    pub(crate) fn is_settled(&self) -> Result<Option<bool>> {
        match self.read() {
            Err(error) if error == Errno::EUCLEAN => Ok(None),
            found => Ok(Some(found?.is_none_or(|found| found.0.check_settled().is_ok()))),
        }
    }

    /// Removes lightfoot's files, and then the directory unless somebody has put more in it.
    pub(crate) fn remove(&self) -> Result<()> {
        let top = self.top()?;
        let first = [
            "journal",
            "data",
            APPLIES,
            checkpoints::CHECKPOINTS,
            LENT,
            "journal.new",
            RESERVE.0,
            ".gitignore",
        ];
        for name in first.into_iter().chain(READS_NAMES).chain(["format"]) {
            let removed = top.remove_all(name.as_bytes());
            removed.map_err(|error| {
                refusal(error.errno(), &self.path.join(name), "cannot be removed")
            })?;
        }
        let _ = fs::remove_dir(&self.path);
        Ok(())
    }
}

impl Drop for UpperDir {
    fn drop(&mut self) {
        // A child that is between fork and exec would otherwise keep the lock for a moment.
        // The lock is shared with such a child, so a child must not release it.
        if self.creator.refusal().is_none() {
            let _ = self.format.unlock();
        }
    }
}
