//! Extended attributes, in the form in which they are copied from one file to another.

use super::{Errno, Result};

/// A name and its value. With no value, the attribute is to be absent.
pub(crate) type Xattr = (Vec<u8>, Option<Vec<u8>>);

/// Stands for those `chattr` flags of a host file that are no [`FileFlags`](super::FileFlags). No task can
/// name it.
pub(crate) const FLAGS_XATTR: &[u8] = b"lightfoot.flags";

/// Those flags, and a host file's NFSv4 ACL. Tasks cannot see them, but a copy of the file must keep them.
pub(crate) const UNSERVED_XATTRS: [&[u8]; 2] = [FLAGS_XATTR, b"system.nfs4_acl"];

/// Reads those of [`UNSERVED_XATTRS`] that the filesystem supports. An absent one is listed with no
/// value, so that a copy can drop what it would inherit from its directory.
pub(crate) fn unserved_xattrs(get: impl Fn(&[u8]) -> Result<Vec<u8>>) -> Result<Vec<Xattr>> {
    let found = UNSERVED_XATTRS.into_iter().filter_map(|name| match get(name) {
        Err(error) if error == Errno::EOPNOTSUPP || error == Errno::EACCES => None,
        Err(error) if error == Errno::ENODATA => Some(Ok((name.to_vec(), None))),
        value => Some(value.map(|value| (name.to_vec(), Some(value)))),
    });
    found.collect()
}
