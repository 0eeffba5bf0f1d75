//! The connection to a server, the calls that await replies, and the thread that reads the replies.
//!
//! A [`Connection`] outlives its TCP connections, which are called links. When a link fails, the
//! thread makes a new one as soon as a call needs it, and each waiting caller sends its call again.

use std::collections::HashMap;
use std::io::{self, BufReader, Read};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, PoisonError};
use std::thread::{self, Thread};
use std::time::Duration;

use lightfoot::{Credentials, Error, Result};
use socket2::SockRef;

use super::Endpoint;
use super::caller::POLL;
use crate::Options;
use crate::lock::{FairMutex, Mutex};
use crate::wire::record::{self, RecordError};
use crate::wire::{malformed, rpc};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Connection {
    pub(super) endpoint: Endpoint,
    pub(super) timeout: Duration,
    pub(super) root_as: Option<Credentials>,
    /// After how many timeouts a call fails; `None` on a hard mount.
    pub(super) max_timeouts: Option<u32>,
    pub(super) state: Mutex<State>,
    /// Signalled when a call needs a link, or when the connection is closed.
    pub(super) wanted: Condvar,
}

pub(super) struct State {
    pub(super) link: Option<Arc<Link>>,
    pub(super) calls: HashMap<u32, CallState>,
    pub(super) next_id: u32,
    /// The number of the latest link, from 1.
    links: u64,
    pub(super) is_wanted: bool,
    pub(super) is_closed: bool,
    /// Why the last attempt to connect failed.
    pub(super) last_error: Option<Error>,
}

/// One TCP connection.
pub(super) struct Link {
    pub(super) number: u64,
    pub(super) stream: TcpStream,
    /// Held while a call is written, so that calls do not interleave.
    pub(super) send_lock: FairMutex<()>,
    /// A timeout compares this count to tell a dead link from a call that the server dropped.
    pub(super) bytes_received: AtomicU64,
}

#[derive(Default)]
pub(super) struct CallState {
    /// The number of the link on which the call was last sent, or 0 if it has to be sent.
    pub(super) sent_on: u64,
    pub(super) reply: Option<Result<Vec<u8>>>,
    pub(super) waiter: Option<Thread>,
}

impl Link {
    /// Shuts the socket down. The reading thread notices, and makes a new link when one is needed.
    pub(super) fn cut(&self) {
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}

impl Read for &Link {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = (&self.stream).read(buffer)?;
        self.bytes_received.fetch_add(count as u64, Relaxed);
        Ok(count)
    }
}

impl State {
    fn wake(&self) {
        self.calls.values().filter_map(|call| call.waiter.as_ref()).for_each(Thread::unpark);
    }

    fn attach(&mut self, stream: TcpStream) -> Result<Arc<Link>> {
        // A sender must be able to give up even if the server has stopped reading.
        stream.set_write_timeout(Some(POLL))?;
        stream.set_read_timeout(None)?;
        // Closing the socket then discards unsent calls, which could otherwise reach the server
        // after later calls on the next link.
        SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
        self.links += 1;
        let (send_lock, bytes_received) = Default::default();
        let link = Arc::new(Link { number: self.links, stream, send_lock, bytes_received });
        (self.link, self.last_error) = (Some(Arc::clone(&link)), None);
        self.wake();
        Ok(link)
    }
}

impl Connection {
    /// Starts the reading thread on `stream`. It runs until [`Connection::close`].
    pub fn start(endpoint: Endpoint, stream: TcpStream, options: &Options) -> Result<Arc<Self>> {
        let mut state = State {
            link: None,
            calls: HashMap::new(),
            // Random, or the server's reply cache could mistake a call for one that an earlier
            // process sent from the same port.
            next_id: fastrand::u32(..),
            links: 0,
            is_wanted: false,
            is_closed: false,
            last_error: None,
        };
        let link = state.attach(stream)?;
        let connection = Arc::new(Connection {
            endpoint,
            timeout: options.timeout,
            root_as: options.root_as.clone(),
            max_timeouts: options.is_soft.then_some(options.retransmissions.saturating_add(1)),
            state: Mutex::new(state),
            wanted: Condvar::new(),
        });
        let shared = Arc::clone(&connection);
        thread::Builder::new().name("nfs-replies".into()).spawn(move || shared.run(link))?;
        Ok(connection)
    }

