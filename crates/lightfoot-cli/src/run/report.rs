//! What `run` tells the user, before the command and after it.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use lightfoot::overlay::ChangeSet;

use super::{Args, say};
use crate::quote::quoted;
use crate::review::{Upper, git, summary};

const MAX_LINES: usize = 20;

pub fn start(tree: &Path, args: &Args, earlier_changes: usize) {
    if earlier_changes > 0 {
        let options = args.upper.options();
        say(format_args!("resuming earlier changes; `lightfoot discard{options}` starts afresh"));
    }
    if let [first, rest @ ..] = &git::tracked_among(tree, &args.hide)[..] {
        let (more, verb) = match rest.len() {
            0 => (String::new(), "is"),
            count => (format!(" and {count} more"), "are"),
        };
        say(format_args!(
            "warning: {}{more} {verb} hidden but tracked by git, which will show a deletion and can \
             still print the contents",
            quoted(first)
        ));
    }
    if let Some(dir) = git::directory_outside(tree) {
        say(format_args!(
            "warning: the git directory {} lies outside the overlay, so git's changes to it are real",
            quoted(dir.as_os_str().as_bytes())
        ));
    }
}

/// Returns whether there are any.
pub fn changes(tree: &Path, upper: &Upper, changes: &ChangeSet) -> Result<bool> {
    let text = summary(tree, changes.diff()?)?;
    let count = text.lines().count();
    if count == 0 {
        say("no changes");
        return Ok(false);
    }
    // The folded lines come last, and are the ones not to be missed.
    let mut lines: Vec<_> = text.lines().map(|line| format!("  {line}\n")).collect();
    if count > MAX_LINES {
        let cut = MAX_LINES - 3..count - 2;
        lines.splice(cut.clone(), [format!("  … and {} more\n", cut.len())]);
    }
    let options = upper.options();
    say(format_args!(
        "these changes are kept apart from the real directory:\n{}\
         Review them with `lightfoot diff{options} --patch`, then `lightfoot apply{options}` or \
         `lightfoot discard{options}`.",
        lines.concat()
    ));
    Ok(true)
}
