//! Staging: making every new file and directory in the lower tree under a temporary name. A file in
//! a new directory gets its real name at once, since that directory has a temporary one.

use std::collections::HashMap;

use super::copy::{Contents, CopySource, OnProgress};
use super::log::{NewFile, Step, TreeName};
use super::plan::{Plan, Recipe};
use super::tree::Syncing;
use crate::fs::disk::{DiskFile, Fd, Properties, unserved};
use crate::fs::overlay::review::item::{DiffItem, MergedSide};
use crate::fs::overlay::review::paths::PathId;
use crate::fs::overlay::review::properties::Former;
use crate::fs::overlay::store::{Ino, State, UNRECORDED, identity, stat_digest};
use crate::fs::overlay::view::MergedView;
use crate::testing::{Stall, stall};
use crate::types::{Errno, FileType, Result};

/// The errors of `link` that mean that the file has to be copied or moved instead.
pub(super) const CANNOT_LINK: [Errno; 4] =
    [Errno::EPERM, Errno::EXDEV, Errno::EMLINK, Errno::EOPNOTSUPP];

struct Stager<'a, 'b> {
    plan: &'a mut Plan<'b>,
    state: &'a State,
    /// The store's data files.
    data: Fd,
    /// For each file with several names, the name at which it was first staged. Its other names are
    /// links to that.
    copied: HashMap<Ino, (TreeName, NewFile)>,
    syncing: Syncing,
    tick: OnProgress<'a>,
}

/// Stages the file or directory of every `Put` and `PutDir` step, and notes their identities in the
/// log. It also syncs the store's data files, which an undo relies on.
pub(super) fn stage(
    view: MergedView,
    plan: &mut Plan,
    syncing: Syncing,
    tick: OnProgress,
) -> Result<()> {
    let (mut recipes, data) =
        (std::mem::take(&mut plan.recipes).into_iter(), view.store().data_dir()?);
    let mut stager =
        Stager { plan, state: view.state(), data, copied: HashMap::new(), syncing, tick };
    for step in 0..stager.plan.log.steps.len() {
        let staged = stager.stage(step, &mut recipes);
        let Plan { log, tree, .. } = &mut *stager.plan;
        staged.map_err(|error| tree.step_failed(log, &log.steps[step], error))?;
    }
    let is_synced_anyway =
        syncing == Syncing::WholeDisk && view.store().shares_disk(stager.plan.tree.root());
    if is_synced_anyway || !stager.data.syncs_filesystem() {
        Ok(())
    } else {
        syncing.dir(&*stager.data)
    }
}

impl Stager<'_, '_> {
    fn stage(&mut self, step: usize, recipes: &mut impl Iterator<Item = Recipe>) -> Result<()> {
        let Plan { log, tree, .. } = &mut *self.plan;
        let to = match &log.steps[step] {
            Step::Put { at, .. } => log.staged(step, at),
            &Step::PutDir(dir) => {
                stall(Stall::OverlayStep);
                let to = log.staged(step, &log.dir(dir).at);
                tree.dir(to.dir)?.make(&to.name, FileType::Directory, 0, b"")?;
                tree.found(dir, to, 0);
                let made = tree.dir(dir)?;
                let attributes = made.status()?.attributes;
                log.dirs[dir as usize].identity = identity(&attributes);
                // A default ACL may deny the owner what it needs to fill the directory.
                (attributes.mode & 0o700 != 0o700)
                    .then(|| made.chmod(attributes.mode | 0o700))
                    .transpose()?;
                return (self.tick)(0);
            }
            _ => return Ok(()),
        };
        stall(Stall::OverlayStep);
        let items = std::mem::take(&mut self.plan.items);
        let done = self.make(&items, recipes.next().ok_or(Errno::EINVAL)?, &to);
        self.plan.items = items;
        if let Step::Put { made, .. } = &mut self.plan.log.steps[step] {
            *made = done?;
        }
        (self.tick)(0)
    }

