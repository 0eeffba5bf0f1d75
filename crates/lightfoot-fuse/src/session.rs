//! The public API: mounting, serving on background threads, and unmounting.

use std::fmt;
use std::io::{self, ErrorKind};
use std::num::NonZero;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use fuser::{Config, MountOption, Session, SessionACL, SessionUnmounter};
use lightfoot::Task;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::echo::Echo;
use crate::mapped_ids::MappedIds;
use crate::protocol::{Features, Protocol, SharedServer};
use crate::server::Server;
use crate::watchdog::Watchdog;

/// How a task's view is served.
#[derive(Clone, Debug, Default)]
pub struct Options {
    threads: Option<NonZero<usize>>,
    allow_other: bool,
    kept_files: Option<usize>,
    local_locks: bool,
    ignore_acls: bool,
    shuns_expiry: bool,
    nest_root: bool,
    mapped_ids: Option<MappedIds>,
}

/// A view that is being served. Dropping it is [`Mounted::unmount`].
#[must_use = "dropping it unmounts"]
pub struct Mounted {
    shared: Arc<SharedServer>,
    unmounter: SessionUnmounter,
    session: Option<JoinHandle<io::Result<()>>>,
    watchdog: Arc<Watchdog>,
    /// To learn whether the connection has ended.
    device: OwnedFd,
}

fn with_remedy(error: io::Error, remedy: &str) -> io::Error {
    io::Error::new(error.kind(), format!("{remedy} ({error})"))
}

/// Opens `/dev/fuse`, to be mounted and then given to [`Options::serve`].
///
/// # Errors
/// The message says what to do.
pub fn open_device() -> io::Result<OwnedFd> {
    let device = std::fs::File::options().read(true).write(true).open("/dev/fuse");
    device.map(OwnedFd::from).map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::NotFound => {
                "/dev/fuse is missing; run `modprobe fuse`, or give the container `--device /dev/fuse`"
            }
            ErrorKind::PermissionDenied => {
                "/dev/fuse may not be opened; run as root, or have root `chmod 666 /dev/fuse`"
            }
            _ => "/dev/fuse does not work; run `modprobe fuse`",
        };
        with_remedy(error, remedy)
    })
}

fn explained(error: io::Error) -> io::Error {
    let remedy = "mounting needs root, or fusermount3 from the package fuse3";
    open_device().err().unwrap_or_else(|| with_remedy(error, remedy))
}

impl Options {
    /// For the mounting user alone, on a thread for each core, but 4 at least and 16 at most.
    pub fn new() -> Options {
        Options::default()
    }

    /// How many requests are served at once.
    pub fn threads(self, threads: NonZero<usize>) -> Options {
        Options { threads: Some(threads), ..self }
    }

    /// Lets other users in too. Without root, that needs `user_allow_other` in `/etc/fuse.conf`.
    pub fn allow_other(self, allow_other: bool) -> Options {
        Options { allow_other, ..self }
    }

    /// Lets the kernel open and close files without asking, so that reading a cached one takes no
    /// request at all. The server opens a file when it is first read or written, and keeps up to
    /// `kept_files` open.
    ///
    /// Use it only for a privileged task on an overlay that
    /// [watches](lightfoot::overlay::Options::watch) its lower tree. There an open is never refused
    /// and need not refresh anything, and a close has no error to report. If another process
    /// replaces a lower file, a program that has the file open gets ESTALE, unless the file is one of
    /// those that the server keeps open.
    ///
    /// It implies [`Options::local_locks`], since the server never learns of a close.
    pub fn skip_opens(self, kept_files: usize) -> Options {
        Options { kept_files: Some(kept_files), ..self }
    }

    /// Leaves file locks to the kernel. They then hold only among the programs on this mount, and
    /// closing a file that is open only for reading takes one request less.
    pub fn local_locks(self, local_locks: bool) -> Options {
        Options { local_locks, ..self }
    }

