//! The baseline: the refs, stashes and index that a set's commands started from. It is the base of
//! the three-way merge in `ref_merge`, and is kept in the set as `git-baseline.json`.
//!
//! The overlay's records of files cannot serve as that base. A packed ref can move with no change
//! to a file of its own, and the index file changes when it is refreshed, although nothing new is
//! staged.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use lightfoot::overlay::Change;
use serde::{Deserialize, Serialize};

use super::changes::{GitChanges, STASH_LOG};
use super::repository::{HEAD, Refs, Repository, Stash};

const NAME: &str = "git-baseline.json";
const FORMAT: u64 = 1;
/// A base that equals no real value, so the user counts as having changed it.
const UNKNOWN: &str = "unknown";

#[derive(Default, Serialize, Deserialize)]
pub struct Baseline {
    format: u64,
    /// The top repository's state, by [`key`]: each ref's [`escaped`] value, a digest of what the
    /// index stages, and the ids of the stashes.
    pub values: BTreeMap<String, String>,
    /// A ctime from just before the set's first change. For any other repository, a ref counts as
    /// moved by the user if its file is newer than this.
    #[serde(default)]
    since: Option<(i64, i64)>,
}

/// The key in [`Baseline::values`] of a ref or file: its path from the tree's root.
pub fn key(repository: &Repository, name: impl AsRef<[u8]>) -> String {
    escaped(repository.dir.join(OsStr::from_bytes(name.as_ref())).as_os_str().as_bytes())
}

/// Makes any bytes fit for JSON, with backslash escapes.
pub fn escaped(value: &[u8]) -> String {
    value.escape_ascii().to_string()
}

fn ctime(path: &Path) -> Option<(i64, i64)> {
    path.metadata().ok().map(|file| (file.ctime(), file.ctime_nsec()))
}

pub fn stash_ids(stashes: &[Stash]) -> String {
    stashes.iter().map(|stash| &*stash.id).collect::<Vec<_>>().join(" ")
}

impl Baseline {
    /// The baseline is empty if the set has none, as when an overlay was used without a session.
    pub fn load(upper: &Path) -> Result<Baseline> {
        let mut baseline = match fs::read(upper.join(NAME)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Baseline::default(),
            text => {
                let parsed = serde_json::from_slice(&text?)
                    .ok()
                    .filter(|all: &Baseline| all.format == FORMAT);
                parsed.with_context(|| {
                    format!("{:?} is damaged, or needs a later lightfoot", upper.join(NAME))
                })?
            }
        };
        // The set's `format` file is written once, when the set is made, so its mtime can stand in
        // for `since`.
        let made =
            || upper.join("format").metadata().ok().map(|file| (file.mtime(), file.mtime_nsec()));
        (baseline.format, baseline.since) = (FORMAT, baseline.since.or_else(made));
        Ok(baseline)
    }

    pub fn save(&self, upper: &Path) -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(upper)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.as_file().sync_data()?;
        file.persist(upper.join(NAME))?;
        Ok(())
    }

    /// Whether a real file has changed since the set of changes began.
    pub fn is_newer(&self, file: &Path) -> bool {
        ctime(file) >= self.since
    }

    /// Whether the baseline has this repository's values.
    pub fn covers(&self, repository: &Repository) -> bool {
        self.values.contains_key(&key(repository, HEAD))
    }

    /// The names of the refs that the repository had, except for names that needed escaping.
    pub fn names(&self, repository: &Repository) -> impl Iterator<Item = Vec<u8>> {
        let top = key(repository, "");
        let names = self.values.keys().filter_map(move |key| key.strip_prefix(&top));
        names.filter(|name| name.starts_with("refs/") && !name.contains('\\')).map(Into::into)
    }

    /// The [`escaped`] value that the ref `name` had when the set began. It is `Some(None)` if the
    /// ref did not exist, and `None` if that cannot be told. `real` is the real refs as they are
    /// now.
    pub fn base(
        &self,
        repository: &Repository,
        name: &[u8],
        real: &Refs,
    ) -> Option<Option<String>> {
        if self.covers(repository) {
            return Some(self.values.get(&key(repository, name)).cloned());
        }
        // Without recorded values, the real value is the base if the file that holds it has not
        // changed. A loose ref takes precedence over a packed one.
        let loose = repository.path(OsStr::from_bytes(name));
        let files = match loose.is_file() && !repository.has_reftable() {
            true => vec![loose],
            false => {
                vec![repository.path("packed-refs"), repository.path(super::reftable::TABLES_LIST)]
            }
        };
        files
            .iter()
            .all(|file| !self.is_newer(file))
            .then(|| real.get(name).map(|value| escaped(value)))
    }
}

