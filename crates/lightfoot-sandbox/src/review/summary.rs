//! A review as lines for a person to read, in the style of `git status --short`.
//!
//! Each git directory, and all that git ignores, is folded into one line. Whatever an apply would
//! destroy there still gets a line of its own, so that folding never hides a loss.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use lightfoot::overlay::{Change, ChangeKind};

use super::Review;
use crate::change::{file_type, label};
use crate::conflict::Conflict;
use crate::git::{self, Rules};
use crate::parts::Area;
use crate::quote::{quoted_path, quoted_word};
use crate::warning::Warning;

/// A line names at most this many ignored directories. Up to this many overwritten files in one of
/// them are listed singly.
const MAX_NAMED: usize = 5;

/// A [`Review`] as text. [`Display`](fmt::Display) gives all of it, in the order of the fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Summary {
    /// A line for each [plain](crate::Group::Plain) change. A directory that is added or removed
    /// has a line only if it is empty.
    pub plain: Vec<StatusLine>,
    /// The lines for ignored files, refs and git directories. Many changes may share one.
    pub folded: Vec<StatusLine>,
    /// The conflicts between files that would stop an apply.
    pub conflicts: Vec<Conflict>,
    /// What else the user should know before applying.
    pub warnings: Vec<Warning>,
    /// The summary of each other area that has changes, with the directory that its paths start at.
    pub outside: Vec<(Area, PathBuf, Summary)>,
}

/// One line of a [`Summary`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StatusLine {
    /// Git's code: `A` for added, `M` modified, `D` deleted, `R` renamed, `RM` renamed and modified,
    /// or `!!` ignored.
    pub code: &'static str,
    /// The path, and any details. It is safe to show on a terminal.
    pub text: String,
}

impl fmt::Display for StatusLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:2} {}", self.code, self.text)
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.plain.iter().chain(&self.folded).try_for_each(|line| writeln!(f, "{line}"))?;
        self.conflicts.iter().try_for_each(|conflict| writeln!(f, "!! conflict: {conflict}"))?;
        self.warnings.iter().try_for_each(|warning| writeln!(f, "!! warning: {warning}"))?;
        self.outside
            .iter()
            .try_for_each(|(_, root, summary)| write!(f, "## in {}\n{summary}", quoted_path(root)))
    }
}

impl Review {
    /// The changes as `lightfoot diff` lists them.
    pub fn summary(&self) -> Summary {
        let (changes, rules) = (&self.changes, &self.rules);
        let mut folded = ignored_lines(&changes.ignored);
        for one in self.refs() {
            folded.push(line(one.code(), format!("{} ({})", word(&one.path, ""), one.values())));
        }
        for (path, loss) in &rules.losses {
            folded.push(line("M", format!("{} ({loss})", word(path, ""))));
        }
        for (dir, changes) in &changes.git {
            folded.extend(git_dir_lines(dir, changes, rules));
        }

        let overwritten = changes.plain.iter().filter(|change| change.overwrites_edit());
        let warnings = overwritten
            .map(|change| Warning::EditOverwritten { path: change.path().to_owned() })
            .chain(rules.removed.iter().cloned().map(|path| Warning::RepositoryRemoved { path }))
            .chain(rules.updates.divergences())
            .chain(rules.warnings.iter().cloned());
        Summary {
            plain: if self.area == Area::Home && self.is_folded {
                home_lines(&changes.plain)
            } else {
                plain_lines(&changes.plain)
            },
            outside: self
                .outside
                .iter()
                .map(|review| (review.area, review.tree.clone(), review.summary()))
                .collect(),
            folded,
            conflicts: self.entries().filter_map(|entry| entry.conflict()).collect(),
            warnings: warnings.collect(),
        }
    }
}

fn line(code: &'static str, text: String) -> StatusLine {
    StatusLine { code, text }
}

fn word(path: &Path, suffix: &str) -> String {
    quoted_word(&[path.as_os_str().as_bytes(), suffix.as_bytes()].concat())
}

fn comma_separated<'a>(paths: impl Iterator<Item = &'a Path>) -> String {
    paths.map(|path| word(path, "")).collect::<Vec<_>>().join(", ")
}

fn count_of_changes(count: usize) -> String {
    format!("{count} change{}", if count == 1 { "" } else { "s" })
}

fn plain_lines(changes: &[Change]) -> Vec<StatusLine> {
    // A directory's addition is implied by that of a file in it, and so is its removal.
    let parents = changes
        .iter()
        .filter_map(|change| Some((change.path().parent()?.as_os_str(), change.after().is_some())));
    let implied: HashSet<_> = parents.collect();
    let line_for = |change: &Change| {
        let is_implied = file_type(change).is_dir()
            && change.new_flags().is_none()
            && implied.contains(&(change.path().as_os_str(), change.after().is_some()));
        let code = match change.kind() {
            ChangeKind::Added | ChangeKind::Removed if is_implied => return None,
            ChangeKind::Added => "A",
            ChangeKind::Removed => "D",
            ChangeKind::Renamed if change.is_modified() => "RM",
            ChangeKind::Renamed => "R",
            _ => "M",
        };
        Some(line(code, label(change)))
    };
    changes.iter().filter_map(line_for).collect()
}

