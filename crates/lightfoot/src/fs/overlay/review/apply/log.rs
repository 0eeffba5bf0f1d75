//! The log of an apply: its steps on the lower tree, in enough detail to take them back from any
//! point.
//!
//! The log does not record which steps have been taken. It identifies the files that each step is
//! about, so a rollback can tell from the tree itself. A name is given by its directory's number
//! and not by a path, so it stays valid when that directory is moved.

use std::sync::Arc;

use super::options::Apply;
use crate::fs::disk::{DiskFile, Properties};
use crate::fs::overlay::store::{
    Fingerprint, Frames, Wire, enums, identity, stat_digest, structs, write_list,
};
use crate::names::is_valid_name;
use crate::types::{Attributes, Errno, FileFlags, FileType, RenameMode, Result};

/// An index into [`Log::dirs`]. A directory has a lower one than any directory that starts out in
/// it.
pub(super) type DirId = u32;
/// The root of the lower tree.
pub(super) const TOP: DirId = 0;

const NAME: &[u8] = b"log";
const NEW_NAME: &[u8] = b"log.new";

/// A name in one of the log's directories.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct TreeName {
    pub(super) dir: DirId,
    pub(super) name: Arc<[u8]>,
}

/// A directory that the apply makes, removes, moves, changes or passes through.
#[derive(Default)]
pub(super) struct LogDir {
    /// Its name before the apply, or the name that it is given if it is new.
    pub(super) at: TreeName,
    pub(super) is_new: bool,
    pub(super) is_removed: bool,
    /// A name in it changes, or it moves.
    pub(super) is_written: bool,
    /// Its mode shuts its owner out, so the apply adds permissions while it runs.
    pub(super) is_unlocked: bool,
    /// The program has changed no name in it, so it gets its old modification time back.
    pub(super) keeps_time: bool,
    pub(super) identity: u64,
    /// Its mode before the apply.
    pub(super) mode: u32,
    /// A digest of its names before the apply, if it is written.
    pub(super) names: u64,
    /// The attributes that a rollback gives it.
    pub(super) before: Properties,
    /// The attributes that the apply gives it.
    pub(super) after: Properties,
}

/// A file as it was before the apply. `identity` and `stat_digest` come from the store's functions
/// of those names, and `fields` and `changed` from its [`Fingerprint`].
#[derive(Clone, Copy, Default)]
pub(super) struct OldFile {
    pub(super) ino: u64,
    pub(super) identity: u64,
    pub(super) stat_digest: u64,
    pub(super) fields: u64,
    pub(super) changed: Option<u64>,
}

/// A file that a step replaces or removes, and how it is backed up.
pub(super) struct Backup {
    pub(super) file: OldFile,
    /// The backup is a hard link.
    pub(super) is_linked: bool,
    /// The backup is a copy. If it is neither a link nor a copy, the step moves the file itself to
    /// the backups.
    pub(super) copy: Option<Box<BackupCopy>>,
}

/// Only the contents are copied. The type and attributes are kept here, since the store's
/// filesystem may not be able to hold them.
pub(super) struct BackupCopy {
    pub(super) file_type: FileType,
    pub(super) rdev: u64,
    pub(super) properties: Properties,
    /// The digest of the contents.
    pub(super) contents: u64,
    /// `Some` if the file had several names. It has the path of a name that stays, or is empty if
    /// none is known. A rollback links to that name again.
    pub(super) other_name: Option<Vec<u8>>,
}

/// A file that the apply has staged, described so that a rollback can tell whether anybody has
/// changed it since.
#[derive(Clone, Copy, Default)]
pub(super) struct NewFile {
    pub(super) identity: u64,
    /// For a copy, a digest of its type, mode and contents. For a link, its `stat_digest`.
    pub(super) digest: u64,
    /// For a copy, a digest of its owner, its ACL, its flags and the attributes that a user can set.
    pub(super) extras: u64,
    /// It is a hard link to a file that the tree had before.
    pub(super) is_link: bool,
    /// It is such a link, and the apply removes the file's old name.
    pub(super) is_move: bool,
}

