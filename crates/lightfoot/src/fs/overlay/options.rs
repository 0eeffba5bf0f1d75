//! Starting an overlay.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
#[cfg(target_os = "linux")]
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::patterns::Patterns;
#[cfg(target_os = "linux")]
use super::review::Applier;
#[cfg(target_os = "linux")]
use super::store::UpperDir;
use super::store::{Limits, Settings, State, Store};
use super::view::{Lower, MergedFs, Overlay};
use crate::api::{Task, ToLocation};
use crate::backend::Backend;
use crate::types::{AsBytes, Clock, Errno, Error, Result, Seeds, scramble};

/// How to start an [`Overlay`]. Starting one reads nothing of the lower tree.
#[derive(Clone, Default)]
pub struct Options {
    patterns: Vec<Vec<u8>>,
    limits: Limits,
    clock: Option<Arc<dyn Clock>>,
    seeds: Seeds,
    #[cfg(target_os = "linux")]
    watch: bool,
    #[cfg(target_os = "linux")]
    upper: Option<PathBuf>,
    #[cfg(target_os = "linux")]
    skips_final_sync: bool,
}

impl Options {
    /// With nothing hidden, and changes in memory, of which they may take half as a tmpfs may.
    pub fn new() -> Options {
        Options::default()
    }

    /// Hides what `patterns` match: one or more lines of a `.gitignore` file at the lower tree's
    /// root. Hidden paths are absent, creating one is EACCES, and applying never touches one.
    pub fn hide(mut self, patterns: impl AsBytes) -> Options {
        self.patterns.push(patterns.as_path_bytes().to_vec());
        self
    }

    /// Limits the space that changes take; beyond that, calls fail with ENOSPC. Data counts in
    /// pages of 4 KiB, and each changed file and name as some hundred bytes. Removing always works.
    /// The first write to a lower file copies all of its data.
    pub fn max_bytes(self, bytes: u64) -> Options {
        Options { limits: Limits { bytes: Some(bytes), ..self.limits }, ..self }
    }

    /// Limits the number of files and directories that are made.
    pub fn max_inodes(self, inodes: u64) -> Options {
        Options { limits: Limits { inodes: Some(inodes), ..self.limits }, ..self }
    }

    /// Takes the times of changes from `clock`. With [`Options::upper`], writes get the host's.
    pub fn clock(self, clock: impl Clock) -> Options {
        Options { clock: Some(Arc::new(clock)), ..self }
    }

    /// Makes the inode numbers and times of changes the same on every run, as [`Tmpfs::seed`](crate::Tmpfs::seed) does.
    /// A fork has its fixture's seed unless it is given one. With [`Options::upper`], writes get the host's
    /// times, and changes that are resumed keep their numbers.
    pub fn seed(self, seed: u64) -> Options {
        Options { seeds: Seeds { numbers: Some(seed), ..self.seeds }, ..self }
    }

    /// Lists each directory in an order that `seed` picks. A fork has its fixture's seed unless it is given one.
    pub fn shuffle(self, seed: u64) -> Options {
        Options { seeds: Seeds { listings: Some(seed), ..self.seeds }, ..self }
    }

    /// Over all of a filesystem that nothing else has mounted.
    ///
    /// # Errors
    /// EINVAL if `lower` is a stack of [`Overlay::MAX_DEPTH`] overlays already. Those of [`Options::upper`].
    pub fn over(self, lower: impl Backend) -> Result<Overlay> {
        self.start(Lower::of(lower), None)
    }

    /// Over a directory that others may change, reached with the rights of `task`. It is one
    /// filesystem: what is mounted below it is hidden.
    ///
    /// # Errors
    /// Those of looking `dir` up, and of [`Options::upper`]. ENOTDIR if it is no directory. EINVAL if it is
    /// in a stack of [`Overlay::MAX_DEPTH`] overlays already.
    pub fn over_dir(self, task: &Task, dir: impl ToLocation) -> Result<Overlay> {
        let root = Some(task.handle(dir)?).filter(|root| root.file_type().is_dir());
        self.start(Lower::shared(task, root.ok_or(Errno::ENOTDIR)?), None)
    }

