//! Pipes and FIFOs. Either is an extension of a node, and has data only while one of its ends is open.
//!
//! Nothing here blocks. A step that cannot go on returns [`Poll::Pending`], and notes the waker if it was
//! given one. `ops::pipe` does the waiting.

mod buffer;

use std::num::NonZeroU64;
use std::sync::Arc;
use std::task::{Poll, Waker};

use buffer::{Buffer, PAGE};

use crate::mount::{Budget, Charge, Resource};
use crate::node::Extension;
use crate::sync::{SpinLock, Wakers, Woken};
use crate::types::{Errno, Error, OpenFlags, Readiness, Result};

const USUAL_PAGES: usize = 16;
/// Linux's `fs.pipe-max-size`, which only privilege lifts.
const MAX_UNPRIVILEGED: usize = 1 << 20;

/// Linux's `pipe_inode_info`.
#[derive(Default)]
pub(crate) struct Pipe(SpinLock<State>);

#[derive(Default)]
struct State {
    buffer: Buffer,
    readers: Side,
    writers: Side,
    /// Pays for the capacity. `None` while no end is open.
    charge: Option<Charge>,
}

/// The ends that read, or those that write.
#[derive(Default)]
struct Side {
    open: usize,
    /// How many were ever opened. An open that waits for the other side waits for this to change, so that
    /// it does not miss a partner that has already closed again.
    ever_opened: u64,
    /// Those on this side who wait for the other.
    waiting: Wakers,
}

/// One open file's hold on a pipe.
pub(crate) struct PipeEnd {
    pipe: Arc<Pipe>,
    reads: bool,
    writes: bool,
    /// If nobody had the other side open when this was opened, that side's [`Side::next_open`] then. It is one
    /// word, so that a pipe makes no other open file larger.
    awaits: Option<NonZeroU64>,
}

impl Side {
    /// The number that the side's next open will have.
    fn next_open(&self) -> NonZeroU64 {
        NonZeroU64::MIN.saturating_add(self.ever_opened)
    }
}

impl State {
    fn wake_both(&mut self) -> Woken {
        let mut woken = self.readers.waiting.take();
        woken.append(self.writers.waiting.take());
        woken
    }
}

impl Extension for Pipe {
    fn wake_all(&self) {
        let woken = self.0.lock().wake_both();
        drop(woken);
    }
}

impl PipeEnd {
    /// Opens an end at once. If it [needs a partner](PipeEnd::poll_partner), the caller waits for that.
    /// `needs_reader` makes it ENXIO if there is no reader.
    pub(crate) fn open(
        pipe: Arc<Pipe>,
        flags: OpenFlags,
        needs_reader: bool,
        budget: &Arc<Budget>,
    ) -> Result<PipeEnd> {
        let (reads, writes) = (flags.reads(), flags.writes());
        let mut state = pipe.0.lock();
        if needs_reader && state.readers.open == 0 {
            return Err(Errno::ENXIO.into());
        }
        if state.charge.is_none() {
            let mut charge = Charge::new(budget, Resource::PipeBytes);
            if !charge.grow(USUAL_PAGES * PAGE) {
                let reason = "the namespace has reached its limit of pipe buffers";
                return Err(Error::with_reason(Errno::ENFILE, reason));
            }
            (state.charge, state.buffer) = (Some(charge), Buffer::with_capacity(USUAL_PAGES));
        }
        let State { readers, writers, .. } = &mut *state;
        for (side, joins) in [(&mut *readers, reads), (&mut *writers, writes)] {
            side.open += usize::from(joins);
            side.ever_opened += u64::from(joins);
        }
        let other = if reads { writers } else { readers };
        let awaits = (other.open == 0).then_some(other.next_open());
        let woken = state.wake_both();
        drop(state);
        drop(woken);
        Ok(PipeEnd { pipe, reads, writes, awaits })
    }

    /// Ready once the other side has been opened, even if it has been closed again.
    pub(crate) fn poll_partner(&self, waker: &Waker) -> Poll<()> {
        let mut state = self.pipe.0.lock();
        let State { readers, writers, .. } = &mut *state;
        let (own, other) = if self.reads { (readers, writers) } else { (writers, readers) };
        if self.awaits != Some(other.next_open()) {
            return Poll::Ready(());
        }
        let woken = own.waiting.add(waker);
        drop((state, woken));
        Poll::Pending
    }

    /// For an end that has not waited for a partner, and that is to report a hang-up even so.
    pub(crate) fn forget_partner(&mut self) {
        self.awaits = None;
    }

