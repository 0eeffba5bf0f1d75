//! Reading and setting attributes, and asking what a user may do.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lightfoot::backend::{Attributes, Changes, Inode, Lease};
use lightfoot::{Access, Errno, FileType, Result};

use crate::client::Client;
use crate::node::Node;
use crate::rpc::{Caller, is_refusal};
use crate::wire::reply::{self, Change};
use crate::wire::request::{self, Settings};

/// Whether that is all that `mode` changes, as a write does.
fn drops_set_id(node: &Inode<Arc<Node>>, mode: u32) -> bool {
    let old = node.metadata().permissions().mode();
    old != mode && mode & !old == 0 && old & !mode & !0o6000 == 0
}

impl Client {
    fn spans(&self, file_type: FileType) -> &RangeInclusive<Duration> {
        if file_type.is_dir() { &self.options.dir_leases } else { &self.options.file_leases }
    }

    /// What the core is to make of attributes that were asked for at `asked`.
    pub fn describe(
        &self,
        node: &Node,
        mut attributes: Attributes,
        asked: Instant,
    ) -> (Attributes, Lease) {
        let mut freshness = node.freshness.lock();
        let is_latest =
            freshness.observe(&attributes, asked) && !freshness.was_touched_since(asked);
        attributes.nlink = attributes.nlink.saturating_sub(freshness.is_kept.into());
        let spans = self.spans(attributes.file_type);
        (attributes, if is_latest { freshness.lease(spans, asked) } else { Lease::NEVER })
    }

    pub fn report(&self, node: Inode<Arc<Node>>, attributes: Option<Attributes>, asked: Instant) {
        if let Some(attributes) = attributes {
            let (attributes, lease) = self.describe(&node, attributes, asked);
            node.report(&attributes, lease);
        }
    }

    /// Tells the core what this client's own call has made of `node`.
    pub fn report_change(&self, node: Inode<Arc<Node>>, change: &Change, asked: Instant) {
        node.freshness.lock().follow(change, asked);
        self.report(node, change.after, asked);
    }

    /// Attributes that show every write which has returned.
    pub fn fetch_attributes(&self, caller: Caller, node: &Node) -> Result<(Attributes, Lease)> {
        self.after_writes(caller, node, |_| {
            let asked = Instant::now();
            let reply = self.call(caller, request::get_attributes(&node.handle))?;
            Ok(self.describe(node, reply::get_attributes(&mut reply.results())?, asked))
        })
    }

    pub fn access(&self, caller: Caller, node: Inode<Arc<Node>>) -> Result<(Access, Lease)> {
        let (known, asked) = (node.metadata(), Instant::now());
        // The server is never asked to open the one, and no longer knows the other.
        if known.is_symlink() || known.nlink() == 0 {
            return Ok((Access::READ | Access::WRITE | Access::EXECUTE, Lease::FOREVER));
        }
        let reply = self.call(caller, request::access(&node.handle))?;
        let (allowed, attributes) = reply::access(&mut reply.results(), known.is_dir())?;
        let mut freshness = node.freshness.lock();
        attributes.map(|attributes| freshness.observe(&attributes, asked));
        Ok((allowed, freshness.lease(self.spans(known.file_type()), asked)))
    }

    pub fn set(&self, caller: Caller, node: &Node, settings: &Settings) -> Result<Change> {
        let reply = self.call(caller, request::set_attributes(&node.handle, settings));
        node.freshness.lock().version += 1;
        reply::changed(&mut reply?.results())
    }

    pub fn set_attributes(
        &self,
        caller: Caller,
        node: Inode<Arc<Node>>,
        changes: &Changes,
    ) -> Result<()> {
        // Or a write that is sent again would undo the change, or be refused because of it.
        self.commit(caller, &node)?;
        let &Changes { mode, uid, gid, size, accessed, modified, .. } = changes;
        let asked = Instant::now();
        // Only an owner may set the mode or one time, so the server is left to see to the time and
        // the set-id bits that go with a new size or owner.
        let mut change = match size {
            Some(size) if size > self.limits.file => return Err(Errno::EFBIG.into()),
            Some(_) => {
                self.set_for_writer(caller, &node, &Settings { size, ..Settings::default() })?
            }
            None if let Some(mode) =
                mode.filter(|&mode| uid.or(gid).is_none() && drops_set_id(&node, mode)) =>
            {
                self.set_for_writer(caller, &node, &Settings::mode(mode))?
            }
            None => {
                let mode = mode.filter(|_| uid.or(gid).is_none());
                self.set(caller, &node, &Settings { mode, uid, gid, size, accessed, modified })?
            }
        };
        if let (Some(mode), Some(after)) = (mode, change.after)
            && after.mode & !mode & 0o6000 != 0
        {
            change.after = self
                .set_for_writer(caller, &node, &Settings::mode(mode))
                .ok()
                .and_then(|next| next.after);
        }
        self.report_change(node, &change, asked);
        Ok(())
    }

    /// The core has found that the caller may write the file, or holds it open for writing. The
    /// server knows nothing of the second, but will take the word of whoever opened it.
    fn set_for_writer(&self, caller: Caller, node: &Node, settings: &Settings) -> Result<Change> {
        let is_refused = |result: &Result<Change>| result.as_ref().is_err_and(is_refusal);
        let mut result = self.set(caller, node, settings);
        if is_refused(&result) {
            let mut writers = caller.lock(&node.users)?.writers.clone();
            while let Some(writer) = writers.pop().filter(|_| is_refused(&result)) {
                result = self.set(caller.acting_as(&writer), node, settings);
            }
        }
        result
    }
}
