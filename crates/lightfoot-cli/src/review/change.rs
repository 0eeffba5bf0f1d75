//! What a change is about, whichever of its sides it has.

use std::path::Path;

use lightfoot::FileType;
use lightfoot::overlay::Change;

/// Both ends, if it is a rename.
pub fn paths(change: &Change) -> impl Iterator<Item = &Path> {
    change.renamed_from().into_iter().chain([change.path()])
}

pub fn file_type(change: &Change) -> FileType {
    change.after().or(change.before()).map_or(FileType::File, |version| version.file_type())
}
