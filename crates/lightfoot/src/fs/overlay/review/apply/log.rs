//! What an apply does to the lower tree, in enough detail to take it back from any point.
//!
//! How far it has come is never recorded. The tree itself tells, since the log says which file each step
//! is about. A name is given by its directory's number, which holds wherever that directory is moved.

use std::sync::Arc;

use super::options::Apply;
use crate::fs::disk::{DiskFile, Properties};
use crate::fs::overlay::store::{
    Fingerprint, Frames, Wire, enums, identity, stat_digest, structs, write_list,
};
use crate::names::is_valid_name;
use crate::types::{Attributes, Errno, FileType, RenameMode, Result};

/// An index into [`Log::dirs`]. A directory's is lower than that of any which starts out in it.
pub(super) type DirId = u32;
pub(super) const TOP: DirId = 0;

const NAME: &[u8] = b"log";
const NEW_NAME: &[u8] = b"log.new";

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct TreeName {
    pub(super) dir: DirId,
    pub(super) name: Arc<[u8]>,
}

#[derive(Default)]
pub(super) struct LogDir {
    /// Where it is before the apply; or where it is put, if it is new.
    pub(super) at: TreeName,
    pub(super) is_new: bool,
    pub(super) is_removed: bool,
    /// A name in it changes, or it moves.
    pub(super) is_written: bool,
    /// Its owner has to be let into it meanwhile.
    pub(super) is_unlocked: bool,
    /// The program has changed no name in it.
    pub(super) keeps_time: bool,
    pub(super) identity: u64,
    pub(super) mode: u32,
    /// A digest of its names before the apply, if it is written.
    pub(super) names: u64,
    pub(super) before: Properties,
    pub(super) after: Properties,
}

/// A file as it was before the apply. See the functions of these names in `fingerprint`.
#[derive(Clone, Copy, Default)]
pub(super) struct OldFile {
    pub(super) ino: u64,
    pub(super) identity: u64,
    pub(super) stat_digest: u64,
    pub(super) fields: u64,
    pub(super) changed: Option<u64>,
}

/// A file that is replaced or removed. It is kept under the number of its step.
pub(super) struct Backup {
    pub(super) file: OldFile,
    pub(super) is_linked: bool,
    /// `None` if the file itself is kept.
    pub(super) copy: Option<Box<BackupCopy>>,
}

/// Only its contents are copied, since the store's filesystem may not hold the rest.
pub(super) struct BackupCopy {
    pub(super) file_type: FileType,
    pub(super) rdev: u64,
    pub(super) properties: Properties,
    pub(super) contents: u64,
    /// If it had several names: the path of one that stays, if that is known. It is linked to that again.
    pub(super) other_name: Option<Vec<u8>>,
}

/// A file that the apply has made.
#[derive(Clone, Copy, Default)]
pub(super) struct NewFile {
    pub(super) identity: u64,
    /// For a copy, a digest of its type, mode and contents. For a link, its looks.
    pub(super) digest: u64,
    /// For a copy, a digest of its owner, its ACL and the attributes that a user can set.
    pub(super) extras: u64,
    pub(super) is_link: bool,
    /// It is a link to a file whose old name goes.
    pub(super) is_move: bool,
}

#[derive(Clone, Copy)]
pub(super) enum MovedItem {
    File(OldFile),
    Dir(DirId),
}

