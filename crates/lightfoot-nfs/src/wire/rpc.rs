//! The headers of calls and replies (RFC 5531).

use std::ops::Range;
use std::sync::Arc;

use lightfoot::{Credentials, Errno, Error, Result};

use super::xdr::{Decoder, Encoder, padding};
use super::{malformed, record};

const AUTH_SYS: u32 = 1;
/// The most supplementary groups that AUTH_SYS can carry.
const MAX_GROUPS: usize = 16;
const MAX_VERIFIER: usize = 400;

#[derive(Clone, Copy)]
pub struct Program {
    pub name: &'static str,
    pub number: u32,
    pub version: u32,
}

/// A call without its id and credentials, which are added each time it is sent.
pub struct Request {
    pub program: Program,
    pub procedure: u32,
    pub arguments: Encoder,
    /// The data of a WRITE, which follows the arguments without being copied.
    pub payload: Option<(Arc<Vec<u8>>, Range<usize>)>,
}

impl Program {
    pub fn request(self, procedure: u32, arguments: Encoder) -> Request {
        Request { program: self, procedure, arguments, payload: None }
    }
}

impl Request {
    /// What follows the header on the connection.
    pub fn body(&self) -> [&[u8]; 3] {
        let data = self.payload.as_ref().map_or(&[][..], |(data, range)| &data[range.clone()]);
        [&self.arguments.0, data, padding(data.len())]
    }

    /// The record's mark and the call's header.
    pub fn header(&self, id: u32, who: &Credentials) -> Vec<u8> {
        let groups = &who.groups()[..who.groups().len().min(MAX_GROUPS)];
        let user = Encoder::new().u32(0).bytes(b"lightfoot").u32(who.uid()).u32(who.gid());
        let user = groups.iter().copied().fold(user.u32(groups.len() as u32), Encoder::u32);
        // The mark, the id, that it is a call, and RPC's own version.
        let start = Encoder::new().u32(0).u32(id).u32(0).u32(2);
        let target = start.u32(self.program.number).u32(self.program.version).u32(self.procedure);
        let mut header = target.u32(AUTH_SYS).bytes(&user.0).u32(0).bytes(&[]).0;
        let len = header.len() - 4 + self.body().iter().map(|part| part.len()).sum::<usize>();
        header[..4].copy_from_slice(&record::mark(len));
        header
    }
}

/// Whether `record` starts as a reply does.
pub fn is_reply(record: &[u8]) -> bool {
    record.get(4..8) == Some(&[0, 0, 0, 1])
}

/// The results in a reply from `program`, or why the call was not run.
pub fn results(record: &[u8], program: Program) -> Result<Decoder<'_>> {
    if !is_reply(record) {
        return Err(malformed("it is no RPC reply"));
    }
    let mut reply = Decoder(&record[8..]);
    let is_denied = reply.bool()?;
    if is_denied {
        let is_authentication = reply.bool()?;
        return Err(match is_authentication {
            true => Error::with_reason(Errno::EACCES, "the server refuses the credentials"),
            false => Error::with_reason(Errno::EIO, "the server does not speak RPC version 2"),
        });
    }
    reply.u32()?;
    reply.bytes(MAX_VERIFIER)?;
    let Program { name, version, .. } = program;
    let (errno, reason) = match reply.u32()? {
        0 => return Ok(reply),
        1 | 2 => (Errno::EIO, format!("the server has no {name} version {version} on this port")),
        3 => (Errno::EOPNOTSUPP, format!("the server lacks this {name} call")),
        4 => (Errno::EIO, format!("the server cannot decode this {name} call")),
        _ => (Errno::EIO, format!("the server failed to run this {name} call")),
    };
    Err(Error::with_reason(errno, reason))
}
