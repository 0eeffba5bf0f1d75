//! The mount namespace in which the overlay covers the tree.
//!
//! A process with several threads can neither make nor join a user namespace. So a forked child makes
//! the namespaces, mounts FUSE in them, sends back descriptors for all three, and exits. Those
//! descriptors keep the namespaces alive, and each command joins them with `setns`. The child opens
//! `/dev/fuse` itself, because the kernel wants that done in the user namespace that mounts.
//!
//! Code that runs in a forked child makes only system calls, and never allocates.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result, bail};
use rustix::fs::{Mode, OFlags, open};
use rustix::io::Errno;
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_bind, mount_change};
use rustix::process::{Pid, WaitOptions, chroot, fchdir, getegid, geteuid, waitpid};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use super::descriptors::{self, Message, format_into};
use super::mounts::{Bind, c_path};
use crate::error::{Error, ErrorKind};

const USER_NAMESPACE_REMEDY: &str = "without root this needs a user namespace, which is not allowed \
    here; run as root, or have root set the sysctls user.max_user_namespaces above 0, \
    kernel.unprivileged_userns_clone=1 (Debian) and kernel.apparmor_restrict_unprivileged_userns=0 \
    (Ubuntu); in a container, use `--cap-add SYS_ADMIN`, and `--cap-add SYS_CHROOT` if that has been \
    dropped, since root needs both";

/// The steps at which the child that makes the namespace can fail.
const UNSHARE: u8 = 1;
const STOP_PROPAGATION: u8 = 2;
const OPEN_DEVICE: u8 = 3;
const MOUNT: u8 = 4;
const MOUNT_IN_USER_NAMESPACE: u8 = 5;
const HAND_OVER: u8 = 6;

pub struct Namespace {
    mount: OwnedFd,
    /// The caller's root directory, in the new namespace. Joining a mount namespace moves a process to
    /// the namespace's own root, which would take a command out of the caller's `chroot`.
    root: OwnedFd,
    /// The user namespace that owns the mount namespace, if the caller's rights were not enough.
    user: Option<OwnedFd>,
}

/// Runs `work` in a forked child, waits for the child to exit, and returns the message that `work`
/// has sent on its socket, or the step at which it has failed.
///
/// # Safety
/// `work` must be async-signal-safe: it must not allocate, take a lock or panic.
#[expect(unsafe_code)]
unsafe fn in_child(work: impl FnOnce(&UnixStream) -> Result<(), (u8, Errno)>) -> Result<Message> {
    let (socket, childs_end) = UnixStream::pair()?;
    // SAFETY: the child runs only `work`, for which the caller vouches, and `send`, which makes one
    // system call. It never returns from this function.
    let pid = unsafe { libc::fork() };
    if pid == 0 {
        if let Err(failure) = work(&childs_end) {
            let _ = descriptors::send(&childs_end, Some(failure), &[]);
        }
        // SAFETY: `_exit` has no preconditions, and runs none of the parent's exit handlers.
        unsafe { libc::_exit(0) }
    }
    if pid < 0 {
        return Err(io::Error::last_os_error()).context("cannot start a process");
    }
    // This fails if the program ignores SIGCHLD or reaps all children, but only once the child is gone.
    let _ = rustix::io::retry_on_intr(|| waitpid(Pid::from_raw(pid), WaitOptions::empty()));
    descriptors::receive(&socket).context("the process that mounts the overlay was killed")
}

impl Namespace {
    /// Makes a namespace with FUSE mounted on `tree`. Returns it with the descriptor of `/dev/fuse`,
    /// which must be served before anything uses the mount. `source` names the mount in `mountinfo`.
    #[expect(unsafe_code)]
    pub fn create(tree: &Path, source: &str) -> Result<(Namespace, OwnedFd)> {
        let (point, source) = (c_path(tree)?, CString::new(source)?);
        // SAFETY: `mount_in_new_namespace` makes only system calls, with buffers on the stack.
        let message =
            unsafe { in_child(|parent| mount_in_new_namespace(&point, &source, parent)) }?;
        if let Some((step, errno)) = message.failure {
            bail!(explain(step, errno.into(), tree));
        }
        // The kernel drops the descriptors that do not fit in this process's table.
        let mut received = message.descriptors.into_iter();
        let mut next = || received.next().context("too many files are open to start a session");
        let (device, mount, root) = (next()?, next()?, next()?);
        Ok((Namespace { mount, root, user: received.next() }, device))
    }

    /// The one user and the one group that exist in the user namespace, if there is one.
    pub fn mapped_ids(&self) -> Option<(u32, u32)> {
        self.user.as_ref().map(|_| (geteuid().as_raw(), getegid().as_raw()))
    }

    /// Moves the calling process, which must be a forked child, into the namespace and to its root.
    pub fn join(&self) -> rustix::io::Result<()> {
        if let Some(user) = &self.user {
            move_into_link_name_space(user.as_fd(), Some(LinkNameSpaceType::User))?;
        }
        move_into_link_name_space(self.mount.as_fd(), Some(LinkNameSpaceType::Mount))?;
        fchdir(&self.root).and_then(|()| chroot(c"."))
    }

    /// Covers `tree` with its [nested root](lightfoot_fuse::Options::nest_root), which must be being
    /// served.
    #[expect(unsafe_code)]
    pub fn raise_nested_root(&self, tree: &Path) -> Result<()> {
        let (root, tree) = (c_path(&tree.join("root"))?, c_path(tree)?);
        // SAFETY: it is one system call, on paths that were converted beforehand.
        unsafe { self.mount_inside(|| mount_bind(&*root, &*tree)) }
            .context("cannot mount the overlay")
    }

