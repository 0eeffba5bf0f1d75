//! A three-way merge of one repository's refs and stashes.
//!
//! Each ref has three values: the base that the command started from, the real one now, and theirs,
//! which the command has given it. The real value is never lost. If the user has moved the ref too, or
//! is using it, the command's value arrives under `refs/lightfoot/` instead.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;

use super::baseline::{Baseline, escaped, key, stash_ids};
use super::changes::{GitChanges, STASH_LOG, TheirRef};
use super::repository::{HEAD, Refs, Repository, STASH, SYMBOLIC, Stash};
use super::updates::{RefUpdate, RepositoryUpdate};
use crate::quote::{quoted, shell_word};

const YOURS: &str = "you have changed too or are using";

/// The result of the merge. Nothing has been changed yet.
#[derive(Default)]
pub struct RefMerge {
    pub update: RepositoryUpdate,
    /// A message for the user about each ref that both sides have moved.
    pub divergences: Vec<String>,
    /// Whether the real index has to stay. HEAD will not be at the command's commit, so the
    /// command's index would not fit it.
    pub keeps_real_index: bool,
}

/// What becomes of the command's value of one ref.
enum Decision {
    /// The ref takes the value, or is deleted.
    Take,
    /// The real ref stays, and the value is stored under this other name.
    KeepBoth(Vec<u8>),
    /// The real ref stays, and the value is dropped. It is a deletion, a symbolic ref, or a commit
    /// that the real ref contains.
    KeepReal,
}

/// Where HEAD leads.
struct Head {
    /// `None` on a branch that does not exist.
    commit: Option<Vec<u8>>,
    /// The branch's full name, or `HEAD` if it is detached.
    branch: Vec<u8>,
}

impl Head {
    fn resolve(value_of: impl Fn(&[u8]) -> Option<Vec<u8>>) -> Head {
        let head = value_of(HEAD);
        match head.as_ref().and_then(|head| head.strip_prefix(SYMBOLIC)) {
            Some(branch) => Head { commit: value_of(branch), branch: branch.to_vec() },
            None => Head { commit: head, branch: HEAD.to_vec() },
        }
    }

    fn of(refs: &Refs) -> Head {
        Head::resolve(|name| refs.get(name).cloned())
    }
}

/// The three sides of the merge.
struct Sides<'a> {
    repository: &'a Repository<'a>,
    changes: &'a GitChanges<'a>,
    baseline: &'a Baseline,
    real: Refs,
    /// The refs that the command has moved, made or deleted, except for the stash.
    theirs: BTreeMap<Vec<u8>, TheirRef>,
}

impl RefMerge {
    pub fn new(
        repository: &Repository,
        changes: &GitChanges,
        baseline: &Baseline,
    ) -> Result<RefMerge> {
        let (sides, mut merge) = (Sides::read(repository, changes, baseline)?, RefMerge::default());
        let (their_head, their_states) = (sides.their_head(), their_states(changes));
        // The user's worktrees and rebases pin their branches. Those that the command has changed do not.
        let busy = repository.busy_branches().into_iter();
        let busy: Vec<_> = busy
            .filter(|(_, state)| !their_states.contains(&**state))
            .map(|(name, _)| name)
            .collect();

        let merged = merge.merge_refs(&sides, &their_head, &busy);
        let has_head_moved =
            sides.theirs.contains_key(HEAD) || sides.theirs.contains_key(&their_head.branch);
        merge.keeps_real_index = has_head_moved && Head::of(&merged).commit != their_head.commit;

        let update = &mut merge.update;
        update.head = merged.get(HEAD).cloned();
        update.their_states =
            their_states.iter().map(|path| path.as_os_str().as_bytes().into()).collect();
        update.stashes = sides.merge_stashes()?;
        sides.save_baseline_for_undo(update);
        Ok(merge)
    }

    /// Decides on each of their refs, and records the updates. Returns all refs as they will be.
    fn merge_refs(&mut self, sides: &Sides, their_head: &Head, busy: &[Vec<u8>]) -> Refs {
        let (mut merged, mut order) = (sides.real.clone(), Vec::from_iter(&sides.theirs));
        order.retain(|(name, theirs)| theirs.value.as_ref() != sides.real.get(*name));
        // HEAD comes first, as it decides which branch is checked out. Deletions come next, as they
        // may make way for other names.
        order.sort_by_key(|(name, theirs)| (*name != HEAD, theirs.value.is_some()));
        for (name, theirs) in order {
            let target = match sides.decide(name, theirs, &merged, their_head, busy) {
                Decision::Take => name.clone(),
                Decision::KeepBoth(target) => {
                    let exists = sides.real.contains_key(name);
                    self.divergences.push(how_to_merge(sides.repository, name, &target, exists));
                    target
                }
                Decision::KeepReal => {
                    let name = display_name(sides.repository, name);
                    self.divergences.push(format!(
                        "The program has changed {name}, which {YOURS}; yours stays."
                    ));
                    continue;
                }
            };
            let from = match &theirs.value {
                Some(value) => merged.insert(target.clone(), value.clone()),
                None => merged.remove(&target),
            };
            if from != theirs.value {
                self.update.refs.push(RefUpdate { name: target, from, to: theirs.value.clone() });
            }
        }
        merged
    }
}

