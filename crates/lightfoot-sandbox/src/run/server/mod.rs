//! The server that a set's sessions share.
//!
//! It has a thread for each connection to its [socket](super::control). Those take turns under one lock, which is also
//! held for as long as the set is lent. `running` has the mounts, and `layer` one overlay.

mod layer;
mod running;

use std::collections::BTreeMap;
use std::io::Read;
use std::os::fd::{AsFd, AsRawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use anyhow::{Context, Result, bail};
use serde::Serialize;

use super::control::{Connection, Hello, Joined, Left, Refusal, Request, User};
use super::options::{Restrictions, RunOptions};
use super::protect::INNER_SOCKET;
use crate::error::{Error, ErrorKind, public};
use crate::history::Cause;
use crate::sandbox::Sandbox;
use crate::warning::Warning;
use running::Running;

pub const ID_PREFIX: &str = "lightfoot-";
/// How often the real git index is checked for changes while a session goes on, and otherwise.
const GIT_POLL: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(1)];
/// How long a new server waits for its first session.
const FIRST_WAIT: Duration = Duration::from_secs(10);
/// A longer list of a session's commands is cut.
const MAX_COMMAND: usize = 1000;

/// Serves a set's overlays from threads of this process, for any number of sessions in any of the user's processes.
///
/// It ends once it has had no session for as long as [`RunOptions::keep`] says, or for ten seconds at its start. Dropping
/// this value does not end it.
pub struct Server {
    shared: Arc<Shared>,
    warnings: Vec<Warning>,
}

struct Shared {
    id: String,
    listener: UnixListener,
    state: Mutex<State>,
    has_changed: Condvar,
}

struct State {
    /// `None` once the server has ended.
    running: Option<Running>,
    /// By the number of the connection.
    users: BTreeMap<usize, User>,
    keep: Duration,
    /// When it ends if there is no session.
    deadline: Option<Instant>,
    has_had_user: bool,
}

impl Sandbox {
    /// Starts a server for the set in this process, and no session. [`Sandbox::start`] does both. Use this in a process
    /// of its own, if the sessions should outlive the program that started them. `None` if the set has a server already.
    ///
    /// # Errors
    /// Those of [`Sandbox::start`].
    pub fn serve(&self, options: &RunOptions) -> crate::Result<Option<Server>> {
        self.check_owner()?;
        public(|| {
            let (id, mut warnings) =
                (format!("{ID_PREFIX}{:012x}", fastrand::u64(..1 << 48)), Vec::new());
            let Some((running, listener)) = Running::start(self, options, &id, &mut warnings)?
            else {
                return Ok(None);
            };
            let (keep, deadline) =
                (options.keep.unwrap_or_default(), Instant::now().checked_add(FIRST_WAIT));
            let state = State {
                running: Some(running),
                users: BTreeMap::new(),
                keep,
                deadline,
                has_had_user: false,
            };
            let shared = Arc::new(Shared {
                id,
                listener,
                state: Mutex::new(state),
                has_changed: Condvar::new(),
            });
            for (name, work) in [
                ("lightfoot-tend", Shared::tend as fn(Arc<Shared>)),
                ("lightfoot-accept", Shared::accept),
            ] {
                let shared = Arc::clone(&shared);
                thread::Builder::new().name(name.into()).spawn(move || work(shared))?;
            }
            Ok(Some(Server { shared, warnings }))
        })
    }
}

impl Server {
    /// What the user should know before a command runs.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// Waits until it has ended.
    pub fn wait(self) {
        drop(
            self.shared.has_changed.wait_while(self.shared.lock(), |state| state.running.is_some()),
        );
    }

