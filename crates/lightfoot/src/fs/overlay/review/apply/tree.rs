//! The lower tree as an apply or a rollback works on it: the log's directories, each reached at the
//! name that it has at the moment.

use std::collections::{HashMap, HashSet, VecDeque};
use std::rc::Rc;

use super::log::{DirId, Log, MovedItem, Step, TOP, TreeName};
use crate::fs::disk::{DiskFile, Fd, Status, ignoring};
use crate::fs::overlay::digest::digest;
use crate::fs::overlay::path::{join, last_name, names, to_path};
use crate::fs::overlay::store::identity;
use crate::types::{Attributes, Errno, Error, RenameMode, Result};

/// How many directories are kept open.
const MAX_HELD: usize = 32;
/// With more steps than this, one sync of the whole disk replaces those of single files.
const MAX_SYNCED_APART: usize = 32;

pub(super) type SharedFd = Rc<dyn DiskFile>;

pub(super) struct TargetTree {
    root: SharedFd,
    /// The present name and the identity of each directory, or `None` if it is not in the tree. The
    /// identity is 0 until it is known. A directory that somebody else has moved has its whole path
    /// as its name.
    places: Vec<Option<(TreeName, u64)>>,
    /// The open directories. The one that was used last comes first.
    held: VecDeque<(DirId, SharedFd)>,
}

pub(super) fn changed_meanwhile() -> Error {
    Error::with_reason(Errno::EBUSY, "it was changed during the apply")
}

/// Whether a rename has failed because the filesystem lacks its mode, as NFS lacks `RENAME_NOREPLACE`
/// and `RENAME_EXCHANGE`.
pub(super) fn lacks_rename_mode(error: &Error) -> bool {
    [Errno::EINVAL, Errno::ENOSYS, Errno::EOPNOTSUPP].contains(&error.errno())
}

/// A rename that replaces nothing.
pub(super) fn rename_new(
    from: &dyn DiskFile,
    name: &[u8],
    to: &dyn DiskFile,
    to_name: &[u8],
) -> Result<()> {
    match from.rename(name, to, to_name, RenameMode::NoReplace) {
        Err(error) if lacks_rename_mode(&error) => match to.status_of(to_name)? {
            Some(_) => Err(Errno::EEXIST.into()),
            None => from.rename(name, to, to_name, RenameMode::Replace),
        },
        result => result,
    }
}

/// How changes are put on storage.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Syncing {
    /// `fsync` on each file and directory.
    EachFile,
    /// `syncfs`. It writes other programs' data too, but waits for the disk only once.
    WholeDisk,
}

impl Syncing {
    pub(super) fn choose(disk: &dyn DiskFile, steps: usize) -> Syncing {
        if steps > MAX_SYNCED_APART && disk.syncs_filesystem() {
            Syncing::WholeDisk
        } else {
            Syncing::EachFile
        }
    }

    /// Syncs `file` if files are synced one by one. A file that we may not open is passed over.
    pub(super) fn each(self, file: &dyn DiskFile) -> Result<()> {
        if self == Syncing::EachFile { ignoring(file.sync(), &[Errno::EACCES]) } else { Ok(()) }
    }

    /// Syncs a directory, or its whole disk.
    pub(super) fn dir(self, dir: &dyn DiskFile) -> Result<()> {
        if self == Syncing::EachFile { self.each(dir) } else { dir.sync_filesystem() }
    }
}

/// Visits everything below `root`, with its directory and its path. Whatever cannot be read is
/// passed over.
pub(super) fn each_below(root: SharedFd, mut visit: impl FnMut(&dyn DiskFile, &[u8], &Attributes)) {
    let mut pending = vec![(root, Vec::new())];
    while let Some((parent, path)) = pending.pop() {
        let Ok(dir) = parent.reach(last_name(&path)).map(SharedFd::from) else { continue };
        for (name, _) in dir.names().unwrap_or_default() {
            let (Ok(Some(found)), path) = (dir.status_of(&name), join(&path, &name)) else {
                continue;
            };
            visit(&*dir, &path, &found.attributes);
            pending.extend(found.attributes.file_type.is_dir().then(|| (Rc::clone(&dir), path)));
        }
    }
}

/// A digest of the names in `dir`, which does not depend on their order.
pub(super) fn names_digest(dir: &dyn DiskFile) -> Result<u64> {
    Ok(dir.names()?.iter().fold(0, |sum, (name, _)| digest(0, name).wrapping_add(sum)))
}

