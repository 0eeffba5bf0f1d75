//! How the changes in git directories are applied.
//!
//! The overlay treats all files alike. These rules tell it which files to leave to git (the refs),
//! which conflicts mean nothing (objects, reflogs, an index that was only refreshed), and which must
//! never be forced (a ref that has to be applied as a file).

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;
use lightfoot::overlay::{Apply, Change, ChangeSet, OnConflict};

use super::baseline::{Baseline, key};
use super::changes::{GitChanges, is_unchanged};
use super::locks::{is_lockable, lock_of};
use super::new_repository::NewRepository;
use super::ref_merge::RefMerge;
use super::reftable::TABLES_LIST;
use super::repository::{GitDirFinder, INFORMATIONAL_FILES, IndexDigest, Repository, is_in_git};
use super::updates::Updates;
use crate::change::{file_type, is_renamed_dir, paths};
use crate::warning::Warning;

/// The rules for one list of changes. All paths start at the tree's root.
#[derive(Default)]
pub struct Rules {
    /// What git has to do to the refs once the files are in place.
    pub updates: Updates,
    /// The git directories that would be removed, or replaced by others.
    pub removed: Vec<PathBuf>,
    /// Why some refs have to be applied as files, or an index cannot be applied.
    pub warnings: Vec<Warning>,
    /// The git directories whose refs have to be applied as files, and whose real `packed-refs` has
    /// changed. The user may have moved a ref in that file, and no conflict would show it.
    pub blocked: Vec<PathBuf>,
    /// The files in git directories in which the user would lose something, each with a phrase that
    /// says what.
    pub losses: Vec<(PathBuf, &'static str)>,
    /// What to do about a conflict at or below a path.
    resolutions: BTreeMap<PathBuf, OnConflict>,
    /// The paths at and below which changes are dropped without being written.
    omitted: BTreeSet<PathBuf>,
    /// The object directories, from which nothing is removed. An object that the command has pruned
    /// may be needed by a real ref that the command never saw.
    spared: BTreeSet<PathBuf>,
}

/// Whether a file stores refs of the repository or of a linked worktree. `path` starts at the git directory.
fn is_ref_file(path: &Path) -> bool {
    let has = |wanted: &str| path.iter().any(|name| name == wanted);
    GitChanges::holds_refs(path)
        || path.starts_with("worktrees")
            && !has("logs")
            && (has("refs") || has("reftable") || path.ends_with("HEAD"))
}

fn is_reflog(path: &Path) -> bool {
    path.starts_with("logs")
        || path.starts_with("worktrees") && path.iter().any(|name| name == "logs")
}

/// Whether a file is a loose object or part of a pack. Those are named by their contents, so they never change.
fn is_object(path: &Path) -> bool {
    path.starts_with("objects")
        && !path.starts_with("objects/info")
        && !path.ends_with("multi-pack-index")
}

fn is_informational(path: &Path) -> bool {
    INFORMATIONAL_FILES.map(Path::new).contains(&path)
}

/// The old path of each directory that the command has renamed, by its new path.
struct RenamedDirs<'a>(HashMap<&'a Path, &'a Path>);

impl<'a> RenamedDirs<'a> {
    fn new(changes: &'a [Change]) -> Self {
        let dirs = changes.iter().filter(|change| is_renamed_dir(change));
        RenamedDirs(dirs.filter_map(|dir| Some((dir.path(), dir.renamed_from()?))).collect())
    }