/// The file or directory that a step renames, or that a [`Protection`] is about.
#[derive(Clone, Copy)]
pub(super) enum MovedItem {
    File(OldFile),
    Dir(DirId),
}

pub(super) enum Step {
    /// Renames a staged file into place. In a new directory the file is staged under its real name,
    /// and arrives with the directory.
    Put {
        at: TreeName,
        made: NewFile,
        replaces: Option<Box<Backup>>,
    },
    /// Renames a staged directory into place, in the same way.
    PutDir(DirId),
    /// Renames a file or directory that the tree had before.
    Move {
        from: TreeName,
        to: TreeName,
        moved_item: MovedItem,
        replaces: Option<Box<Backup>>,
    },
    /// Exchanges two names. Each is given with the item that it has beforehand.
    Exchange(Box<((TreeName, MovedItem), (TreeName, MovedItem))>),
    Remove {
        at: TreeName,
        backup: Box<Backup>,
    },
    RemoveDir(DirId),
    /// Changes a file's attributes from the first ones to the second.
    Set {
        at: TreeName,
        file: OldFile,
        change: Box<(Properties, Properties)>,
    },
}

/// A file or directory that is immutable or append-only, either before the apply or after it.
pub(super) struct Protection {
    /// Its name at that time.
    pub(super) at: TreeName,
    /// A file's [`OldFile`] is filled in only before the apply.
    pub(super) item: MovedItem,
    pub(super) flags: FileFlags,
    /// The apply makes it.
    pub(super) is_new: bool,
}

#[derive(Default)]
pub(super) struct Header {
    pub(super) id: u64,
    /// Every staged file and backup is on storage, so steps may have been taken. Until then no step
    /// has been taken, and no [`NewFile`] is filled in.
    pub(super) is_ready: bool,
    /// The backups are in a directory of the tree, and only until the apply ends.
    pub(super) backs_up_in_tree: bool,
    pub(super) options: Apply,
}

#[derive(Default)]
pub(super) struct Log {
    pub(super) header: Header,
    pub(super) dirs: Vec<LogDir>,
    pub(super) steps: Vec<Step>,
    /// The files that only gain a name. That changes their change times, which a rollback has to
    /// account for.
    pub(super) linked: Vec<(TreeName, OldFile)>,
    /// The flags that are cleared before anything is staged.
    pub(super) lifted: Vec<Protection>,
    /// The flags that are set after the last step.
    pub(super) imposed: Vec<Protection>,
}

structs! {
    TreeName { dir, name }
    LogDir { at, is_new, is_removed, is_written, is_unlocked, keeps_time, identity, mode, names, before, after }
    OldFile { ino, identity, stat_digest, fields, changed }
    Backup { file, is_linked, copy }
    BackupCopy { file_type, rdev, properties, contents, other_name }
    NewFile { identity, digest, extras, is_link, is_move }
    Protection { at, item, flags, is_new }
    Header { id, is_ready, backs_up_in_tree, options }
}

enums! {
    MovedItem { 1 File(file), 2 Dir(dir), }
    Step {
        1 Put { at, made, replaces },
        2 PutDir(dir),
        3 Move { from, to, moved_item, replaces },
        4 Exchange(both),
        5 Remove { at, backup },
        6 RemoveDir(dir),
        7 Set { at, file, change },
    }
}

impl OldFile {
    pub(super) fn of(file: &Attributes) -> OldFile {
        OldFile {
            ino: file.ino,
            identity: identity(file),
            stat_digest: stat_digest(file),
            fields: Fingerprint::bare(file).fields,
            changed: Fingerprint::timed(file).changed,
        }
    }
}

impl Backup {
    /// Whether the backup exists before the step is taken. Otherwise the step moves the file there.
    pub(super) fn is_held(&self) -> bool {
        self.is_linked || self.copy.is_some()
    }
}