    /// Changes whenever a new link is made, and so whenever the server may have restarted.
    pub fn epoch(&self) -> u64 {
        self.state.lock().links
    }

    /// Wakes every waiting caller, so that each checks whether it has been aborted.
    pub fn wake(&self) {
        self.state.lock().wake();
    }

    /// Fails all calls, now and later.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        state.link.take().inspect(|link| link.cut());
        state.wake();
        self.wanted.notify_one();
    }

    fn run(&self, first: Arc<Link>) {
        let (mut next, mut pause) = (Some(first), Duration::ZERO);
        while let Some(link) = next {
            let source = link.stream.local_addr().ok().map(|address| address.port());
            if self.receive(&link) {
                pause = Duration::ZERO;
            }
            self.retire(link);
            next = self.redial(source, &mut pause);
        }
    }

    /// Closes a link's socket. That must happen before any of its calls is sent on another link.
    fn retire(&self, link: Arc<Link>) {
        link.cut();
        self.state.lock().link = None;
        // A thread that is sending on the link fails at once and drops its reference.
        while Arc::strong_count(&link) > 1 {
            thread::sleep(Duration::from_micros(100));
        }
    }

    /// Delivers replies until the link fails. Returns whether any call was answered.
    fn receive(&self, link: &Link) -> bool {
        let (mut reader, mut has_served) = (BufReader::new(link), false);
        let (id, fault) = loop {
            match record::read(&mut reader) {
                Ok(record) if rpc::is_reply(&record) => has_served |= self.deliver(record),
                Ok(record) => break (record::id(&record), "it is no RPC reply"),
                Err(RecordError::Oversized(id)) => break (id, "it is too long"),
                Err(RecordError::Io(_)) => return has_served,
            }
        };
        // Fail the call, since a retransmission would get the same bad reply for ever. If the reply
        // does not identify a call, fail all that were sent on this link.
        let mut state = self.state.lock();
        let culprit = id.filter(|id| state.calls.contains_key(id));
        for (id, call) in &mut state.calls {
            if call.sent_on == link.number && culprit.is_none_or(|culprit| culprit == *id) {
                call.reply.get_or_insert_with(|| Err(malformed(fault)));
            }
        }
        state.link = None;
        state.wake();
        has_served
    }

    /// Hands a reply to its call. Returns false if the call has been dropped.
    fn deliver(&self, record: Vec<u8>) -> bool {
        let mut state = self.state.lock();
        let Some(call) = record::id(&record).and_then(|id| state.calls.get_mut(&id)) else {
            return false;
        };
        call.reply.get_or_insert(Ok(record));
        let waiter = call.waiter.take();
        drop(state);
        waiter.inspect(|waiter| waiter.unpark());
        true
    }

    /// Makes a link once a call needs one. `None` if the connection is closed first.
    fn redial(&self, source: Option<u16>, pause: &mut Duration) -> Option<Arc<Link>> {
        let mut state = self.state.lock();
        loop {
            state.is_wanted = false;
            state.wake();
            let paused = self.wanted.wait_timeout_while(state, *pause, |state| !state.is_closed);
            state = paused.unwrap_or_else(PoisonError::into_inner).0;
            let wanted =
                self.wanted.wait_while(state, |state| !state.is_closed && !state.is_wanted);
            state = wanted.unwrap_or_else(PoisonError::into_inner);
            if state.is_closed {
                return None;
            }
            *pause = (*pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE.min(self.timeout));
            drop(state);
            let stream = self.endpoint.dial(source, CONNECT_TIMEOUT);
            state = self.state.lock();
            if state.is_closed {
                return None;
            }
            match stream.and_then(|stream| state.attach(stream)) {
                Ok(link) => return Some(link),
                Err(error) => state.last_error = Some(error),
            }
        }
    }
}