    fn start(mut self, lower: Lower, host_path: Option<Vec<u8>>) -> Result<Overlay> {
        lower.check_depth()?;
        if self.seeds.numbers.is_some() {
            self.clock.get_or_insert_with(|| Arc::new(Seeds::clock()));
        }
        let settings = Settings {
            lower: host_path.unwrap_or_default(),
            patterns: self.patterns.clone(),
            root: lower.root().last_attributes().ino,
            // Overlays in one stack need different tags, even if they have the same seed.
            tag: self.seeds.numbers.map_or_else(
                || RandomState::new().hash_one(0),
                |seed| scramble(scramble(seed) ^ lower.root().overlay_depth() as u64),
            ),
        };
        let fresh = State::new(settings, lower.root().last_attributes(), lower.is_frozen());
        #[cfg(target_os = "linux")]
        if let Some(upper) = &self.upper {
            let (directory, state) = UpperDir::resume(upper, fresh)?;
            return self.in_directory(lower, directory, state);
        }
        let new_store = if lower.is_frozen() { Store::of_fork } else { Store::in_memory };
        let store = new_store(fresh, self.limits, self.clock.clone());
        let hidden = Patterns::new(&self.patterns).for_names(lower.naming());
        Ok(Overlay::new(lower, hidden, store, self.clock, self.seeds))
    }

    pub(super) fn over_frozen(
        self,
        lower: &Lower,
        clock: Option<Arc<dyn Clock>>,
    ) -> Result<Overlay> {
        let seeds = self.seeds.or(lower.root().seeds());
        Options { clock: self.clock.or(clock), seeds, ..self }.start(lower.clone(), None)
    }

    /// Starts a fork that has the changes of `fork`.
    pub(super) fn over_copy(self, fork: &MergedFs) -> Result<Overlay> {
        let is_refused = !self.patterns.is_empty() || self.seeds.numbers.is_some();
        #[cfg(target_os = "linux")]
        let is_refused = is_refused || self.upper.is_some();
        if is_refused {
            let reason = "a snapshot keeps its hidden paths and its seed, and stays in memory";
            return Err(Error::with_reason(Errno::EINVAL, reason));
        }
        fork.copy(self.limits, self.clock, self.seeds)
    }
}

#[cfg(target_os = "linux")]
impl Options {
    /// Keeps the changes in a directory of the host, with no limit unless one is set. It is made if
    /// need be; if it has changes, they and its hidden paths are resumed. If it lies in the lower
    /// tree of [`Options::over_host`], it is hidden.
    ///
    /// Starting then fails with EBUSY if the directory is in use, or an apply was interrupted; with
    /// EINVAL if it holds something else, belongs to another lower tree, or has moved something to
    /// or from a path that is only now to be hidden; and with EUCLEAN if it is damaged.
    pub fn upper(self, dir: impl AsRef<Path>) -> Options {
        Options { upper: Some(dir.as_ref().to_owned()), ..self }
    }

    /// Whether unmounting waits until the data of every file in [`Options::upper`] is on storage, as it does by default.
    /// If not, a power cut loses what the program has not synced, as it would on any filesystem.
    pub fn sync_on_unmount(self, syncs: bool) -> Options {
        Options { skips_final_sync: !syncs, ..self }
    }

    /// Over a directory of the host. Unlike [`Options::over`] with a [`Host`](crate::Host), this
    /// lets [`ChangeSet::open`](super::ChangeSet::open) find that tree again.
    ///
    /// # Errors
    /// Those of [`Host::open`](crate::Host::open) and of [`Options::upper`].
    pub fn over_host(self, dir: impl AsRef<Path>) -> Result<Overlay> {
        let (mut host, changed) =
            (crate::Host::open(&dir)?, crate::backend::Invalidator::default());
        if self.watch {
            host = host.watch_for(changed.clone());
        }
        let path = dir.as_ref().canonicalize()?.into_os_string().into_encoded_bytes();
        let overlay = self.start(Lower::host(host)?, Some(path))?;
        overlay.fs().follow_reports(&changed);
        Ok(overlay)
    }

    /// Has [`Options::over_host`] trust what it has seen until inotify reports a change, rather than
    /// for a second. That takes a thread, and a watch for each directory that is looked at.
    ///
    /// It keeps to a second on a network or FUSE filesystem, for a file with several names, and once
    /// it has half of the watches that the user may have.
    pub fn watch(self, watch: bool) -> Options {
        Options { watch, ..self }
    }

    pub(super) fn in_directory(
        self,
        lower: Lower,
        mut directory: UpperDir,
        state: State,
    ) -> Result<Overlay> {
        directory.skips_final_sync = self.skips_final_sync;
        let mut hidden = Patterns::new(&state.settings().patterns).for_names(lower.naming());
        hidden.add_path(directory.path_within(&state.settings().lower));
        let store = Store::in_directory(directory, state, self.limits)?;
        let overlay = Overlay::new(lower, hidden, store, self.clock, self.seeds);
        if overlay.fs().store().is_writable() {
            Applier::run(overlay.fs(), true, |applier| {
                applier.clean_up();
                Ok(())
            })?;
        }
        Ok(overlay)
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options").field("limits", &self.limits).finish_non_exhaustive()
    }
}