    /// Makes bind mounts on top of the overlay, which must be being served.
    #[expect(unsafe_code)]
    pub fn bind(&self, binds: &[Bind]) -> Result<()> {
        if binds.is_empty() {
            return Ok(());
        }
        let mount_all = || {
            binds.iter().for_each(Bind::mount);
            Ok(())
        };
        // SAFETY: it makes only system calls, on paths that were converted beforehand.
        unsafe { self.mount_inside(mount_all) }.context("cannot repeat the bind mounts")
    }

    /// Runs `mount` in a child that has joined the namespace.
    ///
    /// # Safety
    /// As [`in_child`], for `mount`.
    #[expect(unsafe_code)]
    unsafe fn mount_inside(&self, mount: impl FnOnce() -> rustix::io::Result<()>) -> Result<()> {
        let work = |parent: &UnixStream| {
            // SAFETY: this is the child of `in_child`, which has one thread and ends in `_exit`.
            unsafe { descriptors::withhold(c"") }.and_then(|()| self.join()).map_err(at(MOUNT))?;
            mount().map_err(at(MOUNT))?;
            descriptors::send(parent, None, &[]).map_err(at(HAND_OVER))
        };
        // SAFETY: `work` makes only system calls, and runs `mount`, for which the caller vouches.
        match unsafe { in_child(work) }?.failure {
            Some((_, errno)) => Err(io::Error::from(errno).into()),
            None => Ok(()),
        }
    }
}

/// Pairs an errno with the step that has failed.
pub fn at(step: u8) -> impl Fn(Errno) -> (u8, Errno) {
    move |errno| (step, errno)
}

fn explain(step: u8, cause: io::Error, tree: &Path) -> Error {
    let (kind, what) = match step {
        UNSHARE => (ErrorKind::Unsupported, USER_NAMESPACE_REMEDY.into()),
        STOP_PROPAGATION => {
            (ErrorKind::Unsupported, format!("cannot mount; {USER_NAMESPACE_REMEDY}"))
        }
        // The same call fails here too, and its error has the remedy.
        OPEN_DEVICE => match lightfoot_fuse::open_device() {
            Err(error) => return Error::new(ErrorKind::Unsupported, error),
            Ok(_) => (ErrorKind::Unsupported, "cannot open /dev/fuse".into()),
        },
        MOUNT => (ErrorKind::Other, format!("cannot mount on {tree:?}")),
        MOUNT_IN_USER_NAMESPACE => (
            ErrorKind::Unsupported,
            format!("cannot mount on {tree:?}; in a user namespace that needs Linux 4.18"),
        ),
        _ => (ErrorKind::Unsupported, "cannot keep the namespace; is /proc mounted?".into()),
    };
    Error::caused(kind, what, cause)
}

/// The forked child's work. It sends the device, the mount namespace, the root and any user namespace.
fn mount_in_new_namespace(
    tree: &CStr,
    source: &CStr,
    parent: &UnixStream,
) -> Result<(), (u8, Errno)> {
    let has_user_namespace = unshare_mounts().map_err(at(UNSHARE))?;
    // The host's later mounts still show in this namespace, and ours propagate nowhere.
    mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)
        .map_err(at(STOP_PROPAGATION))?;

    let device = open(c"/dev/fuse", OFlags::RDWR, Mode::empty()).map_err(at(OPEN_DEVICE))?;
    let (fd, uid, gid) = (device.as_raw_fd(), geteuid().as_raw(), getegid().as_raw());
    let mut buffer = [0; 128];
    let data = format_args!(
        "fd={fd},rootmode=40000,user_id={uid},group_id={gid},default_permissions,allow_other"
    );
    let flags = MountFlags::NODEV | MountFlags::NOSUID;
    format_into(&mut buffer, data)
        .and_then(|data| mount(source, tree, c"fuse.lightfoot", flags, data))
        .map_err(at(if has_user_namespace { MOUNT_IN_USER_NAMESPACE } else { MOUNT }))?;

    let hand_over = || {
        let mount = open(c"/proc/self/ns/mnt", OFlags::RDONLY, Mode::empty())?;
        let root = open(c"/", OFlags::PATH, Mode::empty())?;
        let all = [device.as_fd(), mount.as_fd(), root.as_fd()];
        if !has_user_namespace {
            return descriptors::send(parent, None, &all);
        }
        let user = open(c"/proc/self/ns/user", OFlags::RDONLY, Mode::empty())?;
        descriptors::send(parent, None, &[all[0], all[1], all[2], user.as_fd()])
    };
    hand_over().map_err(at(HAND_OVER))
}

/// Moves to a new mount namespace. Returns whether that took a new user namespace, in which the
/// process then keeps its own user and group ids.
#[expect(unsafe_code)]
fn unshare_mounts() -> rustix::io::Result<bool> {
    // SAFETY: only `UnshareFlags::FILES` could invalidate a descriptor, and it is never passed.
    let unshare = |flags| unsafe { rustix::thread::unshare_unsafe(flags) };
    // Making the namespace needs CAP_SYS_ADMIN. Joining it needs CAP_SYS_CHROOT too.
    if chroot(c"/").is_ok() && unshare(UnshareFlags::NEWNS).is_ok() {
        return Ok(false);
    }
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNS)?;
    write_file(c"/proc/self/setgroups", format_args!("deny"))?;
    write_file(c"/proc/self/uid_map", format_args!("{uid} {uid} 1"))?;
    write_file(c"/proc/self/gid_map", format_args!("{gid} {gid} 1"))?;
    Ok(true)
}

fn write_file(path: &CStr, text: std::fmt::Arguments) -> rustix::io::Result<()> {
    let (file, mut buffer) = (open(path, OFlags::WRONLY, Mode::empty())?, [0; 32]);
    rustix::io::write(file, format_into(&mut buffer, text)?.to_bytes()).map(drop)
}
