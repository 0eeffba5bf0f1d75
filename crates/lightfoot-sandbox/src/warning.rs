//! Things that a user should be told, but that stop nothing. The crate never prints them.

use std::ffi::OsString;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::quote::{self, quoted_path};

/// Something that the user should know. [`Display`](fmt::Display) gives one line for a person.
///
/// Paths start at the tree's root, unless they are absolute.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Warning {
    /// The changes were made to another directory that had the tree's path, and that directory
    /// could not be found.
    #[non_exhaustive]
    OtherDirectory {},
    /// This path was to be hidden, but lies outside the tree.
    #[non_exhaustive]
    NotHidden {
        /// The path as the caller gave it.
        path: PathBuf,
    },
    /// These files are hidden, but git tracks them, so it can still print their contents.
    #[non_exhaustive]
    HiddenButTracked {
        /// At least one file.
        paths: Vec<PathBuf>,
    },
    /// The tree's last session hid these patterns, and this session does not.
    #[non_exhaustive]
    NoLongerHidden {
        /// Lines of a `.gitignore` file.
        patterns: Vec<OsString>,
    },
    /// The tree is a subdirectory of a checkout, and the session is not protected. So git's writes are not held back.
    #[non_exhaustive]
    GitDirectoryOutside {
        /// The git directory.
        path: PathBuf,
    },
    /// This `.lightfoot.toml` would loosen the protection, and has not been [trusted](crate::Project::trust).
    #[non_exhaustive]
    Untrusted {
        /// The file.
        path: PathBuf,
    },
    /// The session has joined a server that is protected, or has no network, although it has not asked for that.
    #[non_exhaustive]
    Tighter {
        /// Whether it has no network.
        no_network: bool,
    },
    /// The set has changes to the home directory, and this session does not show them.
    #[non_exhaustive]
    NoLongerProtected {},
    /// The user edited this file after the command first read it, and the command has rewritten it.
    #[non_exhaustive]
    EditOverwritten {
        /// The file.
        path: PathBuf,
    },
    /// The changes remove or replace this git directory. Only a forced apply does that.
    #[non_exhaustive]
    RepositoryRemoved {
        /// The git directory.
        path: PathBuf,
    },
    /// Both sides have moved a ref.
    #[non_exhaustive]
    RefDiverged {
        /// Which value is kept, and how to merge the other.
        message: String,
    },
    /// Some refs or an index cannot be followed or merged.
    #[non_exhaustive]
    Git {
        /// What happens instead.
        message: String,
    },
    /// A step has failed, and the call has gone on without it.
    #[non_exhaustive]
    StepFailed {
        /// That step's error.
        message: String,
    },
}

impl Warning {
    pub(crate) fn step_failed(error: &anyhow::Error) -> Warning {
        Warning::StepFailed { message: format!("{error:#}") }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Warning::OtherDirectory {} => f.write_str(
                "these changes were made to another directory that had this path; if that has been \
                 moved, run lightfoot there first",
            ),
            Warning::NotHidden { path } => {
                write!(f, "{} lies outside this directory, so it is not hidden", quoted_path(path))
            }
            Warning::HiddenButTracked { paths } => {
                let first = paths.first().map(|path| quoted_path(path)).unwrap_or_default();
                match paths.len() {
                    0 | 1 => write!(f, "{first} is")?,
                    count => write!(f, "{first} and {} more are", count - 1)?,
                }
                f.write_str(
                    " hidden but tracked by git, which will show a deletion and can still print the \
                     contents",
                )
            }
            Warning::NoLongerHidden { patterns } => {
                let patterns: Vec<_> =
                    patterns.iter().map(|pattern| quote::quoted(pattern.as_bytes())).collect();
                write!(f, "this run no longer hides what the last one did: {}", patterns.join(", "))
            }
            Warning::GitDirectoryOutside { path } => write!(
                f,
                "this is only a part of a checkout, so commits and git's other changes to {} are real",
                quoted_path(path)
            ),
            Warning::Tighter { no_network } => {
let network = if *no_network { " and has no network" } else { "" };
write!(f, "this run shares the server of an earlier one, so it is protected{network}")
}
Warning::Untrusted { path } => {
                write!(f, "{} is not trusted, so its write, show, keep and `!` settings are ignored", quoted_path(path))
            }
            Warning::NoLongerProtected {} => {
                f.write_str("this run is not protected, so it uses the real home directory, without the changes that earlier runs made to it")
            }
            Warning::EditOverwritten { path } => write!(
                f,
                "{} was edited after the program first read it, and the program has rewritten it",
                quoted_path(path)
            ),
            Warning::RepositoryRemoved { path } => {
                write!(f, "the repository {} is removed", quoted_path(path))
            }
            Warning::RefDiverged { message }
            | Warning::Git { message }
            | Warning::StepFailed { message } => f.write_str(message),
        }
    }
}
