//! A gate counts the calls that are inside a filesystem. A forced unmount closes it, which interrupts
//! their waits, and then waits for them to leave. Each mount has one. So does each back end, for the
//! calls that come through no open mount, and its shutdown closes that one.

use super::count::Count;
use super::critical::{Critical, Length};
use super::wait::{Interrupt, Wait, Wakeup, wake_all};

/// A count of the calls in progress, which can be closed to new ones.
pub(crate) struct Gate {
    /// One more than the number of calls inside. The extra reference is the anchor that lets it spread.
    inside: Count,
    closed: Interrupt,
}

/// A guard that counts one call as inside a [`Gate`] until it is dropped.
pub(crate) struct Pass<'a, L: Copy + Into<Length> = Length> {
    gate: &'a Gate,
    _section: Critical<L>,
}

impl Gate {
    pub(crate) fn new() -> Gate {
        Gate::for_calls(Length::Long)
    }

    /// A call that is always short waits only for others like it, so as on Linux no signal interrupts it.
    pub(crate) fn for_calls(length: Length) -> Gate {
        Gate { inside: Count::anchored(), closed: Interrupt::new(length == Length::Long) }
    }

    /// `None` once the gate is closed. `length` says whether the call may block.
    #[inline(always)]
    pub(crate) fn enter<L: Copy + Into<Length>>(&self, length: L) -> Option<Pass<'_, L>> {
        let section = Critical::enter(length);
        // The fold in `close` updates the same word or cell as this does, so either it counts
        // this caller, or this caller sees that the gate is closed.
        let pass = self.inside.try_acquire().then(|| Pass { gate: self, _section: section })?;
        (!self.is_closed()).then_some(pass)
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.closed.is_raised()
    }

    /// The interrupt that closing the gate raises. Only a call that is inside, or that has already found
    /// the gate closed, may wait on it: `close` wakes nobody if the gate is empty.
    #[inline(always)]
    pub(crate) fn interrupt(&self) -> &Interrupt {
        &self.closed
    }

    /// Lets nobody else in, and interrupts the calls that are inside.
    pub(crate) fn close(&self) {
        self.closed.raise();
        self.inside.fold();
        if !self.inside.is_sole() {
            self.closed.wake_waiters(Wakeup::Interrupted);
        }
    }

    /// Waits for the calls inside a closed gate to leave.
    pub(crate) fn drain(&self) {
        while !self.inside.is_sole() {
            let wait = Wait { object: self, interrupt: None, is_starving: false };
            wait.sleep((), || !self.inside.is_sole());
        }
    }
}

impl<L: Copy + Into<Length>> Drop for Pass<'_, L> {
    #[inline]
    fn drop(&mut self) {
        self.gate.inside.release();
        // As in `enter`: either the fold has counted this release, or this sees the gate closed.
        if self.gate.is_closed() {
            wake_all(self.gate);
        }
    }
}
