//! A git directory in the real tree, and what git says of its refs, stashes and index.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::DIRECTORY;
use super::command::{fields, git, run};
use crate::listing::entries;

/// No longer file is read into memory. A command can make a sparse file of any length.
pub const MAX_LEN: u64 = 1 << 30;
/// Files in a git directory that only record what git did last. Either side's version will do.
pub const INFORMATIONAL_FILES: [&str; 5] =
    ["info/refs", "COMMIT_EDITMSG", "FETCH_HEAD", "ORIG_HEAD", "AUTO_MERGE"];
pub const HEAD: &[u8] = b"HEAD";
pub const STASH: &[u8] = b"refs/stash";
/// The refs outside `refs/` that exist while an operation waits for the user.
const OPERATIONS: [&[u8]; 4] =
    [b"CHERRY_PICK_HEAD", b"REVERT_HEAD", b"REBASE_HEAD", b"BISECT_HEAD"];
/// The prefix of a symbolic ref's value.
pub const SYMBOLIC: &[u8] = b"ref: ";

/// Refs by their full names. A value is an object id, or [`SYMBOLIC`] followed by a name.
pub type Refs = BTreeMap<Vec<u8>, Vec<u8>>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Stash {
    pub id: String,
    pub message: String,
}

impl Stash {
    pub fn is_among(&self, all: &[Stash]) -> bool {
        all.iter().any(|other| other.id == self.id)
    }
}

pub struct IndexDigest {
    /// A digest of what the index stages, or of the file's bytes if git cannot read it.
    pub text: String,
    pub is_readable: bool,
}

#[derive(Clone)]
pub struct Repository<'a> {
    pub tree: &'a Path,
    /// The git directory, from the tree's root.
    pub dir: PathBuf,
}

/// Whether `path` is, or is inside, a directory named `.git` at any depth.
pub fn is_in_git(path: &Path) -> bool {
    // Searching bytes is much quicker than splitting a path.
    memchr::memmem::find(path.as_os_str().as_bytes(), DIRECTORY.as_bytes()).is_some()
        && path.iter().any(|name| name == DIRECTORY)
}

/// Finds the real git directory that a path lies in, and remembers which directories it has looked
/// at.
#[derive(Default)]
pub struct GitDirFinder(HashMap<PathBuf, bool>);

impl GitDirFinder {
    /// The innermost git directory that holds `path`. They can nest, since a submodule's is in its
    /// parent's.
    pub fn innermost<'a>(&mut self, tree: &Path, path: &'a Path) -> Option<&'a Path> {
        let mut above = path.ancestors().take_while(|dir| is_in_git(dir));
        above.find(|&dir| match self.0.get(dir) {
            Some(known) => *known,
            None => *self.0.entry(dir.into()).or_insert(is_git_dir(&tree.join(dir))),
        })
    }
}

fn is_git_dir(dir: &Path) -> bool {
    dir.symlink_metadata().is_ok_and(|found| found.is_dir())
        && dir.join("HEAD").is_file()
        && dir.join("objects").is_dir()
}

impl<'a> Repository<'a> {
    /// The repository at the tree's root, if there is one.
    pub fn top(tree: &'a Path) -> Option<Repository<'a>> {
        is_git_dir(&tree.join(DIRECTORY)).then(|| Repository { tree, dir: DIRECTORY.into() })
    }

    /// The absolute path of a file in the real git directory.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.tree.join(&self.dir).join(name)
    }

    pub fn has_reftable(&self) -> bool {
        self.path("reftable/tables.list").exists()
    }

    pub fn git(&self, words: &str) -> Command {
        let mut command = git(self.tree, words);
        // The work tree is given too, since a submodule's own may have been removed.
        command.env("GIT_DIR", self.tree.join(&self.dir)).env("GIT_WORK_TREE", self.tree);
        // In a process group of its own, git does not get the terminal's Ctrl-C, which could stop
        // it half-way through the refs.
        command.process_group(0);
        command
    }

