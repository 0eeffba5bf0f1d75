//! Record marking (RFC 5531, section 11): how messages are delimited on TCP.

use std::io::{self, Read};

use super::MAX_TRANSFER;

const LAST_FRAGMENT: u32 = 1 << 31;
/// The largest transfer, and room for the headers around it.
const MAX_RECORD: usize = MAX_TRANSFER + 4096;
/// Without a limit, a server could send empty fragments for ever.
const MAX_FRAGMENTS: usize = 1 << 16;

pub enum RecordError {
    /// The connection ended.
    Io(io::Error),
    /// The record is larger than any valid reply. Holds the call's id, if that much was read.
    Oversized(Option<u32>),
}

/// The record mark that precedes a message of `len` bytes.
pub fn mark(len: usize) -> [u8; 4] {
    (LAST_FRAGMENT | len as u32).to_be_bytes()
}

/// The id of the call that `record` answers.
pub fn id(record: &[u8]) -> Option<u32> {
    record.first_chunk().copied().map(u32::from_be_bytes)
}

/// Reads one record, in however many fragments it comes.
pub fn read(stream: &mut impl Read) -> Result<Vec<u8>, RecordError> {
    let mut record = Vec::new();
    for _ in 0..MAX_FRAGMENTS {
        let mut mark = [0; 4];
        stream.read_exact(&mut mark).map_err(RecordError::Io)?;
        let mark = u32::from_be_bytes(mark);
        let len = (mark & !LAST_FRAGMENT) as usize;
        if record.len() + len > MAX_RECORD {
            break;
        }
        record.reserve(len);
        if stream.by_ref().take(len as u64).read_to_end(&mut record).map_err(RecordError::Io)? < len
        {
            return Err(RecordError::Io(io::ErrorKind::UnexpectedEof.into()));
        }
        if mark & LAST_FRAGMENT != 0 {
            return Ok(record);
        }
    }
    Err(RecordError::Oversized(id(&record)))
}
