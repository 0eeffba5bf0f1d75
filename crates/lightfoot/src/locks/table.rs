//! One file's locks, who holds them, and who waits for them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::Waker;

use super::deadlock::WaitsFor;
use super::set::{Edit, LockSet};
use super::{END, Lock, Owner};
use crate::backend::{Call, LockAction, LockRequest};
use crate::mount::{Budget, Charge, Resource};
use crate::node::Extension;
use crate::sync::{LongMutex, LongMutexGuard, SpinLock, Woken};
use crate::types::{Errno, Error, HeldLock, LockKind, LockOwner, Result, unique};

/// Like Linux's `file_lock_context`. Each open file that has used it refers to it, until its release.
#[derive(Default)]
pub(crate) struct LockTable {
    /// One for each [`Family`].
    families: [SpinLock<Locks>; 2],
    /// Held across each change that also goes to a [`Source`], which may block.
    turn: LongMutex<()>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Family {
    Flock,
    Ranges,
}

/// A lock or an unlock. A `flock` is the range from 0 to [`END`].
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub(crate) family: Family,
    pub(crate) owner: Owner,
    /// `None` unlocks.
    pub(crate) kind: Option<LockKind>,
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) process_id: Option<u32>,
    /// The address of the open file that the request comes through.
    pub(crate) file: u64,
    pub(crate) budget: &'a Arc<Budget>,
}

/// Passes a request on to a back end that [shares locks](crate::backend::Traits::shares_locks).
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    pub(crate) call: &'a Call<'a>,
    pub(crate) ask: &'a dyn Fn(&LockRequest) -> Result<Option<HeldLock>>,
}

/// Why a lock was not taken.
pub(crate) enum Refusal {
    /// Another owner here has a lock in the way.
    Conflict,
    /// The [`Source`] has reported a lock in the way. Nothing will say when that ends.
    OutsideConflict,
    Failed(Error),
}

/// A thread's wait for a lock. Its waker is woken when the lock in the way may have ended.
#[derive(Clone, Copy)]
pub(crate) struct Waiting<'a> {
    /// A unique number.
    pub(crate) id: u64,
    pub(crate) waker: &'a Waker,
}

/// The locks of one family.
#[derive(Default)]
struct Locks {
    set: LockSet,
    holders: BTreeMap<Owner, Holder>,
    /// Each holder, under its [`Holder::file`].
    by_file: BTreeSet<(u64, Owner)>,
    waiters: Vec<Waiter>,
    arrivals: u64,
}

/// An owner that has locked the file, and has not closed it since. It may have no lock left, since keeping
/// it makes the next lock cheap.
struct Holder {
    /// Its [`LockRequest::holder`].
    id: u64,
    process_id: Option<u32>,
    /// The open file that it last locked through. Its locks end when that is released, at the latest.
    file: u64,
    ranges: usize,
    /// When it last went from no ranges to some. Linux's `F_GETLK` reports the earliest such owner.
    arrival: u64,
    /// At least one, and at least `ranges`.
    charge: Charge,
}

struct Waiter {
    id: u64,
    wanted: Lock,
    blocker: Owner,
    waker: Waker,
    _waits_for: Option<WaitsFor>,
}

impl Request<'_> {
    fn for_source(&self, holder: u64, action: LockAction) -> LockRequest {
        let range = (self.family == Family::Ranges).then_some(self.start..self.end);
        LockRequest { holder, range, action }
    }

    #[inline]
    fn wanted(&self) -> Option<Lock> {
        Some(Lock { owner: self.owner, kind: self.kind?, start: self.start, end: self.end })
    }
}

impl Locks {
    #[inline]
    fn conflict(&self, wanted: &Lock) -> Option<Lock> {
        self.set.conflict(wanted, |owner| self.holders[&owner].arrival)
    }

