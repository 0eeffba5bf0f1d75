//! The state that all operations on one mounted export share. The operations are in `ops`.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use lightfoot::Result;

use crate::Options;
use crate::node::Nodes;
use crate::rpc::{Caller, Connection, Reply};
use crate::silly_names::SillyNames;
use crate::wire::reply::Limits;
use crate::wire::rpc::Request;

pub struct Client {
    pub connection: Arc<Connection>,
    pub options: Options,
    pub limits: Limits,
    pub nodes: Arc<Nodes>,
    pub silly_names: SillyNames,
    /// The memory taken by uncommitted writes, over all files.
    pub uncommitted: Arc<AtomicUsize>,
}

impl Client {
    pub fn call(&self, caller: Caller, request: Request) -> Result<Reply> {
        self.connection.begin(caller, request).wait(caller)
    }
}
