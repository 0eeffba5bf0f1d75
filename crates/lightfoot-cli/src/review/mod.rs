//! `lightfoot diff`, `apply` and `discard`: what becomes of an overlay's directory of changes.

pub mod apply;
mod change;
pub mod git;
mod patch;
mod status;
mod upper;

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};
use lightfoot::overlay::{Change, ChangeSet};

use git::Folded;
pub use upper::Upper;

#[derive(clap::Args)]
pub struct DiffArgs {
    #[command(flatten)]
    upper: Upper,

    /// Print a patch that `git apply` takes
    #[arg(long, conflicts_with = "json")]
    patch: bool,

    /// Print a line of JSON for each change
    #[arg(long)]
    json: bool,

    /// Treat .git and what git ignores like other files
    #[arg(long)]
    all: bool,
}

fn note(message: impl std::fmt::Display) -> Result<ExitCode> {
    writeln!(io::stderr(), "lightfoot: {message}")?;
    Ok(ExitCode::SUCCESS)
}

/// As `diff` lists them.
pub fn summary(tree: &Path, changes: Vec<Change>) -> Result<String> {
    let mut text = Vec::new();
    status::write(&Folded::new(tree, changes), &mut text)?;
    Ok(String::from_utf8(text)?)
}

pub fn diff(args: DiffArgs) -> Result<ExitCode> {
    let set = match args.upper.find()? {
        Ok(upper) => ChangeSet::open_read_only(upper)?,
        Err(why) => return note(why),
    };
    let changes = if args.patch { set.diff_each_file()? } else { set.diff()? };
    let folded = match args.all {
        true => Folded { plain: changes, ..Folded::default() },
        false => Folded::new(&set.host_path().unwrap_or_default(), changes),
    };
    let mut output = BufWriter::new(io::stdout().lock());
    if args.patch {
        let left_out = patch::write(&folded.plain, &mut output)?;
        output.flush()?;
        if left_out > 0 {
            note(format_args!(
                "a patch cannot express {left_out} of the changes, such as times and empty directories"
            ))?;
        }
        let mut lines = Vec::new();
        folded.write(&mut lines)?;
        if !lines.is_empty() {
            note(format_args!("left out of the patch:\n{}", String::from_utf8(lines)?.trim_end()))?;
        }
    } else if args.json {
        status::write_json(&folded, &mut output)?;
    } else {
        status::write(&folded, &mut output)?;
    }
    output.flush()?;
    Ok(ExitCode::SUCCESS)
}

pub fn discard(upper: Upper) -> Result<ExitCode> {
    match upper.find()? {
        Ok(path) => upper.remove(&path).map(|()| ExitCode::SUCCESS),
        Err(why) if upper.is_named() => bail!(why),
        Err(why) => note(why),
    }
}
