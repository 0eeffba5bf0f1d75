//! Changes as a list.

use std::collections::HashSet;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use lightfoot::FileType;
use lightfoot::overlay::ChangeKind;

use super::change::file_type;
use super::git::Folded;
use crate::quote::quoted_word;

/// As `git status --short` has it. A directory is added or removed by implication, unless it is empty.
pub fn write(folded: &Folded, output: &mut impl Write) -> io::Result<()> {
    let changes = &folded.plain;
    let parents = changes
        .iter()
        .filter_map(|change| Some((change.path().parent()?, change.after().is_some())));
    let implied: HashSet<_> = parents.collect();
    for change in changes {
        let is_dir = file_type(change).is_dir();
        let letters = match change.kind() {
            ChangeKind::Added | ChangeKind::Removed
                if is_dir && implied.contains(&(change.path(), change.after().is_some())) =>
            {
                continue;
            }
            ChangeKind::Added => "A ",
            ChangeKind::Removed => "D ",
            ChangeKind::Renamed if change.is_modified() => "RM",
            ChangeKind::Renamed => "R ",
            _ => "M ",
        };
        let slash: &[u8] = if is_dir { b"/" } else { b"" };
        let name = |path: &Path| quoted_word(&[path.as_os_str().as_bytes(), slash].concat());
        let from = change.renamed_from().map(|from| name(from) + " -> ").unwrap_or_default();
        writeln!(output, "{letters} {from}{}", name(change.path()))?;
    }
    folded.write(output)
}

pub fn write_json(folded: &Folded, output: &mut impl Write) -> io::Result<()> {
    let groups =
        [(&folded.plain, None), (&folded.ignored, Some("ignored")), (&folded.git, Some("git"))];
    let changes =
        groups.into_iter().flat_map(|(all, group)| all.iter().map(move |change| (change, group)));
    for (change, group) in changes {
        let kind = match change.kind() {
            ChangeKind::Added => "added",
            ChangeKind::Removed => "removed",
            ChangeKind::Renamed => "renamed",
            _ => "changed",
        };
        let file_type = match file_type(change) {
            FileType::File => "file",
            FileType::Directory => "directory",
            FileType::Symlink => "symlink",
            _ => "other",
        };
        let mut line = serde_json::json!({ "change": kind, "type": file_type, "modified": change.is_modified() });
        if let Some(group) = group {
            line["group"] = group.into();
        }
        for (key, path) in [("path", Some(change.path())), ("from", change.renamed_from())] {
            let Some(path) = path else { continue };
            line[key] = path.to_string_lossy().into();
            if path.to_str().is_none() {
                line[format!("{key}_bytes")] = path.as_os_str().as_bytes().into();
            }
        }
        writeln!(output, "{line}")?;
    }
    Ok(())
}
