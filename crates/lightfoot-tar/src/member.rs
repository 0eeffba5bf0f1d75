//! What an archive says of one file, whatever its format.

use std::collections::BTreeMap;
use std::ops::Range;

use lightfoot::{Errno, Error, FileFlags, FileType, Timestamp};

pub(crate) struct Member {
    pub(crate) path: Vec<u8>,
    pub(crate) kind: Kind,
    pub(crate) mode: u32,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) modified: Timestamp,
    pub(crate) accessed: Option<Timestamp>,
    /// ACLs are among them, in Linux's format.
    pub(crate) xattrs: BTreeMap<Vec<u8>, Vec<u8>>,
    pub(crate) flags: FileFlags,
}

pub(crate) enum Kind {
    /// The archive has the bytes of `parts`, one after another. The rest of `len` is holes.
    File {
        len: u64,
        parts: Vec<Range<u64>>,
    },
    Directory,
    Symlink(Vec<u8>),
    /// Another name of the member with this path.
    Link(Vec<u8>),
    /// A FIFO, or a device with its number.
    Special(FileType, u64),
}

impl Kind {
    /// A file with no holes.
    pub(crate) fn dense(len: u64) -> Kind {
        Kind::File { len, parts: Vec::from_iter((len > 0).then_some(0..len)) }
    }
}

impl Member {
    /// With no permissions, owner or time.
    pub(crate) fn new(path: Vec<u8>, kind: Kind) -> Member {
        let (modified, xattrs, flags) = Default::default();
        Member { path, kind, mode: 0, uid: 0, gid: 0, modified, accessed: None, xattrs, flags }
    }
}

pub(crate) fn malformed(reason: impl Into<String>) -> Error {
    Error::with_reason(Errno::EINVAL, reason)
}
