//! Planning for ACLs and flags: whether the tree can keep the program's, and which immutable and append-only
//! flags the apply has to lift and to impose.
//!
//! A flag is lifted only if the program's changes have respected it. Either the program has cleared it in the
//! overlay, or the flag allows those changes and only the apply's way of making them, by rename, is forbidden.
//! Any other flag was set after the program's change, and is an obstacle.

use std::collections::{HashMap, HashSet};

use super::draft::{Arrives, Draft, Leaves, NameChange, Recipe};
use crate::fs::disk::{FLAGS, PROTECTING};
use crate::fs::overlay::review::apply::log::{DirId, MovedItem, OldFile, Protection, TreeName};
use crate::fs::overlay::review::apply::protection::{check_right, protected};
use crate::fs::overlay::review::apply::tree::TargetTree;
use crate::fs::overlay::review::compare::Comparison;
use crate::fs::overlay::review::item::MergedSide;
use crate::fs::overlay::review::paths::PathId;
use crate::fs::overlay::store::State;
use crate::types::{AclKind, Attributes, Errno, Error, FileFlags, Result};

/// The immutable and append-only files that the survey has met.
#[derive(Default)]
pub(super) struct Met {
    /// The files that leave a name, each with the index of that change.
    pub(super) leaving: Vec<(usize, Attributes)>,
    pub(super) dirs: HashMap<DirId, FileFlags>,
}

struct Planner<'a, 'b> {
    draft: &'a mut Draft<'b>,
    tree: &'a mut TargetTree,
    state: &'a State,
    known: &'a HashMap<PathId, FileFlags>,
}

/// An obstacle, and where it is.
type Planned = Result<(), (TreeName, Error)>;

/// Fills in the log's `lifted` and `imposed`. The draft has been examined, and not yet scheduled.
pub(super) fn plan(
    draft: &mut Draft,
    tree: &mut TargetTree,
    state: &State,
    comparison: &Comparison,
    met: &Met,
) -> Result<()> {
    let mut planner = Planner { draft, tree, state, known: &comparison.protected };
    let planned = planner.run(met);
    planned.map_err(|(at, error)| tree.error_at("cannot apply", &draft.log, &at, error))
}

fn sets_only_times(new: &MergedSide) -> bool {
    new.has_original && new.differences.as_ref().is_none_or(|set| set.mode.is_none())
}

fn file(at: &TreeName, old: OldFile, flags: FileFlags, is_new: bool) -> Protection {
    let flags = flags.intersection(PROTECTING);
    Protection { at: at.clone(), item: MovedItem::File(old), flags, is_new }
}

