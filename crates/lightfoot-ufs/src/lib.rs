#![doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
#![warn(missing_docs)]

// Each module imports only from those listed before it.
//
// error, split  the error for a damaged image; splitting a range into blocks
// lock          locks that a panic does not poison
// options       how to open an image
// storage       reading and writing the image's bytes
// format        the on-disk structures
// partitions    GPT, MBR and BSD labels
// locate        finds the filesystem in an image or a partitioned disk
// newfs         makes a new filesystem
// cache         caches metadata, and orders its writes so that a crash is safe
// space         the cylinder groups in memory
// dirhash       hash tables for large directories
// nodes         the inodes in memory
// batch         the bookkeeping for changes since the last commit
// volume        an open filesystem: allocation, and running and committing changes
// flusher       commits changes that nobody syncs
// dir_names     catches a directory that has two names
// file          an inode's blocks and data
// directory     one directory's entries
// journal       finds FreeBSD's soft updates journal
// names         create, link, remove and rename
// check         the checker, and repair
// backend       the public `Ufs`, which implements `lightfoot::Backend`
// open          opens, checks or repairs an image
mod backend;
mod batch;
mod cache;
mod check;
mod dir_names;
mod directory;
mod dirhash;
mod error;
mod file;
mod flusher;
mod format;
mod journal;
mod locate;
mod lock;
mod names;
mod newfs;
mod nodes;
mod open;
mod options;
mod partitions;
mod space;
mod split;
mod storage;
mod volume;

pub use backend::{Monitor, Ufs};
pub use check::{Problem, Report};
pub use newfs::Layout;
pub use options::Options;
pub use storage::{ImageFile, Memory, Storage};
