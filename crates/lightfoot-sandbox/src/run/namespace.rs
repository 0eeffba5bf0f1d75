//! The namespaces that a server's commands are in.
//!
//! A process with several threads can neither make nor join a user namespace. So a forked child makes the namespaces,
//! sends back descriptors for them, and exits. Those descriptors keep the namespaces alive, and each command joins them
//! with `setns`, as do the children that mount. The first child opens `/dev/fuse` too, because the kernel wants that done
//! in the user namespace that mounts.
//!
//! Code that runs in a forked child makes only system calls, and never allocates.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Mode, OFlags, ResolveFlags, open};
use rustix::io::Errno;
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::process::{Pid, WaitOptions, chroot, fchdir, getegid, geteuid, waitpid};
use rustix::thread::{UnshareFlags, move_into_link_name_space};

use super::control::Joined;
use super::descriptors::{self, format_into};
use super::options::Restrictions;
use super::steps::Step;
use crate::error::{Error, ErrorKind};

const USER_NAMESPACE_REMEDY: &str = "without root this needs a user namespace, which is not allowed \
    here; run as root, or have root set the sysctls user.max_user_namespaces above 0, \
    kernel.unprivileged_userns_clone=1 (Debian) and kernel.apparmor_restrict_unprivileged_userns=0 \
    (Ubuntu); in a container, use `--cap-add SYS_ADMIN`, and `--cap-add SYS_CHROOT` if that has been \
    dropped, since root needs both";
/// A server has no more overlays than this.
const DEVICES: usize = 3;
/// A child takes no more steps than this, so that its messages fit in the socket's buffer.
const STEPS_AT_ONCE: usize = 64;

/// The steps at which the child that makes the namespace can fail.
const UNSHARE: u8 = 1;
const STOP_PROPAGATION: u8 = 2;
const OPEN_DEVICE: u8 = 3;
const SEPARATE: u8 = 4;
const HAND_OVER: u8 = 5;
/// What any child sends last if nothing has failed.
const DONE: u8 = u8::MAX;

pub struct Namespace {
    /// In the order of joining: a user namespace if the caller's rights were not enough, and the mount namespace last.
    all: Vec<OwnedFd>,
    /// The caller's root directory, in the new namespace. Joining a mount namespace moves a process to
    /// the namespace's own root, which would take a command out of the caller's `chroot`.
    root: OwnedFd,
    has_user: bool,
    /// What [`Step::Copy`] has made so far.
    copies: Vec<OwnedFd>,
}

/// How a child has ended: with the descriptors that it has sent, or at a step that has failed.
type Outcome = Result<Vec<OwnedFd>, (u8, Errno)>;

/// Runs `work` in a forked child, which can send descriptors on its socket, and waits for the child to exit.
///
/// # Safety
/// `work` must be async-signal-safe: it must not allocate, take a lock or panic.
#[expect(unsafe_code)]
unsafe fn in_child(work: impl FnOnce(&UnixStream) -> Result<(), (u8, Errno)>) -> Result<Outcome> {
    let (socket, childs_end) = UnixStream::pair()?;
    // SAFETY: the child runs only `work`, for which the caller vouches, and `send`, which makes one
    // system call. It never returns from this function.
    let pid = unsafe { libc::fork() };
    if pid == 0 {
        let _ = descriptors::send(
            &childs_end,
            Some(work(&childs_end).err().unwrap_or((DONE, Errno::ALREADY))),
            &[],
        );
        // SAFETY: `_exit` has no preconditions, and runs none of the parent's exit handlers.
        unsafe { libc::_exit(0) }
    }
    if pid < 0 {
        return Err(io::Error::last_os_error()).context("cannot start a process");
    }
    // This fails if the program ignores SIGCHLD or reaps all children, but only once the child is gone.
    let _ = rustix::io::retry_on_intr(|| waitpid(Pid::from_raw(pid), WaitOptions::empty()));
    let mut received = Vec::new();
    loop {
        let message = descriptors::receive(&socket)
            .context("the process that mounts the overlay was killed")?;
        // The kernel drops the descriptors that do not fit in this process's table.
        ensure!(
            message.failure.is_some() || !message.descriptors.is_empty(),
            "too many files are open to start a session"
        );
        received.extend(message.descriptors);
        match message.failure {
            Some((DONE, _)) => return Ok(Ok(received)),
            Some(failure) => return Ok(Err(failure)),
            None => {}
        }
    }
}

