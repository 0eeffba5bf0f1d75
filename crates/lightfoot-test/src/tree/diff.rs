//! Saying how two trees differ.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::time::Duration;

use similar::{ChangeTag, TextDiff};

use super::{Kind, Names, Node, Tree};
use crate::quoted;

/// The rest of a longer diff is only counted.
const MAX_LINES: usize = 200;
/// Finding the shortest diff of two long, unlike texts takes quadratic time. After this a longer one will do.
const SEARCH_TIME: Duration = Duration::from_millis(200);

pub(super) fn summary(path: &Names, node: &Node) -> String {
    let mut text = quoted(&path.join(&b'/'));
    let _ = match &node.kind {
        Kind::Directory => write!(text, ": a directory"),
        Kind::File(contents) => write!(text, ": {} bytes", contents.len()),
        Kind::Symlink(target) => write!(text, " -> {}", quoted(target)),
        Kind::Special(file_type, device) => write!(text, ": {file_type:?} {device}"),
    };
    text.extend(node.mode.map(|mode| format!(", mode {mode:o}")));
    text
}

/// A line as it is, but with nothing in it that is invisible, or that a terminal would obey.
fn line(sign: char, text: &str) -> String {
    let (body, end) = text.strip_suffix('\n').map_or((text, " (no newline)"), |body| (body, ""));
    let mut line = format!("  {sign}");
    for letter in body.chars() {
        match letter {
            '"' | '\'' | '\\' => line.push(letter),
            _ => line.extend(letter.escape_debug()),
        }
    }
    line + end
}

fn as_text(contents: &[u8]) -> Option<&str> {
    str::from_utf8(contents).ok().filter(|text| !text.contains('\0'))
}

fn add_contents(lines: &mut Vec<String>, old: &[u8], new: &[u8]) {
    let Some((old, new)) = as_text(old).zip(as_text(new)) else {
        let at = old.iter().zip(new).take_while(|(old, new)| old == new).count();
        let from_there = |all: &[u8]| all[at..all.len().min(at + 16)].escape_ascii().to_string();
        lines.push(format!("  @@ byte {at} @@"));
        return lines
            .extend([format!("  -{}", from_there(old)), format!("  +{}", from_there(new))]);
    };
    let diff = TextDiff::configure().timeout(SEARCH_TIME).diff_lines(old, new);
    for hunk in diff.unified_diff().iter_hunks() {
        lines.push(format!("  {}", hunk.header()));
        lines.extend(hunk.iter_changes().map(|change| match change.tag() {
            ChangeTag::Delete => line('-', change.value()),
            ChangeTag::Insert => line('+', change.value()),
            ChangeTag::Equal => line(' ', change.value()),
        }));
    }
}

pub(super) fn between(old: &Tree, new: &Tree) -> Option<String> {
    let mut lines = Vec::new();
    for path in old.0.keys().chain(new.0.keys()).collect::<BTreeSet<_>>() {
        let (old, new) = (old.0.get(path), new.0.get(path));
        let is_same = old.zip(new).is_some_and(|(old, new)| {
            old.kind == new.kind && old.mode.zip(new.mode).is_none_or(|(old, new)| old == new)
        });
        if is_same {
            continue;
        }
        lines.extend(old.map(|old| format!("- {}", summary(path, old))));
        lines.extend(new.map(|new| format!("+ {}", summary(path, new))));
        if let Some((Kind::File(old), Kind::File(new))) =
            old.zip(new).map(|(old, new)| (&old.kind, &new.kind))
            && old != new
            && lines.len() < MAX_LINES
        {
            add_contents(&mut lines, old, new);
        }
    }
    if let Some(more @ 1..) = lines.len().checked_sub(MAX_LINES) {
        lines.truncate(MAX_LINES);
        lines.push(format!("and at least {more} more lines"));
    }
    (!lines.is_empty()).then(|| lines.join("\n"))
}
