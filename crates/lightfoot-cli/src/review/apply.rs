//! `lightfoot apply`.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use lightfoot::Errno;
use lightfoot::overlay::{Applied, Apply, ChangeSet, Conflict, ConflictKind};

use super::Upper;
use super::git::{self, Rules};
use crate::quote::quoted;

const MOVED_REMEDY: &str =
    "A ref that has moved is never overwritten; --no-git applies all but .git.";

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 if the changes were applied, 1 if nothing was because of \
                        conflicts, 2 for other trouble.")]
pub struct Args {
    #[command(flatten)]
    upper: Upper,

    /// Go ahead in spite of conflicts, and save what that overwrites
    #[arg(long)]
    force: bool,

    /// Leave the changes to .git where they are
    #[arg(long)]
    no_git: bool,

    /// Only the changes at or below these paths, as `diff` prints them
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
}

fn shown(path: &Path) -> String {
    quoted(path.as_os_str().as_bytes())
}

/// With whether they take in `.git`.
fn options(args: &Args, tree: &Path) -> Result<(Apply, bool)> {
    let (mut options, mut has_git) = (Apply::new().force(args.force), args.paths.is_empty());
    for path in &args.paths {
        let within = if path.is_absolute() { path.strip_prefix(tree).ok() } else { Some(&**path) };
        let within = within.with_context(|| format!("{path:?} is not in {tree:?}"))?;
        let within: PathBuf =
            within.components().filter(|part| *part != Component::CurDir).collect();
        let is_above = Path::new(git::DIRECTORY).starts_with(&within);
        ensure!(
            is_above || !within.starts_with(git::DIRECTORY),
            "{path:?} is a part of .git, which is applied whole or not at all"
        );
        (options, has_git) = (options.path(&within), has_git || is_above);
    }
    let has_git = has_git && !args.no_git;
    Ok((if has_git { options } else { options.except(git::DIRECTORY) }, has_git))
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut output = io::stdout().lock();
    let upper = match args.upper.find()? {
        Ok(upper) => upper,
        Err(why) if args.upper.is_named() => bail!(why),
        Err(why) => {
            return Ok(writeln!(output, "There was nothing to apply: {why}.")
                .map(|()| ExitCode::SUCCESS)?);
        }
    };
    let changes = ChangeSet::open(&upper)?;
    let tree = changes.host_path().unwrap_or_default();
    let (options, has_git) = options(&args, &tree)?;
    let rules = match has_git.then(|| changes.diff_each_file()) {
        None => Rules::default(),
        // An apply was interrupted. Finishing it comes first, and anything more in .git has to be judged.
        Some(Err(error)) if error == Errno::EBUSY => {
            report(&tree, changes.apply(&Apply::new().except("."))?)?;
            Rules::new(&tree, &upper, &changes.diff_each_file()?)?
        }
        Some(each) => Rules::new(&tree, &upper, &each?)?,
    };
    if !rules.moved.is_empty() {
        rules
            .moved
            .iter()
            .try_for_each(|name| writeln!(io::stderr(), "conflict: {name} has moved"))?;
        writeln!(io::stderr(), "Nothing was applied. {MOVED_REMEDY}")?;
        return Ok(ExitCode::FAILURE);
    }
    match changes.apply(&rules.add_to(options))? {
        Applied::Conflicts(conflicts) => {
            return explain(&conflicts, &rules).map(|()| ExitCode::FAILURE);
        }
        Applied::Done { names: 0, .. } => writeln!(output, "There was nothing to apply.")?,
        done => report(&tree, done)?,
    }
    if changes.diff()?.is_empty() {
        drop(changes);
        args.upper.remove_if_implicit(&upper)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn report(tree: &Path, applied: Applied) -> Result<()> {
    let Applied::Done { names, saved, .. } = applied else {
        bail!("applying ended with {applied:?}")
    };
    let (mut output, noun) = (io::stdout().lock(), if names == 1 { "name" } else { "names" });
    if names > 0 {
        writeln!(output, "Applied changes to {names} {noun} in {}.", shown(tree))?;
    }
    for dir in saved {
        writeln!(output, "What was overwritten is saved in {}.", shown(&tree.join(dir)))?;
    }
    Ok(())
}

fn explain(conflicts: &[Conflict], rules: &Rules) -> Result<()> {
    let mut errors = io::stderr().lock();
    for conflict in conflicts {
        let what = match conflict.kind() {
            ConflictKind::Hidden => "is hidden, or has something hidden in it",
            _ if rules.forbids(conflict.path()) => "has moved",
            ConflictKind::Appeared => "has appeared",
            _ => "has changed since the program opened it",
        };
        writeln!(errors, "conflict: {} {what}", shown(conflict.path()))?;
    }
    let remedy = if conflicts.iter().any(|conflict| conflict.kind() == ConflictKind::Hidden) {
        "Hidden paths are never overwritten; name the other paths to apply them."
    } else if conflicts.iter().any(|conflict| rules.forbids(conflict.path())) {
        MOVED_REMEDY
    } else {
        "Name other paths to apply those, or use --force, which saves what it overwrites."
    };
    Ok(writeln!(errors, "Nothing was applied. {remedy}")?)
}
