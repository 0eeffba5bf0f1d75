//! A repository's refs and index, as the real tree has them and as the overlay shows them.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use lightfoot::overlay::Change;

use super::{DIRECTORY, real};
use crate::review::change::paths;

pub const INDEX: &str = ".git/index";
pub const PACKED_REFS: &str = ".git/packed-refs";
pub const MAX_LEN: u64 = 1 << 30;

/// The files that hold them, by their paths in the tree.
#[derive(Clone)]
pub struct Files(BTreeMap<PathBuf, Vec<u8>>);

/// Each ref's value by its [`key`], and under that of [`INDEX`] a digest of what is staged.
pub type Snapshot = BTreeMap<String, String>;

pub fn key(path: impl AsRef<Path>) -> String {
    path.as_ref().as_os_str().as_bytes().escape_ascii().to_string()
}

fn text(bytes: &[u8]) -> String {
    bytes.trim_ascii().escape_ascii().to_string()
}

fn is_loose_ref(path: &Path) -> bool {
    (path.starts_with(".git/refs") || path == Path::new(".git/HEAD"))
        && path.extension().is_none_or(|end| end != "lock")
}

impl Files {
    /// `None` unless the tree has a git directory.
    pub fn real(tree: &Path) -> Option<Files> {
        let git = Some(tree.join(DIRECTORY))
            .filter(|git| git.symlink_metadata().is_ok_and(|git| git.is_dir()))?;
        // Packed refs last, as git packs one before it removes its file.
        let (mut files, mut pending) = (
            BTreeMap::new(),
            ["packed-refs", "index", "HEAD", "refs"].map(|name| git.join(name)).to_vec(),
        );
        while let Some(path) = pending.pop() {
            if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                pending.extend(
                    fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path()),
                );
            } else if let Some(Ok(data)) = path.is_file().then(|| fs::read(&path)) {
                files.insert(path.strip_prefix(tree).ok()?.to_owned(), data);
            }
        }
        Some(Files(files))
    }

    /// `changes` has one for each file.
    pub fn after(&self, changes: &[Change]) -> Result<Files> {
        let mut files = self.0.clone();
        changes.iter().flat_map(paths).for_each(|path| _ = files.remove(path));
        for change in changes {
            let path = change.path();
            let is_wanted =
                is_loose_ref(path) || [INDEX, PACKED_REFS].map(Path::new).contains(&path);
            if let Some(file) =
                change.after().filter(|file| is_wanted && !file.file_type().is_dir())
            {
                files.insert(path.to_owned(), read(file)?);
            }
        }
        // A file that appeared after the guest had packed that ref hides the guest's value.
        let (mut files, own) =
            (Files(files), changes.iter().flat_map(paths).collect::<HashSet<_>>());
        let (was, is) = (self.packed_refs(), files.packed_refs());
        files
            .0
            .retain(|path, _| own.contains(&**path) || was.get(&key(path)) == is.get(&key(path)));
        Ok(files)
    }

    pub fn loose_refs(&self) -> Snapshot {
        let refs = self.0.iter().filter(|file| is_loose_ref(file.0));
        refs.map(|(path, data)| (key(path), text(data))).collect()
    }

    fn packed_refs(&self) -> Snapshot {
        let lines = self
            .0
            .get(Path::new(PACKED_REFS))
            .into_iter()
            .flat_map(|all| all.split(|&byte| byte == b'\n'));
        let refs = lines.filter(|line| !line.starts_with(b"#")).filter_map(|line| {
            let (value, name) = line.split_at(line.iter().position(|&byte| byte == b' ')?);
            Some((format!("{DIRECTORY}/{}", text(name)), text(value)))
        });
        refs.collect()
    }

    pub fn snapshot(&self, tree: &Path) -> Snapshot {
        let mut all = self.packed_refs();
        all.extend(self.loose_refs());
        if let Some(index) = self.0.get(Path::new(INDEX)) {
            // One that git cannot read is the same only as its own bytes.
            let bytes = || sha1_smol::Sha1::from(index).digest().to_string();
            all.insert(key(INDEX), real::staged(tree, index).unwrap_or_else(bytes));
        }
        all
    }
}

/// A guest can make a sparse file of any length.
pub fn read(file: &lightfoot::overlay::Version) -> Result<Vec<u8>> {
    anyhow::ensure!(file.len() <= MAX_LEN, "an index or a ref in .git has over 1 GiB");
    Ok(file.read()?)
}
