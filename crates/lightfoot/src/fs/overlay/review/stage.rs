//! Making each new file under its temporary name, and making it again if it has been cleaned away.

use std::collections::{BTreeSet, HashMap};

use super::Properties;
use super::plan::{Plan, Recipe, Step, Temporary};
use crate::api::{OpenOptions, copy_contents};
use crate::fs::overlay::Layers;
use crate::fs::overlay::path::{located, parent};
use crate::fs::overlay::stamp::identity;
use crate::fs::overlay::view::{Object, View};
use crate::testing::{Stall, stall};
use crate::types::{Errno, FileType, Result};

fn targets(steps: &[Step]) -> impl Iterator<Item = &[u8]> {
    steps.iter().filter(|step| matches!(step, Step::Put(..))).map(Step::path)
}

impl Layers {
    /// Afterwards they are all on storage.
    pub(super) fn stage(&self, view: View, plan: &mut Plan, recipes: &[Recipe]) -> Result<()> {
        let mut copies = Vec::new();
        for (index, (recipe, target)) in recipes.iter().zip(targets(&plan.steps)).enumerate() {
            stall(Stall::OverlayStep);
            let path = &plan.temporaries[index].path;
            let is_copy = match recipe {
                Recipe::Copy(object) => self.copy(view, object, path).map(|()| true),
                Recipe::LinkOriginal(object) => self.link_or_copy(view, object, path),
                Recipe::LinkEarlier(first) => {
                    self.link(&plan.temporaries[*first].path, path).map(|()| false)
                }
            };
            let is_copy = is_copy.map_err(|error| located("cannot apply", target, error))?;
            copies.extend(is_copy.then_some(index));
            plan.temporaries[index].made = self.identity_at(path)?.ok_or(Errno::ENOENT)?;
        }
        // Only now, so that the storage can write them together.
        let dirs: BTreeSet<_> = plan.temporaries.iter().map(|made| parent(&made.path)).collect();
        let copies = copies.into_iter().map(|index| &plan.temporaries[index].path[..]);
        copies.chain(dirs).try_for_each(|path| self.sync(path))
    }

    /// For a plan that was interrupted. A temporary file that is neither there nor in its place has
    /// been removed by somebody, and taking its step for done would lose the change.
    pub(super) fn stage_again(&self, plan: &mut Plan) -> Result<()> {
        let (mut places, mut lost) = (HashMap::new(), Vec::new());
        for (temporary, target) in plan.temporaries.iter_mut().zip(targets(&plan.steps)) {
            if let Some(found) = self.identity_at(&temporary.path)? {
                places.insert(temporary.made, temporary.path.clone());
                temporary.made = found;
            } else if self.identity_at(target)? == Some(temporary.made) {
                places.insert(temporary.made, target.to_vec());
            } else {
                lost.push(temporary);
            }
        }
        let (lower, state) = (&self.lower, self.state.read().clone());
        let view = View { layers: self, state: &state };
        for temporary in lost {
            stall(Stall::OverlayStep);
            // Under its own name it has to be whole.
            let part = [&temporary.path[..], b"~"].concat();
            self.remove_if_there(&part)?;
            lower.task.create_dir_all(lower.at(parent(&part)))?;
            match (places.get(&temporary.made), self.source(view, temporary)?) {
                (Some(other_name), _) => self.link(other_name, &part)?,
                (None, Some(object))
                    if temporary
                        .source
                        .as_ref()
                        .is_some_and(|source| source.1 == temporary.made) =>
                {
                    self.link_or_copy(view, &object, &part)?;
                }
                (None, Some(object)) => self.copy(view, &object, &part)?,
                // It was the last name of a file that was being moved.
                (None, None) => continue,
            }
            self.sync(&part)?;
            lower.task.rename(lower.at(&part), lower.at(&temporary.path))?;
            self.sync(parent(&part))?;
            places.insert(temporary.made, temporary.path.clone());
            temporary.made = self.identity_at(&temporary.path)?.ok_or(Errno::ENOENT)?;
        }
        Ok(())
    }

    /// What a temporary file was made from, if that still exists.
    fn source(&self, view: View, temporary: &Temporary) -> Result<Option<Object>> {
        let original = match &temporary.source {
            Some((path, known)) if self.identity_at(path)? == Some(*known) => {
                Some(self.lower.examine(&self.lower.task.handle(self.lower.at(path))?)?.0)
            }
            Some(_) => return Ok(None),
            None => None,
        };
        match temporary.record.and_then(|ino| view.state.records.get(&ino)) {
            Some(record) => view.merge(record, original).map(Some),
            None => Ok(original.as_ref().map(Object::of)),
        }
    }

    fn identity_at(&self, path: &[u8]) -> Result<Option<u64>> {
        Ok(self.examine(path)?.as_ref().map(identity))
    }

    fn link(&self, from: &[u8], to: &[u8]) -> Result<()> {
        self.lower.task.hard_link(self.lower.at(from), self.lower.at(to))
    }

    /// Returns whether it had to copy.
    fn link_or_copy(&self, view: View, object: &Object, path: &[u8]) -> Result<bool> {
        let original = object.original.as_ref().ok_or(Errno::ESTALE)?;
        let cannot_link = [Errno::EPERM, Errno::EXDEV, Errno::EMLINK, Errno::EOPNOTSUPP];
        match self.lower.task.hard_link(&original.handle, self.lower.at(path)) {
            Err(error) if cannot_link.contains(&error.errno()) => {
                self.copy(view, object, path).map(|()| true)
            }
            linked => linked.map(|()| false),
        }
    }

    fn copy(&self, view: View, object: &Object, path: &[u8]) -> Result<()> {
        let (task, at) = (&self.lower.task, self.lower.at(path));
        match object.attributes.file_type {
            FileType::File => {
                let source = match &object.original {
                    Some(original) => task.open(&original.handle)?,
                    None => self.store.open(object.ino())?,
                };
                let copy = task
                    .open_with(at, OpenOptions::new().write(true).create_new(true).mode(0o600))?;
                copy_contents(&source, &copy, object.attributes.size, |_| {
                    stall(Stall::OverlayStep);
                    Ok(())
                })?;
                // With such a mode, it may not be opened again to be synced.
                (object.attributes.mode & 0o400 == 0).then(|| copy.sync_all()).transpose()?;
                copy.close()?;
            }
            FileType::Symlink => task.symlink(view.link_target(object)?, at)?,
            other => task.make_node(at, other, 0o600, object.attributes.rdev)?,
        }
        Properties::all(view, object)?.give(task, at)
    }
}
