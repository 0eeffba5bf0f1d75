//! Sessions: commands that run on a set's overlays.
//!
//! A `server` serves the overlays through FUSE, and never leaves its own mount namespace, so it goes on seeing the real
//! tree. `namespace` has short-lived children make a new one, and take the `steps` that `protect` lays out. A session is
//! a client of the server, through `control`, and `spawn` has each of its commands join the namespace between `fork` and
//! `exec`. No program other than the command is executed, and nothing process-wide is changed: no signal handler,
//! resource limit, variable or working directory.

mod control;
mod descriptors;
mod hide;
mod mounts;
mod namespace;
mod options;
mod protect;
mod relay;
mod server;
mod spawn;
mod steps;

use std::fmt;
use std::io::{self, Read};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::Path;
use std::process::{self, Child, Command, ExitStatus};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Context, ensure};

pub use control::User;
pub(crate) use control::{Loan, SOCKET, SetDir, checkpoint, users};
pub use options::RunOptions;
pub use server::Server;

use crate::error::{Result, public};
use crate::history::Event;
use crate::quote::shell_word;
use crate::review::{ReviewOptions, Summary};
use crate::sandbox::Sandbox;
use crate::warning::Warning;
use control::{Answer, Connection, Joined, Left, Request};
use namespace::Namespace;
use options::Restrictions;
use protect::Confinement;
use relay::Relays;
use spawn::{Spawner, View};

/// The variable that tells a command which tree's session it is in.
const VARIABLE: &str = "LIGHTFOOT_RUN";

/// Commands that run on a set's overlays, in a mount namespace that only such commands are in.
///
/// Several sessions can share a set, and see each other's changes. Dropping one saves the changes as
/// [`Session::finish`] does, but cannot report an error.
///
/// A session belongs to the process that started it. In the child of a fork, [`Session::spawn`] and
/// [`Session::finish`] fail, and dropping the session does nothing. Until that child exits or
/// executes a program, it counts as a process that is still running in the session.
#[must_use = "dropping it ends the session"]
pub struct Session {
    sandbox: Sandbox,
    id: String,
    /// The process that has the thread which starts commands.
    pid: u32,
    joined: Joined,
    warnings: Vec<Warning>,
    /// This is `None` only once the session has ended.
    client: Option<Client>,
}

struct Client {
    connection: Mutex<Connection>,
    relays: Mutex<Relays>,
    view: Arc<View>,
    spawner: Spawner,
}

/// What a session has left behind.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finished {
    /// All pending changes, including those of earlier sessions. `None` if there are none, and if the server goes on.
    pub summary: Option<Summary>,
    /// The session's entry in the [history](Sandbox::log). `None` if it has changed nothing since the last.
    pub event: Option<Event>,
    /// Whether the server goes on, for other sessions or because it is [kept](RunOptions::keep).
    pub is_still_served: bool,
    /// Whether processes were still running in the session, and have now lost the tree.
    pub has_left_processes: bool,
    /// What else the user should know.
    pub warnings: Vec<Warning>,
}

