//! One file's writes, from when they return until the server has them on storage.
//!
//! A chunk is gathered, queued, in flight, and then written but kept: until a COMMIT brings the
//! verifier that it was written under, a restart of the server may have lost it. Chunks keep their
//! order throughout. An `Err` here means only that the caller has given up, and leaves all as it
//! is for the next; a write that fails is recorded in the node.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use lightfoot::{Credentials, Errno, Error, Result};

use crate::client::Client;
use crate::node::Node;
use crate::rpc::{Caller, Pending};
use crate::wire::{reply, request};

const MAX_FLIGHTS: usize = 64;
const MAX_FLYING_BYTES: usize = 4 << 20;
/// A file commits when it holds this much, or when all files together hold the second.
const MAX_HELD: usize = 16 << 20;
const MAX_HELD_BY_ALL: usize = 128 << 20;
/// What a chunk takes besides its data.
const CHUNK_BYTES: usize = 128;
/// Data is sent again as stable, so only a server that ignores that needs a second replay.
const MAX_REPLAYS: usize = 8;

pub struct Writes {
    gathering: Option<(u64, Vec<u8>, Credentials)>,
    queued: VecDeque<Chunk>,
    flights: VecDeque<Flight>,
    written: Vec<Chunk>,
    /// What the first unstable chunk was written under: the verifier, and the connection's epoch.
    proof: Option<(u64, u64)>,
    /// A later chunk was written under another verifier.
    is_lost: bool,
    /// Full-sized buffers from committed chunks. Fresh memory costs as much as the copy into it.
    spare: Vec<Vec<u8>>,
    /// Where the last full chunk ended.
    stream_end: Option<u64>,
    held: usize,
    held_by_all: Arc<AtomicUsize>,
    /// The file's length with these writes, if it has been asked for since the server had them all.
    pub end: Option<u64>,
    /// How often the flusher has come by since the last write.
    pub idle_rounds: u32,
}

struct Chunk {
    offset: u64,
    data: Arc<Vec<u8>>,
    who: Credentials,
    is_stable: bool,
}

struct Flight {
    chunk: Chunk,
    /// How much of it earlier calls have written.
    done: usize,
    call: Pending,
}

/// Who is working on which file's writes.
#[derive(Clone, Copy)]
pub struct Writing<'a> {
    pub client: &'a Client,
    pub caller: Caller<'a>,
    pub node: &'a Node,
}

impl Chunk {
    fn end(&self) -> u64 {
        self.offset + self.data.len() as u64
    }

    fn send(self, done: usize, Writing { client, caller, node }: Writing) -> Flight {
        let payload = (Arc::clone(&self.data), done..self.data.len());
        let request =
            request::write(&node.handle, self.offset + done as u64, payload, self.is_stable);
        let call = client.connection.begin(caller.acting_as(&self.who), request);
        Flight { chunk: self, done, call }
    }
}

impl Writes {
    pub fn new(client: &Client) -> Writes {
        Writes {
            gathering: None,
            queued: VecDeque::new(),
            flights: VecDeque::new(),
            written: Vec::new(),
            proof: None,
            is_lost: false,
            spare: Vec::new(),
            stream_end: None,
            held: 0,
            held_by_all: Arc::clone(&client.uncommitted),
            end: None,
            idle_rounds: 0,
        }
    }

    pub fn add(&mut self, writing: Writing, mut data: &[u8], mut offset: u64) -> Result<()> {
        let (full, who) = (writing.client.limits.write, writing.caller.who);
        self.end = self.end.map(|end| end.max(offset + data.len() as u64));
        self.idle_rounds = 0;
        let failures = writing.node.failure_count();
        while !data.is_empty() {
            // The writer is about to be told, and the rest would take as long to fail.
            if writing.node.failure_count() != failures {
                self.end = None;
                break;
            }
            let goes_on = |(start, bytes, writer): &(u64, Vec<u8>, Credentials)| {
                start + bytes.len() as u64 == offset && writer == who
            };
            if !self.gathering.as_ref().is_some_and(goes_on) {
                self.seal(false);
            }
            let (_, bytes, _) = self.gathering.get_or_insert_with(|| {
                let whole = || self.spare.pop().unwrap_or_else(|| Vec::with_capacity(full));
                (
                    offset,
                    (self.stream_end == Some(offset)).then(whole).unwrap_or_default(),
                    who.clone(),
                )
            });
            let (now, later) = data.split_at(data.len().min(full - bytes.len()));
            bytes.extend_from_slice(now);
            (data, offset) = (later, offset + now.len() as u64);
            if bytes.len() == full {
                self.seal(false);
                self.stream_end = Some(offset);
            }
            self.launch(writing)?;
            if self.held >= MAX_HELD
                || self.held > 0 && self.held_by_all.load(Relaxed) >= MAX_HELD_BY_ALL
            {
                self.commit_sealed(writing)?;
            }
        }
        // So that an error shows as early as it can.
        while self.flights.front().is_some_and(|flight| flight.call.is_answered()) {
            self.land(writing)?;
        }
        Ok(())
    }

