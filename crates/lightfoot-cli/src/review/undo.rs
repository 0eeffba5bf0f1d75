//! `lightfoot undo` and `lightfoot discard`.
//!
//! Both hold Ctrl-C back while they take an apply back, since a half-restored tree would help nobody.
//! After Ctrl-C, `discard` then ends without dropping the changes.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};
use lightfoot_sandbox::{
    DiscardEvent, DiscardOptions, Error, ErrorKind, UndoApplyOptions, UndoneApply,
};

use super::set::with_advice;
use super::{SetArgs, note, paths, quoted_path};
use crate::interrupt;

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 if the tree is as it was, 1 if some paths have changed since and \
                        stay, 2 for other trouble."
)]
pub struct Args {
    #[command(flatten)]
    set: SetArgs,

    /// Take back the last apply, and keep the changes that have come since
    #[arg(long)]
    apply: bool,

    /// In an apply, take back the files that have been edited since too, and save those edits
    #[arg(long)]
    force: bool,

    /// Undo nothing, but drop the history and free its space
    #[arg(long, conflicts_with_all = ["force", "apply"])]
    forget: bool,
}

#[derive(clap::Args)]
pub struct DiscardArgs {
    #[command(flatten)]
    set: SetArgs,

    /// Only the changes at or below these paths, as `diff` prints them
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
}

/// Prints what an undo has left in place, and what it has saved.
pub(super) fn print_undone(undone: &UndoneApply) -> io::Result<()> {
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

fn mention_of_conflicts(undone: &UndoneApply) -> &'static str {
    if undone.conflicts.is_empty() { "" } else { ", but for the conflicts" }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let sandbox = args.set.open()?;
    if args.forget {
        sandbox.forget_history().map_err(with_advice)?;
        return Ok(ExitCode::SUCCESS);
    }
    let options = UndoApplyOptions::new().force(args.force);
    let explain = |error: Error| match error.kind() {
        ErrorKind::NothingToUndo => anyhow!("{error}{}", args.set.others(&sandbox)),
        _ => with_advice(error),
    };
    let (event, undone) = interrupt::after_cleanup(|| match args.apply {
        true => Ok((None, Some(sandbox.undo_apply(&options).map_err(explain)?))),
        false => sandbox.undo(&options).map(|undone| (undone.event, undone.apply)).map_err(explain),
    })?;
    let Some(undone) = undone else {
        let (event, set) = (event.context("an undo has taken nothing back")?, args.set.as_option());
        writeln!(
            io::stdout(),
            "Took back {}: {event}\n`lightfoot redo{set}` repeats it.",
            event.number
        )?;
        if event.description.ends_with(", so far") {
            note(format_args!(
                "while a command goes on writing, each undo takes back only its latest changes; to get past \
                 them, use `lightfoot restore{set} N` or `lightfoot discard{set} PATH`"
            ))?;
        }

        return Ok(ExitCode::SUCCESS);
    };
    print_undone(&undone)?;
    writeln!(
        io::stdout(),
        "Took back the last apply in {}{}. Its changes are pending again.",
        quoted_path(&undone.tree),
        mention_of_conflicts(&undone)
    )?;
    Ok(if undone.conflicts.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Reports on taking back an interrupted apply, and holds Ctrl-C back until that is printed.
fn on_discard_event(event: DiscardEvent) -> io::Result<()> {
    match event {
        DiscardEvent::RollingBack { .. } => return interrupt::hold(),
        DiscardEvent::RolledBack(undone) => {
            print_undone(undone)?;
            let conflicts = mention_of_conflicts(undone);
            writeln!(io::stdout(), "Took back the apply that was interrupted{conflicts}.")?;
        }
        DiscardEvent::Warning(warning) => note(warning)?,
        _ => {}
    }
    interrupt::release()
}

pub fn discard(DiscardArgs { set, paths }: DiscardArgs) -> Result<ExitCode> {
    let sandbox = set.open()?;
    match set.explain_if_missing(&sandbox) {
        None => {}
        Some(why) if set.has_name() => bail!(why),
        Some(why) => return Ok(note(why).map(|()| ExitCode::SUCCESS)?),
    }
    let mut printed = Ok(());
    let options = paths.iter().map(paths::parse).fold(DiscardOptions::new(), DiscardOptions::path);
    let discarded = sandbox.discard_with(&options, |event| {
        printed = on_discard_event(event);
        if printed.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    interrupt::release().and(printed)?;
    let discarded = discarded.map_err(|error| paths::explain(error, &paths))?;
    if discarded.can_undo {
        note(format_args!(
            "discarded; `lightfoot undo{}` brings the changes back, or with --forget frees their space",
            set.as_option()
        ))?;
    }
    if let Some(dir) = discarded.rescued.as_deref().map(quoted_path) {
        note(format_args!("files that could not be put back in the tree are in {dir}"))?;
    }
    Ok(ExitCode::SUCCESS)
}
