//! Examining every file that a draft touches, before any is changed. This finds the obstacles, and
//! notes in the log what a rollback has to know.

use std::collections::{HashMap, HashSet};

use super::draft::{Arrives, Draft, Leaves, Recipe};
use super::restrictions::{self, Met};
use super::times::NewTimes;
use crate::fs::disk::{DiskFile, PROTECTING, Properties, Status, ignoring};
use crate::fs::overlay::review::apply::log::{DirId, LogDir, OldFile, Step, TOP, TreeName};
use crate::fs::overlay::review::apply::tree::{TargetTree, changed_meanwhile, names_digest};
use crate::fs::overlay::review::compare::Comparison;
use crate::fs::overlay::review::item::DiffItem;
use crate::fs::overlay::review::paths::PathId;
use crate::fs::overlay::review::properties::{Former, recorded_properties};
use crate::fs::overlay::store::{Fingerprint, identity};
use crate::fs::overlay::view::MergedView;
use crate::types::{Attributes, Errno, Error, Result, Timestamp};

const STICKY: u32 = 0o1000;
/// Network filesystems give the size of their requests for that of a block.
const MAX_BLOCK: u64 = 4096;

pub(super) struct Survey<'a> {
    view: MergedView<'a>,
    tree: &'a mut TargetTree,
    times: &'a NewTimes,
    /// One for each of the log's directories. A new directory has the mount of its parent.
    dirs: Vec<DirFacts>,
    met: Met,
    /// The space that the replaced and removed files take.
    pub(super) old_bytes: u64,
}

#[derive(Clone, Copy, Default)]
struct DirFacts {
    mount: (u64, u64),
    modified: Timestamp,
    /// We may act as its owner.
    is_ours: bool,
    /// It is sticky and another user's, so we may remove only our own files from it.
    is_guarded: bool,
}

fn obstacle(errno: Errno, reason: &str) -> Result<()> {
    Err(Error::with_reason(errno, reason))
}

/// For another user's file: drops the times, which we may not set, and fails if the mode is to be
/// set.
fn check_owned(properties: &mut Properties, is_ours: bool) -> Result<()> {
    if !is_ours {
        (properties.accessed, properties.modified) = (None, None);
    }
    if is_ours || properties.mode.is_none() {
        Ok(())
    } else {
        obstacle(Errno::EPERM, "it is another user's")
    }
}