impl Step {
    pub(super) fn backup_mut(&mut self) -> Option<(&TreeName, &mut Backup)> {
        match self {
            Step::Put { at, replaces, .. } | Step::Move { to: at, replaces, .. } => {
                Some((at, replaces.as_deref_mut()?))
            }
            Step::Remove { at, backup } => Some((at, backup)),
            _ => None,
        }
    }

    /// The name and the backup of the file that this step replaces or removes.
    pub(super) fn backup(&self) -> Option<(&TreeName, &Backup)> {
        match self {
            Step::Put { at, replaces, .. } | Step::Move { to: at, replaces, .. } => {
                Some((at, replaces.as_deref()?))
            }
            Step::Remove { at, backup } => Some((at, backup)),
            _ => None,
        }
    }

    /// The items that this step moves, each with its old and its new name.
    pub(super) fn moves(&self) -> impl Iterator<Item = (MovedItem, &TreeName, &TreeName)> {
        let all = match self {
            Step::Move { from, to, moved_item, .. } => [Some((*moved_item, from, to)), None],
            Step::Exchange(both) => {
                let ((one, first), (other, second)) = &**both;
                [Some((*first, one, other)), Some((*second, other, one))]
            }
            _ => [None, None],
        };
        all.into_iter().flatten()
    }

    /// The files from before the apply that this step is about, each with the name at which the
    /// step finds it.
    pub(super) fn originals(&self) -> impl Iterator<Item = (&TreeName, OldFile)> {
        let moved = self.moves().filter_map(|(moved_item, from, _)| match moved_item {
            MovedItem::File(file) => Some((from, file)),
            MovedItem::Dir(_) => None,
        });
        let set = if let Step::Set { at, file, .. } = self { Some((at, *file)) } else { None };
        moved.chain(self.backup().map(|(at, backup)| (at, backup.file))).chain(set)
    }
}

/// The name of the directory in the tree that may hold the backups. Every temporary name of the
/// apply starts with it.
pub(super) fn backup_dir_name(id: u64) -> Arc<[u8]> {
    format!(".lightfoot-{id:016x}").as_bytes().into()
}

pub(super) fn backup_name(step: usize) -> Vec<u8> {
    step.to_string().into_bytes()
}

impl Header {
    pub(super) fn read(apply_dir: &dyn DiskFile) -> Result<Header> {
        Header::take_from(&mut Frames::new(&*apply_dir.open(NAME)?))
    }

    fn take_from(frames: &mut Frames) -> Result<Header> {
        Ok(frames.list()?.pop().ok_or(Errno::EUCLEAN)?)
    }

    /// Whether `name` is one of this apply's temporary names.
    pub(super) fn is_temporary(&self, name: &[u8]) -> bool {
        name.starts_with(&backup_dir_name(self.id))
    }

    /// The temporary name in `dir` under which a rollback copies a step's backup back, or to which it
    /// displaces the step's file.
    pub(super) fn part(&self, step: usize, dir: DirId) -> TreeName {
        self.temporary(format_args!("old-{step}"), dir)
    }

    fn temporary(&self, step: impl std::fmt::Display, dir: DirId) -> TreeName {
        TreeName { dir, name: format!(".lightfoot-{:016x}-{step}", self.id).as_bytes().into() }
    }
}

impl Log {
    /// `apply_dir` is the apply's directory in the store.
    pub(super) fn read(apply_dir: &dyn DiskFile) -> Result<Log> {
        let file = apply_dir.open(NAME)?;
        let mut frames = Frames::new(&*file);
        let mut log = Log {
            header: Header::take_from(&mut frames)?,
            dirs: frames.list()?,
            steps: frames.list()?,
            linked: frames.list()?,
            ..Log::default()
        };
        if frames.end() < file.status()?.attributes.size {
            (log.lifted, log.imposed) = (frames.list()?, frames.list()?);
        }
        if log.is_sound() { Ok(log) } else { Err(Errno::EUCLEAN.into()) }
    }

