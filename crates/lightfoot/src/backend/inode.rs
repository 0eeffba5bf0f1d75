//! A node as a back end's methods see it.

use std::fmt;
use std::ops::Deref;

use super::Lease;
use crate::types::{Attributes, Errno, Metadata, Result};

/// A back end's node, to which it dereferences, with what the core knows of it.
pub struct Inode<'a, N> {
    pub(crate) node: &'a N,
    pub(crate) core: &'a dyn CoreInode,
}

/// The core's side of an [`Inode`].
pub(crate) trait CoreInode {
    fn metadata(&self) -> Metadata;
    fn report(&self, attributes: &Attributes, lease: Lease);
    fn set_extent(&self, size: u64, blocks: u64);
    fn with_path(&self, use_path: &mut dyn FnMut(&[u8])) -> Result<()>;
    #[cfg(target_os = "linux")]
    fn with_name(&self, use_name: &mut dyn FnMut(u64, &[u8]));
}

// A new method here would shadow any of that name on users' nodes. Add associated functions instead.
impl<'a, N> Inode<'a, N> {
    /// The back end's node.
    pub fn get(self) -> &'a N {
        self.node
    }

    /// The attributes that the core has, whether or not their lease holds.
    #[inline]
    pub fn metadata(&self) -> Metadata {
        self.core.metadata()
    }

    /// Tells the core of new attributes, learnt during this call. After a change that reports none, the
    /// core ends the lease of the old attributes and asks again, so reporting only saves that call. Not for
    /// resident back ends.
    pub fn report(&self, attributes: &Attributes, lease: Lease) {
        self.core.report(attributes, lease);
    }

    /// How a resident back end tells the core that a file's data now has this length and takes
    /// this many units of 512 bytes. Call it before readers can see the change.
    pub fn set_extent(&self, size: u64, blocks: u64) {
        self.core.set_extent(size, blocks);
    }

    /// For a back end whose source can find a node only by name, and which has declared
    /// [`Traits::reaches_by_path`](super::Traits::reaches_by_path): runs `use_path` on the names
    /// from the back end's root to this node, joined by `/`. The root's path is empty. No rename
    /// through lightfoot runs meanwhile, so `use_path` should be brief, and must not nest.
    ///
    /// # Errors
    /// ESTALE if the node has lost that name, and whatever `use_path` returns.
    pub fn with_path<T>(&self, use_path: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        let (mut use_path, mut result) = (Some(use_path), None);
        self.core.with_path(&mut |path| result = use_path.take().map(|run| run(path)))?;
        result.unwrap_or(Err(Errno::ESTALE.into()))
    }

    /// As [`Inode::with_path`], with only the parent's inode number and the last name. `None` if there is no such name.
    #[cfg(target_os = "linux")]
    pub(crate) fn with_name<T>(
        this: Self,
        use_name: impl Fn(u64, &[u8]) -> Option<T>,
    ) -> Option<T> {
        let mut result = None;
        this.core.with_name(&mut |parent, name| result = use_name(parent, name));
        result
    }
}

impl<N> Clone for Inode<'_, N> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<N> Copy for Inode<'_, N> {}

impl<N> Deref for Inode<'_, N> {
    type Target = N;

    fn deref(&self) -> &N {
        self.node
    }
}

impl<N> fmt::Debug for Inode<'_, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inode").field("ino", &self.metadata().ino()).finish_non_exhaustive()
    }
}
