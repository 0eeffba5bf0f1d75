//! One call, from its first transmission to its reply: timeouts, retransmissions, and backing off
//! while the server answers JUKEBOX (busy).

use std::io::{ErrorKind, IoSlice, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use lightfoot::{Credentials, Errno, Error, Result};

use super::caller::POLL;
use super::connection::{CallState, Link};
use super::{Caller, Connection};
use crate::wire::rpc::{self, Request};
use crate::wire::status::JUKEBOX;
use crate::wire::xdr::Decoder;

const FIRST_BACKOFF: Duration = Duration::from_millis(20);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// Timeouts grow to this, unless the first is longer.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(600);

/// A call that has been started. Dropping it abandons the call, and its reply is ignored.
pub struct PendingCall {
    connection: Arc<Connection>,
    request: Request,
    who: Credentials,
    id: u32,
    transmissions: u32,
    /// When it next times out, or is sent again after the server was busy.
    due: Instant,
    timeouts: u32,
    /// The link's count of received bytes when the call was last sent.
    bytes_received: u64,
    /// When the server first answered JUKEBOX, and the length of the last pause.
    backoff: Option<(Instant, Duration)>,
    is_paused: bool,
}

pub struct Reply {
    pub record: Vec<u8>,
    /// Where the results start.
    start: usize,
    /// The call was sent more than once, so the server may have run it twice.
    pub was_resent: bool,
    /// The [epoch](Connection::epoch) in which it came.
    pub epoch: u64,
}

impl Reply {
    pub fn results(&self) -> Decoder<'_> {
        Decoder(&self.record[self.start..])
    }
}

impl Connection {
    /// Starts a call, and sends it if there is a link. [`PendingCall::wait`] deals with any
    /// failure.
    pub fn begin(self: &Arc<Self>, caller: Caller, request: Request) -> PendingCall {
        let (id, link) = self.register();
        let mut pending = PendingCall {
            connection: Arc::clone(self),
            request,
            who: self
                .root_as
                .as_ref()
                .filter(|_| caller.who.uid() == 0)
                .unwrap_or(caller.who)
                .clone(),
            id,
            transmissions: 0,
            due: Instant::now() + self.timeout,
            timeouts: 0,
            bytes_received: 0,
            backoff: None,
            is_paused: false,
        };
        link.inspect(|link| pending.send(link, caller));
        pending
    }

    fn register(&self) -> (u32, Option<Arc<Link>>) {
        let mut state = self.state.lock();
        while state.calls.contains_key(&state.next_id) {
            state.next_id = state.next_id.wrapping_add(1);
        }
        let id = state.next_id;
        state.next_id = id.wrapping_add(1);
        state.calls.insert(id, CallState::default());
        (id, state.link.clone())
    }
}

impl PendingCall {
    pub fn is_answered(&self) -> bool {
        self.connection.state.lock().calls.get(&self.id).is_some_and(|call| call.reply.is_some())
    }

    /// Whether it failed because the server did not answer.
    pub fn has_expired(&self) -> bool {
        self.connection.max_timeouts.is_some_and(|most| self.timeouts >= most)
    }

    /// Waits for the reply, retransmitting as needed. If `caller` gives up, the call stays pending
    /// and another caller may wait for it.
    pub fn wait(&mut self, caller: Caller) -> Result<Reply> {
        let connection = Arc::clone(&self.connection);
        // Start the timeout now if the call was never sent: only a wait asks for a new link.
        if (self.transmissions, self.timeouts, self.is_paused) == (0, 0, false) {
            self.due = Instant::now() + connection.timeout;
        }
        loop {
            let mut state = connection.state.lock();
            let (link, is_closed) = (state.link.clone(), state.is_closed);
            let call = state.calls.entry(self.id).or_default();
            let (reply, sent_on) = (call.reply.take(), call.sent_on);
            // Register before `caller.check()`, so that no wake-up is missed.
            call.waiter = reply.is_none().then(thread::current);
            if link.is_none() && reply.is_none() && !std::mem::replace(&mut state.is_wanted, true) {
                connection.wanted.notify_one();
            }
            drop(state);

            if let Some(record) = reply {
                match self.accept(record?, sent_on)? {
                    Some(reply) => return Ok(reply),
                    None => continue,
                }
            }
            caller.check()?;
            if is_closed {
                return Err(Errno::EIO.into());
            }
            let now = Instant::now();
            match link {
                link if now >= self.due => self.time_out(link.as_deref(), sent_on)?,
                Some(link) if link.number != sent_on && !self.is_paused => self.send(&link, caller),
                link => {
                    drop(link);
                    let until = caller.next_check().unwrap_or(self.due).min(self.due);
                    thread::park_timeout(until.duration_since(now));
                }
            }
        }
    }

