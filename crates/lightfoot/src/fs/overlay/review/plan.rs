//! From differences to conflicts, and to steps that can each be taken twice.
//!
//! Every new file is first made under a temporary name, as a copy or as a link to its original. Only
//! then does any real name change, so moves need no order, even in a circle. A directory is never
//! moved, only what is in it: so what is hidden there stays where the patterns hide it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::compare::{Comparison, Item};
use super::select::Selection;
use super::{Apply, OnConflict, Properties};
use crate::fs::overlay::path::{ancestors, join, located, to_path};
use crate::fs::overlay::stamp::{Stamp, identity};
use crate::fs::overlay::state::Ino;
use crate::fs::overlay::view::{Object, View};
use crate::types::{Errno, PATH_MAX, Result};

/// Why a change cannot simply be applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConflictKind {
    /// What it would replace or remove has changed, or gone, since the program last opened it.
    Changed,
    /// A name has appeared where it would add one, or in a directory that it would remove.
    Appeared,
    /// It would write to a hidden path, or replace a directory that has one. Force does not help.
    Hidden,
}

/// A path at which the lower tree is not as the overlay's change expects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    path: PathBuf,
    kind: ConflictKind,
}

impl Conflict {
    /// Where, in the lower tree.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Why.
    pub fn kind(&self) -> ConflictKind {
        self.kind
    }
}

/// For the directories that are put before a saved file's path.
const ROOM_TO_SAVE: usize = 64;

type TreePath = Vec<u8>;

/// A file that is not as its step expects is saved first.
#[derive(Clone)]
pub(in crate::fs::overlay) enum Step {
    RemoveFile(TreePath, Option<Stamp>),
    RemoveDir(TreePath),
    MakeDir(TreePath),
    /// Renames a temporary file, the second path, to the first.
    Put(TreePath, TreePath, Option<Stamp>),
    Set(TreePath, Properties),
}

/// A new file before it is put in its place, with what it takes to make it again.
#[derive(Clone)]
pub(in crate::fs::overlay) struct Temporary {
    pub(in crate::fs::overlay) path: TreePath,
    pub(in crate::fs::overlay) record: Option<Ino>,
    /// The path and identity of the original that shows through it.
    pub(in crate::fs::overlay) source: Option<(TreePath, u64)>,
    /// Its identity, once it is made.
    pub(in crate::fs::overlay) made: u64,
}

#[derive(Clone, Default)]
pub(in crate::fs::overlay) struct Plan {
    /// What leaves the overlay at the end.
    pub(in crate::fs::overlay) selected: Vec<TreePath>,
    /// The new directories above that, which from then on are the lower tree's. Parents come first.
    pub(in crate::fs::overlay) directories: Vec<TreePath>,
    /// The directories that their owner has to be let into meanwhile, with their modes.
    pub(in crate::fs::overlay) unlocked: Vec<(TreePath, u32)>,
    /// One for each `Put`, in order.
    pub(in crate::fs::overlay) temporaries: Vec<Temporary>,
    pub(in crate::fs::overlay) steps: Vec<Step>,
    /// Where files are saved. It is made only if one is.
    pub(in crate::fs::overlay) saved: TreePath,
}

/// How a temporary file is made.
pub(super) enum Recipe<'a> {
    Copy(&'a Object),
    LinkOriginal(&'a Object),
    /// Another name for the temporary file with this index.
    LinkEarlier(usize),
}

#[derive(Default)]
pub(super) struct Draft<'a> {
    pub(super) plan: Plan,
    pub(super) recipes: Vec<Recipe<'a>>,
    pub(super) conflicts: Vec<Conflict>,
    pub(super) is_stopped: bool,
    pub(super) items: Vec<&'a Item>,
}

/// A file with several names may have some outside the tree, which must not see its new attributes.
fn needs_copy(item: &Item, new: &Object) -> bool {
    new.original
        .as_ref()
        .is_none_or(|original| original.attributes.nlink > 1 && !item.differences.is_empty())
}

