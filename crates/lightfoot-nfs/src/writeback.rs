//! One file's writes, from when `write` returns until the server has them on stable storage.
//!
//! Data moves through four stages, and keeps its order throughout:
//!
//! - `gathering`: contiguous writes by one user are joined, and then *sealed* into a chunk.
//! - `queued`: the chunk waits to be sent.
//! - `in_flight`: its WRITE awaits a reply.
//! - `uncommitted`: the server has it, perhaps only in memory. If COMMIT returns another verifier
//!   than the WRITE did, the server has restarted, and the chunks are sent again.
//!
//! An `Err` from these methods means only that the caller has stopped waiting; the next caller
//! carries on from the same state. A write that fails is recorded in [`WriteErrors`].

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use lightfoot::{Credentials, Errno, Error, Result};

use crate::freshness::Freshness;
use crate::lock::Mutex;
use crate::rpc::{Caller, Connection, PendingCall};
use crate::wire::reply::FileHandle;
use crate::wire::{reply, request};

const MAX_CALLS_IN_FLIGHT: usize = 64;
const MAX_BYTES_IN_FLIGHT: usize = 4 << 20;
/// A file is committed when its chunks take `MAX_HELD` bytes, or all files' take `MAX_HELD_BY_ALL`.
const MAX_HELD: usize = 16 << 20;
const MAX_HELD_BY_ALL: usize = 128 << 20;
/// The memory that a chunk is charged besides its data.
const CHUNK_BYTES: usize = 128;
/// Chunks are replayed as stable writes, so only a server that ignores that flag needs a second
/// replay.
const MAX_REPLAYS: usize = 8;

pub struct Writeback {
    /// The offset, the data and the writer.
    gathering: Option<(u64, Vec<u8>, Credentials)>,
    queued: VecDeque<Chunk>,
    in_flight: VecDeque<InFlight>,
    uncommitted: Vec<Chunk>,
    /// The write verifier and the connection's epoch from the reply to the first unstable WRITE.
    verifier: Option<(u64, u64)>,
    /// A later WRITE returned another verifier, so the server may have lost the earlier ones.
    is_lost: bool,
    /// Full-sized buffers from committed chunks, for reuse. Faulting in new memory costs as much as
    /// copying the data into it.
    spare: Vec<Vec<u8>>,
    /// Where the last full chunk ended. A write that starts there is given a full-sized buffer at
    /// once.
    stream_end: Option<u64>,
    held: usize,
    held_by_all: Arc<AtomicUsize>,
    /// The file's length including these writes, for appends. It is `None` until an append asks the
    /// server, and again once the server has every write.
    pub end: Option<u64>,
    /// How many times the flusher has visited since the last write.
    pub idle_rounds: u32,
}

struct Chunk {
    offset: u64,
    data: Arc<Vec<u8>>,
    who: Credentials,
    is_stable: bool,
}

struct InFlight {
    chunk: Chunk,
    /// How many bytes of the chunk earlier, short WRITEs have covered.
    done: usize,
    call: PendingCall,
}

/// The parts of the client and of the node that writing needs, and on whose behalf it waits.
#[derive(Clone, Copy)]
pub struct WriteContext<'a> {
    pub connection: &'a Arc<Connection>,
    /// The most bytes in one WRITE.
    pub max_write: usize,
    pub caller: Caller<'a>,
    pub handle: &'a FileHandle,
    pub freshness: &'a Mutex<Freshness>,
    pub write_errors: &'a WriteErrors,
    /// Where `syncfs` looks for a failure.
    pub failed_write: &'a Mutex<Option<Error>>,
}

impl WriteContext<'_> {
    fn record_failure(&self, error: Error) {
        *self.failed_write.lock() = Some(error.clone());
        self.write_errors.record(error);
    }
}

/// How many of a file's writes have failed after they returned, and the last error. Like Linux's
/// `errseq_t`, it lets each open file report a failure once.
#[derive(Default)]
pub struct WriteErrors(pub Mutex<Option<(u64, Error)>>);

impl WriteErrors {
    pub fn count(&self) -> u64 {
        self.0.lock().as_ref().map_or(0, |(count, _)| *count)
    }

    fn record(&self, error: Error) {
        let mut last = self.0.lock();
        *last = Some((last.as_ref().map_or(1, |(count, _)| count + 1), error));
    }
}

