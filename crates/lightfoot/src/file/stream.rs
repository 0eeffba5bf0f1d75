//! A file that a [`Stream`] serves.
//!
//! A stream may block indefinitely, so its calls make no [`ActiveCall`](crate::names::ActiveCall), which a
//! forced unmount would wait for.

use std::sync::Arc;
use std::task::{Poll, Waker};

use super::OpenFile;
use crate::backend::{Call, Caller, Stream, refuses_to_wait};
use crate::mount::Place;
use crate::names::Entry;
use crate::node::{Extension, Node};
use crate::sync::{SpinLock, Wakers};
use crate::types::{Errno, OpenFlags, Readiness, Result, Whence};

/// The stream keeps its own position, if it has one.
pub(crate) struct StreamFile(pub(crate) Arc<dyn Stream>);

/// Those who have polled a device's stream. The stream has their wakers too, but knows nothing of unmounts.
#[derive(Default)]
struct Pollers(SpinLock<Wakers>);

impl Extension for Pollers {
    fn stands_alone(&self) -> bool {
        true
    }

    fn wake_all(&self) {
        let woken = self.0.lock().take();
        drop(woken);
    }
}

impl StreamFile {
    /// Runs `transfer`. If that is EAGAIN, waits until the stream is ready as `wanted` says, and runs it again.
    fn waiting(
        &self,
        file: &OpenFile,
        user: &Caller,
        wanted: Readiness,
        mut transfer: impl FnMut(&Call) -> Result<usize>,
    ) -> Result<usize> {
        let call = file.place.mount.call(user)?;
        let is_again =
            |result: &Result<usize>| result.as_ref().is_err_and(|error| *error == Errno::EAGAIN);
        let first = transfer(&call);
        if !is_again(&first) || file.flags().contains(OpenFlags::NONBLOCK) || refuses_to_wait() {
            return first;
        }
        call.wait(|waker| {
            let Some(ready) = self.0.poll(&call, Some(waker)) else {
                return Poll::Ready(first.clone());
            };
            if !ready.intersects(wanted | Readiness::ERROR | Readiness::HANG_UP) {
                return Poll::Pending;
            }
            match transfer(&call) {
                // Another thread was faster. This one polls again at once, and so cannot be left without a waker.
                result if is_again(&result) => {
                    call.check_interrupt()?;
                    waker.wake_by_ref();
                    Poll::Pending
                }
                result => Poll::Ready(result),
            }
        })?
    }

    pub(crate) fn read(
        &self,
        file: &OpenFile,
        user: &Caller,
        buffer: &mut [u8],
        offset: Option<u64>,
    ) -> Result<usize> {
        let count = self
            .waiting(file, user, Readiness::READABLE, |call| self.0.read(call, buffer, offset))?;
        Ok(count.min(buffer.len()))
    }

    pub(crate) fn write(
        &self,
        file: &OpenFile,
        user: &Caller,
        data: &[u8],
        offset: Option<u64>,
    ) -> Result<usize> {
        let count =
            self.waiting(file, user, Readiness::WRITABLE, |call| self.0.write(call, data, offset))?;
        Ok(count.min(data.len()))
    }

    pub(crate) fn seek(
        &self,
        place: &Place,
        user: &Caller,
        distance: i64,
        whence: Whence,
    ) -> Result<u64> {
        self.0.seek(&place.mount.call(user)?, distance, whence)
    }

    pub(crate) fn poll(
        &self,
        place: &Place,
        user: &Caller,
        waker: Option<&Waker>,
    ) -> Option<Readiness> {
        if let Some(waker) = waker.filter(|_| !place.sb().protocol.is_anonymous()) {
            let pollers = Node::extend(Entry::held_node(place.entry.held()), Pollers::default);
            let woken = pollers.0.lock().add(waker);
            drop(woken);
        }
        self.0.poll(&place.mount.call(user).ok()?, waker)
    }

    pub(crate) fn ioctl(
        &self,
        place: &Place,
        user: &Caller,
        request: u32,
        argument: &mut [u8],
    ) -> Result<u32> {
        self.0.ioctl(&place.mount.call(user)?, request, argument)
    }
}
