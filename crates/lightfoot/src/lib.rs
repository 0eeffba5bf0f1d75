//! A virtual filesystem that a Rust program embeds: Linux's VFS as a library, with the kernel's
//! behaviour down to the errno. A warm path lookup takes no lock and writes no shared memory.
//!
//! Every call is made by a [`Task`], which has credentials, a root, a working directory and a
//! namespace of mounts. Its methods follow [`std::fs`], and any number of threads can share it.
//!
//! ```
//! use lightfoot::{Errno, Task, Tmpfs};
//!
//! let task = Task::new(Tmpfs::new());
//! task.create_dir("/tmp")?;
//! task.mount("/tmp", Tmpfs::new().max_bytes(64 << 20))?;
//! task.write("/tmp/note", "only in memory")?;
//!
//! let user = task.spawn().user(1000, 1000).start()?;
//! assert_eq!(user.read_to_string("/tmp/note")?, "only in memory");
//! assert_eq!(user.remove_file("/tmp/note").unwrap_err(), Errno::EACCES);
//! # Ok::<(), lightfoot::Error>(())
//! ```
//!
//! | to | see |
//! |---|---|
//! | keep files in memory | [`Tmpfs`] |
//! | serve a real directory | `Host`, on Linux |
//! | change a private view, fork a fixture or inject faults | [`overlay`] |
//! | show tasks in `/proc` | [`Proc`] |
//! | write a filesystem of your own | [`backend`] |
//! | confine a guest, or start a process or thread | [`Task::spawn`] |
//! | lock a file | [`File::lock`] and [`File::lock_range`] |
//! | make a pipe, wait on files, or end a wait | [`Task::pipe`], [`poll`] and [`Interrupt`] |
//! | hear of changes | [`Watcher`] |
//! | start from an open directory, or stay beneath it | [`Handle`] and [`Location`] |
//!
//! The crates `lightfoot-ufs`, `lightfoot-nfs`, `lightfoot-fuse` and `lightfoot-wasi` add disk
//! images, NFS, FUSE and WebAssembly guests. For tests there are `lightfoot-std`, `lightfoot-test` and
//! `lightfoot-tar`. The manual is in the repository's `docs` directory.

#![warn(missing_docs)]

// Each module depends only on those above it.
#[cfg_attr(feature = "testing", doc(hidden))]
#[cfg(feature = "testing")]
pub mod testing;
#[cfg(not(feature = "testing"))]
mod testing;

mod types;

mod sync;

mod contents;

pub mod backend;

mod node;

mod names;

mod mount;

mod walk;

mod watch;

mod locks;

mod pipe;

mod file;

mod ops;

mod process;

mod api;

mod fs;

#[cfg(feature = "notify")]
pub mod notify;

pub use api::{
    Copied, CopyOptions, Descriptors, DirEntry, File, Filesystem, Handle, Interrupt, Location,
    OpenOptions, PollFile, Program, ReadDir, Task, TaskBuilder, ToLocation, Watcher, poll,
    without_waiting,
};
pub use backend::{Backend, Credentials, Device, Stream};
#[cfg(target_os = "linux")]
pub use fs::host::{Cache, Host};
pub use fs::overlay::{self, Overlay};
pub use fs::proc::{self, Proc};
pub use fs::tmpfs::Tmpfs;
pub use mount::{BindOptions, Limits, MountInfo, MountOptions};
pub use names::{Event, Subscription};
pub use types::{
    Access, Acl, AclKind, Allocate, AsBytes, Clock, Errno, Error, FileFlags, FileType, HeldLock,
    LockKind, LockOwner, Metadata, OpenFlags, Permissions, Readiness, RenameMode, Resolve, Result,
    SetTime, Statistics, TickingClock, Timestamp, Unmount, WatchEvent, WatchId, WatchMask, Whence,
    XattrMode, device_number, device_parts,
};

/// Not part of the stable API.
#[cfg(feature = "ablation")]
#[doc(hidden)]
pub mod ablation {
    pub use crate::sync::{Idea, switch_off};
}

/// Frees the memory of everything that has been removed or dropped, but for what a call that is
/// running may still be reading.
///
/// That memory is otherwise freed in batches, and stays bounded; this is for measuring and for leak
/// checks. Data, descriptors and back ends never wait for it.
pub fn reclaim() {
    sync::reclaim();
}

/// The manual's examples are tests too.
#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../docs/mounts.md")]
#[doc = include_str!("../../../docs/processes.md")]
#[doc = include_str!("../../../docs/permissions.md")]
#[doc = include_str!("../../../docs/locks.md")]
#[doc = include_str!("../../../docs/pipes.md")]
#[doc = include_str!("../../../docs/watching.md")]
#[doc = include_str!("../../../docs/overlay.md")]

struct Manual;
