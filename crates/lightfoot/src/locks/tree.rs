//! An interval tree of locked ranges, which finds a conflict in logarithmic time.
//!
//! It is an AVL tree, ordered by start. Each subtree knows how far its ranges reach. It also knows how far
//! they reach without the owner that reaches furthest, so a search skips the asker's own ranges however many
//! those are. The recursion is as deep as the tree is high, which is at most 1.44 times the logarithm of its
//! size.

use std::cmp::Ordering;

use super::{Lock, Owner};
use crate::types::LockKind;

#[derive(Default)]
pub(super) struct Tree(Option<Box<Branch>>);

struct Branch {
    lock: Lock,
    /// The lower subtree and the higher.
    sides: [Tree; 2],
    height: u8,
    /// Of the locks in this subtree that would conflict with a shared lock, and with an exclusive one.
    reach: [Reach; 2],
}

/// The furthest end of some ranges. An end of 0 stands for no range.
#[derive(Clone, Copy)]
struct Reach {
    end: u64,
    owner: Owner,
    /// The furthest end among the other owners' ranges.
    others: u64,
}

impl Reach {
    fn without(self, owner: Owner) -> u64 {
        if self.owner == owner { self.others } else { self.end }
    }

    fn join(self, other: Reach) -> Reach {
        let (far, near) = if self.end >= other.end { (self, other) } else { (other, self) };
        Reach { others: far.others.max(near.without(far.owner)), ..far }
    }
}

fn own_reach(lock: &Lock) -> [Reach; 2] {
    let reach = |end| Reach { end, owner: lock.owner, others: 0 };
    [reach(if lock.kind == LockKind::Exclusive { lock.end } else { 0 }), reach(lock.end)]
}

fn order(lock: &Lock, other: &Lock) -> Ordering {
    (lock.start, lock.owner).cmp(&(other.start, other.owner))
}

impl Branch {
    fn sum_up(&mut self) {
        self.height = 1 + self.sides[0].height().max(self.sides[1].height());
        self.reach = own_reach(&self.lock);
        for side in self.sides.iter().filter_map(|side| side.0.as_deref()) {
            self.reach = [0, 1].map(|kind| self.reach[kind].join(side.reach[kind]));
        }
    }

    /// Makes the child on `side` the top.
    fn rotate(self: &mut Box<Branch>, side: usize) {
        let mut risen = self.sides[side].0.take().expect("the higher side has a branch");
        self.sides[side] = std::mem::take(&mut risen.sides[1 - side]);
        self.sum_up();
        std::mem::swap(self, &mut risen);
        self.sides[1 - side] = Tree(Some(risen));
        self.sum_up();
    }

    /// Restores the balance and the sums, after one side has changed by one lock.
    fn mend(self: &mut Box<Branch>) {
        let [low, high] = self.sides.each_ref().map(Tree::height);
        if low.abs_diff(high) < 2 {
            return self.sum_up();
        }
        let side = usize::from(high > low);
        let child = self.sides[side].0.as_mut().expect("the higher side has a branch");
        if child.sides[1 - side].height() > child.sides[side].height() {
            child.rotate(1 - side);
        }
        self.rotate(side);
    }
}

impl Tree {
    pub(super) fn height(&self) -> u8 {
        self.0.as_ref().map_or(0, |top| top.height)
    }

    pub(super) fn insert(&mut self, lock: Lock) {
        let Some(top) = &mut self.0 else {
            let (sides, reach) = (Default::default(), own_reach(&lock));
            self.0 = Some(Box::new(Branch { lock, sides, height: 1, reach }));
            return;
        };
        top.sides[usize::from(order(&lock, &top.lock).is_gt())].insert(lock);
        top.mend();
    }

    pub(super) fn remove(&mut self, lock: &Lock) {
        let Some(top) = &mut self.0 else { return };
        match order(lock, &top.lock) {
            Ordering::Less => top.sides[0].remove(lock),
            Ordering::Greater => top.sides[1].remove(lock),
            Ordering::Equal => {
                let higher = top.sides[1].0.as_deref();
                let Some(next) =
                    std::iter::successors(higher, |at| at.sides[0].0.as_deref()).last()
                else {
                    *self = std::mem::take(&mut top.sides[0]);
                    return;
                };
                top.lock = next.lock;
                top.sides[1].remove(&top.lock);
            }
        }
        top.mend();
    }

    /// Of the locks that conflict with `wanted`, the one that starts first.
    pub(super) fn conflict(&self, wanted: &Lock) -> Option<Lock> {
        let kind = usize::from(wanted.kind == LockKind::Exclusive);
        let reaches = |reach: &[Reach; 2]| reach[kind].without(wanted.owner) > wanted.start;
        let mut at = self.0.as_deref()?;
        // Find the first lock that ends after `wanted` starts. If that one starts too late, so do all after it.
        loop {
            match at.sides[0].0.as_deref().filter(|lower| reaches(&lower.reach)) {
                Some(lower) => at = lower,
                None if reaches(&own_reach(&at.lock)) => {
                    return Some(at.lock).filter(|found| found.start < wanted.end);
                }
                None => at = at.sides[1].0.as_deref()?,
            }
        }
    }
}