    /// Waits until the server can no longer run the call later than one that is sent afterwards. Returns the
    /// reply, if there is one. It fails only if `caller` gives up.
    pub fn wait_without_resending(&mut self, caller: Caller) -> Result<Option<Reply>> {
        loop {
            let mut state = self.connection.state.lock();
            let link = state.link.clone();
            let call = state.calls.entry(self.id).or_default();
            let (reply, sent_on) = (call.reply.take(), call.sent_on);
            call.waiter = reply.is_none().then(thread::current);
            drop(state);

            if let Some(record) = reply {
                return Ok(record.and_then(|record| self.accept(record, sent_on)).ok().flatten());
            }
            // The call was never sent, or its link has been reset, which discards whatever is unsent.
            let Some(link) = link.filter(|link| link.number == sent_on) else { return Ok(None) };
            let now = Instant::now();
            if now >= self.due {
                link.cut();
                return Ok(None);
            }
            drop(link);
            caller.check()?;
            let until = caller.next_check().unwrap_or(self.due).min(self.due);
            thread::park_timeout(until.duration_since(now));
        }
    }

    /// Decodes a reply's header. Returns `None` after JUKEBOX, when the call is to be made again
    /// later.
    fn accept(&mut self, record: Vec<u8>, epoch: u64) -> Result<Option<Reply>> {
        let mut results = rpc::results(&record, self.request.program)?;
        let start = record.len() - results.0.len();
        if results.u32()? != JUKEBOX {
            return Ok(Some(Reply { record, start, was_resent: self.transmissions > 1, epoch }));
        }
        let (connection, now) = (&self.connection, Instant::now());
        let (since, pause) = match self.backoff {
            None => (now, FIRST_BACKOFF),
            Some((since, pause)) => (since, LONGEST_BACKOFF.min(pause * 2)),
        };
        let patience = connection.max_timeouts.map(|most| connection.timeout.saturating_mul(most));
        if patience.is_some_and(|patience| now + pause - since > patience) {
            return Err(Error::with_reason(Errno::EIO, "the NFS server stays too busy for a call"));
        }
        // Take a new id. Under the old one, the server would repeat JUKEBOX from its reply cache.
        let former = std::mem::replace(&mut self.id, connection.register().0);
        connection.state.lock().calls.remove(&former);
        self.transmissions = self.transmissions.saturating_sub(1);
        (self.backoff, self.due, self.is_paused) = (Some((since, pause)), now + pause, true);
        Ok(None)
    }

    fn time_out(&mut self, link: Option<&Link>, sent_on: u64) -> Result<()> {
        let (was_paused, first) = (std::mem::take(&mut self.is_paused), self.connection.timeout);
        self.timeouts = self.timeouts.saturating_add((!was_paused).into());
        // Each timeout is longer than the last, or a call that is merely slow would never complete.
        let span = first.saturating_mul(self.timeouts.saturating_add(1));
        self.due = Instant::now() + span.min(LONGEST_TIMEOUT.max(first));
        if was_paused {
            return Ok(());
        }
        match link.filter(|link| link.number == sent_on) {
            // Nothing has arrived since the call was sent. A peer that has vanished sends no reset,
            // so reconnect.
            Some(link) if link.bytes_received.load(Relaxed) == self.bytes_received => link.cut(),
            // Other replies have arrived, so the server has dropped this call. Send it again.
            Some(_) => self.mark_sent_on(0),
            None => {}
        }
        if !self.has_expired() {
            return Ok(());
        }
        let state = self.connection.state.lock();
        let reason = state.last_error.as_ref().and_then(Error::reason).map_or_else(
            || {
                format!(
                    "the NFS server at {} does not answer",
                    self.connection.endpoint.address.ip()
                )
            },
            str::to_owned,
        );
        Err(Error::with_reason(Errno::EIO, reason))
    }

    fn mark_sent_on(&self, link: u64) {
        self.connection.state.lock().calls.entry(self.id).or_default().sent_on = link;
    }

    /// Writes the call, unless the caller gives up or the call times out first.
    fn send(&mut self, link: &Link, caller: Caller) {
        let due = self.due;
        let may_wait = || caller.check().is_ok() && Instant::now() < due;
        let header = self.request.header(self.id, &self.who);
        let Ok(_guard) = link.send_lock.lock_checking(POLL, || may_wait().then_some(()).ok_or(()))
        else {
            return;
        };
        self.mark_sent_on(link.number);
        self.bytes_received = link.bytes_received.load(Relaxed);
        let [arguments, data, padding] = self.request.body();
        let mut parts = [&header, arguments, data, padding].map(IoSlice::new);
        let (mut rest, mut progress) = (&mut parts[..], Instant::now());
        while !rest.is_empty() {
            match (&link.stream).write_vectored(rest).map_err(|error| error.kind()) {
                Ok(count @ 1..) => {
                    IoSlice::advance_slices(&mut rest, count);
                    progress = Instant::now();
                }
                // Keep going while there is progress: closing a slow link would restart every call
                // on it.
                Err(ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted)
                    if caller.check().is_ok() && progress.elapsed() < self.connection.timeout => {}
                // The stream is unusable after a partly written call.
                _ => return link.cut(),
            }
        }
        self.transmissions += 1;
    }
}

impl Drop for PendingCall {
    fn drop(&mut self) {
        let call = self.connection.state.lock().calls.remove(&self.id);
        drop(call);
    }
}
