//! The overlay's part of each inode that the core holds.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use once_cell::race::OnceBox;

use crate::api::Handle;
use crate::fs::overlay::path::ReversePath;
use crate::fs::overlay::store::{Ino, Name, State};
use crate::sync::LongMutex;
use crate::types::{Errno, Result};

/// It does not say whether the file has a record. That can change, so it is looked up on each call.
pub struct OverlayNode {
    pub(super) ino: Ino,
    pub(super) generation: u64,
    lower_location: LongMutex<Option<Arc<LowerLocation>>>,
    /// The directory of a file that was made with no name.
    pub(super) unnamed_in: OnceBox<Arc<OverlayNode>>,
}

/// Where in the lower tree a node was last found.
pub(super) struct LowerLocation {
    pub(super) handle: Handle,
    pub(super) parent: Arc<OverlayNode>,
    pub(super) name: Name,
    pub(super) path_hash: u64,
    /// The overlay's epoch before that lookup. If it has grown since, an apply may have moved the
    /// file.
    pub(super) epoch: u64,
}

impl OverlayNode {
    pub(super) fn new(ino: Ino, generation: u64) -> OverlayNode {
        OverlayNode {
            ino,
            generation,
            lower_location: LongMutex::new(None),
            unnamed_in: OnceBox::new(),
        }
    }

    /// The inode number and the generation.
    pub(super) fn id(&self) -> (Ino, u64) {
        (self.ino, self.generation)
    }

    /// Where the file is, or was, in the lower tree.
    pub(super) fn lower_path(&self, state: &State) -> Result<Vec<u8>> {
        let (recorded, below) = self.nearest_recorded(state)?;
        state.origin_path(recorded, below)
    }

    /// The path that the file was last given in the overlay.
    pub(super) fn merged_path(&self, state: &State) -> Result<Vec<u8>> {
        let (recorded, below) = self.nearest_recorded(state)?;
        state.merged_path(recorded, below)
    }

    /// The nearest record at or above this node, and the names that lead down from it. ENAMETOOLONG
    /// if they are longer than a path can be.
    fn nearest_recorded(&self, state: &State) -> Result<(Ino, ReversePath)> {
        let (mut path, mut above) = (ReversePath::default(), None);
        while let at = above.as_deref().unwrap_or(self)
            && state.record_of(at.id()).is_none()
        {
            let location = at.lower_location()?;
            path.prepend(&location.name)?;
            above = Some(Arc::clone(&location.parent));
        }
        Ok((above.as_deref().unwrap_or(self).ino, path))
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

/// The live nodes, by inode number and generation. The core keeps the first node that it is given
/// for a file, so a later lookup has to find that same node to update its location.
#[derive(Default)]
pub(super) struct NodeTable(LongMutex<HashMap<(Ino, u64), Weak<OverlayNode>>>);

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