impl Namespace {
    /// Returns it with descriptors of `/dev/fuse`, one for each overlay that may be mounted.
    #[expect(unsafe_code)]
    pub fn create(restrictions: &Restrictions) -> Result<(Namespace, Vec<OwnedFd>)> {
        let Restrictions { protect, no_network, .. } = *restrictions;
        // SAFETY: `make_namespaces` makes only system calls, with buffers on the stack.
        let outcome = unsafe { in_child(|parent| make_namespaces(protect, no_network, parent)) }?;
        let mut devices = outcome.map_err(|(step, errno)| explain(step, errno.into()))?;
        let mut all = devices.split_off(DEVICES);
        let root = all.pop().context("the namespace has no root")?;
        let has_user = all.len() > 1 + usize::from(protect) + usize::from(no_network);
        Ok((Namespace { all, root, has_user, copies: Vec::new() }, devices))
    }

    /// What [`Namespace::of_descriptors`] takes.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.all.iter().chain([&self.root]).map(AsFd::as_fd)
    }

    pub fn of_descriptors(mut all: Vec<OwnedFd>, joined: &Joined) -> Result<Namespace> {
        let has_user = joined.has_user_namespace;
        let count = 2 + [has_user, joined.is_protected, joined.no_network]
            .map(usize::from)
            .iter()
            .sum::<usize>();
        let is_whole = all.len() == count;
        let root =
            all.pop().filter(|_| is_whole).context("too many files are open to start a session")?;
        Ok(Namespace { all, root, has_user, copies: Vec::new() })
    }

    /// The one user and the one group that exist in the user namespace, if there is one.
    pub fn mapped_ids(&self) -> Option<(u32, u32)> {
        self.has_user.then(|| (geteuid().as_raw(), getegid().as_raw()))
    }

    /// Opens an absolute path as the commands see it, only to stand for that place.
    pub fn open(&self, path: &Path) -> io::Result<OwnedFd> {
        let how = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        Ok(rustix::fs::openat2(
            &self.root,
            path,
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
            how,
        )?)
    }

    /// Moves the calling process, which must be a forked child, into the namespaces and to their root.
    pub fn join(&self) -> rustix::io::Result<()> {
        self.all
            .iter()
            .try_for_each(|namespace| move_into_link_name_space(namespace.as_fd(), None))?;
        fchdir(&self.root).and_then(|()| chroot(c"."))
    }

    /// Takes the steps in children that have joined. Nothing may follow one that mounts FUSE, until that is served.
    #[expect(unsafe_code)]
    pub fn take_steps(&mut self, steps: &[Step]) -> Result<()> {
        // A copy has to come back here before a later step can use it.
        let runs = steps
            .chunk_by(|one, next| !matches!(one, Step::Copy(..)) || matches!(next, Step::Copy(..)));
        for steps in runs.flat_map(|run| run.chunks(STEPS_AT_ONCE)) {
            let device = if let Some(Step::Fuse(_, device, ..)) = steps.last() {
                Some(device.as_raw_fd())
            } else {
                None
            };
            let work = |parent: &UnixStream| {
                // SAFETY: this is the child of `in_child`, which has one thread and ends in `_exit`.
                unsafe { descriptors::withhold(c"", device) }
                    .and_then(|()| self.join())
                    .map_err(at(0))?;
                (0..).zip(steps).try_for_each(|(index, step)| {
                    let copy = step.take(&self.copies).map_err(at(index))?;
                    copy.map_or(Ok(()), |copy| descriptors::send(parent, None, &[copy.as_fd()]))
                        .map_err(at(index))
                })
            };
            // SAFETY: `work` makes only system calls, on paths that were converted beforehand.
            match unsafe { in_child(work) }? {
                Ok(copies) => self.copies.extend(copies),
                Err((index, errno)) => bail!(self.explain_step(&steps[usize::from(index)], errno)),
            }
        }
        Ok(())
    }

    /// They would keep real mounts busy.
    pub fn close_copies(&mut self) {
        self.copies.clear();
    }

    fn explain_step(&self, step: &Step, errno: Errno) -> Error {
        let path = step.path();
        let (kind, what) = match step {
            Step::Fuse(..) if errno == Errno::NOENT => (
                ErrorKind::InvalidInput,
                format!(
                    "an earlier command has moved {path:?} in the home directory; undo that command, or discard its changes"
                ),
            ),
            Step::Fuse(..) if self.has_user => (
                ErrorKind::Unsupported,
                format!("cannot mount on {path:?}; in a user namespace that needs Linux 4.18"),
            ),
            Step::Fuse(..) | Step::Bind(..) => {
                (ErrorKind::Other, format!("cannot mount on {path:?}"))
            }
            Step::StartLoopback => (
                ErrorKind::Unsupported,
                "cannot start a loopback; in a container, use `--cap-add NET_ADMIN`".into(),
            ),
            Step::Attach(..) if errno == Errno::NOENT => (
                ErrorKind::InvalidInput,
                format!(
                    "cannot show the real {path:?}, as the pending changes have removed or hidden it"
                ),
            ),
            _ => (
                ErrorKind::Unsupported,
                format!(
                    "cannot protect {path:?}; that needs Linux 5.19, and in a container a profile that allows mounts"
                ),
            ),
        };
        Error::caused(kind, what, errno.into())
    }
}

