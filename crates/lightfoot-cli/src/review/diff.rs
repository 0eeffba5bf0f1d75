//! `lightfoot diff`: prints a set's changes as a list, as counts of lines, as a patch or as JSON.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use lightfoot_sandbox::{Event, EventKind, PatchLine, Review, ReviewOptions, Unfinished};

use super::colour::{self, Colours};
use super::set::with_advice;
use super::{SetArgs, note, paths, quoted_path, stat, status};
use crate::run::inside;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("form"))]
pub struct Args {
    #[command(flatten)]
    set: SetArgs,

    /// Print a patch that `git apply` takes
    #[arg(long, group = "form")]
    patch: bool,

    /// Print how many lines each file gains and loses
    #[arg(long, group = "form")]
    stat: bool,

    /// Print a line of JSON for each change
    #[arg(long, group = "form")]
    json: bool,

    /// List the files that the commands have read
    #[arg(long, group = "form", conflicts_with_all = ["from", "at", "paths"])]
    read: bool,

    /// Compare with this checkpoint of `lightfoot log`, and not with the real files
    #[arg(long, value_name = "N")]
    from: Option<u64>,

    /// Compare up to this checkpoint, and not up to now
    #[arg(long, value_name = "N", requires = "from")]
    to: Option<u64>,

    /// Only what this entry of `lightfoot log` has changed
    #[arg(long, value_name = "N", conflicts_with = "from", value_parser = clap::value_parser!(u64).range(1..))]
    at: Option<u64>,

    /// Treat .git, what git ignores and caches in the home directory like other files
    #[arg(long)]
    all: bool,

    /// Whether to use colour; by default, on a terminal
    #[arg(long, value_name = "WHEN", default_value_t)]
    color: clap::ColorChoice,

    /// Only the changes at or below these paths
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if let Some(status) = inside::request(&args.set)? {
        return Ok(status);
    }
    let between = args.at.map(|at| (at - 1, Some(at))).or(args.from.map(|from| (from, args.to)));
    let sandbox = match inside::requested_set()? {
        Some(sandbox) => sandbox,
        None => {
            let sandbox = args.set.open()?;
            if let Some(why) =
                args.set.explain_if_missing(&sandbox).filter(|_| !args.read && between.is_none())
            {
                return Ok(note(why).map(|()| ExitCode::SUCCESS)?);
            }
            sandbox
        }
    };
    if args.read {
        let (paths, mut output) =
            (sandbox.files_read().map_err(with_advice)?, BufWriter::new(io::stdout().lock()));
        paths.iter().try_for_each(|path| writeln!(output, "{}", quoted_path(path)))?;
        return Ok(output.flush().map(|()| ExitCode::SUCCESS)?);
    }
    let options = ReviewOptions::new().all(args.all).each_file(args.patch);
    let options =
        between.into_iter().fold(options, |options, (from, to)| options.between(from, to));
    let options = args.paths.iter().map(paths::parse).fold(options, ReviewOptions::path);
    let review = sandbox.review(&options).map_err(|error| paths::explain(error, &args.paths))?;
    let set = args.set.as_option();
    let is_later_apply = |event: &Event| {
        event.kind == EventKind::Apply
            && !event.is_undone
            && between.is_some_and(|(from, _)| event.number > from)
    };
    if between.is_some() && sandbox.log()?.iter().any(is_later_apply) {
        note(
            "warning: what has been applied since then shows in both checkpoints, and so may be missing here",
        )?;
    }
    match review.unfinished() {
        None => {}
        Some(Unfinished::Undo) => {
            note(format_args!("an undo was interrupted; `lightfoot undo{set}` finishes it"))?
        }
        Some(_) => note(format_args!(
            "an apply was interrupted, and this is what it has left to do; `lightfoot apply{set}` finishes it"
        ))?,
    }

    let (colours, mut output) = (Colours::new(args.color), BufWriter::new(io::stdout().lock()));
    if args.patch {
        // A patch has one root, so it is of the home directory only if the paths are there.
        let is_outside = !args.paths.is_empty() && review.entries().next().is_none();
        write_patch(
            review.outside().first().filter(|_| is_outside).unwrap_or(&review),
            colours,
            &mut output,
        )?;
    } else if args.json {
        status::write_json(&review, &mut output)?;
    } else if args.stat {
        let summary = review.summary();
        stat::write(&review, colours, &mut output)?;
        status::write_lines(&summary.folded, colours, &mut output)?;
        status::write_warnings(&summary, colours, &mut output)?;
        for (heading, summary) in status::areas(&summary).skip(1) {
            write!(output, "{}", heading.unwrap_or_default())?;
            status::write_area(summary, colours, &mut output)?;
        }
    } else {
        status::write(&review.summary(), colours, &mut output)?;
    }
    output.flush()?;
    Ok(ExitCode::SUCCESS)
}

/// Writes the patch to `output`, and says on standard error what the patch leaves out.
fn write_patch(review: &Review, colours: Colours, output: &mut impl Write) -> Result<()> {
    let omitted = review.for_each_patch_line(|kind, line| {
        let style = colours.of(match kind {
            PatchLine::FileHeader => colour::HEADING,
            PatchLine::HunkHeader => colour::POSITION,
            PatchLine::Added => colour::ADDED,
            PatchLine::Removed => colour::REMOVED,
            _ => colour::PLAIN,
        });
        write!(output, "{style}")?;
        output.write_all(line)?;
        writeln!(output, "{style:#}")
    })?;
    output.flush()?;
    if omitted.inexpressible > 0 {
        let count = omitted.inexpressible;
        note(format_args!(
            "a patch cannot express {count} of the changes, such as times and empty directories"
        ))?;
    }
    let summary = review.summary();
    let files =
        omitted.files.iter().map(|file| format!("!! {}: {}", quoted_path(&file.path), file.reason));
    let outside = summary.outside.iter().map(|(_, root, _)| {
        format!("the changes in {}; give a path there for those", quoted_path(root))
    });
    let lines: Vec<_> =
        files.chain(summary.folded.iter().map(ToString::to_string)).chain(outside).collect();
    if !lines.is_empty() {
        note(format_args!("left out of the patch:\n{}", lines.join("\n")))?;
    }
    Ok(status::write_warnings(&summary, Colours::default(), &mut io::stderr())?)
}
