//! A thread that sends the writes which a file has gathered, if nothing else does soon, and
//! commits them when the file has come to rest.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use lightfoot::{Credentials, Result};

use super::writes::Writing;
use crate::client::Client;
use crate::node::Node;
use crate::rpc::Caller;

const DELAY: Duration = Duration::from_secs(1);
/// Until a commit the data takes memory, and after a restart would be written over other clients'.
const ROUNDS_TO_COMMIT: u32 = 10;
/// It is closing the connection that ends this thread's waits.
const PATIENCE: Duration = Duration::from_secs(365 * 86_400);

/// The thread ends when this is dropped.
pub struct Flusher(Arc<Sender<(Instant, Weak<Node>)>>);

impl Flusher {
    pub fn start(client: Arc<Client>) -> Result<Flusher> {
        let (sender, due_files) = mpsc::channel::<(Instant, Weak<Node>)>();
        let sender = Arc::new(sender);
        let own = Arc::downgrade(&sender);
        thread::Builder::new().name("nfs-flusher".into()).spawn(move || {
            for (due, node) in due_files {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                // What is not sent now is sent by the close.
                if let Some(node) =
                    node.upgrade().filter(|node| matches!(flush(&client, node), Ok(true)))
                {
                    own.upgrade().map(Flusher).inspect(|own| own.schedule(&node));
                }
            }
        })?;
        Ok(Flusher(sender))
    }

    pub fn schedule(&self, node: &Arc<Node>) {
        let _ = self.0.send((Instant::now() + DELAY, Arc::downgrade(node)));
    }
}

/// Returns whether to come by again.
fn flush(client: &Client, node: &Node) -> Result<bool> {
    // Each write is sent in the name of its own writer.
    let nobody = Credentials::new(65534, 65534);
    let caller = Caller::within(&nobody, PATIENCE);
    let mut slot = caller.lock(&node.writes)?;
    let Some(writes) = slot.as_mut() else {
        node.is_scheduled.store(false, Relaxed);
        return Ok(false);
    };
    writes.idle_rounds += 1;
    if writes.idle_rounds >= ROUNDS_TO_COMMIT {
        drop(slot);
        return client.commit(caller, node).map(|()| true);
    }
    writes.free_spare_memory();
    writes.send_all(Writing { client, caller, node }).map(|()| true)
}
