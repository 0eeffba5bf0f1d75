//! `lightfoot run`: runs a command with an overlay on the current directory.
//!
//! `lightfoot-sandbox` mounts and serves the overlay. This folder adds what only a process of its own
//! may do: it forwards signals to the command, ends in the way that the command did, raises its
//! descriptor limit, and answers a `lightfoot diff` from inside the run.

pub mod remote_diff;
mod report;
mod scm_rights;
mod signals;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};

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

#[derive(clap::Args)]
#[command(after_help = "This guards that one directory against accidents. It is not a security \
                        boundary: the command has all your rights to the rest of the machine, and can \
                        reach the real directory if it tries.\n\nExit status: the command's; 125 if \
                        lightfoot fails, 126 if the command cannot be run, 127 if it is not found.")]
pub struct Args {
    #[command(flatten)]
    set: SetArgs,

    /// Hide this path, or what matches this line of a .gitignore file; repeatable
    #[arg(long, value_name = "PATTERN")]
    hide: Vec<OsString>,

    /// Limit the space that changes take, as in 64M or 2G
    #[arg(long, value_name = "N", value_parser = crate::mount::parse_size)]
    size: Option<u64>,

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

fn supervise(args: &Args) -> Result<ExitStatus> {
    std::env::current_dir().context("cannot find the current directory")?;
    let sandbox = args.set.open()?;
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]);
    keep_descriptor_limit(&mut command);
    let options = RunOptions::new().descriptor_budget(descriptor_limit::raise());
    let options = args.hide.iter().fold(options, RunOptions::hide);
    let options =
        args.size.map(crate::mount::limit).into_iter().fold(options, RunOptions::max_bytes);
    // Otherwise this process's `/proc/PID/cwd` would lead the command to the real tree.
    std::env::set_current_dir("/")?;

    let session = sandbox.start(&options)?;
    report::started(&args.set, &session);
    if let Err(error) = remote_diff::serve(session.id(), sandbox.tree(), sandbox.changes_dir()) {
        say(format_args!("warning: `lightfoot diff` will not work inside: {error:#}"));
    }
    let forwarder = Forwarder::install(&mut command)?;
    let status = match session.spawn(command) {
        Ok(mut child) => forwarder.wait(&mut child)?,
        Err(error) => {
            say(&error);
            let code = match error.kind() {
                ErrorKind::CommandNotFound => NOT_FOUND,
                ErrorKind::CommandNotExecutable => NOT_EXECUTABLE,
                _ => TROUBLE,
            };
            // `wait` has the exit code in the second byte of its status.
            ExitStatus::from_raw(i32::from(code) << 8)
        }
    };
    report::finished(&args.set, &session.finish()?)?;
    Ok(status)
}

/// Gives `command` the descriptor limit that this process has now, before that is raised for the server.
#[expect(unsafe_code)]
fn keep_descriptor_limit(command: &mut Command) {
    let limit = getrlimit(Resource::Nofile);
    // SAFETY: the hook makes one system call, and allocates nothing.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) };
}
