//! Finding the set of changes that belongs to a directory, and opening it.
//!
//! A [`Sandbox`] holds only paths. Each call opens the set, takes its lock if it writes, and closes
//! it again. The calls themselves are in `run`, `review`, `apply` and `undo`.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use lightfoot::Errno;
use lightfoot::overlay::ChangeSet;

use crate::error::{Error, ErrorKind, Result, ensure_input, public};
use crate::git;
use crate::history::branch;
use crate::listing::entries;
use crate::state::{self, StateDir};
use crate::warning::Warning;

/// A directory, called the tree, and one set of changes to it that are held back.
///
/// The set is kept on disk, so it outlives this value and the process, and it is the same set that
/// the `lightfoot` command uses. Dropping a `Sandbox` discards nothing.
///
/// A `Sandbox` can be kept while another directory, such as a new clone, takes the tree's path. If
/// the old directory was renamed within its parent, the set moves along with it. Otherwise a call
/// that would use the old directory's changes fails with [`ErrorKind::TreeMissing`]. This is not
/// checked for a set in a [chosen directory](Builder::changes_dir).
#[derive(Clone, Debug)]
pub struct Sandbox {
    tree: PathBuf,
    upper: PathBuf,
    /// The set's name in the state directory. `None` if the caller has chosen `upper`.
    name: Option<String>,
    /// This can be `None` only if the caller has chosen `upper`.
    state: Option<StateDir>,
    /// The identity of a directory for which the set may be used although it was made for another,
    /// because the caller has been warned of that, or has asked for it.
    accepted_tree: Option<String>,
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

/// The canonical form of a path whose last name may no longer exist.
fn canonical_former(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let by_parent = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    Ok(path.canonicalize().ok().or_else(by_parent).unwrap_or(path))
}

impl Builder {
    /// Uses the tree's set of this name, so that several sets can be kept apart. A name has 1 to 100
    /// bytes of letters, digits and `._-`, with no `.` or `-` first.
    pub fn name(self, name: impl Into<String>) -> Builder {
        Builder { name: Some(name.into()), ..self }
    }

    /// Keeps the changes in `dir`, and not in the state directory.
    /// It is made when first needed, and is removed only by [`Sandbox::discard`]. It cannot be
    /// combined with a name.
    ///
    /// If `dir` has changes already, they are reviewed against, and applied to, the directory that
    /// they were made to, even if that is not the tree.
    pub fn changes_dir(self, dir: impl Into<PathBuf>) -> Builder {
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

    /// Finds the set of changes, which need not exist yet. If the tree has been renamed since the
    /// changes were made, the set is moved along.
    ///
    /// # Errors
    /// If the tree does not exist, the options are invalid, or there is no state directory. After
    /// [`Builder::moved_from`], it is also an error if the old path has no changes, or if both paths
    /// have some.
    pub fn open(&self) -> Result<Sandbox> {
        public(|| {
            let mut sandbox = self.resolve()?;
            sandbox.complete_branch()?;
            match &self.moved_from {
                Some(old) => {
                    sandbox.take_over(old).map_err(Error::of_locking)?;
                    sandbox.accepted_tree = state::identity(&sandbox.tree);
                }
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
            ensure_input!(self.upper.is_none(), "a set has a name or a chosen directory, not both");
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
        Ok(Sandbox { tree, upper, name, state, accepted_tree: None, warnings: Vec::new() })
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
    ///
    /// Only the `lightfoot` command uses this. It is not part of the stable API.
    #[doc(hidden)]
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
    pub fn changes_dir(&self) -> &Path {
        &self.upper
    }

    /// What the user should know about how the set was found.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// Whether the set is on disk, and has not been emptied by an apply, a discard or a session that
    /// changed nothing. A set in a [chosen directory](Builder::changes_dir) exists until it is discarded.
    /// This reads no changes, so it is cheap.
    pub fn exists(&self) -> bool {
        self.upper.exists() && (self.name.is_none() || !state::is_idle(&self.upper))
            || self.name.is_some() && branch::is_pending(&self.upper)
    }

    /// The sorted names of the tree's named sets that [exist](Sandbox::exists).
    pub fn names(&self) -> Vec<String> {
        let sets = self
            .state
            .iter()
            .map(|state| state.sets_of(&self.tree))
            .inspect(|sets| branch::complete_all(sets));
        let sets = sets.flat_map(|sets| entries(&sets));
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

    /// The sandbox of one [part](crate::parts) of a set.
    pub(crate) fn of_part(root: &Path, upper: &Path) -> Sandbox {
        let (tree, upper) = (root.to_owned(), upper.to_owned());
        Sandbox { tree, upper, name: None, state: None, accepted_tree: None, warnings: Vec::new() }
    }

    /// The tree's set of another name. Nothing on disk is looked at.
    pub(crate) fn sibling(&self, name: &str) -> anyhow::Result<Sandbox> {
        let builder = Sandbox::builder(&self.tree).name(name);
        self.state.iter().fold(builder, |builder, state| builder.state_dir(&state.0)).resolve()
    }

    fn complete_branch(&self) -> Result<()> {
        public(|| if self.name.is_some() { branch::complete(&self.upper) } else { Ok(()) })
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
            self.warnings.push(Warning::OtherDirectory {});
            self.accepted_tree = state::identity(&self.tree);
        }
    }

    /// Checks again that the set belongs to the directory that is at the tree's path. Each call that
    /// uses the set starts with this, since the directory may have been replaced after `open`.
    pub(crate) fn check_owner(&self) -> Result<()> {
        let Some((state, _)) = self.in_state_dir() else { return Ok(()) };
        self.complete_branch()?;
        let is_accepted =
            self.accepted_tree.is_some() && self.accepted_tree == state::identity(&self.tree);
        if is_accepted || state.check_owner(&self.upper, &self.tree) {
            return Ok(());
        }
        let message =
            format!("these changes were made to another directory that was at {:?}", self.tree);
        Err(Error::new(ErrorKind::TreeMissing, message))
    }

    /// Opens the set and holds its lock until the result, and all changes listed from it, are dropped.
    pub(crate) fn lock(&self) -> Result<ChangeSet> {
        let set = self.open_set(|| ChangeSet::open(&self.upper)).map_err(Error::of_locking)?;
        git::remove_abandoned_locks(&set.host_path().unwrap_or_default(), &self.upper);
        Ok(set)
    }

    /// Opens the set without its lock, so this works during a session.
    pub(crate) fn open_read_only(&self) -> Result<ChangeSet> {
        // Following a renamed tree takes the lock for a moment.
        self.open_set(|| ChangeSet::open_read_only(&self.upper)).map_err(Error::of_locking)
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
}
