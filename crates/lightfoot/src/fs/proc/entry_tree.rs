//! A small tree of entries that are added by path. One holds the standard files at the top of
//! `/proc` and the embedder's there; others hold the embedder's entries in `net`, in
//! `map_files` and in the tasks' own directories.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included};
use std::sync::Arc;

use super::Proc;
use super::entry::{Reader, Writer};
use super::text::Text;
use crate::backend::{Call, LazyToken, Lease, Link};
use crate::names::is_valid_name;
use crate::process::ProcessExtension;
use crate::sync::Mutex;
use crate::types::{Errno, Error, FileType, Result};

/// The index of a tree's own root.
pub(super) const TOP: u64 = 0;

pub(super) enum Content {
    Directory,
    Standard(fn(&Proc, &Call, &mut Text)),
    File(Reader, Option<Writer>),
    Link(Link),
}

#[derive(Clone, Copy)]
pub(super) struct Rights {
    pub(super) mode: u32,
    /// Only those who may trace the task that it is under may use it.
    pub(super) is_private: bool,
}

impl Rights {
    pub(super) fn public(mode: u32) -> Rights {
        Rights { mode, is_private: false }
    }
}

pub(super) struct TreeEntry {
    /// Unique and increasing within a tree, so it also serves as the listing's cookie.
    pub(super) index: u64,
    pub(super) name: Vec<u8>,
    pub(super) rights: Rights,
    pub(super) content: Content,
}

#[derive(Default)]
pub(super) struct EntryTree(Mutex<State>);

#[derive(Default)]
struct State {
    /// Every entry twice: by its directory's index and its own, and by its directory's index and
    /// its name.
    items: BTreeMap<(u64, u64), Arc<TreeEntry>>,
    names: BTreeMap<(u64, Vec<u8>), Arc<TreeEntry>>,
    last_index: u64,
    /// Covers the lease of every lookup in the tree. Any change to the tree ends them all.
    answers: LazyToken,
}

impl TreeEntry {
    pub(super) fn file_type(&self) -> FileType {
        match self.content {
            Content::Directory => FileType::Directory,
            Content::Link(_) => FileType::Symlink,
            Content::Standard(_) | Content::File(..) => FileType::File,
        }
    }
}

/// The names of the directories, and the last name.
fn split(path: &[u8]) -> Result<(Vec<&[u8]>, &[u8])> {
    let mut names: Vec<_> =
        path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()).collect();
    let is_valid = names.iter().all(|name| is_valid_name(name));
    let last = names.pop().filter(|_| is_valid);
    Ok((
        names,
        last.ok_or_else(|| Error::with_reason(Errno::EINVAL, "the path has an invalid name"))?,
    ))
}

/// Clears the magic links among removed entries. A cached node may hold an entry for a long time,
/// and must not keep the link's target in use.
fn clear_magic_links(items: impl IntoIterator<Item = Arc<TreeEntry>>) {
    for item in items {
        if let Content::Link(Link::Jump(jump)) = &item.content {
            jump.set(None);
        }
    }
}

impl State {
    fn find(&self, dir: u64, name: &[u8]) -> Option<&Arc<TreeEntry>> {
        self.names.get(&(dir, name.to_vec()))
    }

    fn children(&self, dir: u64, after: u64) -> impl Iterator<Item = &Arc<TreeEntry>> {
        self.items.range((Excluded((dir, after)), Included((dir, u64::MAX)))).map(|(_, item)| item)
    }

    fn insert(&mut self, dir: u64, name: &[u8], content: Content, rights: Rights) -> u64 {
        self.answers.revoke();
        self.last_index += 1;
        let item =
            Arc::new(TreeEntry { index: self.last_index, name: name.to_vec(), rights, content });
        self.names.insert((dir, name.to_vec()), Arc::clone(&item));
        self.items.insert((dir, item.index), item);
        self.last_index
    }

    fn take(&mut self, dir: u64, name: &[u8]) -> Option<Arc<TreeEntry>> {
        self.answers.revoke();
        let item = self.names.remove(&(dir, name.to_vec()))?;
        self.items.remove(&(dir, item.index))
    }
}

impl EntryTree {
    pub(super) fn add(&self, path: &[u8], content: Content, rights: Rights) -> Result<()> {
        let ((dirs, name), mut state, mut dir) = (split(path)?, self.0.lock(), TOP);
        for name in dirs {
            dir = match state.find(dir, name) {
                Some(found) if found.file_type().is_dir() => found.index,
                Some(_) => return Err(Errno::ENOTDIR.into()),
                None => state.insert(dir, name, Content::Directory, Rights::public(0o555)),
            };
        }
        if state.find(dir, name).is_some_and(|found| found.file_type().is_dir()) {
            return Err(Errno::EISDIR.into());
        }
        let old = state.take(dir, name);
        state.insert(dir, name, content, rights);
        drop(state);
        clear_magic_links(old);
        Ok(())
    }

    pub(super) fn remove(&self, path: &[u8]) -> Result<()> {
        let ((dirs, name), mut state) = (split(path)?, self.0.lock());
        let dir = dirs.into_iter().try_fold(TOP, |dir, name| Some(state.find(dir, name)?.index));
        let mut gone = vec![dir.and_then(|dir| state.take(dir, name)).ok_or(Errno::ENOENT)?];
        let mut next = 0;
        while let Some(dir) = gone.get(next).map(|item| item.index) {
            let children: Vec<_> = state.children(dir, 0).cloned().collect();
            gone.extend(children.iter().filter_map(|child| state.take(dir, &child.name)));
            next += 1;
        }
        drop(state);
        clear_magic_links(gone);
        Ok(())
    }

    /// Looks up `name` in `dir`. Also returns `lease`, limited to end when the tree changes.
    pub(super) fn find(
        &self,
        dir: u64,
        name: &[u8],
        lease: Lease,
    ) -> (Option<Arc<TreeEntry>>, Lease) {
        let mut state = self.0.lock();
        (state.find(dir, name).cloned(), state.answers.cover(lease))
    }

    pub(super) fn has(&self, dir: u64, name: &[u8]) -> bool {
        self.0.lock().find(dir, name).is_some()
    }

    /// At most `count` of the items in `dir` that follow the index `after`.
    pub(super) fn list(&self, dir: u64, after: u64, count: usize) -> Vec<Arc<TreeEntry>> {
        self.0.lock().children(dir, after).take(count).cloned().collect()
    }
}

impl ProcessExtension for EntryTree {
    fn clear(&self) {
        let all = std::mem::take(&mut *self.0.lock());
        clear_magic_links(all.items.into_values());
    }
}
