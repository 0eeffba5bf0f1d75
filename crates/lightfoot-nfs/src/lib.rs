#![doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
#![warn(missing_docs)]

// Reaching a server.
mod address;
mod export;
mod options;
mod rpc;
mod wire;

// What is known of its files.
mod client;
mod freshness;
mod node;

// The calls.
mod attributes;
mod backend;
mod create;
mod data;
mod kept;
mod listing;
mod lookup;
mod open;
mod remove;

pub use backend::Nfs;
pub use options::Options;