    /// Writes the log. It replaces an earlier one atomically, and is on storage afterwards.
    pub(super) fn write(&self, apply_dir: &dyn DiskFile) -> Result<()> {
        apply_dir.remove_all(NEW_NAME)?;
        let file = apply_dir.create(NEW_NAME)?;
        let offset = write_list::<Header>(&*file, 0, [&self.header])?;
        let offset = write_list::<LogDir>(&*file, offset, &self.dirs)?;
        let offset = write_list::<Step>(&*file, offset, &self.steps)?;
        let offset = write_list::<(TreeName, OldFile)>(&*file, offset, &self.linked)?;
        if self.has_protections() {
            let offset = write_list::<Protection>(&*file, offset, &self.lifted)?;
            write_list::<Protection>(&*file, offset, &self.imposed)?;
        }
        file.sync()?;
        apply_dir.rename(NEW_NAME, apply_dir, NAME, RenameMode::Replace)?;
        apply_dir.sync()
    }

    /// Whether every name is valid and every directory number is in range, as a rollback assumes.
    fn is_sound(&self) -> bool {
        let count = self.dirs.len();
        let fits =
            |at: &TreeName, limit: usize| (at.dir as usize) < limit && is_valid_name(&at.name);
        let is_subdir = |dir: DirId| (1..count).contains(&(dir as usize));
        count > 0
            && self.linked.iter().all(|file| fits(&file.0, count))
            && self.lifted.iter().chain(&self.imposed).all(
                |Protection { at, item, .. }| match *item {
                    MovedItem::Dir(TOP) => at.dir == TOP,
                    MovedItem::Dir(dir) => is_subdir(dir) && fits(at, count),
                    MovedItem::File(_) => fits(at, count),
                },
            )
            && self.dirs.iter().enumerate().skip(1).all(|(id, dir)| fits(&dir.at, id))
            && self.steps.iter().all(|step| match step {
                Step::Put { at, .. } | Step::Remove { at, .. } | Step::Set { at, .. } => {
                    fits(at, count)
                }
                Step::PutDir(dir) | Step::RemoveDir(dir) => is_subdir(*dir),
                _ => step.moves().all(|(moved_item, from, to)| {
                    fits(from, count)
                        && fits(to, count)
                        && !matches!(moved_item, MovedItem::Dir(dir) if !is_subdir(dir))
                }),
            })
    }

    pub(super) fn has_protections(&self) -> bool {
        !self.lifted.is_empty() || !self.imposed.is_empty()
    }

    pub(super) fn dir(&self, dir: DirId) -> &LogDir {
        &self.dirs[dir as usize]
    }

    /// Where a step's new file or directory is made.
    pub(super) fn staged(&self, step: usize, at: &TreeName) -> TreeName {
        if self.dir(at.dir).is_new { at.clone() } else { self.aside(step, at) }
    }

    /// The step's temporary name, to which it [displaces](super::displace) the file at `at`.
    pub(super) fn aside(&self, step: usize, at: &TreeName) -> TreeName {
        self.header.temporary(step, at.dir)
    }

    /// The name that a step is about.
    pub(super) fn entry<'a>(&'a self, step: &'a Step) -> &'a TreeName {
        match step {
            Step::Put { at, .. }
            | Step::Move { to: at, .. }
            | Step::Remove { at, .. }
            | Step::Set { at, .. } => at,
            Step::PutDir(dir) | Step::RemoveDir(dir) => &self.dir(*dir).at,
            Step::Exchange(both) => &both.1.0,
        }
    }

    /// The path of `at`, by the names that its directories have before the apply.
    pub(super) fn path(&self, at: &TreeName) -> Vec<u8> {
        let upwards =
            std::iter::successors(Some(at), |at| (at.dir != TOP).then(|| &self.dir(at.dir).at));
        let mut names: Vec<_> = upwards.map(|at| &*at.name).collect();
        names.reverse();
        names.join(&b'/')
    }
}
