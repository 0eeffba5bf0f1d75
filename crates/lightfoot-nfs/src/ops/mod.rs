//! The filesystem's operations, each a method of [`Client`](crate::client::Client). They call one
//! another freely: an open may fetch attributes, and that first sends the file's pending writes.

mod attributes;
mod create;
mod flusher;
mod interrupted;
mod listing;
mod lookup;
mod open;
mod read;
mod remove;
mod silly_rename;
mod write;

pub use flusher::Flusher;
pub use lookup::found;
