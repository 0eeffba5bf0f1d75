//! Having git update refs and stashes, and reverse those updates.
//!
//! The list of updates is stored as JSON with the apply, so that it can be taken up again after a
//! kill, and be reversed by an undo. Each ref is changed only from the value that the list expects,
//! so it is safe to repeat either direction.
//!
//! The `serde` names in this module are a stored format, and must not change.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use lightfoot::overlay::Undo;
use serde::{Deserialize, Serialize};

use super::baseline::Baseline;
use super::command::run;
use super::locks::{self, Locks};
use super::new_repository::NewRepository;
use super::repository::{HEAD, INFORMATIONAL_FILES, Refs, Repository, SYMBOLIC, Stash};
use crate::warning::Warning;

const FORMAT: u64 = 1;

/// One ref's change. `None` stands for a ref that does not exist.
#[derive(Clone, Serialize, Deserialize)]
pub struct RefUpdate {
    pub name: Vec<u8>,
    pub from: Option<Vec<u8>>,
    pub to: Option<Vec<u8>>,
}

/// The updates to one repository, and what an undo needs to know about it.
#[derive(Default, Serialize, Deserialize)]
pub struct RepositoryUpdate {
    /// The git directory, from the tree's root.
    pub git: Vec<u8>,
    #[serde(rename = "moves")]
    pub refs: Vec<RefUpdate>,
    /// The stashes before and after the apply, oldest first. `None` if they do not change.
    pub stashes: Option<[Vec<Stash>; 2]>,
    /// The digest of the index that is applied. `None` if none is.
    pub staged: Option<String>,
    /// The digest of the real index before the apply.
    pub staged_before: Option<String>,
    /// The value of HEAD after the apply.
    pub head: Option<Vec<u8>>,
    /// The paths in the git directory of the worktrees, rebases and bisections that the command has
    /// changed. They do not count as the user's use of a branch.
    #[serde(rename = "own_states")]
    pub their_states: Vec<Vec<u8>>,
    /// The baseline's values for all that the command has changed. An undo puts them back in the
    /// baseline.
    #[serde(rename = "began")]
    pub bases: BTreeMap<String, Option<String>>,
    /// Whether `bases` is the whole baseline, so that a ref which it lacks did not exist.
    pub has_all_refs: bool,
    /// The files in the git directory that are written under git's lock files.
    #[serde(default)]
    pub locked_files: Vec<Vec<u8>>,
    /// The path in the git directory of each linked worktree's index that is applied, with its digest.
    #[serde(default)]
    pub worktree_indexes: Vec<(Vec<u8>, String)>,
}

/// All that git has to do for one apply.
#[derive(Serialize, Deserialize)]
pub struct Updates {
    format: u64,
    #[serde(rename = "all")]
    pub repositories: Vec<RepositoryUpdate>,
    pub new_repositories: Vec<NewRepository>,
    /// A message for the user about each ref that both sides have moved.
    #[serde(rename = "remarks")]
    pub divergences: Vec<String>,
}

impl Default for Updates {
    fn default() -> Updates {
        Updates {
            format: FORMAT,
            repositories: Vec::new(),
            new_repositories: Vec::new(),
            divergences: Vec::new(),
        }
    }
}

