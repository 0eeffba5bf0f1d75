//! What the caller asks of a session, and the restrictions that this comes to.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::hide::{self, Outside};
use super::protect;
use crate::error::ensure_input;
use crate::quote::quoted;
use crate::warning::Warning;

/// What [`RunOptions::show`] takes for all abstract sockets, since that is how their names are printed.
const ABSTRACT: &str = "@";

/// What the commands of a session can see and do.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RunOptions {
    hide: Vec<OsString>,
    max_bytes: Option<u64>,
    pub(super) descriptors: Option<usize>,
    protect: bool,
    no_network: bool,
    write: Vec<PathBuf>,
    show: Vec<PathBuf>,
    pub(super) keep: Option<Duration>,
}

impl RunOptions {
    /// Only the tree is guarded, nothing more is hidden, and only the disk limits the size of the changes.
    pub fn new() -> RunOptions {
        RunOptions::default()
    }

    /// Hides a part of the tree: commands neither see it nor can create it. It can be repeated.
    ///
    /// `pattern` is a line of a `.gitignore` file, or a path. A path is absolute, or starts with `~`,
    /// or with `./` or `../` from the tree's root. One outside the tree is hidden in a protected session, and otherwise
    /// gives [`Warning::NotHidden`]. A set keeps hiding a part of the tree for as long as it has changes.
    pub fn hide(mut self, pattern: impl Into<OsString>) -> RunOptions {
        self.hide.push(pattern.into());
        self
    }

    /// Limits the space that the changes to the tree take during this session, and apart from those the changes to
    /// each other [area](crate::Area). Writes beyond that are ENOSPC. The history does not count.
    pub fn max_bytes(self, bytes: u64) -> RunOptions {
        RunOptions { max_bytes: Some(bytes), ..self }
    }

    /// How many of the serving process's descriptors may be spent on keeping files open that the
    /// commands have read. Such a file stays readable if the user replaces it. The default is a
    /// quarter of the soft `RLIMIT_NOFILE`, and 65,536 at most.
    pub fn descriptor_budget(self, descriptors: usize) -> RunOptions {
        RunOptions { descriptors: Some(descriptors), ..self }
    }

    /// Guards the whole machine. Changes to the home directory are held back too, `/tmp` is private, and all else is
    /// read-only. Credentials, other programs' sockets and the sets of changes are hidden. `docs/protect.md` says what
    /// this does not stop.
    pub fn protect(self, protect: bool) -> RunOptions {
        RunOptions { protect, ..self }
    }

    /// Leaves the commands only a loopback interface of their own. It implies [`RunOptions::protect`].
    pub fn no_network(self, no_network: bool) -> RunOptions {
        RunOptions { no_network, ..self }
    }

    /// Lets the commands really change this file or directory, which must exist. It implies [`RunOptions::protect`],
    /// and can be repeated. A path may start with `~`, and a relative one starts at the tree's root.
    pub fn write(mut self, path: impl Into<PathBuf>) -> RunOptions {
        self.write.push(path.into());
        self
    }

    /// Shows a credential, socket, device or other path that protection hides, or with `@` the machine's abstract
    /// sockets. Otherwise it is as [`RunOptions::write`].
    pub fn show(mut self, path: impl Into<PathBuf>) -> RunOptions {
        self.show.push(path.into());
        self
    }

    /// Leaves the server up for this long after the last session has ended, so that the next one starts warm. The
    /// processes that commands have left behind go on meanwhile. A server also ends with its process.
    pub fn keep(self, time: Duration) -> RunOptions {
        RunOptions { keep: Some(time), ..self }
    }
}

/// A server's sessions all have the same. Paths are absolute, and have no symlinks before their last names.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Restrictions {
    /// `.gitignore` lines for the tree.
    pub patterns: Vec<OsString>,
    pub max_bytes: Option<u64>,
    pub protect: bool,
    pub no_network: bool,
    pub hide: Vec<OsString>,
    pub write: Vec<OsString>,
    pub show: Vec<OsString>,
    pub shows_abstract: bool,
    /// The credentials that variables name, which may be others for each session.
    pub named_secrets: Vec<OsString>,
}