/// Not if other changes depend on it: those in a directory, or the removal of a file's old name.
fn can_be_dropped(item: &Item) -> bool {
    let changes_type = item.old.is_some() && item.new.is_some() && item.is_dir() != item.was_dir();
    !changes_type && item.source.as_ref().is_none_or(|source| *source == item.path)
}

/// A path that turned out too long later would leave an apply that can be neither finished nor undone.
fn check_room(path: &[u8], more: usize) -> Result<()> {
    let is_short = path.len() + more < PATH_MAX;
    if is_short { Ok(()) } else { Err(located("cannot apply", path, Errno::ENAMETOOLONG.into())) }
}

fn judge(
    view: View,
    item: &Item,
    is_hiding: bool,
    moved: &HashSet<Ino>,
    vanished: &HashSet<Ino>,
) -> Option<ConflictKind> {
    if item.is_hidden || is_hiding && item.new.is_some() && !item.is_dir() {
        return Some(ConflictKind::Hidden);
    }
    // Another name of a file that has vanished from where it was moved to may be its last.
    let is_stranded = item.old.as_ref().is_some_and(|old| vanished.contains(&old.attributes.ino));
    if item.vanished.is_some() || is_stranded && !item.is_in_place() && !item.was_dir() {
        return Some(ConflictKind::Changed);
    }
    match (item.expected.filter(|_| !item.is_in_place())?, &item.old) {
        (None, old) => old.as_ref().map(|_| ConflictKind::Appeared),
        (Some(_), None) => Some(ConflictKind::Changed),
        (Some(stamp), Some(old)) => {
            let is_moved = moved.contains(&old.attributes.ino);
            (!view.layers.lower.is_as_stamped(old, &stamp, is_moved))
                .then_some(ConflictKind::Changed)
        }
    }
}

