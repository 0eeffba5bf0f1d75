//! The mounts that make up a session's view, one system call or two each.
//!
//! A step is taken by a forked child, so all that it needs is prepared beforehand, and it never allocates.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::mount::{
    MountFlags, MoveMountFlags, OpenTreeFlags, mount, mount_bind, move_mount, open_tree,
};

use super::descriptors::format_into;
use super::mounts::Bind;

pub const READ_ONLY: u64 = libc::MOUNT_ATTR_RDONLY;
pub const NO_DEVICES: u64 = libc::MOUNT_ATTR_NODEV;

pub enum Step {
    /// Copies the mounts at and below a path, for [`Step::Attach`], and gives the copies these attributes.
    Copy(CString, u64),
    /// Mounts the copy with this index.
    Attach(usize, CString),
    /// Gives the mount at a path, and with `true` those below it, these attributes.
    Restrict(CString, u64, bool),
    /// A path, a type and its options.
    Mount(CString, &'static CStr, &'static CStr),
    /// A path, the device, the source, and whether other users may use it.
    Fuse(CString, OwnedFd, CString, bool),
    /// A source and a target.
    Bind(CString, CString),
    Repeat(Bind),
    /// These make a mount point, unless it is there.
    Dir(CString, u32),
    File(CString),
    /// A target and a path.
    Symlink(CString, CString),
    /// Covers a path with an empty directory, or else with the empty file that is given. It may have gone since.
    Mask(CString, Option<&'static CStr>),
    StartLoopback,
}

#[expect(unsafe_code)]
fn restrict(dir: BorrowedFd, path: &CStr, attributes: u64, is_recursive: bool) -> Result<()> {
    let flags = libc::AT_EMPTY_PATH | if is_recursive { libc::AT_RECURSIVE } else { 0 };
    let change = libc::mount_attr {
        attr_set: attributes | libc::MOUNT_ATTR_NOSUID,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    // SAFETY: the path and the structure outlive the call, which is given the structure's size and only reads them.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            dir.as_raw_fd(),
            path.as_ptr(),
            flags,
            &raw const change,
            size_of_val(&change),
        )
    };
    checked(result)
}

/// The outcome of a call through `libc`.
pub fn checked(result: libc::c_long) -> Result<()> {
    if result < 0 {
        Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::INVAL))
    } else {
        Ok(())
    }
}

#[expect(unsafe_code)]
fn start_loopback() -> Result<()> {
    let socket = rustix::net::socket(
        rustix::net::AddressFamily::UNIX,
        rustix::net::SocketType::DGRAM,
        None,
    )?;
    // SAFETY: all zeros are a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
    // SAFETY: SIOCSIFFLAGS reads one `ifreq`.
    checked(
        unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request) }
            .into(),
    )
}

fn unless(result: Result<()>, harmless: &[Errno]) -> Result<()> {
    result.or_else(|errno| if harmless.contains(&errno) { Ok(()) } else { Err(errno) })
}

impl Step {
    /// The path that an error should name.
    pub fn path(&self) -> &CStr {
        match self {
            Step::Copy(path, _)
            | Step::Attach(_, path)
            | Step::Restrict(path, ..)
            | Step::Mount(path, ..)
            | Step::Fuse(path, ..)
            | Step::Bind(_, path)
            | Step::Dir(path, _)
            | Step::File(path)
            | Step::Symlink(_, path)
            | Step::Mask(path, _) => path,
            Step::Repeat(_) | Step::StartLoopback => c"/",
        }
    }

    /// Returns the copy, if it makes one.
    pub fn take(&self, copies: &[OwnedFd]) -> Result<Option<OwnedFd>> {
        let plain = MountFlags::NODEV | MountFlags::NOSUID;
        match self {
            Step::Copy(path, attributes) => {
                let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::AT_RECURSIVE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
                let copy = open_tree(CWD, &**path, flags)?;
                return restrict(copy.as_fd(), c"", *attributes, true).map(|()| Some(copy));
            }
            Step::Attach(index, path) => {
                move_mount(copies.get(*index).ok_or(Errno::MFILE)?, c"", CWD, &**path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
            }
            Step::Restrict(path, attributes, is_recursive) => restrict(CWD, path, *attributes, *is_recursive),
            Step::Mount(path, kind, data) => mount(*kind, &**path, *kind, if *kind == c"devpts" { MountFlags::NOSUID } else { plain }, *data),
            Step::Fuse(path, device, source, allows_others) => {
                let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
                let (fd, others, mut buffer) = (device.as_raw_fd(), if *allows_others { ",allow_other" } else { "" }, [0; 128]);
                let data = format_args!("fd={fd},rootmode=40000,user_id={uid},group_id={gid},default_permissions{others}");
                mount(&**source, &**path, c"fuse.lightfoot", plain, format_into(&mut buffer, data)?)
            }
            Step::Bind(source, target) => mount_bind(&**source, &**target),
            Step::Repeat(bind) => { bind.mount(); Ok(()) }
            Step::Dir(path, mode) => unless(rustix::fs::mkdir(&**path, Mode::from_raw_mode(*mode)), &[Errno::EXIST]),
            Step::File(path) => rustix::fs::open(&**path, OFlags::CREATE | OFlags::CLOEXEC, Mode::empty()).map(drop),
            Step::Symlink(target, path) => unless(rustix::fs::symlink(&**target, &**path), &[Errno::EXIST]),
            Step::Mask(path, file) => {
                let masked = match file {
                    Some(file) => mount_bind(*file, &**path).and_then(|()| restrict(CWD, path, READ_ONLY, false)),
                    None => mount(c"tmpfs", &**path, c"tmpfs", plain | MountFlags::RDONLY, c"mode=555"),
                };
                // What this child cannot reach, no command can.
                unless(masked, &[Errno::NOENT, Errno::ACCESS])
            }
            Step::StartLoopback => start_loopback(),
        }
        .map(|()| None)
    }
}