impl<'a> Survey<'a> {
    pub(super) fn new(
        view: MergedView<'a>,
        tree: &'a mut TargetTree,
        times: &'a NewTimes,
    ) -> Survey<'a> {
        Survey { view, tree, times, dirs: Vec::new(), met: Met::default(), old_bytes: 0 }
    }

    /// Examines every directory, and every file that leaves a name. Renames that cannot be done are
    /// added to the draft's `unmovable`.
    pub(super) fn examine(&mut self, draft: &mut Draft) -> Result<()> {
        let dirs = &mut draft.log.dirs;
        for change in &draft.changes {
            dirs[change.at.dir as usize].is_written = true;
            if let Leaves::Dir(dir) = change.leaves {
                dirs[dir as usize].is_removed = true;
            }
        }
        // These directories get another parent. That changes their `..`, so they have to be
        // writable.
        let moved: HashSet<_> = draft
            .changes
            .iter()
            .filter_map(|change| match change.leaves {
                Leaves::MovedDir(to, dir) if draft.changes[to as usize].at.dir != change.at.dir => {
                    Some(dir)
                }
                _ => None,
            })
            .collect();
        let mut stuck = HashSet::new();
        for id in 0..draft.log.dirs.len() as DirId {
            let dir = &mut draft.log.dirs[id as usize];
            let (at, is_moved) = (dir.at.clone(), moved.contains(&id));
            match self.examine_dir(id, dir, is_moved) {
                Ok(can_move) => stuck.extend((!can_move).then_some(id)),
                Err(error) => {
                    return Err(self.tree.error_at("cannot apply in", &draft.log, &at, error));
                }
            }
        }
        for id in 0..draft.changes.len() {
            let change = &draft.changes[id];
            let (at, item) = (change.at.clone(), &draft.items[change.item as usize]);
            let (to, is_dir_stuck) = match change.leaves {
                Leaves::Nothing => continue,
                Leaves::MovedDir(to, dir) => (Some(to), stuck.contains(&dir)),
                Leaves::MovedFile(to, _) => (Some(to), false),
                Leaves::File(_) | Leaves::Dir(_) => (None, false),
            };
            let mount = |at: &TreeName| self.dirs[at.dir as usize].mount;
            if is_dir_stuck
                || to.is_some_and(|to| mount(&draft.changes[to as usize].at) != mount(&at))
            {
                let unmovable = if item.was_dir() {
                    &mut draft.unmovable.dirs
                } else {
                    &mut draft.unmovable.files
                };
                unmovable.insert(item.old_path);
            }
            let file = self
                .examine_leaving(&at, item)
                .map_err(|error| self.tree.error_at("cannot apply", &draft.log, &at, error))?;
            if file.flags.intersects(PROTECTING) && !file.file_type.is_dir() {
                self.met.leaving.push((id, file));
            }
            match &mut draft.changes[id].leaves {
                Leaves::MovedFile(_, known) => **known = OldFile::of(&file),
                Leaves::File(backup) => {
                    backup.file = OldFile::of(&file);
                    self.old_bytes += file.blocks * 512;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Returns false if the directory is to be moved, and we may not do that.
    fn examine_dir(&mut self, id: DirId, dir: &mut LogDir, is_moved: bool) -> Result<bool> {
        if dir.is_new {
            self.dirs.push(DirFacts {
                is_ours: true,
                is_guarded: false,
                ..self.dirs[dir.at.dir as usize]
            });
            return Ok(true);
        }
        self.dirs.push(DirFacts::default());
        (id != TOP).then(|| self.tree.found(id, dir.at.clone(), 0));
        let held = match self.tree.dir(id) {
            // The directory has gone, but it only held the original of a file that has been copied
            // up.
            Err(_) if !dir.is_written && !dir.is_removed && !is_moved => {
                self.tree.removed(id);
                return Ok(true);
            }
            held => held?,
        };
        let Status { attributes, mount, .. } = held.status()?;
        let (is_ours, modified) = (held.acts_as_owner(attributes.uid), attributes.modified);
        self.dirs[id as usize] = DirFacts {
            mount,
            modified,
            is_ours,
            is_guarded: attributes.mode & STICKY != 0 && !is_ours,
        };
        (dir.identity, dir.mode) = (identity(&attributes), attributes.mode);
        dir.is_unlocked = is_ours && attributes.mode & 0o100 == 0;
        let flags = attributes.flags.intersection(PROTECTING);
        self.met.dirs.extend(flags.intersects(PROTECTING).then_some((id, flags)));
        if dir.is_removed {
            dir.before = Properties::of(&*held, &attributes)?;
        }
        if dir.is_written || is_moved {
            dir.is_unlocked |= is_ours && attributes.mode & 0o700 != 0o700;
            match held.check_writable() {
                Err(error) if error == Errno::EPERM && flags.intersects(PROTECTING) => {}
                Err(error) if error == Errno::EACCES && dir.is_unlocked => {}
                Err(error) if error == Errno::EACCES && !dir.is_written => return Ok(false),
                Err(error) if error == Errno::EACCES => {
                    obstacle(Errno::EACCES, "it is another user's")?
                }
                writable => writable?,
            }
            dir.is_written = true;
            dir.names = ignoring(names_digest(&*held), &[Errno::EACCES])?;
        }
        Ok(true)
    }

    fn examine_leaving(&mut self, at: &TreeName, item: &DiffItem) -> Result<Attributes> {
        let is_as_compared = |found: &Status| {
            item.old.is_some_and(|old| old.fields == Fingerprint::bare(&found.attributes).fields)
        };
        let found = self.tree.status(at)?.filter(is_as_compared).ok_or_else(changed_meanwhile)?;
        let dir = self.dirs[at.dir as usize];
        if found.mount.1 != dir.mount.1 {
            obstacle(Errno::EBUSY, "it is a mount point")?;
        } else if dir.is_guarded && !self.tree.root().acts_as_owner(found.attributes.uid) {
            obstacle(Errno::EPERM, "it is another user's, in a sticky directory")?;
        }
        Ok(found.attributes)
    }

    pub(super) fn plan_restrictions(
        &mut self,
        draft: &mut Draft,
        comparison: &Comparison,
    ) -> Result<()> {
        restrictions::plan(draft, self.tree, self.view.state(), comparison, &self.met)
    }

    fn moved_time(&self, properties: Properties) -> Properties {
        Properties {
            modified: properties.modified.map(|time| self.times.moved(time)),
            ..properties
        }
    }

    /// Fills in the attributes of the directories, and returns the steps that set those of files.
    /// `touched` has the times of the lower directories in which the program has changed a name.
    pub(super) fn settings(
        &mut self,
        draft: &mut Draft,
        touched: &HashMap<PathId, Timestamp>,
        bumped: Vec<(TreeName, Timestamp)>,
    ) -> Result<Vec<Step>> {
        for &(dir, item) in &draft.dir_items {
            let after = self.of_dir(draft, dir, &draft.items[item as usize]);
            let after = after.map_err(|error| {
                self.tree.error_at("cannot apply", &draft.log, &draft.log.dir(dir).at, error)
            })?;
            draft.log.dirs[dir as usize].after = self.moved_time(after);
        }
        let mut old_dirs =
            Vec::from_iter(draft.old_dirs.iter().map(|(path, id)| (*id, touched.get(path))));
        old_dirs.sort_unstable();
        for (id, time) in old_dirs {
            let dir = &mut draft.log.dirs[id as usize];
            let at = dir.at.clone();
            let settled = self.settle_dir(id, dir, time.map(|&time| self.times.moved(time)));
            settled.map_err(|error| self.tree.error_at("cannot apply", &draft.log, &at, error))?;
        }

        let links = draft.changes.iter().filter_map(|change| match change.arrives {
            Arrives::File(Recipe::Link(item)) => draft.items[item as usize].source(),
            _ => None,
        });
        for source in links.collect::<Vec<_>>() {
            let at = draft.old_entry(source);
            let found = self.tree.status(&at).ok().flatten();
            draft.log.linked.extend(found.map(|found| (at, OldFile::of(&found.attributes))));
        }

        let mut steps = Vec::new();
        for (item, at) in std::mem::take(&mut draft.settings) {
            let Some(new) = &draft.items[item as usize].new else { continue };
            let Some((source, differences)) = new.source.zip(new.differences.as_deref()) else {
                continue;
            };
            let from = draft.old_entry(source);
            let step = self.setting(&from, at, differences.clone());
            steps.extend(
                step.map_err(|error| self.tree.error_at("cannot apply", &draft.log, &from, error))?,
            );
        }
        for (at, time) in bumped {
            let found = self.tree.status(&at).ok().flatten();
            if found.is_some_and(|found| found.attributes.flags.intersects(PROTECTING)) {
                continue;
            }
            let properties = Properties { modified: Some(time), ..Properties::default() };
            steps.extend(self.setting(&at, at.clone(), properties).ok().flatten());
        }
        Ok(steps)
    }

    /// The attributes that a directory of the log gets from `item`.
    fn of_dir(&mut self, draft: &Draft, dir: DirId, item: &DiffItem) -> Result<Properties> {
        let new = item.new.as_ref().ok_or(Errno::ESTALE)?;
        let (differences, original) = (
            new.differences.as_deref().cloned().unwrap_or_default(),
            new.source.filter(|_| new.has_original),
        );
        let mut all = match original.map(|source| draft.old_dirs[&source]) {
            Some(original) if original == dir => return Ok(differences),
            Some(original) => {
                let original = self.tree.dir(original)?;
                let all = Properties::of(&*original, &original.status()?.attributes)?;
                Properties { modified: Some(new.modified), ..all }.with(&differences)
            }
            None if draft.log.dir(dir).is_new => recorded_properties(self.view.state(), new.ino),
            None => {
                let (state, real) = (self.view.state(), self.tree.dir(dir)?);
                let seen = item.old.filter(|old| !old.is_merged);
                let former = seen.map_or(Former::Dir(None), |old| Former::replaced(state, old.ino));
                recorded_properties(state, new.ino)
                    .with(&former.carried_over(state, new.ino, &*real)?)
            }
        };
        // Two directories that are merged have both sides' files, so neither side's may become more open.
        if item.is_merged() && !draft.log.dir(dir).is_new {
            let real = self.tree.dir(dir)?.status()?.attributes.mode;
            all.mode = all.mode.map(|mode| mode & (real | !0o077));
        }
        // A directory that is there already stays, and takes the new one's attributes.
        if !draft.log.dir(dir).is_new && !item.is_merged() {
            let names =
                ignoring(self.tree.dir(dir)?.xattr_names(), &[Errno::EOPNOTSUPP])?.into_iter();
            let own =
                names.filter(|name| name.starts_with(b"user.") || name.starts_with(b"trusted."));
            all = Properties {
                xattrs: own.map(|name| (name, None)).collect(),
                ..Properties::default()
            }
            .with(&all);
        }
        Ok(all)
    }

    /// Decides an existing directory's final mode and time, and notes the attributes that a
    /// rollback restores.
    fn settle_dir(
        &mut self,
        id: DirId,
        dir: &mut LogDir,
        touched: Option<Timestamp>,
    ) -> Result<()> {
        let DirFacts { modified, is_ours, .. } = self.dirs[id as usize];
        if dir.is_removed || dir.after.is_empty() && !dir.is_written && !dir.is_unlocked {
            return Ok(());
        }
        if dir.is_written && dir.after.modified.is_none() {
            (dir.after.modified, dir.keeps_time) = (touched.or(Some(modified)), touched.is_none());
        }
        dir.after.mode = dir
            .after
            .mode
            .or(dir.is_unlocked.then_some(dir.mode))
            .filter(|&mode| is_ours || mode != dir.mode);
        check_owned(&mut dir.after, is_ours)?;
        let held = self.tree.dir(id)?;
        dir.before = dir.after.former(&*held)?;
        Ok(())
    }

    /// The step that sets the attributes of the file which is at `from` now, and will be at `at` by
    /// then.
    fn setting(
        &mut self,
        from: &TreeName,
        at: TreeName,
        properties: Properties,
    ) -> Result<Option<Step>> {
        let (file, mut after) = (self.tree.reach(from)?, self.moved_time(properties));
        let status = file.status()?;
        check_owned(&mut after, file.acts_as_owner(status.attributes.uid))?;
        let (before, file) = (after.former(&*file)?, OldFile::of(&status.attributes));
        Ok((!after.is_empty()).then(|| Step::Set { at, file, change: Box::new((before, after)) }))
    }

    /// Checks that each disk has the space and the inodes for its new files. Returns the space that
    /// they take.
    pub(super) fn check_room(&mut self, draft: &Draft, recipes: &[Recipe]) -> Result<u64> {
        let (log, mut recipes, mut seen) = (&draft.log, recipes.iter(), HashSet::new());
        // For each disk: a name on it, the bytes and inodes that it needs, and its block size.
        let mut disks = HashMap::<_, (&TreeName, u64, u64, u64)>::new();
        for step in
            log.steps.iter().filter(|step| matches!(step, Step::Put { .. } | Step::PutDir(_)))
        {
            let item = |index: &u32| &draft.items[*index as usize];
            let bytes = match matches!(step, Step::Put { .. }).then(|| recipes.next()).flatten() {
                Some(Recipe::Copy(index)) => item(index)
                    .new
                    .as_ref()
                    .filter(|new| seen.insert(new.ino))
                    .map(|new| if new.file_type.is_file() { new.bytes } else { 0 }),
                Some(Recipe::Link(_) | Recipe::LinkToMove(_)) => None,
                // A saved file may have holes, so only the attempt to copy it can tell its size.
                Some(Recipe::Save(_)) | None => Some(0),
            };
            let at = log.entry(step);
            let need = disks.entry(self.dirs[at.dir as usize].mount.0).or_insert_with(|| {
                let disk = self.tree.dir(at.dir).and_then(|dir| dir.statistics());
                (at, 0, 0, disk.map_or(1, |disk| disk.block_size.clamp(1, MAX_BLOCK)))
            });
            bytes.inspect(|bytes| {
                (need.1, need.2) = (need.1 + bytes.next_multiple_of(need.3), need.2 + 1)
            });
        }
        for &(at, bytes, inodes, _) in disks.values() {
            let checked = self.tree.dir(at.dir).and_then(|dir| check_free(&*dir, bytes, inodes));
            checked.map_err(|error| self.tree.error_at("cannot apply", log, at, error))?;
        }
        Ok(disks.values().map(|need| need.1).sum())
    }
}

/// Fails with ENOSPC if the disk of `dir` has less than this free.
pub(crate) fn check_free(dir: &dyn DiskFile, bytes: u64, inodes: u64) -> Result<()> {
    // Some filesystems count neither.
    let Ok(disk) = dir.statistics() else { return Ok(()) };
    let free = if dir.acts_as_owner(0) { disk.free_blocks } else { disk.available_blocks }
        .saturating_mul(disk.block_size);
    if disk.blocks > 0 && bytes > free {
        obstacle(Errno::ENOSPC, &format!("the new files need {bytes} bytes, and {free} are free"))
    } else if disk.inodes > 0 && inodes > disk.free_inodes {
        obstacle(
            Errno::ENOSPC,
            &format!("the new files need {inodes} inodes, and {} are free", disk.free_inodes),
        )
    } else {
        Ok(())
    }
}
