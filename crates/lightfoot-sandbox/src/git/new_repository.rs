//! A repository that an apply has created.
//!
//! An undo normally removes what the apply added. If the user has worked in the new repository
//! since, the undo must leave it whole, so the apply records a digest by which such work can be
//! detected.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use lightfoot::overlay::{Change, Undo};
use serde::{Deserialize, Serialize};

use crate::listing::entries;

/// Any commit, fetch or new branch adds a file to one of these directories.
const GROWING_DIRS: [&str; 3] = ["objects", "refs", "reftable"];

#[derive(Serialize, Deserialize)]
pub struct NewRepository {
    /// The git directory, from the tree's root.
    git: Vec<u8>,
    /// A digest of the paths of the files in its [`GROWING_DIRS`].
    files: String,
    /// Whether it takes the place of another repository.
    replaces: bool,
}

fn digest(mut paths: Vec<PathBuf>) -> String {
    paths.sort();
    let mut hash = sha1_smol::Sha1::new();
    paths.iter().for_each(|path| hash.update(&[path.as_os_str().as_bytes(), b"\0"].concat()));
    hash.digest().to_string()
}

impl NewRepository {
    /// `git` is the new git directory. `changes` must be sorted by path.
    pub fn new(git: &Path, changes: &[&Change], replaces: bool) -> NewRepository {
        let first = changes.partition_point(|change| change.path().as_os_str() < git.as_os_str());
        let near = changes[first..].iter().take_while(|change| {
            change.path().as_os_str().as_bytes().starts_with(git.as_os_str().as_bytes())
        });
        let files =
            near.filter(|change| change.after().is_some_and(|file| !file.file_type().is_dir()));
        let paths = files.filter_map(|change| change.path().strip_prefix(git).ok());
        let paths = paths
            .filter(|path| GROWING_DIRS.iter().any(|part| path.starts_with(part)))
            .map(Path::to_owned);
        NewRepository {
            git: git.as_os_str().as_bytes().into(),
            files: digest(paths.collect()),
            replaces,
        }
    }

    pub fn dir(&self) -> &Path {
        Path::new(std::ffi::OsStr::from_bytes(&self.git))
    }

    /// Whether the user has added or removed an object or a ref since the apply.
    pub fn is_used(&self, tree: &Path) -> bool {
        let git = tree.join(self.dir());
        let (mut files, mut pending) = (
            Vec::new(),
            Vec::from_iter(GROWING_DIRS.iter().flat_map(|part| entries(&git.join(part)))),
        );
        while let Some(path) = pending.pop() {
            match path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                true => pending.extend(entries(&path)),
                false => files.extend(path.strip_prefix(&git).ok().map(Path::to_owned)),
            }
        }
        git.join("HEAD").exists() && digest(files) != self.files
    }

    /// Tells an undo what to leave. If this repository has replaced another, the old one has to
    /// come back, so only the objects can stay.
    pub fn undo_options(&self, is_used: bool, options: Undo) -> Undo {
        match is_used {
            true if self.replaces => options.spare(self.dir().join("objects")),
            true => options.spare(self.dir()),
            false => options.overwrite(self.dir().join("index")),
        }
    }
}