    /// Whether the lock that a waiter met is still in its way. Such a waiter has woken for another reason, such as an
    /// interrupt, and must not try again: that would give up a `flock` that its file has been given meanwhile.
    #[inline]
    fn still_blocks(&self, waiting: Option<Waiting>) -> bool {
        waiting.is_some_and(|waiting| self.waiters.iter().any(|waiter| waiter.id == waiting.id))
    }

    /// Refuses a request that conflicts, and if it is `waiting` enters it among the waiters.
    #[inline]
    fn admit(&mut self, request: &Request, waiting: Option<Waiting>) -> Result<(), Refusal> {
        let Some(wanted) = request.wanted() else { return Ok(()) };
        let Some(held) = self.conflict(&wanted) else { return Ok(()) };
        Err(waiting.map_or(Refusal::Conflict, |waiting| self.wait(waiting, wanted, held.owner)))
    }

    #[cold]
    fn wait(&mut self, Waiting { id, waker }: Waiting, wanted: Lock, blocker: Owner) -> Refusal {
        let Ok(waits_for) = WaitsFor::new(wanted.owner, blocker) else {
            return Refusal::Failed(Errno::EDEADLK.into());
        };
        self.waiters.push(Waiter {
            id,
            wanted,
            blocker,
            waker: waker.clone(),
            _waits_for: waits_for,
        });
        Refusal::Conflict
    }

    /// Plans a request that was admitted, and pays for it. `None` if there is nothing to do.
    #[inline]
    fn prepare(&mut self, request: &Request) -> Result<Option<(Edit, u64)>, Refusal> {
        let edit = self.set.plan(request.owner, request.kind, request.start, request.end);
        let holder = match self.holders.get_mut(&request.owner) {
            Some(holder) => holder,
            None if request.kind.is_none() => return Ok(None),
            None => self.add_holder(request)?,
        };
        let ranges = holder.ranges + edit.added.len() - edit.removed.len();
        if ranges > holder.charge.amount() && !holder.charge.grow(ranges - holder.charge.amount()) {
            return Err(over_limit());
        }
        let id = holder.id;
        if holder.file != request.file && request.kind.is_some() {
            let former = std::mem::replace(&mut holder.file, request.file);
            self.by_file.remove(&(former, request.owner));
            self.by_file.insert((request.file, request.owner));
        }
        Ok(Some((edit, id)))
    }

    #[cold]
    fn add_holder(&mut self, request: &Request) -> Result<&mut Holder, Refusal> {
        let mut charge = Charge::new(request.budget, Resource::Locks);
        if !charge.grow(1) {
            return Err(over_limit());
        }
        let Request { owner, process_id, file, .. } = *request;
        self.by_file.insert((file, owner));
        let holder = Holder { id: unique(), process_id, file, ranges: 0, arrival: 0, charge };
        Ok(self.holders.entry(owner).or_insert(holder))
    }

    #[inline]
    fn commit(&mut self, owner: Owner, edit: &Edit, woken: &mut Woken) {
        self.set.apply(edit);
        let holder = holder_of(&mut self.holders, owner);
        if holder.ranges == 0 {
            self.arrivals += 1;
            holder.arrival = self.arrivals;
        }
        holder.ranges = holder.ranges + edit.added.len() - edit.removed.len();
        if let Some(spare @ 1..) = holder.charge.amount().checked_sub(holder.ranges.max(1)) {
            holder.charge.shrink(spare);
        }
        if !self.waiters.is_empty() {
            self.wake(woken, |waiter| {
                waiter.blocker == owner
                    && edit.removed.iter().any(|gone| gone.conflicts_with(&waiter.wanted))
                    && !edit.added.iter().any(|kept| kept.conflicts_with(&waiter.wanted))
            });
        }
    }

    #[cold]
    fn wake(&mut self, woken: &mut Woken, is_due: impl Fn(&Waiter) -> bool) {
        let due = self.waiters.extract_if(.., |waiter| is_due(waiter));
        due.for_each(|waiter| woken.push(waiter.waker));
    }