pub(super) enum Step {
    /// Renames a temporary file into place. In a new directory it is made in place, and comes with that.
    Put {
        at: TreeName,
        made: NewFile,
        replaces: Option<Box<Backup>>,
    },
    PutDir(DirId),
    Move {
        from: TreeName,
        to: TreeName,
        moved_item: MovedItem,
        replaces: Option<Box<Backup>>,
    },
    /// Of two names, each with what it has beforehand.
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

#[derive(Default)]
pub(super) struct Header {
    pub(super) id: u64,
    /// Every new file is on storage, and steps may have been taken. Until then, no [`NewFile`] is filled in.
    pub(super) is_ready: bool,
    /// Old files are kept in a directory of the tree, and only until the apply ends.
    pub(super) backs_up_in_tree: bool,
    pub(super) options: Apply,
}

#[derive(Default)]
pub(super) struct Log {
    pub(super) header: Header,
    pub(super) dirs: Vec<LogDir>,
    pub(super) steps: Vec<Step>,
    /// The files that only get another name.
    pub(super) linked: Vec<(TreeName, OldFile)>,
}

structs! {
    TreeName { dir, name }
    LogDir { at, is_new, is_removed, is_written, is_unlocked, keeps_time, identity, mode, names, before, after }
    OldFile { ino, identity, stat_digest, fields, changed }
    Backup { file, is_linked, copy }
    BackupCopy { file_type, rdev, properties, contents, other_name }
    NewFile { identity, digest, extras, is_link, is_move }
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
    /// Whether the keeper has it before its step. Otherwise the step moves it there.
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

    /// The file that it replaces or removes.
    pub(super) fn backup(&self) -> Option<(&TreeName, &Backup)> {
        match self {
            Step::Put { at, replaces, .. } | Step::Move { to: at, replaces, .. } => {
                Some((at, replaces.as_deref()?))
            }
            Step::Remove { at, backup } => Some((at, backup)),
            _ => None,
        }
    }

    /// What it moves, each from the first name to the second.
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

    /// The files from before the apply that it is about, each with the name that it finds it at.
    pub(super) fn originals(&self) -> impl Iterator<Item = (&TreeName, OldFile)> {
        let moved = self.moves().filter_map(|(moved_item, from, _)| match moved_item {
            MovedItem::File(file) => Some((from, file)),
            MovedItem::Dir(_) => None,
        });
        let set = if let Step::Set { at, file, .. } = self { Some((at, *file)) } else { None };
        moved.chain(self.backup().map(|(at, backup)| (at, backup.file))).chain(set)
    }
}

/// Of the directory in the tree that old files may be kept in.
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

    pub(super) fn is_temporary(&self, name: &[u8]) -> bool {
        name.starts_with(&backup_dir_name(self.id))
    }

    /// For an old file that is being copied back.
    pub(super) fn part(&self, dir: DirId) -> TreeName {
        self.temporary("old", dir)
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
        let log = Log {
            header: Header::take_from(&mut frames)?,
            dirs: frames.list()?,
            steps: frames.list()?,
            linked: frames.list()?,
        };
        if log.is_sound() { Ok(log) } else { Err(Errno::EUCLEAN.into()) }
    }

    /// It replaces an earlier one in one step, and is on storage afterwards.
    pub(super) fn write(&self, apply_dir: &dyn DiskFile) -> Result<()> {
        apply_dir.remove_all(NEW_NAME)?;
        let file = apply_dir.create(NEW_NAME)?;
        let offset = write_list::<Header>(&*file, 0, [&self.header])?;
        let offset = write_list::<LogDir>(&*file, offset, &self.dirs)?;
        let offset = write_list::<Step>(&*file, offset, &self.steps)?;
        write_list::<(TreeName, OldFile)>(&*file, offset, &self.linked)?;
        file.sync()?;
        apply_dir.rename(NEW_NAME, apply_dir, NAME, RenameMode::Replace)?;
        apply_dir.sync()
    }

    fn is_sound(&self) -> bool {
        let count = self.dirs.len();
        let fits =
            |at: &TreeName, limit: usize| (at.dir as usize) < limit && is_valid_name(&at.name);
        let is_subdir = |dir: DirId| (1..count).contains(&(dir as usize));
        count > 0
            && self.linked.iter().all(|file| fits(&file.0, count))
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

    pub(super) fn dir(&self, dir: DirId) -> &LogDir {
        &self.dirs[dir as usize]
    }

    /// Where a step's new file or directory is made.
    pub(super) fn staged(&self, step: usize, at: &TreeName) -> TreeName {
        if self.dir(at.dir).is_new { at.clone() } else { self.header.temporary(step, at.dir) }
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

    /// By the names that its directories have before the apply.
    pub(super) fn path(&self, at: &TreeName) -> Vec<u8> {
        let upwards =
            std::iter::successors(Some(at), |at| (at.dir != TOP).then(|| &self.dir(at.dir).at));
        let mut names: Vec<_> = upwards.map(|at| &*at.name).collect();
        names.reverse();
        names.join(&b'/')
    }
}
