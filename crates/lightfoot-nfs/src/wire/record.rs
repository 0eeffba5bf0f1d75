//! Record marking (RFC 5531, section 11): how messages are delimited on TCP.

use std::io::{self, Read};

use super::MAX_TRANSFER;

const LAST_FRAGMENT: u32 = 1 << 31;
/// The largest transfer, and room for the headers around it.
const MAX_RECORD: usize = MAX_TRANSFER + 4096;
/// Or empty ones could go on for ever.
const MAX_FRAGMENTS: usize = 1 << 16;

pub enum Unread {
    /// The connection ended.
    Cut(io::Error),
    /// It is larger than any reply may be. This is the id that it starts with, if one had come.
    Oversized(Option<u32>),
}

/// What goes before a message of `len` bytes.
pub fn mark(len: usize) -> [u8; 4] {
    (LAST_FRAGMENT | len as u32).to_be_bytes()
}

/// The id of the call that `record` answers.
pub fn id(record: &[u8]) -> Option<u32> {
    record.first_chunk().copied().map(u32::from_be_bytes)
}

/// Reads one record, in however many fragments it comes.
pub fn read(stream: &mut impl Read) -> Result<Vec<u8>, Unread> {
    let mut record = Vec::new();
    for _ in 0..MAX_FRAGMENTS {
        let mut mark = [0; 4];
        stream.read_exact(&mut mark).map_err(Unread::Cut)?;
        let mark = u32::from_be_bytes(mark);
        let len = (mark & !LAST_FRAGMENT) as usize;
        if record.len() + len > MAX_RECORD {
            break;
        }
        record.reserve(len);
        if stream.by_ref().take(len as u64).read_to_end(&mut record).map_err(Unread::Cut)? < len {
            return Err(Unread::Cut(io::ErrorKind::UnexpectedEof.into()));
        }
        if mark & LAST_FRAGMENT != 0 {
            return Ok(record);
        }
    }
    Err(Unread::Oversized(id(&record)))
}