    /// The real tree's path for the file that the overlay shows at `path`.
    fn real_path(&self, path: &Path) -> PathBuf {
        let renamed = path
            .ancestors()
            .filter(|_| !self.0.is_empty())
            .find_map(|above| Some((self.0.get(above)?, path.strip_prefix(above).ok()?)));
        renamed.map_or(path.to_owned(), |(from, rest)| from.iter().chain(rest).collect())
    }
}

/// The changes in git directories, sorted by the repository that they belong to.
#[derive(Default)]
struct ByRepository<'a> {
    /// The key is a git directory's path in the real tree, and then its path in the overlay.
    existing: BTreeMap<(PathBuf, &'a Path), Vec<&'a Change>>,
    /// The git directories that the command has made.
    new: Vec<&'a Path>,
}

impl<'a> ByRepository<'a> {
    fn new(tree: &Path, changes: &[&'a Change], renamed: &RenamedDirs) -> Self {
        let (mut sorted, mut finder) = (ByRepository::default(), GitDirFinder::default());
        let mut repository_of = |path: &'a Path| {
            let real = renamed.real_path(path);
            let dir = finder.innermost(tree, &real)?;
            let depth = real.strip_prefix(dir).ok()?.iter().count();
            Some((dir.to_owned(), path.ancestors().nth(depth)?))
        };
        for &change in changes {
            // A rename can belong to two repositories.
            let owners: BTreeSet<_> = paths(change).filter_map(&mut repository_of).collect();
            if owners.is_empty()
                && change.path().ends_with(".git/HEAD")
                && change.before().is_none()
            {
                sorted.new.extend(change.path().parent());
            }
            owners
                .into_iter()
                .for_each(|dirs| sorted.existing.entry(dirs).or_default().push(change));
        }
        sorted
    }
}

/// What the command has done to an existing repository as a whole.
enum Fate {
    /// It is still at its path.
    InPlace,
    /// It is in a directory that was renamed, and these are its changes at the new path.
    Renamed,
    /// It was renamed, and these are the changes at its old path, which need no rules.
    RenamedAway,
    Removed,
    /// It was removed, and another repository was made at its path.
    Replaced,
}

impl Fate {
    /// `real_dir` is the git directory's path in the real tree, and `their_dir` in the overlay.
    fn of(set: &ChangeSet, changes: &GitChanges, real_dir: &Path, their_dir: &Path) -> Fate {
        let head = changes.change("HEAD");
        let has_head_left =
            |head: &Change| head.renamed_from().is_some() && !head.path().starts_with(their_dir);
        if head.is_some_and(|head| head.after().is_none() || !is_in_git(head.path())) {
            Fate::Removed
        } else if real_dir == their_dir && head.is_some_and(has_head_left) {
            Fate::RenamedAway
        } else if set.is_replaced(their_dir) {
            Fate::Replaced
        } else if real_dir == their_dir {
            Fate::InPlace
        } else {
            Fate::Renamed
        }
    }
}

/// The state of the linked worktree whose index is at `path` in the git directory, if the real one has that worktree.
fn worktree_of<'a>(repository: &Repository<'a>, path: &Path) -> Option<Repository<'a>> {
    let dir = path.parent().filter(|dir| {
        dir.parent() == Some(Path::new("worktrees")) && repository.path(dir).is_dir()
    })?;
    Some(Repository { dir: repository.dir.join(dir), ..*repository })
}

fn has_head_moved(repository: &Repository, baseline: &Baseline) -> bool {
    ["logs/HEAD", TABLES_LIST].iter().any(|file| baseline.is_newer(&repository.path(file)))
}

/// Whether both sides have committed in the worktree whose index is at `path`, and the user's commit stays. Its index then must too.
fn keeps_worktree_s_branch(
    repository: &Repository,
    path: &Path,
    merge: &RefMerge,
    baseline: &Baseline,
) -> bool {
    let is_moved = |(branch, state): &(Vec<u8>, PathBuf)| {
        Some(&**state) == path.parent() && merge.update.refs.iter().any(|step| step.name == *branch)
    };
    !merge.divergences.is_empty()
        && worktree_of(repository, path).is_some_and(|worktree| has_head_moved(&worktree, baseline))
        && !repository.busy_branches().iter().any(is_moved)
}

/// The two sides' versions of one index. A digest takes a run of git, so each is computed at most once.
struct IndexPair<'a> {
    repository: &'a Repository<'a>,
    changes: &'a GitChanges<'a>,
    /// The index's path in the git directory.
    path: &'a Path,
    real: OnceCell<Option<IndexDigest>>,
    theirs: OnceCell<Option<IndexDigest>>,
}

impl<'a> IndexPair<'a> {
    fn new(repository: &'a Repository, changes: &'a GitChanges, path: &'a Path) -> Self {
        IndexPair { repository, changes, path, real: OnceCell::new(), theirs: OnceCell::new() }
    }

    /// `None` if the real repository has no such file.
    fn real(&self) -> Option<&IndexDigest> {
        let read = || std::fs::read(self.repository.path(self.path)).ok();
        self.real.get_or_init(|| read().map(|index| self.repository.index_digest(&index))).as_ref()
    }

    /// `None` if the command has not written the file.
    fn theirs(&self) -> Result<Option<&IndexDigest>> {
        let index = if self.theirs.get().is_none() { self.changes.file(self.path)? } else { None };
        Ok(self.theirs.get_or_init(|| Some(self.repository.index_digest(&index?))).as_ref())
    }
}

