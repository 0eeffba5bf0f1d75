//! Changes as a person reads them.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::compare::Item;
use crate::api::Handle;
use crate::fs::overlay::Layers;
use crate::fs::overlay::lower::Original;
use crate::fs::overlay::path::to_path;
use crate::fs::overlay::state::Ino;
use crate::fs::overlay::view::{Object, View};
use crate::types::{Attributes, FileType, Permissions, Result};

/// What has become of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ChangeKind {
    /// The lower tree has nothing there.
    Added,
    /// It has other contents or attributes, or is another thing altogether.
    Changed,
    /// The overlay has nothing there.
    Removed,
    /// It has what the lower tree has at [`Change::renamed_from`], which may be changed as well.
    Renamed,
}

/// One difference between an overlay and its lower tree.
#[derive(Clone, Debug)]
pub struct Change {
    kind: ChangeKind,
    path: PathBuf,
    from: Option<PathBuf>,
    is_modified: bool,
    before: Option<Version>,
    after: Option<Version>,
}

/// One side of a [`Change`].
#[derive(Clone)]
pub struct Version {
    attributes: Attributes,
    contents: Contents,
    layers: Arc<Layers>,
}

#[derive(Clone)]
enum Contents {
    Lower(Handle),
    Stored(Ino),
    Text(Vec<u8>),
}

impl Change {
    /// What has happened.
    pub fn kind(&self) -> ChangeKind {
        self.kind
    }

    /// Where, in the overlay. The root's is `.`.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its path in the lower tree, if it was renamed. A rename that replaces something follows that
    /// thing's removal.
    pub fn renamed_from(&self) -> Option<&Path> {
        self.from.as_deref()
    }

    /// Whether it was changed, or renamed and changed.
    pub fn is_modified(&self) -> bool {
        self.is_modified
    }

    /// As the lower tree has it; `None` if it was added.
    pub fn before(&self) -> Option<&Version> {
        self.before.as_ref()
    }

    /// As the overlay has it; `None` if it was removed.
    pub fn after(&self) -> Option<&Version> {
        self.after.as_ref()
    }
}

#[expect(clippy::len_without_is_empty, reason = "named as in std::fs")]
impl Version {
    /// The kind of file.
    pub fn file_type(&self) -> FileType {
        self.attributes.file_type
    }

    /// The permission, set-id and sticky bits.
    pub fn permissions(&self) -> Permissions {
        Permissions::from_mode(self.attributes.mode)
    }

    /// The length in bytes.
    pub fn len(&self) -> u64 {
        self.attributes.size
    }

    /// A regular file's present contents, or a symlink's target. Other things have none.
    ///
    /// # Errors
    /// Those of reading it from the lower tree or from where the changes are kept.
    pub fn read(&self) -> Result<Vec<u8>> {
        let Layers { lower, store, .. } = &*self.layers;
        match (&self.contents, self.file_type()) {
            (Contents::Lower(file), FileType::File) => lower.task.read(file),
            (Contents::Lower(link), FileType::Symlink) => lower.link_target(link),
            (Contents::Lower(_), _) => Ok(Vec::new()),
            (Contents::Stored(ino), _) => store.read(*ino),
            (Contents::Text(text), _) => Ok(text.clone()),
        }
    }
}

impl fmt::Debug for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Version")
            .field("file_type", &self.file_type())
            .field("len", &self.len())
            .finish()
    }
}

pub(super) fn describe(layers: &Arc<Layers>, view: View, items: &[Item]) -> Vec<Change> {
    let version =
        |attributes, contents| Version { attributes, contents, layers: Arc::clone(layers) };
    let before = |old: &Original| version(old.attributes, Contents::Lower(old.handle.clone()));
    let after = |new: &Object| {
        let contents = match (&new.original, view.record(new)) {
            (Some(original), _) => Contents::Lower(original.handle.clone()),
            (None, Some(record)) if !record.has_data => Contents::Text(record.target.clone()),
            _ => Contents::Stored(new.ino()),
        };
        version(new.attributes, contents)
    };
    let has_moved =
        |item: &Item| item.source.as_ref().is_some_and(|source| *source != item.old_path);

    // A file is renamed if it has left a name; otherwise it has only gained one.
    let left = items.iter().filter(|item| item.source.is_none() || has_moved(item));
    let mut by_path: HashMap<_, _> =
        left.filter_map(|item| Some((&item.old_path, item.old.as_ref()?))).collect();
    let by_ino: HashMap<_, _> =
        by_path.iter().map(|(&path, old)| (old.attributes.ino, path)).collect();
    let (mut origins, mut taken) = (Vec::new(), HashSet::new());
    for item in items {
        let moved = item.source.as_ref().zip(item.new.as_ref()).filter(|_| has_moved(item));
        origins.push(moved.and_then(|(source, new)| {
            let mut paths = [Some(source), by_ino.get(&new.ino()).copied()].into_iter().flatten();
            let found = paths.find_map(|path| by_path.remove_entry(path));
            let origin = found.or(new
                .original
                .as_ref()
                .filter(|_| item.is_dir())
                .map(|original| (source, original)));
            origin.inspect(|origin| _ = taken.insert(origin.0))
        }));
    }

    let mut changes = Vec::new();
    for (item, origin) in items.iter().zip(origins) {
        let (mut old, new) =
            (item.old.as_ref().filter(|_| !taken.contains(&item.old_path)), item.new.as_ref());
        let change = |kind, old: Option<_>, new: Option<_>| {
            let (path, is_modified) = (to_path(&item.path), kind == ChangeKind::Changed);
            Change {
                kind,
                path,
                from: None,
                is_modified,
                before: old.map(before),
                after: new.map(after),
            }
        };
        if old.is_some() && (origin.is_some() || new.is_none() || item.was_dir() != item.is_dir()) {
            changes.push(change(ChangeKind::Removed, old.take(), None));
        }
        let Some(object) = new else { continue };
        // A directory that was removed and made again is the same but for what is in it.
        let rights = |of: &Object| {
            (of.attributes.mode, of.attributes.uid, of.attributes.gid, view.xattrs(of).ok())
        };
        let is_remade = item.is_dir()
            && !item.is_in_place()
            && old.is_some_and(|old| rights(&Object::of(old)) == rights(object));
        changes.extend(match origin {
            Some((from, original)) => Some(Change {
                from: Some(to_path(from)),
                is_modified: object.original.is_none() || !item.differences.is_empty(),
                ..change(ChangeKind::Renamed, Some(original), new)
            }),
            None if old.is_none() => Some(change(ChangeKind::Added, None, new)),
            None => (!is_remade).then(|| change(ChangeKind::Changed, old, new)),
        });
    }
    changes
}
