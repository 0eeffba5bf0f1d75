//! The background thread that visits each file with pending writes once a second. It sends the data
//! that has been gathered, and commits it once the file has been idle for ten visits. It also finishes the work
//! of interrupted callers.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use lightfoot::{Credentials, Result};

use crate::client::Client;
use crate::node::Node;
use crate::rpc::Caller;

const DELAY: Duration = Duration::from_secs(1);
/// Uncommitted data takes memory, and a replay after a server restart would overwrite other
/// clients' newer writes, so it is not kept for long.
const ROUNDS_TO_COMMIT: u32 = 10;
/// The thread ends when this is dropped.
pub struct Flusher(Arc<Sender<(Instant, Weak<Node>)>>);

impl Flusher {
    pub fn start(client: Arc<Client>) -> Result<Flusher> {
        let (sender, due_files) = mpsc::channel::<(Instant, Weak<Node>)>();
        let sender = Arc::new(sender);
        let own = Arc::downgrade(&sender);
        thread::Builder::new().name("nfs-flusher".into()).spawn(move || {
            // These credentials are never sent: each WRITE carries those of its own writer.
            let nobody = Credentials::new(65534, 65534);
            for (due, node) in due_files {
                let caller = Caller::patient(&nobody);
                let _ = client.finish_interrupted(caller);
                thread::sleep(due.saturating_duration_since(Instant::now()));
                // After an error the file is not visited again. Closing it sends the rest.
                if let Some(node) =
                    node.upgrade().filter(|node| matches!(flush(&client, caller, node), Ok(true)))
                {
                    own.upgrade().map(Flusher).inspect(|own| own.schedule(&node));
                }
            }
        })?;
        Ok(Flusher(sender))
    }

    /// Makes the thread look for the work of interrupted callers.
    pub fn wake(&self) {
        let _ = self.0.send((Instant::now(), Weak::new()));
    }

    pub fn schedule(&self, node: &Arc<Node>) {
        let _ = self.0.send((Instant::now() + DELAY, Arc::downgrade(node)));
    }
}

/// Returns whether the file needs another visit.
fn flush(client: &Client, caller: Caller, node: &Node) -> Result<bool> {
    let mut guard = caller.lock(&node.writes)?;
    let Some(writes) = guard.as_mut() else {
        node.is_scheduled.store(false, Relaxed);
        return Ok(false);
    };
    writes.idle_rounds += 1;
    if writes.idle_rounds >= ROUNDS_TO_COMMIT {
        drop(guard);
        return client.commit(caller, node).map(|()| true);
    }
    writes.free_spare_memory();
    writes.send_all(client.write_context(caller, node)).map(|()| true)
}
