//! Looking at a set of changes: as data, as a summary like `git status --short`, or as a patch.
//!
//! A review takes no lock, so it works during a session. It runs the same rules for git directories
//! as an apply does, so the conflicts and warnings that it shows are those that an apply would meet.

mod lines;
mod patch;
mod patch_line;
mod summary;

use std::fmt;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use lightfoot::FileType;
use lightfoot::overlay::{self, Change, Version};

use crate::change;
use crate::conflict::Conflict;
use crate::error::{Error, ErrorKind, Result, public};
use crate::git::{self, Group, Grouped, RefChange, Rules};
use crate::history;
use crate::parts::{self, Area, Part};
use crate::sandbox::Sandbox;
use crate::selection::Selection;
use crate::state;
pub use patch::{Omitted, OmittedFile};
pub use patch_line::PatchLine;
pub use summary::{StatusLine, Summary};

/// Which changes [`Sandbox::review`] looks at.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ReviewOptions {
    paths: Vec<PathBuf>,
    all: bool,
    each_file: bool,
    between: Option<(u64, Option<u64>)>,
}

impl ReviewOptions {
    /// The whole tree is reviewed, with git directories and ignored files in [groups](Group) of
    /// their own, and with a renamed directory as one change.
    pub fn new() -> ReviewOptions {
        ReviewOptions::default()
    }

    /// Reviews only the changes at or below this path. It can be repeated. A relative path starts at
    /// the tree's root. A file that is named here does not count as ignored.
    pub fn path(mut self, path: impl Into<PathBuf>) -> ReviewOptions {
        self.paths.push(path.into());
        self
    }

    /// Compares two [checkpoints](crate::Event), in place of the tree and the pending changes. With no `to`, the second is
    /// the set as it is now. A rename is then a removal and an addition, and there are no conflicts or refs.
    pub fn between(self, from: u64, to: Option<u64>) -> ReviewOptions {
        ReviewOptions { between: Some((from, to)), ..self }
    }

    /// Treats git directories and ignored files like any others.
    pub fn all(self, all: bool) -> ReviewOptions {
        ReviewOptions { all, ..self }
    }

    /// Has a change for each file in a renamed directory, as a patch does.
    ///
    /// Only the `lightfoot` command uses this. It is not part of the stable API.
    #[doc(hidden)]
    pub fn each_file(self, each_file: bool) -> ReviewOptions {
        ReviewOptions { each_file, ..self }
    }
}

/// An operation that was interrupted, by a kill or a power cut, and has left the tree half changed.
/// An apply, an undo or a discard deals with it. No session can start until then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unfinished {
    /// An apply. The review lists only the changes that it has not made yet.
    Apply,
    /// An undo.
    Undo,
}

/// The changes in a set when it was reviewed, and what an apply would make of them.
///
/// It does not lock the set. The files' contents are read only on demand, which fails with
/// [`ErrorKind::StaleReview`] after a later session, apply, undo or discard. Edits to the tree, and
/// those of a session that was running already, are not detected: the contents are then the new ones.
pub struct Review {
    area: Area,
    outside: Vec<Review>,
    is_folded: bool,
    tree: PathBuf,
    changes: Grouped,
    rules: Rules,
    unfinished: Option<Unfinished>,
    /// The set and the options, if a patch needs the changes listed again, file by file.
    patch_source: Option<(Part, ReviewOptions)>,
    /// The set's directory, and its generation from before the changes were listed.
    generation: Option<(PathBuf, (i64, i64))>,
}

/// One change in a [`Review`]. [`Display`](fmt::Display) gives its path as `git status --short`
/// would: quoted if need be, as `OLD -> NEW` for a rename, and with a `/` after a directory.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    review: &'a Review,
    change: &'a Change,
    group: Group,
}

impl Sandbox {
    /// Lists the pending changes. A set that does not exist yet has none.
    ///
    /// # Errors
    /// [`UnknownPath`](ErrorKind::UnknownPath) and
    /// [`InvalidInput`](ErrorKind::InvalidInput) for the selected paths, and
    /// [`TreeMissing`](ErrorKind::TreeMissing). It is also an error if a
    /// [chosen directory](crate::Builder::changes_dir) holds no set of changes.
    pub fn review(&self, options: &ReviewOptions) -> Result<Review> {
        self.check_owner()?;
        public(|| {
            match self.is_known_empty()
                && (options.between.is_none() || !self.changes_dir().exists())
            {
                true => {
                    Ok(Review::of(self.tree().to_owned(), Grouped::default(), Rules::default()))
                }
                false => {
                    let upper = self.changes_dir();
                    let generation = state::generation(upper).map(|time| (upper.to_owned(), time));
                    Ok(Review {
                        generation,
                        ..Review::of_parts(&self.parts(Sandbox::open_read_only)?, options)?
                    })
                }
            }
        })
    }

