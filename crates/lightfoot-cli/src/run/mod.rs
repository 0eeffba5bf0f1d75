//! `lightfoot run`: runs a command with its changes held back.
//!
//! `lightfoot-sandbox` mounts and serves the overlays. This folder adds what only a process of its own may do: it starts
//! a `daemon` to serve them, forwards `signals` to the command, ends in the way that the command did, and answers
//! requests from `inside` the run.

mod daemon;
pub mod inside;
mod report;
mod scm_rights;
mod signals;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result};
use lightfoot_sandbox::{ErrorKind, RunOptions};
use rustix::process::{Resource, getrlimit, setrlimit};

use crate::descriptor_limit;
use crate::review::SetArgs;
use signals::Forwarder;

/// The exit statuses for lightfoot's own failures, as `env` and `timeout` have them. All others are
/// the command's.
const TROUBLE: u8 = 125;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

const EXAMPLE: &str = "\
  lightfoot run --protect -- npm install    # the real files stay as they are
  lightfoot diff                            # see what it has changed
  lightfoot apply                           # or `undo`, or `discard`";
const NOTES: &str = "\
Without --protect, this guards one directory against accidents, and the command has all your rights to the rest of the \
machine. That directory is the nearest one with a .lightfoot.toml, or else the current one. A run joins any other that is \
using the same changes, and has its restrictions.

Exit status: the command's; 125 if lightfoot fails, 126 if the command cannot be run, 127 if it is not found.";

#[derive(clap::Args)]
#[command(before_help = format!("Example:\n  {EXAMPLE}"), after_help = NOTES)]
pub struct Args {
    /// Guard the whole machine: hold changes to your home back too, hide credentials, and make all else read-only
    #[arg(long)]
    protect: bool,

    /// Protect, and leave only a loopback interface of its own
    #[arg(long)]
    no_network: bool,

    /// Protect, but let the command really change this path; repeatable
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,

    /// Protect, but show this credential, socket or device; repeatable
    #[arg(long, value_name = "PATH")]
    show: Vec<PathBuf>,

    /// Hide this path, or what matches this line of a .gitignore file; repeatable
    #[arg(long, value_name = "PATTERN")]
    hide: Vec<OsString>,

    /// Leave the server up for this long, as in 10m, so that the next run starts warm
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    keep: Option<Duration>,

    /// Limit the space that changes take, as in 64M or 2G
    #[arg(long, value_name = "N", value_parser = crate::mount::parse_size)]
    size: Option<u64>,

    #[command(flatten)]
    set: SetArgs,

    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Prints a message on standard error. If that is closed, the run goes on regardless.
fn say(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "lightfoot: {message}");
}

pub fn run(args: Args) -> ExitCode {
    supervise(&args).map(signals::exit_like).unwrap_or_else(|error| {
        say(format_args!("{error:#}"));
        TROUBLE.into()
    })
}

impl Args {
    /// The project's options, and then the command line's. Paths start at `cwd`, which may lie below the root.
    fn options(&self, cwd: &Path, root: &Path) -> Result<RunOptions> {
        let (mut options, warning) =
            self.set.project().map(|project| project.options()).transpose()?.unwrap_or_default();
        warning.inspect(|warning| {
            say(format_args!("warning: {warning}; read it, and run `lightfoot trust`"))
        });
        let whole = |path: &PathBuf| {
            if path.starts_with("~") || path == "@" { path.clone() } else { cwd.join(path) }
        };
        let is_path = |pattern: &Path| {
            cwd != root
                && (pattern.starts_with(".")
                    || pattern.starts_with("..")
                    || pattern.iter().count() > 1
                        && pattern.is_relative()
                        && cwd.join(pattern).exists())
        };
        let hidden = self
            .hide
            .iter()
            .map(PathBuf::from)
            .map(|pattern| if is_path(&pattern) { cwd.join(pattern) } else { pattern });
        options = if self.protect { options.protect(true) } else { options };
        options = if self.no_network { options.no_network(true) } else { options };
        options = self.write.iter().map(whole).fold(options, RunOptions::write);
        options = self.show.iter().map(whole).fold(options, RunOptions::show);
        options =
            self.keep.into_iter().fold(hidden.fold(options, RunOptions::hide), RunOptions::keep);
        Ok(self.size.map(crate::mount::limit).into_iter().fold(options, RunOptions::max_bytes))
    }
}

/// `wait` has the exit code in the second byte of its status.
fn exited(code: u8) -> ExitStatus {
    ExitStatus::from_raw(i32::from(code) << 8)
}

fn supervise(args: &Args) -> Result<ExitStatus> {
    // The first fork would do this, and it takes 10 ms once the process has a second thread.
    let _ = rustix::thread::membarrier(rustix::thread::MembarrierCommand::RegisterPrivateExpedited);
    let cwd = std::env::current_dir().context("cannot find the current directory")?;
    let sandbox = args.set.open_for_run()?;
    let mut command = Command::new(&args.command[0]);
    command
        .args(&args.command[1..])
        .current_dir(cwd.strip_prefix(sandbox.tree()).unwrap_or("".as_ref()));
    keep_descriptor_limit(&mut command);
    let options = args.options(&cwd, sandbox.tree())?.descriptor_budget(descriptor_limit::raise());
    // Otherwise this process's `/proc/PID/cwd` would lead the command to the real tree.
    std::env::set_current_dir("/")?;

    let session = loop {
        match sandbox.join(&options)? {
            Some(session) => break session,
            None if daemon::start(&sandbox, &options)? => {}
            None => return Ok(exited(TROUBLE)),
        }
    };
    report::started(&args.set, &session);
    let forwarder = Forwarder::install(&mut command)?;
    let status = match session.spawn(command) {
        Ok(mut child) => forwarder.wait(&mut child)?,
        Err(error) => {
            say(&error);
            exited(match error.kind() {
                ErrorKind::CommandNotFound => NOT_FOUND,
                ErrorKind::CommandNotExecutable => NOT_EXECUTABLE,
                _ => TROUBLE,
            })
        }
    };
    report::finished(&args.set, &sandbox, &session.finish()?)?;
    Ok(status)
}

/// Gives `command` the descriptor limit that this process has now, before that is raised for the server.
#[expect(unsafe_code)]
fn keep_descriptor_limit(command: &mut Command) {
    let limit = getrlimit(Resource::Nofile);
    // SAFETY: the hook makes one system call, and allocates nothing.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) };
}