    /// A socket that the commands can [connect to](super::Session::connect_out), and whether they are protected.
    ///
    /// Only the `lightfoot` command uses this. It is not part of the stable API.
    #[doc(hidden)]
    pub fn listen_inside(&self) -> io::Result<(UnixListener, bool)> {
        let state = self.shared.lock();
        let Some(running) = state.running.as_ref().filter(|running| running.restrictions.protect)
        else {
            return Ok((
                UnixListener::bind_addr(&SocketAddr::from_abstract_name(&self.shared.id)?)?,
                false,
            ));
        };
        let socket = Path::new(INNER_SOCKET);
        let (dir, name) = (
            running.namespace.open(socket.parent().unwrap_or(socket))?,
            socket.file_name().unwrap_or_default(),
        );
        Ok((
            UnixListener::bind(
                Path::new("/proc/self/fd").join(dir.as_raw_fd().to_string()).join(name),
            )?,
            true,
        ))
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("id", &self.shared.id).finish_non_exhaustive()
    }
}

fn reply<T: Serialize>(client: &Connection, outcome: Result<T>) {
    let refusal = |error| {
        Some(Error::from_chain(error))
            .map(|error| (error.kind() == ErrorKind::Busy, error.to_string()))
            .unwrap_or_default()
    };
    // A client that has gone is noticed at the next read.
    let _ = client.send(&outcome.map_err::<Refusal, _>(refusal), &[]);
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Follows git, and ends the server when its time is up.
    fn tend(self: Arc<Shared>) {
        let mut state = self.lock();
        while let Some(running) = &mut state.running {
            let _ = running.follow_user();
            let left = state
                .deadline
                .filter(|_| state.users.is_empty())
                .map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if left == Some(Duration::ZERO) {
                let _ = self.stop(&mut state, Cause::Unrecorded);
            } else {
                let time = GIT_POLL[usize::from(state.users.is_empty())]
                    .min(left.unwrap_or(Duration::MAX));
                state = self
                    .has_changed
                    .wait_timeout(state, time)
                    .unwrap_or_else(PoisonError::into_inner)
                    .0;
            }
        }
    }

    fn accept(self: Arc<Shared>) {
        for number in 0.. {
            match self.listener.accept() {
                Ok((socket, _)) => {
                    let (shared, thread) =
                        (Arc::clone(&self), thread::Builder::new().name("lightfoot-client".into()));
                    let _ = thread.spawn(move || shared.converse(number, &Connection(socket)));
                }
                Err(_) if self.lock().running.is_none() => return,
                // The process may be out of descriptors for a moment.
                Err(_) => thread::sleep(GIT_POLL[0]),
            }
        }
    }

    fn stop(&self, state: &mut State, cause: Cause) -> Result<Left> {
        // This ends the wait in `accept`, and refuses further connections.
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
        let stopped = state.running.take().context("the server has ended")?.stop(cause);
        self.has_changed.notify_all();
        stopped
    }

    fn converse(&self, number: usize, client: &Connection) {
        let Some(pid) = client
            .peer()
            .filter(|&pid| !is_confined(pid) && client.send(&Hello::new(&self.id), &[]).is_ok())
        else {
            return;
        };
        loop {
            // A session whose process is killed ends like any other.
            let request = client.receive().map_or(Request::Leave, |received| received.0);
            let state = &mut *self.lock();
            let Some(running) = &mut state.running else { return };
            match request {
                Request::Join { restrictions, keep } => {
                    match self.join(state, client, &restrictions, keep) {
                        Ok(true) => {
                            drop(state.users.insert(number, User { pid, command: String::new() }))
                        }
                        Ok(false) => return,
                        Err(error) => return reply::<()>(client, Err(error)),
                    }
                    self.has_changed.notify_all();
                    continue;
                }
                Request::Spawned(command) => {
                    if let Some(user) = state.users.get_mut(&number) {
                        let all = [&*user.command, &command].join(if user.command.is_empty() {
                            ""
                        } else {
                            "; "
                        });
                        user.command = all
                            .char_indices()
                            .nth(MAX_COMMAND)
                            .map_or(all.clone(), |(end, _)| format!("{}…", &all[..end]));
                    }
                    continue;
                }
                Request::Leave => {
                    _ = state
                        .users
                        .remove(&number)
                        .map(|user| reply(client, self.leave(state, user)))
                }
                Request::Checkpoint(message) => reply(client, running.checkpoint(message)),
                Request::Users => reply(client, Ok(Vec::from_iter(state.users.values()))),
                Request::Lend => lend(state, client),
                Request::Stop if state.users.is_empty() => {
                    reply(client, self.stop(state, Cause::Unrecorded))
                }
                Request::Stop => reply::<()>(client, Err(in_use(state, "goes on"))),
            }
            return;
        }
    }

    /// Returns false if this server has made way for one with the restrictions that are asked for.
    fn join(
        &self,
        state: &mut State,
        client: &Connection,
        asked: &Restrictions,
        keep: Option<Duration>,
    ) -> Result<bool> {
        let running = state.running.as_mut().context("the server has ended")?;
        if let Some(mismatch) = asked.mismatch(&running.restrictions) {
            if !state.users.is_empty() {
                bail!(in_use(
                    state,
                    &format!("{mismatch}; runs that share a set have the same restrictions")
                ));
            }
            return self.stop(state, Cause::Unrecorded).map(|_| false);
        }
        running.catch_up()?;
        // What other sessions, or processes that were left behind, have done is no part of this session.
        let _ = running.record_changes(so_far(state.users.values()));
        let joined = Joined {
            is_resumed: running.has_changes,
            is_shared: std::mem::replace(&mut state.has_had_user, true),
            has_git: running.has_outer_git,
            is_protected: running.restrictions.protect,
            no_network: running.restrictions.no_network,
            has_user_namespace: running.namespace.mapped_ids().is_some(),
        };
        state.keep = keep.unwrap_or(state.keep);
        let descriptors = Vec::from_iter(
            running.namespace.descriptors().chain(running.ruleset.as_ref().map(AsFd::as_fd)),
        );
        let _ = client.send(&Ok::<_, Refusal>(joined), &descriptors);
        Ok(true)
    }

    fn leave(&self, state: &mut State, user: User) -> Result<Left> {
        if state.users.is_empty() && state.keep.is_zero() {
            return self.stop(state, Cause::Run(user.command));
        }
        state.deadline = Instant::now().checked_add(state.keep);
        self.has_changed.notify_all();
        let running = state.running.as_mut().context("the server has ended")?;
        let (checkpoint, warning) = match running.record_changes(Cause::Run(user.command)) {
            Ok(number) => (number, None),
            Err(error) => (None, Some(format!("{error:#}"))),
        };
        checkpoint.inspect(|_| running.trim());
        Ok(Left { has_changes: running.has_changes, checkpoint, warning, ..Left::default() })
    }
}

