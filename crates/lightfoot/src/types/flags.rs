//! The options of calls. Flag sets convert to and from the bits of Linux for x86-64.
//!
//! They are not `bitflags` types, which would put that crate's traits and iterators in the API.

macro_rules! flags {
    ($(#[$about:meta])* $set:ident { $($(#[$doc:meta])* $name:ident = $bits:expr;)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
        pub struct $set(u32);

        impl $set {
            $($(#[$doc])* pub const $name: $set = $set($bits);)*

            const KNOWN: u32 = 0 $(| $bits)*;

            /// No flags.
            pub const fn empty() -> Self {
                Self(0)
            }

            /// Linux's bits for these flags.
            pub const fn bits(self) -> u32 {
                self.0
            }

            /// The flags for Linux's `bits`, or `None` if one of them has no constant here.
            pub const fn from_bits(bits: u32) -> Option<Self> {
                if bits & !Self::KNOWN == 0 { Some(Self(bits)) } else { None }
            }

            /// The flags for Linux's `bits`, less those that have no constant here.
            pub const fn from_bits_truncate(bits: u32) -> Self {
                Self(bits & Self::KNOWN)
            }

            /// Whether all of `other` is set.
            #[inline]
            pub const fn contains(self, other: Self) -> bool {
                self.0 & other.0 == other.0
            }

            /// Whether any of `other` is set.
            #[inline]
            pub const fn intersects(self, other: Self) -> bool {
                self.0 & other.0 != 0
            }

            /// These flags if `holds`, and otherwise none.
            #[inline(always)]
            #[allow(dead_code, reason = "not every set needs it")]
            pub(crate) const fn when(self, holds: bool) -> Self {
                Self(if holds { self.0 } else { 0 })
            }

            /// The flags that are set in both.
            #[inline]
            #[must_use]
            pub const fn intersection(self, other: Self) -> Self {
                Self(self.0 & other.0)
            }

            /// These flags, less those of `other`.
            #[inline]
            #[must_use]
            pub const fn difference(self, other: Self) -> Self {
                Self(self.0 & !other.0)
            }
        }

        impl std::ops::BitOr for $set {
            type Output = Self;

            #[inline]
            fn bitor(self, other: Self) -> Self {
                Self(self.0 | other.0)
            }
        }

        impl std::ops::BitOrAssign for $set {
            #[inline]
            fn bitor_assign(&mut self, other: Self) {
                self.0 |= other.0;
            }
        }

        impl std::fmt::Debug for $set {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let mut names = f.debug_set();
                $(if Self::$name.0 != 0 && self.contains(Self::$name) {
                    names.entry(&format_args!(stringify!($name)));
                })*
                names.finish()
            }
        }
    };
}

pub(super) use flags;

flags! {
/// The `O_` flags of `open`.
    OpenFlags {
        /// Open for reading. It is zero, as on Linux: test with [`OpenFlags::reads`].
        RDONLY = 0;
        /// Open for writing.
        WRONLY = 0o1;
        /// Open for reading and writing.
        RDWR = 0o2;
        /// Create the file if it is absent.
        CREAT = 0o100;
        /// With `CREAT`, fail if the name exists; with `TMPFILE`, forbid linking the file.
        EXCL = 0o200;
        /// Accepted and ignored: there are no controlling terminals.
        NOCTTY = 0o400;
        /// Empty the file.
        TRUNC = 0o1000;
        /// Every write goes to the end.
        APPEND = 0o2000;
        /// A call on a pipe or a stream fails with EAGAIN where it would wait. Other files ignore it.
        NONBLOCK = 0o4000;
        /// Every write reaches storage before it returns.
        DSYNC = 0o10000;
        /// Only stored: there are no signals.
        ASYNC = 0o20000;
        /// Each write to a pipe is a packet. For a regular file it is only stored.
        DIRECT = 0o40000;
        /// Only stored: every file may be large.
        LARGEFILE = 0o100000;
        /// Fail unless it is a directory.
        DIRECTORY = 0o200000;
        /// Do not follow a last symlink.
        NOFOLLOW = 0o400000;
        /// Reading leaves the access time alone. For the file's owner only.
        NOATIME = 0o1000000;
        /// Accepted and ignored. Whether a descriptor closes on `exec` is said when it is
        /// [made](crate::Descriptors::insert).
        CLOEXEC = 0o2000000;
        /// As `DSYNC`, and the attributes too.
        SYNC = 0o4010000;
        /// Only refer to the file, as `O_PATH` does: it allows no I/O.
        PATH = 0o10000000;
        /// Create a file with no name in the given directory. Includes `DIRECTORY`.
        TMPFILE = 0o20200000;
    }
}

impl OpenFlags {
    /// The flags that a back end's `open` and `create` are given. The core sees to the others.
    #[inline]
    pub(crate) const fn for_backend(self) -> OpenFlags {
        let of_core = Self::NOCTTY.0 | Self::NONBLOCK.0 | Self::ASYNC.0 | Self::DIRECT.0;
        Self(self.0 & !(of_core | Self::LARGEFILE.0 | Self::CLOEXEC.0))
    }

    /// Whether a file opened so may be read.
    #[inline]
    pub const fn reads(self) -> bool {
        !self.intersects(Self(Self::WRONLY.0 | Self::PATH.0))
    }

    /// Whether a file opened so may be written.
    #[inline]
    pub const fn writes(self) -> bool {
        matches!(self.0 & (0o3 | Self::PATH.0), 0o1 | 0o2)
    }
}

flags! {
    /// The `RESOLVE_` flags of `openat2`, which limit how a path is walked.
    Resolve {
        /// Crossing a mount point is EXDEV.
        NO_XDEV = 0x01;
        /// Following a magic link, such as `/proc/PID/cwd`, is ELOOP.
        NO_MAGICLINKS = 0x02;
        /// Following any link is ELOOP.
        NO_SYMLINKS = 0x04;
        /// Leaving the starting directory is EXDEV.
        BENEATH = 0x08;
        /// The starting directory acts as the root.
        IN_ROOT = 0x10;
    }
}

flags! {
    /// What `access` asks about.
    Access {
        /// Only whether it exists.
        EXISTS = 0;
        /// Executing a file, or searching a directory.
        EXECUTE = 1;
        /// Writing.
        WRITE = 2;
        /// Reading.
        READ = 4;
    }
}

flags! {
    /// A file's flags, as `chattr` sets them. They bind privileged tasks too.
    FileFlags {
        /// The file cannot be opened for writing, linked, renamed or removed, and its attributes cannot
        /// change. A directory can gain and lose no names.
        IMMUTABLE = 0x10;
        /// As `IMMUTABLE`, but the file can be opened for appending, and a directory can gain names.
        APPEND = 0x20;
        /// Backup programs should skip the file. A directory's new files inherit this.
        NODUMP = 0x40;
    }
}

flags! {
    /// Which calls on a file would not block: the `POLL` constants.
    Readiness {
        /// `POLLIN`: there is data to read.
        READABLE = 0x1;
        /// `POLLPRI`: a stream has urgent data.
        PRIORITY = 0x2;
        /// `POLLOUT`: there is room to write.
        WRITABLE = 0x4;
        /// `POLLERR`: a pipe has no reader left, or the file's mount was unmounted by force.
        ERROR = 0x8;
        /// `POLLHUP`: a pipe has no writer left.
        HANG_UP = 0x10;
        /// `POLLNVAL`: the file was opened with `O_PATH`.
        INVALID = 0x20;
    }
}

/// What `rename` does when the new name exists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum RenameMode {
    /// Replace it.
    #[default]
    Replace,
    /// Fail with EEXIST.
    NoReplace,
    /// Swap the two, which must both exist.
    Exchange,
}

/// Whether an extended attribute must, or must not, exist when it is set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum XattrMode {
    /// Create it or replace it.
    #[default]
    Set,
    /// Fail with EEXIST if it exists.
    Create,
    /// Fail with ENODATA if it does not exist.
    Replace,
}

/// What a seek's offset counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Whence {
    /// The start of the file.
    Start,
    /// The present offset.
    Current,
    /// The end of the file.
    End,
    /// The first data at or after the offset (`SEEK_DATA`).
    Data,
    /// The first hole at or after the offset (`SEEK_HOLE`). The end of the file counts as one.
    Hole,
}

/// What `fallocate` does to a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Allocate {
    /// Reserve space, and grow the file to cover it.
    Extend,
    /// Reserve space, and leave the size alone.
    KeepSize,
    /// Free the space, so that the range reads as zeros. The size stays.
    PunchHole,
}

/// How to unmount.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unmount {
    /// Only if the mount is not in use.
    #[default]
    Plain,
    /// `MNT_DETACH`: the mount and those below it leave the namespace at once, and each lives on
    /// for its users until the last has gone.
    Lazy,
    /// As on FreeBSD: calls that are blocked in the mount wake with EIO, and so do later calls on
    /// its handles and files. Other mounts of the filesystem live on, and those below this one are
    /// unmounted lazily.
    Forced,
}