    /// As on Linux, a `flock` that cannot be converted is lost, so that two upgrades cannot wait for each
    /// other. Returns the holder's id if it had one to lose.
    #[cold]
    fn lose_flock(&mut self, request: &Request, woken: &mut Woken) -> Option<u64> {
        let holder = self
            .holders
            .get(&request.owner)
            .filter(|holder| request.family == Family::Flock && holder.ranges > 0)?
            .id;
        self.commit(request.owner, &self.set.plan(request.owner, None, 0, END), woken);
        Some(holder)
    }

    /// Makes the usual change, which needs no plan: the file's only holder takes its first range, or ends its last.
    /// Returns false for any other.
    #[inline(always)]
    fn change_alone(&mut self, request: &Request) -> bool {
        let is_alone = self.holders.len() == 1 && self.waiters.is_empty();
        let (LockSet::Few(all), Some(mut only)) =
            (&mut self.set, self.holders.first_entry().filter(|_| is_alone))
        else {
            return false;
        };
        if (*only.key(), only.get().file) != (request.owner, request.file) {
            return false;
        }
        match (request.wanted(), &all[..]) {
            (Some(wanted), []) => all.push(wanted),
            (None, [held]) if request.start <= held.start && held.end <= request.end => all.clear(),
            _ => return false,
        }
        // Its `arrival` is already earlier than that of any holder to come.
        only.get_mut().ranges = all.len();
        true
    }

    /// Makes the change that was admitted.
    #[inline]
    fn change(&mut self, request: &Request, woken: &mut Woken) -> Result<(), Refusal> {
        if let Some((edit, _)) = self.prepare(request)? {
            self.commit(request.owner, &edit, woken);
        }
        Ok(())
    }

    /// Ends all of an owner's locks, and forgets the owner.
    fn remove_holder(&mut self, owner: Owner, woken: &mut Woken) {
        self.commit(owner, &self.set.plan(owner, None, 0, END), woken);
        self.holders.remove(&owner).map(|holder| self.by_file.remove(&(holder.file, owner)));
    }
}

#[inline]
fn holder_of(holders: &mut BTreeMap<Owner, Holder>, owner: Owner) -> &mut Holder {
    holders.get_mut(&owner).expect("an owner with a request under way is a holder")
}

#[cold]
fn over_limit() -> Refusal {
    Refusal::Failed(Error::with_reason(
        Errno::ENOLCK,
        "the namespace has reached its limit of locks",
    ))
}

impl LockTable {
    /// Takes or ends a lock of a file whose locks hold only within lightfoot.
    #[inline]
    pub(crate) fn change(
        &self,
        request: &Request,
        waiting: Option<Waiting>,
    ) -> Result<(), Refusal> {
        let mut woken = Woken::default();
        let mut locks = self.families[request.family as usize].lock();
        if locks.change_alone(request) {
            return Ok(());
        } else if locks.still_blocks(waiting) {
            return Err(Refusal::Conflict);
        }
        if let Err(refusal) = locks.admit(request, waiting) {
            locks.lose_flock(request, &mut woken);
            return Err(refusal);
        }
        locks.change(request, &mut woken)
    }

