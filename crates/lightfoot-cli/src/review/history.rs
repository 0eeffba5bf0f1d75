//! `lightfoot log`, `checkpoint`, `redo`, `restore` and `branch`.

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::Result;
use lightfoot_sandbox::{ApplyOutcome, Event, Sandbox};
use serde_json::json;

use super::set::{parse_name, with_advice};
use super::{SetArgs, apply, counted, note};
use crate::interrupt;
use crate::run::inside;

#[derive(clap::Args)]
#[command(after_help = "`lightfoot diff --at N` lists all that number N has changed.")]
pub struct LogArgs {
    #[command(flatten)]
    set: SetArgs,

    /// Only the newest N
    #[arg(short = 'n', long, value_name = "N")]
    max_count: Option<usize>,

    /// Print a line of JSON for each
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct CheckpointArgs {
    #[command(flatten)]
    set: SetArgs,

    /// What `lightfoot log` shows for it
    message: Option<OsString>,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    #[command(flatten)]
    set: SetArgs,

    /// Its number in `lightfoot log`; 0 is no changes at all
    checkpoint: u64,
}

#[derive(clap::Args)]
pub struct BranchArgs {
    #[command(flatten)]
    set: SetArgs,

    /// The new set, for `--name`
    #[arg(value_name = "NEW", value_parser = parse_name)]
    new: String,

    /// Its number in `lightfoot log` [default: the last]
    checkpoint: Option<u64>,
}

/// How long ago that was, in its largest unit.
pub fn age(time: SystemTime) -> String {
    let seconds = time.elapsed().unwrap_or_default().as_secs();
    let units = [(86_400, "d"), (3_600, "h"), (60, "min")];
    let (size, unit) = units.into_iter().find(|unit| seconds >= unit.0).unwrap_or((1, "s"));
    format!("{} {unit}", seconds / size)
}

fn to_json(event: &Event) -> serde_json::Value {
    json!({
        "number": event.number,
        "time": humantime::format_rfc3339_seconds(event.time).to_string(),
        "kind": format!("{:?}", event.kind).to_lowercase(),
        "description": event.description,
        "added": event.tally.added,
        "changed": event.tally.changed,
        "removed": event.tally.removed,
        "outside": event.outside,
        "undone": event.is_undone,
    })
}

pub fn log(args: LogArgs) -> Result<ExitCode> {
    if let Some(status) = inside::request(&args.set)? {
        return Ok(status);
    }
    let sandbox = inside::requested_set()?.map_or_else(|| args.set.open(), Ok)?;
    let (events, mut output) =
        (sandbox.log().map_err(with_advice)?, BufWriter::new(io::stdout().lock()));
    if events.is_empty() {
        note(format_args!("there is no history here{}", args.set.others(&sandbox)))?;
    }
    let width = events.last().map_or(0, |last| last.number.to_string().len());
    for event in events.iter().rev().take(args.max_count.unwrap_or(usize::MAX)) {
        let (time, undone) =
            (format!("{} ago", age(event.time)), if event.is_undone { " [undone]" } else { "" });
        match args.json {
            true => writeln!(output, "{}", to_json(event))?,
            false => writeln!(output, "{:width$}  {time:>10}  {event}{undone}", event.number)?,
        }
    }
    Ok(output.flush().map(|()| ExitCode::SUCCESS)?)
}

/// The report is for standard error, since an agent may take what its hook prints for an instruction.
pub fn make_checkpoint(sandbox: &Sandbox, message: &str, mut report: impl Write) -> Result<()> {
    let number = sandbox.checkpoint(message).map_err(with_advice)?;
    Ok(writeln!(report, "lightfoot: made checkpoint {number}")?)
}

pub fn checkpoint(args: CheckpointArgs) -> Result<ExitCode> {
    let message = args.message.unwrap_or_default();
    if let Some(status) =
        inside::request_words(&args.set, ["checkpoint".into(), message.clone()].into_iter())?
    {
        return Ok(status);
    }
    make_checkpoint(&args.set.open()?, &message.to_string_lossy(), io::stderr())
        .map(|()| ExitCode::SUCCESS)
}

pub fn redo(set: SetArgs) -> Result<ExitCode> {
    let sandbox = set.open()?;
    let redone = interrupt::after_cleanup(|| sandbox.redo().map_err(with_advice))?;
    match &redone.apply {
        Some(ApplyOutcome::Conflicts { conflicts, mergeable, .. }) => {
            return Ok(apply::print_conflicts(conflicts, *mergeable).map(|()| ExitCode::FAILURE)?);
        }
        Some(ApplyOutcome::Applied(applied)) => apply::print_applied(applied, false, false)?,
        _ => writeln!(io::stdout(), "Did {} again: {}", redone.event.number, redone.event)?,
    }
    Ok(ExitCode::SUCCESS)
}

pub fn restore(args: RestoreArgs) -> Result<ExitCode> {
    let (sandbox, set) = (args.set.open()?, args.set.as_option());
    let applies =
        interrupt::after_cleanup(|| sandbox.restore(args.checkpoint).map_err(with_advice))?;
    writeln!(
        io::stdout(),
        "The pending changes are as they were at {}. `lightfoot undo{set}` takes this back.",
        args.checkpoint
    )?;
    if applies > 0 {
        let applies = counted(applies, "time");
        note(format_args!(
            "warning: you have applied {applies} since then, and the real files stay so; `lightfoot undo{set} --apply` takes an apply back"
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn branch(args: BranchArgs) -> Result<ExitCode> {
    args.set.open()?.branch(args.checkpoint, &args.new).map_err(with_advice)?;
    writeln!(io::stdout(), "Made the set {0}. Use it with `lightfoot run --name {0}`.", args.new)?;
    Ok(ExitCode::SUCCESS)
}
