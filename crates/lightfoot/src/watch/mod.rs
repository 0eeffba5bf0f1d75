//! Watching files and directories, as inotify does.
//!
//! A watcher is a [`Queue`] of events. A watched node has [`Marks`] as an extension, with one mark for each
//! watcher. `ops` calls [`report`] after each call that has succeeded. A change to names or attributes is
//! reported while its locks are still held, so those events are in the order of the changes.
//!
//! The lock of a node's marks is taken before that of a queue. Neither is held while a waker is woken.

mod marks;
mod queue;
pub(crate) mod report;
mod stream;
mod subtree;

pub(crate) use marks::{Viewer, add_watch};
pub(crate) use queue::Queue;
pub(crate) use stream::EventStream;