impl RepositoryUpdate {
    pub fn dir(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.git))
    }

    fn repository<'a>(&self, tree: &'a Path) -> Repository<'a> {
        Repository { tree, dir: self.dir().to_owned() }
    }

    fn lock_of(&self, name: &[u8]) -> PathBuf {
        locks::lock_of(&self.dir().join(OsStr::from_bytes(name)))
    }

    /// The lock files that git will take to update the refs.
    fn ref_locks(&self) -> Vec<PathBuf> {
        let branch = self.head.as_ref().and_then(|head| head.strip_prefix(SYMBOLIC));
        let mut names = BTreeSet::new();
        for step in &self.refs {
            names.extend([&step.name[..], b"reftable/tables.list"]);
            names.extend((Some(&step.name[..]) == branch).then_some(HEAD));
            names.extend(step.to.is_none().then_some(&b"packed-refs"[..]));
        }
        names.into_iter().map(|name| self.lock_of(name)).collect()
    }

    /// The refs that an undo must leave because the user is using them: the branches in the user's
    /// worktrees and rebases, and HEAD with its branch if the user has committed, staged or
    /// switched since the apply. `moved` are the refs that the user has moved.
    fn in_use(&self, repository: &Repository, real: &Refs, moved: &[&RefUpdate]) -> Vec<Vec<u8>> {
        let mut all: Vec<_> = repository
            .busy_branches()
            .into_iter()
            .filter(|busy| !self.their_states.contains(&busy.1.as_os_str().as_bytes().to_vec()))
            .map(|busy| busy.0)
            .collect();
        let branch = real.get(HEAD).and_then(|head| head.strip_prefix(SYMBOLIC)).unwrap_or(HEAD);
        let has_switched =
            self.refs.iter().any(|step| step.name == HEAD && real.get(HEAD) == step.to.as_ref());
        let has_worked = moved.iter().any(|step| step.name == branch)
            || has_switched && self.has_index_changed(repository);
        let is_elsewhere = real.get(HEAD) != self.head.as_ref()
            && !self
                .refs
                .iter()
                .any(|step| step.name == HEAD && real.get(HEAD) == step.from.as_ref());
        if has_worked || is_elsewhere {
            all.extend([HEAD.to_vec(), branch.to_vec()]);
        }
        all
    }

    /// Whether the real index stages neither what it did before the apply nor what the apply put
    /// there.
    fn has_index_changed(&self, repository: &Repository) -> bool {
        self.staged.is_some()
            && ![&self.staged, &self.staged_before].contains(&&repository.real_index_digest())
    }

    /// Makes the updates, or if `is_reversed` takes them back. Returns the refs that have neither
    /// their old nor their new value, and when reversing also those that are in use. If there are
    /// any, a reversal changes the others, and a forward update changes nothing.
    fn apply(&self, tree: &Path, is_reversed: bool) -> Result<Vec<PathBuf>> {
        if self.refs.is_empty() && self.stashes.is_none() {
            return Ok(Vec::new());
        }
        let (repository, reason) = (
            self.repository(tree),
            if is_reversed { "lightfoot: undo" } else { "lightfoot: apply" },
        );
        let (real, mut moves) = (repository.refs()?, self.refs.clone());
        moves
            .iter_mut()
            .filter(|_| is_reversed)
            .for_each(|step| std::mem::swap(&mut step.from, &mut step.to));
        moves.retain(|step| real.get(&step.name) != step.to.as_ref());
        let (mut due, mut moved): (Vec<_>, Vec<_>) =
            moves.iter().partition(|step| real.get(&step.name) == step.from.as_ref());
        if is_reversed {
            let in_use = self.in_use(&repository, &real, &moved);
            moved.extend(due.extract_if(.., |step| in_use.contains(&step.name)));
        } else {
            check_history(&repository, &due)?;
        }
        if moved.is_empty() || is_reversed {
            move_refs(&repository, &due, reason)?;
            if let Some([before, after]) = &self.stashes {
                let (from, to) = if is_reversed { (after, before) } else { (before, after) };
                set_stashes(&repository, from, to)?;
            }
        }
        Ok(moved.iter().map(|step| self.dir().join(OsStr::from_bytes(&step.name))).collect())
    }
}

/// Checks that the history behind each new value is complete. The user may have pruned a commit
/// that the command's commits build on.
fn check_history(repository: &Repository, moves: &[&RefUpdate]) -> Result<()> {
    let ids =
        moves.iter().filter_map(|step| step.to.as_deref()).filter(|to| !to.starts_with(SYMBOLIC));
    let ids: Vec<_> = ids.flat_map(|id| id.iter().chain(b"\n")).copied().collect();
    let walked = (!ids.is_empty())
        .then(|| run(&mut repository.git("rev-list --quiet --stdin --not --branches"), &ids));
    walked.transpose().map(drop).context("a commit that the program's refs lead to is missing")
}

