//! The credentials with which a call is sent, and the condition that ends the wait for its reply: a
//! forced unmount, an interrupt, or a deadline.

use crate::lock::{FairGuard, FairMutex};
use std::time::{Duration, Instant};

use lightfoot::backend::Call;
use lightfoot::{Credentials, Errno, Error, Result};

/// How often a wait checks whether to give up. An interrupt wakes none of this crate's waits.
pub const POLL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub who: &'a Credentials,
    until: Until<'a>,
}

#[derive(Clone, Copy)]
enum Until<'a> {
    /// Until the call is aborted or interrupted.
    Interrupted(&'a Call<'a>),
    Aborted(&'a Call<'a>),
    Deadline(Instant),
}

impl<'a> Caller<'a> {
    pub fn of(call: &'a Call<'a>) -> Caller<'a> {
        Caller { who: call.credentials(), until: Until::Interrupted(call) }
    }

    /// A caller with a deadline, for calls that are not part of an operation that an unmount can
    /// abort.
    pub fn within(who: &'a Credentials, span: Duration) -> Caller<'a> {
        Caller { who, until: Until::Deadline(Instant::now() + span) }
    }

    /// A caller with in effect no deadline. Its waits end when the connection is closed.
    pub fn patient(who: &'a Credentials) -> Caller<'a> {
        Caller::within(who, Duration::from_secs(365 * 86_400))
    }

    pub fn acting_as<'b>(self, who: &'b Credentials) -> Caller<'b>
    where
        'a: 'b,
    {
        Caller { who, until: self.until }
    }

    /// The same caller, for steps that must not be left half done.
    pub fn uninterruptible(self) -> Caller<'a> {
        match self.until {
            Until::Interrupted(call) => Caller { until: Until::Aborted(call), ..self },
            _ => self,
        }
    }

    /// The latest time at which a wait has to [check](Caller::check) again without being woken.
    pub fn next_check(&self) -> Option<Instant> {
        match self.until {
            Until::Interrupted(_) => Some(Instant::now() + POLL),
            Until::Deadline(deadline) => Some(deadline),
            Until::Aborted(_) => None,
        }
    }

    /// Whether `error` means only that this caller has stopped waiting.
    pub fn gave_up(&self, error: &Error) -> bool {
        *error == Errno::EINTR || self.uninterruptible().check().is_err()
    }

    /// Fails once the operation has been aborted or interrupted, or the deadline has passed. An interrupt
    /// stays pending, since the operation may yet succeed.
    pub fn check(&self) -> Result<()> {
        match self.until {
            Until::Interrupted(call) | Until::Aborted(call) if call.is_aborted() => {
                Err(Errno::EIO.into())
            }
            Until::Interrupted(call) if call.is_interrupted() => Err(Errno::EINTR.into()),
            Until::Deadline(deadline) if Instant::now() >= deadline => {
                Err(Error::with_reason(Errno::EIO, "the NFS server does not answer"))
            }
            _ => Ok(()),
        }
    }

    /// Takes a lock that is held during calls to the server, unless this caller gives up first. The
    /// holder may have come through another mount, and keep waiting after this caller's mount is
    /// unmounted by force.
    pub fn lock<'m, T>(&self, mutex: &'m FairMutex<T>) -> Result<FairGuard<'m, T>> {
        mutex.lock_checking(POLL, || self.check())
    }
}

/// Whether the server denied access, so that the call might succeed with other credentials.
pub fn is_access_denied(error: &Error) -> bool {
    matches!(error.errno(), Errno::EACCES | Errno::EPERM)
}
