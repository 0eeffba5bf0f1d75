//! The bookkeeping for the changes since the last commit, other than the changed sectors themselves,
//! which are in the cache. `cache` explains levels.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::cache::Level;
use crate::nodes::Node;

const MAX_RECORDS: usize = 16_384;

#[derive(Default)]
pub(crate) struct Batch {
    /// The address and fragment count of each extent to be freed after the commit.
    pub(crate) freed: Vec<(u64, u64)>,
    /// The nodes with `is_new` set, whose real link counts the commit writes last.
    pub(crate) new_nodes: Vec<Arc<Node>>,
    /// Files that were truncated in the middle of a block. The rest of that block is zeroed after
    /// the commit, since it is still file data until the new length is on the disk.
    pub(crate) shortened: BTreeSet<u32>,
    /// The level by which every name that was added is on the disk.
    pub(crate) added: Level,
    /// The value of `added` after the last link or rename. Names are removed only at higher levels,
    /// so that a file never loses its old name before it has its new one.
    pub(crate) moved: Level,
    /// The level by which every lowered link count is on the disk. A directory is removed only at a
    /// higher level, or it could take with it a name that an inode still counts.
    pub(crate) uncounted: Level,
    /// The chunk and level of each removal, by directory and name. If the name is added again in
    /// another chunk, that gets a higher level, or a crash could leave the name in both.
    pub(crate) removed: HashMap<(u32, Vec<u8>), (u64, Level)>,
}

impl Batch {
    pub(crate) fn is_due(&self) -> bool {
        self.freed.len() + self.new_nodes.len() + self.removed.len() > MAX_RECORDS
    }
}