    pub fn refs(&self) -> Result<Refs> {
        let mut list = self.git("for-each-ref --format=%(refname)%00%(objectname)%00%(symref)");
        // Without a reftable, the refs outside `refs/` are plain files, and are applied as such.
        list.args(self.has_reftable().then_some("--include-root-refs"));
        let listed = run(&mut list, b"")?;
        let mut refs = Refs::new();
        for line in fields(&listed, b'\n') {
            match fields(line, 0).collect::<Vec<_>>()[..] {
                [name, _, target] => refs.insert(name.into(), [SYMBOLIC, target].concat()),
                [name, id] => refs.insert(name.into(), id.into()),
                _ => None,
            };
        }
        refs.retain(|name, _| name.starts_with(b"refs/") || OPERATIONS.contains(&&name[..]));
        let head = match run(&mut self.git("symbolic-ref -q HEAD"), b"") {
            Ok(name) => [SYMBOLIC, &name].concat(),
            Err(_) => run(&mut self.git("rev-parse --verify HEAD"), b"")?,
        };
        refs.insert(HEAD.into(), head.trim_ascii_end().into());
        Ok(refs)
    }

    /// The branches that linked worktrees have checked out, and those that are being rebased or
    /// bisected. Each comes with the path, in the git directory, of that worktree's or operation's
    /// state.
    pub fn busy_branches(&self) -> Vec<(Vec<u8>, PathBuf)> {
        let linked = entries(&self.path("worktrees"))
            .filter_map(|dir| Some(Path::new("worktrees").join(dir.file_name()?)));
        let mut all = Vec::new();
        for dir in linked.chain([PathBuf::new()]) {
            let read = |file: &str| {
                Some(std::fs::read(self.path(&dir).join(file)).ok()?.trim_ascii().to_vec())
            };
            for state in ["rebase-merge", "rebase-apply"] {
                all.extend(read(&format!("{state}/head-name")).map(|name| (name, dir.join(state))));
            }
            all.extend(
                read("BISECT_START")
                    .map(|name| ([b"refs/heads/", &name[..]].concat(), dir.join("BISECT_START"))),
            );
            if dir != Path::new("") {
                let name = run(
                    &mut Repository { dir: self.dir.join(&dir), ..*self }
                        .git("symbolic-ref -q HEAD"),
                    b"",
                );
                all.extend(name.ok().map(|name| (name.trim_ascii().to_vec(), dir)));
            }
        }
        all
    }

    /// Whether the real index differs from HEAD's commit. It is false if there is no such commit.
    pub fn has_staged_changes(&self) -> bool {
        run(&mut self.git("diff-index --cached --name-only HEAD --"), b"")
            .is_ok_and(|names| !names.is_empty())
    }

    /// The stashes, oldest first. `refs` are this repository's.
    pub fn stashes(&self, refs: &Refs) -> Result<Vec<Stash>> {
        let mut list =
            self.git("log --no-show-signature --walk-reflogs --format=%H%x09%gs refs/stash --");
        let listed =
            refs.contains_key(STASH).then(|| run(&mut list, b"")).transpose()?.unwrap_or_default();
        let listed = String::from_utf8_lossy(&listed);
        let lines = listed.lines().rev().filter_map(|line| line.split_once('\t'));
        Ok(lines.map(|(id, message)| Stash { id: id.into(), message: message.into() }).collect())
    }

    /// A digest of what the index file `index` stages. It leaves out the file times, which a
    /// refresh changes.
    pub fn staged(&self, index: &[u8]) -> Result<String> {
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(index)?;
        let list = |words| run(self.git(words).env("GIT_INDEX_FILE", file.path()), b"");
        // Before 2.35, git has no `--sparse`, and always lists the files of a sparse directory.
        let listed =
            list("ls-files -z --stage -v --sparse").or_else(|_| list("ls-files -z --stage -v"))?;
        Ok(sha1_smol::Sha1::from(listed).digest().to_string())
    }

    /// As [`Repository::staged`], but also for an index that git cannot read.
    pub fn index_digest(&self, index: &[u8]) -> IndexDigest {
        let staged = self.staged(index).ok();
        IndexDigest {
            is_readable: staged.is_some(),
            text: staged.unwrap_or_else(|| sha1_smol::Sha1::from(index).digest().to_string()),
        }
    }

    /// The digest of the real index, or `None` if there is no index.
    pub fn real_index_digest(&self) -> Option<String> {
        Some(self.index_digest(&std::fs::read(self.path("index")).ok()?).text)
    }
}