impl TargetTree {
    /// A tree in which only the root has been found.
    pub(super) fn new(root: Fd) -> TargetTree {
        TargetTree { root: root.into(), places: Vec::new(), held: VecDeque::new() }
    }

    pub(super) fn root(&self) -> &dyn DiskFile {
        &*self.root
    }

    pub(super) fn place(&self, dir: DirId) -> Option<&TreeName> {
        self.places.get(dir as usize)?.as_ref().map(|place| &place.0)
    }

    pub(super) fn has(&self, dir: DirId) -> bool {
        dir == TOP || self.place(dir).is_some()
    }

    /// Notes that `dir` is at `at`. `identity` is 0 if it is not known yet.
    pub(super) fn found(&mut self, dir: DirId, at: TreeName, identity: u64) {
        self.places.resize(self.places.len().max(dir as usize + 1), None);
        self.places[dir as usize] = Some((at, identity));
    }

    pub(super) fn moved(&mut self, moved_item: MovedItem, to: &TreeName) {
        if let MovedItem::Dir(dir) = moved_item
            && let Some(Some(place)) = self.places.get_mut(dir as usize)
        {
            place.0 = to.clone();
        }
    }

    pub(super) fn removed(&mut self, dir: DirId) {
        self.places[dir as usize] = None;
        self.held.retain(|held| held.0 != dir);
    }

    /// Forgets the directory at `at` and those below it, after it has been taken out of the tree.
    pub(super) fn vacated(&mut self, at: &TreeName) {
        let mut gone = HashSet::new();
        for dir in self.parents_first() {
            if self.place(dir).is_some_and(|place| place == at || gone.contains(&place.dir)) {
                gone.insert(dir);
            }
        }
        gone.into_iter().for_each(|dir| self.removed(dir));
    }

    /// Depth first, so that the work stays in one part of the tree.
    fn parents_first(&self) -> Vec<DirId> {
        let mut by_parent: Vec<_> = (0..)
            .zip(&self.places)
            .filter_map(|(dir, place)| Some((place.as_ref()?.0.dir, dir)))
            .collect();
        by_parent.sort_unstable();
        let (mut order, mut pending) = (Vec::new(), vec![TOP]);
        while let Some(dir) = pending.pop() {
            order.push(dir);
            let rest = &by_parent[by_parent.partition_point(|other| other.0 < dir)..];
            pending.extend(rest.iter().take_while(|other| other.0 == dir).map(|other| other.1));
        }
        order
    }

    /// The directories as they lie now, each after all those below it.
    pub(super) fn children_first(&self) -> impl Iterator<Item = DirId> + use<> {
        self.parents_first().into_iter().rev()
    }

    /// Syncs the directories that the log makes or writes to.
    pub(super) fn sync_written(&mut self, log: &Log, syncing: Syncing) -> Result<()> {
        let mut dirs = self.parents_first();
        dirs.retain(|&id| log.dir(id).is_written || log.dir(id).is_new);
        self.finish_dirs(log, dirs, syncing, "cannot sync", |_, dir| syncing.each(dir))
    }

    /// Calls `finish` on each of `dirs`. With [`Syncing::WholeDisk`] it then syncs each disk that they are on,
    /// once. An error from `finish` is prefixed with `what` and the directory's path.
    pub(super) fn finish_dirs(
        &mut self,
        log: &Log,
        dirs: impl IntoIterator<Item = DirId>,
        syncing: Syncing,
        what: &str,
        finish: impl Fn(DirId, &dyn DiskFile) -> Result<()>,
    ) -> Result<()> {
        // One directory on each disk stays open, since `finish` may set a mode that shuts us out.
        let mut disks = HashMap::new();
        for id in dirs {
            let finished = self.dir(id).and_then(|dir| {
                finish(id, &*dir)?;
                if syncing == Syncing::WholeDisk {
                    disks.entry(dir.status()?.mount.0).or_insert((id, dir));
                }
                Ok(())
            });
            finished.map_err(|error| self.error_at(what, log, &log.dir(id).at, error))?;
        }
        disks.into_values().try_for_each(|(id, dir)| {
            syncing
                .dir(&*dir)
                .map_err(|error| self.error_at("cannot sync", log, &log.dir(id).at, error))
        })
    }

