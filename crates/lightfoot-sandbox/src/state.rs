//! The state directory, where sets of changes are kept unless the caller chooses another place.
//!
//! ```text
//! STATE/swept             an empty file, last written by the last sweep
//! STATE/HASH/             one tree's sets; HASH is the SHA-1 of the tree's path
//! STATE/HASH/@hidden      the patterns that the tree's last session hid
//! STATE/HASH/@trusted     the SHA-256 of the tree's `.lightfoot.toml`, once the user has trusted it
//! STATE/HASH/NAME/        a set: the overlay's upper directory. The unnamed one is `@default`
//! STATE/HASH/NAME/tree    the inode number and birth time of the tree
//! STATE/HASH/NAME/path    the tree's path, for listing the sets
//! STATE/HASH/NAME/idle    an empty file, present if the set has no changes left
//! ```
//!
//! An idle set is kept for a week, because it still has the history, and the record
//! of which files the commands have read.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};
use std::{env, fs};

use anyhow::Result;
use lightfoot::overlay::ChangeSet;

use crate::git;
use crate::history::{branch, record};
use crate::listing::entries;
use crate::parts::{Area, OUTSIDE};

const IDLE: &str = "idle";
const IDENTITY: &str = "tree";
const PATH: &str = "path";
/// No set's name can start with `@`, so these three never clash with one.
const HIDDEN: &str = "@hidden";
const TRUSTED: &str = "@trusted";
pub const UNNAMED: &str = "@default";
const SWEPT: &str = "swept";
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_IDLE: Duration = DAY.saturating_mul(7);

#[derive(Clone, Debug)]
pub struct StateDir(pub PathBuf);

pub fn is_idle(set: &Path) -> bool {
    set.join(IDLE).exists()
}

/// Whether the set exists and is not idle.
pub fn is_active(set: &Path) -> bool {
    set.exists() && !is_idle(set)
}

/// The caller must hold the set's lock.
pub fn mark_idle(set: &Path) {
    // Without the mark, the set is only kept for longer.
    let _ = fs::write(set.join(IDLE), "");
}

/// Call this before a set gets changes, or a sweep could remove them. The caller must hold the set's lock.
pub fn mark_active(set: &Path) -> Result<()> {
    if is_idle(set) {
        fs::remove_file(set.join(IDLE))?;
    }
    Ok(())
}

/// A value that [`outdate_reviews`] changes, as does removing the set. It is the ctime of `format`,
/// which every set has. That file's mtime says when the set began, and must stay.
pub fn generation(set: &Path) -> Option<(i64, i64)> {
    set.join("format").metadata().ok().map(|found| (found.ctime(), found.ctime_nsec()))
}

/// Call this before the files that a review reads are changed. If it fails, reviews only miss that.
pub fn outdate_reviews(set: &Path) {
    let format = set.join("format");
    let _ = format.metadata().and_then(|found| fs::set_permissions(&format, found.permissions()));
}

/// Identifies a directory across renames. `None` if its filesystem keeps no birth times.
pub fn identity(tree: &Path) -> Option<String> {
    let found = tree.symlink_metadata().ok()?;
    let born = found.created().ok()?.duration_since(UNIX_EPOCH).ok()?;
    Some(format!("{} {}", found.ino(), born.as_nanos()))
}

/// Records which directory the set belongs to. If that fails, the set is known only by the tree's path.
pub fn record_identity(set: &Path, tree: &Path) {
    let _ = identity(tree).map(|identity| fs::write(set.join(IDENTITY), identity));
    record_path(set, tree);
}

pub fn record_path(set: &Path, tree: &Path) {
    let _ = fs::write(set.join(PATH), tree.as_os_str().as_bytes());
}

pub fn recorded_path(set: &Path) -> Option<PathBuf> {
    fs::read(set.join(PATH))
        .ok()
        .filter(|path| !path.is_empty())
        .map(|path| OsStr::from_bytes(&path).into())
}

/// Removes a set, with the files that this crate keeps in it.
pub fn remove(set: &Path) -> lightfoot::Result<()> {
    set.parent().inspect(|sets| branch::complete_all(sets));
    ChangeSet::discard(set)?;
    for part in Area::OUTSIDE.map(|area| area.dir_in(set)).iter().filter(|part| part.exists()) {
        remove(part)?;
    }
    let _ = (fs::remove_dir(set.join(OUTSIDE)), fs::remove_dir_all(set.join(record::BASELINES)));
    let _ = fs::remove_file(git::baseline_in(set));
    [IDLE, IDENTITY, PATH, record::RESTORING, crate::run::SOCKET]
        .iter()
        .for_each(|name| _ = fs::remove_file(set.join(name)));
    // The directory stays if the user has put anything else in it.
    let _ = fs::remove_dir(set);
    Ok(())
}

impl StateDir {
    /// `None` if there is neither an absolute `XDG_STATE_HOME` nor a home directory.
    pub fn from_environment() -> Option<StateDir> {
        let xdg = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
        let state = xdg.or_else(|| Some(env::home_dir()?.join(".local/state")))?;
        Some(StateDir(state.join("lightfoot")))
    }

