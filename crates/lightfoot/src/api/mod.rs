//! The public types. Each method turns its arguments into a query and calls `ops`.

mod convenience;
mod family;
mod file;
mod filesystem;
mod handle;
mod location;
mod mounts;
mod names;
mod open_options;
mod properties;
mod read_dir;
mod spawn;
mod task;

pub use file::File;
pub use filesystem::Filesystem;
pub use handle::Handle;
pub use location::{Location, ToLocation};
pub use open_options::OpenOptions;
pub use read_dir::{DirEntry, ReadDir};
pub use spawn::TaskBuilder;
pub use task::Task;
