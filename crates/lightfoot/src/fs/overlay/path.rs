//! Paths within an overlay or its lower tree: names joined by `/`. The root's path is empty.

use std::path::PathBuf;

use crate::types::{Errno, Error, PATH_MAX, Result, os_string};

pub(super) fn join(dir: &[u8], name: &[u8]) -> Vec<u8> {
    if dir.is_empty() { name.to_vec() } else { [dir, b"/", name].concat() }
}

pub(super) fn names(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|name| !name.is_empty())
}

/// The last name of `path`, or `.` for the root.
pub(super) fn last_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').find(|name| !name.is_empty()).unwrap_or(b".")
}

/// `path` without empty names and `.`, and so without a leading or trailing slash.
pub(super) fn tidied(path: &[u8]) -> Vec<u8> {
    let names = path.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b"."));
    names.collect::<Vec<_>>().join(&b'/')
}

/// The paths of the directories above `path`, nearest first, without the root's.
pub(super) fn ancestors(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    (0..path.len()).rev().filter(|&at| path[at] == b'/').map(|at| &path[..at])
}

pub(super) fn parent(path: &[u8]) -> &[u8] {
    ancestors(path).next().unwrap_or_default()
}

pub(super) fn is_within(path: &[u8], dir: &[u8]) -> bool {
    dir.is_empty() || matches!(path.strip_prefix(dir), Some([] | [b'/', ..]))
}

/// `path` as the user sees it: the root is `.`.
pub(super) fn to_path(path: &[u8]) -> PathBuf {
    os_string(if path.is_empty() { b".".to_vec() } else { path.to_vec() }).into()
}

/// Puts `what` and the path before the reason of `error`.
pub(super) fn error_at(what: &str, path: &[u8], error: Error) -> Error {
    let cause = error.reason().map(|reason| format!(": {reason}")).unwrap_or_default();
    Error::with_reason(error.errno(), format!("{what} {:?}{cause}", to_path(path)))
}

/// A path that is built from its last name to its first.
#[derive(Default)]
pub(crate) struct ReversePath(Vec<u8>);

impl ReversePath {
    /// Fails with ENAMETOOLONG if the path becomes longer than a path can be.
    pub(super) fn prepend(&mut self, name: &[u8]) -> Result<(), Errno> {
        self.0.extend(name.iter().rev().chain(b"/"));
        if self.0.len() > PATH_MAX { Err(Errno::ENAMETOOLONG) } else { Ok(()) }
    }

    pub(super) fn finish(mut self) -> Vec<u8> {
        self.0.pop();
        self.0.reverse();
        self.0
    }
}
