//! Questions to git about the real checkout.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

fn git(tree: &Path, words: &str) -> Command {
    let mut command = Command::new("git");
    command.args(["--no-optional-locks", "-c", "core.fsmonitor=false"]).args(words.split(' '));
    command.current_dir(tree).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    command
}

fn output(command: &mut Command) -> Option<Vec<u8>> {
    command.output().ok().filter(|done| done.status.success()).map(|done| done.stdout)
}

fn fields(text: &[u8], end: u8) -> impl Iterator<Item = &[u8]> {
    text.split(move |&byte| byte == end).filter(|field| !field.is_empty())
}

/// The tracked files that any of the patterns match.
pub fn tracked_among(tree: &Path, patterns: &[OsString]) -> Vec<Vec<u8>> {
    let mut command = git(tree, "ls-files -z --cached --ignored");
    for line in patterns.iter().flat_map(|lines| fields(lines.as_bytes(), b'\n')) {
        command.arg("--exclude").arg(OsStr::from_bytes(line.trim_ascii_end()));
    }
    let listed = (!patterns.is_empty()).then(|| output(&mut command)).flatten().unwrap_or_default();
    fields(&listed, 0).map(<[u8]>::to_vec).collect()
}

/// As that of a subdirectory, a linked worktree or a submodule does.
pub fn directory_outside(tree: &Path) -> Option<PathBuf> {
    let listed = output(&mut git(tree, "rev-parse --git-common-dir --git-dir"))?;
    let dirs = fields(&listed, b'\n')
        .filter_map(|dir| tree.join(OsStr::from_bytes(dir)).canonicalize().ok());
    dirs.into_iter().find(|dir| !dir.starts_with(tree))
}

/// Where git looks for hooks, if that is in the tree.
pub(super) fn hooks(tree: &Path) -> Option<PathBuf> {
    let printed = output(&mut git(tree, "rev-parse --git-path hooks"))?;
    let path = tree.join(OsStr::from_bytes(printed.strip_suffix(b"\n")?));
    Some(path.strip_prefix(tree).ok()?.to_owned())
}

/// A digest of what an index stages, without the times that a refresh changes.
pub(super) fn staged(tree: &Path, index: &[u8]) -> Option<String> {
    let mut file = tempfile::NamedTempFile::new().ok()?;
    file.write_all(index).ok()?;
    let mut command = git(tree, "ls-files -z --stage -v --sparse");
    let listed = output(command.env("GIT_INDEX_FILE", file.path()))?;
    Some(sha1_smol::Sha1::from(listed).digest().to_string())
}

/// Those of `paths`, each with whether it is a directory, that are ignored and not tracked.
pub(super) fn ignored<'a>(
    tree: &Path,
    paths: impl Iterator<Item = (&'a Path, bool)>,
) -> HashSet<PathBuf> {
    let (mut question, mut links) = (Vec::new(), HashMap::new());
    for (path, is_dir) in paths {
        // git gives up on the whole question at a path that leads through a symlink.
        let mut above = path.ancestors().skip(usize::from(!is_dir));
        if !above.any(|dir| *links.entry(dir).or_insert_with(|| tree.join(dir).is_symlink())) {
            let end: &[u8] = if is_dir { b"/\0" } else { b"\0" };
            question.extend([b"./", path.as_os_str().as_bytes(), end].concat());
        }
    }
    let ask = || {
        // With the index, it would give up at a path in a submodule too.
        let mut child = git(tree, "check-ignore --no-index -z --stdin")
            .stdin(Stdio::piped())
            .env("GIT_FLUSH", "0")
            .spawn()
            .ok()?;
        let (mut input, question) = (child.stdin.take()?, &question);
        let answer = std::thread::scope(|scope| {
            scope.spawn(move || input.write_all(question));
            child.wait_with_output().ok().filter(|done| done.status.success())
        })?;
        let tracked = output(&mut git(tree, "ls-files -z --recurse-submodules"))?;
        let to_path = |bytes| Path::new(OsStr::from_bytes(bytes));
        let tracked: HashSet<_> =
            fields(&tracked, 0).flat_map(|path| to_path(path).ancestors()).collect();
        let ignored =
            fields(&answer.stdout, 0).filter_map(|path| to_path(path).strip_prefix(".").ok());
        Some(ignored.filter(|path| !tracked.contains(path)).map(Path::to_owned).collect())
    };
    (!question.is_empty()).then(ask).flatten().unwrap_or_default()
}
