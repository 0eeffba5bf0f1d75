//! `lightfoot apply`: applies a set's changes with a progress bar, and prints the result or the conflicts.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use indicatif::ProgressBar;
use lightfoot_sandbox::{
    Applied, ApplyEvent, ApplyOptions, ApplyOutcome, Conflict, ConflictKind, ErrorKind, Warning,
};

use super::{SetArgs, counted, note, paths, quoted_path, undo};
use crate::{interrupt, progress};

const BAR_LENGTH: u64 = 1000;

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 if the changes were applied, 1 if nothing was because of \
                        conflicts, 2 for other trouble.")]
pub struct Args {
    #[command(flatten)]
    set: SetArgs,

    /// Go ahead in spite of conflicts, and save what that overwrites
    #[arg(long)]
    force: bool,

    /// Where both sides have edited different lines of a text file, keep both edits
    #[arg(long)]
    merge: bool,

    /// Look for conflicts and obstacles, but change nothing
    #[arg(long)]
    dry_run: bool,

    /// Keep nothing for `lightfoot undo`
    #[arg(long)]
    no_undo: bool,

    /// Leave the changes to .git where they are
    #[arg(long)]
    no_git: bool,

    /// Apply the changes to your home directory too
    #[arg(long)]
    home: bool,

    /// Only the changes at or below these paths, as `diff` prints them
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
}

impl Args {
    fn options(&self) -> ApplyOptions {
        let options = ApplyOptions::new().force(self.force).merge(self.merge).dry_run(self.dry_run);
        let options = options.skip_undo(self.no_undo).skip_git(self.no_git).home(self.home);
        self.paths.iter().map(paths::parse).fold(options, ApplyOptions::path)
    }
}

/// Prints what happens during an apply.
struct Reporter<'a> {
    args: &'a Args,
    /// The progress bar, while files are being written.
    bar: Option<ProgressBar>,
    /// Whether finishing an interrupted apply has changed anything.
    has_resumed: bool,
    /// A failure to print, which cancels the apply.
    error: Option<io::Error>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let sandbox = args.set.open()?;
    match args.set.explain_if_missing(&sandbox) {
        None => {}
        Some(why) if args.set.has_name() => bail!(why),
        Some(why) => {
            writeln!(io::stdout(), "There was nothing to apply: {why}.")?;
            return Ok(ExitCode::SUCCESS);
        }
    }
    let mut reporter = Reporter { args: &args, bar: None, has_resumed: false, error: None };
    let outcome = sandbox.apply_with(&args.options(), |event| reporter.on_event(event));
    reporter.bar = None;
    // A signal that was held back ends the process here, before `main` could print the error.
    if let (Err(error), Err(_)) = (&outcome, interrupt::check()) {
        let _ = note(error);
    }
    interrupt::release()?;
    reporter.error.map_or(Ok(()), Err)?;

    match outcome {
        Ok(ApplyOutcome::Applied(applied)) => {
            if applied.path_count > 0 {
                print_applied(&applied, args.dry_run, args.no_undo)?;
            } else if !reporter.has_resumed {
                writeln!(io::stdout(), "There was nothing to apply.")?;
            }
            if applied.has_left_home {
                writeln!(
                    io::stdout(),
                    "The changes to your home directory stay pending; --home applies them."
                )?;
            }
            match applied.warnings.iter().find(|one| matches!(one, Warning::StepFailed { .. })) {
                Some(failure) => bail!("{failure}"),
                None => Ok(ExitCode::SUCCESS),
            }
        }
        Ok(ApplyOutcome::Conflicts { conflicts, mergeable, .. }) => {
            print_conflicts(&conflicts, mergeable)?;
            Ok(ExitCode::FAILURE)
        }
        Ok(other) => bail!("applying ended with {other:?}"),
        Err(error) if error.kind() == ErrorKind::UnfinishedApply => {
            writeln!(
                io::stdout(),
                "Would first finish what was interrupted; `lightfoot diff` shows what is left."
            )?;
            Ok(ExitCode::SUCCESS)
        }
        Err(error) => Err(paths::explain(error, &args.paths)),
    }
}

