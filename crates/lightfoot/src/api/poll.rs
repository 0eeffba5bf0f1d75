//! Waiting for files to become ready, on a thread or in a future.

use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use super::File;
use crate::ops::poll::readiness;
use crate::sync::block_on;
use crate::types::{Errno, Readiness, Result};

/// One of the files that [`poll`] waits on, like a `struct pollfd`.
#[derive(Clone, Copy, Debug)]
pub struct PollFile<'a> {
    file: &'a File,
    interest: Readiness,
    ready: Readiness,
}

impl<'a> PollFile<'a> {
    /// `ERROR`, `HANG_UP` and `INVALID` are reported even if `interest` lacks them.
    pub fn new(file: &'a File, interest: Readiness) -> PollFile<'a> {
        PollFile { file, interest, ready: Readiness::empty() }
    }

    /// What the last [`poll`] found.
    pub fn ready(&self) -> Readiness {
        self.ready
    }
}

/// Waits until at least one of `files` is ready, and returns how many are. That is 0 if `timeout` passes
/// first. A regular file or a directory is always ready.
///
/// ```
/// use lightfoot::{OpenFlags, PollFile, Readiness, Task, Tmpfs, poll};
///
/// let task = Task::new(Tmpfs::new());
/// let (output, _stdout) = task.pipe(OpenFlags::empty())?;
/// let (errors, stderr) = task.pipe(OpenFlags::empty())?;
/// stderr.write_next(b"oops")?;
///
/// let mut files = [&output, &errors].map(|file| PollFile::new(file, Readiness::READABLE));
/// assert_eq!(poll(&mut files, None)?, 1);
/// assert_eq!(files[1].ready(), Readiness::READABLE);
/// # Ok::<(), lightfoot::Error>(())
/// ```
///
/// # Errors
/// EINTR if the wait is [interrupted](crate::Interrupt).
pub fn poll(files: &mut [PollFile], timeout: Option<Duration>) -> Result<usize> {
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let ready = block_on(deadline, |waker| {
        let mut count = 0;
        for PollFile { file, interest, ready } in files.iter_mut() {
            let waker = Some(waker).filter(|_| count == 0 && timeout != Some(Duration::ZERO));
            *ready = readiness(&file.open, file.user(), *interest, waker);
            count += usize::from(*ready != Readiness::empty());
        }
        if count > 0 { Poll::Ready(count) } else { Poll::Pending }
    });
    Ok(ready.map_err(|_| Errno::EINTR)?.unwrap_or(0))
}

impl File {
    /// [`poll`] for a future: what the file is ready for, or else the context's waker is woken when that may
    /// have changed. Open the file with `NONBLOCK`, and call this when a read or write is EAGAIN.
    ///
    /// The waker is woken on the thread that makes the change, perhaps under one of the filesystem's
    /// locks. So it should only schedule its task, as an executor's does.
    pub fn poll_ready(&self, context: &mut Context, interest: Readiness) -> Poll<Readiness> {
        let ready = readiness(&self.open, self.user(), interest, Some(context.waker()));
        if ready == Readiness::empty() { Poll::Pending } else { Poll::Ready(ready) }
    }
}