impl<'a> Sides<'a> {
    fn read(
        repository: &'a Repository,
        changes: &'a GitChanges,
        baseline: &'a Baseline,
    ) -> Result<Sides<'a>> {
        let real = repository.refs()?;
        let mut theirs = changes.refs(&real, baseline.names(repository))?;
        let sides = Sides { repository, changes, baseline, real, theirs: BTreeMap::new() };
        // Packing refs rewrites their files without moving them.
        theirs.retain(|name, theirs| {
            name != STASH && sides.base(name, theirs) != Some(theirs.value.as_deref().map(escaped))
        });
        Ok(Sides { theirs, ..sides })
    }

    /// The [`escaped`] value that the command started from. It is `Some(None)` if the ref did not
    /// exist then, and `None` if that cannot be told.
    fn base(&self, name: &[u8], theirs: &TheirRef) -> Option<Option<String>> {
        match theirs.is_based_on_real {
            true => Some(self.real.get(name).map(|value| escaped(value))),
            false => self.baseline.base(self.repository, name, &self.real),
        }
    }

    fn their_head(&self) -> Head {
        // A command that has not moved HEAD is still on the branch that it began on.
        let first_head = self.baseline.values.get(&key(self.repository, HEAD));
        let first_head = first_head.filter(|head| !head.contains('\\'));
        Head::resolve(|name| match self.theirs.get(name) {
            Some(theirs) => theirs.value.clone(),
            None => first_head
                .filter(|_| name == HEAD)
                .map(|head| head.clone().into())
                .or(self.real.get(name).cloned()),
        })
    }

    /// `merged` has the refs after the decisions so far. `busy` has the branches that the user has in
    /// a linked worktree, a rebase or a bisection.
    fn decide(
        &self,
        name: &[u8],
        theirs: &TheirRef,
        merged: &Refs,
        their_head: &Head,
        busy: &[Vec<u8>],
    ) -> Decision {
        let (real, base) = (self.real.get(name), self.base(name, theirs));
        let is_unmoved =
            base.as_ref().map_or(real.is_none(), |base| *base == real.map(|value| escaped(value)));
        let is_branch =
            name == HEAD || name.starts_with(b"refs/heads/") || name.starts_with(b"refs/remotes/");
        let both_moved = real.zip(theirs.value.as_ref()).filter(|_| is_branch && !is_unmoved);
        // Their commit contains the user's. The user's must contain the base too: otherwise the user
        // has reset the branch, and a fast-forward would bring the dropped commits back.
        let is_fast_forward =
            both_moved.zip(base.as_ref()).is_some_and(|((real, theirs), base)| {
                base.as_ref().is_none_or(|base| self.changes.is_ancestor(base.as_bytes(), real))
                    && self.changes.is_ancestor(real, theirs)
            });
        let is_in_use = real.is_some() && busy.iter().any(|busy| busy == name)
            || name != their_head.branch && name != HEAD && Head::of(merged).branch == name;
        // The user may have deleted the branch that the command has switched to.
        let would_dangle = name == HEAD
            && their_head.commit.is_none()
            && self.baseline.values.contains_key(&key(self.repository, &their_head.branch));
        let has_room = real.is_some() || !clashes(merged, name);
        if (is_unmoved || is_fast_forward) && has_room && !is_in_use && !would_dangle {
            return Decision::Take;
        }
        match &theirs.value {
            Some(value)
                if !value.starts_with(SYMBOLIC)
                    && both_moved
                        .is_none_or(|(real, _)| !self.changes.is_ancestor(value, real)) =>
            {
                Decision::KeepBoth(fallback_name(merged, name, value))
            }
            _ => Decision::KeepReal,
        }
    }

    /// The real stashes before and after the apply, if they differ. Afterwards they are the real ones
    /// that the command has not dropped, followed by the command's new ones.
    fn merge_stashes(&self) -> Result<Option<[Vec<Stash>; 2]>> {
        let Some((theirs, is_based_on_real)) = self.changes.stashes()? else { return Ok(None) };
        let real = self.repository.stashes(&self.real)?;
        let base_ids = match is_based_on_real {
            true => stash_ids(&real),
            false => self
                .baseline
                .values
                .get(&key(self.repository, STASH_LOG))
                .cloned()
                .unwrap_or_default(),
        };
        let is_in_base = |stash: &Stash| base_ids.contains(&stash.id);
        let kept = real.iter().filter(|stash| !is_in_base(stash) || stash.is_among(&theirs));
        let added = theirs.iter().filter(|stash| !is_in_base(stash) && !stash.is_among(&real));
        let merged: Vec<_> = kept.chain(added).cloned().collect();
        Ok((merged != real).then_some([real, merged]))
    }

    /// Copies into `update` the baseline's values for all that the command has changed. A later
    /// session replaces the baseline, and after an undo these changes need their old bases again.
    fn save_baseline_for_undo(&self, update: &mut RepositoryUpdate) {
        if !self.baseline.covers(self.repository) {
            return;
        }
        let values = &self.baseline.values;
        // A reftable holds the command's value of every ref, so every base is needed.
        update.has_all_refs = self.repository.has_reftable();
        if update.has_all_refs {
            update
                .bases
                .extend(values.iter().map(|(key, value)| (key.clone(), Some(value.clone()))));
        }
        let names = self.theirs.keys().map(Vec::as_slice).chain([b"index", STASH_LOG.as_bytes()]);
        for key in names.map(|name| key(self.repository, name)) {
            update.bases.insert(key.clone(), values.get(&key).cloned());
        }
    }
}

