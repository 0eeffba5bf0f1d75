//! What a file is.

use std::fs::Permissions;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::time::SystemTime;
use std::{fmt, io};

use lightfoot::FileType as Kind;

use super::Side;

/// As [`std::fs::Metadata`].
#[derive(Clone)]
pub struct Metadata(Side<std::fs::Metadata, lightfoot::Metadata>);

/// As [`std::fs::FileType`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileType(pub(super) Side<std::fs::FileType, Kind>);

/// Methods that both sides have under the same name.
macro_rules! forward {
    ($($(#[$doc:meta])* $vis:vis fn $name:ident -> $output:ty;)*) => {$(
        $(#[$doc])*
        #[inline]
        $vis fn $name(&self) -> $output {
            match &self.0 {
                Side::Real(real) => real.$name(),
                Side::Task(own) => own.$name(),
            }
        }
    )*};
}

macro_rules! times {
    ($($name:ident),*) => {$(
        #[doc = concat!("As [`std::fs::Metadata::", stringify!($name), "`].")]
        pub fn $name(&self) -> io::Result<SystemTime> {
            match &self.0 {
                Side::Real(real) => real.$name(),
                Side::Task(own) => Ok(own.$name()?),
            }
        }
    )*};
}

#[expect(clippy::len_without_is_empty, reason = "named as in std::fs")]
impl Metadata {
    forward! {
        /// Whether it is a directory.
        pub fn is_dir -> bool;
        /// Whether it is a regular file.
        pub fn is_file -> bool;
        /// Whether it is a symbolic link.
        pub fn is_symlink -> bool;
        /// The length in bytes.
        pub fn len -> u64;
    }

    times!(accessed, created, modified);

    /// The kind of file.
    pub fn file_type(&self) -> FileType {
        FileType(match &self.0 {
            Side::Real(real) => Side::Real(real.file_type()),
            Side::Task(own) => Side::Task(own.file_type()),
        })
    }

    /// As [`std::fs::Metadata::permissions`], whose mode has the type's bits too.
    pub fn permissions(&self) -> Permissions {
        Permissions::from_mode(self.mode())
    }
}

impl MetadataExt for Metadata {
    forward! {
        fn dev -> u64;
        fn ino -> u64;
        fn mode -> u32;
        fn nlink -> u64;
        fn uid -> u32;
        fn gid -> u32;
        fn rdev -> u64;
        fn atime -> i64;
        fn atime_nsec -> i64;
        fn mtime -> i64;
        fn mtime_nsec -> i64;
        fn ctime -> i64;
        fn ctime_nsec -> i64;
        fn blksize -> u64;
        fn blocks -> u64;
    }

    fn size(&self) -> u64 {
        self.len()
    }
}

impl From<std::fs::Metadata> for Metadata {
    #[inline]
    fn from(real: std::fs::Metadata) -> Metadata {
        Metadata(Side::Real(real))
    }
}

impl From<lightfoot::Metadata> for Metadata {
    #[inline]
    fn from(own: lightfoot::Metadata) -> Metadata {
        Metadata(Side::Task(own))
    }
}

impl FileType {
    forward! {
        /// Whether it is a directory.
        pub fn is_dir -> bool;
        /// Whether it is a regular file.
        pub fn is_file -> bool;
        /// Whether it is a symbolic link.
        pub fn is_symlink -> bool;
    }

    fn is(&self, kind: Kind, is_real: fn(&std::fs::FileType) -> bool) -> bool {
        match &self.0 {
            Side::Real(real) => is_real(real),
            Side::Task(own) => *own == kind,
        }
    }
}

impl FileTypeExt for FileType {
    fn is_block_device(&self) -> bool {
        self.is(Kind::BlockDevice, FileTypeExt::is_block_device)
    }

    fn is_char_device(&self) -> bool {
        self.is(Kind::CharDevice, FileTypeExt::is_char_device)
    }

    fn is_fifo(&self) -> bool {
        self.is(Kind::Fifo, FileTypeExt::is_fifo)
    }

    fn is_socket(&self) -> bool {
        self.is(Kind::Socket, FileTypeExt::is_socket)
    }
}

impl<R: fmt::Debug, T: fmt::Debug> fmt::Debug for Side<R, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Side::Real(real) => real.fmt(f),
            Side::Task(own) => own.fmt(f),
        }
    }
}

impl fmt::Debug for Metadata {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for FileType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
