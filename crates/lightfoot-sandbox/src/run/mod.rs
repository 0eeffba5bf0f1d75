//! Sessions: an overlay that is mounted on the tree, and the commands that run on it.
//!
//! The calling process serves the overlay through FUSE, and never leaves its own mount namespace,
//! so it goes on seeing the real tree. `namespace` has a short-lived child make a new mount namespace
//! and mount the overlay there. `spawn` has each command join that namespace between `fork` and
//! `exec`. No program other than the command is executed, and nothing process-wide is changed: no
//! signal handler, resource limit, variable or working directory.

mod descriptors;
mod hide;
mod mounts;
mod namespace;
mod spawn;

use std::ffi::OsString;
use std::fmt;
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, ExitStatus};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use lightfoot::overlay::{self, ChangeSet};
use lightfoot::{Errno, Task, Tmpfs, Unmount};
use lightfoot_fuse::Mounted;
use rustix::process::{Resource, geteuid, getrlimit};

use crate::error::{Error, ErrorKind, Result, ensure_input, public};
use crate::git::{self, IndexFollower};
use crate::review::{Review, Summary};
use crate::sandbox::Sandbox;
use crate::state;
use crate::warning::Warning;
use namespace::Namespace;
use spawn::Spawner;

/// How long the processes that a command leaves behind may go on using the overlay.
const GRACE: Duration = Duration::from_secs(2);
/// How often the real git index is checked for changes.
const GIT_POLL: Duration = Duration::from_millis(50);
/// Keeping more files open than this would only cost memory.
const MAX_DEFAULT_DESCRIPTORS: u64 = 1 << 16;
const ID_PREFIX: &str = "lightfoot-";
/// Where the overlay is mounted in the server's own lightfoot namespace.
const MOUNT_POINT: &str = "/tree";

/// What the commands of a session can see and do.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RunOptions {
    hide: Vec<OsString>,
    max_bytes: Option<u64>,
    descriptors: Option<usize>,
}

impl RunOptions {
    /// Nothing more is hidden, and only the disk limits the size of the changes.
    pub fn new() -> RunOptions {
        RunOptions::default()
    }

    /// Hides a part of the tree: commands neither see it nor can create it. It can be repeated.
    ///
    /// `pattern` is a line of a `.gitignore` file, or a path. A path is absolute, or starts with `~`,
    /// or with `./` or `../` from the tree's root. One outside the tree gives
    /// [`Warning::NotHidden`]. A set keeps hiding a pattern for as long as it has changes.
    pub fn hide(mut self, pattern: impl Into<OsString>) -> RunOptions {
        self.hide.push(pattern.into());
        self
    }

    /// Limits the space that the set's changes take during this session. Writes beyond that are ENOSPC.
    pub fn max_bytes(self, bytes: u64) -> RunOptions {
        RunOptions { max_bytes: Some(bytes), ..self }
    }

    /// How many of this process's descriptors the session may spend on keeping files open that the
    /// commands have read. Such a file stays readable if the user replaces it. The default is a
    /// quarter of the soft `RLIMIT_NOFILE`, and 65,536 at most.
    pub fn descriptor_budget(self, descriptors: usize) -> RunOptions {
        RunOptions { descriptors: Some(descriptors), ..self }
    }
}

/// An overlay that is mounted on the tree, in a mount namespace that only its commands are in.
///
/// A session locks its set of changes, which can meanwhile only be reviewed. Dropping it saves the
/// changes as [`Session::finish`] does, but cannot report an error.
///
/// A session belongs to the process that started it. In the child of a fork, [`Session::spawn`] and
/// [`Session::finish`] fail, and dropping the session does nothing. Until that child exits or
/// executes a program, it counts as a process that is still running in the session.
#[must_use = "dropping it ends the session"]
pub struct Session {
    id: String,
    /// The process that has the server's threads.
    pid: u32,
    is_resumed: bool,
    warnings: Vec<Warning>,
    /// This is `None` only while the session is being dropped.
    server: Option<Server>,
}

/// What a session has left behind.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finished {
    /// All pending changes, including those of earlier sessions. `None` if there are none.
    pub summary: Option<Summary>,
    /// Whether processes were still running in the session, and have now lost the tree.
    pub has_left_processes: bool,
}

/// How the command of [`Sandbox::run`] has ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunOutcome {
    /// The command's exit status.
    pub status: ExitStatus,
    /// The [warnings of its session](Session::warnings).
    pub warnings: Vec<Warning>,
    /// As [`Finished::has_left_processes`].
    pub has_left_processes: bool,
}