fn move_refs(repository: &Repository, moves: &[&RefUpdate], reason: &str) -> Result<()> {
    // One transaction cannot delete `a` and make `a/b`, nor move both HEAD and its branch, so there
    // are up to three.
    let (mut deletions, mut others, mut head, mut symbolic) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for RefUpdate { name, from, to } in moves {
        let zeros = vec![b'0'; to.as_ref().map_or(0, Vec::len)];
        let expected = from
            .as_deref()
            .map_or(&zeros[..], |from| if from.starts_with(SYMBOLIC) { b"" } else { from });
        match to.as_deref().map(|to| (to, to.strip_prefix(SYMBOLIC))) {
            Some((_, Some(target))) => symbolic.push([name, target].map(OsStr::from_bytes)),
            Some((id, None)) => if name == HEAD { &mut head } else { &mut others }.extend(
                [b"option no-deref\0update ", &name[..], b"\0", id, b"\0", expected, b"\0"]
                    .concat(),
            ),
            None => deletions
                .extend([b"option no-deref\0delete ", &name[..], b"\0", expected, b"\0"].concat()),
        }
    }
    for commands in [head, deletions, others].iter().filter(|commands| !commands.is_empty()) {
        run(repository.git("update-ref -z --stdin -m").arg(reason), commands)?;
    }
    symbolic.into_iter().try_for_each(|ends| {
        run(repository.git("symbolic-ref -m").arg(reason).args(ends), b"").map(drop)
    })
}

/// Changes the list of stashes from `from` to `to`. Stashes that are in neither list stay, as the
/// newest.
fn set_stashes(repository: &Repository, from: &[Stash], to: &[Stash]) -> Result<()> {
    let mut real = repository.stashes(&repository.refs()?)?;

    let mut wanted: Vec<_> =
        to.iter().filter(|stash| !stash.is_among(from) || stash.is_among(&real)).cloned().collect();
    wanted
        .extend(real.iter().filter(|stash| !stash.is_among(from) && !stash.is_among(to)).cloned());
    // The additions come before the removals, so that a kill loses none.
    let kept = real.iter().fold(0, |count, stash| {
        count + usize::from(wanted.get(count).is_some_and(|next| next.id == stash.id))
    });
    for stash in &wanted[kept..] {
        // git would not log a value that the ref has already.
        if real.last().is_some_and(|top| top.id == stash.id) {
            continue;
        }
        run(
            repository.git("update-ref --create-reflog -m").args([
                &stash.message,
                "refs/stash",
                &stash.id,
            ]),
            b"",
        )?;
        real.push(stash.clone());
    }
    let mut wanted = wanted.iter().rev().peekable();
    let mut position = 0;
    for (below, stash) in real.iter().enumerate().rev() {
        if wanted.next_if(|next| next.id == stash.id).is_some() {
            position += 1;
        } else if (below, position) == (0, 0) {
            run(&mut repository.git("update-ref -d refs/stash"), b"")?;
        } else {
            run(
                repository
                    .git("reflog delete --updateref --rewrite")
                    .arg(format!("refs/stash@{{{position}}}")),
                b"",
            )?;
        }
    }
    Ok(())
}

impl Updates {
    pub fn divergences(&self) -> impl Iterator<Item = Warning> {
        self.divergences.iter().cloned().map(|message| Warning::RefDiverged { message })
    }

    /// The note to store with the apply. It is empty if git has nothing to do.
    pub fn to_note(&self) -> Result<Vec<u8>> {
        Ok(if self.repositories.is_empty() && self.new_repositories.is_empty() {
            Vec::new()
        } else {
            serde_json::to_vec(self)?
        })
    }

    /// Reads an apply's note. A note that is not JSON of this shape is another program's, and gives
    /// no updates.
    pub fn from_note(note: &[u8]) -> Result<Updates> {
        let updates: Updates = serde_json::from_slice(note).unwrap_or_default();
        ensure!(updates.format == FORMAT, "the last apply was made by a later lightfoot");
        Ok(updates)
    }

    /// Fails if a ref or another file that is to be written has a lock file, because a git is at work
    /// on it or was killed there.
    pub fn check_unlocked(&self, tree: &Path) -> Result<()> {
        let of_refs = self.repositories.iter().flat_map(RepositoryUpdate::ref_locks);
        Ok(of_refs.chain(self.file_locks()).try_for_each(|lock| locks::check_free(tree, &lock))?)
    }

    /// Takes git's locks on the files that the apply writes, and so its undo too. None of them is
    /// needed to update the refs.
    pub fn lock_files(&self, tree: &Path, upper: &Path) -> crate::Result<Locks> {
        Locks::take(tree, upper, &self.file_locks())
    }

