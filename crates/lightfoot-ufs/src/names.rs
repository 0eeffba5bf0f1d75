//! The calls that change names, and the order in which their parts reach the disk.
//!
//! - An inode is there before its name, and counts that name only after.
//! - A file has its new name before it loses its old one.
//! - An inode counts no name before it loses its last, and is cleared only after.
//!
//! So an inode that a crash leaves with no name says so itself, and repair can free it. Only an
//! exchange can leave one that claims a name and has none.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use lightfoot::backend::NewNode;
use lightfoot::{Errno, FileType, Result};

use crate::cache::Level;
use crate::directory::Directory;
use crate::file::Editor;
use crate::format::entry::{self, Target};
use crate::format::{Dinode, MAX_LINKS, ROOT, Time, now};
use crate::nodes::Node;
use crate::volume::Volume;

/// FreeBSD follows no longer link.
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

    /// The depth of a directory in this one; 0, for unknown, if its own is.
    fn depth_below(&self) -> u32 {
        let depth = self.inode.read().depth();
        if depth == 0 && self.ino != ROOT { 0 } else { depth.saturating_add(1) }
    }
}

/// One call's changes to names.
pub(crate) struct Namer<'a> {
    pub(crate) volume: &'a Volume,
    pub(crate) is_privileged: bool,
}

impl<'a> Namer<'a> {
    fn edit(&self, node: &'a Arc<Node>) -> Editor<'a> {
        self.volume.edit(node, self.is_privileged)
    }

    /// Changes a node's count of names, and returns the level by which the disk has it.
    fn count(&self, node: &'a Arc<Node>, change: i16) -> Result<Level> {
        let mut editor = self.edit(node);
        let (old, new) = (editor.inode.links(), editor.inode.links().saturating_add_signed(change));
        if old == 0 && new > 0 && !node.is_newborn.swap(true, Relaxed) {
            self.volume.batch.lock().newborn.push(Arc::clone(node));
        }
        if new == 0 {
            self.volume.nodes.doom(node);
        }
        editor.inode.set_links(new);
        editor.inode.set_time(Time::CHANGED, now());
        editor.store()
    }

    fn count_subdirs(&self, dir: &'a Arc<Node>, change: i16) -> Result<()> {
        // A damaged count must not make a directory that has a name look removed.
        let is_possible = i32::from(dir.inode.read().links()) + i32::from(change) >= 2;
        if change != 0 && is_possible { self.count(dir, change).map(drop) } else { Ok(()) }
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
        let node = volume.adopt(inode);
        let mut editor = volume.edit(&node, self.is_privileged);
        let filled = if file_type.is_dir() {
            editor.inode.set_depth(depth);
            editor.put(0, 0, &entry::first_chunk(geometry.order, ino, dir.ino))
        } else if file_type.is_symlink() && (target.len() as u64) < geometry.inline_link {
            editor.inode.set_inline_link(target);
            Ok(())
        } else {
            editor.write(target, 0).map(drop)
        };
        let level = editor.store()?;
        drop(editor);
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
            self.name_new(Name { dir, name }, &node, level)?;
        }
        Ok(node)
    }

    /// Gives a node that is on the disk by `level` its first name.
    pub(crate) fn name_new(&self, at: Name, node: &Arc<Node>, level: Level) -> Result<()> {
        let (this, target) = (Namer { ..*self }, node.target());
        this.edit(at.dir).add_name(at.name, target, level + 1)?;
        this.count_subdirs(at.dir, target.file_type.is_dir().into())?;
        this.count(node, 1 + i16::from(target.file_type.is_dir())).map(drop)
    }

    /// The level from which a name for `node` may be on the disk, and one may be taken away.
    fn level_after(&self, node: &'a Arc<Node>) -> Result<Level> {
        Ok(self.count(node, 0)?.max(self.volume.batch.lock().moved) + 1)
    }

    /// Keeps later removals behind every name that has been added, and returns their level.
    fn fence(&self) -> Level {
        let mut batch = self.volume.batch.lock();
        batch.moved = batch.added;
        batch.moved + 1
    }

    pub(crate) fn link(&self, at: Name<'a>, node: &'a Arc<Node>) -> Result<()> {
        node.check_links()?;
        let (target, level) = (node.target(), self.count(node, 0)? + 1);
        self.edit(at.dir).add_name(at.name, target, level)?;
        self.fence();
        self.count(node, 1).map(drop)
    }

    /// Takes a name off the count of `node`, and returns the level from which that name may go.
    fn unname(&self, node: &'a Arc<Node>) -> Result<Level> {
        let is_dir = node.is_dir();
        if is_dir && !(Directory { volume: self.volume, inode: &node.inode.read() }).is_empty()? {
            return Err(Errno::ENOTEMPTY.into());
        }
        let level = self.count(node, if is_dir { i16::MIN } else { -1 })?;
        let mut batch = self.volume.batch.lock();
        batch.uncounted = batch.uncounted.max(level);
        Ok(batch.moved.max(if is_dir { batch.uncounted } else { level }) + 1)
    }

    pub(crate) fn remove(&self, at: Name<'a>, node: &'a Arc<Node>) -> Result<()> {
        let level = self.unname(node)?;
        self.edit(at.dir).remove_name(at.name, |_| level)?;
        self.count_subdirs(at.dir, -i16::from(node.is_dir()))
    }

    /// Tells `node`, if it is a directory that has changed parent, and both parents.
    fn rehome(&self, node: &'a Arc<Node>, from: &'a Arc<Node>, to: &'a Arc<Node>) -> Result<()> {
        if !node.is_dir() || from.ino == to.ino {
            return Ok(());
        }
        let (parent, depth) = (to.target(), to.depth_below());
        let mut editor = self.edit(node);
        editor.inode.set_depth(depth);
        editor.redirect_name(b"..", parent, 0)?;
        drop(editor);
        self.count_subdirs(from, -1)?;
        self.count_subdirs(to, 1)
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
                let level = self.count(node, 0)? + 1;
                self.edit(to.dir).add_name(to.name, target, level)?
            }
            Some(old) => {
                let level = self.unname(old)?.max(self.level_after(node)?);
                self.count_subdirs(to.dir, -i16::from(old.is_dir()))?;
                self.edit(to.dir).redirect_name(to.name, target, level)?
            }
        };
        // Within one sector, both halves reach the disk together.
        let level = self.fence();
        self.edit(from.dir)
            .remove_name(from.name, |old| if is_within_one && old == chunk { 0 } else { level })?;
        self.rehome(node, from.dir, to.dir)
    }

    pub(crate) fn exchange(
        &self,
        [(first, one), (second, other)]: [(Name<'a>, &'a Arc<Node>); 2],
    ) -> Result<()> {
        if one.is_dir() != other.is_dir() && first.dir.ino != second.dir.ino {
            if one.is_dir() { second.dir } else { first.dir }.check_links()?;
        }
        // Each loses a name here, so that waits for every name that came before.
        self.fence();
        let level = self.level_after(one)?.max(self.level_after(other)?);
        for (at, target) in [(first, other.target()), (second, one.target())] {
            self.edit(at.dir).redirect_name(at.name, target, level)?;
        }
        self.fence();
        self.rehome(one, first.dir, second.dir)?;
        self.rehome(other, second.dir, first.dir)
    }
}
