//! Changes as a person reads them.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::item::{DiffItem, LowerSide, MergedSide};
use super::judge::ConflictKind;
use super::paths::{PathId, PathPrinter, Paths, ROOT};
use crate::api::Handle;
use crate::fs::disk::{FLAGS, PROTECTING, is_same_value};
use crate::fs::overlay::path::to_path;
use crate::fs::overlay::store::{DataId, Ino, State};
use crate::fs::overlay::view::{MergedFile, MergedFs, MergedView};
use crate::types::{AclKind, Attributes, Errno, FileFlags, FileType, Permissions, Result};

/// A longer path is not listed, since a chain of directories takes room by the square of its depth.
pub(super) const MAX_LISTED_PATH: usize = 16 << 10;

/// What has become of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ChangeKind {
    /// The lower tree has nothing there.
    Added,
    /// It has other contents or attributes, or is another thing altogether.
    Changed,
    /// The overlay has nothing there. It is also a conflict if a file was moved there, and its original has gone.
    Removed,
    /// It has what the lower tree has at [`Change::renamed_from`], which may be changed as well.
    Renamed,
}

/// One difference between an overlay and its lower tree. Between two [snapshots](crate::overlay::Snapshot::diff), the
/// earlier one takes the place of the lower tree.
#[derive(Clone, Debug)]
pub struct Change {
    kind: ChangeKind,
    path: Box<Path>,
    from: Option<Box<Path>>,
    is_modified: bool,
    before: Option<Version>,
    after: Option<Version>,
    conflict: Option<ConflictKind>,
    /// The digest and mode of the version that the program changed, if `before` is another version.
    base: Option<Box<(u64, u32)>>,
    /// The lower file has changed since the program saw it.
    is_stale: bool,
    overwrites_edit: bool,
    changes_acl: bool,
    new_flags: Option<FileFlags>,
}

/// One side of a [`Change`].
#[derive(Clone)]
pub struct Version {
    file_type: FileType,
    mode: u32,
    len: u64,
    contents: Contents,
    fs: Arc<MergedFs>,
}

#[derive(Clone)]
enum Contents {
    /// A lower file's path, and the `fields` of its fingerprint.
    Lower(Box<[u8]>, u64),
    /// A lower file that cannot change.
    Frozen(Handle),
    /// A record and its data file. After a snapshot, a write gives the record another.
    Stored(Ino, DataId),
    Bytes(Arc<[u8]>),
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

    /// Why an apply would stop here, as the lower tree is now.
    pub fn conflict(&self) -> Option<ConflictKind> {
        self.conflict
    }

    /// The version that the program changed. It is [`Change::before`], unless the lower tree has
    /// changed since. Then it is a copy, which is kept of text up to 8 MiB that the program wrote to or
    /// replaced; and `None` if there is no copy.
    pub fn base(&self) -> Option<Version> {
        let before = self.before.as_ref()?;
        if !self.is_stale {
            return Some(before.clone());
        }
        let (contents, mode) = **self.base.as_ref()?;
        let (fs, bytes) = (Arc::clone(&before.fs), before.fs.store().read_base(contents)?);
        let (file_type, len) = (FileType::File, bytes.len() as u64);
        Some(Version { file_type, mode, len, contents: Contents::Bytes(bytes.into()), fs })
    }

    /// Whether the lower file was edited after the program first read it, and the program then rewrote
    /// it. That is no conflict, as the program did open it again. But it may have written from memory.
    pub fn overwrites_edit(&self) -> bool {
        self.overwrites_edit
    }

    /// Whether the file gets another ACL than it has in the lower tree, by more than `chmod` does. For an added
    /// file: whether the program has set its ACL.
    pub fn changes_acl(&self) -> bool {
        self.changes_acl
    }

    /// The file's flags, if the program has changed those of the lower file, or has made a new file immutable or
    /// append-only.
    pub fn new_flags(&self) -> Option<FileFlags> {
        self.new_flags
    }

    /// For a merge of two regular files: the `fields` of the lower file's fingerprint, and the mode
    /// that the result gets.
    pub(super) fn merged_as(&self) -> Option<(u64, u32)> {
        let (before, after) = self.before.as_ref().zip(self.after.as_ref())?;
        let Contents::Lower(_, fields) = before.contents else { return None };
        let has_kept_mode = self.base.as_ref().is_some_and(|base| base.1 == after.mode);
        (before.file_type.is_file() && after.file_type.is_file())
            .then_some((fields, if has_kept_mode { before.mode } else { after.mode }))
    }

    pub(super) fn new(path: &[u8], before: Option<Version>, after: Option<Version>) -> Change {
        let kind = match (&before, &after) {
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Removed,
            _ => ChangeKind::Changed,
        };
        let (path, is_modified) = (to_path(path).into(), kind == ChangeKind::Changed);
        Change {
            kind,
            path,
            from: None,
            is_modified,
            before,
            after,
            conflict: None,
            base: None,
            is_stale: false,
            overwrites_edit: false,
            changes_acl: false,
            new_flags: None,
        }
    }

