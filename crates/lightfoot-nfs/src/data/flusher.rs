//! A thread that sends the writes which a file has gathered, if nothing else does soon.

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
/// It is closing the connection that ends this thread's waits.
const PATIENCE: Duration = Duration::from_secs(365 * 86_400);

/// The thread ends when this is dropped.
pub struct Flusher(Sender<(Instant, Weak<Node>)>);

impl Flusher {
    pub fn start(client: Arc<Client>) -> Result<Flusher> {
        let (sender, due_files) = mpsc::channel::<(Instant, Weak<Node>)>();
        thread::Builder::new().name("nfs-flusher".into()).spawn(move || {
            for (due, node) in due_files {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                // What is not sent now is sent by the close.
                let _ = node.upgrade().map(|node| flush(&client, &node));
            }
        })?;
        Ok(Flusher(sender))
    }

    pub fn schedule(&self, node: &Arc<Node>) {
        let _ = self.0.send((Instant::now() + DELAY, Arc::downgrade(node)));
    }
}

fn flush(client: &Client, node: &Node) -> Result<()> {
    // Each write is sent in the name of its own writer.
    let nobody = Credentials::new(65534, 65534);
    let caller = Caller::within(&nobody, PATIENCE);
    let Some(writes) = &mut *caller.lock(&node.writes)? else { return Ok(()) };
    writes.is_scheduled = false;
    writes.free_spare_memory();
    writes.send_all(Writing { client, caller, node })
}
