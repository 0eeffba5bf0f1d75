//! Opening, syncing and closing. The server is not told of opens. Close-to-open consistency comes
//! from fetching attributes at each open, and committing at each close of a writer.

use std::sync::Arc;

use lightfoot::backend::{Call, Inode};
use lightfoot::{Errno, OpenFlags, Result};

use crate::client::Client;
use crate::node::Node;
use crate::open_file::OpenFile;
use crate::rpc::Caller;
use crate::unfinished::Close;

impl Client {
    pub fn open(&self, call: &Call, node: Inode<Arc<Node>>, flags: OpenFlags) -> Result<OpenFile> {
        let caller = Caller::of(call);
        let mut open_state = caller.lock(&node.open_state)?;
        // An open by name has just sent a LOOKUP, which brought fresh attributes. Other opens need
        // a GETATTR.
        if open_state.may_be_stale || !call.is_by_name() {
            let (attributes, lease) = self.fetch_attributes(caller, &node)?;
            // A server may still answer for a file that it has removed.
            if attributes.nlink == 0 && open_state.silly_name.is_none() {
                return Err(Errno::ESTALE.into());
            }
            node.report(&attributes, lease);
            open_state.may_be_stale = false;
        }
        Ok(match node.metadata().is_dir() {
            true => OpenFile::directory(caller.who),
            false => OpenFile::file(&node, &mut open_state, caller.who, flags),
        })
    }

    pub fn sync(&self, caller: Caller, node: &Node, open: &OpenFile) -> Result<()> {
        self.commit(caller, node)?;
        open.check_writes(node)
    }

    /// If the caller gives up, the file stays open within the client, and keeps its writes, until
    /// [`Client::finish_interrupted`] closes it.
    pub fn close(&self, caller: Caller, node: &Arc<Node>, open: OpenFile) -> Result<()> {
        if !open.is_file {
            return Ok(());
        }
        let committed = if open.is_writer { self.commit(caller, node) } else { Ok(()) };
        let mut open_state = match committed.and_then(|()| caller.lock(&node.open_state)) {
            Ok(open_state) => open_state,
            Err(error) => {
                self.unfinished.closes.lock().push(Close::Whole(Arc::clone(node), Box::new(open)));
                return Err(error);
            }
        };
        open_state.count -= 1;
        let own =
            open_state.writers.iter().position(|writer| open.is_writer && *writer == open.opener);
        own.map(|at| open_state.writers.swap_remove(at));
        if open_state.count == 0 {
            self.remove_silly_name(caller, &mut open_state);
        }
        if open.is_writer { open.check_writes(node) } else { Ok(()) }
    }
}
