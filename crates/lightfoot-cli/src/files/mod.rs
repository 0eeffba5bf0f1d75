//! `lightfoot ls`, `cat`, `get` and `put`: files in any mounts.

pub mod copy;
pub mod list;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::mount::{Intent, Mounts};

#[derive(clap::Args)]
pub struct CatArgs {
    #[command(flatten)]
    mounts: Mounts,

    /// Files in the mounts
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
}

pub fn cat(args: CatArgs) -> Result<ExitCode> {
    args.mounts.run(Intent::Read, |task| {
        let (mut output, mut buffer) = (io::stdout().lock(), vec![0; 128 << 10]);
        for path in &args.paths {
            let context = || format!("cannot read {path:?}");
            let file = task.open(path).with_context(context)?;
            while let count @ 1.. = file.read_next(&mut buffer).with_context(context)? {
                output.write_all(&buffer[..count])?;
            }
        }
        output.flush()?;
        Ok(ExitCode::SUCCESS)
    })
}
