//! A call that may block. It runs on a thread of its own, so that the script can go on.

use std::io;
use std::thread::{self, JoinHandle};

use lightfoot::{File, Interrupt, Result};

use super::result::Value;

/// What a call comes to.
pub enum Outcome {
    Value(Result<Value>),
    /// An open has ended, and its handle is still to be given the file, or closed.
    Opened {
        handle: String,
        file: Result<File>,
    },
}

pub type Job = Box<dyn FnOnce() -> Outcome + Send>;

/// A call that has been made, or one that is still to be made because it may block.
pub enum Step {
    Done(Outcome),
    MayBlock(Job),
}

impl Step {
    pub fn new(may_block: bool, call: impl FnOnce() -> Result<Value> + Send + 'static) -> Self {
        let job = || Outcome::Value(call());
        if may_block { Self::MayBlock(Box::new(job)) } else { Self::Done(job()) }
    }
}

impl From<Value> for Step {
    fn from(value: Value) -> Self {
        Self::Done(Outcome::Value(Ok(value)))
    }
}

pub struct BlockingCall {
    interrupt: Interrupt,
    /// `None` once the outcome has been taken.
    thread: Option<JoinHandle<Outcome>>,
}

impl BlockingCall {
    pub fn start(job: Job) -> io::Result<Self> {
        let interrupt = Interrupt::new();
        let inner = interrupt.clone();
        let thread = thread::Builder::new().spawn(move || inner.scope(job))?;
        Ok(Self { interrupt, thread: Some(thread) })
    }

    /// `None` unless the call is asleep. The number stays the same only if it does not wake.
    pub fn sleep(&self) -> Option<u64> {
        self.interrupt.blocked()
    }

    pub fn interrupt(&self) {
        self.interrupt.raise();
    }

    pub fn take_outcome(&mut self) -> Option<Outcome> {
        let thread = self.thread.take_if(|thread| thread.is_finished())?;
        Some(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    }
}

impl Drop for BlockingCall {
    /// The call holds files, and a disk image is written back only when those are closed.
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take() {
            self.interrupt();
            let _ = thread.join();
        }
    }
}
