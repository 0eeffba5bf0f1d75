//! The descriptors that the command may inherit.

use std::fs;
use std::os::fd::{BorrowedFd, RawFd};
use std::path::Path;

use anyhow::Result;
use rustix::io::FdFlags;

/// Any directory does: it belongs to the caller's mount namespace, where nothing covers the tree.
pub fn leads_into(fd: RawFd, tree: &Path) -> bool {
    let link = format!("/proc/self/fd/{fd}");
    fs::metadata(&link).is_ok_and(|file| {
        file.is_dir()
            || file.is_file() && fs::read_link(&link).is_ok_and(|path| path.starts_with(tree))
    })
}

/// Has those beyond the standard three that lead into `tree` closed at the next exec.
#[expect(unsafe_code)]
pub fn withhold(tree: &Path) -> Result<()> {
    for entry in fs::read_dir("/proc/self/fd")? {
        let fd = entry?.file_name().to_str().and_then(|name| name.parse().ok());
        if let Some(fd) = fd.filter(|&fd| fd > 2 && leads_into(fd, tree)) {
            // SAFETY: it has just been seen open, and there is no other thread to close it.
            rustix::io::fcntl_setfd(unsafe { BorrowedFd::borrow_raw(fd) }, FdFlags::CLOEXEC)?;
        }
    }
    Ok(())
}
