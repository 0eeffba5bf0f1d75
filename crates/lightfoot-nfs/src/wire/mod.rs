//! The protocols' bytes. Nothing here does I/O on its own, or trusts a length that it has read.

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
