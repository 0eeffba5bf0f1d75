//! Starting a command inside a session's namespace.
//!
//! A command gets SIGHUP if the session's process dies, through `PR_SET_PDEATHSIG`. Linux sends that signal when
//! the *thread* that forked ends. The caller's thread may belong to a pool and end at any time, so
//! all commands are forked by one thread that lives as long as the session.

use std::ffi::CString;

use std::io;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;

use anyhow::{Context, Result, bail};
use rustix::io::Errno;
use rustix::process::{
    Resource, Rlimit, Signal, chdir, getrlimit, set_parent_process_death_signal, setrlimit,
};

use super::descriptors;
use super::mounts::c_path;
use super::namespace::{Namespace, at};
use super::protect::Confinement;
use super::relay::Relays;
use crate::error::{Error, ErrorKind};

/// The steps at which a child can fail before its `exec`.
const JOIN: u8 = 1;
const CHDIR: u8 = 2;
const CONFINE: u8 = 3;

/// What a session's commands see, and for a protected one what keeps them there.
pub struct View {
    pub namespace: Namespace,
    pub confinement: Option<Confinement>,
}

/// The thread that forks the commands. Dropping this ends the thread, which sends them SIGHUP.
pub struct Spawner(mpsc::Sender<(Command, mpsc::Sender<io::Result<Child>>)>);

/// What the forked child needs. It is prepared beforehand, since the child must not allocate.
struct ChildSetup {
    view: Arc<View>,
    /// Where no inherited descriptor may lead. It is empty for the whole machine.
    tree: CString,
    working_dir: CString,
    parent: UnixStream,
}

impl Spawner {
    pub fn start() -> io::Result<Spawner> {
        let (sender, requests) = mpsc::channel::<(Command, mpsc::Sender<_>)>();
        thread::Builder::new().name("lightfoot-spawn".into()).spawn(move || {
            for (mut command, reply) in requests {
                let child = command.spawn();
                // The command holds the namespace, and the child's ends of the caller's pipes.
                drop(command);
                let _ = reply.send(child);
            }
        })?;
        Ok(Spawner(sender))
    }

    #[expect(unsafe_code)]
    pub fn spawn(
        &self,
        mut command: Command,
        view: &Arc<View>,
        tree: &Path,
        relays: &Mutex<Relays>,
    ) -> Result<Child> {
        let dir = command.get_current_dir().map_or(tree.to_owned(), |dir| tree.join(dir));
        let (program, (socket, parent)) = (command.get_program().to_owned(), UnixStream::pair()?);
        let guarded = if view.confinement.is_some() { CString::default() } else { c_path(tree)? };
        let setup = ChildSetup {
            view: Arc::clone(view),
            tree: guarded,
            working_dir: c_path(&dir)?,
            parent,
        };
        // `Command` changes directory before the hook runs, when it still sees the real tree.
        command.current_dir("/");
        set_pwd(&mut command, &dir);
        let hook = move || {
            // SAFETY: `Command` runs the hook in its forked child, which then executes or exits.
            unsafe { setup.run() }.map_err(|failure| {
                let _ = descriptors::send(&setup.parent, Some(failure), &[]);
                io::Error::from(failure.1)
            })
        };
        // SAFETY: the hook is async-signal-safe. It makes only system calls, with buffers on the
        // stack, and an `io::Error` that is made from an errno allocates nothing.
        unsafe { command.pre_exec(hook) };

        let (reply, outcome) = mpsc::channel();
        let _ = self.0.send((command, reply));
        let child = outcome.recv().context("the thread that starts commands has ended")?;
        let mut has_reached_exec = false;
        while let Some(message) = descriptors::receive(&socket) {
            match message.failure {
                Some((step, errno)) => {
                    let (kind, what) = match step {
                        CHDIR => (ErrorKind::Other, format!("cannot enter {dir:?}")),
                        CONFINE => (ErrorKind::Unsupported, "cannot confine the command; that needs seccomp, and for root CAP_SETPCAP".into()),
                        _ => (ErrorKind::Other, "cannot join the namespace".into()),
                    };
                    bail!(Error::caused(kind, what, errno.into()))
                }
                None if message.descriptors.is_empty() => has_reached_exec = true,
                None => relays
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .add(message.descriptors)?,
            }
        }
        child.map_err(|error| {
            // `fork` and `exec` have errnos in common, so only the child's message tells them apart.
            if !has_reached_exec {
                return Error::caused(ErrorKind::Other, "cannot start a process", error).into();
            }
            let kind = match error.kind() {
                io::ErrorKind::NotFound => ErrorKind::CommandNotFound,
                _ => ErrorKind::CommandNotExecutable,
            };
            Error::caused(kind, format_args!("cannot run {program:?}"), error).into()
        })
    }
}

/// Makes `PWD` right for a command that starts in `dir`, unless the caller has chosen its value.
fn set_pwd(command: &mut Command, dir: &Path) {
    // An inherited value may name the directory through a symlink, and a shell keeps that spelling.
    let inherited = std::env::var_os("PWD").map(PathBuf::from).filter(|pwd| pwd.is_absolute());
    if command.get_envs().any(|(name, _)| name == "PWD")
        || inherited.is_some_and(|pwd| pwd.canonicalize().is_ok_and(|real| real == dir))
    {
        return;
    }
    // `PWD` must have no `..`, and only the overlay knows where one leads.
    if dir.iter().any(|name| name == "..") {
        command.env_remove("PWD");
    } else {
        command.env("PWD", dir.components().collect::<PathBuf>());
    }
}

impl ChildSetup {
    /// Cuts the child off from the real tree, and moves it into the overlay. An empty message tells
    /// the parent that only the `exec` is left.
    ///
    /// # Safety
    /// The process must be a forked child with one thread, which will only `exec` or `_exit`.
    #[expect(unsafe_code)]
    unsafe fn run(&self) -> Result<(), (u8, Errno)> {
        // Until `exec`, the child has all of the server's descriptors, which may fill its limit.
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        // SAFETY: the caller's guarantee is the one that `withhold` needs.
        unsafe { descriptors::withhold(&self.tree, None) }
            .and_then(|()| descriptors::pipe_stdin(&self.tree, &self.parent))
            .and_then(|()| {
                self.view
                    .confinement
                    .iter()
                    .try_for_each(|_| descriptors::pipe_output(&self.parent))
            })
            .and_then(|()| setrlimit(Resource::Nofile, limit))
            .and_then(|()| self.view.namespace.join())
            .map_err(at(JOIN))?;
        if let Some(confinement) = &self.view.confinement {
            descriptors::reopen_devices().map_err(at(JOIN))?;
            confinement.enter().map_err(at(CONFINE))?;
        }
        // A change of credentials can clear this setting, so it comes afterwards.
        set_parent_process_death_signal(Some(Signal::HUP)).map_err(at(JOIN))?;
        chdir(&*self.working_dir).map_err(at(CHDIR))?;
        descriptors::send(&self.parent, None, &[]).map_err(at(JOIN))
    }
}
