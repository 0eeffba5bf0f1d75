#![doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
#![warn(missing_docs)]

// Each module imports only from those listed before it.
//
// descriptor  an open file or directory, and the rules that WASI adds to Linux's
// cookies     a module's positions in a directory
// fd_table    a module's descriptor numbers
// files       the public `Files`: one guest's filesystem
// p1, p2      translate the calls of modules and of components
mod cookies;
mod descriptor;
mod fd_table;
mod files;
pub mod p1;
pub mod p2;

pub use files::Files;