/// Brings the baseline up to date at the start of a session. `changes` are the set's pending ones.
///
/// Whatever the earlier commands have left alone shows its real value in the overlay, so that value
/// becomes the base. Whatever they have changed keeps the base that it had.
pub fn update_baseline(tree: &Path, upper: &Path, changes: &[Change]) -> Result<()> {
    let mut former = Baseline::load(upper)?;
    if changes.is_empty() {
        // A new file's ctime comes from the same coarse clock as the times that it is compared with.
        former.since =
            Some(ctime(tempfile::NamedTempFile::new_in(upper)?.path()).unwrap_or_default());
    }
    let mut baseline = Baseline { values: BTreeMap::new(), ..former };
    let Some(repository) = Repository::top(tree) else { return baseline.save(upper) };
    let (real, changes) = (repository.refs()?, GitChanges::new(&repository, changes));
    let (values, key) = (&mut baseline.values, |name: &[u8]| key(&repository, name));
    let mut set = |name: &[u8], value: Option<String>| match value {
        Some(value) => values.insert(key(name), value),
        None => values.remove(&key(name)),
    };

    real.iter().for_each(|(name, value)| _ = set(name, Some(escaped(value))));
    for (name, theirs) in changes.refs(&real, former.names(&repository))? {
        if theirs.value.as_ref() != real.get(&name) && !theirs.is_based_on_real {
            set(&name, former.base(&repository, &name, &real).unwrap_or(Some(UNKNOWN.into())));
        }
    }
    let stashes = match changes.stashes()? {
        Some((_, false)) => former.values.get(&key(STASH_LOG.as_bytes())).cloned(),
        _ => Some(stash_ids(&repository.stashes(&real)?)),
    };
    set(STASH_LOG.as_bytes(), stashes);

    let real_index = fs::read(repository.path("index")).ok();
    let staged = real_index.map(|index| repository.staged(&index)).transpose()?;
    let their_index = changes.change("index").map(|_| changes.file("index")).transpose()?;
    let differs = their_index
        .is_some_and(|index| index.map(|index| repository.index_digest(&index).text) != staged);
    match differs {
        true if former.covers(&repository) => {
            set(b"index", former.values.get(&key(b"index")).cloned())
        }
        true => set(b"index", Some(UNKNOWN.into())),
        false => set(b"index", staged),
    };
    baseline.save(upper)
}

pub fn baseline_in(upper: &Path) -> PathBuf {
    upper.join(NAME)
}

/// Replaces `to`, unless there is no baseline at `from`. A baseline is never written in place, so a link will do.
pub fn copy_baseline(from: &Path, to: &Path) -> Result<()> {
    let Some(dir) = to.parent().filter(|_| from.exists()) else { return Ok(()) };
    let new = to.with_added_extension("new");
    let _ = fs::remove_file(&new);
    let copied = fs::create_dir_all(dir)
        .and_then(|()| fs::hard_link(from, &new).or_else(|_| fs::copy(from, &new).map(drop)))
        .and_then(|()| fs::rename(&new, to));
    // A rename leaves both names if they are one file's.
    let _ = fs::remove_file(&new);
    copied.with_context(|| format!("cannot write {to:?}"))
}