/// How the command of [`Sandbox::run`] has ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunOutcome {
    /// The command's exit status.
    pub status: ExitStatus,
    /// The [warnings of its session](Session::warnings), and [of its end](Finished::warnings).
    pub warnings: Vec<Warning>,
    /// As [`Finished::has_left_processes`].
    pub has_left_processes: bool,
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
            let Finished { has_left_processes, warnings, .. } = session.leave(false)?;
            Ok(RunOutcome {
                status,
                warnings: [&session.warnings[..], &warnings].concat(),
                has_left_processes,
            })
        })
    }

    /// Starts a session. Its commands see the set's pending changes, and add theirs to the set. If the set has no
    /// [server](Server), this process starts one.
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if FUSE, namespaces or a part of the protection cannot be used.
    /// [`Busy`](crate::ErrorKind::Busy) if the set is locked, or as for [`Sandbox::join`].
    /// [`UnfinishedApply`](crate::ErrorKind::UnfinishedApply) and [`TreeMissing`](crate::ErrorKind::TreeMissing).
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the tree is `/`, or a path to write does not exist.
    pub fn start(&self, options: &RunOptions) -> Result<Session> {
        let mut warnings = Vec::new();
        loop {
            if let Some(mut session) = self.join(options)? {
                session.warnings.append(&mut warnings);
                return Ok(session);
            }
            warnings =
                self.serve(options)?.map(|server| server.warnings().to_vec()).unwrap_or_default();
        }
    }

    /// Starts a session on the set's server. `None` if it has none.
    ///
    /// The session gets that server's restrictions, which may be tighter than `options` ask for. If they are looser, a
    /// server that is only being kept ends, and the result is `None` too.
    ///
    /// # Errors
    /// [`Busy`](crate::ErrorKind::Busy) if other sessions go on under looser restrictions, or this process is in one.
    pub fn join(&self, options: &RunOptions) -> Result<Option<Session>> {
        self.check_owner()?;
        public(|| {
            let mut warnings = Vec::new();
            let restrictions = Restrictions::new(self.tree(), options, &mut warnings)?;
            let (asked, request) = (
                [restrictions.protect, restrictions.no_network],
                Request::Join { restrictions, keep: options.keep },
            );
            let Some(answer) = control::ask::<Joined>(self.changes_dir(), &request)? else {
                return Ok(None);
            };
            let Answer { reply: joined, mut descriptors, connection, id } = answer;
            let is_tighter = asked != [joined.is_protected, joined.no_network];
            warnings
                .extend(is_tighter.then_some(Warning::Tighter { no_network: joined.no_network }));
            let ruleset = descriptors.pop_if(|_| joined.is_protected);
            let namespace = Namespace::of_descriptors(descriptors, &joined)?;
            let confinement =
                ruleset.map(|ruleset| Confinement::new(ruleset, joined.no_network)).transpose()?;
            let client = Client {
                connection: connection.into(),
                view: Arc::new(View { namespace, confinement }),
                spawner: Spawner::start()?,
                relays: Relays::new()?.into(),
            };
            Ok(Some(Session {
                sandbox: self.clone(),
                id,
                pid: process::id(),
                joined,
                warnings,
                client: Some(client),
            }))
        })
    }

    /// Ends the set's server, if that is only being [kept](RunOptions::keep). Returns whether there was one.
    ///
    /// # Errors
    /// [`Busy`](crate::ErrorKind::Busy) during a session. If the changes cannot be written to the disk.
    pub fn stop(&self) -> Result<bool> {
        public(|| Ok(control::ask::<Left>(self.changes_dir(), &Request::Stop)?.is_some()))
    }
}

impl Session {
    /// Starts a command in the session. Several can run at once, and they see each other's changes.
    ///
    /// The command starts in the tree, or in its own `current_dir`, which if relative starts at the
    /// tree's root. Its program is looked up in the overlay. Its arguments, environment and
    /// standard streams are as `command` sets them, except that:
    ///
    /// - `PWD` names its directory, unless `command` sets or removes that variable, and `LIGHTFOOT_RUN` names the tree;
    /// - it inherits no further descriptor of a directory or of a file in the real tree, and if it is protected none but pipes;
    /// - such a file on its standard input is passed through a pipe, as is a protected one's output to a file, which is
    ///   whole only once the session has ended;
    /// - it gets SIGHUP if the session ends or this process dies first.
    ///
    /// `command` must not set a user id, since joining the namespace needs this process's rights.
    ///
    /// # Errors
    /// [`CommandNotFound`](crate::ErrorKind::CommandNotFound) and
    /// [`CommandNotExecutable`](crate::ErrorKind::CommandNotExecutable).
    /// [`Other`](crate::ErrorKind::Other) if no process can be started, or its directory cannot be
    /// entered.
    pub fn spawn(&self, mut command: Command) -> Result<Child> {
        public(|| {
            self.check_process()?;
            let (client, tree) =
                (self.client.as_ref().context("the session has ended")?, self.sandbox.tree());
            let words = [command.get_program()].into_iter().chain(command.get_args());
            let text =
                Vec::from_iter(words.take(1000).map(|word| shell_word(word.as_bytes()))).join(" ");
            let sent =
                client.connection.lock().map(|server| server.send(&Request::Spawned(text), &[]));
            ensure!(sent.is_ok_and(|sent| sent.is_ok()), "the session's server has died");
            command.env(VARIABLE, tree);
            if self.joined.has_git {
                // Otherwise git's search for its directory stops at the overlay's mount.
                command.env("GIT_DISCOVERY_ACROSS_FILESYSTEM", "1");
            }
            client.spawner.spawn(command, &client.view, tree, &client.relays)
        })
    }

