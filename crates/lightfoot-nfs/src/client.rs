//! The state that all operations on one mounted export share. The operations are in `ops`.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use lightfoot::{Error, Result};

use crate::Options;
use crate::lock::Mutex;
use crate::node::Nodes;
use crate::rpc::{Caller, Connection, Reply};
use crate::silly_names::SillyNames;
use crate::unfinished::Unfinished;
use crate::wire::reply::Limits;
use crate::wire::rpc::Request;

pub struct Client {
    pub connection: Arc<Connection>,
    pub options: Options,
    pub limits: Limits,
    pub root_mask: u64,
    pub nodes: Arc<Nodes>,
    pub silly_names: SillyNames,
    /// The memory taken by uncommitted writes, over all files.
    pub uncommitted: Arc<AtomicUsize>,
    /// The last write to any file that has failed since the last `syncfs`.
    pub failed_write: Mutex<Option<Error>>,
    pub unfinished: Unfinished,
}

impl Client {
    /// The inode number to show for that in a reply's attributes. In the root's filesystem it is the server's file id.
    pub fn ino(&self, masked: u64) -> u64 {
        masked ^ self.root_mask
    }

    /// Makes a call that changes nothing.
    pub fn call(&self, caller: Caller, request: Request) -> Result<Reply> {
        caller.check()?;
        self.connection.begin(caller, request).wait(caller)
    }
}