pub(super) fn draft<'a>(
    view: View,
    comparison: &'a Comparison,
    selection: Selection,
    options: &Apply,
) -> Result<Draft<'a>> {
    let (lower, all, mut draft) = (&view.layers.lower, &comparison.items, Draft::default());
    let chosen = all.iter().filter(|item| selection.has(&item.path));
    let above: HashSet<_> = chosen
        .clone()
        .filter(|item| item.new.is_some())
        .flat_map(|item| ancestors(&item.path))
        .collect();
    let is_needed = |item: &&Item| {
        above.contains(&item.path[..]) && !item.is_in_place() && !selection.has(&item.path)
    };
    draft.plan.directories = all.iter().filter(is_needed).map(|item| item.path.clone()).collect();
    draft.items = all.iter().filter(is_needed).chain(chosen).collect();
    draft.items.sort_unstable_by_key(|item| &item.path);
    draft.plan.selected = selection.0.into_iter().collect();

    let originals = all.iter().filter_map(|item| item.new.as_ref()?.original.as_ref());
    let moved: HashSet<_> = originals.map(|original| original.attributes.ino).collect();
    let vanished: HashSet<_> = all.iter().filter_map(|item| item.vanished).collect();
    let not_yet: HashSet<_> =
        all.iter().filter(|item| !item.was_dir()).map(|item| &item.path[..]).collect();
    let (mut removals, mut additions, mut settings) = (Vec::new(), Vec::new(), Vec::new());
    let (mut firsts, mut entered) = (HashMap::new(), BTreeSet::new());
    let displaced: HashSet<_> = all
        .iter()
        .filter(|item| item.was_dir() && item.new.is_some() && !item.is_dir())
        .map(|item| &item.path[..])
        .collect();
    for &item in &draft.items {
        if item.new.is_none()
            && item.vanished.is_none()
            && options.spares(&item.path)
            && !ancestors(&item.path).any(|dir| displaced.contains(dir))
        {
            continue;
        }
        let (path, is_hiding) = (item.path.clone(), comparison.hiding.contains(&item.path));
        let mut conflict = judge(view, item, is_hiding, &moved, &vanished);
        match conflict.map(|kind| (kind, options.resolution(&path))) {
            None => {}
            Some((ConflictKind::Hidden, _) | (_, Some(OnConflict::Stop))) => {
                draft.is_stopped = true
            }
            Some((_, Some(OnConflict::KeepLower))) if !can_be_dropped(item) => {
                draft.is_stopped |= !options.force
            }
            Some((_, Some(OnConflict::KeepLower))) if item.is_dir() && item.old.is_none() => {
                conflict = None
            }
            Some((_, Some(OnConflict::KeepLower))) => continue,
            Some((_, Some(OnConflict::Overwrite))) => conflict = None,
            Some((_, None)) => draft.is_stopped |= !options.force,
        }
        draft.conflicts.extend(conflict.map(|kind| Conflict { path: to_path(&path), kind }));
        conflict.map(|_| check_room(&path, ROOM_TO_SAVE)).transpose()?;
        let expected = item
            .old
            .as_ref()
            .filter(|_| conflict.is_none())
            .map(|old| Stamp::bare(&old.attributes));
        let home = ancestors(&item.path).find(|dir| !not_yet.contains(dir)).unwrap_or_default();
        let steps = removals.len() + additions.len();

        if item.was_dir() && !item.is_dir() && !is_hiding {
            removals.push(Step::RemoveDir(path.clone()));
        } else if item.old.is_some() && !item.was_dir() && (item.new.is_none() || item.is_dir()) {
            removals.push(Step::RemoveFile(path.clone(), expected));
        }
        match &item.new {
            None => {}
            Some(new) if item.is_in_place() && (item.is_dir() || !needs_copy(item, new)) => {
                settings.push(Step::Set(path, item.differences.clone()));
            }
            Some(new) if item.is_dir() => {
                additions.push(Step::MakeDir(path.clone()));
                let mut properties = Properties::all(view, new)?;
                // A directory that is there already stays, and takes the new one's attributes.
                if let Some(old) = item.old.as_ref().filter(|_| item.was_dir() && !item.is_merged())
                {
                    let names = view.xattr_names(&Object::of(old))?.into_iter();
                    let own = |name: &Vec<u8>| {
                        name.starts_with(b"user.") || name.starts_with(b"trusted.")
                    };
                    properties.xattrs.splice(..0, names.filter(own).map(|name| (name, None)));
                }
                settings.push(Step::Set(path, properties));
            }
            Some(new) => {
                let index = draft.recipes.len();
                let temporary = join(
                    home,
                    format!(".lightfoot-{:016x}-{index}", view.state.settings.tag).as_bytes(),
                );
                check_room(&temporary, "~".len())?;
                draft.recipes.push(match *firsts.entry(new.ino()).or_insert(index) {
                    first if first != index => Recipe::LinkEarlier(first),
                    _ if needs_copy(item, new) => Recipe::Copy(new),
                    _ => Recipe::LinkOriginal(new),
                });
                let original = new.original.as_ref().map(|original| identity(&original.attributes));
                draft.plan.temporaries.push(Temporary {
                    path: temporary.clone(),
                    record: new.is_recorded.then(|| new.ino()),
                    source: item.source.clone().zip(original),
                    made: 0,
                });
                additions.push(Step::Put(path.clone(), temporary, expected));
                if !needs_copy(item, new) && !item.differences.is_empty() {
                    settings.push(Step::Set(path, item.differences.clone()));
                }
            }
        }
        entered.extend((removals.len() + additions.len() > steps).then_some(home));
    }
    // What is in a directory goes before it, comes after it, and is finished before it.
    draft.plan.steps =
        removals.into_iter().rev().chain(additions).chain(settings.into_iter().rev()).collect();

    for dir in entered {
        let mode = lower.task.metadata(lower.at(dir))?.permissions().mode();
        draft.plan.unlocked.extend((mode & 0o700 != 0o700).then(|| (dir.to_vec(), mode)));
    }
    for number in 1.. {
        draft.plan.saved = format!("lightfoot-saved-{number}").into_bytes();
        let is_planned = all.binary_search_by_key(&&draft.plan.saved, |item| &item.path).is_ok();
        if !is_planned && !lower.task.exists(lower.at(&draft.plan.saved))? {
            break;
        }
    }
    Ok(draft)
}
