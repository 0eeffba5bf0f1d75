//! Opens a node for I/O, without ever opening a device or a FIFO that has taken its name.
//!
//! The general way is to open the path with `O_PATH`, check the file's type and identity, and
//! reopen that same file through `/proc`. Where the kernel itself can refuse the wrong type of
//! file, a read-only open takes one `openat2`, followed by the check.

use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::Arc;

use rustix::fs::{OFlags, ResolveFlags};
use smallvec::SmallVec;

use super::Host;
use super::create::host_flags;
use super::reach::{Node, NodeFd, Open, reopen};
use super::status::Status;
use crate::backend::{Call, Inode};
use crate::types::{OpenFlags, Result};

/// Makes `openat2` refuse anything but a regular file before it is opened, with `EFTYPE`.
const OPENAT2_REGULAR: u64 = 1 << 32;
const EFTYPE: i32 = 134;

impl Host {
    pub(super) fn open_node(
        &self,
        call: &Call,
        node: Inode<Node>,
        flags: OpenFlags,
    ) -> Result<Arc<Open>> {
        let offer = self.offer(node);
        // Other processes can observe an open for writing, so that happens only after the identity
        // check.
        let may_go_directly = !flags.writes()
            && !self.deep.are_any()
            && (call.is_by_name() || node.any_open().is_none());
        if may_go_directly && let Some((fd, status)) = self.open_directly(node, host_flags(flags)) {
            node.report(&self.shown(&status), offer.lease(&status, true));
            return Ok(node.add_open(fd, false));
        }
        let (reached, status) = self.reach(call, node)?;
        let by_path = !matches!(reached, NodeFd::Open(_));
        node.report(&self.shown(&status), offer.lease(&status, by_path));
        let open = || reopen(&reached, host_flags(flags));
        Ok(node.add_open(
            if flags.writes() { open() } else { self.retry_as_owner(open) }?,
            flags.writes(),
        ))
    }

    /// The one-call open. Returns `None` on any failure: the error may concern another file that
    /// has taken the name, and the general way finds out.
    fn open_directly(&self, node: Inode<Node>, flags: OFlags) -> Option<(OwnedFd, Status)> {
        let only = match node.metadata().is_dir() {
            true => OFlags::DIRECTORY.bits().into(),
            false if self.kernel_checks_type() => OPENAT2_REGULAR,
            false => return None,
        };
        // Copy the path out, because an open can block and `with_path` holds up renames.
        let mut path = SmallVec::<[u8; 256]>::new();
        node.with_path(|names| {
            path.extend_from_slice(if names.is_empty() { b"." } else { names });
            Ok(())
        })
        .ok()?;
        path.push(0);
        let path = CStr::from_bytes_with_nul(&path).ok()?;
        let fd = openat2(self.root.as_fd(), path, only | u64::from(flags.bits())).ok()?;
        let status = Status::of(&fd).ok()?;
        self.is_same(node, &status).then_some((fd, status))
    }

    /// Whether `OPENAT2_REGULAR` works. Only `EFTYPE` for a directory proves that, since some
    /// kernels and emulators ignore flags that they do not know.
    fn kernel_checks_type(&self) -> bool {
        *self.checks_type.get_or_init(|| {
            let opened = openat2(self.root.as_fd(), c".", OPENAT2_REGULAR);
            opened.is_err_and(|error| error.raw_os_error() == Some(EFTYPE))
        })
    }
}

/// Follows no symlink and stays beneath `root`. rustix's own takes only 32 bits of flags.
#[expect(unsafe_code)]
fn openat2(root: BorrowedFd, path: &CStr, flags: u64) -> std::io::Result<OwnedFd> {
    let flags = flags | u64::from((OFlags::CLOEXEC | OFlags::LARGEFILE).bits());
    // The kernel's `struct open_how`: flags, mode and how to resolve.
    let how: [u64; 3] = [flags, 0, (ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS).bits()];
    let root = libc::c_long::from(root.as_raw_fd());
    // SAFETY: the kernel only reads `path`, up to its NUL, and `how`, whose size it is given.
    let fd = unsafe {
        libc::syscall(libc::SYS_openat2, root, path.as_ptr(), how.as_ptr(), size_of_val(&how))
    };
    if fd < 0 {
        return Err(std::io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}

#[cfg(test)]
mod tests {
    use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
    use rustix::fs::{CWD, FileType, Mode, mknodat};

    use crate::{Cache, Errno, Host, Task};

    #[test]
    fn a_fifo_in_a_file_s_place_is_not_opened_whether_or_not_the_kernel_checks_types() {
        for is_old_kernel in [false, true] {
            let dir = tempfile::tempdir().unwrap();
            let (file, fifo) = (dir.path().join("file"), dir.path().join("fifo"));
            std::fs::write(&file, "text").unwrap();
            mknodat(CWD, &fifo, FileType::Fifo, Mode::RWXU, 0).unwrap();
            // With a writer, a wrong open fails this test instead of blocking it.
            let _writer = std::fs::File::options().read(true).write(true).open(&fifo).unwrap();
            let host = Host::open(&dir).unwrap().cache(Cache::Always);
            if is_old_kernel {
                host.checks_type.set(false).unwrap();
            }
            let task = Task::new(host);
            assert_eq!(task.read("file").unwrap(), b"text");

            let opens = inotify::init(CreateFlags::NONBLOCK).unwrap();
            inotify::add_watch(&opens, &fifo, WatchFlags::OPEN).unwrap();
            std::fs::rename(&fifo, &file).unwrap();
            // Older kernels report `O_PATH` opens too.
            let count = || rustix::io::ioctl_fionread(&opens).unwrap();
            drop(rustix::fs::open(&file, rustix::fs::OFlags::PATH, Mode::empty()));
            let reports_o_path_opens = count() > 0;
            assert_eq!(task.read("file").unwrap_err(), Errno::ENXIO);
            assert!(reports_o_path_opens || count() == 0);
        }
    }
}
