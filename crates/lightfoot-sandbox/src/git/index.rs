//! Keeping the overlay's git index in step with the real one, for as long as the command has staged
//! nothing.
//!
//! Even `git status` writes the index, which gives the overlay a copy of its own. If the user then
//! commits, the command would see the new HEAD with its old index, and its next commit would revert
//! the user's.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use lightfoot::{AclKind, OpenOptions, SetTime, Task};

use super::baseline::Baseline;
use super::repository::MAX_LEN;
use super::repository::Repository;

const INDEX: &str = ".git/index";
const LOCK: &str = ".git/index.lock";

/// A file's inode number and ctime, which change whenever git writes it. `None` if the file cannot
/// be used.
type FileVersion = Option<(u64, i64, i64)>;

pub struct IndexFollower {
    tree: PathBuf,
    upper: PathBuf,
    /// The version of the real index that the overlay's was last in step with.
    followed: FileVersion,
    /// The versions of the real index and of the overlay's when they were last compared.
    compared: [FileVersion; 2],
}

fn real_version(tree: &Path) -> FileVersion {
    let found = tree.join(INDEX).metadata().ok()?;
    Some((found.ino(), found.ctime(), found.ctime_nsec()))
}

fn their_version(overlay: &Task) -> FileVersion {
    let found = overlay.metadata(INDEX).ok().filter(|found| found.len() <= MAX_LEN)?;
    Some((found.ino(), found.ctime(), found.ctime_nsec()))
}

impl IndexFollower {
    /// Call this before the baseline is updated, so that a change to the real index in between is
    /// not missed.
    pub fn new(tree: &Path, upper: &Path) -> Self {
        let followed = real_version(tree);
        IndexFollower { tree: tree.into(), upper: upper.into(), followed, compared: [None; 2] }
    }

    /// Copies the real index into the overlay if the real one has changed and the command has
    /// staged nothing. This costs one `stat` if the real index is unchanged. It can be called again
    /// after an error.
    pub fn follow(&mut self, overlay: &Task) -> Result<()> {
        let real = real_version(&self.tree);
        if real == self.followed {
            return Ok(());
        }
        let versions = [real, their_version(overlay)];
        // If the command's git holds the lock, it is about to write an index that it has made from
        // the old one.
        if versions == self.compared || versions.contains(&None) || overlay.exists(LOCK)? {
            return Ok(());
        }
        let path = self.tree.join(INDEX);
        let (written, index) = (path.metadata()?.modified()?, std::fs::read(&path)?);
        let (mut baseline, Some(repository)) =
            (Baseline::load(&self.upper)?, Repository::top(&self.tree))
        else {
            return Ok(());
        };
        let digests = [&index, &overlay.read(INDEX)?].map(|index| repository.staged(index).ok());
        if let [Some(staged), Some(theirs)] = digests
            && (theirs == staged
                || baseline.values.get(INDEX) == Some(&theirs)
                    && are_on_same_branch(&repository, overlay)?)
        {
            if theirs == staged {
                let is_settled = !overlay.exists(LOCK)? && their_version(overlay) == versions[1];
                anyhow::ensure!(is_settled, "the index is changing");
            } else {
                // The mtime is copied too, because git compares it with each entry's to decide
                // which entries it can trust.
                replace(overlay, versions[1], &index, SetTime::To(written.into()))?;
            }
            baseline.values.insert(INDEX.into(), staged);
            baseline.save(&self.upper)?;
            self.followed = real;
        }
        self.compared = versions;
        Ok(())
    }
}

/// Whether both sides have the same HEAD. With a reftable, the whole list of tables must be the
/// same, because a command that has its own list no longer sees any real ref change.
fn are_on_same_branch(repository: &Repository, overlay: &Task) -> Result<bool> {
    let file = if repository.has_reftable() { super::reftable::TABLES_LIST } else { "HEAD" };
    let (real, path) = (std::fs::read(repository.path(file))?, repository.dir.join(file));
    Ok(overlay.metadata(&path)?.len() == real.len() as u64 && overlay.read(&path)? == real)
}

/// Replaces the overlay's index under git's own lock file, and only if its version is still
/// `expected`.
fn replace(overlay: &Task, expected: FileVersion, index: &[u8], time: SetTime) -> Result<()> {
    overlay.open_with(LOCK, OpenOptions::new().write(true).create_new(true))?;
    let fill = || {
        anyhow::ensure!(their_version(overlay) == expected, "the index has changed");
        overlay.write(LOCK, index)?;
        overlay.set_times(LOCK, time, time)?;
        let old = overlay.metadata(INDEX)?;
        overlay.chown(LOCK, Some(old.uid()), Some(old.gid()))?;
        overlay.set_acl(LOCK, AclKind::Access, overlay.acl(INDEX, AclKind::Access)?.as_ref())?;
        overlay.set_permissions(LOCK, old.permissions())?;
        Ok(overlay.rename(LOCK, INDEX)?)
    };
    fill().inspect_err(|_| drop(overlay.remove_file(LOCK)))
}