/// The paths in the git directory of the linked worktrees, rebases and bisections that the command
/// has changed.
fn their_states<'a>(changes: &GitChanges<'a>) -> BTreeSet<&'a Path> {
    let is_state = |path: &&Path| {
        path.parent() == Some(Path::new("worktrees"))
            || ["rebase-merge", "rebase-apply", "BISECT_START"]
                .iter()
                .any(|state| path.ends_with(state))
    };
    changes.all().flat_map(|(path, _)| path.ancestors().filter(is_state)).collect()
}

/// Whether git would refuse `name` beside `refs`, as it refuses `a/b` beside `a`, and the reverse.
fn clashes(refs: &Refs, name: &[u8]) -> bool {
    let below = [name, b"/"].concat();
    (0..name.len()).any(|end| name[end] == b'/' && refs.contains_key(&name[..end]))
        || refs.range(below.clone()..).next().is_some_and(|other| other.0.starts_with(&below))
}

/// A name under `refs/lightfoot/` for a value that the ref `name` cannot take. The name is free, or
/// has that value already.
fn fallback_name(refs: &Refs, name: &[u8], value: &[u8]) -> Vec<u8> {
    let short = name.strip_prefix(b"refs/heads/").or(name.strip_prefix(b"refs/")).unwrap_or(name);
    let prefixes = (1u32..).map(|number| {
        if number == 1 { "refs/lightfoot/".into() } else { format!("refs/lightfoot/{number}/") }
    });
    let mut names = prefixes.map(|prefix| [prefix.as_bytes(), short].concat()).take(refs.len() + 1);
    let free =
        names.find(|name| refs.get(name).map_or(!clashes(refs, name), |other| other == value));
    free.unwrap_or_else(|| [b"refs/lightfoot-", value].concat())
}

fn display_name(repository: &Repository, name: &[u8]) -> String {
    quoted(&[repository.dir.as_os_str().as_bytes(), b"/", name].concat())
}

/// Tells the user that the command's value of `name` is at `target`. `exists` says whether the real ref does.
fn how_to_merge(repository: &Repository, name: &[u8], target: &[u8], exists: bool) -> String {
    let git = match repository.dir.parent().filter(|dir| !dir.as_os_str().is_empty()) {
        Some(dir) if repository.dir.ends_with(super::DIRECTORY) => {
            format!("git -C {}", shell_word(dir.as_os_str().as_bytes()))
        }
        _ => "git".into(),
    };
    let (shown, target) = (display_name(repository, name), shell_word(target));
    let mut text = format!(
        "The program has changed {shown}, which {YOURS}. Yours stays, and the program's is {target}."
    );
    if exists && (name == HEAD || name.starts_with(b"refs/heads/")) {
        text +=
            &format!(" To join them, commit the applied files, and run `{git} merge {target}`.");
    }
    text
}
