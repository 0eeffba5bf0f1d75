//! A directory of changes on the host: its lock, its format, and the files in it.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use rustix::fs::FallocateFlags;

use super::appender::Appender;
use super::journal::{self, Frame, Frames};
use super::reads_file::{self, ReadsFile};
use super::wire::Wire;
use super::{APPLIES, is_full};
use crate::api::Task;
use crate::fs::disk::Fd;
use crate::fs::host::{Cache, Descriptor, Host, disk_of};
use crate::fs::overlay::opened::LastRead;
use crate::fs::overlay::patterns::Patterns;
use crate::fs::overlay::state::{Op, Record, Settings, State};
use crate::types::{Attributes, Errno, Error, RenameMode, Result, Timestamp};

const FORMAT: &str = "lightfoot overlay 2\n";
const FORMAT_1: &str = "lightfoot overlay 1\n";
/// The journal is written afresh once it is this much longer than twice its last fresh length.
const SLACK: u64 = 1 << 20;
/// A file that is given up when the disk is full, to make room for an apply's log or a new journal. It has
/// this much more than the journal.
const RESERVE: (&str, u64) = ("reserve", 192 << 10);
const RESERVE_STEP: u64 = 32 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::fs::overlay) enum UpperAccess {
    /// Whether or not it is in use.
    Read,
    Change,
}

pub(in crate::fs::overlay) struct UpperDir {
    path: PathBuf,
    /// Its lock is the directory's.
    format: File,
    usage: UpperAccess,
    journal: Mutex<Option<Appender>>,
    /// The journal has been written afresh, and its name may not be on storage.
    is_renamed: AtomicBool,
    pub(super) reads_file: Option<ReadsFile>,
}

fn refusal(errno: Errno, path: &Path, what: impl std::fmt::Display) -> Error {
    Error::with_reason(errno, format!("{path:?} {what}"))
}

pub(super) fn cannot_write(path: &Path, error: Error) -> Error {
    Error::with_reason(error.errno(), format!("cannot write {path:?} {}", disk_of(path)))
}

/// Whether the tree that `state` knows by another path is the directory `root`, which has moved.
fn has_moved_to(state: &State, root: &Attributes) -> bool {
    let known = state.records[&state.settings.root].attributes;
    let is_it = |dir: &Attributes| (dir.ino, dir.created) == (known.ino, known.created);
    let at_old_path = Descriptor::root(OsStr::from_bytes(&state.settings.lower).as_ref())
        .and_then(|dir| dir.status());
    // Without a time of birth, it may be a new directory with the number of one that was removed.
    known.created.is_some() && is_it(root) && !at_old_path.is_ok_and(|dir| is_it(&dir.attributes))
}

