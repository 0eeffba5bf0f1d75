//! The operations that change names, and the order in which their steps reach the disk:
//!
//! - An inode is written before its name, and its link count includes that name only afterwards.
//! - A file gets its new name before it loses its old one.
//! - An inode's link count drops to 0 before its last name is removed, and the inode is cleared
//!   only afterwards.
//!
//! So if a crash leaves an inode with no name, its link count is 0 and repair can free it. Only an
//! exchange can leave a nameless inode with a nonzero count. The order is expressed in levels,
//! which `cache` explains.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use lightfoot::backend::NewNode;
use lightfoot::{Errno, FileType, Result};

use crate::cache::Level;
use crate::directory::Directory;
use crate::file::LockedInode;
use crate::format::entry::{self, Target};
use crate::format::{Dinode, MAX_LINKS, ROOT, Time, now};
use crate::nodes::Node;
use crate::volume::Volume;

/// The longest symlink target that FreeBSD follows.
const MAX_TARGET: usize = 1023;

/// A name in a directory.
#[derive(Clone, Copy)]
pub(crate) struct Name<'a> {
    pub(crate) dir: &'a Arc<Node>,
    pub(crate) name: &'a [u8],
}

impl Node {
    fn target(&self) -> Target {
        Target { ino: self.ino, file_type: self.inode.read().file_type() }
    }

    fn is_dir(&self) -> bool {
        self.target().file_type.is_dir()
    }

    fn check_links(&self) -> Result<(), Errno> {
        if self.inode.read().links() < MAX_LINKS { Ok(()) } else { Err(Errno::EMLINK) }
    }

    /// The `di_dirdepth` for a subdirectory of this one: 0, meaning unknown, if this one's is
    /// unknown.
    fn depth_below(&self) -> u32 {
        let depth = self.inode.read().depth();
        if depth == 0 && self.ino != ROOT { 0 } else { depth.saturating_add(1) }
    }
}

/// The operations on names, for one caller.
pub(crate) struct NameOps<'a> {
    pub(crate) volume: &'a Volume,
    pub(crate) is_privileged: bool,
}

