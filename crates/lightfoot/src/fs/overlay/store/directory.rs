//! A directory of changes on the host: its lock, its format, and the files in it.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::journal;
use super::opens::Opens;
use crate::api::Task;
use crate::fs::host::{Cache, Host};
use crate::fs::overlay::patterns::Patterns;
use crate::fs::overlay::stamp::Stamp;
use crate::fs::overlay::state::{Op, State};
use crate::types::{Errno, Error, Result};

const FORMAT: &str = "lightfoot overlay 1\n";
/// The journal is written afresh once it is this much longer than twice its last fresh length.
const SLACK: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::fs::overlay) enum Use {
    /// Whether or not it is in use.
    Read,
    Change,
}

pub(in crate::fs::overlay) struct Directory {
    path: PathBuf,
    /// Its lock is the directory's.
    format: File,
    usage: Use,
    journal: Mutex<Option<Journal>>,
    pub(super) opens: Option<Opens>,
}

struct Journal {
    file: File,
    len: u64,
    fresh_len: u64,
    /// Its length after its last seal, or when it was fresh.
    sealed_len: u64,
    /// Its name is on storage.
    is_named: bool,
}

impl Journal {
    fn write(&mut self, frame: &[u8]) -> io::Result<()> {
        self.file
            .write_all_at(frame, self.len)
            .inspect_err(|_| drop(self.file.set_len(self.len)))?;
        self.len += frame.len() as u64;
        Ok(())
    }
}

fn refusal(errno: Errno, path: &Path, what: impl std::fmt::Display) -> Error {
    Error::with_reason(errno, format!("{path:?} {what}"))
}

