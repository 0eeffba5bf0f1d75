//! `lightfoot undo` and `lightfoot discard`.
//!
//! Both hold Ctrl-C back until they are done, since a half-restored tree would help nobody.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, bail};
use lightfoot_sandbox::{UndoOptions, Undone};

use super::set::with_advice;
use super::{SetArgs, note, quoted_path};
use crate::interrupt;

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 if the tree is as it was, 1 if some paths have changed since and \
                        stay, 2 for other trouble."
)]
pub struct Args {
    #[command(flatten)]
    set: SetArgs,

    /// Take back the files that have been edited since too, and save those edits
    #[arg(long)]
    force: bool,

    /// Undo nothing, and free the space that is held for undoing
    #[arg(long, conflicts_with = "force")]
    forget: bool,
}

/// Prints what an undo has left in place, and what it has saved.
pub(super) fn print_undone(undone: &Undone) -> io::Result<()> {
    undone.warnings.iter().try_for_each(note)?;
    undone
        .conflicts
        .iter()
        .try_for_each(|conflict| writeln!(io::stderr(), "conflict: {conflict}"))?;
    let what =
        if undone.was_forced { "What was in the way" } else { "What was there before the apply" };
    let mut saved = undone.saved.iter().map(|dir| quoted_path(dir));
    saved.try_for_each(|dir| writeln!(io::stdout(), "{what} is saved in {dir}."))
}

fn mention_of_conflicts(undone: &Undone) -> &'static str {
    if undone.conflicts.is_empty() { "" } else { ", but for the conflicts" }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let sandbox = args.set.open()?;
    if args.forget {
        sandbox.forget_applies().map_err(with_advice)?;
        return Ok(ExitCode::SUCCESS);
    }
    let options = UndoOptions::new().force(args.force);
    let undone = interrupt::after_cleanup(|| sandbox.undo(&options).map_err(with_advice))?;
    print_undone(&undone)?;
    writeln!(
        io::stdout(),
        "Took back the last apply in {}{}. Its changes are pending again.",
        quoted_path(&undone.tree),
        mention_of_conflicts(&undone)
    )?;
    Ok(if undone.conflicts.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub fn discard(set: SetArgs) -> Result<ExitCode> {
    let sandbox = set.open()?;
    match set.explain_if_missing(&sandbox) {
        None => {}
        Some(why) if set.has_name() => bail!(why),
        Some(why) => return Ok(note(why).map(|()| ExitCode::SUCCESS)?),
    }
    let discarded = interrupt::after_cleanup(|| Ok(sandbox.discard()?))?;
    if let Some(undone) = &discarded.undone {
        print_undone(undone)?;
        let conflicts = mention_of_conflicts(undone);
        writeln!(io::stdout(), "Took back the apply that was interrupted{conflicts}.")?;
    }
    discarded.warnings.iter().try_for_each(note)?;
    if let Some(dir) = discarded.rescued.as_deref().map(quoted_path) {
        note(format_args!("files that could not be put back in the tree are in {dir}"))?;
    }
    Ok(ExitCode::SUCCESS)
}