impl Chunk {
    fn end(&self) -> u64 {
        self.offset + self.data.len() as u64
    }

    fn send(
        self,
        done: usize,
        WriteContext { connection, caller, handle, .. }: WriteContext,
    ) -> InFlight {
        let payload = (Arc::clone(&self.data), done..self.data.len());
        let request = request::write(handle, self.offset + done as u64, payload, self.is_stable);
        let call = connection.begin(caller.acting_as(&self.who), request);
        InFlight { chunk: self, done, call }
    }
}

impl Writeback {
    pub fn new(held_by_all: &Arc<AtomicUsize>) -> Writeback {
        Writeback {
            gathering: None,
            queued: VecDeque::new(),
            in_flight: VecDeque::new(),
            uncommitted: Vec::new(),
            verifier: None,
            is_lost: false,
            spare: Vec::new(),
            stream_end: None,
            held: 0,
            held_by_all: Arc::clone(held_by_all),
            end: None,
            idle_rounds: 0,
        }
    }

    /// Returns how much of `data` it has taken, which is less than all only after an interrupt or a failed
    /// write. After EINTR it has taken nothing.
    pub fn add(&mut self, writing: WriteContext, data: &[u8], offset: u64) -> Result<usize> {
        let mut rest = data;
        match self.take_from(writing, &mut rest, offset) {
            Err(error) if error != Errno::EINTR || rest.len() == data.len() => Err(error),
            _ => Ok(data.len() - rest.len()),
        }
    }

