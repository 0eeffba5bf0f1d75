//! Converting what the caller wants hidden into lines of a `.gitignore` file, which is all that the
//! overlay takes.
//!
//! People also type paths: `./x`, `~/project/x`, an absolute one, or one through a symlink. As
//! `.gitignore` lines those would match nothing and silently hide nothing, so each becomes a line
//! that is anchored at the tree's root.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

/// A path outside the tree.
pub struct Outside {
    pub given: PathBuf,
    pub path: PathBuf,
    /// As a line of `.gitignore`, it names something in the tree as well.
    pub is_in_tree_too: bool,
}

/// Resolves `..` and the symlinks in as much of `path` as exists. The last name is followed only if
/// a slash comes after it.
pub fn resolved(path: &Path) -> PathBuf {
    let is_followed = path.file_name().is_none() || path.as_os_str().as_bytes().ends_with(b"/");
    let mut above = path.ancestors().skip(usize::from(!is_followed));
    let found =
        above.find_map(|dir| Some((dir.canonicalize().ok()?, path.strip_prefix(dir).ok()?)));
    let (mut resolved, rest) = found.unwrap_or(("/".into(), path));
    for part in rest.components() {
        if part == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(part)
        }
    }
    resolved
}

/// A path that may start with `~`, or else at the tree's root, as [`resolved`] gives it.
pub fn absolute(tree: &Path, path: &Path) -> PathBuf {
    let in_home =
        path.strip_prefix("~").ok().zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
    resolved(&in_home.unwrap_or_else(|| tree.join(path)).components().collect::<PathBuf>())
}

/// The pattern that matches just this path. No line can have a newline, so that matches any byte.
pub fn escaped(path: &[u8]) -> Vec<u8> {
    let escape = |&byte: &u8| match byte {
        b'\n' | b'\r' => vec![b'?'],
        b'*' | b'?' | b'[' | b'\\' | b' ' => vec![b'\\', byte],
        _ => vec![byte],
    };
    path.iter().flat_map(escape).collect()
}

/// The line that matches exactly the path `within` of the tree, with `end` after it. If the path
/// exists, any wildcards in its name are escaped.
fn anchored(tree: &Path, within: &Path, end: &[u8]) -> Vec<u8> {
    let (is_literal, path) =
        (tree.join(within).symlink_metadata().is_ok(), within.as_os_str().as_bytes());
    let line = [b"/", &*if is_literal { escaped(path) } else { path.to_vec() }].concat();
    [&line[..], if line == b"/" { b"*" } else { end }].concat()
}

/// The line `text`, and a second line for the real path that it names if that is spelled
/// differently or leads through a symlink. `negation` is `!` or empty.
fn with_real_path(tree: &Path, negation: &[u8], text: &[u8]) -> Vec<Vec<u8>> {
    let (path, plain) =
        (tree.join(OsStr::from_bytes(text)), text.strip_suffix(b"/").unwrap_or(text));
    let real = (text.contains(&b'/') && path.symlink_metadata().is_ok()).then(|| resolved(&path));
    let within = real
        .as_ref()
        .and_then(|real| real.strip_prefix(tree).ok())
        .filter(|within| within.as_os_str().as_bytes() != plain);
    [text.to_vec()]
        .into_iter()
        .chain(within.map(|within| anchored(tree, within, b"")))
        .map(|line| [negation, &line].concat())
        .collect()
}

/// The lines for one pattern or path.
fn lines_for(tree: &Path, given: &[u8], outside: &mut Vec<Outside>) -> Vec<Vec<u8>> {
    let (negation, text) = given.split_at(usize::from(given.starts_with(b"!")));
    let path = Path::new(OsStr::from_bytes(text));
    let full = match path.components().next() {
        _ if given.contains(&b'\n') => None,
        Some(Component::CurDir | Component::ParentDir | Component::RootDir) => {
            Some(tree.join(path))
        }
        _ => path
            .strip_prefix("~")
            .ok()
            .zip(std::env::home_dir())
            .map(|(rest, home)| home.join(rest)),
    };
    let Some(full) = full.as_deref().map(resolved) else {
        return with_real_path(tree, negation, text);
    };
    // A slash at the start is ambiguous: in a `.gitignore` file it stands for the tree's root. This
    // is `Some` for such a path, and says whether it exists when read in that way.
    let from_root =
        path.strip_prefix("/").ok().map(|rest| tree.join(rest).symlink_metadata().is_ok());
    let end: &[u8] = if text.ends_with(b"/") { b"/" } else { b"" };
    let mut lines = Vec::from_iter(
        full.strip_prefix(tree)
            .ok()
            .map(|within| [negation, &anchored(tree, within, end)].concat()),
    );
    let is_elsewhere = from_root.is_none()
        || full.ancestors().any(|above| above.parent().is_some() && above.exists());
    if lines.is_empty() && is_elsewhere && negation.is_empty() {
        outside.push(Outside {
            given: path.to_owned(),
            path: full.clone(),
            is_in_tree_too: from_root == Some(true),
        });
    }
    lines.extend(from_root.filter(|&exists| exists || lines.is_empty()).map(|_| given.to_vec()));
    lines
}

/// The `.gitignore` lines for all that is `given`, and the paths among it that lie outside the tree.
pub fn patterns(tree: &Path, given: &[OsString]) -> (Vec<OsString>, Vec<Outside>) {
    let mut outside = Vec::new();
    let lines = given.iter().flat_map(|given| lines_for(tree, given.as_bytes(), &mut outside));
    (lines.map(OsString::from_vec).collect(), outside)
}
