//! The public types. Each method turns its arguments into a query and calls `ops`.

mod acl;
mod convenience;
mod copy_tree;
mod descriptors;
mod devices;
mod file;
mod filesystem;
mod handle;
mod leases;
mod location;
mod mounts;
mod names;
mod open_options;
mod program;
mod properties;
mod read_dir;
mod spawn;
mod task;

pub use copy_tree::{Copied, CopyOptions};
pub use descriptors::Descriptors;
pub use file::File;
pub use filesystem::Filesystem;
pub use handle::Handle;
pub use location::{Location, ToLocation};
pub use open_options::OpenOptions;
pub use program::Program;
pub use read_dir::{DirEntry, ReadDir};
pub use spawn::TaskBuilder;
pub use task::Task;
