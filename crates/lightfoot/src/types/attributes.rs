//! A file's attributes, as a back end states them.

use std::fmt;

use super::{FileFlags, Timestamp};

/// What kind of thing a name leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u8)]
pub enum FileType {
    /// A named pipe.
    Fifo = 0o01,
    /// A character device.
    CharDevice = 0o02,
    /// A directory.
    Directory = 0o04,
    /// A block device.
    BlockDevice = 0o06,
    /// A regular file.
    File = 0o10,
    /// A symbolic link.
    Symlink = 0o12,
    /// A Unix socket.
    Socket = 0o14,
}

impl FileType {
    /// The type in the `S_IFMT` bits of `mode`, if they name one.
    #[inline]
    pub const fn from_mode(mode: u32) -> Option<FileType> {
        Some(match (mode >> 12) & 0o17 {
            0o01 => FileType::Fifo,
            0o02 => FileType::CharDevice,
            0o04 => FileType::Directory,
            0o06 => FileType::BlockDevice,
            0o10 => FileType::File,
            0o12 => FileType::Symlink,
            0o14 => FileType::Socket,
            _ => return None,
        })
    }

    /// This type's `S_IFMT` bits.
    #[inline]
    pub const fn to_mode(self) -> u32 {
        (self as u32) << 12
    }

    /// Whether it is a directory.
    #[inline]
    pub const fn is_dir(self) -> bool {
        matches!(self, FileType::Directory)
    }

    /// Whether it is a regular file.
    #[inline]
    pub const fn is_file(self) -> bool {
        matches!(self, FileType::File)
    }

    /// Whether it is a symbolic link.
    #[inline]
    pub const fn is_symlink(self) -> bool {
        matches!(self, FileType::Symlink)
    }

    pub(crate) const fn is_device(self) -> bool {
        matches!(self, FileType::CharDevice | FileType::BlockDevice)
    }
}

/// A check on top of the mode bits, as Linux makes on a process's files in `/proc`.
///
/// A caller passes if it is privileged, or if it has the node's user and group and the owner is not
/// privileged. Each variant says what happens to other callers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Privacy {
    /// The mode bits decide alone.
    #[default]
    Public,
    /// They can read its attributes, but opening, searching, reading or following it is EACCES.
    OwnerOnly,
    /// As `OwnerOnly`, but the error is EPERM.
    Forbidden,
    /// Looking it up is ENOENT.
    Hidden,
}

/// A node's attributes, as a back end states them. Start from [`Attributes::new`], and set the rest:
///
/// ```
/// use lightfoot::FileType;
/// use lightfoot::backend::Attributes;
///
/// let mut attributes = Attributes::new(7, FileType::File, 0o644);
/// attributes.size = 12;
/// attributes.modified = std::time::SystemTime::now().into();
/// ```
#[derive(Clone, Copy, Eq)]
#[non_exhaustive]
pub struct Attributes {
    /// The inode number.
    pub ino: u64,
    /// The type, which never changes.
    pub file_type: FileType,
    /// The permission, set-id and sticky bits.
    pub mode: u32,
    /// The owner.
    pub uid: u32,
    /// The group.
    pub gid: u32,
    /// The number of names. Zero means that the node is gone for good.
    pub nlink: u32,
    /// The length in bytes.
    pub size: u64,
    /// The space taken, in units of 512 bytes. Always zero for a device.
    pub blocks: u64,
    /// A device's number. Always zero for anything else.
    pub rdev: u64,
    /// When it was last read.
    pub accessed: Timestamp,
    /// When its contents last changed.
    pub modified: Timestamp,
    /// When its contents or attributes last changed.
    pub changed: Timestamp,
    /// When it was made, if that is known.
    pub created: Option<Timestamp>,
    /// Who else may see and use it.
    pub privacy: Privacy,
    /// Whether the owner is privileged. If so, a caller with the same ids does not pass the
    /// [`Privacy`] check unless it is privileged too.
    pub has_privileged_owner: bool,
    /// The flags that `chattr` sets.
    pub flags: FileFlags,
    /// The best size for a read or a write. It is rounded up to a power of two, and is at most 2 GiB.
    pub block_size: u32,
    /// False only if the node is known to have no [ACL](crate::backend::Traits::posix_acls) of either
    /// kind. If it is true, the core asks when it needs to know.
    pub may_have_acl: bool,
}

/// It leaves out `may_have_acl`, which can change while the file does not.
impl PartialEq for Attributes {
    fn eq(&self, other: &Attributes) -> bool {
        let fields = |all: &Attributes| {
            let Attributes {
                ino,
                file_type,
                mode,
                uid,
                gid,
                nlink,
                size,
                blocks,
                rdev,
                accessed,
                modified,
                changed,
                created,
                privacy,
                has_privileged_owner,
                flags,
                block_size,
                may_have_acl: _,
            } = *all;
            let rights = (mode, uid, gid, privacy, has_privileged_owner, flags);
            let times = (accessed, modified, changed, created);
            (ino, file_type, nlink, size, blocks, rdev, block_size, rights, times)
        };
        fields(self) == fields(other)
    }
}

impl fmt::Debug for Attributes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut all = f.debug_struct("Attributes");
        macro_rules! fields {
            ($($name:ident),*) => { $(all.field(stringify!($name), &self.$name);)* };
        }
        fields!(ino, file_type);
        all.field("mode", &format_args!("{:#o}", self.mode));
        fields!(uid, gid, nlink, size, blocks, rdev, accessed, modified, changed, created);
        fields!(privacy, has_privileged_owner, flags, block_size, may_have_acl);
        all.finish()
    }
}

impl Attributes {
    /// An empty node with one name, owned by root, with every time at the epoch.
    #[inline(always)]
    pub fn new(ino: u64, file_type: FileType, mode: u32) -> Attributes {
        Attributes {
            ino,
            file_type,
            mode: mode & 0o7777,
            uid: 0,
            gid: 0,
            nlink: if file_type.is_dir() { 2 } else { 1 },
            size: 0,
            blocks: 0,
            rdev: 0,
            accessed: Timestamp::default(),
            modified: Timestamp::default(),
            changed: Timestamp::default(),
            created: None,
            privacy: Privacy::Public,
            has_privileged_owner: false,
            flags: FileFlags::empty(),
            block_size: 4096,
            may_have_acl: false,
        }
    }
}
