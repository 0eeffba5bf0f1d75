//! Paths as numbers. Each is stored as a name and its directory's number, so a deep one costs no more
//! than a short one.

use std::collections::HashMap;
use std::sync::Arc;

use crate::fs::overlay::path::names;

/// A directory has a lower number than anything in it.
pub(super) type PathId = u32;
pub(super) const ROOT: PathId = 0;

struct PathNode {
    parent: PathId,
    /// The length of the whole path, with a slash after it.
    len: u32,
    name: Arc<[u8]>,
}

pub(super) struct Paths {
    nodes: Vec<PathNode>,
    index: HashMap<(PathId, Arc<[u8]>), PathId>,
}

impl Paths {
    pub(super) fn new() -> Paths {
        Paths {
            nodes: vec![PathNode { parent: ROOT, len: 0, name: Arc::default() }],
            index: HashMap::new(),
        }
    }

    pub(super) fn child(&mut self, parent: PathId, name: &[u8]) -> PathId {
        let (name, nodes) = (Arc::<[u8]>::from(name), &mut self.nodes);
        *self.index.entry((parent, Arc::clone(&name))).or_insert_with(|| {
            let len = nodes[parent as usize].len.saturating_add(name.len() as u32 + 1);
            nodes.push(PathNode { parent, len, name });
            (nodes.len() - 1) as PathId
        })
    }

    pub(super) fn add(&mut self, path: &[u8]) -> PathId {
        names(path).fold(ROOT, |dir, name| self.child(dir, name))
    }

    /// The longest start of `path` that has a number.
    pub(super) fn nearest(&self, path: &[u8]) -> PathId {
        let down = |dir, name: &[u8]| self.index.get(&(dir, name.into())).copied().ok_or(dir);
        names(path).try_fold(ROOT, down).unwrap_or_else(|nearest| nearest)
    }

    /// Builds the index that [`Paths::close`] has freed.
    pub(super) fn reopen(&mut self) {
        let paths = (0..).zip(&self.nodes).skip(1);
        self.index =
            paths.map(|(path, node)| ((node.parent, Arc::clone(&node.name)), path)).collect();
    }

    /// Frees the index from paths to numbers. No path can be added or found until it is reopened.
    pub(super) fn close(&mut self) {
        self.index = HashMap::new();
        self.nodes.shrink_to_fit();
    }

    pub(super) fn count(&self) -> usize {
        self.nodes.len()
    }

    pub(super) fn parent(&self, path: PathId) -> PathId {
        self.nodes[path as usize].parent
    }

    pub(super) fn name(&self, path: PathId) -> &Arc<[u8]> {
        &self.nodes[path as usize].name
    }

    pub(super) fn len(&self, path: PathId) -> usize {
        self.nodes[path as usize].len.saturating_sub(1) as usize
    }

    /// `path`, and then each directory above it, without the root.
    pub(super) fn upwards(&self, path: PathId) -> impl Iterator<Item = PathId> {
        std::iter::successors(Some(path), |&path| Some(self.parent(path)))
            .take_while(|&path| path != ROOT)
    }

    pub(super) fn bytes(&self, path: PathId) -> Vec<u8> {
        let mut bytes = vec![b'/'; self.len(path)];
        for path in self.upwards(path) {
            let (end, name) = (self.len(path), self.name(path));
            bytes[end - name.len()..end].copy_from_slice(name);
        }
        bytes
    }

    /// A value for every path, indexed by number. `below` works each out from the value of its
    /// directory.
    pub(super) fn derive<T: Copy>(&self, root: T, below: impl Fn(T, PathId) -> T) -> Vec<T> {
        let mut all = Vec::with_capacity(self.nodes.len());
        all.push(root);
        for (path, node) in self.nodes.iter().enumerate().skip(1) {
            all.push(below(all[node.parent as usize], path as PathId));
        }
        all
    }

    /// For every path, the value of the nearest of `marks` at or above it.
    pub(super) fn inherit<T: Copy>(
        &self,
        marks: impl IntoIterator<Item = (PathId, T)>,
    ) -> Vec<Option<T>> {
        let marks: HashMap<_, _> = marks.into_iter().collect();
        self.derive(marks.get(&ROOT).copied(), |above, path| marks.get(&path).copied().or(above))
    }

    /// For every path, whether it is one of `tops` or lies below one.
    pub(super) fn within(&self, tops: impl IntoIterator<Item = PathId>) -> Vec<bool> {
        self.inherit(tops.into_iter().map(|top| (top, ()))).iter().map(Option::is_some).collect()
    }

    /// For every path, whether one of `paths` lies below it.
    pub(super) fn above(&self, paths: impl IntoIterator<Item = PathId>) -> Vec<bool> {
        let mut all = vec![false; self.nodes.len()];
        for mut path in paths {
            while path != ROOT && !std::mem::replace(&mut all[self.parent(path) as usize], true) {
                path = self.parent(path);
            }
        }
        all
    }
}

/// Spells out one path after another. It reuses the start that each shares with the last, so
/// neighbouring paths cost little more than a copy.
#[derive(Default)]
pub(super) struct PathPrinter {
    /// The last path and the directories above it, in ascending order.
    way: Vec<PathId>,
    bytes: Vec<u8>,
}

impl PathPrinter {
    pub(super) fn bytes(&mut self, paths: &Paths, path: PathId) -> &[u8] {
        let new: Vec<_> =
            paths.upwards(path).take_while(|path| self.way.binary_search(path).is_err()).collect();
        let shared = new.last().map_or(path, |&top| paths.parent(top));
        self.way.truncate(self.way.partition_point(|&above| above <= shared));
        self.bytes.truncate(paths.len(shared));
        for path in new.into_iter().rev() {
            self.bytes.extend(self.way.last().map(|_| b'/'));
            self.bytes.extend_from_slice(paths.name(path));
            self.way.push(path);
        }
        &self.bytes
    }
}