/// The parts of a session that have to be shut down in order.
struct Server {
    sandbox: Sandbox,
    set: ChangeSet,
    /// The task that has the overlay mounted on [`MOUNT_POINT`].
    host: Task,
    /// A task whose root is the overlay. It sees what the commands see.
    overlay: Arc<Task>,
    fuse: Mounted,
    namespace: Arc<Namespace>,
    spawner: Spawner,
    /// The thread that follows the real git. Dropping the sender stops it.
    follower: (mpsc::Sender<()>, JoinHandle<()>),
}

impl Sandbox {
    /// Runs one command in a session of its own, waits for it, and saves its changes.
    ///
    /// To read the command's output through a pipe, to run several commands, or to get the
    /// warnings before the command runs, use [`Sandbox::start`]. Here, a piped standard input is
    /// closed, and piped output is read and thrown away.
    ///
    /// # Errors
    /// Those of [`Sandbox::start`], [`Session::spawn`] and [`Session::finish`]. A command that
    /// fails is no error, and its changes are kept.
    pub fn run(&self, command: Command, options: &RunOptions) -> Result<RunOutcome> {
        let mut session = self.start(options)?;
        let mut child = session.spawn(command)?;
        public(|| {
            child.stdout.take().map(drain).transpose()?;
            child.stderr.take().map(drain).transpose()?;
            let status = child.wait()?;
            let Finished { has_left_processes, .. } = session.stop(false)?;
            Ok(RunOutcome { status, warnings: session.warnings.clone(), has_left_processes })
        })
    }

    /// Starts a session. Its commands see the set's pending changes, and add theirs to the set.
    ///
    /// # Errors
    /// [`Unsupported`](ErrorKind::Unsupported) if FUSE or namespaces cannot be used.
    /// [`Busy`](ErrorKind::Busy) if the set is locked, as by another session.
    /// [`UnfinishedApply`](ErrorKind::UnfinishedApply) and [`TreeMissing`](ErrorKind::TreeMissing).
    /// [`InvalidInput`](ErrorKind::InvalidInput) if the tree is `/`.
    pub fn start(&self, options: &RunOptions) -> Result<Session> {
        self.check_owner()?;
        public(|| Session::start(self, options))
    }
}

impl Session {
    fn start(sandbox: &Sandbox, options: &RunOptions) -> anyhow::Result<Session> {
        let (tree, upper) = (sandbox.tree(), sandbox.changes_dir());
        ensure_input!(
            tree.parent().is_some(),
            "an overlay cannot cover /; change to the directory to guard"
        );
        let id = format!("{ID_PREFIX}{:012x}", fastrand::u64(..1 << 48));
        let mut warnings = Vec::new();
        let hidden = hide::patterns(tree, &options.hide, &mut warnings);
        let binds = mounts::binds(tree)?;
        // Only for a directory's owner does the kernel skip its ACL: see `nest_root`.
        let nests_root = tree.metadata()?.uid() != geteuid().as_raw();
        // This comes first, so that no set is made on a machine that cannot run a command.
        let (namespace, device) = Namespace::create(tree, &id)?;

        let mut layers = overlay::Options::new().upper(upper).watch(true);
        layers = hidden.iter().map(|line| line.as_bytes()).fold(layers, overlay::Options::hide);
        layers = options.max_bytes.into_iter().fold(layers, overlay::Options::max_bytes);
        let backend = layers.over_host(tree).map_err(|error| explain_refusal(sandbox, error))?;
        let (set, mut fuse) =
            (backend.changes(), lightfoot_fuse::Options::new().nest_root(nests_root));
        if let Some((uid, gid)) = namespace.mapped_ids() {
            fuse = fuse.mapped_ids(uid, gid);
            backend.set_mapped_ids(uid, gid);
        }
        if backend.is_watching() {
            // A kept file may hold one descriptor for its original and one for its copy. The last
            // third of the budget is left for the rest of the server.
            fuse = fuse.skip_opens(options.descriptors.unwrap_or_else(default_descriptors) / 3);
        }
        let index = IndexFollower::new(tree, upper);
        let is_resumed = prepare_set(sandbox, &set, &mut warnings)?;

        // The overlay is mounted, and not made the root, so that unmounting reports a failure to flush.
        let host = Task::new(Tmpfs::new());
        host.create_dir(MOUNT_POINT)?;
        host.mount(MOUNT_POINT, backend)?;
        let overlay = Arc::new(host.spawn().root(MOUNT_POINT).start()?);
        let fuse = fuse.serve(&overlay, device)?;
        if nests_root {
            namespace.raise_nested_root(tree)?;
        }
        namespace.bind(&binds)?;
        let server = Server {
            spawner: Spawner::start()?,
            follower: follow_git(tree.to_owned(), index, Arc::clone(&overlay))?,
            sandbox: sandbox.clone(),
            namespace: Arc::new(namespace),
            set,
            host,
            overlay,
            fuse,
        };
        Ok(Session { id, pid: process::id(), is_resumed, warnings, server: Some(server) })
    }

