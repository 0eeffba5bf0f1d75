//! Waiting for files to become ready, on a thread or in a future.

use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use super::File;
use crate::backend::refusing_to_wait;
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

/// Runs `work`, whose calls on this thread fail with EAGAIN rather than wait for a pipe, a stream, or the server of a
/// [remote](crate::backend::Traits::remote) filesystem such as NFS. An executor's thread can so make the calls that are
/// quick, and leave the others to a thread that may block, or to [`File::poll_ready`].
///
/// ```
/// use lightfoot::{Errno, OpenFlags, Task, Tmpfs, without_waiting};
///
/// let (reader, _writer) = Task::new(Tmpfs::new()).pipe(OpenFlags::empty())?;
/// assert_eq!(without_waiting(|| reader.read_next(&mut [0; 10])).unwrap_err(), Errno::EAGAIN);
/// # Ok::<(), lightfoot::Error>(())
/// ```
///
/// A call that fails so has changed nothing; a convenience that makes several, such as `copy_tree`, may have. A lookup that
/// is cached succeeds. Closing a file, taking a lock and [`poll`] still wait, and so does a call on a local disk.
#[inline]
pub fn without_waiting<T>(work: impl FnOnce() -> T) -> T {
    refusing_to_wait(true, work)
}

impl File {
    /// Whether its filesystem is [remote](crate::backend::Traits::remote), so that closing it may wait for a server.
    #[inline]
    pub fn is_remote(&self) -> bool {
        self.open.place.sb().protocol.is_remote
    }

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
