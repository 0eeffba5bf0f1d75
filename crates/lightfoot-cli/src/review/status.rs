//! Printing a review as a list, in text or as JSON.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use lightfoot::overlay::ChangeKind;
use lightfoot::{FileFlags, FileType};
use lightfoot_sandbox::{Area, ConflictKind, Entry, Group, Review, StatusLine, Summary, Warning};
use serde_json::{Value, json};

use super::colour::{self, Colours};
use super::quoted_path;

/// The line that starts the changes outside the tree.
pub fn heading(area: Area, root: &Path) -> String {
    let applied =
        if area == Area::Home { ", which `lightfoot apply` leaves without --home" } else { "" };
    format!("## in {}{applied}:\n", quoted_path(root))
}

/// The tree's summary, and then each other area's with its heading.
pub fn areas(summary: &Summary) -> impl Iterator<Item = (Option<String>, &Summary)> {
    let outside =
        summary.outside.iter().map(|(area, root, summary)| (Some(heading(*area, root)), summary));
    [(None, summary)].into_iter().chain(outside)
}

/// Prints the whole list.
pub fn write(summary: &Summary, colours: Colours, output: &mut impl Write) -> io::Result<()> {
    areas(summary).try_for_each(|(heading, summary)| {
        output.write_all(heading.unwrap_or_default().as_bytes())?;
        write_area(summary, colours, output)
    })
}

pub fn write_area(summary: &Summary, colours: Colours, output: &mut impl Write) -> io::Result<()> {
    write_lines(&summary.plain, colours, output)?;
    write_lines(&summary.folded, colours, output)?;
    write_warnings(summary, colours, output)
}

pub fn write_lines(
    lines: &[StatusLine],
    colours: Colours,
    output: &mut impl Write,
) -> io::Result<()> {
    lines.iter().try_for_each(|StatusLine { code, text, .. }| {
        let style = colours.of(match *code {
            "A" => colour::ADDED,
            "D" => colour::REMOVED,
            "!!" => colour::POSITION,
            _ => colour::CHANGED,
        });
        writeln!(output, "{style}{code:2}{style:#} {text}")
    })
}

/// Prints the conflicts, and then the warnings.
pub fn write_warnings(
    summary: &Summary,
    colours: Colours,
    output: &mut impl Write,
) -> io::Result<()> {
    let style = colours.of(colour::ALARM);
    for conflict in &summary.conflicts {
        writeln!(output, "{style}!! conflict:{style:#} {conflict}")?;
    }
    for warning in &summary.warnings {
        let needs_force = matches!(warning, Warning::RepositoryRemoved { .. });
        let advice = if needs_force { ", which needs --force" } else { "" };
        writeln!(output, "{style}!! warning:{style:#} {warning}{advice}")?;
    }
    Ok(())
}

/// Prints a line for each change. A repository's refs go on the first line that is in its git directory.
pub fn write_json(review: &Review, output: &mut impl Write) -> io::Result<()> {
    let mut unwritten_refs = review.refs();
    for entry in review.entries() {
        let mut line =
            to_json(entry, if review.area() == Area::Tree { Path::new("") } else { review.root() });
        if review.area() == Area::Home {
            line["group"] = "home".into();
        }
        let refs: Vec<_> = unwritten_refs
            .extract_if(.., |one| entry.change().path().starts_with(&one.git_dir))
            .map(|one| json!({ "ref": one.path.to_string_lossy(), "from": one.from, "to": one.to }))
            .collect();
        if !refs.is_empty() {
            line["refs"] = refs.into();
        }
        writeln!(output, "{line}")?;
    }
    review.outside().iter().try_for_each(|outside| write_json(outside, output))
}

fn to_json(entry: Entry, root: &Path) -> Value {
    let change = entry.change();
    let kind = match change.kind() {
        ChangeKind::Added => "added",
        ChangeKind::Removed => "removed",
        ChangeKind::Renamed => "renamed",
        _ => "changed",
    };
    let file_type = match entry.file_type() {
        FileType::File => "file",
        FileType::Directory => "directory",
        FileType::Symlink => "symlink",
        _ => "other",
    };
    let mut line = json!({ "change": kind, "type": file_type, "modified": change.is_modified() });
    match entry.group() {
        Group::Ignored => line["group"] = "ignored".into(),
        Group::Git => line["group"] = "git".into(),
        _ => {}
    }
    for (key, path) in [("path", Some(change.path())), ("from", change.renamed_from())] {
        let Some(path) = path.map(|path| root.join(path)) else { continue };
        line[key] = path.to_string_lossy().into();
        if path.to_str().is_none() {
            line[format!("{key}_bytes")] = path.as_os_str().as_bytes().into();
        }
    }
    if let Some(conflict) = entry.conflict() {
        line["conflict"] = Value::from(match conflict.kind() {
            ConflictKind::Appeared => "appeared",
            ConflictKind::Hidden => "hidden",
            _ => "changed",
        });
    }
    if change.overwrites_edit() {
        line["overwrites_edit"] = true.into();
    }
    if change.changes_acl() {
        line["changes_acl"] = true.into();
    }
    if let Some(flags) = change.new_flags() {
        let all = [
            (FileFlags::IMMUTABLE, "immutable"),
            (FileFlags::APPEND, "append-only"),
            (FileFlags::NODUMP, "no-dump"),
        ];
        line["flags"] =
            all.iter().filter(|flag| flags.contains(flag.0)).map(|flag| flag.1).collect();
    }
    line
}
