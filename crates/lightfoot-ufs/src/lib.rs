#![doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
#![warn(missing_docs)]

mod backend;
mod cache;
mod check;
mod commit;
mod directory;
mod file;
mod format;
mod names;
mod newfs;
mod nodes;
mod options;
mod space;
mod storage;
mod volume;

pub use backend::{Monitor, Ufs};
pub use check::{Problem, Report};
pub use newfs::Layout;
pub use options::Options;
pub use storage::{ImageFile, Memory, Storage};