fn unless_absent(result: io::Result<()>) -> io::Result<()> {
    result
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

impl Directory {
    fn claim(path: &Path, usage: Use, may_make: bool) -> Result<Directory> {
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
            .write(is_new)
            .create(is_new)
            .open(path.join("format"))
            .map_err(cannot)?;
        match if usage == Use::Read { Ok(()) } else { format.try_lock() } {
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
            (&format).write_all(FORMAT.as_bytes()).and_then(|()| format.sync_all())?;
        } else if text != FORMAT.as_bytes() {
            let is_later = text.starts_with(b"lightfoot overlay ");
            return Err(if is_later {
                refusal(Errno::EINVAL, path, "has a format that needs a later lightfoot")
            } else {
                foreign()
            });
        }
        Ok(Directory {
            path: path.canonicalize()?,
            format,
            usage,
            journal: Mutex::new(None),
            opens: None,
        })
    }

    fn read(&self) -> Result<Option<State>> {
        let bytes = match fs::read(self.path.join("journal")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes?,
        };
        journal::replay(&bytes)
            .map(Some)
            .ok_or_else(|| refusal(Errno::EUCLEAN, &self.path, "has a damaged journal"))
    }

    /// For an overlay, whose state is `fresh` unless the directory has one.
    pub(in crate::fs::overlay) fn resume(path: &Path, fresh: State) -> Result<(Directory, State)> {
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
        let directory = Directory::claim(path, Use::Change, true)?;
        let mut state = directory.read()?.unwrap_or_else(|| fresh.clone());
        if state.settings.lower != fresh.settings.lower {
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
        state.settings.patterns = patterns;
        directory.recover(&mut state).map(|()| (directory, state))
    }

    pub(in crate::fs::overlay) fn open(path: &Path, usage: Use) -> Result<(Directory, State)> {
        let directory = Directory::claim(path, usage, false)?;
        let mut state =
            directory.read()?.ok_or_else(|| refusal(Errno::ENOENT, path, "has no changes yet"))?;
        if usage == Use::Change {
            directory.recover(&mut state)?;
        }
        Ok((directory, state))
    }

    /// Brings the data and the state into line, whatever a crash has left.
    fn recover(&self, state: &mut State) -> Result<()> {
        let data = self.path.join("data");
        fs::create_dir_all(&data)?;
        fs::write(self.path.join(".gitignore"), "*\n")?;
        let entries = fs::read_dir(&data)?.map(|entry| Ok(entry?.file_name()));
        let mut strays = entries.collect::<io::Result<HashSet<_>>>()?;
        for (&ino, record) in state.records.iter_mut().filter(|record| record.1.has_data) {
            let name = super::name(ino);
            if record.origin.is_some()
                && (record.is_removed() || !strays.contains(OsStr::new(&name)))
            {
                record.has_data = false;
            } else if !strays.remove(OsStr::new(&name)) {
                File::create(data.join(name))?;
            }
        }
        *self.journal.lock() = Some(self.rewrite(state)?);
        Ok(strays.into_iter().try_for_each(|name| fs::remove_file(data.join(name)))?)
    }

    /// How files were when earlier users opened them.
    pub(in crate::fs::overlay) fn load_opened(&mut self) -> Result<HashMap<u64, Stamp>> {
        let (opens, opened) =
            self.is_locked().then(|| Opens::load(&self.path)).transpose()?.unzip();
        self.opens = opens;
        Ok(opened.unwrap_or_default())
    }

    fn rewrite(&self, state: &State) -> Result<Journal> {
        let (bytes, new) = (journal::frame::<Op>(state.to_ops()), self.path.join("journal.new"));
        let mut file = File::create(&new)?;
        file.write_all(&bytes).and_then(|()| file.sync_all())?;
        fs::rename(new, self.path.join("journal"))?;
        // The new file is the journal now, whatever becomes of this. A later sync tries again.
        let (len, is_named) = (bytes.len() as u64, self.sync_names().is_ok());
        Ok(Journal { file, len, fresh_len: len, sealed_len: len, is_named })
    }

    fn sync_names(&self) -> io::Result<()> {
        File::open(&self.path)?.sync_all()
    }

    /// Writes steps that are about to be made to `state`.
    pub(super) fn append(&self, state: &State, ops: &[Op]) -> Result<()> {
        let (mut journal, frame) = (self.journal.lock(), journal::frame::<Op>(ops));
        let journal = journal.as_mut().ok_or(Errno::EROFS)?;
        if journal.len > 2 * journal.fresh_len + SLACK {
            match self.rewrite(state) {
                Ok(fresh) => *journal = fresh,
                Err(_) => journal.fresh_len = journal.len,
            }
        }
        Ok(journal.write(&frame)?)
    }

    pub(super) fn sync(&self) -> Result<()> {
        let mut journal = self.journal.lock();
        let Some(journal) = journal.as_mut() else { return Ok(()) };
        if !journal.is_named {
            self.sync_names()?;
            journal.is_named = true;
        }
        if journal.len > journal.sealed_len {
            journal.file.sync_data()?;
            // The steps are safe without it.
            let _ = journal.write(&journal::seal());
            journal.sealed_len = journal.len;
        }
        Ok(())
    }

    pub(super) fn sync_all(&self) -> Result<()> {
        if self.journal.lock().as_ref().is_some_and(|journal| journal.len > journal.fresh_len) {
            rustix::fs::syncfs(&self.format).map_err(io::Error::from)?;
        }
        Ok(())
    }

    pub(in crate::fs::overlay) fn is_locked(&self) -> bool {
        self.usage == Use::Change
    }

    pub(super) fn data(&self) -> Result<Task> {
        let cache = if self.is_locked() { Cache::Always } else { Cache::Never };
        Ok(Task::new(Host::open(self.path.join("data"))?.cache(cache).cache_budget(16 << 20)))
    }

    /// Its path from the host's directory `lower`, if it lies in that.
    pub(in crate::fs::overlay) fn path_within(&self, lower: &[u8]) -> Option<Vec<u8>> {
        let within =
            self.path.strip_prefix(OsStr::from_bytes(lower)).ok().filter(|_| !lower.is_empty());
        Some(within?.as_os_str().as_bytes().to_vec())
    }

    /// Removes what is ours, and then the directory unless somebody has put more in it.
    pub(in crate::fs::overlay) fn discard(path: &Path) -> Result<()> {
        let directory = Directory::claim(path, Use::Change, false)?;
        // A journal that is damaged can still be thrown away.
        directory.read().ok().flatten().map(|state| state.check_settled()).transpose()?;
        let own = |name| directory.path.join(name);
        unless_absent(fs::remove_file(own("journal")))?;
        unless_absent(fs::remove_dir_all(own("data")))?;
        ["journal.new", "opened", "opened.new", ".gitignore", "format"]
            .into_iter()
            .try_for_each(|name| unless_absent(fs::remove_file(own(name))))?;
        let _ = fs::remove_dir(&directory.path);
        Ok(())
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // A child that is between fork and exec would otherwise keep the lock for a moment.
        let _ = self.format.unlock();
    }
}
