//! A host file's extended attributes, with its ACLs among them.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::XattrFlags;

use super::reach::ProcPath;
use super::{flags, sys};
use crate::types::{AclKind, Errno, Error, FLAGS_XATTR, Result};

/// Linux's limit on an extended attribute's value, and on the list of their names.
const MAX_LEN: usize = 65536;
/// Stands for an id that this user namespace does not map. It is not 65534, as in `stat`, since that is often
/// mapped: a copy of the ACL would then grant a stranger's rights to somebody else.
const UNMAPPED_ID: u32 = u32::MAX - 1;

fn fetch(call: impl Fn(&mut [u8]) -> rustix::io::Result<usize>) -> Result<Vec<u8>> {
    let mut small = [0; 256];
    match sys(|| call(&mut small)) {
        Err(error) if error == Errno::ERANGE => {
            let mut large = vec![0; MAX_LEN];
            sys(|| call(&mut large)).map(|len| large[..len].to_vec())
        }
        len => Ok(small[..len?].to_vec()),
    }
}

fn unsupported(error: Error) -> Error {
    if error == Errno::ENOTTY { Errno::EOPNOTSUPP.into() } else { error }
}

/// In a user namespace, the kernel gives the id -1 to an ACL's entry for an unmapped user or group, which
/// makes the ACL invalid. This puts in a valid one.
pub(super) fn with_valid_ids(mut acl: Vec<u8>) -> Vec<u8> {
    for entry in acl.get_mut(4..).unwrap_or_default().as_chunks_mut::<8>().0 {
        if let [0x02 | 0x08, 0, _, _, 0xff, 0xff, 0xff, 0xff] = entry {
            entry[4..].copy_from_slice(&UNMAPPED_ID.to_le_bytes());
        }
    }
    acl
}

/// Every create asks this, so it takes one cheap call where the kernel has `listxattrat`.
pub(super) fn has_default_acl(dir: BorrowedFd) -> bool {
    let name = AclKind::Default.xattr_name();
    has_any(dir, &[name]).unwrap_or_else(|| get(dir, name).is_ok())
}

/// Whether one cheap call can tell that a directory has neither ACL.
pub(super) fn has_no_acls(dir: BorrowedFd) -> bool {
    has_any(dir, &AclKind::BOTH.map(AclKind::xattr_name)) == Some(false)
}

/// `None` if `listxattrat`, which came with Linux 6.13, cannot tell.
#[expect(unsafe_code)]
fn has_any(dir: BorrowedFd, names: &[&[u8]]) -> Option<bool> {
    /// Calls that are this new have the same distance from each other on every architecture.
    const LISTXATTRAT: libc::c_long = libc::SYS_openat2 + 28;
    static IS_MISSING: AtomicBool = AtomicBool::new(false);

    if IS_MISSING.load(Relaxed) {
        return None;
    }
    let (mut list, dir) = ([0_u8; 256], libc::c_long::from(dir.as_raw_fd()));
    let (path, flags) = (c".".as_ptr(), 0 as libc::c_long);
    // SAFETY: the kernel reads `path` up to its NUL, and writes only to `list`, whose length it is given.
    let len =
        unsafe { libc::syscall(LISTXATTRAT, dir, path, flags, list.as_mut_ptr(), list.len()) };
    if let Ok(len) = usize::try_from(len) {
        return Some(list.get(..len)?.split(|&byte| byte == 0).any(|name| names.contains(&name)));
    }
    // A sandbox that filters the call may give EPERM.
    if let Some(libc::ENOSYS | libc::EPERM) = std::io::Error::last_os_error().raw_os_error() {
        IS_MISSING.store(true, Relaxed);
    }
    None
}

/// Without the [unserved](crate::types::UNSERVED_XATTRS) ones.
pub(super) fn list(fd: impl AsFd) -> Result<Vec<Vec<u8>>> {
    let path = ProcPath::of(&fd);
    let names = fetch(|buffer| rustix::fs::listxattr(&*path, buffer))?;
    let names = names.split(|&byte| byte == 0);
    let is_served =
        |name: &[u8]| !name.starts_with(b"system.") || AclKind::from_xattr_name(name).is_some();
    Ok(names.filter(|name| !name.is_empty() && is_served(name)).map(Vec::from).collect())
}

pub(super) fn get(fd: impl AsFd, name: &[u8]) -> Result<Vec<u8>> {
    if name == FLAGS_XATTR {
        return match flags::read(fd).map_err(unsupported)?.1 & flags::UNSERVED {
            0 => Err(Errno::ENODATA.into()),
            flags => Ok(flags.to_le_bytes().to_vec()),
        };
    }
    let path = ProcPath::of(&fd);
    fetch(|buffer| rustix::fs::getxattr(&*path, name, buffer))
}

/// With no value it removes the attribute.
pub(super) fn set(fd: impl AsFd, name: &[u8], value: Option<&[u8]>, how: XattrFlags) -> Result<()> {
    if name == FLAGS_XATTR {
        let bits = value.and_then(<[u8]>::first_chunk).map_or(0, |bits| u32::from_le_bytes(*bits));
        return flags::set_unserved(fd, bits).map_err(unsupported);
    }
    let path = ProcPath::of(&fd);
    sys(|| match value {
        Some(value) => rustix::fs::setxattr(&*path, name, value, how),
        None => rustix::fs::removexattr(&*path, name),
    })
}