    /// The path of `at`, by the names that its directories have now.
    pub(super) fn path(&self, log: &Log, at: &TreeName) -> Vec<u8> {
        let place = |dir: DirId| self.place(dir).unwrap_or(&log.dir(dir).at);
        let upwards = std::iter::successors(Some(at), |at| (at.dir != TOP).then(|| place(at.dir)));
        let mut names: Vec<_> = upwards.take(log.dirs.len()).map(|at| &*at.name).collect();
        names.reverse();
        names.join(&b'/')
    }

    /// Opens a directory at its present name. EBUSY if another file is there.
    pub(super) fn dir(&mut self, dir: DirId) -> Result<SharedFd> {
        if let Some(held) = self.take_held(dir) {
            return Ok(held);
        }
        // Going up by `..` keeps the work in a deep tree linear.
        let child =
            self.held.iter().find(|held| self.place(held.0).is_some_and(|at| at.dir == dir));
        if let Some(Ok(parent)) = child.map(|child| child.1.reach(b".."))
            && let Ok(held) = self.hold(dir, parent)
        {
            return Ok(held);
        }
        let (mut way, mut at) = (Vec::new(), dir);
        let mut held = loop {
            if let Some(held) = self.take_held(at) {
                break held;
            }
            let place = self
                .place(at)
                .filter(|_| way.len() < self.places.len())
                .ok_or(Errno::ENOENT)?
                .clone();
            way.push((std::mem::replace(&mut at, place.dir), place.name));
        };
        for (dir, name) in way.into_iter().rev() {
            let mut way = names(&name);
            let first = held.reach(way.next().unwrap_or_default())?;
            held = self.hold(dir, way.try_fold(first, |dir, name| dir.reach(name))?)?;
        }
        Ok(held)
    }

    fn take_held(&mut self, dir: DirId) -> Option<SharedFd> {
        if dir == TOP {
            return Some(Rc::clone(&self.root));
        }
        let held = self.held.remove(self.held.iter().position(|held| held.0 == dir)?)?;
        Some(Rc::clone(&self.held.push_front_mut(held).1))
    }

    fn hold(&mut self, dir: DirId, file: Fd) -> Result<SharedFd> {
        let (found, place) =
            (file.status()?.attributes, self.places[dir as usize].as_mut().ok_or(Errno::ENOENT)?);
        if !found.file_type.is_dir() || ![0, identity(&found)].contains(&place.1) {
            return Err(changed_meanwhile());
        }
        place.1 = identity(&found);
        self.held.truncate(MAX_HELD);
        Ok(Rc::clone(&self.held.push_front_mut((dir, file.into())).1))
    }

    /// The status of the file at `at`. `None` if it is absent, or its directory is not in the tree.
    pub(super) fn status(&mut self, at: &TreeName) -> Result<Option<Status>> {
        if self.has(at.dir) { self.dir(at.dir)?.status_of(&at.name) } else { Ok(None) }
    }

    pub(super) fn reach(&mut self, at: &TreeName) -> Result<Fd> {
        self.dir(at.dir)?.reach(&at.name)
    }

    pub(super) fn rename(&mut self, from: &TreeName, to: &TreeName, how: RenameMode) -> Result<()> {
        let (from_dir, to_dir) = (self.dir(from.dir)?, self.dir(to.dir)?);
        match how {
            RenameMode::NoReplace => rename_new(&*from_dir, &from.name, &*to_dir, &to.name),
            _ => from_dir.rename(&from.name, &*to_dir, &to.name, how),
        }
    }

    pub(super) fn link(&mut self, from: &TreeName, to: &TreeName) -> Result<()> {
        self.dir(from.dir)?.link(&from.name, &*self.dir(to.dir)?, &to.name)
    }

    /// Adds the path and the disk to an error.
    pub(super) fn error_at(&mut self, what: &str, log: &Log, at: &TreeName, error: Error) -> Error {
        let disk = self.dir(at.dir).map_or_else(|_| self.root.disk(), |dir| dir.disk());
        let cause = error.reason().map(|reason| format!(": {reason}")).unwrap_or_default();
        Error::with_reason(
            error.errno(),
            format!("{what} {:?} {disk}{cause}", to_path(&log.path(at))),
        )
    }

    pub(super) fn step_failed(&mut self, log: &Log, step: &Step, error: Error) -> Error {
        self.error_at("cannot apply", log, log.entry(step), error)
    }
}