    /// An unlock waits for its turn whatever happens.
    fn take_turn(
        &self,
        request: &Request,
        Source { call, .. }: Source,
    ) -> Result<LongMutexGuard<'_, ()>> {
        match request.kind {
            None => Ok(self.turn.lock()),
            Some(_) => Ok(self
                .turn
                .lock_interruptible(call.gate.interrupt())
                .map_err(|_| call.interruption())?),
        }
    }

    /// As [`LockTable::change`], but `source` has to agree too.
    pub(crate) fn change_shared(
        &self,
        request: &Request,
        waiting: Option<Waiting>,
        source: Source,
    ) -> Result<(), Refusal> {
        let mut woken = Woken::default();
        let _turn = self.take_turn(request, source).map_err(Refusal::Failed)?;
        let family = &self.families[request.family as usize];
        let ask = |holder, action| {
            (source.ask)(&request.for_source(holder, action)).map_err(Refusal::Failed)
        };
        if family.lock().still_blocks(waiting) {
            return Err(Refusal::Conflict);
        }
        let admitted = family.lock().admit(request, waiting);
        let refusal = match admitted {
            Err(refusal) => refusal,
            Ok(()) => {
                // Pay first, so that the source is never left with a lock that the table cannot take.
                let Some((_, holder)) = family.lock().prepare(request)? else { return Ok(()) };
                match ask(holder, request.kind.map_or(LockAction::Unlock, LockAction::Take))? {
                    None => return family.lock().change(request, &mut woken),
                    Some(_) => Refusal::OutsideConflict,
                }
            }
        };
        let lost = family.lock().lose_flock(request, &mut woken);
        lost.map(|holder| ask(holder, LockAction::Unlock)).transpose()?;
        Err(refusal)
    }

    /// `F_GETLK`.
    pub(crate) fn test(
        &self,
        request: &Request,
        source: Option<Source>,
    ) -> Result<Option<HeldLock>> {
        let Some(wanted) = request.wanted() else { return Ok(None) };
        let _turn = source.map(|source| self.take_turn(request, source)).transpose()?;
        let locks = self.families[request.family as usize].lock();
        if let Some(Lock { owner, kind, start, end }) = locks.conflict(&wanted) {
            let (end, process_id) = ((end < END).then_some(end), locks.holders[&owner].process_id);
            let owner = Some(match owner {
                Owner::Process(_) => LockOwner::Process,
                Owner::File(_) => LockOwner::OpenFile,
                Owner::Client(id) => LockOwner::Client { id, process_id: process_id.unwrap_or(0) },
            });
            return Ok(Some(HeldLock { kind, start, end, owner, process_id }));
        }
        let holder = locks.holders.get(&request.owner).map_or(0, |holder| holder.id);
        drop(locks);
        let test = request.for_source(holder, LockAction::Test(wanted.kind));
        source.map_or(Ok(None), |source| (source.ask)(&test))
    }

    /// Takes a wait that has ended in any way out of the waiters.
    pub(crate) fn stop_waiting(&self, family: Family, id: u64) {
        self.families[family as usize].lock().waiters.retain(|waiter| waiter.id != id);
    }

    /// Ends the POSIX locks of a process or client that has closed a descriptor.
    pub(crate) fn descriptor_closed(&self, process: Owner, source: Option<Source>) {
        self.close(Family::Ranges, source, |locks| {
            locks.holders.contains_key(&process).then_some(process)
        });
    }

    /// Ends the locks of every owner that last locked through `file`.
    pub(crate) fn file_released(&self, file: u64, source: Option<Source>) {
        let own = (file, Owner::Process(0))..=(file, Owner::Client(u64::MAX));
        for family in [Family::Flock, Family::Ranges] {
            let next = |locks: &Locks| Some(locks.by_file.range(own.clone()).next()?.1);
            while self.close(family, source, next) {}
        }
    }

    /// Removes the holder that `pick` gives. False if there is none.
    fn close(
        &self,
        family: Family,
        source: Option<Source>,
        pick: impl Fn(&Locks) -> Option<Owner>,
    ) -> bool {
        let mut woken = Woken::default();
        let _turn = source.map(|_| self.turn.lock());
        let mut locks = self.families[family as usize].lock();
        let Some(owner) = pick(&locks) else { return false };
        let holder = locks.holders[&owner].id;
        locks.remove_holder(owner, &mut woken);
        drop(locks);
        let range = (family == Family::Ranges).then_some(0..END);
        // A close has nobody to report to, and the holder is gone whatever the source says.
        let _ = source
            .map(|source| (source.ask)(&LockRequest { holder, range, action: LockAction::Close }));
        true
    }
}

impl Extension for LockTable {}
