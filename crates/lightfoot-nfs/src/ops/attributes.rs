//! GETATTR, SETATTR and ACCESS, and passing the attributes in any reply on to lightfoot's cache.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lightfoot::backend::{Attributes, Changes, Inode, Lease};
use lightfoot::{Access, Errno, FileType, Result};

use crate::client::Client;
use crate::node::Node;
use crate::rpc::{Caller, is_access_denied};
use crate::wire::reply::{self, WccData};
use crate::wire::request::{self, SetAttr};

/// Whether `mode` differs from the node's mode only by lacking set-id bits, as after a write.
fn drops_set_id(node: &Inode<Arc<Node>>, mode: u32) -> bool {
    let old = node.metadata().permissions().mode();
    old != mode && mode & !old == 0 && old & !mode & !0o6000 == 0
}

impl Client {
    fn timeout_range(&self, file_type: FileType) -> &RangeInclusive<Duration> {
        if file_type.is_dir() { &self.options.dir_leases } else { &self.options.file_leases }
    }

    /// Records attributes from a call that was sent at `sent_at`, and returns them as lightfoot is
    /// to see them, with their lease. Attributes that may be out of date get no lease.
    pub fn with_lease(
        &self,
        node: &Node,
        mut attributes: Attributes,
        sent_at: Instant,
    ) -> (Attributes, Lease) {
        let mut freshness = node.freshness.lock();
        let is_latest =
            freshness.observe(&attributes, sent_at) && !freshness.was_touched_since(sent_at);
        attributes.nlink = attributes.nlink.saturating_sub(freshness.has_silly_name.into());
        // A filesystem's id can change when the server restarts, but a node's number must not.
        attributes.ino = *node.ino.get_or_init(|| self.ino(attributes.ino));
        attributes.block_size = self.limits.write as u32;
        let timeout_range = self.timeout_range(attributes.file_type);
        (attributes, if is_latest { freshness.lease(timeout_range, sent_at) } else { Lease::NEVER })
    }

    pub fn report(&self, node: Inode<Arc<Node>>, attributes: Option<Attributes>, sent_at: Instant) {
        if let Some(attributes) = attributes {
            let (attributes, lease) = self.with_lease(&node, attributes, sent_at);
            node.report(&attributes, lease);
        }
    }

    /// Passes on the attributes that `node` has after a change made by this client.
    pub fn report_change(&self, node: Inode<Arc<Node>>, change: &WccData, sent_at: Instant) {
        node.freshness.lock().apply_own_change(change, sent_at);
        self.report(node, change.after, sent_at);
    }

    /// Sends GETATTR after the file's pending writes, so that the size and times include them.
    pub fn fetch_attributes(&self, caller: Caller, node: &Node) -> Result<(Attributes, Lease)> {
        self.after_writes(caller, node, |_| {
            let sent_at = Instant::now();
            let reply = self.call(caller, request::get_attributes(&node.handle))?;
            Ok(self.with_lease(node, reply::get_attributes(&mut reply.results())?, sent_at))
        })
    }

    pub fn access(&self, caller: Caller, node: Inode<Arc<Node>>) -> Result<(Access, Lease)> {
        let (known, sent_at) = (node.metadata(), Instant::now());
        // A symlink is never opened on the server, and a file with no links is no longer known to
        // it.
        if known.is_symlink() || known.nlink() == 0 {
            return Ok((Access::READ | Access::WRITE | Access::EXECUTE, Lease::FOREVER));
        }
        let reply = self.call(caller, request::access(&node.handle))?;
        let (allowed, attributes) = reply::access(&mut reply.results(), known.is_dir())?;
        let mut freshness = node.freshness.lock();
        attributes.map(|attributes| freshness.observe(&attributes, sent_at));
        Ok((allowed, freshness.lease(self.timeout_range(known.file_type()), sent_at)))
    }

    pub fn setattr(
        &self,
        caller: Caller,
        node: &Node,
        new_attributes: &SetAttr,
    ) -> Result<WccData> {
        let reply = self.change(
            caller,
            &[&node.handle],
            request::set_attributes(&node.handle, new_attributes),
        );
        node.freshness.lock().version += 1;
        reply::changed(&mut reply?.results())
    }

    pub fn set_attributes(
        &self,
        caller: Caller,
        node: Inode<Arc<Node>>,
        changes: &Changes,
    ) -> Result<()> {
        // Commit first. A write that was replayed later could undo the change, or be refused
        // because of it.
        self.commit(caller, &node)?;
        let &Changes { mode, uid, gid, size, accessed, modified, .. } = changes;
        let sent_at = Instant::now();
        // Only the owner may set the mode or a single time. So a change of size or owner is sent
        // without them, and the server updates the mtime and the set-id bits itself.
        let mut change = match size {
            Some(size) if size > self.limits.file => return Err(Errno::EFBIG.into()),
            Some(_) => {
                self.setattr_as_writer(caller, &node, &SetAttr { size, ..SetAttr::default() })?
            }
            None if let Some(mode) =
                mode.filter(|&mode| uid.or(gid).is_none() && drops_set_id(&node, mode)) =>
            {
                self.setattr_as_writer(caller, &node, &SetAttr::mode(mode))?
            }
            None => {
                let mode = mode.filter(|_| uid.or(gid).is_none());
                self.setattr(caller, &node, &SetAttr { mode, uid, gid, size, accessed, modified })?
            }
        };
        // If the server has left set-id bits that should have gone, try to clear them.
        if let (Some(mode), Some(after)) = (mode, change.after)
            && after.mode & !mode & 0o6000 != 0
        {
            change.after = self
                .setattr_as_writer(caller, &node, &SetAttr::mode(mode))
                .ok()
                .and_then(|next| next.after);
        }
        self.report_change(node, &change, sent_at);
        Ok(())
    }

    /// SETATTR for a caller who may write the file, or who holds it open for writing. The server
    /// knows nothing of open files, so if it denies access, each writer's credentials are tried.
    fn setattr_as_writer(
        &self,
        caller: Caller,
        node: &Node,
        new_attributes: &SetAttr,
    ) -> Result<WccData> {
        let is_refused = |result: &Result<WccData>| result.as_ref().is_err_and(is_access_denied);
        let mut result = self.setattr(caller, node, new_attributes);
        if is_refused(&result) {
            let mut writers = caller.lock(&node.open_state)?.writers.clone();
            while let Some(writer) = writers.pop().filter(|_| is_refused(&result)) {
                result = self.setattr(caller.acting_as(&writer), node, new_attributes);
            }
        }
        result
    }
}
