//! Watching files and directories for changes.

use std::fmt;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use super::{File, Task, ToLocation};
use crate::ops;
use crate::sync::block_on;
use crate::types::{Errno, OpenFlags, Result, WatchEvent, WatchId, WatchMask};
use crate::watch::{EventStream, Queue};

/// A queue of events from any number of watches, like an inotify descriptor.
///
/// ```
/// use lightfoot::{OpenFlags, Task, Tmpfs, WatchMask};
///
/// let task = Task::new(Tmpfs::new());
/// task.create_dir_all("/src/deep")?;
/// let watcher = task.watcher(OpenFlags::empty())?;
/// task.watch_tree(&watcher, "/src", WatchMask::CLOSE_WRITE | WatchMask::DELETE)?;
///
/// task.write("/src/deep/main.rs", "fn main() {}")?;
/// let event = watcher.next_event()?;
/// assert_eq!((event.mask, &event.name[..]), (WatchMask::CLOSE_WRITE, &b"deep/main.rs"[..]));
/// # Ok::<(), lightfoot::Error>(())
/// ```
///
/// An event is queued before the call that caused it returns, and only if that call succeeded. One that
/// repeats the last unread event is dropped. The watches end when the watcher and its [file](Watcher::file)'s
/// clones have been dropped.
///
/// Only calls through lightfoot cause events. As with inotify on a network filesystem, what other processes do
/// to a `Host`'s directory or on an NFS server does not.
pub struct Watcher {
    file: File,
    queue: Arc<Queue>,
}

impl Task {
    /// `inotify_init1`: a watcher with no watches. `NONBLOCK` applies to reading its [file](Watcher::file).
    ///
    /// # Errors
    /// EINVAL for any flag but `NONBLOCK` and `CLOEXEC`. EMFILE at the namespace's
    /// [limit](crate::Limits::watches).
    pub fn watcher(&self, flags: OpenFlags) -> Result<Watcher> {
        let file = ops::watch::create(self.context().hold().held(), flags)?;
        Watcher::from_file(File::from_open(file))
    }

    /// `inotify_add_watch`: watches a file, or a directory and the names in it. The watch follows the file
    /// through renames. If `watcher` watches the file already, this changes that watch and returns its id.
    ///
    /// # Errors
    /// EACCES if the task may not read the file. EINVAL for an empty mask. ENOSPC at the
    /// [limit](crate::Limits::watches) of the watcher's namespace. Those of the options in `mask`.
    pub fn watch(
        &self,
        watcher: &Watcher,
        path: impl ToLocation,
        mask: WatchMask,
    ) -> Result<WatchId> {
        ops::watch::add(
            self.context(),
            &path.to_location().query(true),
            &watcher.queue,
            (mask, false),
        )
    }

    /// As [`Task::watch`], and one watch covers everything below the directory, including what is made or
    /// moved there later. Each event has the path from the directory as its name.
    ///
    /// It stays on one filesystem. It leaves out what happens in directories that the task could not list. An
    /// event whose path would have over 4,095 bytes is lost, and reported as `Q_OVERFLOW`.
    pub fn watch_tree(
        &self,
        watcher: &Watcher,
        path: impl ToLocation,
        mask: WatchMask,
    ) -> Result<WatchId> {
        ops::watch::add(
            self.context(),
            &path.to_location().query(true),
            &watcher.queue,
            (mask, true),
        )
    }
}

impl Watcher {
    /// The watcher behind a [file](Watcher::file), as one from a descriptor table. EINVAL for any other file.
    pub fn from_file(file: File) -> Result<Watcher> {
        let queue = Arc::clone(&file.stream::<EventStream>().ok_or(Errno::EINVAL)?.0);
        Ok(Watcher { file, queue })
    }

    /// The watcher as a file. It is readable for [`poll`](crate::poll) while there are events, and reading it
    /// takes them out as Linux's `struct inotify_event`s.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// `inotify_rm_watch`: ends a watch, whose last event is `IGNORED`. EINVAL if it has ended already.
    pub fn unwatch(&self, id: WatchId) -> Result<()> {
        Ok(self.queue.unwatch(id)?)
    }

    /// Sets how many events may wait to be read. It starts at 16,384. Further ones are lost, and one
    /// `Q_OVERFLOW` stands for them.
    pub fn set_capacity(&self, events: usize) {
        self.queue.set_capacity(events);
    }

    /// The oldest event, if there is one.
    pub fn try_next_event(&self) -> Option<WatchEvent> {
        self.queue.pop_if(|_| true).flatten()
    }

    /// Waits for an event. EINTR if the wait is [interrupted](crate::Interrupt).
    pub fn next_event(&self) -> Result<WatchEvent> {
        Ok(self.wait(None)?.expect("only a deadline ends the wait without an event"))
    }

    /// As [`Watcher::next_event`], but `None` if there is no event within `timeout`.
    pub fn next_event_timeout(&self, timeout: Duration) -> Result<Option<WatchEvent>> {
        self.wait(Instant::now().checked_add(timeout))
    }

    fn wait(&self, deadline: Option<Instant>) -> Result<Option<WatchEvent>> {
        let next = block_on(deadline, |waker| {
            // Another thread may take the event that this one has seen.
            while self.queue.has_events(Some(waker)) {
                if let Some(event) = self.try_next_event() {
                    return Poll::Ready(event);
                }
            }
            Poll::Pending
        });
        Ok(next.map_err(|_| Errno::EINTR)?)
    }
}

impl fmt::Debug for Watcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Watcher").field(&self.file).finish()
    }
}