impl Reporter<'_> {
    /// Holds Ctrl-C back only while the tree is being written. It then cancels the apply, which makes
    /// the library put everything back.
    fn on_event(&mut self, event: ApplyEvent) -> ControlFlow<()> {
        let handled = self.print(event).and_then(|()| match event {
            ApplyEvent::Writing { .. } => interrupt::hold(),
            ApplyEvent::Progress { .. } => Ok(()),
            _ => interrupt::release(),
        });
        self.error = handled.err();
        let goes_on = self.error.is_none() && interrupt::check().is_ok();
        if goes_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }

    fn print(&mut self, event: ApplyEvent) -> io::Result<()> {
        if let ApplyEvent::Progress { done, total, .. } = event {
            let bar = self.bar.get_or_insert_with(|| progress::bar("applying", BAR_LENGTH));
            bar.set_position((done as f64 / total.max(1) as f64 * BAR_LENGTH as f64) as u64);
            return Ok(());
        }
        // Dropping the bar clears its line for the text.
        self.bar = None;
        match event {
            ApplyEvent::Resumed(applied) => {
                self.has_resumed = applied.path_count > 0;
                print_applied(applied, self.args.dry_run, self.args.no_undo)
            }
            ApplyEvent::RolledBack(undone) => undo::print_undone(undone),
            ApplyEvent::Warning(warning) => note(format_args!("warning: {warning}")),
            _ => Ok(()),
        }
    }
}

pub fn print_applied(applied: &Applied, is_dry_run: bool, no_undo: bool) -> io::Result<()> {
    let mut output = io::stdout().lock();
    let [apply, is, cannot, merge] = match is_dry_run {
        true => ["Would apply", "would be", "could not", "Would merge"],
        false => ["Applied", "is", "cannot", "Merged"],
    };
    if applied.path_count > 0 {
        let (paths, tree) = (counted(applied.path_count, "path"), quoted_path(&applied.tree));
        writeln!(output, "{apply} changes to {paths} in {tree}.")?;
    }
    for dir in &applied.saved {
        writeln!(output, "What is overwritten {is} saved in {}.", quoted_path(dir))?;
    }
    if !applied.can_undo {
        let why = match no_undo {
            true => "",
            false => {
                ": what it replaces is over the limit, does not fit on the disk, or cannot be read"
            }
        };
        writeln!(output, "This apply {cannot} be undone{why}.")?;
    }
    for path in &applied.merged {
        writeln!(output, "{merge} both sides' edits to {}.", quoted_path(path))?;
    }
    applied.warnings.iter().try_for_each(|warning| match warning {
        Warning::RefDiverged { .. } => writeln!(output, "{warning}"),
        // The first kind has been printed as an event, and `run` reports the second as an error.
        Warning::Git { .. } | Warning::StepFailed { .. } => Ok(()),
        _ => note(format_args!("warning: {warning}")),
    })
}

/// Lists the conflicts, and gives the remedy for the kind that is hardest to get past.
pub fn print_conflicts(conflicts: &[Conflict], mergeable: usize) -> io::Result<()> {
    let mut errors = io::stderr().lock();
    conflicts.iter().try_for_each(|conflict| writeln!(errors, "conflict: {conflict}"))?;
    let has = |kind| conflicts.iter().any(|conflict| conflict.kind() == kind);
    let remedy = if has(ConflictKind::Hidden) {
        "Hidden paths are never overwritten; name the other paths to apply them."
    } else if has(ConflictKind::RefMoved) || has(ConflictKind::RefMayHaveMoved) {
        "A ref that has moved is never overwritten. --no-git applies all but the top .git; to leave \
         out a nested one, name the other paths."
    } else if has(ConflictKind::RepositoryRemoved) {
        "If that is meant, use --force. --no-git applies all but the top .git."
    } else {
        "Name other paths to apply those, or use --force, which saves what it overwrites."
    };
    let merge =
        (mergeable > 0).then(|| format!(" --merge may settle {}.", counted(mergeable, "conflict")));
    writeln!(errors, "Nothing was applied.{} {remedy}", merge.unwrap_or_default())
}
