//! Running a call until it sleeps, with no guess at how long that takes.

use std::sync::mpsc::{Receiver, TryRecvError, channel};
use std::thread;
use std::time::{Duration, Instant};

use lightfoot::Interrupt;

use crate::scene::PATIENCE;

/// A call that is asleep on its own thread.
pub struct Blocked<T> {
    interrupt: Interrupt,
    result: Receiver<T>,
}

/// Starts `call`, and returns once it waits for a lock, a pipe, a stream or an event.
#[track_caller]
pub fn block<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> Blocked<T> {
    let (interrupt, (done, result)) = (Interrupt::new(), channel());
    let own = interrupt.clone();
    thread::spawn(move || done.send(own.scope(call)));
    let blocked = Blocked { interrupt, result };
    blocked.assert_asleep();
    blocked
}

impl<T> Blocked<T> {
    /// If it has been woken, this waits for it to go back to sleep.
    #[track_caller]
    pub fn assert_asleep(&self) {
        let deadline = Instant::now() + PATIENCE;
        while self.interrupt.blocked().is_none() {
            assert!(matches!(self.result.try_recv(), Err(TryRecvError::Empty)), "the call ended");
            assert!(Instant::now() < deadline, "the call neither slept nor ended");
            thread::sleep(Duration::from_micros(100));
        }
    }

    #[track_caller]
    pub fn finish(self) -> T {
        self.result.recv_timeout(PATIENCE).expect("the call hung or panicked")
    }

    #[track_caller]
    pub fn interrupt(self) -> T {
        self.interrupt.raise();
        self.finish()
    }
}