/// Whether a process may be a protected command of another set. Before Linux 7.1, one can reach the socket of a set
/// that is kept outside the state directory, and must not get this set's namespaces.
fn is_confined(pid: u32) -> bool {
    let namespace = |pid: &str| std::fs::read_link(format!("/proc/{pid}/ns/ipc")).ok();
    let filters = |pid: &str| {
        let status = std::fs::read(format!("/proc/{pid}/status")).ok()?;
        String::from_utf8_lossy(&status)
            .lines()
            .find_map(|line| line.strip_prefix("Seccomp_filters:")?.trim().parse::<u32>().ok())
    };
    namespace(&pid.to_string()) != namespace("self") && filters(&pid.to_string()) > filters("self")
}

fn in_use(state: &State, how: &str) -> anyhow::Error {
    let pid = state.users.values().next().map_or(0, |user| user.pid);
    Error::new(
        ErrorKind::Busy,
        format_args!("these changes are in use by the run in process {pid}, which {how}"),
    )
    .into()
}

/// The cause of changes that are stored while these sessions go on.
fn so_far<'a>(users: impl Iterator<Item = &'a User>) -> Cause {
    match &Vec::from_iter(users.map(|user| &*user.command))[..] {
        [] => Cause::Unrecorded,
        commands => Cause::Run(format!("{}, so far", commands.join(" and "))),
    }
}

fn lend(state: &mut State, client: &Connection) {
    let Some(running) = &mut state.running else { return };
    let _ = running.record_changes(so_far(state.users.values()));
    let mut is_lent = false;
    let lent = running.lend(&mut || {
        is_lent = true;
        reply(client, Ok(()));
        let _ = (&client.0).read_to_end(&mut Vec::new());
    });
    if !is_lent {
        reply(client, lent);
    }
}
