#![doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
#![warn(missing_docs)]

// guest        what a guest's descriptors share
// descriptor   an open file or directory, and the rules that WASI adds to Linux's
// resolve      keeps a descriptor's paths inside it
// wait         frees an executor's thread from a call that has to wait
// transfer     the same for reads and writes
// cookies      a module's positions in a directory
// fd_table     a module's descriptor numbers
// files        the public `Files`: one guest's filesystem
// component    what previews 2 and 3 share
// p1, p2, p3   translate each preview's calls
mod component;
mod cookies;
mod descriptor;
mod fd_table;
mod files;
mod guest;
pub mod p1;
pub mod p2;
#[cfg(feature = "p3")]
pub mod p3;
mod resolve;
mod transfer;
mod wait;

pub use files::Files;
