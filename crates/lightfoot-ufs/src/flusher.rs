//! The thread that commits changes which nobody syncs. It starts with the first change, and sleeps while there is none.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use lightfoot::{Errno, Error, Result};

use crate::lock::Mutex;
use crate::volume::Volume;

/// It leaves the commit two of the five seconds that are promised.
const DELAY: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct Flusher {
    /// The thread has been told of a change, and has not yet begun to commit.
    is_due: Arc<AtomicBool>,
    thread: Mutex<Option<(Sender<()>, JoinHandle<()>)>>,
}

impl Flusher {
    /// Call this after a change. A commit that begins later includes it.
    pub(crate) fn schedule(&self, volume: &Arc<Volume>) {
        if self.is_due.load(SeqCst) || self.is_due.swap(true, SeqCst) {
            return;
        }
        let mut thread = self.thread.lock();
        if thread.is_none() {
            *thread = self.start(Arc::clone(volume)).ok();
        }
        if thread.as_ref().is_none_or(|(sender, _)| sender.send(()).is_err()) {
            commit(&self.is_due, volume);
        }
    }

    fn start(&self, volume: Arc<Volume>) -> Result<(Sender<()>, JoinHandle<()>)> {
        let ((sender, changes), is_due) = (mpsc::channel(), Arc::clone(&self.is_due));
        let thread = thread::Builder::new().name("ufs-flusher".into()).spawn(move || {
            while changes.recv().is_ok()
                && changes.recv_timeout(DELAY) != Err(RecvTimeoutError::Disconnected)
            {
                commit(&is_due, &volume);
            }
        })?;
        Ok((sender, thread))
    }

    /// Once this returns, the thread uses the storage no more.
    pub(crate) fn stop(&self) {
        if let Some((sender, thread)) = self.thread.lock().take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

fn commit(is_due: &AtomicBool, volume: &Volume) {
    is_due.store(false, SeqCst);
    // The volume keeps a failure, for the next change, sync or unmount to report.
    if catch_unwind(AssertUnwindSafe(|| volume.commit())).is_err() {
        volume.fail(&Error::with_reason(Errno::EIO, "the storage has panicked"));
    }
}
