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

/// The directory at or above some other that a `.lightfoot.toml` marks.
#[derive(Clone, Debug)]
pub struct Project {
    /// Each directory that has such a file, the nearest first.
    dirs: Vec<PathBuf>,
    root: PathBuf,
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
    ///
    /// If there are several, the root is the outermost, since a file in a subdirectory would otherwise narrow what is
    /// guarded. A nearer one counts if it is trusted, or the outer is in the home directory itself.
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
        let (state, home) = (StateDir::from_environment(), std::env::home_dir());
        let is_trusted = |dir: &&PathBuf| {
            read(&dir.join(NAME))
                .is_ok_and(|file| state.as_ref().is_some_and(|state| state.trusts(dir, &file.1)))
        };
        let outermost = || dirs.iter().rfind(|dir| Some(*dir) != home.as_ref()).or(dirs.first());
        let root =
            dirs.iter().filter(|_| dirs.len() > 1).find(is_trusted).or_else(outermost)?.clone();
        Some(Project { dirs, root, state })
    }

    /// The directory to guard.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The options that the file gives, and a warning if some are ignored. Whatever any of the files tightens stays so.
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
                        && !line.starts_with(['~', '*']);
                    let from_dir = is_anchored.then(|| dir.join(line.trim_start_matches('/')));
                    let as_given =
                        (!is_anchored || line.starts_with('/')).then(|| PathBuf::from(line));
                    options = from_dir.into_iter().chain(as_given).fold(options, RunOptions::hide);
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
                } else if dir.starts_with(self.root())
                    && (keep.is_some()
                        || shows.len() + settings.write.len() + settings.show.len() > 0)
                {
                    warning = Some(Warning::Untrusted { path: file });
                }
            }
            Ok((options, warning))
        })
    }

    /// Lets the nearest file loosen the protection, until it is next changed. Returns its path.
    ///
    /// # Errors
    /// Those of [`Project::options`], and [`ErrorKind::NoStateDirectory`].
    pub fn trust(&self) -> Result<PathBuf> {
        public(|| {
            let file = self.dirs[0].join(NAME);
            let no_state = || {
                anyhow!(Error::new(
                    ErrorKind::NoStateDirectory,
                    "there is no home directory; set XDG_STATE_HOME"
                ))
            };
            self.state.as_ref().ok_or_else(no_state)?.trust(&self.dirs[0], &read(&file)?.1)?;
            Ok(file)
        })
    }
}
