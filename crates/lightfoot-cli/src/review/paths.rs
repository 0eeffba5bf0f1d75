//! The paths that `diff` and `apply` take. A user may paste one as `diff` has printed it, in quotes.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use lightfoot_sandbox::{Error, Project};

use super::set::with_advice;

/// Decodes a name in double quotes with C's escapes. `None` if `text` is not one.
fn unquoted(text: &[u8]) -> Option<Vec<u8>> {
    let (mut rest, mut name) = (text.strip_prefix(b"\"")?.strip_suffix(b"\"")?, Vec::new());
    while !rest.is_empty() {
        let (byte, len) = match *rest {
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', byte @ (b'"' | b'\\'), ..] => (byte, 2),
            [b'\\', ..] => (u8::from_str_radix(str::from_utf8(rest.get(1..4)?).ok()?, 8).ok()?, 4),
            _ => (rest[0], 1),
        };
        name.push(byte);
        rest = &rest[len..];
    }
    Some(name)
}

/// The path that an argument stands for. In a subdirectory of a project, one that starts with `.` or `..` starts there.
/// Any other starts at the root, as `diff` prints them.
pub fn parse(typed: impl AsRef<Path>) -> PathBuf {
    let typed = typed.as_ref();
    let path: PathBuf = unquoted(typed.as_os_str().as_bytes())
        .map_or(typed.into(), |name| OsString::from_vec(name).into());
    let is_below_root =
        |cwd: &PathBuf| Project::find(cwd).is_some_and(|project| project.root() != cwd);
    let cwd = (path.starts_with(".") || path.starts_with("..")).then(std::env::current_dir);
    let Some(mut whole) = cwd.and_then(Result::ok).filter(is_below_root) else { return path };
    for part in path.components().filter(|part| *part != Component::CurDir) {
        if part == Component::ParentDir {
            whole.pop();
        } else {
            whole.push(part)
        }
    }
    whole
}

/// As [`with_advice`]. An error about one of the `typed` paths names it as the user typed it.
pub fn explain(error: Error, typed: &[PathBuf]) -> anyhow::Error {
    let path = error.path();
    match path.zip(typed.iter().find(|typed| Some(&*parse(typed)) == path)) {
        Some((path, typed)) => {
            anyhow::anyhow!(error.to_string().replacen(
                &format!("{path:?}"),
                &format!("{typed:?}"),
                1
            ))
        }
        None => with_advice(error),
    }
}