impl UpperDir {
    fn claim(path: &Path, usage: UpperAccess, may_make: bool) -> Result<UpperDir> {
        let cannot =
            |error: io::Error| refusal(Error::from(error).errno(), path, "cannot be opened");
        let foreign = || refusal(Errno::EINVAL, path, "is not a directory of lightfoot's changes");
        if may_make {
            DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(cannot)?;
        }
        // What is made first may be all that an interrupted start has left.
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
            path: path.canonicalize()?,
            format,
            usage,
            journal: Mutex::new(None),
            is_renamed: AtomicBool::new(false),
            reads_file: None,
        })
    }

    pub(super) fn top(&self) -> Result<Fd> {
        Descriptor::root(&self.path)
    }

    pub(in crate::fs::overlay) fn applies_dir(&self) -> Result<Fd> {
        let top = self.top()?;
        if self.is_locked() {
            top.reach_or_make(APPLIES.as_bytes())
        } else {
            top.reach(APPLIES.as_bytes())
        }
    }

    pub(in crate::fs::overlay) fn path(&self) -> &Path {
        &self.path
    }

    /// With the length of the journal's whole frames.
    fn read(&self) -> Result<Option<(State, u64)>> {
        match self.top()?.open(b"journal").and_then(|file| journal::replay(&*file)) {
            Err(error) if error == Errno::ENOENT => Ok(None),
            Err(error) if error == Errno::EUCLEAN => {
                Err(refusal(Errno::EUCLEAN, &self.path, "has a damaged journal"))
            }
            Err(error) => Err(refusal(error.errno(), &self.path, "cannot be read")),
            Ok((mut state, len)) => {
                // Format 1 has not recorded it, but wrote this file first.
                if state.history.since == Timestamp::default() {
                    state.history.since = self.format.metadata()?.modified()?.into();
                }
                Ok(Some((state, len)))
            }
        }
    }

    /// The settings as of the journal's start, which costs little to read.
    fn first_settings(path: &Path) -> Option<Settings> {
        let file = Descriptor::root(path).ok()?.open(b"journal").ok()?;
        let mut frames = Frames::new(&*file);
        let Frame::Good(mut ops) = frames.next().ok()? else { return None };
        let Op::Settings(settings) = Op::take(&mut ops)? else { return None };
        Some(settings)
    }

    /// Makes the changes at `path` those of `tree`: if that is their tree, which has moved, or with `force`.
    pub(in crate::fs::overlay) fn follow(path: &Path, tree: &Path, force: bool) -> Result<bool> {
        let (tree, root) = (tree.canonicalize()?, Descriptor::root(tree)?.status()?.attributes);
        if !force && UpperDir::first_settings(path).is_none_or(|settings| settings.root != root.ino)
        {
            return Ok(false);
        }
        let (_, state) = UpperDir::open(path, UpperAccess::Read)?;
        if state.settings.lower == tree.as_os_str().as_bytes() {
            return Ok(true);
        } else if !force && !has_moved_to(&state, &root) {
            return Ok(false);
        }
        let (directory, state) = UpperDir::open(path, UpperAccess::Change)?;
        let settings = Settings {
            lower: tree.into_os_string().into_encoded_bytes(),
            ..state.settings.clone()
        };
        directory.append(&state, &[Op::Settings(settings)], true)?;
        directory.sync().map(|()| true)
    }

    /// For an overlay, whose state is `fresh` unless the directory has one.
    pub(in crate::fs::overlay) fn resume(path: &Path, fresh: State) -> Result<(UpperDir, State)> {
        if !fresh.settings.lower.is_empty()
            && path.canonicalize().is_ok_and(|path| {
                Path::new(OsStr::from_bytes(&fresh.settings.lower)).starts_with(path)
            })
        {
            return Err(refusal(
                Errno::EINVAL,
                path,
                "cannot hold both the changes and the tree that they are to",
            ));
        }
        let directory = UpperDir::claim(path, UpperAccess::Change, true)?;
        let (mut state, len) = directory.read()?.unwrap_or_else(|| (fresh.clone(), 0));
        let root = &fresh.records[&fresh.settings.root].attributes;
        if state.settings.lower != fresh.settings.lower
            && (fresh.settings.lower.is_empty() || !has_moved_to(&state, root))
        {
            let lower = OsStr::from_bytes(&state.settings.lower);
            return Err(refusal(
                Errno::EINVAL,
                path,
                format_args!("holds changes to another tree, {lower:?}"),
            ));
        }
        state.check_settled()?;
        let mut patterns = state.settings.patterns.clone();
        patterns.retain(|known| !fresh.settings.patterns.contains(known));
        patterns.extend(fresh.settings.patterns);
        if patterns != state.settings.patterns
            && let Some(moved) = state.moved_across(&Patterns::new(&patterns))?
        {
            let moved = OsStr::from_bytes(&moved);
            let what = format_args!("has moved or linked {moved:?} to or from a path to be hidden");
            return Err(refusal(Errno::EINVAL, path, what));
        }
        (state.settings.lower, state.settings.patterns) = (fresh.settings.lower, patterns);
        directory.recover(&mut state, len).map(|()| (directory, state))
    }

    pub(in crate::fs::overlay) fn open(
        path: &Path,
        usage: UpperAccess,
    ) -> Result<(UpperDir, State)> {
        let directory = UpperDir::claim(path, usage, false)?;
        let (mut state, len) =
            directory.read()?.ok_or_else(|| refusal(Errno::ENOENT, path, "has no changes yet"))?;
        if usage == UpperAccess::Change {
            directory.recover(&mut state, len)?;
        }
        Ok((directory, state))
    }

    /// Brings the data and the state into line, whatever a crash has left. The journal has `len` good bytes.
    fn recover(&self, state: &mut State, len: u64) -> Result<()> {
        let (top, mut mended) = (
            self.top()?,
            vec![Op::Settings(state.settings.clone()), Op::History(state.history.clone())],
        );
        let data = top
            .reach_or_make(b"data")
            .map_err(|error| cannot_write(&self.path.join("data"), error))?;
        let stored = data.names()?.into_iter().map(|entry| entry.0);
        let stored: HashSet<_> = stored
            .filter_map(|name| u64::from_str_radix(str::from_utf8(&name).ok()?, 16).ok())
            .collect();
        for (&ino, record) in &mut state.records {
            let Some(id) = record.data else { continue };
            if record.origin.is_some() && (record.is_removed() || !stored.contains(&id)) {
                record.data = None;
                mended.push(Op::Record(ino, Some(Record::clone(record))));
            } else if !stored.contains(&id) {
                data.create(super::hex_name(id).as_bytes())?;
            }
        }
        // Format 2 can read all that format 1 has written, so this is the whole migration.
        let mut format = [0; FORMAT.len()];
        self.format.read_exact_at(&mut format, 0)?;
        if format != FORMAT.as_bytes() {
            self.format.write_all_at(FORMAT.as_bytes(), 0).and_then(|()| self.format.sync_all())?;
        }
        match self.rewrite(state) {
            // The old journal will do.
            Err(error) if is_full(&error) && len > 0 => {
                let file = File::options().write(true).open(self.path.join("journal"))?;
                *self.journal.lock() = Some(Appender::new(file, len)?);
                mended.push(Op::Prune);
                self.append(state, &mended, true)?;
            }
            fresh => *self.journal.lock() = Some(fresh?),
        }
        // It works without these.
        if top.status_of(b".gitignore")?.is_none_or(|file| file.attributes.size == 0) {
            let _ = fs::write(self.path.join(".gitignore"), "*\n");
        }
        let _ = self.applies_dir();
        if state.history.last().is_none() {
            let _ = self.shrink_reserve();
        }
        let _ = self.reserve(0);
        Ok(())
    }

    fn reserve_len(&self) -> u64 {
        RESERVE.1 + self.journal.lock().as_ref().map_or(0, |journal| journal.len)
    }

    fn shrink_reserve(&self) -> io::Result<()> {
        let (file, len) =
            (File::options().write(true).open(self.path.join(RESERVE.0))?, self.reserve_len());
        if file.metadata()?.len() > 2 * len { file.set_len(len) } else { Ok(()) }
    }

    pub(super) fn reserve(&self, more: u64) -> Result<()> {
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
            // Not every filesystem can.
            _ => Ok(()),
        }
    }

    /// Returns whether there was one.
    pub(in crate::fs::overlay) fn give_up_reserve(&self) -> bool {
        fs::remove_file(self.path.join(RESERVE.0)).is_ok()
    }

    /// How files were when earlier users opened them.
    pub(in crate::fs::overlay) fn load_reads(&mut self) -> Result<HashMap<u64, LastRead>> {
        let loaded =
            self.is_locked().then(|| ReadsFile::load(&*self.top()?, &self.path)).transpose()?;
        let (reads_file, opened) = loaded.unwrap_or_default();
        self.reads_file = reads_file;
        Ok(opened)
    }

    fn rewrite(&self, state: &State) -> Result<Appender> {
        let (top, new) = (self.top()?, "journal.new");
        let write = || -> Result<Appender> {
            top.remove_all(new.as_bytes())?;
            let file = top.create(new.as_bytes())?;
            let len = journal::write_list::<Op>(&*file, 0, state.to_ops())?;
            file.sync()?;
            let journal =
                Appender::with_room(File::options().write(true).open(self.path.join(new))?, len)?;
            top.rename(new.as_bytes(), &*top, b"journal", RenameMode::Replace).map(|()| journal)
        };
        let journal = write().map_err(|error| {
            let _ = top.remove_file(new.as_bytes());
            cannot_write(&self.path.join(new), error)
        })?;
        // The new file is the journal now, whatever becomes of this. A later sync tries again.
        self.is_renamed.store(top.sync().is_err(), Relaxed);
        Ok(journal)
    }

    pub(super) fn replace(&self, state: &State) -> Result<()> {
        let mut journal = self.journal.lock();
        *journal = Some(match self.rewrite(state) {
            Err(error) if is_full(&error) && self.give_up_reserve() => self.rewrite(state),
            fresh => fresh,
        }?);
        Ok(())
    }

    /// Writes steps that are about to be made to `state`.
    pub(super) fn append(&self, state: &State, ops: &[Op], frees_space: bool) -> Result<()> {
        let (mut journal, frame) = (self.journal.lock(), journal::frame::<Op>(ops));
        let journal = journal.as_mut().ok_or(Errno::EROFS)?;
        if journal.len > 2 * journal.first_len + SLACK {
            match self.rewrite(state) {
                Ok(fresh) => *journal = fresh,
                Err(_) => journal.first_len = journal.len,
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

    pub(super) fn sync(&self) -> Result<()> {
        let mut journal = self.journal.lock();
        let Some(journal) = journal.as_mut() else { return Ok(()) };
        if self.is_renamed.load(Relaxed) {
            self.top()?.sync()?;
            self.is_renamed.store(false, Relaxed);
        }
        journal.sync().map_err(|error| cannot_write(&self.path.join("journal"), error.into()))
    }

    pub(super) fn sync_all(&self) -> Result<()> {
        if self.journal.lock().as_ref().is_some_and(|journal| journal.len > journal.first_len) {
            rustix::fs::syncfs(&self.format).map_err(io::Error::from)?;
        }
        Ok(())
    }

    pub(in crate::fs::overlay) fn is_locked(&self) -> bool {
        self.usage == UpperAccess::Change
    }

    pub(super) fn data(&self) -> Result<Task> {
        let cache = if self.is_locked() { Cache::Always } else { Cache::Never };
        Ok(Task::new(Host::open(self.path.join("data"))?.cache(cache).cache_budget(8 << 20)))
    }

    /// Its path from the host's directory `lower`, if it lies in that.
    pub(in crate::fs::overlay) fn path_within(&self, lower: &[u8]) -> Option<Vec<u8>> {
        let within =
            self.path.strip_prefix(OsStr::from_bytes(lower)).ok().filter(|_| !lower.is_empty());
        Some(within?.as_os_str().as_bytes().to_vec())
    }

    /// Locks a directory without reading it, to remove it.
    pub(in crate::fs::overlay) fn lock(path: &Path) -> Result<UpperDir> {
        UpperDir::claim(path, UpperAccess::Change, false)
    }

    /// `None` if the journal is damaged.
    pub(in crate::fs::overlay) fn is_settled(&self) -> Result<Option<bool>> {
        match self.read() {
            Err(error) if error == Errno::EUCLEAN => Ok(None),
            found => Ok(Some(found?.is_none_or(|found| found.0.check_settled().is_ok()))),
        }
    }

    /// Removes what is ours, and then the directory unless somebody has put more in it.
    pub(in crate::fs::overlay) fn remove(&self) -> Result<()> {
        let top = self.top()?;
        let first = ["journal", "data", APPLIES, "journal.new", RESERVE.0, ".gitignore"];
        for name in first.into_iter().chain(reads_file::NAMES).chain(["format"]) {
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
        let _ = self.format.unlock();
    }
}