impl<'b> Planner<'_, 'b> {
    fn run(&mut self, met: &Met) -> Planned {
        self.check_support()?;
        self.plan_staying_files()?;
        self.plan_leaving_files(&met.leaving)?;
        self.plan_dirs(&met.dirs)?;
        match self.draft.log.imposed.iter().chain(&self.draft.log.lifted).next() {
            Some(first) => check_right(self.tree.root()).map_err(|error| (first.at.clone(), error)),
            None => Ok(()),
        }
    }

    fn new_side(&self, item: u32) -> Option<&'b MergedSide> {
        self.draft.items[item as usize].new.as_ref()
    }

    /// Fails if a file is to have an ACL or a flag on a filesystem that keeps none.
    fn check_support(&mut self) -> Planned {
        let (log, mut checked) = (&self.draft.log, HashSet::new());
        let files =
            self.draft.changes.iter().map(|change| (change.item, &change.at, change.at.dir));
        let set = self.draft.settings.iter().map(|(item, at)| (*item, at, at.dir));
        let dirs = self.draft.dir_items.iter().map(|&(dir, item)| (item, &log.dir(dir).at, dir));
        for (item, at, dir) in files.chain(set).chain(dirs) {
            let xattrs = self.new_side(item).into_iter().flat_map(|new| self.state.xattrs(new.ino));
            for (name, _) in xattrs.filter(|xattr| xattr.1.is_some()) {
                let is_acl = AclKind::from_xattr_name(name).is_some();
                if !is_acl && name != FLAGS || !checked.insert((dir, is_acl)) {
                    continue;
                }
                let mut upwards =
                    std::iter::successors(Some(dir), |&dir| Some(log.dir(dir).at.dir));
                let existing = upwards.find(|&dir| !log.dir(dir).is_new).unwrap_or(dir);
                let Ok(held) = self.tree.dir(existing) else { continue };
                let refusal =
                    |reason| Err((at.clone(), Error::with_reason(Errno::EOPNOTSUPP, reason)));
                if is_acl && held.xattr(name).is_err_and(|error| error == Errno::EOPNOTSUPP) {
                    return refusal("it has an ACL, and its filesystem keeps none");
                } else if !is_acl && !held.has_flags() {
                    return refusal("it has a flag, and its filesystem keeps none");
                }
            }
        }
        Ok(())
    }

    /// Whether the program has known the lower file at `path` to have the flags that it has.
    fn is_known(&self, path: PathId, now: &Attributes) -> bool {
        let by_path = self.known.get(&path).copied().unwrap_or_default();
        let by_other_name = (now.nlink > 1).then(|| self.state.former_flags(now.ino));
        (by_path | by_other_name.unwrap_or_default()).contains(now.flags.intersection(PROTECTING))
    }

    /// Plans for the files that the tree is to have, and for the lower files that get new attributes or names.
    fn plan_staying_files(&mut self) -> Planned {
        let mut sources = Vec::new();
        for change in &self.draft.changes {
            let Some(new) = self.new_side(change.item).filter(|new| new.file_type.is_file()) else {
                continue;
            };
            let is_new = match change.arrives {
                Arrives::File(Recipe::Copy(_)) => true,
                Arrives::File(Recipe::Link(_)) => {
                    sources.push((new, true));
                    false
                }
                Arrives::File(Recipe::LinkToMove(_)) | Arrives::Moved(_) => false,
                _ => continue,
            };
            let imposed = file(&change.at, OldFile::default(), new.flags, is_new);
            self.draft.log.imposed.extend(new.flags.intersects(PROTECTING).then_some(imposed));
        }
        for (item, at) in &self.draft.settings {
            let Some(new) = self.new_side(*item) else { continue };
            sources.extend(self.draft.items[*item as usize].is_in_place().then_some((new, false)));
            let imposed = file(at, OldFile::default(), new.flags, false);
            self.draft.log.imposed.extend(new.flags.intersects(PROTECTING).then_some(imposed));
        }
        let mut leaving = None;
        for (new, is_linked) in sources {
            // A file whose flags the overlay shows, and which it shows without these, needs no look.
            let shows_its_own = self.state.xattr(new.ino, FLAGS).is_some();
            let Some(path) =
                new.source.filter(|_| shows_its_own || new.flags.intersects(PROTECTING))
            else {
                continue;
            };
            let at = self.draft.old_entry(path);
            let found = self.tree.status(&at).ok().flatten().map(|found| found.attributes);
            let Some(now) = found.filter(|now| now.flags.intersects(PROTECTING)) else { continue };
            let is_touched =
                !is_linked && !now.flags.contains(FileFlags::IMMUTABLE) && sets_only_times(new);
            if !is_touched && !self.is_known(path, &now) {
                return Err((at, protected()));
            }
            self.draft.log.lifted.push(file(&at, OldFile::of(&now), now.flags, false));
            // If the link cannot be made, the new name gets a copy, and the file needs its own flags back.
            let leaving = leaving.get_or_insert_with(|| {
                let changes = self
                    .draft
                    .changes
                    .iter()
                    .filter(|change| !matches!(change.leaves, Leaves::Nothing));
                changes.map(|change| change.at.clone()).collect::<HashSet<_>>()
            });
            if is_linked && new.differences.is_none() && !leaving.contains(&at) {
                self.draft.log.imposed.push(file(&at, OldFile::default(), now.flags, false));
            }
        }
        Ok(())
    }

    fn plan_leaving_files(&mut self, leaving: &[(usize, Attributes)]) -> Planned {
        let mut names = HashMap::<_, u32>::new();
        leaving.iter().for_each(|(_, now)| *names.entry(now.ino).or_default() += 1);
        for (index, now) in leaving {
            let NameChange { at, item, leaves, .. } = &self.draft.changes[*index];
            if !self.is_known(self.draft.items[*item as usize].old_path, now) {
                return Err((at.clone(), protected()));
            } else if matches!(leaves, Leaves::File(_)) && names[&now.ino] < now.nlink {
                // There may be no way to find those names, to give the file its flags back.
                let reason = "it is immutable or append-only, and has other hard links that stay";
                return Err((at.clone(), Error::with_reason(Errno::EPERM, reason)));
            }
            self.draft.log.lifted.push(file(at, OldFile::of(now), now.flags, false));
        }
        Ok(())
    }

    fn plan_dirs(&mut self, met: &HashMap<DirId, FileFlags>) -> Planned {
        let items: HashMap<_, _> = (self.draft.dir_items.iter())
            .filter_map(|&(dir, item)| Some((dir, self.new_side(item)?)))
            .filter(|(dir, new)| met.contains_key(dir) || new.flags.intersects(PROTECTING))
            .collect();
        if met.is_empty() && items.is_empty() {
            return Ok(());
        }
        // The directories whose changes either flag forbids, and those to which a name is added.
        let (mut changed, mut grown) = (HashSet::new(), HashSet::new());
        for change in &self.draft.changes {
            let item = &self.draft.items[change.item as usize];
            let is_edited = item.source() == Some(item.old_path) && item.moved_from().is_none();
            match change.leaves {
                Leaves::Nothing => grown.insert(change.at.dir),
                Leaves::File(_) if is_edited => continue,
                Leaves::Dir(dir) | Leaves::MovedDir(_, dir) => {
                    changed.insert(dir) | changed.insert(change.at.dir)
                }
                _ => changed.insert(change.at.dir),
            };
        }
        let paths: HashMap<_, _> =
            self.draft.old_dirs.iter().map(|(path, id)| (*id, *path)).collect();
        let log = &mut self.draft.log;
        for (id, dir) in (0..).zip(&log.dirs) {
            let (old, new) = (met.get(&id).copied().unwrap_or_default(), items.get(&id));
            if !dir.is_written && !dir.is_unlocked && !changed.contains(&id) && new.is_none() {
                continue;
            }
            let protection = |flags: FileFlags| {
                let (at, item, is_new) = (dir.at.clone(), MovedItem::Dir(id), dir.is_new);
                let flags = flags.intersection(PROTECTING);
                flags.intersects(PROTECTING).then_some(Protection { at, item, flags, is_new })
            };
            let is_allowed = !changed.contains(&id)
                && match old.contains(FileFlags::IMMUTABLE) {
                    true => !grown.contains(&id) && new.is_none(),
                    false => new.is_none_or(|new| sets_only_times(new)),
                };
            let known = paths.get(&id).and_then(|path| self.known.get(path));
            if !is_allowed && !known.copied().unwrap_or_default().contains(old) {
                return Err((dir.at.clone(), protected()));
            }
            log.lifted.extend(protection(old));
            log.imposed
                .extend(protection(new.map_or(old, |new| new.flags)).filter(|_| !dir.is_removed));
        }
        Ok(())
    }
}
