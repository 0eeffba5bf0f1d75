//! How long a cached node's attributes, its ACLs and its back end's verdicts on access hold.
//!
//! Answers arrive in any order. So each call to the back end first takes a *ticket*, a number from a
//! counter of the filesystem's, and its answer is kept only if that is no older than the ticket of the
//! node's present attributes. A change takes a ticket when it has finished, so that it overrides every
//! answer that was asked for earlier.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::Node;
use crate::backend::{Credentials, Lease, NodeId, Tokens};
use crate::sync::{Guard, Mutex, Object, Shared, Swap, pin};
use crate::types::{Access, AclKind, Deadline, Packed};

/// Verdicts are kept for this many sets of credentials, the latest.
const MAX_VERDICTS: usize = 8;

/// The lease on a cached node's attributes, and the back end's cached verdicts on access.
#[repr(C)]
pub(crate) struct Leased {
    /// Stored after the attributes and tokens, so that a reader never applies a new deadline to older ones.
    deadline: AtomicU64,
    tokens: Swap<Tokens>,
    verdicts: Swap<Verdicts>,
    /// The ticket of the attributes. Its lock is held while any of the above changes.
    as_of: Mutex<u64>,
    pub(super) id: NodeId,
}

struct Verdicts(Vec<(Credentials, Access, Lease)>);

impl Object for Verdicts {}

/// Whether new attributes were kept, and whether they changed anything that permission checks depend on.
#[derive(Clone, Copy, Default)]
pub(crate) struct Refreshed {
    pub(crate) kept: bool,
    pub(crate) rights_changed: bool,
}

impl Leased {
    pub(super) fn new(id: NodeId, lease: Lease, ticket: u64) -> Leased {
        Leased {
            deadline: AtomicU64::new(lease.deadline.0),
            tokens: Swap::new(lease.tokens),
            verdicts: Swap::new(None),
            as_of: Mutex::new(ticket),
            id,
        }
    }

    /// The deadline and tokens of the attributes' lease. Read these first, and the attributes after.
    #[inline]
    pub(crate) fn terms<'g>(&self, guard: &'g Guard) -> (Deadline, Option<&'g Tokens>) {
        let deadline = Deadline(self.deadline.load(Acquire));
        (deadline, self.tokens.load(guard).map(|tokens| tokens.get()))
    }

    #[inline]
    pub(crate) fn holds(&self, guard: &Guard) -> bool {
        let (deadline, tokens) = self.terms(guard);
        !deadline.has_passed() && tokens.is_none_or(Tokens::hold)
    }

    /// What the back end last allowed `credentials`, and for how long.
    pub(crate) fn verdict<'g>(
        &self,
        credentials: &Credentials,
        guard: &'g Guard,
    ) -> Option<(Access, &'g Lease)> {
        let verdicts = &self.verdicts.load(guard)?.get().0;
        let (_, allowed, lease) = verdicts.iter().find(|verdict| verdict.0 == *credentials)?;
        Some((*allowed, lease))
    }

    /// Runs `keep` to record an answer that was asked for with `ticket`, unless the attributes are newer.
    pub(crate) fn keep(&self, ticket: u64, keep: impl FnOnce()) {
        let as_of = self.as_of.lock();
        if *as_of <= ticket {
            keep();
        }
    }

    pub(crate) fn keep_verdict(
        &self,
        credentials: &Credentials,
        (allowed, lease): (Access, Lease),
        ticket: u64,
    ) {
        self.keep(ticket, || {
            let guard = pin();
            let known = self.verdicts.load(&guard).map_or(&[][..], |known| &known.get().0);
            let others = known.iter().filter(|verdict| verdict.0 != *credentials).cloned();
            let all = [(credentials.clone(), allowed, lease)].into_iter().chain(others);
            self.verdicts.replace(Some(Shared::new(Verdicts(all.take(MAX_VERDICTS).collect()))));
        });
    }

    /// Takes attributes that were asked for with `ticket`.
    pub(crate) fn refresh(
        &self,
        node: &Node,
        mut new: Packed,
        lease: Lease,
        ticket: u64,
    ) -> Refreshed {
        let mut as_of = self.as_of.lock();
        if *as_of > ticket || new.file_type() != node.file_type() {
            return Refreshed::default();
        }
        *as_of = ticket;
        let old = node.attributes();
        for kind in AclKind::BOTH {
            if old.acl_outlasts(kind, &new) {
                new.set_acl(kind, old.may_have_acl(kind), true);
            } else {
                node.forget_acl(kind);
            }
        }
        node.update(|attributes| *attributes = new);
        let rights_changed = !old.has_same_rights(&new);
        if rights_changed {
            self.verdicts.replace(None);
        }
        if lease.tokens.is_some() || !self.tokens.is_empty() {
            // Or a reader could pair the old deadline with the new tokens.
            self.deadline.store(Deadline::VOID.0, Release);
            self.tokens.replace(lease.tokens);
        }
        self.deadline.store(lease.deadline.0, Release);
        Refreshed { kept: true, rights_changed }
    }

    /// Records that a change or an invalidation finished at ticket `now`. If the node still has the
    /// attributes that the change itself reported, with the ticket `reported`, they stay. Otherwise the
    /// lease ends, and `guess` amends the attributes in case the back end can no longer be asked.
    pub(crate) fn settle(
        &self,
        node: &Node,
        reported: Option<u64>,
        now: u64,
        guess: impl FnOnce(&mut Packed),
    ) {
        let mut as_of = self.as_of.lock();
        if reported != Some(*as_of) {
            self.deadline.store(Deadline::VOID.0, Release);
            self.verdicts.replace(None);
            node.update(|attributes| {
                guess(attributes);
                // The guess at the change time may well be right, and would then hide the change.
                attributes.unsettle_acls();
            });
        }
        *as_of = now.max(*as_of);
    }

    pub(super) fn as_of(&self) -> u64 {
        *self.as_of.lock()
    }
}
