//! What the core holds for each of the overlay's files.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::state::{Ino, Name, Record, State};
use crate::api::Handle;
use crate::types::{Errno, PATH_MAX, Result};

/// Whether it has a record by now is looked up on each call.
pub struct OverlayNode {
    pub(super) ino: Ino,
    pub(super) generation: u64,
    lower_location: Mutex<Option<Arc<LowerLocation>>>,
}

/// Where a node was last found in its place in the lower tree.
pub(super) struct LowerLocation {
    pub(super) handle: Handle,
    pub(super) parent: Arc<OverlayNode>,
    pub(super) name: Name,
    pub(super) path_hash: u64,
    /// As [`MergedFs::epoch`](super::Layers::epoch) was before the lookup.
    pub(super) epoch: u64,
}

impl OverlayNode {
    pub(super) fn new(ino: Ino, generation: u64) -> OverlayNode {
        OverlayNode { ino, generation, lower_location: Mutex::new(None) }
    }

    pub(super) fn lower_location(&self) -> Result<Arc<LowerLocation>, Errno> {
        self.lower_location.lock().clone().ok_or(Errno::ESTALE)
    }
}

impl Drop for OverlayNode {
    fn drop(&mut self) {
        let mut next = self.lower_location.get_mut().take();
        while let Some(lower_location) = next.and_then(Arc::into_inner) {
            next = Arc::into_inner(lower_location.parent)
                .and_then(|mut node| node.lower_location.get_mut().take());
        }
    }
}

/// The core keeps the first node that it is given for a file, so a later lookup has to reach that
/// one to give it a new home.
#[derive(Default)]
pub(super) struct NodeTable(Mutex<HashMap<(Ino, u64), Weak<OverlayNode>>>);

impl NodeTable {
    pub(super) fn get(
        &self,
        ino: Ino,
        generation: u64,
        lower_location: Option<LowerLocation>,
    ) -> Arc<OverlayNode> {
        let mut all = self.0.lock();
        if all.len() == all.capacity() {
            all.retain(|_, node| node.strong_count() > 0);
            let len = all.len();
            all.reserve(len);
        }
        let known = all.entry((ino, generation)).or_default();
        let node = known.upgrade().unwrap_or_else(|| Arc::new(OverlayNode::new(ino, generation)));
        *known = Arc::downgrade(&node);
        drop(all);
        let former = lower_location
            .map(|lower_location| node.lower_location.lock().replace(Arc::new(lower_location)));
        drop(former);
        node
    }
}

impl State {
    pub(super) fn record_of(&self, node: &OverlayNode) -> Option<&Record> {
        self.record(node.ino).filter(|record| record.generation == node.generation)
    }

    /// Where `node` is, or was, in the lower tree.
    pub(super) fn lower_path(&self, node: &OverlayNode) -> Result<Vec<u8>> {
        self.path(node, |ino| self.record(ino)?.origin.as_ref())
    }

    /// The last name that `node` was given in the overlay.
    pub(super) fn view_path(&self, node: &OverlayNode) -> Result<Vec<u8>> {
        self.path(node, |ino| self.locations.get(&ino))
    }

    #[cfg(target_os = "linux")]
    pub(super) fn location(&self, ino: Ino) -> Result<Vec<u8>> {
        self.view_path(&OverlayNode::new(ino, self.records[&ino].generation))
    }

    #[cfg(target_os = "linux")]
    pub(super) fn origin_path(&self, ino: Ino) -> Result<Vec<u8>> {
        self.lower_path(&OverlayNode::new(ino, self.records[&ino].generation))
    }

    /// ENAMETOOLONG if it is longer than a path can be.
    fn path<'a>(
        &'a self,
        node: &OverlayNode,
        up: impl Fn(Ino) -> Option<&'a (Ino, Name)>,
    ) -> Result<Vec<u8>> {
        // Backwards, as it is found from its end.
        let (mut path, mut above) = (Vec::new(), None);
        let mut add = |name: &[u8]| {
            path.extend(name.iter().rev().chain(b"/"));
            if path.len() > PATH_MAX { Err(Errno::ENAMETOOLONG) } else { Ok(()) }
        };
        while let at = above.as_deref().unwrap_or(node)
            && self.record_of(at).is_none()
        {
            let lower_location = at.lower_location()?;
            add(&lower_location.name)?;
            above = Some(Arc::clone(&lower_location.parent));
        }
        let mut at = above.as_deref().unwrap_or(node).ino;
        while let Some((parent, name)) = up(at).filter(|_| at != self.settings.root) {
            add(name)?;
            at = *parent;
        }
        path.pop();
        path.reverse();
        Ok(path)
    }
}
