//! `lightfoot diff`: prints a set's changes as a list, as counts of lines, as a patch or as JSON.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use lightfoot_sandbox::{PatchLine, Review, ReviewOptions, Sandbox, Unfinished};

use super::colour::{self, Colours};
use super::{SetArgs, note, paths, quoted_path, stat, status};
use crate::run::remote_diff;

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

    /// Treat .git and what git ignores like other files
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
    let running_set = std::env::var_os(remote_diff::SET_VARIABLE).map(PathBuf::from);
    if running_set.is_none()
        && let Some(status) = remote_diff::request(&args.set)?
    {
        return Ok(status);
    }
    let sandbox = match running_set.filter(|upper| upper.exists()) {
        Some(upper) => Sandbox::builder(std::env::current_dir()?).changes_dir(upper).open()?,
        None => {
            let sandbox = args.set.open()?;
            if let Some(why) = args.set.explain_if_missing(&sandbox) {
                return Ok(note(why).map(|()| ExitCode::SUCCESS)?);
            }
            sandbox
        }
    };
    let options = ReviewOptions::new().all(args.all).each_file(args.patch);
    let options = args.paths.iter().map(paths::parse).fold(options, ReviewOptions::path);
    let review = sandbox.review(&options).map_err(|error| paths::explain(error, &args.paths))?;
    let set = args.set.as_option();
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
        write_patch(&review, colours, &mut output)?;
    } else if args.json {
        status::write_json(&review, &mut output)?;
    } else if args.stat {
        let summary = review.summary();
        stat::write(&review, colours, &mut output)?;
        status::write_lines(&summary.folded, colours, &mut output)?;
        status::write_warnings(&summary, colours, &mut output)?;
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
    let lines: Vec<_> = files.chain(summary.folded.iter().map(ToString::to_string)).collect();
    if !lines.is_empty() {
        note(format_args!("left out of the patch:\n{}", lines.join("\n")))?;
    }
    Ok(status::write_warnings(&summary, Colours::default(), &mut io::stderr())?)
}
