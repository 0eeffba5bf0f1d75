//! Finding the set of changes that belongs to a directory, and opening it.
//!
//! A [`Sandbox`] holds only paths. Each call opens the set, takes its lock if it writes, and closes
//! it again. The calls themselves are in `run`, `review`, `apply` and `undo`.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use lightfoot::Errno;
use lightfoot::overlay::ChangeSet;

use crate::error::{Error, ErrorKind, Result, ensure_input, public};
use crate::state::{self, StateDir};
use crate::warning::Warning;

/// How often, and at what interval, a locked set is tried again.
const LOCK_RETRIES: u32 = 40;
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(5);

/// A directory, called the tree, and one set of changes to it that are held back.
///
/// The set is kept on disk, so it outlives this value and the process, and it is the same set that
/// the `lightfoot` command uses. Dropping a `Sandbox` discards nothing.
#[derive(Clone, Debug)]
pub struct Sandbox {
    tree: PathBuf,
    upper: PathBuf,
    /// The set's name in the state directory. `None` if the caller has chosen `upper`.
    name: Option<String>,
    /// This can be `None` only if the caller has chosen `upper`.
    state: Option<StateDir>,
    warnings: Vec<Warning>,
}

/// Chooses which set of changes a [`Sandbox`] uses. [`Sandbox::builder`] makes one.
///
/// Relative paths start at the current directory, as it is when the sandbox is opened.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    tree: PathBuf,
    name: Option<String>,
    upper: Option<PathBuf>,
    state_dir: Option<PathBuf>,
    moved_from: Option<PathBuf>,
}

/// Calls `attempt` until the set that it opens is no longer locked, for a fifth of a second at most.
///
/// The lock is a `flock`. When any thread starts a process, the child shares all locks until its
/// `exec`, so a set can stay locked for a moment after its last user has closed it.
pub(crate) fn retry_while_locked<T>(
    mut attempt: impl FnMut() -> lightfoot::Result<T>,
) -> lightfoot::Result<T> {
    for _ in 0..LOCK_RETRIES {
        match attempt() {
            Err(error) if error == Errno::EBUSY => std::thread::sleep(LOCK_RETRY_INTERVAL),
            outcome => return outcome,
        }
    }
    attempt()
}

/// The canonical form of a path whose last name may no longer exist.
fn canonical_former(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let by_parent = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    Ok(path.canonicalize().ok().or_else(by_parent).unwrap_or(path))
}

impl Builder {
    /// Uses the tree's set of this name, so that several sets can be kept apart. The name must pass
    /// [`Sandbox::is_valid_name`].
    pub fn name(self, name: impl Into<String>) -> Builder {
        Builder { name: Some(name.into()), ..self }
    }

    /// Keeps the changes in `dir`, the overlay's upper directory, and not in the state directory.
    /// It is made when first needed, and is removed only by [`Sandbox::discard`]. It cannot be
    /// combined with a name.
    ///
    /// If `dir` has changes already, they are reviewed against, and applied to, the directory that
    /// they were made to, even if that is not the tree.
    pub fn upper(self, dir: impl Into<PathBuf>) -> Builder {
        Builder { upper: Some(dir.into()), ..self }
    }

    /// Keeps all trees' sets under `dir`, in place of `$XDG_STATE_HOME/lightfoot` or
    /// `~/.local/state/lightfoot`. The directory must be used for nothing else.
    pub fn state_dir(self, dir: impl Into<PathBuf>) -> Builder {
        Builder { state_dir: Some(dir.into()), ..self }
    }

    /// Takes over the changes that were made to the tree while it was at `old_dir`. This is needed
    /// only if the tree was copied, or moved to another disk. A rename is followed without it.
    pub fn moved_from(self, old_dir: impl Into<PathBuf>) -> Builder {
        Builder { moved_from: Some(old_dir.into()), ..self }
    }