    /// Ready with 0 at the end of the file. `buffer` is not empty.
    #[inline]
    pub(crate) fn read(&self, buffer: &mut [u8], waker: Option<&Waker>) -> Poll<usize> {
        let mut state = self.pipe.0.lock();
        if state.buffer.pages() == 0 && state.writers.open > 0 {
            let woken = state.readers.waiting.add_if(waker);
            drop((state, woken));
            return Poll::Pending;
        }
        let count = state.buffer.read(buffer);
        let woken =
            if state.buffer.is_full() { Woken::default() } else { state.writers.waiting.take() };
        drop(state);
        drop(woken);
        Poll::Ready(count)
    }

    /// Writes what fits of `data`, from `*written` on, and advances that. Ready once all is written.
    #[inline]
    pub(crate) fn write(
        &self,
        (data, written): (&[u8], &mut usize),
        is_packet: bool,
        waker: Option<&Waker>,
    ) -> Poll<Result<(), Errno>> {
        let mut state = self.pipe.0.lock();
        if state.readers.open == 0 {
            return Poll::Ready(Err(Errno::EPIPE));
        }
        let before = *written;
        if before == 0 {
            *written = state.buffer.top_up(data);
        }
        *written += state.buffer.add_pages(&data[*written..], is_packet);
        let is_done = *written == data.len();
        let mut woken = state.writers.waiting.add_if(waker.filter(|_| !is_done));
        if *written > before {
            woken.append(state.readers.waiting.take());
        }
        drop(state);
        drop(woken);
        if is_done { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    /// Notes `waker` unless the result has something that is `wanted`.
    pub(crate) fn readiness(&self, wanted: Readiness, waker: Option<&Waker>) -> Readiness {
        let mut state = self.pipe.0.lock();
        let State { buffer, readers, writers, .. } = &mut *state;
        // A reader that has never had a writer has not been hung up on.
        let is_hung_up = writers.open == 0 && self.awaits != Some(writers.next_open());
        let ready = Readiness::READABLE.when(self.reads && buffer.pages() > 0)
            | Readiness::HANG_UP.when(self.reads && is_hung_up)
            | Readiness::WRITABLE.when(self.writes && !buffer.is_full())
            | Readiness::ERROR.when(self.writes && readers.open == 0);
        let waker = waker.filter(|_| !ready.intersects(wanted));
        let mut woken = readers.waiting.add_if(waker.filter(|_| self.reads));
        woken.append(writers.waiting.add_if(waker.filter(|_| self.writes)));
        drop((state, woken));
        ready
    }

    /// `FIONREAD`.
    pub(crate) fn unread(&self) -> usize {
        self.pipe.0.lock().buffer.len()
    }

    pub(crate) fn capacity(&self) -> usize {
        self.pipe.0.lock().buffer.capacity * PAGE
    }

    /// `F_SETPIPE_SZ`. Returns the capacity, which is a power of two.
    pub(crate) fn set_capacity(&self, bytes: usize, is_privileged: bool) -> Result<usize, Errno> {
        let bytes = Some(bytes).filter(|&bytes| bytes <= 1 << 31).ok_or(Errno::EINVAL)?;
        let bytes = bytes.max(PAGE).next_power_of_two();
        let mut state = self.pipe.0.lock();
        let State { buffer, charge, .. } = &mut *state;
        let charge = charge.as_mut().expect("an end is open");
        match bytes.checked_sub(charge.amount()) {
            Some(1..) if bytes > MAX_UNPRIVILEGED && !is_privileged => return Err(Errno::EPERM),
            Some(more @ 1..) if !charge.grow(more) => return Err(Errno::EPERM),
            Some(_) => {}
            None if buffer.pages() * PAGE > bytes => return Err(Errno::EBUSY),
            None => charge.shrink(charge.amount() - bytes),
        }
        buffer.capacity = bytes / PAGE;
        let woken = state.writers.waiting.take();
        drop(state);
        drop(woken);
        Ok(bytes)
    }
}

impl Drop for PipeEnd {
    fn drop(&mut self) {
        let mut state = self.pipe.0.lock();
        state.readers.open -= usize::from(self.reads);
        state.writers.open -= usize::from(self.writes);
        let is_unused = state.readers.open + state.writers.open == 0;
        let unread = is_unused.then(|| (std::mem::take(&mut state.buffer), state.charge.take()));
        let woken = state.wake_both();
        drop(state);
        drop((unread, woken));
    }
}
