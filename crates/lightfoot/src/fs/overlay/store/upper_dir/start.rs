//! Opening a directory of changes: checking that it belongs to the lower tree, and mending what a
//! crash has left.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::appender::Appender;
use super::{FORMAT, List, UpperAccess, UpperDir, cannot_write, refusal};
use crate::fs::host::Descriptor;
use crate::fs::overlay::patterns::Patterns;
use crate::fs::overlay::store::journal::{Extent, Frame, Frames};
use crate::fs::overlay::store::record::{Op, Record, Settings};
use crate::fs::overlay::store::state::State;
use crate::fs::overlay::store::wire::Wire;
use crate::fs::overlay::store::{hex_name, is_full};
use crate::types::{Attributes, Errno, Result};

/// A journal is written afresh at a start once it has this many steps that look at the whole state.
const MAX_PRUNES: u64 = 32;

/// Whether `root` is the directory that `state` knows as its lower tree, and is no longer at the
/// recorded path.
fn has_moved_to(state: &State, root: &Attributes) -> bool {
    let known = state[state.root()].attributes;
    let is_it = |dir: &Attributes| (dir.ino, dir.created) == (known.ino, known.created);
    let at_old_path = Descriptor::root(OsStr::from_bytes(&state.settings.lower).as_ref())
        .and_then(|dir| dir.status());
    // Without a time of birth, it may be a new directory with the number of one that was removed.
    known.created.is_some() && is_it(root) && !at_old_path.is_ok_and(|dir| is_it(&dir.attributes))
}

impl UpperDir {
    /// The settings as of the journal's start, which costs little to read.
    fn first_settings(path: &Path) -> Option<Settings> {
        let file = Descriptor::root(path).ok()?.open(b"journal").ok()?;
        let mut frames = Frames::new(&*file);
        let Frame::Good(mut ops) = frames.next().ok()? else { return None };
        let Op::Settings(settings) = Op::take(&mut ops)? else { return None };
        Some(settings)
    }

    /// Records `tree` as the lower tree of the changes at `path`, if it is their tree under a new
    /// path or `force` is set. Returns whether it is their lower tree now.
    pub(crate) fn follow(path: &Path, tree: &Path, force: bool) -> Result<bool> {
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

    /// Opens or makes the directory for an overlay. Returns the state that it has, with the
    /// patterns of `fresh` added, or else `fresh`.
    pub(crate) fn resume(path: &Path, fresh: State) -> Result<(UpperDir, State)> {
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
        let (mut state, extent) =
            directory.read()?.unwrap_or_else(|| (fresh.clone(), Extent::default()));
        let root = &fresh[fresh.root()].attributes;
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
        directory.recover(&mut state, extent).map(|()| (directory, state))
    }

    /// Opens a directory that has changes, with no overlay to check it against.
    pub(crate) fn open(path: &Path, usage: UpperAccess) -> Result<(UpperDir, State)> {
        let directory = UpperDir::claim(path, usage, false)?;
        let (mut state, extent) =
            directory.read()?.ok_or_else(|| refusal(Errno::ENOENT, path, "has no changes yet"))?;
        if usage == UpperAccess::Change {
            directory.recover(&mut state, extent)?;
        } else {
            *directory.checkpoints.lock() = List::read(path)?;
        }
        Ok((directory, state))
    }

    /// Makes the data files and the state agree after a crash, and opens the journal for writing.
    ///
    /// If a data file is missing, a copied-up file shows its original again, and a new file is
    /// empty.
    pub(super) fn recover(&self, state: &mut State, extent: Extent) -> Result<()> {
        self.recover_checkpoints(extent.len)?;
        // A file must not get the number of another that a checkpoint has.
        let last_ino = self.checkpoints.lock().all.last().map(|last| last.last_ino);
        state.skip_inos_to(last_ino.unwrap_or(0));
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
        let first_mended = mended.len();
        for (ino, record) in state.records() {
            let Some(id) = record.data else { continue };
            if record.origin.is_some() && (record.is_removed() || !stored.contains(&id)) {
                mended.push(Op::Record(ino, Some(Record { data: None, ..record.clone() })));
            } else if !stored.contains(&id) {
                data.create(hex_name(id).as_bytes())?;
            }
        }
        mended[first_mended..].iter().for_each(|op| state.apply(op.clone()));
        // Format 2 can read all that format 1 has written, so this is the whole migration.
        let mut format = [0; FORMAT.len()];
        self.format.read_exact_at(&mut format, 0)?;
        if format != FORMAT.as_bytes() {
            self.format.write_all_at(FORMAT.as_bytes(), 0).and_then(|()| self.format.sync_all())?;
        }
        // A checkpoint keeps the journal that it is in, so a new one at each start would store the state again and again.
        let goes_on = last_ino.is_some() && extent.len > 0 && extent.prunes < MAX_PRUNES;
        match (!goes_on).then(|| self.rewrite(state)) {
            Some(Ok(fresh)) => *self.journal.lock() = Some(fresh),
            Some(Err(error)) if !is_full(&error) || extent.len == 0 => return Err(error),
            // With no room for a new journal, it appends to the old one too.
            _ => {
                let file = File::options().write(true).open(self.path.join("journal"))?;
                *self.journal.lock() = Some(Appender::resume(file, extent)?);
                mended.extend((extent.has_garbage || !goes_on).then_some(Op::Prune));
                self.append(state, &mended, true)?;
                self.journal.lock().iter_mut().for_each(|journal| journal.opened_len = journal.len);
            }
        }
        // The directory works without the following, so errors are ignored.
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
}