    /// Adds what the program has done to the ACLs and flags of `new`.
    fn restricted(self, state: &State, new: &MergedSide) -> Change {
        let (changes_acl, changes_flags) = if new.has_original {
            let names = || new.differences.iter().flat_map(|set| &set.xattrs).map(|xattr| &xattr.0);
            (
                names().any(|name| AclKind::from_xattr_name(name).is_some()),
                names().any(|name| name == FLAGS),
            )
        } else if new.source.is_some() {
            let name = AclKind::Access.xattr_name();
            let acl = state.xattr(new.ino, name).cloned().flatten();
            (
                !is_same_value(name, &acl, &state.former_acl(new.ino, AclKind::Access)),
                new.flags != state.former_flags(new.ino),
            )
        } else {
            (new.has_new_acl, new.flags.intersects(PROTECTING))
        };
        self.with_restrictions(changes_acl, changes_flags.then_some(new.flags))
    }

    pub(super) fn with_restrictions(
        self,
        changes_acl: bool,
        new_flags: Option<FileFlags>,
    ) -> Change {
        Change { changes_acl, new_flags, ..self }
    }

    /// Adds the conflict of `item`, which is the item at the path of this change's `before`.
    fn judged(self, item: &DiffItem) -> Change {
        let (conflict, is_stale) =
            (self.conflict.or(item.conflict), item.conflict.is_some() || item.is_moot);
        Change {
            conflict,
            is_stale,
            base: item.base.clone(),
            overwrites_edit: item.overwrites_edit,
            ..self
        }
    }
}

#[expect(clippy::len_without_is_empty, reason = "named as in std::fs")]
impl Version {
    /// A file of an overlay that no longer changes.
    pub(super) fn frozen(fs: &Arc<MergedFs>, view: MergedView, file: &MergedFile) -> Version {
        let Attributes { file_type, mode, size: len, .. } = file.attributes;
        let contents = match (view.record(file).and_then(|record| record.data), &file.original) {
            (Some(data), _) => Contents::Stored(file.ino(), data),
            (None, Some(original)) if file_type.is_file() => {
                Contents::Frozen(original.handle.clone())
            }
            _ if file_type.is_symlink() => {
                Contents::Bytes(view.link_target(file).unwrap_or_default().into())
            }
            _ => Contents::Bytes(Arc::default()),
        };
        Version { file_type, mode, len, contents, fs: Arc::clone(fs) }
    }

    /// The kind of file.
    pub fn file_type(&self) -> FileType {
        self.file_type
    }

    /// The permission, set-id and sticky bits.
    pub fn permissions(&self) -> Permissions {
        Permissions::from_mode(self.mode)
    }

