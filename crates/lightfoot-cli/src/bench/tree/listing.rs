//! Lists a real tree through the kernel, without following symlinks or entering other filesystems.
//!
//! The tree may be changing. Each entry keeps what was seen of it, so that a later surprise can be
//! told from a change.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, iter};

use anyhow::{Context, Result, ensure};

use super::answer::Sighting;
use crate::progress;

/// Listing no more paths than this keeps a run on a huge tree within a minute.
const MAX_PATHS: usize = 250_000;

pub struct Entry {
    pub path: PathBuf,
    pub is_dir: bool,
    /// The length of a regular file that takes up storage. Those of /proc and /sys take none, and
    /// reading one of them may block or have an effect.
    pub stored_len: Option<u64>,
    parent: Option<usize>,
    seen: Sighting,
}

#[derive(Default)]
pub struct Listing {
    /// The root comes first. A directory's entries are adjacent, and come after the directory.
    pub entries: Vec<Entry>,
    unreadable: usize,
    mount_points: usize,
    is_cut_short: bool,
}

impl Listing {
    pub fn read(directory: &Path) -> Result<Self> {
        Self::read_at_most(directory, MAX_PATHS).with_context(|| format!("--tree {directory:?}"))
    }

    fn read_at_most(directory: &Path, limit: usize) -> Result<Self> {
        let root = directory.canonicalize()?;
        let metadata = fs::symlink_metadata(&root)?;
        ensure!(metadata.is_dir(), "not a directory");
        ensure!(fs::read_dir(&root)?.next().is_some(), "the directory is empty");

        let mut listing = Self::default();
        listing.add(root, None, &metadata);
        let bar = progress::bar("listing", limit as u64);
        let mut pending = vec![0];
        while !listing.is_cut_short
            && let Some(parent) = pending.pop()
        {
            let first = listing.entries.len();
            listing.add_children(parent, metadata.dev(), limit);
            pending.extend(
                (first..listing.entries.len()).filter(|&child| listing.entries[child].is_dir),
            );
            bar.set_position(listing.entries.len() as u64);
        }
        ensure!(listing.entries.len() > 1, "nothing in it is readable and on its own filesystem");
        Ok(listing)
    }

    fn add_children(&mut self, parent: usize, device: u64, limit: usize) {
        let Ok(children) = fs::read_dir(&self.entries[parent].path) else {
            self.unreadable += 1;
            return;
        };
        for child in children {
            if self.entries.len() == limit {
                self.is_cut_short = true;
                break;
            }
            // The lookup uses the whole path, as the timed one will, so a path that is too long is
            // left out here.
            match child.and_then(|child| Ok((fs::symlink_metadata(child.path())?, child.path()))) {
                Err(_) => self.unreadable += 1,
                Ok((metadata, _)) if metadata.is_dir() && metadata.dev() != device => {
                    self.mount_points += 1;
                }
                Ok((metadata, path)) => self.add(path, Some(parent), &metadata),
            }
        }
    }

    fn add(&mut self, path: PathBuf, parent: Option<usize>, metadata: &fs::Metadata) {
        let seen = Sighting::from_metadata(&path, metadata);
        let stored_len = (metadata.is_file() && metadata.blocks() > 0).then_some(metadata.len());
        self.entries.push(Entry { path, is_dir: metadata.is_dir(), stored_len, parent, seen });
    }

    pub fn root(&self) -> &Path {
        &self.entries[0].path
    }

    /// Whether `entry`, or a directory on the way to it, is no longer as it was listed.
    pub fn has_changed(&self, entry: &Entry) -> bool {
        iter::successors(Some(entry), |entry| Some(&self.entries[entry.parent?]))
            .any(|entry| Sighting::now(&entry.path) != entry.seen)
    }

    /// A sentence for each kind of thing that was left out.
    pub fn omissions(&self) -> impl Iterator<Item = String> {
        let Self { unreadable, mount_points, .. } = self;
        let count = self.entries.len();
        let sentences = [
            (
                self.is_cut_short,
                format!("The tree is larger: only its first {count} paths are used."),
            ),
            (*unreadable > 0, format!("Skipped as unreadable or gone: {unreadable}.")),
            (*mount_points > 0, format!("Skipped as other filesystems: {mount_points}.")),
        ];
        sentences.into_iter().filter_map(|(applies, sentence)| applies.then_some(sentence))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_over_the_limit_is_cut_short_with_a_note() {
        let tree = tempfile::tempdir().unwrap();
        fs::create_dir_all(tree.path().join("a/b/c/d")).unwrap();

        let whole = Listing::read_at_most(tree.path(), 5).unwrap();
        assert_eq!((whole.entries.len(), whole.omissions().count()), (5, 0));
        let cut = Listing::read_at_most(tree.path(), 4).unwrap();
        assert_eq!(cut.entries.len(), 4);
        assert!(cut.omissions().any(|sentence| sentence.contains("first 4 paths")));
    }
}
