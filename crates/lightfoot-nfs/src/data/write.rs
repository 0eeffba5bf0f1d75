//! The calls that add to a file's writes, or have to come after them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use lightfoot::{Errno, Result};

use super::writes::Writing;
use super::{Flusher, Writes};
use crate::client::Client;
use crate::node::Node;
use crate::open::Open;
use crate::rpc::Caller;

impl Client {
    /// Writes at `offset`, or with `None` at the end. Returns where, and how much.
    pub fn write(
        &self,
        caller: Caller,
        (node, open): (&Arc<Node>, &Open),
        data: &[u8],
        offset: Option<u64>,
        flusher: &Flusher,
    ) -> Result<(u64, usize)> {
        open.check_writes(node)?;
        let offset = offset.map_or_else(|| self.end_of(caller, node), Ok)?;
        let data = match self.limits.file.saturating_sub(offset).min(data.len() as u64) {
            0 => return Err(Errno::EFBIG.into()),
            room => &data[..room as usize],
        };
        let mut writes = caller.lock(&node.writes)?;
        let writes = writes.get_or_insert_with(|| Box::new(Writes::new(self)));
        let mut freshness = node.freshness.lock();
        (freshness.is_dirty, freshness.version) = (true, freshness.version + 1);
        drop(freshness);
        if !node.is_scheduled.swap(true, Relaxed) {
            flusher.schedule(node);
        }
        writes.add(
            Writing { client: self, caller: caller.acting_as(&open.opener), node },
            data,
            offset,
        )?;
        open.check_writes(node).map(|()| (offset, data.len()))
    }

    /// The protocol has no append, so the server is asked, unless writes are on their way to it.
    /// The core lets nothing else change the file meanwhile.
    fn end_of(&self, caller: Caller, node: &Node) -> Result<u64> {
        if let Some(end) = caller.lock(&node.writes)?.as_ref().and_then(|writes| writes.end) {
            return Ok(end);
        }
        let end = self.fetch_attributes(caller, node)?.0.size;
        caller.lock(&node.writes)?.get_or_insert_with(|| Box::new(Writes::new(self))).end =
            Some(end);
        Ok(end)
    }

    /// Puts every write that has returned on the server's storage, or records that it has failed.
    pub fn commit(&self, caller: Caller, node: &Node) -> Result<()> {
        let mut slot = caller.lock(&node.writes)?;
        let Some(writes) = &mut *slot else { return Ok(()) };
        writes.commit(Writing { client: self, caller, node })?;
        *slot = None;
        let mut freshness = node.freshness.lock();
        freshness.is_dirty = false;
        freshness.touch();
        Ok(())
    }

    /// Runs `ask` when the server has every write that has returned. It gets the version of the
    /// file's data that it can count on.
    pub fn after_writes<T>(
        &self,
        caller: Caller,
        node: &Node,
        mut ask: impl FnMut(u64) -> Result<T>,
    ) -> Result<T> {
        let (version, is_dirty) = {
            let freshness = node.freshness.lock();
            (freshness.version, freshness.is_dirty)
        };
        if !is_dirty {
            return ask(version);
        }
        let before = self.connection.epoch();
        let mut writes = caller.lock(&node.writes)?;
        if let Some(writes) = &mut *writes {
            writes.send_all(Writing { client: self, caller, node })?;
        }
        // Under the lock, so that it counts no write which has yet to be sent.
        let version = node.freshness.lock().version;
        drop(writes);
        if self.connection.epoch() == before {
            let answer = ask(version)?;
            if self.connection.epoch() == before {
                return Ok(answer);
            }
        }
        // The server may have restarted, and answered without the writes that it lost.
        node.freshness.lock().version += 1;
        let version = node.freshness.lock().version;
        self.commit(caller, node)?;
        ask(version)
    }
}
