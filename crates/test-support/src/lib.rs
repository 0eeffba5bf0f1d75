//! What the tests of several of lightfoot's crates share.

pub mod nfs;
mod random;
pub mod sleuthkit;
mod snapshot;
#[cfg(feature = "wasm")]
pub mod wasm;

pub use random::{RandomCalls, random_tree};
pub use snapshot::{Object, Snapshot};

/// `usual`, or that many times `$LIGHTFOOT_STRESS`.
pub fn rounds(usual: u64) -> u64 {
    usual * std::env::var("LIGHTFOOT_STRESS").map_or(1, |factor| factor.parse().unwrap())
}
