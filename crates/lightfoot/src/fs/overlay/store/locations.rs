//! Questions about paths that the state alone can answer: where a record is, where it came from,
//! and what has become of a lower path.

use super::record::{EntryKey, Ino, Record};
use super::state::State;
#[cfg(target_os = "linux")]
use crate::fs::overlay::path::join;
use crate::fs::overlay::path::{ReversePath, names};
#[cfg(target_os = "linux")]
use crate::fs::overlay::patterns::Patterns;
use crate::types::Result;

impl State {
    /// The lower path of a record's original, followed by the names in `below`.
    pub(crate) fn origin_path(&self, ino: Ino, below: ReversePath) -> Result<Vec<u8>> {
        self.path(ino, below, |ino| self.record(ino)?.origin.as_ref())
    }

    /// The path that a record was last given in the overlay, followed by the names in `below`.
    pub(crate) fn merged_path(&self, ino: Ino, below: ReversePath) -> Result<Vec<u8>> {
        self.path(ino, below, |ino| self.locations.get(ino))
    }

    fn path<'a>(
        &'a self,
        mut at: Ino,
        mut path: ReversePath,
        up: impl Fn(Ino) -> Option<&'a EntryKey>,
    ) -> Result<Vec<u8>> {
        while let Some((parent, name)) = up(at).filter(|_| at != self.settings.root) {
            path.prepend(name)?;
            at = *parent;
        }
        Ok(path.finish())
    }

    /// Whether the lower file at `path`, or a directory above it, has been removed, moved or
    /// replaced.
    pub(crate) fn is_replaced(&self, path: &[u8]) -> bool {
        let mut dir = self.settings.root;
        for name in names(path) {
            let Some(entry) = self.entry(dir, name) else { return false };
            if entry.was.is_none() {
                let Some((moved, _)) = entry.node else { return false };
                dir = moved;
                continue;
            }
            match entry.origin.filter(|&origin| entry.node.is_some_and(|node| node.0 == origin)) {
                Some(origin) => dir = origin,
                None => return true,
            }
        }
        false
    }

    /// The lower path of a file that was moved or linked from or to a path that `hidden` picks, if
    /// there is one. If those paths were hidden now, the file would either stay visible, or be
    /// removed from one place by an apply and not put in the other.
    #[cfg(target_os = "linux")]
    pub(super) fn moved_across(&self, hidden: &Patterns) -> crate::types::Result<Option<Vec<u8>>> {
        let mut pending = vec![(self.settings.root, false)];
        while let Some((dir, is_dir_hidden)) = pending.pop() {
            let below = self[dir]
                .origin
                .as_ref()
                .map(|_| self.origin_path(dir, ReversePath::default()))
                .transpose()?;
            for (name, entry) in self.entries(dir) {
                let Some((ino, file_type)) = entry.node else { continue };
                let place = below.as_ref().map(|dir| join(dir, name));
                let is_hidden = is_dir_hidden
                    || place.is_some_and(|path| hidden.matches(&path, file_type.is_dir()));
                if entry.origin != Some(ino) && self[ino].origin.is_some() {
                    let origin = self.origin_path(ino, ReversePath::default())?;
                    if is_hidden || hidden.covers(&origin, file_type.is_dir()) {
                        return Ok(Some(origin));
                    }
                }
                pending.extend(file_type.is_dir().then_some((ino, is_hidden)));
            }
        }
        Ok(None)
    }

    /// The overlay's paths that may show the lower `path`: the same name, and the place that the
    /// file has been moved to. Returns `None` if any path may be affected. That is so if the file
    /// has several names, or is a recorded directory, whose lease is part of every lease below it.
    #[cfg(target_os = "linux")]
    pub(crate) fn shown_at(&self, path: &[u8]) -> Option<Vec<Vec<u8>>> {
        let (mut at, mut names) = (self.settings.root, path.split(|&byte| byte == b'/'));
        let mut paths = Vec::new();
        while let Some(name) = names.next().filter(|name| !name.is_empty()) {
            let origin = self.entry(at, name).and_then(|entry| entry.origin);
            if origin.is_none() || names.clone().next().is_none() {
                let named = join(&self.merged_path(at, ReversePath::default()).ok()?, name);
                paths.push(names.by_ref().fold(named, |path, name| join(&path, name)));
            }
            let Some(origin) = origin else { return Some(paths) };
            at = origin;
        }
        let attributes = &self.record(at)?.attributes;
        paths.push(self.merged_path(at, ReversePath::default()).ok()?);
        paths.dedup();
        (!attributes.file_type.is_dir() && attributes.nlink <= 1).then_some(paths)
    }

    /// The directory and name of a lower path, if that directory has a record.
    #[cfg(target_os = "linux")]
    pub(crate) fn entry_key_of(&self, path: &[u8]) -> Option<EntryKey> {
        let mut names = path.split(|&byte| byte == b'/');
        let name = names.next_back()?;
        let dir = names.try_fold(self.settings.root, |dir, name| self.entry(dir, name)?.origin)?;
        Some((dir, name.to_vec()))
    }

    /// The directory that the overlay has made at this name, if the lower tree had nothing there.
    pub(crate) fn new_dir_at(&self, dir: Ino, name: &[u8]) -> Option<&Record> {
        let (ino, _) = self.entry(dir, name).filter(|entry| entry.was.is_none())?.node?;
        self.record(ino).filter(|made| made.origin.is_none() && made.attributes.file_type.is_dir())
    }

    /// The names of all the directories that the overlay has made directly in lower directories.
    pub(crate) fn all_new_dirs(&self) -> Vec<EntryKey> {
        let from_below = self.records.iter().filter(|record| record.1.origin.is_some());
        from_below.flat_map(|(dir, _)| self.new_dirs_in(dir)).collect()
    }

    pub(crate) fn new_dirs_in(&self, dir: Ino) -> impl Iterator<Item = EntryKey> {
        let names = self.entries(dir).map(|entry| entry.0);
        names
            .filter(move |name| self.new_dir_at(dir, name).is_some())
            .map(move |name| (dir, name.clone()))
    }
}
