//! The connection to a server, the calls that await replies on it, and the thread that reads them.

use std::collections::HashMap;
use std::io::{self, BufReader, Read};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use lightfoot::{Credentials, Error, Result};
use parking_lot::{Condvar, Mutex};
use socket2::SockRef;

use super::Endpoint;
use super::caller::POLL;
use crate::Options;
use crate::wire::record::{self, Unread};
use crate::wire::{malformed, rpc};

const DIAL_PATIENCE: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Connection {
    pub(super) endpoint: Endpoint,
    pub(super) timeout: Duration,
    pub(super) root_as: Option<Credentials>,
    /// After how many timeouts a call fails; `None` on a hard mount.
    pub(super) max_timeouts: Option<u32>,
    pub(super) state: Mutex<State>,
    /// A call needs a link, or the connection is closed.
    pub(super) wanted: Condvar,
}

pub(super) struct State {
    pub(super) link: Option<Arc<Link>>,
    pub(super) calls: HashMap<u32, Slot>,
    pub(super) next_id: u32,
    /// The number of the latest link, from 1.
    links: u64,
    pub(super) is_wanted: bool,
    pub(super) is_closed: bool,
    /// Why there is no link.
    pub(super) trouble: Option<Error>,
}

/// One TCP connection.
pub(super) struct Link {
    pub(super) number: u64,
    pub(super) stream: TcpStream,
    /// Held while a call is written.
    pub(super) turn: Mutex<()>,
    /// How many bytes have come.
    pub(super) heard: AtomicU64,
}

#[derive(Default)]
pub(super) struct Slot {
    /// The number of the link that it was last sent on, or 0.
    pub(super) sent_on: u64,
    pub(super) reply: Option<Result<Vec<u8>>>,
    pub(super) waiter: Option<Thread>,
}

impl Link {
    /// The reading thread then makes another.
    pub(super) fn cut(&self) {
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}

impl Read for &Link {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = (&self.stream).read(buffer)?;
        self.heard.fetch_add(count as u64, Relaxed);
        Ok(count)
    }
}

impl State {
    fn wake(&self) {
        self.calls.values().filter_map(|slot| slot.waiter.as_ref()).for_each(Thread::unpark);
    }

    fn attach(&mut self, stream: TcpStream) -> Result<Arc<Link>> {
        // So that a caller whose call the server does not take can still give up.
        stream.set_write_timeout(Some(POLL))?;
        stream.set_read_timeout(None)?;
        // Closing it then drops the calls that have not left. They could arrive after later ones.
        SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
        self.links += 1;
        let (turn, heard) = Default::default();
        let link = Arc::new(Link { number: self.links, stream, turn, heard });
        (self.link, self.trouble) = (Some(Arc::clone(&link)), None);
        self.wake();
        Ok(link)
    }
}

impl Connection {
    /// Takes over the first link. The thread runs until [`Connection::close`].
    pub fn start(endpoint: Endpoint, stream: TcpStream, options: &Options) -> Result<Arc<Self>> {
        let mut state = State {
            link: None,
            calls: HashMap::new(),
            // Or the server could take a call for one that an earlier process sent from this port.
            next_id: fastrand::u32(..),
            links: 0,
            is_wanted: false,
            is_closed: false,
            trouble: None,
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

    /// Has every waiting caller look whether it is to go on.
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

    /// Closes its socket, which must come before any of its calls is sent on another.
    fn retire(&self, link: Arc<Link>) {
        link.cut();
        self.state.lock().link = None;
        // Whoever is sending on it fails at once.
        while Arc::strong_count(&link) > 1 {
            thread::sleep(Duration::from_micros(100));
        }
    }

    /// Hands out replies until the link fails. Returns whether it brought any.
    fn receive(&self, link: &Link) -> bool {
        let (mut reader, mut has_served) = (BufReader::new(link), false);
        let (id, fault) = loop {
            match record::read(&mut reader) {
                Ok(record) if rpc::is_reply(&record) => has_served |= self.deliver(record),
                Ok(record) => break (record::id(&record), "it is no RPC reply"),
                Err(Unread::Oversized(id)) => break (id, "it is too long"),
                Err(Unread::Cut(_)) => return has_served,
            }
        };
        // To send the call again would bring the same, for ever. If it is not known which call it
        // is, that goes for all.
        let mut state = self.state.lock();
        let culprit = id.filter(|id| state.calls.contains_key(id));
        for (id, slot) in &mut state.calls {
            if slot.sent_on == link.number && culprit.is_none_or(|culprit| culprit == *id) {
                slot.reply.get_or_insert_with(|| Err(malformed(fault)));
            }
        }
        state.link = None;
        state.wake();
        has_served
    }

    /// Returns whether a call was waiting for it. Others were given up, or answered already.
    fn deliver(&self, record: Vec<u8>) -> bool {
        let mut state = self.state.lock();
        let Some(slot) = record::id(&record).and_then(|id| state.calls.get_mut(&id)) else {
            return false;
        };
        slot.reply.get_or_insert(Ok(record));
        let waiter = slot.waiter.take();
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
            let due = Instant::now() + *pause;
            self.wanted.wait_while_until(&mut state, |state| !state.is_closed, due);
            self.wanted.wait_while(&mut state, |state| !state.is_closed && !state.is_wanted);
            if state.is_closed {
                return None;
            }
            *pause = (*pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE.min(self.timeout));
            drop(state);
            let stream = self.endpoint.dial(source, DIAL_PATIENCE);
            state = self.state.lock();
            if state.is_closed {
                return None;
            }
            match stream.and_then(|stream| state.attach(stream)) {
                Ok(link) => return Some(link),
                Err(error) => state.trouble = Some(error),
            }
        }
    }
}
