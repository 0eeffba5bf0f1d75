//! The work that interrupted callers have left behind. `ops::interrupted` finishes it.

use std::sync::Arc;

use lightfoot::{Credentials, Error};

use crate::lock::{FairMutex, Mutex};
use crate::node::Node;
use crate::open_file::OpenFile;
use crate::rpc::PendingCall;
use crate::wire::request::SetAttr;

#[derive(Default)]
pub struct Unfinished {
    pub changes: Mutex<Vec<Arc<Abandoned>>>,
    pub closes: Mutex<Vec<Close>>,
    /// Held while closes are finished, so that an empty list means that all of them are.
    pub closing: FairMutex<()>,
    /// A write that failed after its file was closed, until `syncfs` or the unmount reports it.
    pub lost_write: Mutex<Option<Error>>,
}

/// A change that was sent, and whose reply nobody awaits. The server may still make it.
pub struct Abandoned {
    /// The files or directories that it changes.
    pub nodes: Vec<Arc<Node>>,
    /// `None` once the server is done with it.
    pub call: FairMutex<Option<PendingCall>>,
    /// For an exclusive CREATE, the attributes that the new file is yet to be given, and by whom.
    pub then_set: Option<(SetAttr, Credentials)>,
}

/// What is left of a close.
pub enum Close {
    /// Committing the file's writes, and all that follows.
    Whole(Arc<Node>, Box<OpenFile>),
    /// Removing the `.nfs` name with this number.
    SillyName(u64),
}

impl Unfinished {
    pub fn is_empty(&self) -> bool {
        self.changes.lock().is_empty() && self.closes.lock().is_empty()
    }
}