    /// Has the server take every write. If it may have restarted since it took some, they are
    /// committed too.
    pub fn send_all(&mut self, writing: Writing) -> Result<()> {
        self.seal(false);
        self.drain(writing)?;
        self.end = None;
        if self.is_lost
            || self.proof.is_some_and(|(_, epoch)| epoch != writing.client.connection.epoch())
        {
            self.commit_sealed(writing)?;
        }
        Ok(())
    }

    pub fn commit(&mut self, writing: Writing) -> Result<()> {
        // A small file then needs one call and not two.
        self.seal(self.held == 0);
        self.commit_sealed(writing)
    }

    fn seal(&mut self, is_stable: bool) {
        if let Some((offset, data, who)) = self.gathering.take() {
            let cost = data.capacity() + CHUNK_BYTES;
            self.held += cost;
            self.held_by_all.fetch_add(cost, Relaxed);
            self.queued.push_back(Chunk { offset, data: Arc::new(data), who, is_stable });
        }
    }

    /// Sends what is queued.
    fn launch(&mut self, writing: Writing) -> Result<()> {
        let window = (MAX_FLYING_BYTES / writing.client.limits.write).min(MAX_FLIGHTS);
        while let Some(next) = self.queued.front() {
            // The server runs calls in any order.
            let overlaps = |Flight { chunk, .. }: &Flight| {
                chunk.offset < next.end() && next.offset < chunk.end()
            };
            if self.flights.len() >= window || self.flights.iter().any(overlaps) {
                self.land(writing)?;
            } else {
                self.flights.extend(self.queued.pop_front().map(|chunk| chunk.send(0, writing)));
            }
        }
        Ok(())
    }

    fn drain(&mut self, writing: Writing) -> Result<()> {
        self.launch(writing)?;
        while !self.flights.is_empty() {
            self.land(writing)?;
        }
        Ok(())
    }

    /// Waits for the oldest call in flight.
    fn land(&mut self, writing: Writing) -> Result<()> {
        let Some(mut flight) = self.flights.pop_front() else { return Ok(()) };
        let left = flight.chunk.data.len() - flight.done;
        let outcome = match flight.call.wait(writing.caller) {
            Err(error) if writing.caller.check().is_err() => {
                self.flights.push_front(flight);
                return Err(error);
            }
            reply => {
                reply.and_then(|reply| Ok((reply::write(&mut reply.results(), left)?, reply.epoch)))
            }
        };
        match outcome {
            Ok((written, epoch)) => {
                if let Some(verifier) = written.verifier {
                    self.is_lost |= self.proof.get_or_insert((verifier, epoch)).0 != verifier;
                }
                if written.count < left {
                    self.flights
                        .push_front(flight.chunk.send(flight.done + written.count, writing));
                } else {
                    // Even if it is stable, as a replay of earlier chunks may write over it.
                    self.written.push(flight.chunk);
                }
            }
            Err(error) => {
                record(writing.node, error);
                // Or each of the others would take as long again to fail.
                if flight.call.has_expired() {
                    self.forget(writing);
                }
            }
        }
        Ok(())
    }

    fn commit_sealed(&mut self, writing: Writing) -> Result<()> {
        let Writing { client, caller, node } = writing;
        for replays in 0.. {
            self.drain(writing)?;
            let Some(((verifier, _), last)) = self.proof.zip(self.written.last()) else { break };
            let reply = client.call(caller.acting_as(&last.who), request::commit(&node.handle));
            match reply.and_then(|reply| reply::commit(&mut reply.results())) {
                Ok(now) if now == verifier && !self.is_lost => break,
                Ok(_) if replays < MAX_REPLAYS => {
                    self.queued.extend(
                        self.written.drain(..).map(|chunk| Chunk { is_stable: true, ..chunk }),
                    );
                    (self.proof, self.is_lost) = (None, false);
                    node.freshness.lock().touch();
                    continue;
                }
                Ok(_) => record(
                    node,
                    Error::with_reason(Errno::EIO, "the NFS server keeps losing writes"),
                ),
                Err(error) if caller.check().is_err() => return Err(error),
                Err(error) => record(node, error),
            }
            break;
        }
        self.forget(writing);
        Ok(())
    }

    /// Lets go of all that was sealed.
    fn forget(&mut self, writing: Writing) {
        self.queued.clear();
        self.flights.clear();
        let buffers = self.written.drain(..).filter_map(|chunk| Arc::into_inner(chunk.data));
        self.spare
            .extend(buffers.filter(|buffer| buffer.capacity() == writing.client.limits.write));
        self.spare.iter_mut().for_each(Vec::clear);
        (self.proof, self.is_lost) = (None, false);
        self.held_by_all.fetch_sub(std::mem::take(&mut self.held), Relaxed);
    }

    /// For a file that is no longer being written as fast as can be.
    pub fn free_spare_memory(&mut self) {
        self.spare = Vec::new();
    }
}

fn record(node: &Node, error: Error) {
    let mut failures = node.failures.lock();
    *failures = Some((failures.as_ref().map_or(1, |(count, _)| count + 1), error));
}

impl Drop for Writes {
    fn drop(&mut self) {
        self.held_by_all.fetch_sub(self.held, Relaxed);
    }
}
