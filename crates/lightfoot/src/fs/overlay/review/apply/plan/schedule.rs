//! Putting a draft's changes in an order in which each is one system call, and none of the user's
//! files ever has a temporary name.
//!
//! A name is filled once its old file has left, and a directory is removed once it is empty.
//! Renames that form a circle are done by exchanging names.

use std::collections::{HashMap, VecDeque};
use std::mem::replace;

use super::draft::{Arrives, Draft, Leaves, NameChange, NameChangeId, Recipe};
use crate::fs::overlay::review::apply::log::{
    Backup, DirId, MovedItem, NewFile, Step, TOP, TreeName,
};

struct Scheduler<'a> {
    changes: &'a mut [NameChange],
    /// The parent of each directory after the steps so far. A new directory has none until it is in
    /// place.
    parents: Vec<Option<DirId>>,
    /// For each directory, how many things are yet to leave it.
    leaving: Vec<u32>,
    /// The changes that wait for a new directory to be in place, or for an old one to be empty.
    waiting: HashMap<DirId, Vec<NameChangeId>>,
    /// The renames that would move a directory into itself, as the tree stands.
    deferred: Vec<NameChangeId>,
    ready: VecDeque<NameChangeId>,
    steps: &'a mut Vec<Step>,
    recipes: Vec<Recipe>,
}

/// Fills in the log's steps, and returns a recipe for each `Put`. Renames that cannot be ordered
/// are added to the draft's `unmovable`.
pub(super) fn schedule(draft: &mut Draft, may_exchange: bool) -> Vec<Recipe> {
    let mut leaving = vec![0; draft.log.dirs.len()];
    draft.changes.iter().for_each(|change| {
        leaving[change.at.dir as usize] += u32::from(!matches!(change.leaves, Leaves::Nothing))
    });
    draft.log.steps.reserve_exact(draft.changes.len() + draft.settings.len());
    let mut scheduler = Scheduler {
        parents: draft.log.dirs.iter().map(|dir| (!dir.is_new).then_some(dir.at.dir)).collect(),
        leaving,
        waiting: HashMap::new(),
        deferred: Vec::new(),
        ready: (0..draft.changes.len() as NameChangeId).collect(),
        changes: &mut draft.changes,
        steps: &mut draft.log.steps,
        recipes: Vec::new(),
    };
    scheduler.run(may_exchange);

    // Only the renames that block another change have to be done in another way.
    let (Scheduler { changes, deferred, recipes, .. }, unmovable) =
        (scheduler, &mut draft.unmovable);
    let is_in_the_way = |change: &NameChange| {
        !matches!(change.arrives, Arrives::Nothing)
            || draft.log.dirs[change.at.dir as usize].is_removed
    };
    for change in changes.iter() {
        let source = |to: NameChangeId| draft.items[changes[to as usize].item as usize].source();
        match change.leaves {
            Leaves::MovedDir(to, _) if is_in_the_way(change) || !deferred.is_empty() => {
                unmovable.dirs.extend(source(to))
            }
            Leaves::MovedFile(to, _) if is_in_the_way(change) => unmovable.files.extend(source(to)),
            _ => {}
        }
    }
    if !unmovable.dirs.is_empty() {
        unmovable.files.clear();
    }
    let is_done = |change: &NameChange| {
        matches!((&change.leaves, change.arrives), (Leaves::Nothing, Arrives::Nothing))
    };
    assert!(!unmovable.is_empty() || changes.iter().all(is_done), "only a move can be in the way");
    recipes
}

