//! The parts of a set of changes, and locking them all.
//!
//! Besides the changes to the tree, a set may have changes to a git directory outside it, and to the home directory.
//! Each is an overlay's directory of changes, and is handled through a [`Sandbox`] of its own.

use std::path::{Path, PathBuf};

use lightfoot::overlay::ChangeSet;
use serde::{Deserialize, Serialize};

use crate::error::{ErrorKind, Result};
use crate::history::record;
use crate::run::Loan;
use crate::sandbox::Sandbox;
use crate::{git, state};

/// The directory, in a set's, that has its other parts.
pub const OUTSIDE: &str = "outside";

/// Where changes were made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Area {
    /// In the tree.
    Tree,
    /// In the git directory of the tree's checkout, where that lies outside the tree.
    Git,
    /// In the home directory, by a [protected](crate::RunOptions::protect) command.
    Home,
}

impl Area {
    pub(crate) const OUTSIDE: [Area; 2] = [Area::Git, Area::Home];

    /// Where the set `upper` keeps this part.
    pub(crate) fn dir_in(self, upper: &Path) -> PathBuf {
        match self {
            Area::Tree => upper.to_owned(),
            Area::Git => upper.join(OUTSIDE).join("git"),
            Area::Home => upper.join(OUTSIDE).join("home"),
        }
    }
}

#[derive(Clone)]
pub struct Part {
    pub area: Area,
    /// The directory that the changes are to.
    pub root: PathBuf,
    pub upper: PathBuf,
    pub set: ChangeSet,
}

impl Part {
    pub fn new(area: Area, upper: PathBuf, set: ChangeSet) -> Part {
        Part { area, root: set.host_path().unwrap_or_default(), upper, set }
    }

    pub fn is_interrupted(&self) -> bool {
        self.set.last_apply().is_some_and(|last| last.is_interrupted)
    }

    /// The form that a path from this part's root has for the caller.
    pub fn shown(&self, path: &Path) -> PathBuf {
        if self.area == Area::Tree { path.to_owned() } else { self.root.join(path) }
    }
}

/// Each part that any of `paths` lies in, with those paths. With no paths, every part. `parts` start with the tree's.
pub fn select<'a>(parts: &'a [Part], paths: &[PathBuf]) -> Vec<(&'a Part, Vec<PathBuf>)> {
    let area_of = |path: &PathBuf| {
        let has = |part: &&Part| match part.area {
            Area::Git => path.starts_with(git::covered_dir(&part.root)),
            _ => path.starts_with(&part.root),
        };
        parts.iter().find(has).map_or(Area::Tree, |part| part.area)
    };
    let own = |part: &'a Part| {
        (part, Vec::from_iter(paths.iter().filter(|path| area_of(path) == part.area).cloned()))
    };
    parts.iter().map(own).filter(|(_, own)| paths.is_empty() || !own.is_empty()).collect()
}

/// A set whose parts are all locked. If it is in use, its commands wait meanwhile.
pub struct Locked {
    /// The tree's comes first.
    pub parts: Vec<Part>,
    /// This is the last field, so that the parts are unlocked before the server takes them back.
    loan: Option<Loan>,
}

impl Locked {
    pub fn is_in_use(&self) -> bool {
        self.loan.is_some()
    }
}

impl Sandbox {
    /// Locks the set, or borrows it from the server that has it.
    pub(crate) fn lock_parts(&self) -> Result<Locked> {
        let loan = Loan::take(self.changes_dir())?;
        Ok(Locked { parts: self.parts(Sandbox::lock)?, loan })
    }

    /// Opens the tree's part, and each other that the set has. One whose directory has gone is left out.
    pub(crate) fn parts(&self, open: fn(&Sandbox) -> Result<ChangeSet>) -> Result<Vec<Part>> {
        let mut parts = vec![Part::new(Area::Tree, self.changes_dir().to_owned(), open(self)?)];
        for area in Area::OUTSIDE {
            parts.extend(self.outside_part(area, open)?);
        }
        Ok(parts)
    }

    pub(crate) fn outside_part(
        &self,
        area: Area,
        open: fn(&Sandbox) -> Result<ChangeSet>,
    ) -> Result<Option<Part>> {
        let upper = area.dir_in(self.changes_dir());
        if !upper.join("journal").exists() {
            return Ok(None);
        }
        // A checkout that has been renamed is looked for where the tree is now.
        let opened = open(&Sandbox::of_part(self.tree(), &upper)).or_else(|error| {
            let is_lost = area == Area::Git && error.kind() == ErrorKind::TreeMissing;
            let root = is_lost.then(|| git::root_outside(self.tree())).flatten().ok_or(error)?;
            open(&Sandbox::of_part(&root, &upper))
        });
        match opened {
            Err(error) if error.kind() == ErrorKind::TreeMissing => Ok(None),
            set => Ok(Some(Part::new(area, upper, set?))),
        }
    }

    /// Marks the set idle if none of `parts`, which must be all, has a change left. That drops whatever they hold, so
    /// this asks the overlays and infers nothing.
    pub(crate) fn set_idle_if_empty(&self, parts: &[Part]) -> anyhow::Result<()> {
        if self.in_state_dir().is_none() {
            return Ok(());
        }
        for part in parts {
            if part.is_interrupted() || !part.set.diff()?.is_empty() {
                return Ok(());
            }
        }
        state::outdate_reviews(self.changes_dir());
        parts.iter().try_for_each(|part| part.set.reset())?;
        state::mark_idle(self.changes_dir());
        // The reset may have dropped records that were no changes, and that is no event.
        let _ = record::catch_up(parts);
        Ok(())
    }

    /// Keeps the history within its limits. Then it is as [`Sandbox::set_idle_if_empty`], unless the set is in use.
    pub(crate) fn tidy(&self, locked: &Locked) -> anyhow::Result<()> {
        let _ = record::trim(&locked.parts);
        if locked.is_in_use() { Ok(()) } else { self.set_idle_if_empty(&locked.parts) }
    }
}