impl<'a> NameOps<'a> {
    fn lock_inode(&self, node: &'a Arc<Node>) -> LockedInode<'a> {
        self.volume.lock_inode(node, self.is_privileged)
    }

    /// Adds `change` to a node's link count and stores the inode. Returns the level by which the
    /// inode is on the disk; callers pass 0 to learn only that.
    fn add_links(&self, node: &'a Arc<Node>, change: i16) -> Result<Level> {
        let mut locked = self.lock_inode(node);
        let (old, new) = (locked.inode.links(), locked.inode.links().saturating_add_signed(change));
        if old == 0 && new > 0 && !node.is_new.swap(true, Relaxed) {
            self.volume.batch.lock().new_nodes.push(Arc::clone(node));
        }
        if new == 0 {
            self.volume.nodes.free_on_last_drop(node);
        }
        locked.inode.set_links(new);
        locked.inode.set_time(Time::CHANGED, now());
        locked.store()
    }

    fn add_subdir_links(&self, dir: &'a Arc<Node>, change: i16) -> Result<()> {
        // A damaged count must not make a directory that has a name look removed.
        let is_possible = i32::from(dir.inode.read().links()) + i32::from(change) >= 2;
        if change != 0 && is_possible { self.add_links(dir, change).map(drop) } else { Ok(()) }
    }

    /// Makes a node with no name, and returns the level by which it is on the disk.
    pub(crate) fn make_unnamed(
        &self,
        dir: &Node,
        file_type: FileType,
        init: impl FnOnce(&mut Dinode),
        target: &[u8],
    ) -> Result<(Arc<Node>, Level)> {
        let (volume, geometry, depth) = (self.volume, &self.volume.geometry, dir.depth_below());
        if target.len() > MAX_TARGET {
            return Err(Errno::ENAMETOOLONG.into());
        }
        let ino = volume.allocate_inode(dir.ino, file_type.is_dir())?;
        let former = volume.read_inode(ino)?;
        if former.mode() != 0 {
            return Err(former.damaged("it is in use, but marked free"));
        }
        let generation = if former.generation() == 0 {
            fastrand::u32(1..1 << 31)
        } else {
            former.generation().wrapping_add(1).max(1)
        };
        let mut inode = Dinode::blank(geometry.order, ino, generation);
        init(&mut inode);
        let node = volume.add_new_node(inode);
        let mut locked = volume.lock_inode(&node, self.is_privileged);
        let filled = if file_type.is_dir() {
            locked.inode.set_depth(depth);
            locked.put(0, 0, &entry::first_chunk(geometry.order, ino, dir.ino))
        } else if file_type.is_symlink() && (target.len() as u64) < geometry.inline_link {
            locked.inode.set_inline_link(target);
            Ok(())
        } else {
            locked.write(target, 0).map(drop)
        };
        let level = locked.store()?;
        drop(locked);
        filled.map(|()| (node, level))
    }

    pub(crate) fn make(
        &self,
        dir: &'a Arc<Node>,
        name: Option<&[u8]>,
        new: &NewNode,
    ) -> Result<Arc<Node>> {
        if new.file_type.is_dir() {
            dir.check_links()?;
        }
        let (node, level) =
            self.make_unnamed(dir, new.file_type, |inode| inode.init(new), new.target)?;
        if let Some(name) = name {
            self.add_first_name(Name { dir, name }, &node, level)?;
        }
        Ok(node)
    }

    /// Gives a node that is on the disk by `level` its first name.
    pub(crate) fn add_first_name(&self, at: Name, node: &Arc<Node>, level: Level) -> Result<()> {
        let (this, target) = (NameOps { ..*self }, node.target());
        this.lock_inode(at.dir).add_name(at.name, target, level + 1)?;
        this.add_subdir_links(at.dir, target.file_type.is_dir().into())?;
        this.add_links(node, 1 + i16::from(target.file_type.is_dir())).map(drop)
    }

    /// The lowest level at which an existing entry may be pointed at `node`. That adds one name and
    /// removes another, so it comes after both the inode and earlier links and renames.
    fn level_after(&self, node: &'a Arc<Node>) -> Result<Level> {
        Ok(self.add_links(node, 0)?.max(self.volume.batch.lock().moved) + 1)
    }

    /// Orders later removals after every name that has been added so far, and returns their level.
    fn fence(&self) -> Level {
        let mut batch = self.volume.batch.lock();
        batch.moved = batch.added;
        batch.moved + 1
    }

    pub(crate) fn link(&self, at: Name<'a>, node: &'a Arc<Node>) -> Result<()> {
        node.check_links()?;
        let (target, level) = (node.target(), self.add_links(node, 0)? + 1);
        self.lock_inode(at.dir).add_name(at.name, target, level)?;
        self.fence();
        self.add_links(node, 1).map(drop)
    }

    /// Lowers the link count of `node`, and returns the lowest level at which its name may be
    /// removed.
    fn drop_link(&self, node: &'a Arc<Node>) -> Result<Level> {
        let is_dir = node.is_dir();
        if is_dir && !(Directory { volume: self.volume, inode: &node.inode.read() }).is_empty()? {
            return Err(Errno::ENOTEMPTY.into());
        }
        let level = self.add_links(node, if is_dir { i16::MIN } else { -1 })?;
        let mut batch = self.volume.batch.lock();
        batch.uncounted = batch.uncounted.max(level);
        Ok(batch.moved.max(if is_dir { batch.uncounted } else { level }) + 1)
    }

    pub(crate) fn remove(&self, at: Name<'a>, node: &'a Arc<Node>) -> Result<()> {
        let level = self.drop_link(node)?;
        self.lock_inode(at.dir).remove_name(at.name, |_| level)?;
        self.add_subdir_links(at.dir, -i16::from(node.is_dir()))
    }

    /// If `node` is a directory with a new parent, updates its `..` and both parents' link counts.
    fn reparent(&self, node: &'a Arc<Node>, from: &'a Arc<Node>, to: &'a Arc<Node>) -> Result<()> {
        if !node.is_dir() || from.ino == to.ino {
            return Ok(());
        }
        let (parent, depth) = (to.target(), to.depth_below());
        let mut locked = self.lock_inode(node);
        locked.inode.set_depth(depth);
        locked.redirect_name(b"..", parent, 0)?;
        drop(locked);
        self.add_subdir_links(from, -1)?;
        self.add_subdir_links(to, 1)
    }

    pub(crate) fn rename(
        &self,
        from: Name<'a>,
        node: &'a Arc<Node>,
        to: Name<'a>,
        replaced: Option<&'a Arc<Node>>,
    ) -> Result<()> {
        let (target, is_within_one) = (node.target(), from.dir.ino == to.dir.ino);
        if node.is_dir() && !is_within_one && replaced.is_none() {
            to.dir.check_links()?;
        }
        let chunk = match replaced {
            None => {
                let level = self.add_links(node, 0)? + 1;
                self.lock_inode(to.dir).add_name(to.name, target, level)?
            }
            Some(old) => {
                let level = self.drop_link(old)?.max(self.level_after(node)?);
                self.add_subdir_links(to.dir, -i16::from(old.is_dir()))?;
                self.lock_inode(to.dir).redirect_name(to.name, target, level)?
            }
        };
        // Within one sector, both halves reach the disk together.
        let level = self.fence();
        self.lock_inode(from.dir)
            .remove_name(from.name, |old| if is_within_one && old == chunk { 0 } else { level })?;
        self.reparent(node, from.dir, to.dir)
    }

    pub(crate) fn exchange(
        &self,
        [(first, one), (second, other)]: [(Name<'a>, &'a Arc<Node>); 2],
    ) -> Result<()> {
        if one.is_dir() != other.is_dir() && first.dir.ino != second.dir.ino {
            if one.is_dir() { second.dir } else { first.dir }.check_links()?;
        }
        // Each file loses a name here, so the exchange must follow every name that was added
        // earlier.
        self.fence();
        let level = self.level_after(one)?.max(self.level_after(other)?);
        for (at, target) in [(first, other.target()), (second, one.target())] {
            self.lock_inode(at.dir).redirect_name(at.name, target, level)?;
        }
        self.fence();
        self.reparent(one, first.dir, second.dir)?;
        self.reparent(other, second.dir, first.dir)
    }
}
