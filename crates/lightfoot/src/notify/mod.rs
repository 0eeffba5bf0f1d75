//! The `notify` crate's `Watcher`, on lightfoot's [watches](crate::Watcher). It needs the feature
//! `notify`.
//!
//! ```
//! use std::path::Path;
//!
//! use lightfoot::notify::TaskWatcher;
//! use lightfoot::{Task, Tmpfs};
//! use notify::{Config, RecursiveMode, Watcher};
//!
//! let task = Task::new(Tmpfs::new());
//! task.create_dir_all("/src/deep")?;
//! let (sender, events) = std::sync::mpsc::channel();
//! let mut watcher = TaskWatcher::for_task(&task, sender, Config::default())?;
//! watcher.watch(Path::new("/src"), RecursiveMode::Recursive)?;
//!
//! task.write("/src/deep/main.rs", "fn main() {}")?;
//! let event = events.recv()??;
//! assert!(event.kind.is_create() && event.paths == [Path::new("/src/deep/main.rs")]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Code that makes its own watcher, as the debouncers do, calls `Watcher::new`, which takes no task. Run it
//! inside [`with_task`].
//!
//! # Events
//!
//! They are those of notify's inotify back end, with its rename pairs, and its `Rescan` flag after an overflow.
//! Their paths start with the path that was watched, as it was given. A relative path is resolved from the
//! task's working directory. These things differ:
//!
//! - A recursive watch covers a new directory from the moment that it is made. So nothing in that directory is
//!   missed, and no scan of it causes `Access` events.
//! - An event on a subdirectory itself comes once, where inotify gives it twice.
//!
//! A recursive watch also covers the mounts below it and, unless the `Config` says otherwise, the directories
//! that its symlinks lead to. As with inotify, mounts and symlinks are looked for when the watch is added and when a
//! directory is moved into it. Watch the path again to cover later ones.

mod branches;
mod kinds;
mod watches;

use std::cell::RefCell;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, thread};

use ::notify::{
    Config, Error, EventHandler, RecursiveMode, Result, WatchPathConfig, WatchedPath, Watcher,
    WatcherKind,
};

use crate::{File, Interrupt, PollFile, Readiness, Task, poll};
use kinds::to_notify;
use watches::Watches;

thread_local! {
    /// The task of the innermost [`with_task`].
    static TASK: RefCell<Option<Task>> = const { RefCell::new(None) };
}

/// Runs `work`. Each [`TaskWatcher`] that it makes on this thread through `Watcher::new` watches as `task`.
///
/// ```
/// use lightfoot::notify::{TaskWatcher, with_task};
/// use lightfoot::{Task, Tmpfs};
/// use notify_debouncer_mini::{Config, new_debouncer_opt};
///
/// let task = Task::new(Tmpfs::new());
/// let (sender, _batches) = std::sync::mpsc::channel();
/// let make = || new_debouncer_opt::<_, TaskWatcher>(Config::default(), sender);
/// let mut debouncer = with_task(&task, make)?;
/// debouncer.watcher().watch("/".as_ref(), notify::RecursiveMode::Recursive)?;
/// # Ok::<(), notify::Error>(())
/// ```
///
/// Give `notify-debouncer-full` its `NoCache`, since its other cache reads the real filesystem.
pub fn with_task<T>(task: &Task, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<Task>);

    impl Drop for Restore {
        fn drop(&mut self) {
            TASK.replace(self.0.take());
        }
    }

    let _restore = Restore(TASK.replace(Some(task.clone())));
    work()
}

/// A `notify::Watcher` of one task's files, with that task's rights.
///
/// It calls its handler on a thread of its own, with no lock held. Dropping it ends its watches and lets go of
/// the task at once. The thread then drops the handler, after the call that it may be making.
pub struct TaskWatcher(Arc<Shared>);

struct Shared {
    /// `None` once the watcher has been dropped.
    watches: Mutex<Option<Watches>>,
    /// Makes the thread look at `watches` again.
    wake: Interrupt,
}

impl Shared {
    fn with<T>(&self, work: impl FnOnce(&mut Watches) -> T) -> Option<T> {
        self.watches.lock().unwrap_or_else(PoisonError::into_inner).as_mut().map(work)
    }

    /// The thread's work.
    fn deliver(&self, queue: &File, mut handler: impl EventHandler) {
        while let Some(next) = self.with(Watches::next_event) {
            match next {
                Some(event) => handler.handle_event(event),
                // EINTR is the only error.
                None => {
                    _ = self
                        .wake
                        .scope(|| poll(&mut [PollFile::new(queue, Readiness::READABLE)], None))
                }
            }
        }
    }
}

impl TaskWatcher {
    /// A watcher with no watches. Of `config` it uses the event kinds and whether to follow symlinks.
    ///
    /// # Errors
    /// If the namespace has reached its [limit](crate::Limits::watches), or no thread can be started.
    pub fn for_task(
        task: &Task,
        handler: impl EventHandler,
        config: Config,
    ) -> Result<TaskWatcher> {
        let watches = Watches::new(task.clone(), config).map_err(to_notify)?;
        let queue = watches.queue().try_clone().map_err(to_notify)?;
        let shared =
            Arc::new(Shared { watches: Mutex::new(Some(watches)), wake: Interrupt::new() });
        let own = Arc::clone(&shared);
        let thread = thread::Builder::new().name("lightfoot-notify".into());
        thread.spawn(move || own.deliver(&queue, handler))?;
        Ok(TaskWatcher(shared))
    }

    fn with<T>(&self, work: impl FnOnce(&mut Watches) -> T) -> T {
        self.0.with(work).expect("only dropping the watcher takes its watches")
    }
}

impl Watcher for TaskWatcher {
    /// Fails unless it is called inside [`with_task`].
    fn new<F: EventHandler>(handler: F, config: Config) -> Result<TaskWatcher> {
        let reason = "a TaskWatcher needs a task: make it inside lightfoot::notify::with_task";
        let task = TASK.with_borrow(Option::clone).ok_or_else(|| Error::generic(reason))?;
        TaskWatcher::for_task(&task, handler, config)
    }

    fn watch(&mut self, path: &Path, mode: RecursiveMode) -> Result<()> {
        self.watch_with(path, WatchPathConfig::new(mode))
    }

    fn watch_with(&mut self, path: &Path, config: WatchPathConfig) -> Result<()> {
        let added = self.with(|watches| watches.add(path, &config));
        // Adding a watch reads the queue, so the thread may have events that it has not heard of.
        self.0.wake.raise();
        added.map_err(|error| {
            let error = to_notify(error).add_path(path.into());
            config.user_data().into_iter().fold(error, Error::set_user_data)
        })
    }

    fn unwatch(&mut self, path: &Path) -> Result<()> {
        match self.with(|watches| watches.remove(path)) {
            Ok(true) => Ok(()),
            Ok(false) => Err(Error::watch_not_found().add_path(path.into())),
            Err(error) => Err(to_notify(error).add_path(path.into())),
        }
    }

    fn watched_paths(&self) -> Result<Vec<WatchedPath>> {
        Ok(self.with(|watches| watches.list()))
    }

    /// `Inotify`, whose events it gives.
    fn kind() -> WatcherKind {
        WatcherKind::Inotify
    }
}

impl Drop for TaskWatcher {
    fn drop(&mut self) {
        let watches = self.0.watches.lock().unwrap_or_else(PoisonError::into_inner).take();
        drop(watches);
        self.0.wake.raise();
    }
}

impl fmt::Debug for TaskWatcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TaskWatcher").field(&self.with(|watches| watches.list())).finish()
    }
}
