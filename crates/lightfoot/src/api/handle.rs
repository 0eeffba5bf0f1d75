//! `Handle`: an owned reference to a place in the tree.

use std::fmt;

use super::{Location, ToLocation};
use crate::backend::Jump;
use crate::mount::Place;

use crate::types::{AsBytes, FileType};

/// A place in the tree, like an `O_PATH` descriptor. It follows its file through renames, and
/// outlives its name.
///
/// It has no credentials: each call uses those of the task that makes it. Give a handle to a call
/// to act on its object, opening it included, or use [`Handle::at`] to start a path from it.
#[derive(Clone)]
pub struct Handle(pub(super) Place);

impl Handle {
    /// `path`, from this directory if it is relative.
    #[inline]
    pub fn at<'a>(&'a self, path: &'a (impl AsBytes + ?Sized)) -> Location<'a> {
        Location::from_parts(Some(&self.0), Some(path.as_path_bytes()))
    }

    /// The [id](crate::MountInfo::id) of the mount that it was reached by.
    pub fn mount_id(&self) -> u64 {
        self.0.mount.id
    }

    /// Whether both are of one file, by whichever names and mounts. Unlike inode numbers, this is
    /// never true of a file and its successor.
    pub fn is_same_file(&self, other: &Handle) -> bool {
        std::ptr::eq(self.0.node(), other.0.node())
    }

    /// The kind of object, which never changes.
    pub fn file_type(&self) -> FileType {
        self.0.node().file_type()
    }
}

impl ToLocation for Handle {
    #[inline]
    fn to_location(&self) -> Location<'_> {
        Location::from_parts(Some(&self.0), None)
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ino = self.0.node().attributes().ino();
        f.debug_struct("Handle").field("dev", &self.0.sb().dev).field("ino", &ino).finish()
    }
}

impl Jump {
    /// A link to `target`, which it keeps in use. Following one that has none is ENOENT.
    pub fn new(target: Option<&Handle>) -> Jump {
        let jump = Jump::cleared(None);
        jump.set(target);
        jump
    }

    /// Moves or clears the link, at once for every walk.
    pub fn set(&self, target: Option<&Handle>) {
        self.set_place(target.map(|handle| &handle.0));
    }
}
