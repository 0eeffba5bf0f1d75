//! A small tree of entries that are added by path: the standard files at the top of /proc, and the
//! embedder's.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included};
use std::sync::Arc;

use parking_lot::Mutex;

use super::Proc;
use super::entry::{Reader, Writer};
use super::text::Text;
use crate::backend::{Call, Lease, Link};
use crate::names::is_valid_name;
use crate::process::{LazyToken, ProcessExtension};
use crate::types::{Errno, Error, FileType, Result};

/// The index of a tree's own root.
pub(super) const TOP: u64 = 0;

pub(super) enum Content {
    Directory,
    Standard(fn(&Proc, &Call, &mut Text)),
    File(Reader, Option<Writer>),
    Link(Link),
}

pub(super) struct Item {
    /// Rises within a tree, so it is also the listing's cookie.
    pub(super) index: u64,
    pub(super) name: Vec<u8>,
    pub(super) mode: u32,
    pub(super) content: Content,
}

#[derive(Default)]
pub(super) struct Supplied(Mutex<State>);

#[derive(Default)]
struct State {
    /// Each by its directory's index and then its own, or its name.
    items: BTreeMap<(u64, u64), Arc<Item>>,
    names: BTreeMap<(u64, Vec<u8>), Arc<Item>>,
    last_index: u64,
    /// Ends with any change.
    answers: LazyToken,
}

impl Item {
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

/// Cached nodes may hold items for long, but must not keep their links' targets in use.
fn let_go(items: impl IntoIterator<Item = Arc<Item>>) {
    for item in items {
        if let Content::Link(Link::Jump(jump)) = &item.content {
            jump.set(None);
        }
    }
}

impl State {
    fn find(&self, dir: u64, name: &[u8]) -> Option<&Arc<Item>> {
        self.names.get(&(dir, name.to_vec()))
    }

    fn children(&self, dir: u64, after: u64) -> impl Iterator<Item = &Arc<Item>> {
        self.items.range((Excluded((dir, after)), Included((dir, u64::MAX)))).map(|(_, item)| item)
    }

    fn insert(&mut self, dir: u64, name: &[u8], content: Content, mode: u32) -> u64 {
        self.answers.end();
        self.last_index += 1;
        let item = Arc::new(Item { index: self.last_index, name: name.to_vec(), mode, content });
        self.names.insert((dir, name.to_vec()), Arc::clone(&item));
        self.items.insert((dir, item.index), item);
        self.last_index
    }

    fn take(&mut self, dir: u64, name: &[u8]) -> Option<Arc<Item>> {
        self.answers.end();
        let item = self.names.remove(&(dir, name.to_vec()))?;
        self.items.remove(&(dir, item.index))
    }
}

impl Supplied {
    pub(super) fn add(&self, path: &[u8], content: Content, mode: u32) -> Result<()> {
        let ((dirs, name), mut state, mut dir) = (split(path)?, self.0.lock(), TOP);
        for name in dirs {
            dir = match state.find(dir, name) {
                Some(found) if found.file_type().is_dir() => found.index,
                Some(_) => return Err(Errno::ENOTDIR.into()),
                None => state.insert(dir, name, Content::Directory, 0o555),
            };
        }
        if state.find(dir, name).is_some_and(|found| found.file_type().is_dir()) {
            return Err(Errno::EISDIR.into());
        }
        let old = state.take(dir, name);
        state.insert(dir, name, content, mode);
        drop(state);
        let_go(old);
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
        let_go(gone);
        Ok(())
    }

    /// What `name` is in `dir`, and `lease` made to end when that may have changed.
    pub(super) fn find(&self, dir: u64, name: &[u8], lease: Lease) -> (Option<Arc<Item>>, Lease) {
        let mut state = self.0.lock();
        (state.find(dir, name).cloned(), state.answers.cover(lease))
    }

    /// At most `count` of the items in `dir` that follow the index `after`.
    pub(super) fn list(&self, dir: u64, after: u64, count: usize) -> Vec<Arc<Item>> {
        self.0.lock().children(dir, after).take(count).cloned().collect()
    }
}

impl ProcessExtension for Supplied {
    fn clear(&self) {
        let all = std::mem::take(&mut *self.0.lock());
        let_go(all.items.into_values());
    }
}