    /// Starts a command in the session. Several can run at once, and they see each other's changes.
    ///
    /// The command starts in the tree, or in its own `current_dir`, which if relative starts at the
    /// tree's root. Its program is looked up in the overlay. Its arguments, environment and
    /// standard streams are as `command` sets them, except that:
    ///
    /// - `PWD` names its directory, unless `command` sets or removes that variable;
    /// - it inherits no further descriptor of a directory, or of a file in the real tree;
    /// - a file of the real tree on its standard input is passed through a pipe;
    /// - it gets SIGHUP if the session ends or this process dies first.
    ///
    /// `command` must not set a user id, since joining the namespace needs this process's rights.
    ///
    /// # Errors
    /// [`CommandNotFound`](ErrorKind::CommandNotFound) and
    /// [`CommandNotExecutable`](ErrorKind::CommandNotExecutable).
    /// [`Other`](ErrorKind::Other) if no process can be started, or its directory cannot be
    /// entered.
    pub fn spawn(&self, command: Command) -> Result<Child> {
        public(|| {
            self.check_process()?;
            let server = self.server.as_ref().context("the session has ended")?;
            server.spawner.spawn(command, &server.namespace, server.sandbox.tree())
        })
    }

    /// Ends the session, and saves its changes.
    ///
    /// Wait for the commands first. Those that are still running get SIGHUP. Any process that is left
    /// after a short time, at present two seconds, may lose the tree.
    ///
    /// The session no longer holds the set afterwards. That is no promise that the overlay is
    /// unmounted or the set is unlocked, since a later release may let sessions share them.
    ///
    /// # Errors
    /// If the changes cannot be written to the disk, or cannot be listed.
    pub fn finish(mut self) -> Result<Finished> {
        public(|| self.stop(true))
    }

    /// The child of a fork has none of the server's threads, and would wait for them for ever.
    fn check_process(&self) -> anyhow::Result<()> {
        ensure!(self.pid == process::id(), "this session was inherited through a fork");
        Ok(())
    }

    fn stop(&mut self, wants_summary: bool) -> anyhow::Result<Finished> {
        self.check_process()?;
        self.server.take().context("the session has ended")?.stop(wants_summary)
    }

    /// Whether the set had changes already when the session started.
    pub fn is_resumed(&self) -> bool {
        self.is_resumed
    }

    /// What the user should know before a command runs.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// A random name for the session. Its mount has this as the source in `/proc/self/mountinfo`.
    ///
    /// Only the `lightfoot` command uses this. It is not part of the stable API.
    #[doc(hidden)]
    pub fn id(&self) -> &str {
        &self.id
    }

    /// For a process that runs in a session: that session's [id](Session::id), if `path` is on its
    /// overlay. Such a process cannot review the set, since the overlay covers the real tree.
    ///
    /// Only the `lightfoot` command uses this. It is not part of the stable API.
    #[doc(hidden)]
    pub fn id_at(path: impl AsRef<Path>) -> Option<String> {
        mounts::source_at(path.as_ref(), ID_PREFIX)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.stop(false);
        // The server is left only in the child of a fork, where dropping it would join missing
        // threads and end the parent's mount.
        std::mem::forget(self.server.take());
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("id", &self.id).finish_non_exhaustive()
    }
}

/// Converts a failure to make the overlay, which is EBUSY both for a locked set and for an
/// interrupted apply. An apply that is still running looks interrupted too, but has the lock.
fn explain_refusal(sandbox: &Sandbox, error: lightfoot::Error) -> Error {
    let is_unfinished = error == Errno::EBUSY
        && sandbox.lock().is_ok_and(|set| set.last_apply().is_some_and(|last| last.is_interrupted));
    Error::if_ebusy(if is_unfinished { ErrorKind::UnfinishedApply } else { ErrorKind::Busy }, error)
}

