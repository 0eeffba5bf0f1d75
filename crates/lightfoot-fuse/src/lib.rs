#![doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
#![warn(missing_docs)]

mod attributes;
mod files;
mod invalidate;
mod kept;
mod listing;
mod nodes;
mod numbered;
mod protocol;
mod server;
mod session;
mod turns;

pub use session::{Mounted, Options, open_device};