impl Rules {
    /// Makes the rules for `changes`, which are some or all of those in `set`. `is_selected` says
    /// whether all the changes below a path are among them.
    pub fn new(
        tree: &Path,
        upper: &Path,
        set: &ChangeSet,
        changes: &[Change],
        is_selected: impl Fn(&Path) -> bool,
    ) -> Result<Rules> {
        let in_git = |change: &&Change| paths(change).any(is_in_git);
        // A renamed directory is listed as one change, but in a git directory each file counts.
        let by_file =
            changes.iter().filter(in_git).any(is_renamed_dir).then(|| set.diff_each_file());
        let by_file = by_file.transpose()?;
        let in_git: Vec<_> = match &by_file {
            Some(all) => all.iter().filter(in_git).filter(|one| is_selected(one.path())).collect(),
            None => changes.iter().filter(in_git).collect(),
        };
        let ByRepository { existing, new } =
            ByRepository::new(tree, &in_git, &RenamedDirs::new(changes));

        let mut rules = Rules::default();
        rules.updates.new_repositories =
            new.iter().map(|dir| NewRepository::new(dir, &in_git, false)).collect();
        let baseline =
            if existing.is_empty() { Baseline::default() } else { Baseline::load(upper)? };
        for ((real_dir, dir), changes) in existing {
            let repository = Repository { tree, dir: dir.to_owned() };
            let changes = GitChanges::new(&repository, changes);
            match Fate::of(set, &changes, &real_dir, dir) {
                Fate::InPlace => {
                    rules.add_in_place(set, &repository, &changes, &baseline, is_selected(dir))?
                }
                Fate::Renamed => {
                    rules.add_renamed(&Repository { tree, dir: real_dir }, dir, &changes, &baseline)
                }
                Fate::RenamedAway => {}
                Fate::Removed => rules.add_removed(dir),
                Fate::Replaced => {
                    rules.add_removed(dir);
                    rules.updates.new_repositories.push(NewRepository::new(dir, &in_git, true));
                }
            }
        }
        Ok(rules)
    }

    fn add_removed(&mut self, dir: &Path) {
        // A submodule's git directory goes with its parent's, and needs no mention of its own.
        if !self.removed.last().is_some_and(|above| dir.starts_with(above)) {
            self.removed.push(dir.to_owned());
        }
    }

    /// Adds the rules for a repository that the overlay shows at `their_dir`. A renamed directory can
    /// only be applied whole, so its refs cannot be left to git.
    fn add_renamed(
        &mut self,
        real: &Repository,
        their_dir: &Path,
        changes: &GitChanges,
        baseline: &Baseline,
    ) {
        let is_edited = |change: &Change| change.is_modified() || change.renamed_from().is_none();
        let refs: Vec<_> = changes
            .all()
            .filter(|(path, change)| {
                is_ref_file(path) && is_edited(change) && !file_type(change).is_dir()
            })
            .map(|(path, _)| (real.dir.join(path), OnConflict::Stop))
            .collect();
        if !refs.is_empty() {
            self.warnings.push(Warning::Git { message: format!(
                "{their_dir:?} is in a renamed directory, so its refs are applied as files; to have \
                 them named and merged, give that its old name in a run"
            ) });
            self.resolutions.extend(refs);
            self.block_if_repacked(real, baseline);
        }
    }

    fn block_if_repacked(&mut self, repository: &Repository, baseline: &Baseline) {
        if baseline.is_newer(&repository.path("packed-refs")) {
            self.blocked.push(repository.dir.clone());
        }
    }

