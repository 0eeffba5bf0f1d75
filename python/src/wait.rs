//! Letting other threads and signal handlers run while a call waits.

use std::thread;
use std::time::Duration;

use lightfoot::Interrupt;
use pyo3::prelude::*;

/// How often the main thread looks for signals while it waits.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(20);

/// How long a call may wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    Never,
    /// For a disk. It releases the GIL.
    Briefly,
    /// For a server, a lock or a pipe. It also ends if a signal's handler raises.
    Indefinitely,
}

impl Wait {
    #[inline]
    pub fn run<T: Send>(self, py: Python, call: impl FnOnce() -> T + Send) -> PyResult<T> {
        match self {
            Wait::Never => Ok(call()),
            Wait::Indefinitely if is_main_thread() => answering_signals(py, call),
            _ => Ok(py.detach(call)),
        }
    }
}

/// Only that thread runs Python's handlers.
fn is_main_thread() -> bool {
    rustix::thread::gettid() == rustix::process::getpid()
}

/// Makes the call on another thread, since a handler must not run on one that is inside lightfoot. If the handler
/// returns, the call goes on.
#[cold]
fn answering_signals<T: Send>(py: Python, call: impl FnOnce() -> T + Send) -> PyResult<T> {
    let (interrupt, (sender, mut receiver)) = (&Interrupt::new(), std::sync::mpsc::channel());
    thread::scope(|scope| {
        let worker = thread::Builder::new()
            .spawn_scoped(scope, move || drop(sender.send(interrupt.scope(call))))?;
        let mut raised = Ok(());
        loop {
            let receiver = &mut receiver;
            match py.detach(move || receiver.recv_timeout(SIGNAL_INTERVAL)) {
                Ok(result) => return raised.map(|()| result),
                Err(std::sync::mpsc::RecvTimeoutError::Timeout) => {}
                Err(_) => {
                    std::panic::resume_unwind(worker.join().expect_err("it has sent nothing"))
                }
            }
            raised = raised.and_then(|()| py.check_signals());
            // Again each time, in case the call has taken an interrupt and gone on to wait for something else.
            if raised.is_err() {
                interrupt.raise();
            }
        }
    })
}
