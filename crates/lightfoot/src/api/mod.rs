//! The public types. Each method turns its arguments into a query and calls `ops`.

mod acl;
mod control;
mod convenience;
mod copy_tree;
mod descriptors;
mod devices;
mod file;
mod filesystem;
mod handle;
mod interrupt;
mod leases;
mod location;
mod locks;
mod mounts;
mod names;
mod open_options;
mod pipe;
mod poll;
mod program;
mod properties;
mod read_dir;
mod spawn;
mod task;
mod transfer;
mod watcher;

pub use copy_tree::{Copied, CopyOptions};
pub use descriptors::Descriptors;
pub use file::File;
pub use filesystem::Filesystem;
pub use handle::Handle;
pub use interrupt::Interrupt;
pub use location::{Location, ToLocation};
pub use open_options::OpenOptions;
pub use poll::{PollFile, poll, without_waiting};
pub use program::Program;
pub use read_dir::{DirEntry, ReadDir};
pub use spawn::TaskBuilder;
pub use task::Task;
pub use watcher::Watcher;

/// A panic poisons none of lightfoot's locks, and leaves each call either made or not.
macro_rules! unwind_safe {
    ($($type:ty),*) => {$(
        impl std::panic::UnwindSafe for $type {}
        impl std::panic::RefUnwindSafe for $type {}
    )*};
}

pub(crate) use unwind_safe;

unwind_safe!(Task, File, Handle, ReadDir, DirEntry, Watcher);
