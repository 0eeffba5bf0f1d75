//! What all calls on one mounted export share.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use lightfoot::Result;

use crate::Options;
use crate::kept::KeptFiles;
use crate::node::Nodes;
use crate::rpc::{Caller, Connection, Reply};
use crate::wire::reply::Limits;
use crate::wire::rpc::Request;

pub struct Client {
    pub connection: Arc<Connection>,
    pub options: Options,
    pub limits: Limits,
    pub nodes: Arc<Nodes>,
    pub kept: KeptFiles,
    /// The bytes that all files hold until they are committed.
    pub uncommitted: Arc<AtomicUsize>,
}

impl Client {
    pub fn call(&self, caller: Caller, request: Request) -> Result<Reply> {
        self.connection.begin(caller, request).wait(caller)
    }
}