impl Restrictions {
    pub fn new(
        tree: &Path,
        options: &RunOptions,
        warnings: &mut Vec<Warning>,
    ) -> Result<Restrictions> {
        let RunOptions { max_bytes, no_network, .. } = *options;
        let protect = options.protect || no_network || options.write.len() + options.show.len() > 0;
        let (patterns, outside) = hide::patterns(tree, &options.hide);
        let (mut hide, mut write) = (Vec::new(), Vec::new());
        for Outside { given, path, is_in_tree_too } in outside {
            if protect && (!is_in_tree_too || path.exists()) {
                hide.push(path.into());
            } else if !is_in_tree_too {
                warnings.push(Warning::NotHidden { path: given });
            }
        }
        for given in &options.write {
            let path = hide::absolute(tree, given).canonicalize();
            ensure_input!(
                path.is_ok(),
                "{given:?} cannot be opened for writing, as it does not exist; make it first"
            );
            let path = path?;
            ensure_input!(
                path != tree && path.parent().is_some(),
                "opening {given:?} for writing would leave nothing guarded"
            );
            write.push(path.into());
        }
        let paths = options.show.iter().filter(|path| *path != ABSTRACT);
        let show = paths.map(|path| hide::absolute(tree, path).into()).collect();
        let named_secrets =
            protect.then(protect::named_secrets).into_iter().flatten().map(Into::into).collect();
        let shows_abstract = options.show.iter().any(|path| path == ABSTRACT);
        Ok(Restrictions {
            patterns,
            max_bytes,
            protect,
            no_network,
            hide,
            write,
            show,
            shows_abstract,
            named_secrets,
        })
    }

    /// Why a session that asks for `self` cannot have `served` instead. It can have more, but not less; and if it is
    /// protected, no exception that it has not asked for.
    pub fn mismatch(&self, served: &Restrictions) -> Option<String> {
        let lacking = |all: &[OsString], some: &[OsString]| {
            some.iter().find(|one| !all.contains(one)).map(|one| quoted(one.as_bytes()))
        };
        let differs = |verb, own: &[OsString], other: &[OsString]| {
            let unasked = lacking(own, other)
                .filter(|_| self.protect)
                .map(|path| format!("may {verb} {path}"));
            lacking(other, own).map(|path| format!("may not {verb} {path}")).or(unasked)
        };
        let flags = [
            (self.protect && !served.protect, "is not protected"),
            (self.no_network && !served.no_network, "has the network"),
            (
                self.max_bytes.is_some() && self.max_bytes != served.max_bytes,
                "has another limit of size",
            ),
            (
                self.protect && self.shows_abstract != served.shows_abstract,
                "differs about abstract sockets",
            ),
        ];
        // The last line that matches decides.
        let exceptions = Vec::from_iter(
            served.patterns.iter().filter(|line| line.as_bytes().starts_with(b"!")).cloned(),
        );
        let exception = || {
            lacking(&self.patterns, &exceptions)
                .filter(|_| !served.patterns.ends_with(&self.patterns))
        };
        let shown = || {
            lacking(&served.patterns, &self.patterns).or_else(|| lacking(&served.hide, &self.hide))
        };
        (flags.iter().find(|flag| flag.0).map(|flag| flag.1.to_owned()))
            .or_else(|| {
                lacking(&served.named_secrets, &self.named_secrets)
                    .map(|path| format!("does not hide {path}"))
            })
            .or_else(|| exception().map(|line| format!("has the pattern {line}")))
            .or_else(|| shown().map(|path| format!("does not hide {path}")))
            .or_else(|| differs("write", &self.write, &served.write))
            .or_else(|| differs("see", &self.show, &served.show))
    }
}
