//! One open file's READ calls in flight. A large read is split into many calls, and a sequential
//! reader has further calls sent ahead of it.
//!
//! This is not a cache. Blocks are dropped once they are read, and all of them are dropped on a
//! seek, when the file changes, or when they are older than the attribute timeout.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lightfoot::Result;

use crate::Options;
use crate::node::Node;
use crate::rpc::{Caller, Connection, PendingCall};
use crate::wire::reply::Limits;
use crate::wire::{malformed, reply, request};

const FIRST_AHEAD: u64 = 128 << 10;
const MAX_AHEAD: u64 = 4 << 20;
const MAX_BLOCKS: usize = 64;
/// A block may be used for this long even if the attribute timeout is shorter.
const MIN_LIFETIME: Duration = Duration::from_secs(1);

/// The blocks that have been requested and not yet read, contiguous and in file order.
#[derive(Default)]
pub struct ReadAhead {
    blocks: VecDeque<Block>,
    /// The offset at which a sequential reader continues.
    next: u64,
    /// How much has been read since the blocks were last dropped. The window grows with it.
    sequential_bytes: u64,
    version: u64,
}

struct Block {
    range: Range<u64>,
    sent_at: Instant,
    call: PendingCall,
    data: Option<ReadReply>,
}

struct ReadReply {
    record: Vec<u8>,
    within: Range<usize>,
    is_last: bool,
}

/// The arguments that stay the same throughout one `read`.
pub struct ReadContext<'a> {
    pub connection: &'a Arc<Connection>,
    pub options: &'a Options,
    pub limits: &'a Limits,
    pub caller: Caller<'a>,
    pub node: &'a Node,
    /// The file's last known length. Nothing past it is read ahead.
    pub size: u64,
}

impl ReadContext<'_> {
    fn send_read(&self, range: Range<u64>) -> Block {
        let request =
            request::read(&self.node.handle, range.start, (range.end - range.start) as usize);
        let (sent_at, call) = (Instant::now(), self.connection.begin(self.caller, request));
        Block { range, sent_at, call, data: None }
    }

    fn is_stale(&self, block: &Block) -> bool {
        let span = self.node.freshness.lock().timeout(&self.options.file_leases);
        block.sent_at.elapsed() > span.max(MIN_LIFETIME)
    }
}

impl Block {
    /// Waits for the reply. Returns the data, and whether the file ends there.
    fn wait(&mut self, reading: &ReadContext) -> Result<(&[u8], bool)> {
        let data = match &mut self.data {
            Some(data) => data,
            empty => {
                let reply = self.call.wait(reading.caller)?;
                let requested = (self.range.end - self.range.start) as usize;
                let (from_end, is_last) = reply::read(&mut reply.results(), requested)?;
                // Asking again might never end. Linux gives EIO too, and never asks past the length that it knows.
                if from_end.is_empty() && !is_last && self.range.start < reading.size {
                    return Err(malformed("a read has no data, but the file does not end there"));
                }
                let is_last = is_last || from_end.is_empty();
                let within = reply.record.len() - from_end.end..reply.record.len() - from_end.start;
                empty.insert(ReadReply { record: reply.record, within, is_last })
            }
        };
        Ok((&data.record[data.within.clone()], data.is_last))
    }
}

impl ReadAhead {
    pub fn clear(&mut self) {
        self.blocks.clear();
    }

    /// Fills `buffer` from `offset`. Blocks from before the file's `version` are dropped first.
    pub fn read(
        &mut self,
        reading: &ReadContext,
        version: u64,
        buffer: &mut [u8],
        offset: u64,
    ) -> Result<usize> {
        let is_sequential = offset == self.next;
        if !is_sequential
            || version != self.version
            || self.blocks.front().is_some_and(|block| reading.is_stale(block))
        {
            self.blocks.clear();
            (self.sequential_bytes, self.version) = (0, version);
        }
        let ahead = if is_sequential {
            self.sequential_bytes.saturating_mul(4).clamp(FIRST_AHEAD, MAX_AHEAD)
        } else {
            0
        };
        let (mut at, end) = (offset, offset + buffer.len() as u64);
        while at < end {
            self.send_ahead(reading, at..end, ahead);
            let block = &mut self.blocks[0];
            let range = block.range.clone();
            let (data, is_last) = block.wait(reading)?;
            let (rest, data_end) =
                (&data[(at - range.start) as usize..], range.start + data.len() as u64);
            let count = rest.len().min((end - at) as usize);
            buffer[(at - offset) as usize..][..count].copy_from_slice(&rest[..count]);
            at += count as u64;
            if at < data_end {
                break;
            } else if is_last {
                // Keep the last block for the one read that returns 0. A read after that asks the
                // server again, since the file may have grown.
                self.blocks.truncate((at > offset).into());
                break;
            } else if at < range.end {
                self.blocks[0] = reading.send_read(at..range.end);
            } else {
                self.blocks.pop_front();
            }
        }
        (self.next, self.sequential_bytes) = (at, self.sequential_bytes + (at - offset));
        Ok((at - offset) as usize)
    }

    /// Makes sure that a READ covers the start of `wanted`, and sends more for the rest of it and
    /// for `ahead` bytes beyond, within the limits.
    fn send_ahead(&mut self, reading: &ReadContext, wanted: Range<u64>, ahead: u64) {
        let limits = reading.limits;
        let horizon =
            (wanted.end + ahead).min(wanted.start + MAX_AHEAD).min(reading.size).min(limits.file);
        let mut start = self.blocks.back().map_or(wanted.start, |block| block.range.end);
        while self.blocks.is_empty() || start < horizon && self.blocks.len() < MAX_BLOCKS {
            let len = wanted.end.saturating_sub(start).max(ahead).min(limits.read as u64);
            let end = limits.file.min(start + len);
            self.blocks.push_back(reading.send_read(start..end));
            start = end;
        }
    }
}
