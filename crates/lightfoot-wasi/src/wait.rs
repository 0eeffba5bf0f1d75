//! Calls that may have to wait, for a server or for the other side of a pipe.
//!
//! In an async store each call is first made on the executor's thread, under [`without_waiting`]. Most end there. One
//! that fails with EAGAIN has changed nothing, and *hops*: it is made again on a thread that may block.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use lightfoot::{Errno, Interrupt, Result, without_waiting};
use wasmtime_wasi::runtime::spawn_blocking;

use crate::descriptor::Descriptor;

/// The most bytes of one argument that are copied for a hop. A longer path is too long even so, and a longer read or
/// write is a short one.
pub(crate) const MAX_HOP: usize = 1 << 20;

/// How a call waits.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    /// On the guest's thread.
    Blocking,
    /// As a future.
    Yielding,
}

pub(crate) type Pending<R> = Pin<Box<dyn Future<Output = R> + Send>>;

/// A call that borrows nothing from the guest any more.
pub(crate) enum Started<R> {
    Done(Result<R>),
    Hopped(Pending<Result<R>>),
}

impl<R> Started<R> {
    #[inline(always)]
    pub(crate) async fn finish(self) -> Result<R> {
        match self {
            Started::Done(result) => result,
            Started::Hopped(pending) => pending.await,
        }
    }
}

impl Mode {
    /// Starts `call`, whose arguments `bytes` lie in the guest's memory.
    #[inline(always)]
    pub(crate) fn start<const N: usize, R: Send + 'static>(
        self,
        this: &Arc<Descriptor>,
        bytes: [&[u8]; N],
        call: impl Fn(&Descriptor, [&[u8]; N]) -> Result<R> + Send + 'static,
    ) -> Started<R> {
        let result = match self {
            Mode::Blocking => call(this, bytes),
            Mode::Yielding => without_waiting(|| call(this, bytes)),
        };
        if self == Mode::Yielding && result.as_ref().is_err_and(|error| *error == Errno::EAGAIN) {
            std::hint::cold_path();
            let bytes = bytes.map(|bytes| bytes[..bytes.len().min(MAX_HOP)].to_vec());
            let this = Arc::clone(this);
            return Started::Hopped(hop(move || {
                this.guest.report(call(&this, bytes.each_ref().map(Vec::as_slice)))
            }));
        }
        Started::Done(this.guest.report(result))
    }

    /// Whether every call on the open file itself has to hop.
    #[inline]
    pub(crate) fn hops(self, this: &Descriptor) -> bool {
        self == Mode::Yielding && this.file.is_remote()
    }

    /// Gives up a reference. The last one closes the file, which may have to send what has been written.
    #[inline]
    pub(crate) fn close(self, this: Arc<Descriptor>) -> Started<()> {
        match Arc::into_inner(this) {
            // A close is not interrupted, since that would lose data.
            Some(this) if self.hops(&this) => {
                Started::Hopped(Box::pin(spawn_blocking(move || this.file.close())))
            }
            this => Started::Done(this.map_or(Ok(()), |this| this.file.close())),
        }
    }
}

struct RaiseOnDrop(Interrupt);

impl Drop for RaiseOnDrop {
    fn drop(&mut self) {
        self.0.raise();
    }
}

/// Runs `work` on a thread that may block. Dropping the future interrupts its wait, and so frees that thread.
pub(crate) fn hop<R: Send + 'static>(work: impl FnOnce() -> R + Send + 'static) -> Pending<R> {
    let interrupt = Interrupt::new();
    let raise = RaiseOnDrop(interrupt.clone());
    let thread = spawn_blocking(move || interrupt.scope(work));
    Box::pin(async move {
        let _raise = raise;
        thread.await
    })
}

/// The output of a future that was made for [`Mode::Blocking`], and so is ready when it is first polled.
#[inline(always)]
pub(crate) fn at_once<F: Future>(future: F) -> F::Output {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => unreachable!("a call that blocks never yields"),
    }
}