    /// Adds the rules for a repository that is at the same path on both sides. `is_whole` says whether
    /// all of its changes are being applied.
    fn add_in_place(
        &mut self,
        set: &ChangeSet,
        repository: &Repository,
        changes: &GitChanges,
        baseline: &Baseline,
        is_whole: bool,
    ) -> Result<()> {
        let dir = &repository.dir;
        self.spared.insert(dir.join("objects"));
        // If both sides have written one of these, the real one is as good as the command's.
        let harmless = INFORMATIONAL_FILES.into_iter().chain(["objects", "logs"]);
        self.resolutions.extend(harmless.map(|name| (dir.join(name), OnConflict::KeepLower)));
        let merge = self.merge_refs(repository, changes, baseline, is_whole);
        let is_informational = |path: &&Path| {
            path.starts_with("worktrees")
                && INFORMATIONAL_FILES.iter().any(|name| path.ends_with(name))
        };
        let of_worktrees = changes.all().map(|(path, _)| path).filter(is_informational);
        self.resolutions.extend(of_worktrees.map(|path| (dir.join(path), OnConflict::KeepLower)));
        let main_index = IndexPair::new(repository, changes, Path::new("index"));
        let mut worktree_indexes = Vec::new();

        for (path, change) in changes.all() {
            let is_dir = file_type(change).is_dir();
            if merge.is_some() && GitChanges::holds_refs(path) {
                // git updates these. All of `refs/` or `reftable/` is omitted at once, because the
                // overlay cannot omit just one end of a rename inside them.
                let top =
                    if is_reflog(path) { path } else { path.iter().next().map_or(path, Path::new) };
                self.omitted.insert(dir.join(top));
            } else if is_ref_file(path) && !is_dir {
                self.resolutions.insert(dir.join(path), OnConflict::Stop);
            } else if is_reflog(path)
                && change.conflict().is_some()
                && !(is_dir && repository.path(path).is_dir())
            {
                self.omitted.extend(paths(change).map(Path::to_owned));
            } else if path.ends_with("index")
                && !path.starts_with("refs")
                && change.renamed_from().is_none()
            {
                if merge
                    .as_ref()
                    .is_some_and(|merge| keeps_worktree_s_branch(repository, path, merge, baseline))
                {
                    self.omitted.insert(dir.join(path));
                } else if path != main_index.path {
                    let index = IndexPair::new(repository, changes, path);
                    self.add_index(&index, baseline)?;
                    let staged = worktree_of(repository, path).and(index.theirs()?);
                    worktree_indexes.extend(staged.map(|staged| {
                        (path.as_os_str().as_encoded_bytes().into(), staged.text.clone())
                    }));
                } else if merge.as_ref().is_some_and(|merge| merge.keeps_real_index) {
                    self.omitted.insert(dir.join(path));
                } else {
                    self.add_index(&main_index, baseline)?;
                }
            } else {
                self.add_other_file(dir, path, change);
            }
        }

        let RefMerge { mut update, divergences, .. } = merge.unwrap_or_default();
        (update.git, update.worktree_indexes) =
            (dir.as_os_str().as_encoded_bytes().into(), worktree_indexes);
        if !self.omitted.contains(&dir.join("index"))
            && let Some(theirs) = main_index.theirs()?
        {
            update.staged = Some(theirs.text.clone());
            update.staged_before = main_index.real().map(|real| real.text.clone());
        }
        for (path, _) in changes.all().filter(|(path, _)| is_lockable(path)) {
            let (file, parent) = (dir.join(path), dir.join(path.parent().unwrap_or(path)));
            // A lock file in a directory that comes or goes would be in the way of the apply or its undo.
            let is_in_lasting_dir =
                repository.tree.join(&parent).is_dir() && !set.is_replaced(&parent);
            if is_in_lasting_dir && !self.is_omitted(&file) {
                update.locked_files.push(path.as_os_str().as_encoded_bytes().into());
                // The command may have left a lock file there, or removed one. Neither change must meet ours.
                self.omitted.insert(lock_of(&file));
            }
        }
        self.updates.repositories.push(update);
        self.updates.divergences.extend(divergences);
        Ok(())
    }

    /// `None` if the command has changed no ref, or if the refs have to be applied as files.
    fn merge_refs(
        &mut self,
        repository: &Repository,
        changes: &GitChanges,
        baseline: &Baseline,
        is_whole: bool,
    ) -> Option<RefMerge> {
        if !changes.all().any(|(path, _)| GitChanges::holds_refs(path)) {
            return None;
        }
        if is_whole && !changes.has_changed_ref_format() {
            match RefMerge::new(repository, changes, baseline) {
                Ok(merge) => return Some(merge),
                Err(error) => self.warnings.push(Warning::Git {
                    message: format!(
                        "the refs in {:?} can only be applied as files: {error:#}",
                        repository.dir
                    ),
                }),
            }
        }
        self.block_if_repacked(repository, baseline);
        None
    }

