//! `lightfoot diff`, `apply` and `discard`: what becomes of an overlay's directory of changes.

mod patch;
mod status;

use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use lightfoot::overlay::{Applied, Apply, ChangeSet, Conflict, ConflictKind};

use crate::quote::quoted;

#[derive(clap::Args)]
pub struct Upper {
    /// The directory of changes, as given to --mount type=overlay,upper=DIR
    #[arg(long = "upper", value_name = "DIR")]
    path: PathBuf,
}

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
}

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 if the changes were applied, 1 if nothing was because of \
                        conflicts, 2 for other trouble.")]
pub struct ApplyArgs {
    #[command(flatten)]
    upper: Upper,

    /// Go ahead in spite of conflicts, and save what that overwrites
    #[arg(long)]
    force: bool,

    /// Only the changes at or below these paths, as `diff` prints them
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
}

fn shown(path: &Path) -> String {
    quoted(path.as_os_str().as_bytes())
}

pub fn diff(args: DiffArgs) -> Result<ExitCode> {
    let (changes, mut output) =
        (ChangeSet::open_read_only(&args.upper.path)?, BufWriter::new(io::stdout().lock()));
    if args.patch {
        let left_out = patch::write(&changes.diff_each_file()?, &mut output)?;
        if left_out > 0 {
            writeln!(
                io::stderr(),
                "lightfoot: a patch cannot express {left_out} of the changes, such as times and empty directories"
            )?;
        }
    } else if args.json {
        status::write_json(&changes.diff()?, &mut output)?;
    } else {
        status::write(&changes.diff()?, &mut output)?;
    }
    output.flush()?;
    Ok(ExitCode::SUCCESS)
}

pub fn apply(args: ApplyArgs) -> Result<ExitCode> {
    let changes = ChangeSet::open(&args.upper.path)?;
    let (tree, mut options) =
        (changes.host_path().unwrap_or_default(), Apply::new().force(args.force));
    for path in &args.paths {
        let within = if path.is_absolute() { path.strip_prefix(&tree).ok() } else { Some(&**path) };
        options = options.path(within.with_context(|| format!("{path:?} is not in {tree:?}"))?);
    }
    let mut output = io::stdout().lock();
    match changes.apply(&options)? {
        Applied::Done { names: 0, .. } => writeln!(output, "There was nothing to apply.")?,
        Applied::Done { names, saved, .. } => {
            writeln!(
                output,
                "Applied changes to {names} {} in {}.",
                if names == 1 { "name" } else { "names" },
                shown(&tree)
            )?;
            for dir in saved {
                writeln!(output, "What was overwritten is saved in {}.", shown(&tree.join(dir)))?;
            }
        }
        Applied::Conflicts(conflicts) => return explain(&conflicts).map(|()| ExitCode::FAILURE),
        other => anyhow::bail!("applying ended with {other:?}"),
    }
    Ok(ExitCode::SUCCESS)
}

fn explain(conflicts: &[Conflict]) -> Result<()> {
    let mut errors = io::stderr().lock();
    for conflict in conflicts {
        let what = match conflict.kind() {
            ConflictKind::Appeared => "has appeared",
            ConflictKind::Hidden => "is hidden, or has something hidden in it",
            _ => "has changed since the program opened it",
        };
        writeln!(errors, "conflict: {} {what}", shown(conflict.path()))?;
    }
    let remedy = match conflicts.iter().any(|conflict| conflict.kind() == ConflictKind::Hidden) {
        true => "Hidden paths are never overwritten; name the other paths to apply them.",
        false => "Name other paths to apply those, or use --force, which saves what it overwrites.",
    };
    Ok(writeln!(errors, "Nothing was applied. {remedy}")?)
}

pub fn discard(upper: Upper) -> Result<ExitCode> {
    ChangeSet::discard(&upper.path)?;
    Ok(ExitCode::SUCCESS)
}
