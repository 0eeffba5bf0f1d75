//! The locked ranges of one file, and how a new range splits and merges its owner's others.
//!
//! One owner's ranges never overlap, and two of the same kind never touch. A few ranges are kept in a list,
//! and many in trees.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::tree::Tree;
use super::{Lock, Owner};
use crate::types::LockKind;

/// Up to this many ranges are searched one by one.
const FEW: usize = 32;

pub(super) enum LockSet {
    Few(Vec<Lock>),
    Many { by_owner: BTreeMap<(Owner, u64), Lock>, by_start: Tree },
}

impl Default for LockSet {
    fn default() -> LockSet {
        LockSet::Few(Vec::new())
    }
}

/// The ranges that one lock or unlock takes out, and those that it puts in.
#[derive(Default)]
pub(super) struct Edit {
    pub(super) removed: SmallVec<[Lock; 2]>,
    pub(super) added: SmallVec<[Lock; 3]>,
}

impl LockSet {
    /// A lock that conflicts with `wanted`. Among few, it is the first by `rank` and then by start. Among
    /// many, it is the one that starts first.
    #[inline]
    pub(super) fn conflict(&self, wanted: &Lock, rank: impl Fn(Owner) -> u64) -> Option<Lock> {
        match self {
            LockSet::Few(all) => {
                let conflicts = all.iter().filter(|held| held.conflicts_with(wanted));
                conflicts.min_by_key(|held| (rank(held.owner), held.start)).copied()
            }
            LockSet::Many { by_start, .. } => by_start.conflict(wanted),
        }
    }

    /// Works out what it takes for `owner` to have the bytes from `start` to `end` locked as `kind` says.
    #[inline]
    pub(super) fn plan(&self, owner: Owner, kind: Option<LockKind>, start: u64, end: u64) -> Edit {
        let mut edit = Edit::default();
        let mut new = kind.map(|kind| Lock { owner, kind, start, end });
        let mut meet = |old: &Lock| {
            match &mut new {
                Some(new) if new.kind == old.kind => {
                    (new.start, new.end) = (new.start.min(old.start), new.end.max(old.end));
                }
                _ if old.end == start || old.start == end => return,
                _ => {
                    edit.added.extend((old.start < start).then_some(Lock { end: start, ..*old }));
                    edit.added.extend((old.end > end).then_some(Lock { start: end, ..*old }));
                }
            }
            edit.removed.push(*old);
        };
        match self {
            LockSet::Few(all) => {
                let touches =
                    |old: &&Lock| old.owner == owner && old.start <= end && start <= old.end;
                all.iter().filter(touches).for_each(&mut meet);
            }
            LockSet::Many { by_owner, .. } => {
                let from_last = by_owner.range((owner, 0)..=(owner, end)).rev().map(|(_, old)| old);
                from_last.take_while(|old| start <= old.end).for_each(&mut meet);
            }
        }
        if let Some(new) = new {
            edit.added.push(new);
        }
        edit
    }

    #[inline]
    pub(super) fn apply(&mut self, edit: &Edit) {
        edit.removed.iter().for_each(|lock| self.remove(lock));
        edit.added.iter().for_each(|&lock| self.insert(lock));
    }

    #[inline]
    fn insert(&mut self, lock: Lock) {
        match self {
            LockSet::Few(all) if all.len() < FEW => all.push(lock),
            _ => self.insert_among_many(lock),
        }
    }

    #[cold]
    fn insert_among_many(&mut self, lock: Lock) {
        match self {
            LockSet::Few(all) => {
                let all = std::mem::take(all);
                *self = LockSet::Many { by_owner: BTreeMap::new(), by_start: Tree::default() };
                all.into_iter().chain([lock]).for_each(|lock| self.insert_among_many(lock));
            }
            LockSet::Many { by_owner, by_start } => {
                by_owner.insert((lock.owner, lock.start), lock);
                by_start.insert(lock);
            }
        }
    }

    #[inline]
    fn remove(&mut self, lock: &Lock) {
        match self {
            LockSet::Few(all) => all.retain(|held| held != lock),
            LockSet::Many { by_owner, by_start } => {
                by_owner.remove(&(lock.owner, lock.start));
                by_start.remove(lock);
                if by_owner.len() <= FEW / 2 {
                    *self = LockSet::Few(by_owner.values().copied().collect());
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BYTES: usize = 400;
    const KINDS: [LockKind; 2] = [LockKind::Shared, LockKind::Exclusive];

    fn listed(set: &LockSet) -> Vec<Lock> {
        let mut all: Vec<_> = match set {
            LockSet::Few(all) => all.clone(),
            LockSet::Many { by_owner, .. } => by_owner.values().copied().collect(),
        };
        all.sort_by_key(|lock| (lock.owner, lock.start));
        all
    }

    /// The longest runs of each kind in each owner's bytes.
    fn runs(bytes: &[[Option<LockKind>; BYTES]]) -> Vec<Lock> {
        let mut all = Vec::new();
        for (owner, bytes) in (0..).map(Owner::Process).zip(bytes) {
            let mut start = 0;
            for run in bytes.chunk_by(|one, next| one == next) {
                let end = start + run.len() as u64;
                all.extend(run[0].map(|kind| Lock { owner, kind, start, end }));
                start = end;
            }
        }
        all
    }

    #[test]
    fn it_agrees_with_a_table_of_bytes_as_it_grows_and_shrinks() {
        let mut random = fastrand::Rng::with_seed(17);
        let (mut set, mut bytes) = (LockSet::default(), [[None; BYTES]; 3]);
        let mut forms = [0; 2];
        for round in 0..20_000 {
            let (who, start) = (random.usize(..3), random.usize(..BYTES));
            let is_shrinking = round / 500 % 2 == 1;
            let end = BYTES.min(start + random.usize(1..if is_shrinking { 200 } else { 8 }));
            let kind =
                random.choice(KINDS).filter(|_| random.u8(..10) > u8::from(is_shrinking) * 7);
            let (owner, from, to) = (Owner::Process(who as u64), start as u64, end as u64);
            if let Some(wanted) = kind.map(|kind| Lock { owner, kind, start: from, end: to }) {
                let conflicts =
                    runs(&bytes).into_iter().filter(|held| held.conflicts_with(&wanted));
                let found = set.conflict(&wanted, |_| 0);
                assert_eq!(found.map(|held| held.start), conflicts.map(|held| held.start).min());
                if let Some(found) = found {
                    assert!(found.conflicts_with(&wanted));
                    continue;
                }
            }
            set.apply(&set.plan(owner, kind, from, to));
            bytes[who][start..end].fill(kind);
            assert_eq!(listed(&set), runs(&bytes));
            forms[usize::from(matches!(set, LockSet::Many { .. }))] += 1;
        }
        assert!(forms.iter().all(|&count| count > 1000), "{forms:?}");
    }

    #[test]
    fn the_tree_stays_low_when_ranges_come_and_go_in_order() {
        let lock = |at| Lock { owner: Owner::Process(0), kind: KINDS[1], start: at, end: at + 1 };
        let mut tree = Tree::default();
        (0..100_000).for_each(|at| tree.insert(lock(2 * at)));
        assert!(tree.height() <= 24, "{}", tree.height());
        (0..99_900).for_each(|at| tree.remove(&lock(2 * at)));
        assert!(tree.height() <= 9, "{}", tree.height());
    }
}
