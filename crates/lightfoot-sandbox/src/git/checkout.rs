//! Questions to git about the real checkout that the tree is in.
//!
//! Each has a harmless answer if git is missing, or if the tree is in no checkout.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::DIRECTORY;
use super::command::{fields, git, git_with_hooks, run};

fn output(command: &mut Command) -> Option<Vec<u8>> {
    run(command, b"").ok()
}

/// The tree's path from the top of its checkout, with a slash at its end unless it is empty.
pub fn prefix(tree: &Path) -> Vec<u8> {
    let printed = output(&mut git(tree, "rev-parse --show-prefix")).unwrap_or_default();
    printed.strip_suffix(b"\n").unwrap_or_default().into()
}

/// How many directories the tree lies below the top of its checkout.
pub fn prefix_depth(tree: &Path) -> usize {
    prefix(tree).iter().filter(|&&byte| byte == b'/').count()
}

pub fn uses_sha256(tree: &Path) -> bool {
    output(&mut git(tree, "rev-parse --show-object-format"))
        .is_some_and(|format| format == b"sha256\n")
}

/// The tracked files that any of these `.gitignore` patterns match.
pub fn tracked_among(tree: &Path, patterns: &[OsString]) -> Vec<PathBuf> {
    let mut command = git(tree, "ls-files -z --cached --ignored");
    for line in patterns.iter().flat_map(|lines| fields(lines.as_bytes(), b'\n')) {
        command.arg("--exclude").arg(OsStr::from_bytes(line.trim_ascii_end()));
    }
    let listed = (!patterns.is_empty()).then(|| output(&mut command)).flatten().unwrap_or_default();
    fields(&listed, 0).map(|path| OsStr::from_bytes(path).into()).collect()
}

/// The root of the overlay for the checkout's git directory, if that lies outside the tree. It does if the tree is a
/// subdirectory of a checkout, a linked worktree or a submodule.
///
/// The rules for git go by the name `.git`, so this is the directory that has the outermost of that name. Otherwise,
/// as for a bare repository, it is the git directory itself.
pub fn root_outside(tree: &Path) -> Option<PathBuf> {
    // This saves running git in the two usual cases.
    let nearest = tree.ancestors().map(|dir| dir.join(DIRECTORY)).find(|dir| dir.exists())?;
    if nearest.parent() == Some(tree) && nearest.symlink_metadata().ok()?.is_dir() {
        return None;
    }
    let listed = output(&mut git(tree, "rev-parse --git-common-dir"))?;
    let dir = tree.join(OsStr::from_bytes(listed.strip_suffix(b"\n")?)).canonicalize().ok()?;
    let root = dir
        .ancestors()
        .filter(|dir| dir.ends_with(DIRECTORY))
        .last()
        .map_or(Some(&*dir), Path::parent)?;
    let covered = covered_dir(root);
    (!covered.starts_with(tree) && !tree.starts_with(&covered)).then(|| root.to_owned())
}

/// The part of [`root_outside`] that the overlay is mounted on.
pub fn covered_dir(root: &Path) -> PathBuf {
    Some(root.join(DIRECTORY)).filter(|dir| dir.is_dir()).unwrap_or(root.to_owned())
}

/// Where git looks for hooks, if that is in the tree.
pub fn hooks(tree: &Path) -> Option<PathBuf> {
    let printed = output(git_with_hooks(tree).args(["rev-parse", "--git-path", "hooks"]))?;
    let path = tree.join(OsStr::from_bytes(printed.strip_suffix(b"\n")?));
    Some(path.strip_prefix(tree).ok()?.to_owned())
}

/// The paths that git ignores and does not track. Each of `paths` comes with whether it is a
/// directory.
pub fn ignored<'a>(tree: &Path, paths: impl Iterator<Item = (&'a Path, bool)>) -> HashSet<PathBuf> {
    if output(&mut git(tree, "rev-parse --git-dir")).is_none() {
        return HashSet::new();
    }
    let (mut question, mut links) = (Vec::new(), HashMap::new());
    for (path, is_dir) in paths {
        // `git check-ignore` fails altogether if one path leads through a symlink, so those are
        // left out.
        let above = path.ancestors().skip(usize::from(!is_dir)).map(Path::as_os_str);
        let unknown: Vec<_> = above.clone().take_while(|dir| !links.contains_key(dir)).collect();
        let mut is_behind_link = above.clone().nth(unknown.len()).is_some_and(|dir| links[dir]);
        for dir in unknown.into_iter().rev() {
            is_behind_link = is_behind_link || tree.join(dir).is_symlink();
            links.insert(dir, is_behind_link);
        }
        if !is_behind_link {
            let end: &[u8] = if is_dir { b"/\0" } else { b"\0" };
            question.extend([b"./", path.as_os_str().as_bytes(), end].concat());
        }
    }
    let ignored = || {
        // Without `--no-index` it would also fail at a path in a submodule, so tracked files are
        // removed from its answer afterwards.
        let answer = run(&mut git(tree, "check-ignore --no-index -z --stdin"), &question).ok()?;
        let tracked = output(&mut git(tree, "ls-files -z --recurse-submodules"))?;
        let to_path = |bytes| Path::new(OsStr::from_bytes(bytes));
        let tracked: HashSet<_> =
            fields(&tracked, 0).flat_map(|path| to_path(path).ancestors()).collect();
        let ignored = fields(&answer, 0).filter_map(|path| to_path(path).strip_prefix(".").ok());
        Some(ignored.filter(|path| !tracked.contains(path)).map(Path::to_owned).collect())
    };
    (!question.is_empty()).then(ignored).flatten().unwrap_or_default()
}
