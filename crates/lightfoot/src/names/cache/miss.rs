//! Asking a back end about a name. Misses run in parallel, with no directory lock; threads that
//! miss one name wait for the first, and then look in the cache again.

use super::Cache;
use super::complete::Completion;
use super::flight::Purpose;
use crate::backend::Call;
use crate::names::listing::is_valid_name;
use crate::names::table_lock::{DirName, TableLock};
use crate::names::target::CallTarget;
use crate::names::{ActiveCall, Child, DirLock, Entry, Name};
use crate::node::{Adopted, Answer, NodeArg};
use crate::sync::{Guard, Ref, Shared, pin};
use crate::testing::{Stall, stall};
use crate::types::{Deadline, Errno, Error, Result};

/// After this many answers that were overtaken, a lookup locks the directory.
const UNLOCKED_TRIES: usize = 3;

/// How a try at a lookup ended.
pub(super) enum Outcome {
    Done(Option<Child>),
    Again,
}

impl Outcome {
    /// The outcome of finding `entry`, which may record an absent name.
    pub(super) fn of(entry: Ref<'_, Entry>, is_current: bool) -> Outcome {
        entry.mark_used();
        if entry.is_absent() {
            return Outcome::Done(None);
        }
        entry
            .try_share()
            .map_or(Outcome::Again, |entry| Outcome::Done(Some(Child { entry, is_current })))
    }
}

impl Entry {
    /// Whether the lease on this name holds.
    #[inline]
    pub(crate) fn is_leased(&self, guard: &Guard) -> bool {
        let (deadline, tokens) = self.terms(guard);
        !deadline.has_passed() && tokens.is_none_or(|tokens| tokens.hold())
    }
}

impl Cache {
    pub(in crate::names) fn lookup(
        &self,
        op: &ActiveCall,
        dir: &Shared<Entry>,
        name: &Name,
        fresh: bool,
    ) -> Result<Option<Child>> {
        for _ in 0..UNLOCKED_TRIES {
            if let Outcome::Done(child) =
                self.try_lookup(op, DirName { dir: dir.held(), name }, fresh, false)?
            {
                return Ok(child);
            }
        }
        self.lookup_locked(&op.lock(dir)?, op, name, fresh)
    }

    /// A lookup with the directory locked, so that no change can overtake it. It waits for no other flight.
    pub(in crate::names) fn lookup_locked(
        &self,
        lock: &DirLock,
        op: &ActiveCall,
        name: &Name,
        fresh: bool,
    ) -> Result<Option<Child>> {
        match self.try_lookup(op, DirName { dir: lock.dir.held(), name }, fresh, true)? {
            Outcome::Done(child) => Ok(child),
            // The answer is a directory that is cached under another name, and it cannot be moved here
            // under this lock. ESTALE makes the call walk again, and a walk moves it before locking
            // anything.
            Outcome::Again => Err(Errno::ESTALE.into()),
        }
    }

    fn try_lookup(
        &self,
        op: &ActiveCall,
        at: DirName,
        fresh: bool,
        is_locked: bool,
    ) -> Result<Outcome> {
        let (dir, hash) = (at.dir.peek(), at.name.hash);
        let shard = self.shard(dir);
        let mut flights = shard.lock();
        let guard = pin();
        let known = dir.get().child(at.name, &guard);
        if let Some(entry) = known
            && !fresh
            && entry.is_leased(&guard)
        {
            return Ok(Outcome::of(entry, false));
        }
        // If the last answer had no lease, the next is unlikely to have one, and waiting for another
        // thread's lookup would gain nothing.
        let is_shareable = !fresh && known.is_none_or(|known| known.deadline() != Deadline::PAST);
        drop(guard);

        let ahead = flights.find(dir, Purpose::Change(hash));
        let ahead =
            ahead.or_else(|| flights.find(dir, Purpose::Lookup(hash)).filter(|_| is_shareable));
        if let Some(serial) = ahead.filter(|_| !is_locked).map(|flight| flight.serial) {
            shard.wait(flights, serial, &op.call)?;
            return Ok(Outcome::Again);
        }
        let flight_guard = shard.begin_flight(&mut flights, dir, Purpose::Lookup(hash));
        drop(flights);

        let call = Call { fresh, ..op.call };
        let (answer, spelling) =
            op.driver.lookup(&call, CallTarget::new(op, at.dir).arg(), at.name.bytes)?;
        let spelled = spelling.as_deref().map(|spelling| op.name(spelling));
        if spelled.is_some_and(|spelled| spelled.hash != hash || !is_valid_name(spelled.bytes)) {
            return Err(Error::with_reason(Errno::EIO, "a lookup has found another name"));
        }
        let (at, is_spelled) =
            (DirName { name: spelled.as_ref().unwrap_or(at.name), ..at }, spelled.is_some());
        stall(Stall::BeforeLanding);
        let outcome = Completion { cache: self, op, at, is_spelled, flight_guard: &flight_guard }
            .complete(answer, is_locked);
        drop(flight_guard);
        self.trim(op.sb);
        // A directory may seem to contain itself only because what is cached above it is stale.
        outcome.map_err(
            |error| if error == Errno::ELOOP && !fresh { Errno::ESTALE.into() } else { error },
        )
    }

    /// Runs `list`, and caches the nodes that it finds along with their names.
    pub(in crate::names) fn fill(
        &self,
        op: &ActiveCall,
        dir: &Shared<Entry>,
        list: impl FnOnce(NodeArg) -> Result<Vec<(Vec<u8>, Adopted)>>,
    ) -> Result<()> {
        let shard = self.shard(dir.peek());
        let flight_guard = shard.begin_flight(&mut shard.lock(), dir.peek(), Purpose::Listing);
        for (name, found) in list(op.target(dir).arg())? {
            if !is_valid_name(&name) {
                continue;
            }
            let name = Name::new(&name, &op.sb.keys);
            let at = DirName { dir: dir.held(), name: &name };
            let tables = TableLock::cached(op.sb, self, [dir.peek(); 2]);
            // Whatever else the cache knows of the name may be newer than the listing.
            let is_news = flight_guard.flight(tables.flights()).is_live()
                && !dir.is_removed()
                && tables.flights().find(dir.peek(), Purpose::Change(name.hash)).is_none()
                && dir.child(&name, &pin()).is_none_or(|known| known.leads_to(Some(&found.node)));
            if is_news {
                Completion { cache: self, op, at, is_spelled: true, flight_guard: &flight_guard }
                    .enter(tables, Answer::Found(found));
            } else {
                drop(tables);
            }
        }
        drop(flight_guard);
        self.trim(op.sb);
        Ok(())
    }
}
