//! What `run` tells the user, before the command and after it.

use anyhow::Result;
use lightfoot_sandbox::{Finished, Session, Warning};

use super::say;
use crate::review::{Colours, SetArgs, status};

/// A longer list of changes is cut to this many lines, of which `LAST_LINES` come from its end.
const MAX_LINES: usize = 20;
const LAST_LINES: usize = 6;

/// Prints the warnings about the arguments, then whether the set is resumed, then those about the tree.
pub fn started(set: &SetArgs, session: &Session) {
    let (of_arguments, of_tree): (Vec<_>, Vec<_>) =
        session.warnings().iter().partition(|warning| matches!(warning, Warning::NotHidden { .. }));
    let warn = |warning| say(format_args!("warning: {warning}"));
    of_arguments.into_iter().for_each(warn);
    if session.is_resumed() {
        let set = set.as_option();
        say(format_args!("resuming earlier changes; `lightfoot discard{set}` starts afresh"));
    }
    of_tree.into_iter().for_each(warn);
}

/// Prints the pending changes, and what to do next.
pub fn finished(set: &SetArgs, finished: &Finished) -> Result<()> {
    if finished.has_left_processes {
        say("the command has left processes running, which can no longer use this directory");
    }
    let Some(summary) = &finished.summary else {
        say("no changes");
        return Ok(());
    };
    let mut list = Vec::new();
    status::write(summary, Colours::default(), &mut list)?;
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
    let set = set.as_option();
    say(format_args!(
        "these changes are kept apart from the real directory:\n{}\
         Review them with `lightfoot diff{set} --patch`, then `lightfoot apply{set}` or \
         `lightfoot discard{set}`.",
        lines.concat()
    ));
    Ok(())
}