    /// Ends the session, and makes a checkpoint if anything has changed.
    ///
    /// Wait for the commands first. Those that are still running get SIGHUP. If the server ends too, any process that is
    /// left after a short time, at present two seconds, may lose the tree.
    ///
    /// # Errors
    /// If the changes cannot be written to the disk, or cannot be listed.
    pub fn finish(mut self) -> Result<Finished> {
        public(|| self.leave(true))
    }

    /// The child of a fork has none of the session's threads, and would wait for them for ever.
    fn check_process(&self) -> anyhow::Result<()> {
        ensure!(self.pid == process::id(), "this session was inherited through a fork");
        Ok(())
    }

    /// The summary takes several runs of git, so it is made only if it is wanted.
    fn leave(&mut self, wants_summary: bool) -> anyhow::Result<Finished> {
        self.check_process()?;
        let Client { connection, relays, view, spawner } =
            self.client.take().context("the session has ended")?;
        // This sends the commands SIGHUP, while they can still save their work in the tree.
        drop((spawner, view));
        let answer = connection
            .into_inner()
            .ok()
            .map(|server| server.ask::<Left>(&Request::Leave))
            .transpose()?;
        let relayed = relays.into_inner().map_or(Ok(()), Relays::finish);
        let (left, _) = answer
            .flatten()
            .context("the session's server has died; the changes until then are kept")?;
        relayed.context("cannot write a command's output")?;
        let is_listed = wants_summary && left.has_changes && left.has_server_ended;
        let review = is_listed.then(|| self.sandbox.review(&ReviewOptions::new())).transpose()?;
        let events =
            left.checkpoint.filter(|_| wants_summary).map(|_| self.sandbox.log()).transpose()?;
        let warning = left.warning.map(|why| Warning::StepFailed {
            message: format!("no checkpoint could be made: {why}"),
        });
        Ok(Finished {
            summary: review
                .filter(|review| review.entries().next().is_some() || !review.outside().is_empty())
                .map(|review| review.summary()),
            event: events
                .into_iter()
                .flatten()
                .rfind(|event| Some(event.number) == left.checkpoint),
            is_still_served: !left.has_server_ended,
            has_left_processes: left.has_left_processes,
            warnings: Vec::from_iter(warning),
        })
    }

    /// Whether the set had changes already when the session started.
    pub fn is_resumed(&self) -> bool {
        self.joined.is_resumed
    }

    /// Whether another session has used the server before this one.
    pub fn has_joined(&self) -> bool {
        self.joined.is_shared
    }

    /// What the user should know before a command runs.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// For a process that runs in a session: connects to its server's [inner socket](Server::listen_inside). Such a
    /// process cannot review the set, since the overlay covers the real tree.
    ///
    /// Only the `lightfoot` command uses this. It is not part of the stable API.
    #[doc(hidden)]
    pub fn connect_out() -> Option<UnixStream> {
        let at = |path: &Path| mounts::source_at(path, server::ID_PREFIX);
        let by_id = || {
            let id = at(".".as_ref()).or_else(|| at(std::env::var_os(VARIABLE)?.as_ref()))?;
            UnixStream::connect_addr(&SocketAddr::from_abstract_name(id).ok()?).ok()
        };
        UnixStream::connect(protect::INNER_SOCKET).ok().or_else(by_id)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.leave(false);
        // The client is left only in the child of a fork, where the thread that it would end is missing.
        std::mem::forget(self.client.take());
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("id", &self.id).finish_non_exhaustive()
    }
}

/// Reads `pipe` to its end. Nothing waits for that, as a process that is left behind may keep it open.
fn drain(mut pipe: impl Read + Send + 'static) -> io::Result<()> {
    let thread = thread::Builder::new().name("lightfoot-drain".into());
    thread.spawn(move || io::copy(&mut pipe, &mut io::sink())).map(drop)
}
