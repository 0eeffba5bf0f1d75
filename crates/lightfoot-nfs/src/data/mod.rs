//! A file's contents. There is no page cache: only reading ahead, and writing behind.

mod flusher;
mod read;
mod write;
mod writes;

pub use flusher::Flusher;
pub use read::Reads;
pub use writes::Writes;
