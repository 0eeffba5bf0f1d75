//! `lightfoot apply`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use lightfoot::Errno;
use lightfoot::overlay::{Applied, Apply, Change, ChangeSet, Conflict, ConflictKind};

use super::git::{self, Rules};
use super::{Upper, change};
use crate::quote::{quoted, unquoted};

const MOVED_REMEDY: &str = "A ref that has moved is never overwritten. --no-git applies all but the top .git; to leave \
     out a nested one, name the other paths.";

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

/// The paths to apply, from the tree's root. With none given, that is the root.
fn selected(args: &Args, tree: &Path, changes: &[Change]) -> Result<Vec<PathBuf>> {
    let select = |given: &PathBuf| {
        let text = given.as_os_str().as_bytes();
        let path = PathBuf::from(OsString::from_vec(unquoted(text).unwrap_or(text.to_vec())));
        let within = if path.is_absolute() { path.strip_prefix(tree).ok() } else { Some(&*path) };
        let within = within.with_context(|| format!("{path:?} is not in {tree:?}"))?;
        let within: PathBuf =
            within.components().filter(|part| *part != Component::CurDir).collect();
        ensure!(
            within == Path::new(git::DIRECTORY) || !within.starts_with(git::DIRECTORY),
            "{path:?} is a part of .git, which is applied whole or not at all"
        );
        ensure!(!within.iter().any(|name| name == ".."), "{path:?} has a `..`");
        let has_changes =
            changes.iter().flat_map(change::paths).any(|path| path.starts_with(&within));
        ensure!(
            has_changes || tree.join(&within).symlink_metadata().is_ok(),
            "{path:?} is neither a change nor in {tree:?}"
        );
        Ok(within)
    };
    if args.paths.is_empty() {
        Ok(vec![PathBuf::new()])
    } else {
        args.paths.iter().map(select).collect()
    }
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
    let mut each = match changes.diff_each_file() {
        // An apply was interrupted. Finishing it comes first, and anything more has to be judged.
        Err(error) if error == Errno::EBUSY => {
            report(&tree, changes.apply(&Apply::new().except("."))?)?;
            changes.diff_each_file()?
        }
        each => each?,
    };
    let paths = selected(&args, &tree, &each)?;
    let is_selected = |path: &Path| {
        paths.iter().any(|top| path.starts_with(top))
            && !(args.no_git && path.starts_with(git::DIRECTORY))
    };
    let options = paths.iter().fold(Apply::new().force(args.force), Apply::path);
    let has_git = is_selected(Path::new(git::DIRECTORY));
    let options = if has_git { options } else { options.except(git::DIRECTORY) };
    each.retain(|change| change::paths(change).any(is_selected));
    let rules = Rules::new(&tree, &upper, &each)?;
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
            return explain(&tree, &conflicts, &rules).map(|()| ExitCode::FAILURE);
        }
        Applied::Done { names: 0, .. } => writeln!(output, "There was nothing to apply.")?,
        done => report(&tree, done)?,
    }
    if changes.diff()?.is_empty() {
        // Each change keeps the set open.
        drop((changes, each));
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

fn explain(tree: &Path, conflicts: &[Conflict], rules: &Rules) -> Result<()> {
    let mut errors = io::stderr().lock();
    for conflict in conflicts {
        let what = match conflict.kind() {
            ConflictKind::Hidden => "is hidden, or has something hidden in it",
            _ if rules.forbids(conflict.path()) => "has moved",
            ConflictKind::Appeared => "has appeared",
            _ if tree.join(conflict.path()).symlink_metadata().is_err() => "has been removed",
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