    /// Advances `data` past each part as it is taken.
    fn take_from(
        &mut self,
        writing: WriteContext,
        data: &mut &[u8],
        mut offset: u64,
    ) -> Result<()> {
        let (full, who) = (writing.max_write, writing.caller.who);
        self.idle_rounds = 0;
        let write_errors = writing.write_errors.count();
        // An interrupted write may have left no room.
        self.make_room(writing)?;
        while !data.is_empty() {
            // A write has failed. The writer is about to get that error, and the remaining data
            // would only take as long again to fail.
            if writing.write_errors.count() != write_errors {
                self.end = None;
                break;
            }
            let is_contiguous = |(start, bytes, writer): &(u64, Vec<u8>, Credentials)| {
                start + bytes.len() as u64 == offset && writer == who
            };
            if !self.gathering.as_ref().is_some_and(is_contiguous) {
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
            (*data, offset) = (later, offset + now.len() as u64);
            self.end = self.end.map(|end| end.max(offset));
            if bytes.len() == full {
                self.seal(false);
                self.stream_end = Some(offset);
            }
            self.make_room(writing)?;
        }
        // Collect the replies that have arrived, so that an error is reported as early as possible.
        while self.in_flight.front().is_some_and(|sent| sent.call.is_answered()) {
            self.wait_for_oldest(writing)?;
        }
        Ok(())
    }

    /// Sends the sealed chunks, and commits them if they take too much memory.
    fn make_room(&mut self, writing: WriteContext) -> Result<()> {
        self.send_queued(writing)?;
        if self.held >= MAX_HELD
            || self.held > 0 && self.held_by_all.load(Relaxed) >= MAX_HELD_BY_ALL
        {
            self.commit_sealed(writing)?;
        }
        Ok(())
    }

    /// Sends every write and waits for the replies. If the server may have restarted since it
    /// accepted some of them, they are committed too.
    pub fn send_all(&mut self, writing: WriteContext) -> Result<()> {
        self.seal(false);
        self.drain(writing)?;
        self.end = None;
        if self.is_lost
            || self.verifier.is_some_and(|(_, epoch)| epoch != writing.connection.epoch())
        {
            self.commit_sealed(writing)?;
        }
        Ok(())
    }

    pub fn commit(&mut self, writing: WriteContext) -> Result<()> {
        // If this is the only chunk, send it as stable: a small file then needs no COMMIT.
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

    /// Sends the queued chunks, waiting for replies whenever the window is full.
    fn send_queued(&mut self, writing: WriteContext) -> Result<()> {
        let window = (MAX_BYTES_IN_FLIGHT / writing.max_write).min(MAX_CALLS_IN_FLIGHT);
        while let Some(next) = self.queued.front() {
            // The server may run calls in any order, so overlapping chunks are never in flight
            // together.
            let overlaps = |InFlight { chunk, .. }: &InFlight| {
                chunk.offset < next.end() && next.offset < chunk.end()
            };
            if self.in_flight.len() >= window || self.in_flight.iter().any(overlaps) {
                self.wait_for_oldest(writing)?;
            } else {
                self.in_flight.extend(self.queued.pop_front().map(|chunk| chunk.send(0, writing)));
            }
        }
        Ok(())
    }

    fn drain(&mut self, writing: WriteContext) -> Result<()> {
        self.send_queued(writing)?;
        while !self.in_flight.is_empty() {
            self.wait_for_oldest(writing)?;
        }
        Ok(())
    }

    /// Waits for the oldest call in flight.
    fn wait_for_oldest(&mut self, writing: WriteContext) -> Result<()> {
        let Some(mut sent) = self.in_flight.pop_front() else { return Ok(()) };
        let left = sent.chunk.data.len() - sent.done;
        let outcome = match sent.call.wait(writing.caller) {
            Err(error) if writing.caller.gave_up(&error) => {
                self.in_flight.push_front(sent);
                return Err(error);
            }
            reply => {
                reply.and_then(|reply| Ok((reply::write(&mut reply.results(), left)?, reply.epoch)))
            }
        };
        match outcome {
            Ok((written, epoch)) => {
                if let Some(verifier) = written.verifier {
                    self.is_lost |= self.verifier.get_or_insert((verifier, epoch)).0 != verifier;
                }
                if written.count < left {
                    self.in_flight.push_front(sent.chunk.send(sent.done + written.count, writing));
                } else {
                    // Keep even a stable chunk: a replay of earlier chunks may overwrite it.
                    self.uncommitted.push(sent.chunk);
                }
            }
            Err(error) => {
                writing.record_failure(error);
                // The server does not answer. Drop the other chunks, or each would take as long
                // again to time out.
                if sent.call.has_expired() {
                    self.discard_sealed(writing);
                }
            }
        }
        Ok(())
    }

    fn commit_sealed(&mut self, writing: WriteContext) -> Result<()> {
        let WriteContext { connection, caller, handle, freshness, .. } = writing;
        for replays in 0.. {
            self.drain(writing)?;
            let Some(((verifier, _), last)) = self.verifier.zip(self.uncommitted.last()) else {
                break;
            };
            let writer = caller.acting_as(&last.who);
            let reply = connection.begin(writer, request::commit(handle)).wait(writer);
            match reply.and_then(|reply| reply::commit(&mut reply.results())) {
                Ok(now) if now == verifier && !self.is_lost => break,
                Ok(_) if replays < MAX_REPLAYS => {
                    self.queued.extend(
                        self.uncommitted.drain(..).map(|chunk| Chunk { is_stable: true, ..chunk }),
                    );
                    (self.verifier, self.is_lost) = (None, false);
                    freshness.lock().touch();
                    continue;
                }
                Ok(_) => writing.record_failure(Error::with_reason(
                    Errno::EIO,
                    "the NFS server keeps losing writes",
                )),
                Err(error) if caller.gave_up(&error) => return Err(error),
                Err(error) => writing.record_failure(error),
            }
            break;
        }
        self.discard_sealed(writing);
        Ok(())
    }

    /// Drops every sealed chunk, in whichever stage it is.
    fn discard_sealed(&mut self, writing: WriteContext) {
        self.queued.clear();
        self.in_flight.clear();
        let buffers = self.uncommitted.drain(..).filter_map(|chunk| Arc::into_inner(chunk.data));
        self.spare.extend(buffers.filter(|buffer| buffer.capacity() == writing.max_write));
        self.spare.iter_mut().for_each(Vec::clear);
        (self.verifier, self.is_lost) = (None, false);
        self.held_by_all.fetch_sub(std::mem::take(&mut self.held), Relaxed);
    }

    /// Frees the spare buffers of a file that is no longer being written at full speed.
    pub fn free_spare_memory(&mut self) {
        self.spare = Vec::new();
    }
}

impl Drop for Writeback {
    fn drop(&mut self) {
        self.held_by_all.fetch_sub(self.held, Relaxed);
    }
}
