//! Encodes calls and decodes replies for RPC, the portmapper, MOUNT and NFSv3.
//!
//! Nothing here opens a connection, or trusts a length that it has read. The fuzz target compiles
//! this directory alone, so it must not import from the rest of the crate.

pub mod mount;
pub mod record;
pub mod reply;
pub mod request;
pub mod rpc;
pub mod status;
pub mod xdr;

use lightfoot::{Errno, Error};

/// The most data in one READ or WRITE, whatever the server offers.
pub const MAX_TRANSFER: usize = 1 << 20;

pub fn malformed(what: &str) -> Error {
    Error::with_reason(Errno::EIO, format!("the NFS server's reply is malformed: {what}"))
}