    /// Has the kernel judge callers by a file's mode alone, so that it never asks for an ACL to check
    /// an access. Outside a user namespace, programs can still read and set ACLs.
    pub fn ignore_acls(self, ignore_acls: bool) -> Options {
        Options { ignore_acls, ..self }
    }

    /// Acts as if the kernel lacked `FUSE_EXPIRE_ONLY`. It is for this crate's tests, and no part of its API.
    #[cfg(feature = "testing")]
    #[doc(hidden)]
    pub fn without_expiry(self) -> Options {
        Options { shuns_expiry: true, ..self }
    }

    /// Shows the view in the mount's subdirectory `root`. After [`Options::serve`], bind that over the
    /// mount point, and use the mount for nothing else.
    ///
    /// Some kernels never cache the ACL of a FUSE mount's own root, so each path costs a request
    /// unless the caller owns that directory. This gives the view a root whose ACL is cached.
    pub fn nest_root(self, nest_root: bool) -> Options {
        Options { nest_root, ..self }
    }

    /// Says that the device given to [`Options::serve`] was mounted in a user namespace that maps
    /// only this user and this group, each to itself. ACL entries for other ids are then hidden from
    /// programs, because the kernel would reject the whole ACL. Without this, the mount is taken to
    /// be in the server's own user namespace.
    pub fn mapped_ids(self, uid: u32, gid: u32) -> Options {
        Options { mapped_ids: Some(MappedIds::only(uid, gid)), ..self }
    }

    /// Mounts the task's view on a directory of the host, with `nodev` and `nosuid`.
    ///
    /// # Errors
    /// If FUSE cannot be used, the message says why and what to do.
    pub fn mount(&self, task: &Task, dir: impl AsRef<Path>) -> io::Result<Mounted> {
        if !std::fs::metadata(&dir)?.is_dir() {
            return Err(ErrorKind::NotADirectory.into());
        }
        self.start(task, |protocol, config| Session::new(protocol, dir, &config).map_err(explained))
    }

    /// Serves a descriptor of `/dev/fuse` that has been mounted already, perhaps in another
    /// namespace. It must have been given `default_permissions`, or every user has the task's rights.
    ///
    /// # Errors
    /// If the kernel does not begin a session on `device`, or a thread cannot be started.
    pub fn serve(&self, task: &Task, device: OwnedFd) -> io::Result<Mounted> {
        self.start(task, |protocol, mut config| {
            // The options of the existing mount decide which users have access. The descriptor is
            // not cloned, since a clone would be opened in this namespace and not in the mount's.
            config.clone_fd = false;
            Session::from_fd(protocol, device, SessionACL::All, config)
        })
    }

    fn start(
        &self,
        task: &Task,
        connect: impl FnOnce(Protocol, Config) -> io::Result<Session<Protocol>>,
    ) -> io::Result<Mounted> {
        let (mut config, cores) =
            (Config::default(), thread::available_parallelism().map_or(1, NonZero::get));
        config.mount_options = vec![
            MountOption::FSName("lightfoot".into()),
            MountOption::Subtype("lightfoot".into()),
            MountOption::DefaultPermissions,
            MountOption::NoDev,
            MountOption::NoSuid,
        ];
        config.acl = if self.allow_other { SessionACL::All } else { SessionACL::Owner };
        (config.n_threads, config.clone_fd) =
            (Some(self.threads.map_or(cores.clamp(4, 16), NonZero::get)), true);

        let mapped_ids = self.mapped_ids.clone().unwrap_or_else(MappedIds::of_this_process);
        let server = Server::new(task, self.kept_files.unwrap_or(0), mapped_ids, self.nest_root)?;
        let (invalidator, shared) =
            (Arc::clone(&server.invalidator), Arc::new(SharedServer::new(Some(server))));
        let features = Features {
            skips_opens: self.kept_files.is_some(),
            local_locks: self.local_locks,
            ignores_acls: self.ignore_acls,
            shuns_expiry: self.shuns_expiry,
        };
        let protocol = Protocol::new(Arc::clone(&shared), features);
        let (busy_poll, watchdog) =
            (Arc::clone(&protocol.busy_poll), Arc::clone(&protocol.watchdog));
        let mut session = connect(protocol, config)?;
        if cores > 1 {
            let _ = busy_poll.device.set(session.as_fd().try_clone_to_owned()?);
        }
        invalidator.connect(session.notifier())?;
        let (unmounter, device) =
            (session.unmount_callable(), session.as_fd().try_clone_to_owned()?);
        let session =
            Some(thread::Builder::new().name("lightfoot-fuse".into()).spawn(|| session.run())?);
        Ok(Mounted { shared, unmounter, session, watchdog, device })
    }
}