/// Reads `pipe` to its end. Nothing waits for that, as a process that is left behind may keep it open.
fn drain(mut pipe: impl Read + Send + 'static) -> io::Result<()> {
    let thread = thread::Builder::new().name("lightfoot-drain".into());
    thread.spawn(move || io::copy(&mut pipe, &mut io::sink())).map(drop)
}

fn default_descriptors() -> usize {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (limit / 4).min(MAX_DEFAULT_DESCRIPTORS) as usize
}

/// Records in the locked `set` what a review will need to know about the start of this session, and
/// collects the warnings about it. Returns whether the set has changes already.
fn prepare_set(
    sandbox: &Sandbox,
    set: &ChangeSet,
    warnings: &mut Vec<Warning>,
) -> anyhow::Result<bool> {
    let (tree, upper) = (sandbox.tree(), sandbox.changes_dir());
    state::mark_active(upper)?;
    state::outdate_reviews(upper);
    git::remove_abandoned_locks(tree, upper);
    let earlier = set.diff()?;
    if earlier.is_empty() && sandbox.in_state_dir().is_some() {
        state::record_identity(upper, tree);
    }
    // The set also hides what its earlier sessions did.
    let hidden: Vec<_> = set.hidden().into_iter().map(OsString::from_vec).collect();
    let tracked = git::tracked_among(tree, &hidden);
    warnings.extend((!tracked.is_empty()).then_some(Warning::HiddenButTracked { paths: tracked }));
    warnings.extend(git::directory_outside(tree).map(|path| Warning::GitDirectoryOutside { path }));
    let dropped = sandbox.state_dir().and_then(|dir| dir.replace_hidden(tree, &set.hidden()).ok());
    if let Some(patterns) = dropped.filter(|patterns| !patterns.is_empty()) {
        let patterns = patterns.into_iter().map(OsString::from_vec).collect();
        warnings.push(Warning::NoLongerHidden { patterns });
    }
    if let Err(error) = git::update_baseline(tree, upper, &earlier) {
        warnings.push(Warning::Git { message: format!(
            "git's refs and index cannot be followed, so your own use of git may conflict: {error:#}"
        ) });
    }
    Ok(!earlier.is_empty())
}

/// Starts the thread that keeps the commands' git usable while the user works in the real checkout.
fn follow_git(
    tree: PathBuf,
    mut index: IndexFollower,
    overlay: Arc<Task>,
) -> anyhow::Result<(mpsc::Sender<()>, JoinHandle<()>)> {
    let (running, stopped) = mpsc::channel();
    let thread = thread::Builder::new().name("lightfoot-git".into()).spawn(move || {
        while stopped.recv_timeout(GIT_POLL) == Err(RecvTimeoutError::Timeout) {
            // If the index stays behind, an apply finds the conflict.
            let _ = index.follow(&overlay);
            let _ = git::copy_up_tables(&tree, git::DIRECTORY.as_ref(), &overlay);
        }
    })?;
    Ok((running, thread))
}

impl Server {
    /// Ends the session. The summary takes several runs of git, so it is made only if it is wanted.
    fn stop(self, wants_summary: bool) -> anyhow::Result<Finished> {
        let Server { sandbox, set, host, overlay, fuse, namespace, spawner, follower } = self;
        let (tree, upper) = (sandbox.tree(), sandbox.changes_dir());
        drop(follower.0);
        let _ = follower.1.join();

        // This sends the commands SIGHUP, while they can still save their work in the tree.
        drop(spawner);
        // Once we let go of the namespace, the kernel unmounts when the last process in it exits.
        drop(namespace);
        let deadline = Instant::now() + GRACE;
        while !fuse.has_ended() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
        let has_left_processes = !fuse.has_ended();
        fuse.unmount().context("cannot save the changes")?;

        let changes = set.diff();
        // If a table has gone already, the review says so.
        let _ = changes.as_ref().map(|changes| git::copy_up_all_tables(tree, changes, &overlay));
        drop(overlay);
        host.unmount_with(MOUNT_POINT, Unmount::Forced).context("cannot save the changes")?;

        let (mut changes, mut summary) = (changes?, None);
        git::drop_leftovers(tree, upper, &set, &mut changes);
        if changes.is_empty() {
            sandbox.set_idle(&set)?;
        } else if wants_summary {
            summary = Some(Review::summarise(tree, upper, &set, changes)?);
        }
        // A sweep only frees space, so its failure is none of this session's.
        let _ = sandbox.in_state_dir().map(|(state, _)| state.sweep());
        Ok(Finished { summary, has_left_processes })
    }
}
