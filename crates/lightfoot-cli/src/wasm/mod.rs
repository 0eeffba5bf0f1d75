//! `lightfoot wasm`: runs a WASI program with the mounts as its filesystem.

mod limits;
mod program;
mod standard_dirs;
mod supervise;

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use lightfoot::Task;
use lightfoot_wasi::Files;
use rustix::process::{Resource, getrlimit};
use wasmtime::Trap;
use wasmtime_wasi::{I32Exit, WasiCtx, WasiCtxBuilder};

use crate::files::copy::{Choices, HostTarget};
use crate::mount::{Intent, Mounts};
use crate::{TROUBLE, interrupt};
use limits::Limits;
use program::{Entry, Program};
use standard_dirs::StandardDirs;
use supervise::{Ending, Supervisor};

/// What a shell reports for a command that aborted. Wasmtime's own command uses it too.
const TRAPPED: u8 = 134;
/// As for `timeout`.
const TIMED_OUT: u8 = 124;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    mounts: Mounts,

    /// Set a variable in the guest's environment, which otherwise has only PWD, with --workdir
    #[arg(long = "env", value_name = "K=V", value_parser = variable)]
    variables: Vec<(String, String)>,

    /// The directory in the mounts in which the guest starts [default: /]
    #[arg(long, short = 'w', value_name = "DIR")]
    workdir: Option<String>,

    /// Let the guest make and follow symlinks to absolute paths, which start at the root of the mounts
    #[arg(long)]
    absolute_symlinks: bool,

    /// Give the guest no /tmp and no /dev but what the mounts have
    #[arg(long)]
    bare: bool,

    #[command(flatten)]
    entry: Entry,

    #[command(flatten)]
    limits: Limits,

    /// Copy a file or tree to the host once the guest has ended, even by a trap or Ctrl-C
    #[arg(long = "export", value_name = "GUEST:HOST")]
    #[arg(value_parser = OsStringValueParser::new().try_map(export))]
    exports: Vec<(PathBuf, PathBuf)>,

    /// A preview 1 module, or a preview 2 or 3 component, on the host, and its arguments
    #[arg(value_names = ["MODULE", "ARG"], num_args = 1.., required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.into(), value.into())).ok_or("expected NAME=VALUE")
}

fn export(text: OsString) -> Result<(PathBuf, PathBuf), &'static str> {
    let mut parts = text.as_bytes().splitn(2, |&byte| byte == b':').map(OsStr::from_bytes);
    match (parts.next(), parts.next()) {
        (Some(guest), Some(host)) if !guest.is_empty() && !host.is_empty() => {
            Ok((guest.into(), host.into()))
        }
        _ => Err("expected a path in the mounts, a colon, and a path of the host"),
    }
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    let module = PathBuf::from(&args.command[0]);
    let wasi = context(&args)?;
    // The destinations are opened before the guest runs, since through a host mount it could put a
    // symlink in the way.
    let targets = args.exports.iter().map(|(_, host)| HostTarget::new(host));
    let targets = targets.collect::<Result<Vec<_>>>().context("--export")?;
    let program = Program::load(&module, &args.entry, &args.limits)
        .with_context(|| format!("cannot load {module:?}"))?;

    args.mounts.extras.max_inodes = args.limits.max_inodes;
    args.mounts.extras.scratch_dirs =
        if args.bare { &[] } else { StandardDirs::mounted(&args.mounts) };
    let status = args.mounts.run(Intent::Write, |task| {
        interrupt::hold_patiently()?;
        run_in(&args, &task, (program, wasi), &targets)
    });
    // The signal ends the process, so an error has to be printed first.
    let status = status.unwrap_or_else(|error| complain(format_args!("{error:#}"), TROUBLE));
    Ok(interrupt::release().map(|()| status.into())?)
}

fn context(args: &Args) -> Result<WasiCtxBuilder> {
    let mut wasi = WasiCtx::builder();
    wasi.inherit_stdio().envs(&args.variables).allow_blocking_current_thread(true);
    // The guest gets only the module's file name, so that it learns no path of the host.
    wasi.arg(PathBuf::from(&args.command[0]).file_name().unwrap_or_default().to_string_lossy());
    for arg in &args.command[1..] {
        wasi.arg(arg.to_str().with_context(|| format!("{arg:?} is not UTF-8, which WASI needs"))?);
    }
    if let Some(dir) = &args.workdir {
        ensure!(dir.starts_with('/'), "--workdir {dir:?} is no absolute path");
        // Preview 1 has no call for it, so Go's runtime reads the variable.
        wasi.initial_cwd(dir);
        if args.variables.iter().all(|(name, _)| name != "PWD") {
            wasi.env("PWD", dir);
        }
    }
    Ok(wasi)
}

fn run_in(
    args: &Args,
    task: &Task,
    (program, mut wasi): (Program, WasiCtxBuilder),
    targets: &[HostTarget],
) -> Result<u8> {
    let dirs =
        if args.bare { StandardDirs::none(task) } else { StandardDirs::add(task, &args.mounts)? };
    if let Some(dir) = &args.workdir {
        let found = dirs.task_for(dir.as_ref()).metadata(dir);
        let found = found.with_context(|| format!("--workdir {dir:?}"))?;
        ensure!(found.is_dir(), "--workdir {dir:?} is no directory");
    }
    let supervisor = Supervisor::new(task)?;
    let limit = getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok());
    let files = Files::new(supervisor.guest()).preopen("/", "/").context("cannot open the root")?;
    let files = dirs
        .preopen(files)?
        .max_descriptors(limit.unwrap_or(usize::MAX))
        .allow_absolute_symlinks(args.absolute_symlinks)
        .on_limit(args.limits.reporter(dirs.tasks())?);

    let (wasi, memory) = (wasi.build_p1(), args.limits.memory());
    let ending = supervisor.run(&args.limits, move || program.run(wasi, files, memory))?;
    let mut status = match &ending {
        Ending::Returned(Ok(())) | Ending::Interrupted => 0,
        Ending::Returned(Err(error)) => match (error.downcast_ref(), error.downcast_ref()) {
            (Some(&I32Exit(status)), _) => status as u8,
            (_, Some(Trap::StackOverflow)) => complain(args.limits.stack_reached(), TRAPPED),
            _ => complain(format_args!("the guest trapped: {error:#}"), TRAPPED),
        },
        Ending::TimedOut => complain(args.limits.time_reached(), TIMED_OUT),
    };

    let workdir = Path::new(args.workdir.as_deref().unwrap_or("/"));
    let exports = Vec::from_iter(args.exports.iter().map(|export| workdir.join(&export.0)));
    dirs.remove_unused(&args.mounts, &exports);
    let choices = Choices { drops_set_id: true, ..Choices::default() };
    for (path, target) in exports.iter().zip(targets) {
        if let Err(error) = target.receive(&args.mounts, dirs.task_for(path), path, &choices) {
            status = complain(format_args!("--export {path:?}: {error:#}"), TROUBLE);
        }
    }
    supervisor.finish(&ending).map(|()| status)
}

/// A closed standard error must not keep the files from being exported.
fn complain(message: impl std::fmt::Display, status: u8) -> u8 {
    let _ = writeln!(io::stderr(), "lightfoot: {message}");
    status
}
