//! What `stat` and `statfs` return.

use std::fmt;
use std::time::SystemTime;

use super::{Attributes, Errno, FileFlags, FileType, Packed, Result, Timestamp};

/// One consistent view of a file's attributes. The methods are named after those of
/// [`std::fs::Metadata`] and its Unix extension.
#[derive(Clone, Copy, Eq)]
pub struct Metadata {
    pub(crate) packed: Packed,
    pub(crate) dev: u64,
}

impl PartialEq for Metadata {
    fn eq(&self, other: &Metadata) -> bool {
        self.dev == other.dev && self.packed.without_acl_state() == other.packed.without_acl_state()
    }
}

macro_rules! getters {
    ($packed:ident; $($(#[$doc:meta])* $name:ident -> $type:ty = $value:expr;)*) => {$(
        $(#[$doc])*
        #[inline]
        pub fn $name(&self) -> $type {
            let $packed = &self.packed;
            $value
        }
    )*};
}

#[expect(clippy::len_without_is_empty, reason = "named as in std::fs")]
impl Metadata {
    getters! { packed;
        /// The kind of file.
        file_type -> FileType = packed.file_type();
        /// Whether it is a directory.
        is_dir -> bool = packed.file_type().is_dir();
        /// Whether it is a regular file.
        is_file -> bool = packed.file_type().is_file();
        /// Whether it is a symbolic link.
        is_symlink -> bool = packed.file_type().is_symlink();
        /// The length in bytes.
        len -> u64 = packed.size();
        /// The permission, set-id and sticky bits.
        permissions -> Permissions = Permissions(packed.mode());
        /// `st_mode`: the type's bits and the permissions.
        mode -> u32 = packed.file_type().to_mode() | packed.mode();
        /// The owner.
        uid -> u32 = packed.uid();
        /// The group.
        gid -> u32 = packed.gid();
        /// The number of names.
        nlink -> u64 = packed.nlink().into();
        /// The inode number, unique within [`Metadata::dev`].
        ino -> u64 = packed.ino();
        /// A device's number.
        rdev -> u64 = packed.rdev();
        /// The space taken, in units of 512 bytes.
        blocks -> u64 = packed.blocks();
        /// The best size for a read or a write.
        blksize -> u64 = packed.block_size().into();
        /// The flags that `chattr` sets.
        flags -> FileFlags = packed.flags();
        /// Seconds of the access time.
        atime -> i64 = packed.accessed().seconds();
        /// Nanoseconds of the access time.
        atime_nsec -> i64 = packed.accessed().nanoseconds().into();
        /// Seconds of the modification time.
        mtime -> i64 = packed.modified().seconds();
        /// Nanoseconds of the modification time.
        mtime_nsec -> i64 = packed.modified().nanoseconds().into();
        /// Seconds of the change time.
        ctime -> i64 = packed.changed().seconds();
        /// Nanoseconds of the change time.
        ctime_nsec -> i64 = packed.changed().nanoseconds().into();
        /// When it was last read. EOVERFLOW if the platform cannot represent that.
        accessed -> Result<SystemTime> = system_time(packed.accessed());
        /// When its contents last changed. EOVERFLOW if the platform cannot represent that.
        modified -> Result<SystemTime> = system_time(packed.modified());
        /// When it was made. EOPNOTSUPP if the filesystem does not record that.
        created -> Result<SystemTime> = system_time(packed.created().ok_or(Errno::EOPNOTSUPP)?);
        /// Everything at once, in the form that a back end passes on.
        attributes -> Attributes = packed.unpack();
    }

    /// The number of the filesystem, which lightfoot gives out; never a host's device number.
    #[inline]
    pub fn dev(&self) -> u64 {
        self.dev
    }
}

fn system_time(time: Timestamp) -> Result<SystemTime> {
    Ok(time.to_system_time().ok_or(Errno::EOVERFLOW)?)
}

impl fmt::Debug for Metadata {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Metadata");
        fields.field("dev", &self.dev).field("attributes", &self.attributes()).finish()
    }
}

/// A file's permission, set-id and sticky bits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Permissions(u32);

impl fmt::Debug for Permissions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Permissions({:#o})", self.0)
    }
}

impl Permissions {
    /// Bits above `0o7777` are ignored.
    pub const fn from_mode(mode: u32) -> Permissions {
        Permissions(mode & 0o7777)
    }

    /// The bits.
    pub const fn mode(&self) -> u32 {
        self.0
    }

    /// Whether nobody has write permission.
    pub const fn readonly(&self) -> bool {
        self.0 & 0o222 == 0
    }

    /// Takes write permission from everybody, or gives it to everybody.
    pub const fn set_readonly(&mut self, readonly: bool) {
        self.0 = if readonly { self.0 & !0o222 } else { self.0 | 0o222 };
    }
}

/// What `statfs` returns. A total of zero means that there is no limit, or none that is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// The unit of the block counts, in bytes.
    pub block_size: u64,
    /// All blocks.
    pub blocks: u64,
    /// Unused blocks.
    pub free_blocks: u64,
    /// Unused blocks that an unprivileged user may take.
    pub available_blocks: u64,
    /// All inodes.
    pub inodes: u64,
    /// Unused inodes.
    pub free_inodes: u64,
    /// The longest name, in bytes.
    pub name_max: u64,
    /// Whether the mount refuses changes.
    pub read_only: bool,
    /// `f_type`: Linux's number for the type of filesystem, such as `0x0102_1994` for a tmpfs. It is 0 for a
    /// back end that gives none.
    pub magic: u64,
}

impl Default for Statistics {
    fn default() -> Statistics {
        Statistics {
            block_size: 4096,
            blocks: 0,
            free_blocks: 0,
            available_blocks: 0,
            inodes: 0,
            free_inodes: 0,
            name_max: super::NAME_MAX as u64,
            read_only: false,
            magic: 0,
        }
    }
}
