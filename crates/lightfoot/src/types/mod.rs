//! Plain values: errors, flags, times and attributes.

mod acl;
mod attributes;
mod bytes;
mod device;
mod errno;
mod error;
mod flags;
pub(crate) mod ioctl;
mod lock;
mod metadata;
mod naming;
mod packed;
mod seeds;
mod serial;
mod ticking;
mod time;
mod watch;
mod xattr;

pub(crate) use acl::UncheckedAcl;
pub use acl::{Acl, AclKind};
pub use attributes::{Attributes, FileType, Privacy};

pub use bytes::AsBytes;
pub(crate) use bytes::os_string;
pub use device::{device_number, device_parts};
pub use errno::Errno;
pub use error::{Error, Result};
pub use flags::{
    Access, Allocate, FileFlags, OpenFlags, Readiness, RenameMode, Resolve, Unmount, Whence,
    XattrMode,
};
pub use lock::{HeldLock, LockKind, LockOwner};
pub use metadata::{Metadata, Permissions, Statistics};
pub(crate) use naming::{Naming, fold, fold_alike, is_windows_name};
pub(crate) use packed::{Packed, Rights};
pub(crate) use seeds::{Seeds, scramble};
pub(crate) use serial::{anonymous_device, unique};
pub use ticking::TickingClock;
pub use time::{Clock, SetTime, Timestamp};
pub(crate) use time::{CoarseClock, Deadline, Moment, fork_of};
pub use watch::{WatchEvent, WatchId, WatchMask};
#[cfg(target_os = "linux")]
pub(crate) use xattr::FLAGS_XATTR;
pub(crate) use xattr::{UNSERVED_XATTRS, Xattr, unserved_xattrs};

/// The longest name, in bytes.
pub(crate) const NAME_MAX: usize = 255;
/// A path or link target is shorter than this, as Linux counts the closing NUL.
pub(crate) const PATH_MAX: usize = 4096;
/// The largest size or offset of a file.
pub(crate) const MAX_FILE_SIZE: u64 = i64::MAX as u64;