/// Pairs an errno with the step that has failed.
pub fn at(step: u8) -> impl Fn(Errno) -> (u8, Errno) {
    move |errno| (step, errno)
}

fn explain(step: u8, cause: io::Error) -> Error {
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
        SEPARATE => {
            let remedy = "have root set the sysctls user.max_ipc_namespaces and user.max_net_namespaces above 0";
            (ErrorKind::Unsupported, format!("cannot make the namespaces for protection; {remedy}"))
        }
        _ => (ErrorKind::Unsupported, "cannot keep the namespace; is /proc mounted?".into()),
    };
    Error::caused(kind, what, cause)
}

/// The forked child's work. It sends the devices, the namespaces and the root.
#[expect(unsafe_code)]
fn make_namespaces(
    protect: bool,
    no_network: bool,
    parent: &UnixStream,
) -> Result<(), (u8, Errno)> {
    let has_user = unshare_mounts().map_err(at(UNSHARE))?;
    // Our mounts propagate nowhere. The host's later ones show here, unless they would be writable holes in the protection.
    let propagation =
        if protect { MountPropagationFlags::PRIVATE } else { MountPropagationFlags::DOWNSTREAM };
    mount_change(c"/", propagation | MountPropagationFlags::REC).map_err(at(STOP_PROPAGATION))?;
    let mut separate = UnshareFlags::empty();
    separate.set(UnshareFlags::NEWIPC, protect);
    separate.set(UnshareFlags::NEWNET, no_network);
    // SAFETY: only `UnshareFlags::FILES` could invalidate a descriptor.
    unsafe { rustix::thread::unshare_unsafe(separate) }.map_err(at(SEPARATE))?;

    let send = |path: &CStr, flags| {
        descriptors::send(parent, None, &[open(path, flags, Mode::empty())?.as_fd()])
    };
    (0..DEVICES).try_for_each(|_| send(c"/dev/fuse", OFlags::RDWR)).map_err(at(OPEN_DEVICE))?;
    let kinds = [
        (has_user, c"/proc/self/ns/user"),
        (protect, c"/proc/self/ns/ipc"),
        (no_network, c"/proc/self/ns/net"),
        (true, c"/proc/self/ns/mnt"),
    ];
    let sent = kinds.iter().filter(|kind| kind.0).try_for_each(|kind| send(kind.1, OFlags::RDONLY));
    sent.and_then(|()| send(c"/", OFlags::PATH)).map_err(at(HAND_OVER))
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
