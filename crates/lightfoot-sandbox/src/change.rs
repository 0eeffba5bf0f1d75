//! Questions about an overlay's [`Change`] that do not depend on whether it adds, removes or renames.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use lightfoot::overlay::Change;
use lightfoot::{FileFlags, FileType};

use crate::quote::quoted_word;

/// The paths that the change touches: for a rename, the old path and then the new one.
pub fn paths(change: &Change) -> impl Iterator<Item = &Path> {
    change.renamed_from().into_iter().chain([change.path()])
}

/// The file's type after the change, or before it if the file is removed.
pub fn file_type(change: &Change) -> FileType {
    change.after().or(change.before()).map_or(FileType::File, |version| version.file_type())
}

pub fn is_renamed_dir(change: &Change) -> bool {
    change.renamed_from().is_some() && file_type(change).is_dir()
}

/// The change's path as `git status --short` prints it. A rename is `OLD -> NEW`, and a directory ends in `/`.
/// A change to an ACL or the flags follows in brackets.
pub fn label(change: &Change) -> String {
    let slash: &[u8] = if file_type(change).is_dir() { b"/" } else { b"" };
    let name = |path: &Path| quoted_word(&[path.as_os_str().as_bytes(), slash].concat());
    change.renamed_from().map(|from| name(from) + " -> ").unwrap_or_default()
        + &name(change.path())
        + &restrictions(change)
}

fn restrictions(change: &Change) -> String {
    let flags = change.new_flags().map(|flags| {
        let all = [
            (FileFlags::IMMUTABLE, "immutable"),
            (FileFlags::APPEND, "append-only"),
            (FileFlags::NODUMP, "no-dump"),
        ];
        let set: Vec<_> =
            all.iter().filter(|flag| flags.contains(flag.0)).map(|flag| flag.1).collect();
        if set.is_empty() { vec!["no flags"] } else { set }
    });
    let words: Vec<_> = change
        .changes_acl()
        .then_some("ACL")
        .into_iter()
        .chain(flags.into_iter().flatten())
        .collect();
    if words.is_empty() { String::new() } else { format!(" ({})", words.join(", ")) }
}