    /// Adds the rule for an index. `git status` rewrites that file without staging anything, so the
    /// two sides conflict only if both have changed what is staged.
    fn add_index(&mut self, index: &IndexPair, baseline: &Baseline) -> Result<()> {
        let IndexPair { repository, changes, path, .. } = *index;
        let (is_main, full_path) = (path == Path::new("index"), repository.dir.join(path));
        let (theirs, real) = (index.theirs()?, index.real());
        if real.is_some_and(|real| !real.is_readable) {
            return Ok(());
        }
        if theirs.is_some_and(|theirs| !theirs.is_readable) {
            // A split index is unreadable only because its shared part has not been applied yet.
            let is_split =
                changes.all().any(|(path, _)| path.to_string_lossy().contains("sharedindex"));
            if real.is_some() && !is_split {
                let text = format!("git cannot read the program's {full_path:?}, so yours stays");
                self.warnings.push(Warning::Git { message: text });
                self.omitted.insert(full_path);
            }
            return Ok(());
        }

        let [theirs, real] = [theirs, real].map(|digest| digest.map(|digest| &digest.text));
        let base = (is_main && baseline.covers(repository))
            .then(|| baseline.values.get(&key(repository, "index")));
        if theirs == real || base == Some(theirs) {
            self.resolutions.insert(full_path, OnConflict::KeepLower);
            return Ok(());
        }
        let owner = if is_main { Some(repository.clone()) } else { worktree_of(repository, path) };
        let has_user_staged = owner.as_ref().is_some_and(Repository::has_staged_changes);
        if has_user_staged {
            self.losses.push((full_path.clone(), "replaces yours, which has staged changes"));
        }
        let has_user_only_refreshed = match base {
            Some(base) => base == real,
            None => {
                !has_user_staged && owner.is_some_and(|owner| !has_head_moved(&owner, baseline))
            }
        };
        if has_user_only_refreshed {
            self.resolutions.insert(full_path, OnConflict::Overwrite);
        }
        Ok(())
    }

    /// Adds the rule, if any, for a file at `path` in `dir` that is neither a ref nor an index.
    fn add_other_file(&mut self, dir: &Path, path: &Path, change: &Change) {
        let Some((before, after)) = change.before().zip(change.after()) else { return };
        if before.file_type().is_dir() || !change.is_modified() {
            return;
        }
        let is_in_place = change.renamed_from().is_none();
        if is_object(path) && is_in_place {
            self.omitted.insert(dir.join(path));
        } else if is_reflog(path) && after.len() < before.len() && is_in_place {
            // `git gc` writes a reflog's old bytes again. The user's longer one then stays.
            self.losses.extend((!is_unchanged(change)).then(|| (dir.join(path), "loses entries")));
        } else if path.starts_with("info")
            && !is_informational(path)
            && !path.ends_with("attributes")
        {
            self.losses.push((dir.join(path), "is overwritten"));
        }
    }

    /// Adds the rules to the options of the overlay's apply, with the ref updates as its note.
    pub fn add_to(&self, mut options: Apply) -> Result<Apply> {
        options = self.spared.iter().fold(options, Apply::spare);
        options = self.omitted.iter().fold(options, Apply::omit);
        for (path, resolution) in &self.resolutions {
            options = options.on_conflict(path, *resolution);
        }
        Ok(options.note(self.updates.to_note()?))
    }

    /// Whether a conflict at `path` means that the user has moved a ref, so that it cannot be forced.
    pub fn is_unforceable(&self, path: &Path) -> bool {
        self.resolutions.get(path) == Some(&OnConflict::Stop)
    }

    /// Whether a conflict at `path` does not stop an apply.
    pub fn resolves_conflict(&self, path: &Path) -> bool {
        let resolution = path.ancestors().find_map(|above| self.resolutions.get(above));
        self.is_omitted(path) || resolution.is_some_and(|how| *how != OnConflict::Stop)
    }

    fn is_omitted(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.omitted.contains(above))
    }

    /// Whether a summary need not mention the removal of `path`. Either the removal is not applied or
    /// loses nothing, or the file is the reflog of a ref whose deletion is listed anyway.
    pub fn is_harmless_removal(&self, path: &Path) -> bool {
        let is_harmless_in = |dir: &Path| {
            let within = path.strip_prefix(dir).unwrap_or(path);
            within.starts_with("objects")
                || within.starts_with("logs/refs")
                || is_informational(within)
        };
        self.is_omitted(path)
            || path
                .ancestors()
                .any(|dir| self.spared.contains(&dir.join("objects")) && is_harmless_in(dir))
    }
}