    /// The directory in which the set is kept, or would be. Unlike [`Builder::open`], this changes
    /// nothing on disk.
    ///
    /// # Errors
    /// If the tree does not exist, the options are invalid, or there is no state directory.
    pub fn upper_path(&self) -> Result<PathBuf> {
        public(|| Ok(self.resolve()?.upper))
    }

    /// Finds the set of changes, which need not exist yet. If the tree has been renamed since the
    /// changes were made, the set is moved along.
    ///
    /// # Errors
    /// Those of [`Builder::upper_path`]. After [`Builder::moved_from`], it is also an error if the
    /// old path has no changes, or if both paths have some.
    pub fn open(&self) -> Result<Sandbox> {
        public(|| {
            let mut sandbox = self.resolve()?;
            match &self.moved_from {
                Some(old) => sandbox.take_over(old)?,
                None => sandbox.follow_renames(),
            }
            Ok(sandbox)
        })
    }

    fn resolve(&self) -> anyhow::Result<Sandbox> {
        let tree = match self.tree.canonicalize() {
            // A process can work in a directory whose ancestors it may not search.
            Err(error)
                if error.kind() == io::ErrorKind::PermissionDenied
                    && std::env::current_dir().is_ok_and(|dir| dir == self.tree) =>
            {
                self.tree.clone()
            }
            tree => tree.with_context(|| format!("cannot find {:?}", self.tree))?,
        };
        let state = match &self.state_dir {
            Some(dir) => Some(StateDir(std::path::absolute(dir)?)),
            None => StateDir::from_environment(),
        };
        if let Some(name) = &self.name {
            ensure_input!(Sandbox::is_valid_name(name), "{name:?} cannot name a set of changes");
            ensure_input!(self.upper.is_none(), "a set has a name or an upper directory, not both");
        }
        let (upper, name) = match (&self.upper, &state) {
            (Some(upper), _) => (std::path::absolute(upper)?, None),
            (None, Some(state)) => {
                let name = self.name.as_deref().unwrap_or(state::UNNAMED);
                (state.sets_of(&tree).join(name), Some(name.to_owned()))
            }
            (None, None) => {
                let message = "there is no home directory; set XDG_STATE_HOME";
                return Err(Error::new(ErrorKind::NoStateDirectory, message).into());
            }
        };
        Ok(Sandbox { tree, upper, name, state, warnings: Vec::new() })
    }
}

impl Sandbox {
    /// Opens the unnamed set of changes to `tree`, in the user's state directory.
    ///
    /// # Errors
    /// Those of [`Builder::open`].
    pub fn open(tree: impl Into<PathBuf>) -> Result<Sandbox> {
        Sandbox::builder(tree).open()
    }

    /// Starts choosing another set of changes to `tree`.
    pub fn builder(tree: impl Into<PathBuf>) -> Builder {
        Builder { tree: tree.into(), name: None, upper: None, state_dir: None, moved_from: None }
    }

    /// Whether a set can have this name: 1 to 100 bytes of letters, digits and `._-`, with no `.` or
    /// `-` first.
    pub fn is_valid_name(name: &str) -> bool {
        name.chars().all(|letter| letter.is_alphanumeric() || "._-".contains(letter))
            && (1..=100).contains(&name.len())
            && !name.starts_with(['.', '-'])
    }

    /// The tree's canonical path.
    pub fn tree(&self) -> &Path {
        &self.tree
    }

    /// The directory in which the set is kept, or will be.
    pub fn upper(&self) -> &Path {
        &self.upper
    }

    /// What the user should know about how the set was found.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// Whether the set is on disk, and has not been emptied by an apply, a discard or a session that
    /// changed nothing. A set in a [chosen directory](Builder::upper) exists until it is discarded.
    /// This reads no changes, so it is cheap.
    pub fn exists(&self) -> bool {
        self.upper.exists() && (self.name.is_none() || !state::is_idle(&self.upper))
    }

