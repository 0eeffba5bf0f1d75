//! Planning an apply: from the overlay's changes to a log of steps. Nothing is written.
//!
//! `select` and `decide` pick the changes and settle the conflicts. `draft` says what leaves and
//! what arrives at each name. `survey` looks for obstacles, `restrictions` sees to ACLs and flags,
//! and `schedule` puts the steps in order. If they find a rename that cannot be done as one, planning starts again without it.

mod decide;
mod draft;
mod restrictions;
mod schedule;
mod select;
mod survey;
mod times;

use std::collections::{HashMap, HashSet};

pub(crate) use draft::Recipe;
pub(crate) use select::{numbered, select};
pub(crate) use survey::check_free;

use super::forget::ChangeSubset;
use super::log::{DirId, Log, TreeName};
use super::options::{Apply, Merge};
use super::save::saved_name;
use super::tree::TargetTree;
use crate::fs::overlay::path::{error_at, is_within, tidied};
use crate::fs::overlay::review::compare::{Comparison, Renames, compare};
use crate::fs::overlay::review::item::DiffItem;
use crate::fs::overlay::review::judge::{Conflict, ConflictKind};
use crate::fs::overlay::review::paths::{PathId, Paths};
use crate::fs::overlay::store::Ino;
use crate::fs::overlay::view::MergedView;
use crate::types::{Errno, Error, Result, Timestamp};
use decide::{Decision, Verdict, decide};
use draft::{Draft, Unmovable};
use schedule::schedule;
use survey::Survey;
use times::{NewTimes, edited_sources};

/// After this many drafts, no directory is renamed whole, and no names are exchanged.
const MAX_DRAFTS: usize = 8;

pub(crate) struct Plan<'a> {
    pub(super) log: Log,
    pub(super) tree: TargetTree,
    pub(super) items: Vec<DiffItem>,
    pub(super) paths: Paths,
    /// The log's number for each existing directory, by its lower path.
    pub(super) old_dirs: HashMap<PathId, DirId>,
    /// How to stage the file of each `Put` step, in order.
    pub(super) recipes: Vec<Recipe>,
    pub(super) merges: HashMap<Ino, &'a Merge>,
    pub(super) times: NewTimes,
    /// The changes that leave the overlay at the commit.
    pub(super) subset: ChangeSubset,
    /// How many names the apply settles.
    pub(super) names: u64,
    /// The name of the new directory that gets the files which are overwritten by force.
    pub(super) saved: Option<Vec<u8>>,
    /// The space that the new files take.
    pub(super) new_bytes: u64,
    /// The space that the replaced and removed files take.
    pub(super) old_bytes: u64,
}

pub(super) enum Planned<'a> {
    Ready(Box<Plan<'a>>),
    Stopped(Vec<Conflict>),
}

impl Plan<'_> {
    pub(super) fn old_entry(&self, path: PathId) -> TreeName {
        TreeName {
            dir: self.old_dirs[&self.paths.parent(path)],
            name: self.paths.name(path).clone(),
        }
    }
}

/// The lower directories that must not be renamed whole, because they have something hidden in them
/// or would put something at a hidden path.
fn held_back(
    view: MergedView,
    comparison: &Comparison,
    paths: &mut Paths,
) -> Result<HashSet<PathId>> {
    let renamed =
        comparison.items.iter().filter(|item| item.new.as_ref().is_some_and(|new| new.is_renamed));
    if view.hidden().is_empty() || renamed.count() == 0 {
        return Ok(HashSet::new());
    }
    let Comparison { items, mut hiding, .. } = compare(view, Renames::FileByFile, paths)?;
    let hidden = items.iter().filter(|item| item.conflict == Some(ConflictKind::Hidden));
    let above = paths.above(hidden.map(|item| item.path));
    hiding
        .extend(items.iter().filter(|item| above[item.path as usize]).filter_map(DiffItem::source));
    Ok(hiding)
}

/// Fails with EBUSY if the file of one of `items` is open for writing.
pub(super) fn check_not_written<'a>(
    view: MergedView,
    paths: &Paths,
    mut items: impl Iterator<Item = &'a DiffItem>,
) -> Result<()> {
    let writers = view.writers();
    let is_written = |item: &&DiffItem| {
        let mut files = item.new.iter().map(|new| new.ino).chain(item.old.map(|old| old.ino));
        files.any(|ino| writers.contains(&ino))
    };
    let reason = || Error::with_reason(Errno::EBUSY, "it is open for writing");
    items
        .find(is_written)
        .map_or(Ok(()), |item| Err(error_at("cannot apply", &paths.bytes(item.path), reason())))
}

