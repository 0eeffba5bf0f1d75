//! A proxy on loopback that counts calls, and does to each reply what a test says.

use std::collections::{BTreeMap, HashMap};
use std::io::{BufReader, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use super::server::Listener;
use super::xdr::{Call, Procedure, framed, read_record};

/// What becomes of a reply.
#[derive(Clone, Copy)]
pub enum Fate {
    Pass,
    /// Later replies may overtake it.
    Delay(Duration),
    /// It goes in fragments of this many bytes.
    Split(usize),
    /// The connection ends after this many of its bytes.
    Cut(usize),
    Drop,
    /// It waits for [`Proxy::release`].
    Hold,
    /// It goes with no record mark, so the rule can supply its own.
    Raw,
}

type Rule = Box<dyn FnMut(&Call, &mut Vec<u8>) -> Fate + Send>;
/// When to send which bytes, and whether the connection ends with them.
type Parcel = (Instant, Vec<u8>, bool);

pub struct Proxy {
    url: String,
    shared: Arc<Shared>,
    _listener: Listener,
}

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    rule: Rule,
    calls: Vec<(Procedure, u32)>,
    held: Vec<(Sender<Parcel>, Vec<u8>)>,
    is_frozen: bool,
}

/// The calls of one connection that the server has yet to answer.
#[derive(Default)]
struct Unanswered {
    calls: HashMap<u32, Call>,
    is_cut: bool,
}

impl Proxy {
    /// Stands before the NFS port of `url`.
    pub fn start(url: &str) -> Proxy {
        let port: u16 =
            url.split("nfsport=").nth(1).unwrap().split('&').next().unwrap().parse().unwrap();
        let state = State {
            rule: Box::new(|_, _| Fate::Pass),
            calls: Vec::new(),
            held: Vec::new(),
            is_frozen: false,
        };
        let shared = Arc::new(Shared { state: Mutex::new(state), changed: Condvar::new() });
        let for_threads = Arc::clone(&shared);
        let listener = Listener::start(move |client| for_threads.relay(client, port));
        let url = url.replace(&format!("nfsport={port}"), &format!("nfsport={}", listener.port));
        Proxy { url, shared, _listener: listener }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// `rule` gets each call with its reply, which it may change.
    pub fn set_rule(&self, rule: impl FnMut(&Call, &mut Vec<u8>) -> Fate + Send + 'static) {
        self.shared.state.lock().unwrap().rule = Box::new(rule);
    }

    /// Gives `fate` to the reply to the next call that `is_due`, and passes all others.
    pub fn once(&self, is_due: impl Fn(&Call) -> bool + Send + 'static, fate: Fate) {
        let mut fate = Some(fate);
        self.set_rule(move |call, _| fate.take_if(|_| is_due(call)).unwrap_or(Fate::Pass));
    }

    /// The procedure and id of each call since this was last asked.
    pub fn take_calls(&self) -> Vec<(Procedure, u32)> {
        std::mem::take(&mut self.shared.state.lock().unwrap().calls)
    }

    pub fn await_held(&self, count: usize) {
        let (state, patience) = (self.shared.state.lock().unwrap(), Duration::from_secs(30));
        let waited = self
            .shared
            .changed
            .wait_timeout_while(state, patience, |state| state.held.len() < count);
        let held = waited.unwrap().0.held.len();
        if held < count {
            self.set_rule(|_, _| Fate::Pass);
            self.release();
            panic!("only {held} of {count} replies came to be held");
        }
    }

    /// Sends the replies that are held, the latest first.
    pub fn release(&self) {
        for (courier, bytes) in self.shared.state.lock().unwrap().held.drain(..).rev() {
            let _ = courier.send((Instant::now(), bytes, false));
        }
    }

    /// While it is frozen it reads no calls, like a server that has hung.
    pub fn freeze(&self, is_frozen: bool) {
        self.shared.state.lock().unwrap().is_frozen = is_frozen;
        self.shared.changed.notify_all();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.freeze(false);
        self.release();
    }
}

impl Shared {
    fn relay(&self, client: &TcpStream, port: u16) {
        let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { return };
        server.set_nodelay(true).unwrap();
        let (unanswered, (courier, parcels)) = (Mutex::default(), mpsc::channel());
        thread::scope(|scope| {
            scope.spawn(|| {
                deliver(parcels, client);
                let _ = client.shutdown(Shutdown::Both);
            });
            scope.spawn(|| {
                self.relay_calls(client, &server, &unanswered);
                let _ = server.shutdown(Shutdown::Both);
            });
            let last_bytes = self.relay_replies(&server, &unanswered, &courier);
            let _ = courier.send((Instant::now(), last_bytes, true));
        });
    }