    fn make(&mut self, items: &[DiffItem], recipe: Recipe, to: &TreeName) -> Result<NewFile> {
        let (Recipe::Copy(item)
        | Recipe::Link(item)
        | Recipe::LinkToMove(item)
        | Recipe::Save(item)) = recipe;
        let item = &items[item as usize];
        let Some(new) = item.new.as_ref().filter(|_| !matches!(recipe, Recipe::Save(_))) else {
            return self.copy_lower(item.old_path, &Properties::default(), to);
        };
        let mut linked = |from: &TreeName| match self.plan.tree.link(from, to) {
            Err(error) if CANNOT_LINK.contains(&error.errno()) => Ok(false),
            linked => linked.map(|()| true),
        };
        if let Some((first, made)) = self.copied.get(&new.ino)
            && linked(first)?
        {
            return Ok(*made);
        }
        let made = match new.source.filter(|_| new.has_original) {
            Some(source) if matches!(recipe, Recipe::Copy(_)) => {
                let differences = new.differences.as_deref().cloned().unwrap_or_default();
                let modified = differences.modified.map(|time| self.plan.times.moved(time));
                self.copy_lower(source, &Properties { modified, ..differences }, to)?
            }
            Some(source) => match self.plan.tree.link(&self.plan.old_entry(source), to) {
                Err(error) if CANNOT_LINK.contains(&error.errno()) => {
                    self.copy_lower(source, &Properties::default(), to)?
                }
                linked => {
                    let file = linked.and_then(|()| self.plan.tree.reach(to)?.status())?.attributes;
                    let is_move = matches!(recipe, Recipe::LinkToMove(_));
                    return Ok(NewFile {
                        identity: identity(&file),
                        digest: stat_digest(&file),
                        extras: 0,
                        is_link: true,
                        is_move,
                    });
                }
            },
            None => self.copy_record(item, new, to)?,
        };
        if new.has_original
            || self.state[new.ino].attributes.nlink > 1
            || self.state[new.ino].had_several_names()
        {
            self.copied.insert(new.ino, (to.clone(), made));
        }
        Ok(made)
    }

    /// Stages a copy of the lower file at `path`, with the attributes in `differences` changed.
    fn copy_lower(
        &mut self,
        path: PathId,
        differences: &Properties,
        to: &TreeName,
    ) -> Result<NewFile> {
        let from = self.plan.old_entry(path);
        let dir = self.plan.tree.dir(from.dir)?;
        let file = dir.reach(&from.name)?;
        let like = file.status()?.attributes;
        let properties = Properties::of(&*file, &like)?.with(differences);
        self.copy(&CopySource::at(&*dir, &from.name, &like)?, &properties, to)
    }

    /// Stages a file that the overlay has made or copied up, or the merge that stands in for it.
    fn copy_record(&mut self, item: &DiffItem, new: &MergedSide, to: &TreeName) -> Result<NewFile> {
        let (mut source, mut properties) = CopySource::of_record(self.state, new.ino, &*self.data)?;
        if let Some(merge) = self.plan.merges.get(&new.ino) {
            (properties.mode, properties.modified) =
                (Some(merge.mode), Some(self.plan.times.latest()));
            properties.accessed = Some(self.state[new.ino].attributes.accessed);
            source.contents = Contents::Bytes(merge.contents.as_slice().into());
        } else {
            properties.modified = properties.modified.map(|time| self.plan.times.moved(time));
        }
        if let Contents::File(data, _) = &source.contents {
            // An undo removes the copy in the tree, so the store's data has to be on storage.
            self.syncing.each(&**data)?;
        }
        // The new file gets the attributes that the program cannot see from the file that it came from
        // or replaces.
        let replaced = item.old.map(|_| item.old_path);
        let is_alike = |file: &Fd| {
            file.status().is_ok_and(|found| found.attributes.file_type == new.file_type)
        };
        let mut formers =
            new.source.into_iter().chain(replaced).filter(|_| !new.file_type.is_symlink());
        if let Some((path, former)) = formers.find_map(|path| {
            Some((path, self.plan.tree.reach(&self.plan.old_entry(path)).ok().filter(is_alike)?))
        }) {
            properties.xattrs.extend(unserved(&*former)?);
            let is_original = new.source == Some(path);
            let is_forced = item.conflict.is_some() && !self.plan.merges.contains_key(&new.ino);
            // Force overrides the user's changes. It cannot if the record has no ACL to put in their place.
            if !is_original || !is_forced || self.state.has_note(new.ino, UNRECORDED) {
                let relation = if is_original { Former::Original } else { Former::Other };
                properties =
                    properties.with(&relation.carried_over(self.state, new.ino, &*former)?);
            }
        }
        self.copy(&source, &properties, to)
    }

    fn copy(
        &mut self,
        source: &CopySource,
        properties: &Properties,
        to: &TreeName,
    ) -> Result<NewFile> {
        let dir: &dyn DiskFile = &*self.plan.tree.dir(to.dir)?;
        let (copy, contents) = source.copy_to(dir, &to.name, self.tick)?;
        properties.give(&*copy)?;
        if source.file_type.is_file() && self.syncing == Syncing::EachFile {
            copy.sync()?;
        }
        NewFile::copy(&*copy, contents)
    }
}
