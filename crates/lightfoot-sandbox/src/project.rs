//! `.lightfoot.toml`, which marks a project's root and holds its defaults.
//!
//! The file may have come with a clone, so by itself it can only tighten the protection. The settings that loosen it
//! count once the user has trusted the file's very bytes, which the state directory records.

use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::error::{Error, ErrorKind, Result, ensure_input, public};
use crate::quote::printable;
use crate::run::RunOptions;
use crate::state::StateDir;
use crate::warning::Warning;

const NAME: &str = ".lightfoot.toml";
const MAX_LEN: u64 = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Settings {
    protect: bool,
    no_network: bool,
    hide: Vec<String>,
    write: Vec<PathBuf>,
    show: Vec<PathBuf>,
    keep: Option<String>,
}

/// The nearest directory at or above some other that has a `.lightfoot.toml`.
#[derive(Clone, Debug)]
pub struct Project {
    /// That directory, and then each above it that has such a file too.
    dirs: Vec<PathBuf>,
    state: Option<StateDir>,
}

fn read(file: &Path) -> anyhow::Result<(Settings, String)> {
    let mut text = String::new();
    let read =
        fs::File::open(file).and_then(|file| file.take(MAX_LEN + 1).read_to_string(&mut text));
    ensure_input!(
        read.with_context(|| format!("cannot read {file:?}"))? as u64 <= MAX_LEN,
        "{file:?} has over 1 MiB"
    );
    let settings = toml::from_str(&text).map_err(|error| {
        let line = error.span().map_or(0, |span| {
            text.as_bytes()[..span.start].iter().filter(|&&byte| byte == b'\n').count()
        });
        Error::new(
            ErrorKind::InvalidInput,
            format_args!("{file:?}, line {}: {}", line + 1, printable(error.message())),
        )
    })?;
    Ok((settings, format!("{:x}", Sha256::digest(&text))))
}

impl Project {
    /// Looks for the file in `dir`, which is absolute, and above it. One that belongs to somebody other than this user,
    /// root or the owner of `dir` is passed over, since anybody can put one in `/tmp`.
    pub fn find(dir: impl AsRef<Path>) -> Option<Project> {
        let dir = dir.as_ref();
        let owners = [
            Some(0),
            Some(rustix::process::geteuid().as_raw()),
            dir.metadata().ok().map(|dir| dir.uid()),
        ];
        let has_file = |dir: &&Path| {
            let file = dir.join(NAME);
            file.symlink_metadata().is_ok_and(|found| owners.contains(&Some(found.uid())))
                && file.is_file()
        };
        let dirs = Vec::from_iter(
            dir.ancestors()
                .filter(|dir| dir.parent().is_some())
                .filter(has_file)
                .map(Path::to_owned),
        );
        (!dirs.is_empty()).then(|| Project { dirs, state: StateDir::from_environment() })
    }

    /// The directory to guard.
    pub fn root(&self) -> &Path {
        &self.dirs[0]
    }

    /// The options that the file gives, and a warning if some are ignored. Whatever a file further up tightens stays so.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidInput`] if a file has a mistake, with its line.
    pub fn options(&self) -> Result<(RunOptions, Option<Warning>)> {
        public(|| {
            let (mut options, mut warning) = (RunOptions::new(), None);
            for dir in &self.dirs {
                let (file, is_root) = (dir.join(NAME), dir == self.root());
                let (settings, digest) = read(&file)?;
                let is_trusted =
                    is_root && self.state.as_ref().is_some_and(|state| state.trusts(dir, &digest));
                // A value may hold several lines, and a line that starts with `!` shows what others hide.
                let (shows, hides): (Vec<_>, Vec<_>) = settings
                    .hide
                    .iter()
                    .flat_map(|lines| lines.lines())
                    .map(|line| line.trim_start_matches('\u{feff}'))
                    .partition(|line| line.starts_with('!'));
                for line in hides.iter().chain(shows.iter().filter(|_| is_trusted)) {
                    let is_anchored = !is_root
                        && line.trim_end_matches('/').contains('/')
                        && !line.starts_with(['/', '~', '*']);
                    options = options.hide(if is_anchored { dir.join(line) } else { line.into() });
                }
                options = if settings.protect { options.protect(true) } else { options };
                options = if settings.no_network { options.no_network(true) } else { options };
                let keep = settings.keep.as_deref().map(humantime::parse_duration).transpose();
                let keep = keep.map_err(|error| {
                    Error::new(
                        ErrorKind::InvalidInput,
                        format_args!("{file:?}, keep: {}", printable(&error.to_string())),
                    )
                })?;
                if is_trusted {
                    options = settings.write.iter().fold(options, RunOptions::write);
                    options = settings.show.iter().fold(options, RunOptions::show);
                    options = keep.into_iter().fold(options, RunOptions::keep);
                } else if is_root
                    && (keep.is_some()
                        || shows.len() + settings.write.len() + settings.show.len() > 0)
                {
                    warning = Some(Warning::Untrusted { path: file });
                }
            }
            Ok((options, warning))
        })
    }

    /// Lets the file loosen the protection, until it is next changed.
    ///
    /// # Errors
    /// Those of [`Project::options`], and [`ErrorKind::NoStateDirectory`].
    pub fn trust(&self) -> Result<()> {
        public(|| {
            let no_state = || {
                anyhow!(Error::new(
                    ErrorKind::NoStateDirectory,
                    "there is no home directory; set XDG_STATE_HOME"
                ))
            };
            self.state
                .as_ref()
                .ok_or_else(no_state)?
                .trust(self.root(), &read(&self.root().join(NAME))?.1)
        })
    }
}
