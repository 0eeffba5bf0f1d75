#![doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
#![warn(missing_docs)]

mod descriptor;
mod files;
pub mod p1;
pub mod p2;

pub use files::Files;
