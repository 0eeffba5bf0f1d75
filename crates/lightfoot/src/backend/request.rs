//! What a back end is asked to make or change. Linux's rules have already been applied to it.

use std::fmt;
use std::ops::Range;

use super::Inode;
use crate::types::{Acl, AclKind, Attributes, FileFlags, FileType, LockKind, SetTime, Timestamp};

/// A node to be made.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct NewNode<'a> {
    /// Its type.
    pub file_type: FileType,
    /// Its final mode bits, after the umask or the default ACL.
    pub mode: u32,
    /// Its owner.
    pub uid: u32,
    /// Its group.
    pub gid: u32,
    /// A device's number.
    pub rdev: u64,
    /// A symlink's target; otherwise empty.
    pub target: &'a [u8],
    /// The time by the filesystem's clock.
    pub now: Timestamp,
    /// The flags that it inherits.
    pub flags: FileFlags,
    /// The access ACL that it inherits, if the back end has [ACLs](super::Traits::posix_acls).
    pub access_acl: Option<&'a Acl>,
    /// Likewise, a directory's default ACL.
    pub default_acl: Option<&'a Acl>,
    /// The bits that the umask has taken from `mode`, for a source that applies default ACLs itself.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub(crate) umasked: u32,
}

impl NewNode<'_> {
    /// The attributes that it starts with, given its inode number.
    #[inline]
    pub fn attributes(&self, ino: u64) -> Attributes {
        Attributes {
            uid: self.uid,
            gid: self.gid,
            rdev: self.rdev,
            size: self.target.len() as u64,
            accessed: self.now,
            modified: self.now,
            changed: self.now,
            created: Some(self.now),
            flags: self.flags,
            may_have_acl: self.access_acl.or(self.default_acl).is_some(),
            ..Attributes::new(ino, self.file_type, self.mode)
        }
    }

    /// The ACLs that it inherits, as the names and values of extended attributes.
    pub fn xattrs(&self) -> impl Iterator<Item = (&'static [u8], Vec<u8>)> {
        let acls = AclKind::BOTH.into_iter().zip([self.access_acl, self.default_acl]);
        acls.filter_map(|(kind, acl)| Some((kind.xattr_name(), acl?.to_xattr())))
    }
}

/// Attributes to be set.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Changes {
    /// New mode bits. They apply after a change of owner.
    pub mode: Option<u32>,
    /// A new owner.
    pub uid: Option<u32>,
    /// A new group.
    pub gid: Option<u32>,
    /// A regular file's new length.
    pub size: Option<u64>,
    /// A new access time.
    pub accessed: SetTime,
    /// A new modification time.
    pub modified: SetTime,
    /// New flags, if the back end [keeps them](super::Traits::file_flags). They come with no other change.
    pub flags: Option<FileFlags>,
    /// The time by the filesystem's clock, which is also the new change time.
    pub now: Timestamp,
}

/// A step in locking a file at the back end's source.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LockRequest {
    /// Whose lock it is. The number is never reused, and belongs to one node, and to either `flock` or
    /// ranges. It is 0 in a test by an owner that has never locked this node.
    pub holder: u64,
    /// The bytes, or `None` for `flock`. A range that ends at 2⁶³ covers the file however that grows.
    pub range: Option<Range<u64>>,
    /// What to do.
    pub action: LockAction,
}

/// What a [`LockRequest`] asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LockAction {
    /// Report a lock that would conflict, and change nothing. Never for `flock`.
    Test(LockKind),
    /// Take the lock, in place of what the holder has in the range; or else report a lock that conflicts.
    Take(LockKind),
    /// Give up what the holder has in the range.
    Unlock,
    /// Give up all that the holder has. It makes no further request.
    Close,
}

/// A name to be moved. The two nodes differ, and the move makes no loop.
#[non_exhaustive]
pub struct Rename<'a, N> {
    /// The directory that has the name.
    pub from_dir: Inode<'a, N>,
    /// The name.
    pub from_name: &'a [u8],
    /// What it leads to.
    pub node: Inode<'a, N>,
    /// The directory that is to have it, which may be the same.
    pub to_dir: Inode<'a, N>,
    /// The new name.
    pub to_name: &'a [u8],
    /// What the new name leads to now. If it is a directory that is not empty, the back end must refuse.
    pub replaced: Option<Inode<'a, N>>,
    /// Whether to swap, replace, or leave alone a name that has appeared meanwhile.
    pub mode: crate::types::RenameMode,
}

impl<N> fmt::Debug for Rename<'_, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rename")
            .field("from_dir", &self.from_dir)
            .field("from_name", &format_args!("\"{}\"", self.from_name.escape_ascii()))
            .field("to_dir", &self.to_dir)
            .field("to_name", &format_args!("\"{}\"", self.to_name.escape_ascii()))
            .field("mode", &self.mode)
            .finish_non_exhaustive()
    }
}
