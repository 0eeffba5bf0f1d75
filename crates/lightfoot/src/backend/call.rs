//! The context that each back-end method is given.

use std::fmt;
use std::num::NonZeroU64;
use std::task::{Poll, Waker};

use super::Credentials;
use crate::sync::{Gate, Signal, block_on};

use crate::types::{Errno, Error, Result};

/// The task behind a call, as far as back ends and open files need to know it.
#[derive(PartialEq)]
pub(crate) struct Caller {
    pub(crate) credentials: Credentials,
    pub(crate) task: u32,
    pub(crate) process: u32,
    /// Tells the process from those that had its id before, and from those of unrelated tasks.
    pub(crate) process_serial: NonZeroU64,
    /// The id of its innermost [confinement](super::Confinement), or 0 if it has none.
    pub(crate) confinement: u64,
}

impl Caller {
    pub(crate) fn is_confined(&self) -> bool {
        self.confinement != 0
    }
}

impl Clone for Caller {
    #[inline(always)]
    fn clone(&self) -> Caller {
        Caller { credentials: self.credentials.clone(), ..*self }
    }
}

/// For an error that its caller will not see, as when a write has made progress before it. If it is EINTR, the
/// interrupt is left pending for the thread's next wait.
#[cold]
pub(crate) fn hide_error(error: impl Into<Error>) {
    if error.into() == Errno::EINTR {
        Signal::current().inspect(|signal| signal.send());
    }
}

/// The context of one call into a back end.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub(crate) caller: &'a Caller,
    pub(crate) gate: &'a Gate,
    pub(crate) fresh: bool,
    pub(crate) by_name: bool,
}

impl Call<'_> {
    /// Who is calling; for I/O, whoever opened the file.
    pub fn credentials(&self) -> &Credentials {
        &self.caller.credentials
    }

    /// The calling task's [id](crate::Task::id).
    pub fn task_id(&self) -> u32 {
        self.caller.task
    }

    /// The calling task's [process id](crate::Task::process_id).
    pub fn process_id(&self) -> u32 {
        self.caller.process
    }

    /// Whether the mount has been unmounted by force. A method that waits should ask whenever it is
    /// [woken](super::Backend::wake), and then give up with EIO.
    pub fn is_aborted(&self) -> bool {
        self.gate.is_closed()
    }

    /// Whether a method that waits should give up. It is EIO after a forced unmount, and EINTR, once, if the
    /// calling thread was [interrupted](crate::Interrupt). Call it only if the error will be returned.
    pub fn check_interrupt(&self) -> Result<()> {
        if self.is_aborted() || Signal::current().is_some_and(|signal| signal.take()) {
            return Err(self.interruption().into());
        }
        Ok(())
    }

    /// Whether the calling thread was [interrupted](crate::Interrupt). Unlike [`Call::check_interrupt`] it leaves
    /// the interrupt pending, so a method may stop waiting and still succeed, as with a short write.
    pub fn is_interrupted(&self) -> bool {
        Signal::current().is_some_and(|signal| signal.is_pending())
    }

    /// Blocks until `poll` is ready, or fails as [`Call::check_interrupt`] does. `poll` is called again whenever
    /// the waker that it was given is woken, and sometimes for no reason.
    pub fn wait<T>(&self, mut poll: impl FnMut(&Waker) -> Poll<T>) -> Result<T> {
        let outcome = block_on(None, |waker| match self.is_aborted() {
            true => Poll::Ready(None),
            false => poll(waker).map(Some),
        });
        Ok(outcome.ok().flatten().flatten().ok_or_else(|| self.interruption())?)
    }

    /// The error of a wait that was ended early.
    #[cold]
    pub(crate) fn interruption(&self) -> Errno {
        if self.is_aborted() { Errno::EIO } else { Errno::EINTR }
    }

    /// Whether the caller named the node by a path, as opposed to holding it. If that name has come
    /// to lead elsewhere, ESTALE makes the core walk the path again.
    pub fn is_by_name(&self) -> bool {
        self.by_name
    }

    /// Whether the core is disregarding leases for this lookup. A back end with a cache of its
    /// own should then go past it.
    pub fn wants_fresh(&self) -> bool {
        self.fresh
    }
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("task", &self.task_id())
            .field("credentials", self.credentials())
            .finish_non_exhaustive()
    }
}