    /// The files that the set's commands have read, sorted. Those in the tree start at its root, and those in the home
    /// directory, which only a [protected](crate::RunOptions::protect) session sees being read, are absolute.
    ///
    /// It leaves out empty files, files that the commands had written themselves, and those whose changes have since
    /// been applied or discarded.
    ///
    /// # Errors
    /// Those of [`Sandbox::review`].
    pub fn files_read(&self) -> Result<Vec<PathBuf>> {
        self.check_owner()?;
        let is_stored = self.changes_dir().exists() || self.in_state_dir().is_none();
        public(|| {
            let mut all = Vec::new();
            for part in is_stored
                .then(|| self.parts(Sandbox::open_read_only))
                .transpose()?
                .unwrap_or_default()
            {
                // The server takes a look at an empty file for a read, since the kernel asks for nothing more.
                let is_empty = |path: &PathBuf| {
                    part.root.join(path).symlink_metadata().is_ok_and(|file| file.len() == 0)
                };
                all.extend(
                    part.set
                        .files_read()?
                        .iter()
                        .filter(|path| !is_empty(path))
                        .map(|path| part.shown(path)),
                );
            }
            Ok(all)
        })
    }
}

impl Review {
    fn of(tree: PathBuf, changes: Grouped, rules: Rules) -> Review {
        let (unfinished, patch_source, generation, outside) = Default::default();
        Review {
            area: Area::Tree,
            outside,
            is_folded: true,
            tree,
            changes,
            rules,
            unfinished,
            patch_source,
            generation,
        }
    }

    fn of_parts(parts: &[Part], options: &ReviewOptions) -> anyhow::Result<Review> {
        let at = |number| history::numbers_at(parts, number);
        let from = options.between.map(|(from, _)| at(from)).transpose()?;
        let to = options.between.and_then(|(_, to)| to.map(at)).transpose()?;
        let mut whole = Review::of(parts[0].root.clone(), Grouped::default(), Rules::default());
        for (part, paths) in parts::select(parts, &options.paths) {
            let index = parts.iter().take_while(|other| other.area != part.area).count();
            let between = from.as_ref().map(|from| (from[index], to.as_ref().map(|to| to[index])));
            match Review::new(part, &ReviewOptions { paths, between, ..options.clone() })? {
                review if part.area == Area::Tree => whole = review,
                review => {
                    whole.unfinished = whole.unfinished.or(review.unfinished);
                    let has_changes = review.entries().next().is_some();
                    whole.outside.extend(has_changes.then_some(review));
                }
            }
        }
        Ok(whole)
    }

    fn check_current(&self) -> Result<()> {
        match &self.generation {
            Some((upper, time)) if state::generation(upper) != Some(*time) => {
                let message =
                    "the changes have been added to, applied or dropped since this review";
                Err(Error::new(ErrorKind::StaleReview, message))
            }
            _ => Ok(()),
        }
    }

    fn new(part: &Part, options: &ReviewOptions) -> anyhow::Result<Review> {
        let Part { area, root: tree, upper, set } = part;
        let unfinished = set.last_apply().filter(|last| last.is_interrupted).map(|last| {
            // Only an apply that was complete has a time.
            if last.time.is_some() { Unfinished::Undo } else { Unfinished::Apply }
        });
        let mut changes = match options.between {
            Some((from, Some(to))) => set.at_checkpoint(from)?.diff_to(&set.at_checkpoint(to)?)?,
            Some((from, None)) => set.at_checkpoint(from)?.diff_to(set)?,
            None if options.each_file => set.diff_each_file()?,
            None => set.diff()?,
        };
        let needs_files = !options.each_file && changes.iter().any(change::is_renamed_dir);
        let selection = Selection::new(&options.paths, tree, &changes)?;
        changes.retain(|change| change::paths(change).any(|path| selection.contains(path)));
        // A server drops git's leftovers when it ends, so one that is still going on has them.
        changes.retain(|change| options.all || !git::is_leftover(tree, upper, change));
        let rules = match options.between.is_some() || *area == Area::Home || changes.is_empty() {
            true => Rules::default(),
            false => Rules::new(tree, upper, set, &changes, |path| selection.contains(path))?,
        };
        let patch_source = needs_files.then(|| (part.clone(), options.clone().each_file(true)));
        let changes = match options.all || *area == Area::Home {
            true => Grouped::all_plain(changes),
            false => Grouped::with_named(tree, changes, selection.paths()),
        };
        let is_folded = !options.all && options.paths.is_empty();
        Ok(Review {
            area: *area,
            is_folded,
            unfinished,
            patch_source,
            ..Review::of(tree.clone(), changes, rules)
        })
    }

    /// Where this review's changes are.
    pub fn area(&self) -> Area {
        self.area
    }

    /// The directory that its paths start at.
    pub fn root(&self) -> &Path {
        &self.tree
    }