/// A line for each removal, except for those inside a directory that is removed too.
fn removal_lines<'a>(changes: impl Iterator<Item = &'a Change>) -> Vec<StatusLine> {
    let (mut removed_dirs, mut lines) = (HashSet::new(), Vec::new());
    for change in changes.filter(|change| change.kind() == ChangeKind::Removed) {
        removed_dirs.extend(file_type(change).is_dir().then(|| change.path()));
        if change.path().parent().is_none_or(|dir| !removed_dirs.contains(dir)) {
            lines.push(line("D", label(change)));
        }
    }
    lines
}

/// A line for each ignored file that is overwritten or renamed. A top directory that has many of
/// them gets one line for all.
fn overwrite_lines(changes: &[Change]) -> Vec<StatusLine> {
    let mut by_top = BTreeMap::<_, Vec<_>>::new();
    let is_lost = |change: &&Change| {
        change.renamed_from().is_some() || change.is_modified() && !file_type(change).is_dir()
    };
    for change in changes.iter().filter(is_lost) {
        let top = change.renamed_from().unwrap_or(change.path()).iter().next();
        by_top.entry(top.unwrap_or_default()).or_default().push(change);
    }
    let mut lines = Vec::new();
    for (top, changes) in by_top {
        if changes.len() > MAX_NAMED {
            let (top, count) = (word(Path::new(top), "/"), changes.len());
            lines.push(line("M", format!("{top} ({count} ignored files are changed or renamed)")));
        } else {
            let code = |change: &Change| if change.renamed_from().is_some() { "R" } else { "M" };
            lines.extend(changes.iter().map(|change| line(code(change), label(change))));
        }
    }
    lines
}

/// A line for each removal and each other change, except that a program's directory with many of those gets one for all.
fn home_lines(changes: &[Change]) -> Vec<StatusLine> {
    let mut by_dir = BTreeMap::<PathBuf, Vec<_>>::new();
    for change in changes.iter().filter(|change| change.kind() != ChangeKind::Removed) {
        let shared = [
            (".local/share", 3),
            (".local/state", 3),
            (".local", 2),
            (".cache", 2),
            (".config", 2),
        ];
        let depth = shared
            .iter()
            .find(|(dir, _)| change.path().starts_with(dir))
            .map_or(1, |shared| shared.1);
        by_dir.entry(change.path().iter().take(depth).collect()).or_default().push(change.clone());
    }
    let mut lines = removal_lines(changes.iter());
    for (dir, changes) in &by_dir {
        let is_implied = changes.len() == 1
            && changes[0].before().is_none()
            && by_dir.range(dir.clone()..).nth(1).is_some_and(|next| next.0.starts_with(dir));
        match plain_lines(changes) {
            _ if is_implied => {}
            few if few.len() <= MAX_NAMED => lines.extend(few),
            many => {
                let added = many.iter().filter(|line| line.code == "A").count();
                let counts = format!("{added} added, {} changed", many.len() - added);
                lines.push(line(
                    if added == many.len() { "A" } else { "M" },
                    format!("{} ({counts})", word(dir, "/")),
                ));
            }
        }
    }
    lines
}

fn ignored_lines(ignored: &[Change]) -> Vec<StatusLine> {
    let mut lines = removal_lines(ignored.iter());
    lines.extend(overwrite_lines(ignored));
    let others = ignored.iter().filter(|change| change.kind() != ChangeKind::Removed);
    let tops: BTreeSet<_> =
        others.clone().filter_map(|change| change.path().iter().next()).collect();
    if !tops.is_empty() {
        let named = comma_separated(tops.iter().take(MAX_NAMED).map(Path::new));
        let more = if tops.len() > MAX_NAMED { ", …" } else { "" };
        let count = count_of_changes(others.count());
        lines.push(line("!!", format!("{count} ignored by git: {named}{more}")));
    }
    lines
}

/// The lines for the git directory `dir`. `changes` are those in it, sorted, and at least one.
fn git_dir_lines(dir: &Path, changes: &[Change], rules: &Rules) -> Vec<StatusLine> {
    let removed: Vec<_> = rules.removed.iter().filter(|removed| removed.starts_with(dir)).collect();
    let mut lines: Vec<_> = removed.iter().map(|removed| line("D", word(removed, "/"))).collect();
    let is_explained = |path: &Path| {
        removed.iter().any(|removed| path.starts_with(removed)) || rules.is_harmless_removal(path)
    };
    lines.extend(removal_lines(changes.iter().filter(|change| !is_explained(change.path()))));

    let is_dir_changed = changes[0].path() == dir;
    if is_dir_changed && changes.iter().all(|change| change.after().is_none()) {
        return lines;
    }
    let is_new = removed.iter().any(|removed| *removed == dir)
        || is_dir_changed && changes[0].before().is_none();
    let mut details = count_of_changes(changes.len());
    let hooks = comma_separated(git::hooks_and_config(dir, changes));
    if !hooks.is_empty() {
        details += &format!(", among them hooks or config: {hooks}");
    }
    lines.push(line(if is_new { "A" } else { "M" }, format!("{} ({details})", word(dir, "/"))));
    lines
}