impl Mounted {
    /// Whether the kernel has ended the connection, as it does when somebody else unmounts.
    pub fn has_ended(&self) -> bool {
        self.session.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// How many files and directories the kernel remembers. Each takes memory, and keeps its mount busy.
    pub fn remembered(&self) -> usize {
        self.shared.read().as_ref().map_or(0, |server| server.nodes.len())
    }

    /// Holds programs' requests back during `work`, which may replace any of the served files, as an overlay's apply does.
    /// With [`Options::skip_opens`] the server has no file open meanwhile. `work` must not use the mount.
    ///
    /// Afterwards each file or directory that a program has open is the one that has its path by then. It keeps its inode number.
    pub fn pause<T>(&self, work: impl FnOnce() -> T) -> T {
        let paused = self.shared.write();
        let Some(server) = &*paused else { return work() };
        let invalidator = Arc::clone(&server.invalidator);
        // A request that is held back may have a lock in the kernel that a notification needs.
        let ((outcome, heard), _) = invalidator.forward_events(|| {
            let (names, held, outcome) = (server.names_for_echo(), server.let_go(), work());
            (outcome, server.find_again(held, &names))
        });
        drop(paused);
        let (sent, is_sent) = std::sync::mpsc::channel::<()>();
        invalidator.after_queued(|| drop(sent));
        let _ = is_sent.recv();
        invalidator.tell_echo(heard);
        outcome
    }

    /// Lets inotify on the mount report the changes that do not come through it, for as long as the result lives.
    ///
    /// `root` is the directory that shows the task's root, opened in any way. A change is reported a few milliseconds
    /// later, as a removal, a creation or a write. Only the directories that programs have looked up are covered.
    ///
    /// # Errors
    /// If the mount has an echo already, or a thread cannot be started.
    pub fn echo(&self, root: OwnedFd) -> io::Result<Echo> {
        Echo::start(&self.shared, root)
    }

    /// Unmounts, and lets go of the task and of all files and locks. Programs that still use the
    /// mount, or wait for a lock on it, get ENOTCONN. After [`Options::serve`], unmounting is left to the caller.
    ///
    /// # Errors
    /// The error from unmounting, or from closing a file that was still open.
    pub fn unmount(mut self) -> io::Result<()> {
        self.end()
    }

    fn end(&mut self) -> io::Result<()> {
        if self.session.take().is_none() {
            return Ok(());
        }
        let unmounted = self.unmounter.unmount();
        let server = self.shared.write().take();
        // If files are still open on the mount, the watchdog is needed until the session ends.
        let mut device = [PollFd::new(&self.device, PollFlags::empty())];
        if poll(&mut device, Some(&Timespec::default())).is_ok()
            && device[0].revents().contains(PollFlags::ERR)
        {
            self.watchdog.stop();
        }
        unmounted.and(server.map_or(Ok(()), |server| Ok(server.stop()?)))
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

impl fmt::Debug for Mounted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mounted").field("has_ended", &self.has_ended()).finish_non_exhaustive()
    }
}
