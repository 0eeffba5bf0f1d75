//! What `run` tells the user, before the command and after it.

use anyhow::Result;
use lightfoot_sandbox::{Finished, Sandbox, Session, Summary, Warning};

use super::say;
use crate::review::{Colours, SetArgs, status};

/// A longer list of changes is cut to this many lines, of which `LAST_LINES` come from its end.
const MAX_LINES: usize = 20;
const LAST_LINES: usize = 6;

/// With less room than this on the disk, the user is told what the history takes.
const LOW_SPACE: u64 = 64 << 20;

/// Prints the warnings about the arguments, and whether the set is resumed. The server has printed those about the tree.
pub fn started(set: &SetArgs, session: &Session) {
    for warning in session.warnings() {
        let advice =
            if matches!(warning, Warning::NotHidden { .. }) { " without --protect" } else { "" };
        say(format_args!("warning: {warning}{advice}"));
    }
    if session.is_resumed() && !session.has_joined() {
        let set = set.as_option();
        say(format_args!("resuming earlier changes; `lightfoot discard{set}` starts afresh"));
    }
}

/// Prints the pending changes, and what to do next. If the server goes on, it prints only what this run has changed.
pub fn finished(set: &SetArgs, sandbox: &Sandbox, finished: &Finished) -> Result<()> {
    if finished.has_left_processes {
        say("the command has left processes running, which can no longer use this directory");
    }
    finished.warnings.iter().for_each(|warning| say(format_args!("warning: {warning}")));
    if rustix::fs::statvfs(sandbox.changes_dir())
        .is_ok_and(|disk| disk.f_bavail * disk.f_frsize < LOW_SPACE)
    {
        let set = set.as_option();
        say(format_args!(
            "warning: the disk is nearly full; the history keeps removed files until `lightfoot undo{set} --forget`"
        ));
    }
    if finished.is_still_served {
        finished
            .event
            .as_ref()
            .inspect(|event| say(format_args!("checkpoint {}: {event}", event.number)));
        return Ok(());
    }
    let Some(summary) = &finished.summary else {
        say("no changes");
        return Ok(());
    };
    let areas = status::areas(summary)
        .map(|(heading, summary)| Ok(heading.unwrap_or_default() + &shortened(summary)?));
    let (list, set) = (areas.collect::<Result<String>>()?, set.as_option());
    let undo = finished
        .event
        .as_ref()
        .map(|_| format!(" `lightfoot undo{set}` takes back this command alone."));
    say(format_args!(
        "these changes are kept apart from the real directory:\n{list}\
         Review them with `lightfoot diff{set} --patch`, then `lightfoot apply{set}` or \
         `lightfoot discard{set}`.{}",
        undo.unwrap_or_default()
    ));
    Ok(())
}

fn shortened(summary: &Summary) -> Result<String> {
    let mut list = Vec::new();
    status::write_area(summary, Colours::default(), &mut list)?;
    let mut lines: Vec<_> =
        str::from_utf8(&list)?.lines().map(|line| format!("  {line}\n")).collect();
    // The cut is in the middle, since the folded lines and the warnings come last and must be seen.
    if lines.len() > MAX_LINES {
        let cut = MAX_LINES - LAST_LINES - 1..lines.len() - LAST_LINES;
        let removed = lines[cut.clone()].iter().filter(|line| line.starts_with("  D ")).count();
        let removed =
            if removed > 0 { format!(", {removed} of them removed") } else { String::new() };
        lines.splice(cut.clone(), [format!("  … and {} more{removed}\n", cut.len())]);
    }
    Ok(lines.concat())
}