    /// The directory that holds all of a tree's sets.
    pub fn sets_of(&self, tree: &Path) -> PathBuf {
        self.0.join(sha1_smol::Sha1::from(tree.as_os_str().as_bytes()).digest().to_string())
    }

    /// Checks that `set` was made for the directory that is at `tree` now. If another directory has
    /// taken that path, this looks for the original among its siblings, and moves the set to the
    /// original's new path. Returns false if the set has another directory's changes and stays.
    pub fn check_owner(&self, set: &Path, tree: &Path) -> bool {
        let owner = fs::read_to_string(set.join(IDENTITY)).ok().filter(|owner| !owner.is_empty());
        if owner.is_none() || identity(tree).is_none_or(|identity| Some(identity) == owner) {
            return true;
        }
        let mut siblings = tree.parent().into_iter().flat_map(entries);
        if let Some(renamed) = siblings.find(|sibling| identity(sibling) == owner) {
            let _ = self.adopt(set, &renamed, true);
        }
        !is_active(set)
    }

    /// Moves `set` among the sets of `tree`, unless `tree` has changes under that name already.
    /// Without `force`, this happens only if `tree` is the set's own directory under a new path.
    pub fn adopt(&self, set: &Path, tree: &Path, force: bool) -> Result<()> {
        let sets = self.sets_of(tree);
        let new = sets.join(set.file_name().unwrap_or_default());
        if !is_active(&new) && ChangeSet::follow(set, tree, force)? {
            record_identity(set, tree);
            // Branches that have not been used yet are only files that name this set.
            set.parent().inspect(|sets| branch::complete_all(sets));
            new.exists().then(|| remove(&new)).transpose()?;
            fs::create_dir_all(&sets).and_then(|()| fs::rename(set, new))?;

            let _ = set.parent().map(fs::remove_dir);
        }
        Ok(())
    }

    /// Takes over the sets that `tree` had before it was renamed.
    pub fn adopt_after_rename(&self, tree: &Path) {
        let own = self.sets_of(tree);
        for sets in entries(&self.0).filter(|other| *other != own) {
            // An entry may be no set at all, or be in use.
            let adopt_all = || {
                Vec::from_iter(entries(&sets))
                    .iter()
                    .for_each(|set| _ = self.adopt(set, tree, false))
            };
            adopt_all();
            // Moving a set has completed its branches, where they were.
            own.exists().then(adopt_all);
        }
    }

    pub fn trusts(&self, tree: &Path, digest: &str) -> bool {
        fs::read(self.sets_of(tree).join(TRUSTED)).is_ok_and(|trusted| trusted == digest.as_bytes())
    }

    pub fn trust(&self, tree: &Path, digest: &str) -> Result<()> {
        let sets = self.sets_of(tree);
        Ok(fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&sets)
            .and_then(|()| fs::write(sets.join(TRUSTED), digest))?)
    }

    /// Records the patterns that a session hides. Returns those that the tree's last session hid and
    /// this one does not.
    pub fn replace_hidden(&self, tree: &Path, patterns: &[Vec<u8>]) -> Result<Vec<Vec<u8>>> {
        let (sets, text) = (self.sets_of(tree), patterns.join(&b'\n'));
        let lines = |text: &[u8]| -> Vec<Vec<u8>> {
            let lines = text.split(|&byte| byte == b'\n');
            lines.filter(|line| !line.is_empty()).map(<[u8]>::to_vec).collect()
        };
        let (mut former, now) =
            (lines(&fs::read(sets.join(HIDDEN)).unwrap_or_default()), lines(&text));
        if !now.is_empty() {
            fs::create_dir_all(&sets).and_then(|()| fs::write(sets.join(HIDDEN), text))?;
        } else if !former.is_empty() {
            fs::remove_file(sets.join(HIDDEN))?;
        }
        former.retain(|line| !now.contains(line));
        Ok(former)
    }

    /// Removes every tree's expired idle sets, undo files and lists of hidden patterns. It does
    /// nothing if the last sweep was less than a day ago.
    pub fn sweep(&self) -> Result<()> {
        let is_older = |path: &Path, age| {
            path.metadata()
                .and_then(|file| file.modified())
                .is_ok_and(|time| time.elapsed().is_ok_and(|time| time > age))
        };
        let swept = self.0.join(SWEPT);
        if swept.exists() && !is_older(&swept, DAY) {
            return Ok(());
        }
        fs::write(swept, "")?;
        for sets in entries(&self.0) {
            for path in entries(&sets) {
                let applies = path.join("applies");
                if is_older(&path.join(IDLE), MAX_IDLE) {
                    let _ = remove(&path);
                } else if is_older(&applies, MAX_IDLE) && entries(&applies).next().is_some() {
                    // Opening a set drops its expired applies.
                    let _ = ChangeSet::open(&path);
                } else if path.file_name() == Some(OsStr::new(HIDDEN))
                    && is_older(&path, MAX_IDLE * 4)
                {
                    let _ = fs::remove_file(&path);
                }
            }
            let _ = fs::remove_dir(&sets);
        }
        Ok(())
    }
}
