//! The changes to refs and stashes that an apply would make, in the form that a review shows.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::repository::{STASH, SYMBOLIC, Stash};
use super::updates::{RepositoryUpdate, Updates};
use crate::quote::quoted;

/// How many digits of an object id a summary shows.
const SHORT_ID: usize = 7;

/// A ref or a stash that an apply would make, move or delete.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RefChange {
    /// The repository's git directory, from the tree's root.
    pub git_dir: PathBuf,
    /// The path that the ref would have as a loose file, such as `.git/refs/heads/main`.
    pub path: PathBuf,
    /// The real value: an object id, or the name that a symbolic ref points to. `None` if the ref is new.
    pub from: Option<String>,
    /// The value after the apply. `None` if the ref is deleted.
    pub to: Option<String>,
    /// The message, if this is a stash.
    pub message: Option<String>,
}

impl RefChange {
    /// The code for the ref's line in a summary.
    pub(crate) fn code(&self) -> &'static str {
        match (&self.from, &self.to) {
            (None, _) => "A",
            (_, None) => "D",
            _ => "M",
        }
    }

    /// The old and new values, shortened, and a stash's message.
    pub(crate) fn values(&self) -> String {
        let short = |value: &String| match value.strip_prefix("refs/") {
            Some(name) => quoted(name.trim_start_matches("heads/").as_bytes()),
            None => quoted(value.get(..SHORT_ID).unwrap_or(value).as_bytes()),
        };
        let values: Vec<_> = self.from.iter().chain(&self.to).map(short).collect();
        let message =
            self.message.as_ref().map(|message| format!(", {}", quoted(message.as_bytes())));
        values.join(" -> ") + &message.unwrap_or_default()
    }
}

impl Updates {
    pub fn ref_changes(&self) -> Vec<RefChange> {
        self.repositories.iter().flat_map(RepositoryUpdate::ref_changes).collect()
    }
}

impl RepositoryUpdate {
    fn ref_changes(&self) -> Vec<RefChange> {
        let change = |name: &[u8], from, to, message| {
            let path = self.dir().join(OsStr::from_bytes(name));
            RefChange { git_dir: self.dir().to_owned(), path, from, to, message }
        };
        let text = |value: &Option<Vec<u8>>| {
            let value = value.as_deref()?;
            Some(String::from_utf8_lossy(value.strip_prefix(SYMBOLIC).unwrap_or(value)).into())
        };
        let mut all: Vec<_> = self
            .refs
            .iter()
            .map(|one| change(&one.name, text(&one.from), text(&one.to), None))
            .collect();
        if let Some([before, after]) = &self.stashes {
            for Stash { id, message } in before.iter().filter(|stash| !after.contains(stash)) {
                all.push(change(STASH, Some(id.clone()), None, Some(message.clone())));
            }
            for Stash { id, message } in after.iter().filter(|stash| !before.contains(stash)) {
                all.push(change(STASH, None, Some(id.clone()), Some(message.clone())));
            }
        }
        all
    }
}