impl Scheduler<'_> {
    fn run(&mut self, may_exchange: bool) {
        let mut exchangeable = Vec::new();
        loop {
            let before = self.steps.len();
            self.ready.extend(std::mem::take(&mut self.deferred));
            self.drain();
            if self.steps.len() == before && may_exchange {
                let moves = (0..)
                    .zip(&*self.changes)
                    .filter(|(_, change)| matches!(change.arrives, Arrives::Moved(_)));
                exchangeable.extend(moves.map(|(id, _): (NameChangeId, _)| id));
                while let Some(change) = exchangeable.pop() {
                    self.exchange(change);
                    self.drain();
                }
            }
            if self.steps.len() == before {
                return;
            }
        }
    }

    fn drain(&mut self) {
        while let Some(change) = self.ready.pop_front() {
            self.leave(change);
            self.arrive(change);
        }
    }

    fn change(&mut self, id: NameChangeId) -> &mut NameChange {
        &mut self.changes[id as usize]
    }

    fn moved_item(&self, id: NameChangeId) -> Option<MovedItem> {
        match &self.changes[id as usize].leaves {
            Leaves::MovedFile(_, file) => Some(MovedItem::File(**file)),
            Leaves::MovedDir(_, dir) => Some(MovedItem::Dir(*dir)),
            _ => None,
        }
    }

    fn wake(&mut self, dir: DirId) {
        // At the front, so that the work stays in one part of the tree.
        self.waiting
            .remove(&dir)
            .into_iter()
            .flatten()
            .rev()
            .for_each(|change| self.ready.push_front(change));
    }

    /// Notes that the old item has left a name. Returns its backup, if it is a file that is removed
    /// or replaced.
    fn vacate(&mut self, id: NameChangeId) -> Option<Box<Backup>> {
        let (left, dir) =
            (replace(&mut self.change(id).leaves, Leaves::Nothing), self.change(id).at.dir);
        if !matches!(left, Leaves::Nothing) {
            self.leaving[dir as usize] -= 1;
            if self.leaving[dir as usize] == 0 {
                self.wake(dir);
            }
        }
        if let Leaves::File(backup) = left { Some(backup) } else { None }
    }

    fn leave(&mut self, id: NameChangeId) {
        let is_replaced = match self.change(id).arrives {
            Arrives::File(_) => true,
            Arrives::Moved(from) => matches!(self.moved_item(from), Some(MovedItem::File(_))),
            Arrives::Nothing | Arrives::Dir(_) => false,
        };
        match self.changes[id as usize].leaves {
            Leaves::File(_) if !is_replaced => {
                let (backup, at) = (self.vacate(id), self.change(id).at.clone());
                self.steps.extend(backup.map(|backup| Step::Remove { at, backup }));
            }
            Leaves::Dir(dir) if self.leaving[dir as usize] > 0 => {
                self.waiting.entry(dir).or_default().push(id)
            }
            Leaves::Dir(dir) => {
                self.vacate(id);
                self.steps.push(Step::RemoveDir(dir));
            }
            _ => {}
        }
    }

    /// Whether the item can be moved to `to` now. It cannot if that directory is not in place yet,
    /// or lies within the item.
    fn can_move(&self, moved_item: MovedItem, to: &TreeName) -> bool {
        let mut upwards = std::iter::successors(Some(to.dir), |&dir| {
            self.parents[dir as usize].filter(|_| dir != TOP)
        });
        self.parents[to.dir as usize].is_some()
            && !matches!(moved_item, MovedItem::Dir(dir) if upwards.any(|above| above == dir))
    }

    fn arrive(&mut self, id: NameChangeId) {
        let NameChange { at, leaves: Leaves::Nothing | Leaves::File(_), arrives, .. } =
            self.change(id)
        else {
            return;
        };
        let (at, arrives) = (at.clone(), *arrives);
        if self.parents[at.dir as usize].is_none() {
            return self.waiting.entry(at.dir).or_default().push(id);
        }
        let step = match arrives {
            Arrives::Nothing => return,
            Arrives::File(recipe) => {
                self.recipes.push(recipe);
                Step::Put { at, made: NewFile::default(), replaces: self.vacate(id) }
            }
            Arrives::Dir(dir) => {
                self.parents[dir as usize] = Some(at.dir);
                self.wake(dir);
                Step::PutDir(dir)
            }
            Arrives::Moved(from) => {
                let Some(moved_item) =
                    self.moved_item(from).filter(|&moved_item| self.can_move(moved_item, &at))
                else {
                    return self.deferred.push(id);
                };
                self.moved(moved_item, &at);
                self.vacate(from);
                self.ready.push_front(from);
                Step::Move {
                    from: self.change(from).at.clone(),
                    to: at,
                    moved_item,
                    replaces: self.vacate(id),
                }
            }
        };
        self.change(id).arrives = Arrives::Nothing;
        self.steps.push(step);
    }

    fn moved(&mut self, moved_item: MovedItem, to: &TreeName) {
        if let MovedItem::Dir(dir) = moved_item {
            self.parents[dir as usize] = Some(to.dir);
        }
    }

    /// Brings in the item that is to arrive at a name, by exchanging it with the item there, which
    /// has to move on too.
    fn exchange(&mut self, id: NameChangeId) {
        let NameChange {
            arrives: Arrives::Moved(from),
            leaves: Leaves::MovedFile(next, _) | Leaves::MovedDir(next, _),
            ..
        } = *self.change(id)
        else {
            return;
        };
        let (one, other) = (self.change(from).at.clone(), self.change(id).at.clone());
        let Some((first, second)) = self.moved_item(from).zip(self.moved_item(id)) else { return };
        if !self.can_move(first, &other) || !self.can_move(second, &one) {
            return;
        }
        self.moved(first, &other);
        self.moved(second, &one);
        self.change(from).leaves = replace(&mut self.change(id).leaves, Leaves::Nothing);
        self.leaving[other.dir as usize] -= 1;
        (self.change(id).arrives, self.change(next).arrives) =
            (Arrives::Nothing, Arrives::Moved(from));
        if next == from {
            self.vacate(from);
            self.change(from).arrives = Arrives::Nothing;
        }
        self.steps.push(Step::Exchange(Box::new(((one, first), (other, second)))));
    }
}