    fn file_locks(&self) -> Vec<PathBuf> {
        let mut all = BTreeSet::new();
        for update in &self.repositories {
            // The note of an earlier release lists no files.
            let index = update.staged.as_ref().map(|_| &b"index"[..]);
            let names = update.locked_files.iter().map(Vec::as_slice).chain(index);
            all.extend(names.map(|name| update.lock_of(name)));
        }
        all.into_iter().collect()
    }

    /// Whether the user has staged something since the apply began.
    pub fn has_index_changed(&self, tree: &Path) -> bool {
        self.repositories.iter().any(|update| update.has_index_changed(&update.repository(tree)))
    }

    /// Has git make the updates. It is an error if the user has moved one of the refs meanwhile.
    pub fn apply(&self, tree: &Path) -> Result<()> {
        for update in &self.repositories {
            let moved = update
                .apply(tree, false)
                .with_context(|| format!("cannot update the refs in {:?}", update.dir()))?;
            if let [first, ..] = &moved[..] {
                bail!("{first:?} was moved during the apply");
            }
        }
        Ok(())
    }

    /// Takes the updates back, and restores the baseline. Returns the refs that stay because the
    /// user has moved them since or is using them. A repository that has gone is skipped.
    pub fn reverse(&self, tree: &Path, upper: &Path) -> Result<Vec<PathBuf>> {
        let mut moved = Vec::new();
        for update in
            self.repositories.iter().filter(|update| tree.join(update.dir()).join("HEAD").exists())
        {
            moved.extend(
                update
                    .apply(tree, true)
                    .with_context(|| format!("cannot put back the refs in {:?}", update.dir()))?,
            );
        }
        let mut baseline = Baseline::load(upper)?;
        let former = baseline.values.clone();
        if self.repositories.iter().any(|update| update.has_all_refs) {
            baseline.values.clear();
        }
        for (key, value) in self.repositories.iter().flat_map(|update| update.bases.clone()) {
            baseline.values.remove(&key);
            baseline.values.extend(value.map(|value| (key, value)));
        }
        (baseline.values != former).then(|| baseline.save(upper)).transpose()?;
        Ok(moved)
    }

    /// Adds git's rules to the options of the overlay's undo. Reflogs stay, and the files that git
    /// rewrites in passing do not count as edits of the user's.
    ///
    /// `moved` is the result of [`Updates::reverse`]. The new repositories that have to stay are
    /// added to it.
    pub fn undo_options(&self, tree: &Path, moved: &mut Vec<PathBuf>, mut options: Undo) -> Undo {
        for new in &self.new_repositories {
            let is_used = new.is_used(tree);
            options = new.undo_options(is_used, options);
            moved.extend(is_used.then(|| new.dir().to_owned()));
        }
        for update in &self.repositories {
            let (git, has_moved) =
                (update.dir(), moved.iter().any(|name| name.starts_with(update.dir())));
            options = INFORMATIONAL_FILES
                .iter()
                .fold(options.spare(git.join("logs")), |options, name| {
                    options.overwrite(git.join(name))
                });
            let deleted = update.refs.iter().filter(|step| step.to.is_none());
            options = deleted.fold(options, |options, step| {
                options.overwrite(git.join("logs").join(OsStr::from_bytes(&step.name)))
            });
            for (path, staged) in &update.worktree_indexes {
                let (index, repository) =
                    (git.join(OsStr::from_bytes(path)), update.repository(tree));
                let state = index.parent().unwrap_or(git);
                options = INFORMATIONAL_FILES
                    .iter()
                    .fold(options.spare(state.join("logs")), |options, name| {
                        options.overwrite(state.join(name))
                    });
                if has_moved {
                    options = options.spare(&index);
                } else if std::fs::read(tree.join(&index))
                    .is_ok_and(|real| repository.index_digest(&real).text == *staged)
                {
                    options = options.overwrite(&index);
                }
            }
            if update.staged.is_some() && has_moved {
                options = options.spare(git.join("index"));
            } else if update.staged.is_some()
                && update.staged == update.repository(tree).real_index_digest()
            {
                options = options.overwrite(git.join("index"));
            }
        }
        options
    }
}
