//! Converting files to the form in which git stores them, by their `filter`, `ident` and
//! `working-tree-encoding` attributes.
//!
//! `git apply` converts a file before it patches it, so a patch has to be made between the
//! converted forms.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;

use super::command::{git, run};

pub struct Filters<'a> {
    tree: &'a Path,
    filtered: HashSet<Vec<u8>>,
}

impl<'a> Filters<'a> {
    /// Asks git which of `paths` need converting.
    pub fn new<'b>(tree: &'a Path, paths: impl Iterator<Item = &'b Path>) -> Filters<'a> {
        let question: Vec<_> = paths
            .flat_map(|path| path.as_os_str().as_bytes().iter().chain(b"\0"))
            .copied()
            .collect();
        // `git apply` copes with line endings by itself, so the attributes for those are not asked
        // for.
        let answer = run(
            &mut git(tree, "check-attr -z --stdin filter ident working-tree-encoding"),
            &question,
        )
        .unwrap_or_default();
        let fields: Vec<_> = answer.split(|&byte| byte == 0).collect();
        let set = fields
            .as_chunks()
            .0
            .iter()
            .filter(|[_, _, value]| *value != b"unspecified" && *value != b"unset");
        Filters { tree, filtered: set.map(|[path, _, _]| path.to_vec()).collect() }
    }

    /// Converts `data`, the contents of the file at `path`. The object that git writes for it goes
    /// to a temporary directory.
    pub fn clean(&self, path: &Path, data: Vec<u8>) -> Result<Vec<u8>> {
        if !self.filtered.contains(path.as_os_str().as_bytes()) {
            return Ok(data);
        }
        let objects = tempfile::tempdir()?;
        let command = |words, word: &OsStr| {
            let mut command = git(self.tree, words);
            command.arg(word).env("GIT_OBJECT_DIRECTORY", objects.path());
            command
        };
        let id = run(&mut command("hash-object -w --stdin --path", path.as_os_str()), &data)?;
        drop(data);
        run(&mut command("cat-file blob", OsStr::from_bytes(id.trim_ascii())), b"")
    }
}
