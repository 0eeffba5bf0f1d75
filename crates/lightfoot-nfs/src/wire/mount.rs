//! The portmapper and rpcbind (RFC 1833) and MOUNT (RFC 1813, appendix I), which lead to an export's root.

use lightfoot::{Errno, Error, Result};

use super::reply::FileHandle;
use super::rpc::{Program, Request};
use super::xdr::{Decoder, Encoder};
use super::{malformed, status};

pub const PORTMAP: Program = Program { name: "portmapper", number: 100_000, version: 2 };
const RPCBIND: Program = Program { version: 3, ..PORTMAP };
pub const MOUNT: Program = Program { name: "MOUNT", number: 100_005, version: 3 };
pub const PORTMAP_PORT: u16 = 111;
pub const MAX_PATH: usize = 1024;
const MAX_ADDRESS: usize = 128;
const TCP: u32 = 6;

pub fn get_port(of: Program) -> Request {
    PORTMAP.request(3, Encoder::new().u32(of.number).u32(of.version).u32(TCP).u32(0))
}

/// `None` if the program is not registered.
pub fn port(reply: &mut Decoder) -> Result<Option<u16>> {
    let port = u16::try_from(reply.u32()?).map_err(|_| malformed("a port is out of range"))?;
    Ok((port != 0).then_some(port))
}

/// GETADDR. Version 2 knows only IPv4, and a service can have another port on IPv6.
pub fn get_ipv6_address(of: Program) -> Request {
    let service = Encoder::new().u32(of.number).u32(of.version).bytes(b"tcp6");
    RPCBIND.request(3, service.bytes(b"").bytes(b""))
}

/// The port of a universal address, such as `::1.8.1` for 2049. `None` if the program is not registered.
pub fn port_in_address(reply: &mut Decoder) -> Result<Option<u16>> {
    let address = reply.bytes(MAX_ADDRESS)?;
    if address.is_empty() {
        return Ok(None);
    }
    let mut parts = address.rsplit(|&byte| byte == b'.');
    let mut byte = || str::from_utf8(parts.next()?).ok()?.parse::<u8>().ok();
    let (low, high) = byte().zip(byte()).ok_or_else(|| malformed("an address has no port"))?;
    Ok(Some(u16::from_be_bytes([high, low])).filter(|&port| port != 0))
}

pub fn mount(path: &[u8]) -> Request {
    MOUNT.request(1, Encoder::new().bytes(path))
}

pub fn root(reply: &mut Decoder) -> Result<FileHandle> {
    status::check(reply.u32()?)?;
    let root = FileHandle::decode(reply)?;
    // A server that lists no authentication flavour accepts any. One that accepts AUTH_NONE (0)
    // ignores the credentials, so it is as usable as one with AUTH_SYS (1).
    let count = reply.u32()?;
    let mut is_usable = count == 0;
    for _ in 0..count {
        is_usable |= reply.u32()? <= 1;
    }
    match is_usable {
        true => Ok(root),
        false => Err(Error::with_reason(Errno::EPERM, "the export does not take AUTH_SYS")),
    }
}

pub fn unmount(path: &[u8]) -> Request {
    MOUNT.request(3, Encoder::new().bytes(path))
}
