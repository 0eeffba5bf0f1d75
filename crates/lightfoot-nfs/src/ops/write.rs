//! The `write` operation, committing, and making other calls wait for a file's pending writes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use lightfoot::{Errno, Result};

use super::flusher::Flusher;
use crate::client::Client;
use crate::node::Node;
use crate::open_file::OpenFile;
use crate::rpc::Caller;
use crate::writeback::{WriteContext, Writeback};

impl Client {
    pub fn write_context<'a>(&'a self, caller: Caller<'a>, node: &'a Node) -> WriteContext<'a> {
        WriteContext {
            connection: &self.connection,
            max_write: self.limits.write,
            caller,
            handle: &node.handle,
            freshness: &node.freshness,
            write_errors: &node.write_errors,
            failed_write: &self.failed_write,
        }
    }

    /// Writes at `offset`, or appends if that is `None`. Returns the offset and the number of
    /// bytes.
    pub fn write(
        &self,
        caller: Caller,
        (node, open): (&Arc<Node>, &OpenFile),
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
        let writes = writes.get_or_insert_with(|| Box::new(Writeback::new(&self.uncommitted)));
        let mut freshness = node.freshness.lock();
        (freshness.is_dirty, freshness.version) = (true, freshness.version + 1);
        drop(freshness);
        if !node.is_scheduled.swap(true, Relaxed) {
            flusher.schedule(node);
        }
        let count =
            writes.add(self.write_context(caller.acting_as(&open.opener), node), data, offset)?;
        open.check_writes(node).map(|()| (offset, count))
    }

    /// The offset for an append, which NFS lacks. The length comes from the server, unless an
    /// earlier append is still pending. Lightfoot lets no other local call change the file
    /// meanwhile.
    fn end_of(&self, caller: Caller, node: &Node) -> Result<u64> {
        if let Some(end) = caller.lock(&node.writes)?.as_ref().and_then(|writes| writes.end) {
            return Ok(end);
        }
        let end = self.fetch_attributes(caller, node)?.0.size;
        caller
            .lock(&node.writes)?
            .get_or_insert_with(|| Box::new(Writeback::new(&self.uncommitted)))
            .end = Some(end);
        Ok(end)
    }

    /// Puts every write that has returned on the server's storage, or records that it has failed.
    pub fn commit(&self, caller: Caller, node: &Node) -> Result<()> {
        let mut guard = caller.lock(&node.writes)?;
        let Some(writes) = &mut *guard else { return Ok(()) };
        writes.commit(self.write_context(caller, node))?;
        *guard = None;
        let mut freshness = node.freshness.lock();
        freshness.is_dirty = false;
        freshness.touch();
        Ok(())
    }

    /// `syncfs`. As on Linux, it reports once that a write to any file has failed.
    pub fn sync_filesystem(&self, caller: Caller) -> Result<()> {
        self.finish_interrupted(caller)?;
        self.nodes.all().iter().try_for_each(|node| self.commit(caller, node))?;
        let lost = self.unfinished.lost_write.lock().take();
        self.failed_write.lock().take().or(lost).map_or(Ok(()), Err)
    }

    /// Runs `ask` once the server has received every write that has returned. `ask` is given the
    /// version of the file's data that includes those writes. It runs again if the connection was
    /// replaced.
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
            writes.send_all(self.write_context(caller, node))?;
        }
        // Read under the lock of `writes`, so that the version includes no write that is still
        // unsent.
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