    /// The sorted names of the tree's named sets that [exist](Sandbox::exists).
    pub fn names(&self) -> Vec<String> {
        let sets = self.state.iter().flat_map(|state| state::entries(&state.sets_of(&self.tree)));
        let mut names: Vec<_> = sets
            .filter(|set| !state::is_idle(set) && set.join("format").exists())
            .filter_map(|set| Some(set.file_name()?.to_str()?.to_owned()))
            .filter(|name| Sandbox::is_valid_name(name))
            .collect();
        names.sort();
        names
    }

    /// The nearest directory above the tree for which a set of the same name [exists](Sandbox::exists).
    /// A user who finds no changes in a subdirectory probably meant that one.
    pub fn enclosing_tree(&self) -> Option<&Path> {
        let (state, name) = self.in_state_dir()?;
        self.tree.ancestors().skip(1).find(|dir| state::is_active(&state.sets_of(dir).join(name)))
    }

    /// The state directory and the set's name in it, unless the caller has chosen where the set is.
    pub(crate) fn in_state_dir(&self) -> Option<(&StateDir, &str)> {
        self.state.as_ref().zip(self.name.as_deref())
    }

    pub(crate) fn state_dir(&self) -> Option<&StateDir> {
        self.state.as_ref()
    }

    /// Whether there is nothing to review, apply or discard. A chosen directory is always opened,
    /// so that a mistyped path is an error.
    pub(crate) fn is_known_empty(&self) -> bool {
        self.name.is_some() && !self.exists()
    }

    fn take_over(&self, old: &Path) -> anyhow::Result<()> {
        let Some((state, name)) = self.in_state_dir() else {
            return Ok(ChangeSet::follow(&self.upper, &self.tree, true).map(drop)?);
        };
        let old = canonical_former(old)?;
        let set = state.sets_of(&old).join(name);
        if !set.exists() {
            // An earlier call may have taken the set over already.
            ensure_input!(self.upper.exists(), "no changes are kept for {old:?}");
            return Ok(());
        }
        ensure_input!(!self.exists(), "this directory has changes of its own");
        state.adopt(&set, &self.tree, true)
    }

    fn follow_renames(&mut self) {
        let Some((state, _)) = self.in_state_dir() else { return };
        if !self.upper.exists() {
            state.adopt_after_rename(&self.tree);
        } else if !state.check_owner(&self.upper, &self.tree) {
            self.warnings.push(Warning::OtherDirectory);
        }
    }

    /// Opens the set and holds its lock until the result, and all changes listed from it, are dropped.
    pub(crate) fn lock(&self) -> anyhow::Result<ChangeSet> {
        self.open_set(|| retry_while_locked(|| ChangeSet::open(&self.upper)))
    }

    /// Opens the set without its lock, so this works during a session.
    pub(crate) fn open_read_only(&self) -> anyhow::Result<ChangeSet> {
        self.open_set(|| ChangeSet::open_read_only(&self.upper))
    }

    /// If the directory that the set records has gone, it may have been renamed to our tree.
    fn open_set(
        &self,
        open: impl Fn() -> lightfoot::Result<ChangeSet>,
    ) -> anyhow::Result<ChangeSet> {
        match open() {
            Err(error) if error == Errno::ENOENT && self.upper.join("journal").exists() => {
                if self.tree.exists() && ChangeSet::follow(&self.upper, &self.tree, false)? {
                    return Ok(open()?);
                }
                Err(Error::new(ErrorKind::TreeMissing, error).into())
            }
            set => Ok(set?),
        }
    }

    /// Marks a set that has no changes left as idle. One in a chosen directory stays as it is.
    pub(crate) fn set_idle(&self, set: &ChangeSet) -> anyhow::Result<()> {
        if self.in_state_dir().is_some() {
            set.reset()?;
            state::mark_idle(&self.upper);
        }
        Ok(())
    }
}
