//! The threads that wait for locks, one for each waiting program.
//!
//! A thread that serves requests must never wait for a lock, since the request that ends the lock
//! may need that thread.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::sync_channel;
use std::thread;

use fuser::{Errno, ReplyEmpty, RequestId};
use lightfoot::Interrupt;
use parking_lot::{Condvar, Mutex};

/// The most programs that can wait at once. Further ones get ENOLCK.
const MAX_WAITERS: usize = 1024;

#[derive(Default)]
pub(crate) struct Waiters {
    state: Mutex<State>,
    has_emptied: Condvar,
}

#[derive(Default)]
struct State {
    waiting: HashMap<RequestId, Waiter>,
    is_stopped: bool,
}

struct Waiter {
    interrupt: Interrupt,
    /// The kernel has asked for the wait to end, because the program has a signal.
    is_signalled: bool,
}

/// A request's entry in the table. Dropping it removes the entry.
struct Registration(Arc<Waiters>, RequestId);

impl Drop for Registration {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.waiting.remove(&self.1);
        if state.waiting.is_empty() {
            self.0.has_emptied.notify_all();
        }
    }
}

impl Waiters {
    /// Runs `wait` on a new thread, which then replies with its outcome.
    pub(crate) fn start(
        self: &Arc<Self>,
        id: RequestId,
        reply: ReplyEmpty,
        wait: impl FnOnce() -> Result<(), Errno> + Send + 'static,
    ) {
        let (registration, interrupt) = match self.register(id) {
            Ok(registered) => registered,
            Err(errno) => return reply.error(errno),
        };
        // A failed `spawn` drops its closure, so the reply is handed over only afterwards.
        let (sender, receiver) = sync_channel::<ReplyEmpty>(1);
        let work = move || {
            let outcome = interrupt.scope(wait);
            let Ok(reply) = receiver.recv() else { return };
            match outcome {
                Ok(()) => reply.ok(),
                Err(errno) => reply.error(registration.0.errno_for_program(id, errno)),
            }
            drop(registration);
        };
        match thread::Builder::new().name("lightfoot-lock".into()).spawn(work) {
            Ok(_) => drop(sender.send(reply)),
            Err(_) => reply.error(Errno::ENOLCK),
        }
    }

    fn register(self: &Arc<Self>, id: RequestId) -> Result<(Registration, Interrupt), Errno> {
        let mut state = self.state.lock();
        if state.is_stopped {
            return Err(Errno::ENOTCONN);
        } else if state.waiting.len() >= MAX_WAITERS {
            return Err(Errno::ENOLCK);
        }
        let interrupt = Interrupt::new();
        state.waiting.insert(id, Waiter { interrupt: interrupt.clone(), is_signalled: false });
        Ok((Registration(Arc::clone(self), id), interrupt))
    }

    /// The kernel takes EINTR to mean that the program has a signal. If it has none, the program
    /// gets the kernel's internal ERESTARTSYS as its errno.
    fn errno_for_program(&self, id: RequestId, errno: Errno) -> Errno {
        let is_signalled = self.state.lock().waiting[&id].is_signalled;
        if errno == Errno::EINTR && !is_signalled { Errno::ENOTCONN } else { errno }
    }

    /// Ends the wait of a request with EINTR, if it is waiting.
    pub(crate) fn interrupt(&self, id: RequestId) {
        if let Some(waiter) = self.state.lock().waiting.get_mut(&id) {
            waiter.is_signalled = true;
            waiter.interrupt.raise();
        }
    }

    /// Ends every wait, and returns once all have let go of their files.
    pub(crate) fn stop(&self) {
        let mut state = self.state.lock();
        state.is_stopped = true;
        state.waiting.values().for_each(|waiter| waiter.interrupt.raise());
        self.has_emptied.wait_while(&mut state, |state| !state.waiting.is_empty());
    }
}
