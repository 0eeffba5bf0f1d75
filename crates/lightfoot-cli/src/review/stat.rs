//! `lightfoot diff --stat`: how many lines each file gains and loses, as `git diff --stat` shows it.

use std::io::Write;

use anyhow::Result;
use lightfoot::overlay::Version;
use lightfoot_sandbox::{Group, Review};

use super::colour::{self, Colours};
use super::counted;

const MAX_NAME_WIDTH: usize = 50;
/// The file with the most changed lines gets at most this many `+` and `-` marks.
const MAX_MARKS: usize = 40;

pub fn write(review: &Review, colours: Colours, output: &mut impl Write) -> Result<()> {
    let files = review.entries().filter(|entry| {
        entry.group() == Group::Plain
            && (!entry.file_type().is_dir() || entry.change().renamed_from().is_some())
    });
    let rows = files.map(|entry| Ok((entry, entry.lines_added_and_removed()?)));
    let rows = rows.collect::<Result<Vec<_>>>()?;
    let widths = rows.iter().map(|(entry, _)| entry.to_string().chars().count());
    let width = widths.max().unwrap_or(0).min(MAX_NAME_WIDTH);
    let sums = rows.iter().filter_map(|row| row.1).map(|(added, removed)| added + removed);
    let most = sums.max().unwrap_or(0);
    let (digits, mut total) = (most.to_string().len(), (0, 0));
    for (entry, counts) in &rows {
        let Some((added, removed)) = *counts else {
            let versions = [entry.change().before(), entry.change().after()];
            let [old, new] = versions.map(|version| version.map_or(0, Version::len));
            writeln!(output, " {entry:width$} | binary, {old} -> {new} bytes")?;
            continue;
        };
        total = (total.0 + added, total.1 + removed);
        let marks = |mark: &str, count: usize| {
            mark.repeat((count * MAX_MARKS).div_ceil(most.max(MAX_MARKS)))
        };
        let (green, red) = (colours.of(colour::ADDED), colours.of(colour::REMOVED));
        let marks =
            format!("{green}{}{green:#}{red}{}{red:#}", marks("+", added), marks("-", removed));
        let line = format!(" {entry:width$} | {:digits$} {marks}", added + removed);
        writeln!(output, "{}", line.trim_end())?;
    }
    if !rows.is_empty() {
        let [files, added, removed] =
            [(rows.len(), "file"), (total.0, "insertion"), (total.1, "deletion")]
                .map(|(count, noun)| counted(count, noun));
        writeln!(output, " {files} changed, {added}(+), {removed}(-)")?;
    }
    Ok(())
}