    fn relay_calls(
        &self,
        client: &TcpStream,
        mut server: &TcpStream,
        unanswered: &Mutex<Unanswered>,
    ) {
        let mut calls = BufReader::new(client);
        while let Some(record) = read_record(&mut calls) {
            let call = Call::parse(&record);
            let state = self.state.lock().unwrap();
            self.changed
                .wait_while(state, |state| state.is_frozen)
                .unwrap()
                .calls
                .push((call.procedure, call.id));
            let mut unanswered = unanswered.lock().unwrap();
            if !unanswered.is_cut {
                unanswered.calls.insert(call.id, call);
                drop(unanswered);
                let _ = server.write_all(&framed(&record, usize::MAX));
            }
        }
    }

    /// Returns what the client is to get before the connection ends.
    fn relay_replies(
        &self,
        server: &TcpStream,
        unanswered: &Mutex<Unanswered>,
        courier: &Sender<Parcel>,
    ) -> Vec<u8> {
        let (mut replies, mut last_bytes) = (BufReader::new(server), Vec::new());
        while let Some(mut reply) = read_record(&mut replies) {
            let mut unanswered = unanswered.lock().unwrap();
            let call = unanswered.calls.remove(&u32::from_be_bytes(*reply.first_chunk().unwrap()));
            if let Some(call) = call.filter(|_| !unanswered.is_cut) {
                let mut state = self.state.lock().unwrap();
                let (fate, now) = ((state.rule)(&call, &mut reply), Instant::now());
                let whole = framed(&reply, usize::MAX);
                match fate {
                    Fate::Pass => _ = courier.send((now, whole, false)),
                    Fate::Delay(span) => _ = courier.send((now + span, whole, false)),
                    Fate::Split(size) => _ = courier.send((now, framed(&reply, size), false)),
                    Fate::Raw => _ = courier.send((now, reply, false)),
                    Fate::Drop => {}
                    Fate::Cut(len) => {
                        (unanswered.is_cut, last_bytes) =
                            (true, whole[..len.min(whole.len() - 1)].to_vec())
                    }
                    Fate::Hold => {
                        state.held.push((courier.clone(), whole));
                        self.changed.notify_all();
                    }
                }
            }
            // Not before, or the server could run a call of this connection after later ones of
            // the next. No client can guard against that once the call has arrived.
            if unanswered.is_cut && unanswered.calls.is_empty() {
                break;
            }
        }
        last_bytes
    }
}

/// Writes each parcel when it is due.
fn deliver(parcels: Receiver<Parcel>, mut client: &TcpStream) {
    let mut waiting = BTreeMap::<(Instant, u64), (Vec<u8>, bool)>::new();
    for serial in 0.. {
        let due = waiting.first_key_value().map(|((due, _), _)| *due);
        match parcels.recv_timeout(
            due.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now())),
        ) {
            Ok((due, bytes, is_last)) => _ = waiting.insert((due, serial), (bytes, is_last)),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        while let Some(first) =
            waiting.first_entry().filter(|first| first.key().0 <= Instant::now())
        {
            let (bytes, is_last) = first.remove();
            if client.write_all(&bytes).is_err() || is_last {
                return;
            }
        }
    }
}