    /// The length in bytes.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// A regular file's present contents, or a symlink's target. Other things have none.
    ///
    /// # Errors
    /// Those of reading it from the lower tree or from where the changes are kept.
    pub fn read(&self) -> Result<Vec<u8>> {
        let (lower, store) = (self.fs.lower(), self.fs.store());
        match (&self.contents, self.file_type()) {
            (Contents::Lower(path, _), FileType::File) => {
                let file = Some(lower.handle(path)?).filter(|file| file.file_type().is_file());
                lower.read(&file.ok_or(Errno::ESTALE)?)
            }
            (Contents::Lower(path, _), FileType::Symlink) => {
                lower.link_target(&lower.handle(path)?)
            }
            (Contents::Frozen(file), _) => lower.read(file),
            (Contents::Lower(..), _) => Ok(Vec::new()),
            (&Contents::Stored(ino, data), _) => {
                let state = store.state();
                store.read(state.record(ino).and_then(|record| record.data).unwrap_or(data))
            }
            (Contents::Bytes(bytes), _) => Ok(bytes.to_vec()),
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

/// For each item whose file was renamed, the index of the item at its old name. A moved file that
/// has none has only gained a name.
fn renames(items: &[DiffItem]) -> Vec<Option<usize>> {
    let has_moved = |item: &DiffItem| item.moved_from().is_some();
    let has_left = |item: &DiffItem| {
        item.old.is_some_and(|old| !old.is_renamed) && (item.source().is_none() || has_moved(item))
    };
    let has_moves = items.iter().any(has_moved);
    let left = items.iter().enumerate().filter(|item| has_moves && has_left(item.1));
    let mut by_path: HashMap<_, _> =
        left.clone().map(|(index, item)| (item.old_path, index)).collect();
    let by_ino: HashMap<_, _> =
        left.filter_map(|(_, item)| Some((item.old?.ino, item.old_path))).collect();
    let mut find = |new: &MergedSide| {
        [new.source, by_ino.get(&new.ino).copied()]
            .into_iter()
            .flatten()
            .find_map(|path| by_path.remove(&path))
    };
    items
        .iter()
        .map(|item| item.new.as_ref().filter(|_| has_moved(item)).and_then(&mut find))
        .collect()
}

/// Turns items into changes, sorted by path.
pub(super) fn describe(
    fs: &Arc<MergedFs>,
    state: &State,
    paths: &Paths,
    items: &[DiffItem],
) -> Vec<Change> {
    let version = |file_type, mode, len, contents| Version {
        file_type,
        mode,
        len,
        contents,
        fs: Arc::clone(fs),
    };
    let printer = RefCell::new(PathPrinter::default());
    let bytes = |path: PathId| printer.borrow_mut().bytes(paths, path).to_vec();
    let lower = |path: PathId, fields| Contents::Lower(bytes(path).into(), fields);
    let before = |item: &DiffItem, old: LowerSide| {
        version(old.file_type, old.mode, old.size, lower(item.old_path, old.fields))
    };
    let after = |new: &MergedSide| {
        let contents = match (new.source.filter(|_| new.has_original), state.record(new.ino)) {
            (Some(source), _) => lower(source, 0),
            (None, record) => match record.and_then(|record| record.data) {
                Some(data) => Contents::Stored(new.ino, data),
                None => Contents::Bytes(record.map_or(&[][..], |record| &record.target).into()),
            },
        };
        version(new.file_type, new.mode, new.size, contents)
    };

    let (origins, mut changes) = (renames(items), Vec::with_capacity(items.len()));
    let taken: HashSet<_> = origins.iter().flatten().copied().collect();
    for (index, item) in
        items.iter().enumerate().filter(|item| paths.len(item.1.path) <= MAX_LISTED_PATH)
    {
        let (path, new, origin) =
            (bytes(item.path), item.new.as_ref(), origins[index].map(|at| &items[at]));
        let is_whole_move = new.is_some_and(|new| new.is_renamed);
        let is_listed = |old: &LowerSide| {
            !(old.is_renamed || old.is_merged && is_whole_move || taken.contains(&index))
        };
        let from = origin.map(|origin| origin.old_path).or(item
            .moved_from()
            .filter(|_| item.is_dir() && new.is_some_and(|new| new.has_original)));
        let mut old = item.old.filter(is_listed);
        if let Some(old) =
            old.take_if(|_| from.is_some() || new.is_none() || item.was_dir() != item.is_dir())
        {
            changes.push(Change::new(&path, Some(before(item, old)), None).judged(item));
        }
        if item.has_vanished && item.old.is_none() {
            let gone = version(FileType::File, 0, 0, Contents::Bytes(Arc::default()));
            changes.push(Change::new(&path, Some(gone), None).judged(item));
        }
        let Some(new) = new else { continue };
        let change = Change::new(&path, old.map(|old| before(item, old)), Some(after(new)))
            .restricted(state, new);
        changes.extend(match from {
            Some(from) => {
                let renamed = Change {
                    kind: ChangeKind::Renamed,
                    from: Some(to_path(&bytes(from)).into()),
                    is_modified: !new.has_original || new.differences.is_some(),
                    before: origin
                        .and_then(|origin| Some(before(origin, origin.old?)))
                        .or(change.after.clone()),
                    conflict: item.conflict,
                    ..change
                };
                Some(origin.into_iter().fold(renamed, Change::judged))
            }
            // A directory that was removed and made again alike is no change itself. Only the names
            // in it are.
            None => (old.is_none() || !new.is_remade_alike || item.conflict.is_some())
                .then(|| change.judged(item)),
        });
    }
    // The deepest directory that can be listed stands for the changes below it.
    let listed = paths
        .derive(ROOT, |above, path| if paths.len(path) <= MAX_LISTED_PATH { path } else { above });
    let cut = items.iter().filter(|item| listed[item.path as usize] != item.path);
    let mut deepest: HashSet<_> = cut.map(|item| listed[item.path as usize]).collect();
    items.iter().for_each(|item| _ = deepest.remove(&item.path));
    changes.extend(deepest.into_iter().map(|path| {
        let dir = || Some(version(FileType::Directory, 0, 0, lower(path, 0)));
        Change::new(&bytes(path), dir(), dir())
    }));
    sort_by_path(&mut changes);
    changes
}

pub(super) fn sort_by_path(changes: &mut [Change]) {
    changes.sort_unstable_by(|one, other| one.sort_key().cmp(&other.sort_key()));
}

impl Change {
    /// A removal comes before what takes its name.
    fn sort_key(&self) -> (&[u8], bool) {
        let path = Some(self.path.as_os_str().as_encoded_bytes()).filter(|&path| path != b".");
        (path.unwrap_or_default(), self.after.is_some())
    }
}
