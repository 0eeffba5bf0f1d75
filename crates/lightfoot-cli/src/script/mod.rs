//! `lightfoot script`: runs call scripts, the format that `docs/call-scripts.md` describes.
//!
//! `lines`, `words`, `arguments` and `parse` turn text into a `call`. `runner` makes the call, with
//! `transfer`, `control`, `locks`, `poll` and `watches` for those on open files. `tasks`, `handles`
//! and `blocking` keep what lasts between calls. `result` writes what a call gave, and `replay`
//! does all that for a file.

mod acl;
mod arguments;
mod blocking;
mod call;
mod control;
mod flags;
mod handles;
mod lines;
mod locks;
mod parse;
mod poll;
mod raw;
mod replay;
mod result;
mod runner;
mod tasks;
mod transfer;
mod watches;
mod words;

#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;

use crate::mount::{Intent, Mounts};
use replay::{Verdict, replay};

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 if every recorded result agrees, 1 if one differs, \
                        2 for a malformed line or other trouble.")]
pub struct Args {
    #[command(flatten)]
    mounts: Mounts,

    /// Scripts to run, each in a fresh namespace; - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (mut output, mut errors) = (io::stdout().lock(), io::stderr().lock());
    let mut worst = Verdict::Agrees;
    for path in &args.files {
        let name = words::printable(&path.to_string_lossy());
        worst = worst.max(args.mounts.run(Intent::Write, |task| {
            match open(path) {
                Ok(input) => replay(task, &name, input, &mut output, &mut errors),
                Err(error) => writeln!(errors, "{name}: {error}").map(|()| Verdict::Stopped),
            }
            .context("cannot write the results")
        })?);
    }
    Ok(match worst {
        Verdict::Agrees => ExitCode::SUCCESS,
        Verdict::Differs => ExitCode::FAILURE,
        Verdict::Stopped => crate::TROUBLE.into(),
    })
}

fn open(path: &Path) -> io::Result<Box<dyn BufRead>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin().lock()));
    }
    Ok(Box::new(BufReader::new(File::open(path)?)))
}
