//! Listing a directory of the host that may not exist.

use std::fs;
use std::path::{Path, PathBuf};

/// The paths of a directory's entries. A directory that cannot be read has none.
pub fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}
