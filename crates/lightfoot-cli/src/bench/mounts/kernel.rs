//! The kernel's side of the workloads on mounts. It needs `CAP_SYS_ADMIN`.
//!
//! Nothing is mounted in the process's own namespace: only threads that have left it mount, and
//! each namespace goes when its descriptor is closed.

use std::ffi::CStr;
use std::hint::black_box;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread;

use anyhow::{Result, anyhow, ensure};
use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::thread::{LinkNameSpaceType, UnshareFlags};

use super::Namespace;

pub struct KernelNamespace {
    descriptor: OwnedFd,
    /// A descriptor of the process's own /proc, since none is mounted in the namespace.
    proc: Arc<OwnedFd>,
}

#[expect(unsafe_code)]
fn unshare(flags: UnshareFlags) -> Result<()> {
    // SAFETY: no caller unshares the descriptor table, which is what could make this unsound.
    Ok(unsafe { rustix::thread::unshare_unsafe(flags) }?)
}

/// Runs `job` on a thread of its own, whose namespace it may change.
fn apart<T: Send>(job: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| scope.spawn(job).join()).map_err(|_| anyhow!("it panicked"))?
}

impl KernelNamespace {
    /// A namespace of one tmpfs, which is first mounted on the directory `over`.
    pub fn empty(over: &str) -> Result<Self> {
        let proc = Arc::new(fs::open("/proc", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
        apart(|| {
            unshare(UnshareFlags::NEWNS)?;
            mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
            mount::mount("none", over, "tmpfs", MountFlags::empty(), None)?;
            rustix::process::chdir(over)?;
            rustix::process::pivot_root(".", ".")?;
            mount::unmount(".", UnmountFlags::DETACH)?;
            Self::present(&proc)
        })
    }

    fn present(proc: &Arc<OwnedFd>) -> Result<Self> {
        let descriptor = fs::openat(proc, "thread-self/ns/mnt", OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self { descriptor, proc: Arc::clone(proc) })
    }

    fn switch(&self) -> Result<()> {
        let kind = Some(LinkNameSpaceType::Mount);
        Ok(rustix::thread::move_into_link_name_space(self.descriptor.as_fd(), kind)?)
    }
}

impl Namespace for KernelNamespace {
    const NAME: &'static str = "kernel";

    fn copy(&self, fill: impl FnOnce(&Self) -> Result<()> + Send) -> Result<Self> {
        apart(|| {
            self.enter()?;
            unshare(UnshareFlags::NEWNS)?;
            let copy = Self::present(&self.proc)?;
            fill(&copy)?;
            Ok(copy)
        })
    }

    fn enter(&self) -> Result<()> {
        unshare(UnshareFlags::FS)?;
        self.switch()
    }

    fn mkdir_all(&self, path: &str) -> Result<()> {
        Ok(std::fs::create_dir_all(path)?)
    }

    fn mount_tmpfs(&self, point: &CStr) -> Result<()> {
        Ok(mount::mount(c"none", point, c"tmpfs", MountFlags::empty(), None)?)
    }

    fn unmount(&self, point: &CStr) -> Result<()> {
        Ok(mount::unmount(point, UnmountFlags::empty())?)
    }

    fn lstat(&self, path: &CStr) -> Result<bool> {
        Ok(FileType::from_raw_mode(black_box(&fs::lstat(path)?).st_mode) == FileType::Directory)
    }

    fn sandbox(&self, point: &CStr, file: &CStr, data: &[u8]) -> Result<()> {
        unshare(UnshareFlags::NEWNS)?;
        self.mount_tmpfs(point)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC;
        let written = rustix::io::write(fs::open(file, flags, Mode::from_raw_mode(0o666))?, data)?;
        ensure!(written == data.len(), "a write was short");
        // The kernel destroys the copy when its only thread leaves it.
        self.switch()
    }
}
