//! Reading, with many calls in flight: for one large read, and ahead of a sequential reader.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use lightfoot::Result;

use crate::client::Client;
use crate::node::Node;
use crate::open::Open;
use crate::rpc::{Caller, Pending};
use crate::wire::{reply, request};

const FIRST_AHEAD: u64 = 128 << 10;
const MAX_AHEAD: u64 = 4 << 20;
const MAX_BLOCKS: usize = 64;
/// What was read ahead serves for this long even if attributes are trusted for less.
const SHORTEST_USE: Duration = Duration::from_secs(1);

/// What one open file has asked for and not yet used, in the order of the file.
#[derive(Default)]
pub struct Reads {
    blocks: VecDeque<Block>,
    /// Where a sequential reader goes on, and how far it has come.
    next: u64,
    streak: u64,
    version: u64,
}

struct Block {
    range: Range<u64>,
    asked: Instant,
    call: Pending,
    came: Option<Data>,
}

struct Data {
    record: Vec<u8>,
    within: Range<usize>,
    is_last: bool,
}

/// One `read`.
struct Reading<'a> {
    client: &'a Client,
    caller: Caller<'a>,
    node: &'a Node,
    /// The length that the file last had. Nothing beyond it is asked for in advance.
    size: u64,
}

impl Client {
    pub fn read(
        &self,
        caller: Caller,
        (node, size): (&Node, u64),
        open: &Open,
        buffer: &mut [u8],
        offset: u64,
    ) -> Result<usize> {
        let reading = Reading { client: self, caller: caller.acting_as(&open.opener), node, size };
        let room = self.limits.file.saturating_sub(offset).min(buffer.len() as u64);
        // Threads that share a file do not wait for each other. All but one go without its blocks.
        let (mut shared, mut own) = (open.reads.try_lock(), Reads::default());
        let reads = shared.as_deref_mut().unwrap_or(&mut own);
        self.after_writes(caller, node, |version| {
            let result = reads.read(&reading, version, &mut buffer[..room as usize], offset);
            result.inspect_err(|_| reads.blocks.clear())
        })
    }
}

impl Reading<'_> {
    fn ask(&self, range: Range<u64>) -> Block {
        let request =
            request::read(&self.node.handle, range.start, (range.end - range.start) as usize);
        let (asked, call) = (Instant::now(), self.client.connection.begin(self.caller, request));
        Block { range, asked, call, came: None }
    }

    fn is_stale(&self, block: &Block) -> bool {
        let span = self.node.freshness.lock().span(&self.client.options.file_leases);
        block.asked.elapsed() > span.max(SHORTEST_USE)
    }
}

impl Block {
    /// The data, and whether the file ends with them.
    fn wait(&mut self, caller: Caller) -> Result<(&[u8], bool)> {
        let data = match &mut self.came {
            Some(data) => data,
            empty => {
                let reply = self.call.wait(caller)?;
                let asked = (self.range.end - self.range.start) as usize;
                let (from_end, is_last) = reply::read(&mut reply.results(), asked)?;
                let within = reply.record.len() - from_end.end..reply.record.len() - from_end.start;
                empty.insert(Data { record: reply.record, within, is_last })
            }
        };
        Ok((&data.record[data.within.clone()], data.is_last))
    }
}

impl Reads {
    fn read(
        &mut self,
        reading: &Reading,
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
            (self.streak, self.version) = (0, version);
        }
        let ahead = if is_sequential {
            self.streak.saturating_mul(4).clamp(FIRST_AHEAD, MAX_AHEAD)
        } else {
            0
        };
        let (mut at, end) = (offset, offset + buffer.len() as u64);
        while at < end {
            self.ask_ahead(reading, at..end, ahead);
            let block = &mut self.blocks[0];
            let range = block.range.clone();
            let (data, is_last) = block.wait(reading.caller)?;
            let (rest, data_end) =
                (&data[(at - range.start) as usize..], range.start + data.len() as u64);
            let count = rest.len().min((end - at) as usize);
            buffer[(at - offset) as usize..][..count].copy_from_slice(&rest[..count]);
            at += count as u64;
            if at < data_end {
                break;
            } else if is_last {
                // It stays to answer the one read that finds the end. The next asks the server.
                self.blocks.truncate((at > offset).into());
                break;
            } else if at < range.end {
                self.blocks[0] = reading.ask(at..range.end);
            } else {
                self.blocks.pop_front();
            }
        }
        (self.next, self.streak) = (at, self.streak + (at - offset));
        Ok((at - offset) as usize)
    }

    /// Sees that the start of `wanted` is asked for, and as much that follows as is worth it.
    fn ask_ahead(&mut self, reading: &Reading, wanted: Range<u64>, ahead: u64) {
        let limits = &reading.client.limits;
        let horizon =
            (wanted.end + ahead).min(wanted.start + MAX_AHEAD).min(reading.size).min(limits.file);
        let mut start = self.blocks.back().map_or(wanted.start, |block| block.range.end);
        while self.blocks.is_empty() || start < horizon && self.blocks.len() < MAX_BLOCKS {
            let len = wanted.end.saturating_sub(start).max(ahead).min(limits.read as u64);
            let end = limits.file.min(start + len);
            self.blocks.push_back(reading.ask(start..end));
            start = end;
        }
    }
}
