//! Every set in a state directory, and removing those that are no longer wanted.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use lightfoot::overlay::ChangeSet;

use crate::error::{Error, ErrorKind, Result};
use crate::history::branch;
use crate::listing::entries;
use crate::run::{self, SetDir, User};
use crate::state::{self, StateDir};

/// A set of changes in a state directory.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SetInfo {
    /// The directory that its changes are to. It may have gone or moved. `None` if that cannot be told.
    pub tree: Option<PathBuf>,
    /// `None` for the tree's unnamed set.
    pub name: Option<String>,
    /// The directory in which it is kept.
    pub changes_dir: PathBuf,
    /// The space that it takes, with its history. Files that it shares with a branch count in both.
    pub bytes: u64,
    /// When it was last used.
    pub last_used: SystemTime,
    /// Whether it may have pending changes. If not, it is only kept for its history.
    pub has_changes: bool,
    /// The sessions, if a server has it. With none, that server is only being [kept](crate::RunOptions::keep).
    pub users: Option<Vec<User>>,
}

fn space(top: &Path) -> u64 {
    let (mut pending, mut seen, mut bytes) = (vec![top.to_owned()], HashSet::new(), 0);
    while let Some(path) = pending.pop() {
        let Ok(found) = path.symlink_metadata() else { continue };
        if found.is_dir() {
            pending.extend(entries(&path));
        }
        bytes +=
            if found.nlink() == 1 || seen.insert(found.ino()) { found.blocks() * 512 } else { 0 };
    }
    bytes
}

impl SetInfo {
    /// The sets in `state_dir`, or with `None` in the user's, sorted by tree and name.
    pub fn all(state_dir: Option<&Path>) -> Vec<SetInfo> {
        let state =
            state_dir.map(|dir| StateDir(dir.to_owned())).or_else(StateDir::from_environment);
        let trees = state
            .iter()
            .flat_map(|state| entries(&state.0))
            .inspect(|sets| branch::complete_all(sets));
        let mut all = Vec::from_iter(trees.flat_map(|sets| entries(&sets)).filter_map(SetInfo::of));
        all.sort_by(|one, other| (&one.tree, &one.name).cmp(&(&other.tree, &other.name)));
        all
    }

    fn of(upper: PathBuf) -> Option<SetInfo> {
        let modified = |name| upper.join(name).metadata().and_then(|file| file.modified()).ok();
        let name =
            upper.file_name()?.to_str().filter(|&name| name != state::UNNAMED).map(str::to_owned);
        Some(SetInfo {
            last_used: modified("journal").max(modified("format"))?,
            tree: state::recorded_path(&upper)
                .or_else(|| ChangeSet::open_read_only(&upper).ok()?.host_path()),
            name,
            bytes: space(&upper),
            has_changes: !state::is_idle(&upper),
            users: run::users(&upper),
            changes_dir: upper,
        })
    }

    /// Removes the set for good, with its pending changes and its history. An interrupted apply is taken back first.
    ///
    /// # Errors
    /// [`ErrorKind::Busy`] if it is in use, or has got changes since it was listed with none.
    pub fn remove(&self) -> Result<()> {
        // With this lock no run can start, and one may have ended since the set was listed.
        let lock = SetDir::open(&self.changes_dir).ok().filter(SetDir::lock);
        if lock.is_none() || !self.has_changes && !state::is_idle(&self.changes_dir) {
            return Err(Error::new(
                ErrorKind::Busy,
                format_args!("{:?} has been used since it was listed", self.changes_dir),
            ));
        }
        state::remove(&self.changes_dir).map_err(Error::of_locking)?;
        let _ = self.changes_dir.parent().map(std::fs::remove_dir);
        Ok(())
    }
}
