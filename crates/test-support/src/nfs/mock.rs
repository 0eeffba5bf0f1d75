//! An NFSv3 server in this process, over a tmpfs. It has no cache of replies, so a call that is
//! sent again is run again.

use std::io::{BufReader, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use lightfoot::{Task, Tmpfs};

use super::procedures::Export;
use super::server::{Listener, Server};
use super::xdr::{Call, Output, framed, read_record};

/// Where servers may differ.
#[derive(Clone, Copy)]
pub struct Habits {
    /// The most that one READ or WRITE may carry.
    pub transfer: u32,
    /// It leaves out all that is optional, lacks READDIRPLUS and exclusive creation, reads and
    /// writes less than it is asked to, and has cookies of 64 bits.
    pub is_grudging: bool,
}

impl Habits {
    pub const USUAL: Habits = Habits { transfer: 64 << 10, is_grudging: false };
    pub const GRUDGING: Habits = Habits { transfer: 4096, is_grudging: true };
}

type Refusal = Box<dyn FnMut(&Call) -> Option<u32> + Send>;

pub struct Mock {
    /// What it serves. A change made here is one by another client.
    pub tree: Task,
    state: Arc<Mutex<State>>,
    listener: Listener,
}

struct State {
    store: Export,
    refusal: Refusal,
}

impl Mock {
    pub fn start() -> Mock {
        Mock::with(Habits::USUAL)
    }

    pub fn with(habits: Habits) -> Mock {
        // With the coarse clock, two changes to a directory could leave it the same time.
        let tree = Task::new(Tmpfs::new().clock(|| SystemTime::now().into()));
        let state = State { store: Export::new(tree.clone(), habits), refusal: Box::new(|_| None) };
        let state = Arc::new(Mutex::new(state));
        let shared = Arc::clone(&state);
        Mock { tree, state, listener: Listener::start(move |stream| serve(stream, &shared)) }
    }

    /// Shows each call to `refusal` first. If that gives a status, the call fails with it.
    pub fn refuse(&self, refusal: impl FnMut(&Call) -> Option<u32> + Send + 'static) {
        self.state.lock().unwrap().refusal = Box::new(refusal);
    }
}

impl Server for Mock {
    fn url(&self) -> String {
        format!("nfs://127.0.0.1/export?nfsport={0}&mountport={0}", self.listener.port)
    }

    fn restart(&self, name: &str, safe: u64) {
        let mut state = self.state.lock().unwrap();
        self.listener.cut_all();
        self.tree.truncate(name, safe).unwrap();
        state.store.verifier += 1;
    }
}

fn serve(mut stream: &TcpStream, state: &Mutex<State>) {
    let mut calls = BufReader::new(stream);
    while let Some(record) = read_record(&mut calls) {
        let (call, mut reply) = (Call::parse(&record), Output::default());
        reply.words(&[call.id, 1, 0, 0, 0, 0]);
        let mut state = state.lock().unwrap();
        match (state.refusal)(&call).map_or_else(|| state.store.run(&call), Err) {
            Ok(results) => reply.words(&[0]).0.extend(results.0),
            Err(status) => state.store.explain(&call, reply.words(&[status])),
        }
        drop(state);
        if stream.write_all(&framed(&reply.0, usize::MAX)).is_err() {
            return;
        }
    }
}