/// The lower files whose modification times have to move along with those of the new files, each
/// with its present time. See [`edited_sources`].
fn sources_to_bump(
    view: MergedView,
    comparison: &Comparison,
    decision: &Decision,
    options: &Apply,
    paths: &mut Paths,
) -> Vec<(PathId, Timestamp)> {
    let written =
        comparison.items.iter().zip(&decision.verdicts).filter(|item| item.1.is_written());
    let files = written
        .clone()
        .filter_map(|item| item.0.new.as_ref())
        .filter(|new| new.file_type.is_file() && !new.has_original);
    let oldest =
        files.map(|new| new.modified).filter(|&time| time >= view.state().history().since).min();
    let edited =
        oldest.filter(|_| view.clock().is_none()).map(|oldest| edited_sources(view, oldest));
    let left: Vec<_> =
        options.excepted.iter().chain(&options.omitted).map(|path| tidied(path)).collect();
    let edited =
        edited.into_iter().flatten().filter(|file| !left.iter().any(|top| is_within(&file.0, top)));
    let mut edited: HashMap<_, _> = edited.map(|(path, time)| (paths.add(&path), time)).collect();
    comparison.items.iter().for_each(|item| _ = edited.remove(&item.old_path));
    edited.into_iter().collect()
}

/// Plans an apply. With `is_cautious` the plan renames no directory and exchanges no names, since
/// not every filesystem can do those.
pub(super) fn make_plan<'a>(
    view: MergedView,
    options: &'a Apply,
    is_cautious: bool,
) -> Result<Planned<'a>> {
    let (mut paths, mut unmovable) = (Paths::new(), Unmovable::default());
    let mut round = if is_cautious { MAX_DRAFTS } else { 0 };
    loop {
        round += 1;
        paths.reopen();
        let is_cautious = round > MAX_DRAFTS;
        let renames =
            if is_cautious { Renames::FileByFile } else { Renames::WholeExcept(&unmovable.dirs) };
        let comparison = compare(view, renames, &mut paths)?;
        if round == 1 {
            unmovable.dirs = held_back(view, &comparison, &mut paths)?;
            if !unmovable.dirs.is_empty() {
                continue;
            }
        }
        let decision = decide(&comparison, &mut paths, options)?;
        if decision.is_stopped {
            return Ok(Planned::Stopped(decision.conflicts));
        }
        let selected = comparison
            .items
            .iter()
            .zip(&decision.verdicts)
            .filter(|item| *item.1 != Verdict::Unselected);
        let selected = selected.map(|item| item.0);
        check_not_written(view, &paths, selected.clone())?;
        let bumped = sources_to_bump(view, &comparison, &decision, options, &mut paths);
        paths.close();
        let mut tree = TargetTree::new(view.lower().disk()?);
        let root = view.state().root();
        let saved = saved_name(|name| {
            Ok(view.state().entry(root, name).is_some() || tree.root().status_of(name)?.is_some())
        })?;

        let mut draft = Draft::new(&comparison, &paths, &decision, &unmovable.files);
        let saved = draft.save_forced(&decision.verdicts, &saved).then_some(saved);
        let touched =
            draft.old_dirs.keys().filter_map(|path| comparison.touched.get(path).copied());
        let all_times = draft.own_times().chain(touched).chain(bumped.iter().map(|file| file.1));
        let times = NewTimes::new(view.clock(), view.state().history().since, all_times);
        let bumped: Vec<_> =
            bumped.into_iter().map(|(path, time)| (draft.old_entry(path), time)).collect();
        let mut survey = Survey::new(view, &mut tree, &times);
        if draft.unmovable.is_empty() {
            survey.examine(&mut draft)?;
        }
        let mut recipes = Vec::new();
        if draft.unmovable.is_empty() {
            survey.plan_restrictions(&mut draft, &comparison)?;
            let settings = survey.settings(&mut draft, &comparison.touched, bumped)?;
            recipes = schedule(&mut draft, !is_cautious);
            draft.log.steps.extend(settings);
        }
        if !draft.unmovable.is_empty() {
            let known = unmovable.dirs.len() + unmovable.files.len();
            unmovable.dirs.extend(draft.unmovable.dirs);
            unmovable.files.extend(draft.unmovable.files);
            assert!(
                !is_cautious || unmovable.dirs.len() + unmovable.files.len() > known,
                "links need no order"
            );
            continue;
        }

        let (new_bytes, old_bytes) = (survey.check_room(&draft, &recipes)?, survey.old_bytes);
        let (Draft { log, old_dirs, .. }, names) = (draft, selected.clone().count() as u64);
        let subset = ChangeSubset::new(
            view.state(),
            &paths,
            &decision.selection.tops,
            &decision.needed,
            selected,
        );
        let (items, merges) = (comparison.items, decision.merges);
        let plan = Plan {
            log,
            tree,
            items,
            paths,
            old_dirs,
            recipes,
            merges,
            times,
            subset,
            names,
            saved,
            new_bytes,
            old_bytes,
        };
        return Ok(Planned::Ready(Box::new(plan)));
    }
}