    /// A review for each other area that has changes.
    pub fn outside(&self) -> &[Review] {
        &self.outside
    }

    /// Whether an apply or an undo was interrupted.
    pub fn unfinished(&self) -> Option<Unfinished> {
        self.unfinished
    }

    /// Every change: first the plain ones, then the ignored ones, then those in git directories.
    /// Each group is sorted by path.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.changes.iter().map(|(change, group)| Entry { review: self, change, group })
    }

    /// The refs and stashes that an apply would make, move or delete.
    pub fn refs(&self) -> Vec<RefChange> {
        self.rules.updates.ref_changes()
    }

    /// Writes a patch of the [plain](Group::Plain) changes that `git apply` takes. It is against the
    /// versions that the command started from, so it never reverts an edit of the user's. A file that
    /// has control characters is written as binary, so the patch is safe to show on a terminal.
    ///
    /// # Errors
    /// Those of `output`, and of listing the files in a renamed directory. A file that cannot be
    /// read is [omitted](Omitted) instead. If the review is stale, the error wraps an [`Error`] of the
    /// kind [`ErrorKind::StaleReview`].
    pub fn write_patch(&self, mut output: impl Write) -> io::Result<Omitted> {
        self.for_each_patch_line(|_, line| {
            output.write_all(line).and_then(|()| output.write_all(b"\n"))
        })
    }

    /// As [`Review::write_patch`], for a caller that colours the patch. `each` gets every line without
    /// its newline. The two headers for a change of mode come in one call, with a newline between them.
    ///
    /// # Errors
    /// Those of `each`, and the others of [`Review::write_patch`].
    pub fn for_each_patch_line(
        &self,
        mut each: impl FnMut(PatchLine, &[u8]) -> io::Result<()>,
    ) -> io::Result<Omitted> {
        self.check_current().map_err(io::Error::other)?;
        let by_file = self
            .patch_source
            .as_ref()
            .map(|(part, options)| public(|| Review::new(part, options)).map_err(io::Error::other));
        let by_file = by_file.transpose()?;
        patch::write(&self.tree, &by_file.as_ref().unwrap_or(self).changes.plain, &mut each)
    }
}

impl fmt::Debug for Review {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Review").field("tree", &self.tree).finish_non_exhaustive()
    }
}

impl<'a> Entry<'a> {
    /// The overlay's change, with its paths and the file's versions. The paths start at its review's
    /// [root](Review::root).
    pub fn change(&self) -> &'a Change {
        self.change
    }

    /// Whether the change is in a git directory, is ignored by git, or is neither.
    pub fn group(&self) -> Group {
        self.group
    }

    /// The file's type after the change, or before it if the file is removed.
    pub fn file_type(&self) -> FileType {
        change::file_type(self.change)
    }

    /// The conflict that would stop an apply. Unlike [`Change::conflict`], this leaves out those that
    /// an apply resolves by itself, as when both sides have written to a reflog.
    pub fn conflict(&self) -> Option<Conflict> {
        let (change, Review { tree, rules, .. }) = (self.change, self.review);
        let kind = change.conflict()?;
        if kind != overlay::ConflictKind::Hidden && rules.resolves_conflict(change.path()) {
            return None;
        }
        // The real tree has a renamed file under its old path.
        let old_path = change.renamed_from().filter(|_| kind == overlay::ConflictKind::Changed);
        Some(Conflict::of_file(tree, old_path.unwrap_or(change.path()), kind))
    }

    /// How many lines the change adds, and how many it removes. `None` if either version is binary,
    /// or has 1 GiB or more.
    ///
    /// # Errors
    /// If a version of the file cannot be read, and [`ErrorKind::StaleReview`].
    pub fn lines_added_and_removed(&self) -> Result<Option<(usize, usize)>> {
        self.review.check_current()?;
        let (change, base) = (self.change, self.change.base());
        let (old, new) = (base.as_ref().or(change.before()), change.after());
        if old.into_iter().chain(new).any(|file| file.len() >= patch::MAX_LEN) {
            return Ok(None);
        }
        let read = |version: Option<&Version>| {
            let data = version.map_or(Ok(Vec::new()), Version::read);
            data.with_context(|| format!("cannot read {:?}", change.path()))
        };
        public(|| {
            let (old, new, mut counts) = (read(old)?, read(new)?, (0, 0));
            if old.contains(&0) || new.contains(&0) {
                return Ok(None);
            }
            lines::each_replacement([&old, &new], |[removed, added]| {
                counts.0 += lines::lines(&new[added]).count();
                counts.1 += lines::lines(&old[removed]).count();
                Ok(())
            })?;
            Ok(Some(counts))
        })
    }
}

impl fmt::Display for Entry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&change::label(self.change))
    }
}

impl fmt::Debug for Entry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry").field("change", self.change).field("group", &self.group).finish()
    }
}
