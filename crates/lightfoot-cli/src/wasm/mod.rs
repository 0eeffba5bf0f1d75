//! `lightfoot wasm`: runs a WASI program with the mounts as its filesystem.

mod program;

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::builder::{OsStringValueParser, TypedValueParser};
use lightfoot_wasi::Files;
use rustix::process::{Resource, getrlimit};
use wasmtime_wasi::{I32Exit, WasiCtx};

use crate::files::copy::{Choices, HostTarget};
use crate::mount::{Intent, Mounts};
use crate::{TROUBLE, interrupt};
use program::Program;

/// What a shell reports for a command that aborted. Wasmtime's own command uses it too.
const TRAPPED: u8 = 134;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    mounts: Mounts,

    /// Set a variable in the guest's environment, which is otherwise empty
    #[arg(long = "env", value_name = "K=V", value_parser = variable)]
    variables: Vec<(String, String)>,

    /// Copy a file or tree to the host once the guest has ended, even by a trap
    #[arg(long = "export", value_name = "GUEST:HOST")]
    #[arg(value_parser = OsStringValueParser::new().try_map(export))]
    exports: Vec<(PathBuf, PathBuf)>,

    /// A preview 1 module or a preview 2 component on the host, and its arguments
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

pub fn run(args: Args) -> Result<ExitCode> {
    let mut wasi = WasiCtx::builder();
    wasi.inherit_stdio().envs(&args.variables).allow_blocking_current_thread(true);
    let module = PathBuf::from(&args.command[0]);
    // The guest gets only the module's file name, so that it learns no path of the host.
    wasi.arg(module.file_name().unwrap_or_default().to_string_lossy());
    for arg in &args.command[1..] {
        wasi.arg(arg.to_str().with_context(|| format!("{arg:?} is not UTF-8, which WASI needs"))?);
    }
    // The destinations are opened before the guest runs, since through a host mount it could put a
    // symlink in the way.
    let targets = args.exports.iter().map(|(_, host)| HostTarget::new(host));
    let targets = targets.collect::<Result<Vec<_>>>().context("--export")?;
    let program = Program::load(&module).with_context(|| format!("cannot load {module:?}"))?;

    args.mounts.run(Intent::Write, |task| {
        let limit = getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok());
        let files = Files::new(task.clone()).preopen("/", "/").context("cannot open the root")?;
        let files = files.max_descriptors(limit.unwrap_or(usize::MAX));

        let mut status = match program.run(wasi.build_p1(), files) {
            Ok(()) => 0,
            Err(error) => match error.downcast_ref() {
                Some(&I32Exit(status)) => status as u8,
                None => complain(format_args!("the guest trapped: {error:#}"), TRAPPED),
            },
        };
        if !targets.is_empty() {
            interrupt::after_cleanup(|| {
                let choices = Choices { drops_set_id: true, ..Choices::default() };
                for ((path, _), target) in args.exports.iter().zip(&targets) {
                    if let Err(error) = target.receive(&args.mounts, &task, path, &choices) {
                        status = complain(format_args!("--export {path:?}: {error:#}"), TROUBLE);
                    }
                }
                Ok(())
            })?;
        }
        Ok(status.into())
    })
}

/// A closed standard error must not keep the files from being exported.
fn complain(message: std::fmt::Arguments, status: u8) -> u8 {
    let _ = writeln!(io::stderr(), "lightfoot: {message}");
    status
}
