//! A draft of the apply: for each name that changes, what leaves it and what arrives there.
//! `schedule` then puts those in order.

use std::collections::{HashMap, HashSet};

use super::decide::{Decision, Verdict};
use crate::fs::overlay::review::apply::log::{Backup, DirId, Log, LogDir, OldFile, TOP, TreeName};
use crate::fs::overlay::review::compare::Comparison;
use crate::fs::overlay::review::item::{DiffItem, MergedSide};
use crate::fs::overlay::review::judge::ConflictKind;
use crate::fs::overlay::review::paths::{PathId, Paths, ROOT};

/// An index into [`Draft::changes`].
pub(super) type NameChangeId = u32;

/// What happens at one name of the lower tree.
pub(super) struct NameChange {
    pub(super) at: TreeName,
    /// The index of the comparison's item that it comes from.
    pub(super) item: u32,
    pub(super) leaves: Leaves,
    pub(super) arrives: Arrives,
}

/// What leaves a name.
pub(super) enum Leaves {
    Nothing,
    /// A file that is removed or replaced.
    File(Box<Backup>),
    /// A directory that is removed.
    Dir(DirId),
    /// A file that is renamed to the name of that other change.
    MovedFile(NameChangeId, Box<OldFile>),
    /// A directory that is renamed to the name of that other change.
    MovedDir(NameChangeId, DirId),
}

/// What arrives at a name.
#[derive(Clone, Copy)]
pub(super) enum Arrives {
    Nothing,
    File(Recipe),
    Dir(DirId),
    /// The file or directory that leaves the name of that other change.
    Moved(NameChangeId),
}

/// How a new file is staged, from the item with this index.
#[derive(Clone, Copy)]
pub(crate) enum Recipe {
    /// As a copy of the file that the overlay shows.
    Copy(u32),
    /// As a hard link to the lower file that it came from.
    Link(u32),
    /// As such a link, which stands in for a rename because the old name is removed.
    LinkToMove(u32),
    /// As a copy of the item's old file, which is overwritten by force.
    Save(u32),
}

/// The lower paths of the directories and files that cannot simply be renamed. Such a directory is
/// made anew, and the files in it are moved. Such a file gets its new name by a link.
#[derive(Default)]
pub(super) struct Unmovable {
    pub(super) dirs: HashSet<PathId>,
    pub(super) files: HashSet<PathId>,
}

pub(super) struct Draft<'a> {
    pub(super) items: &'a [DiffItem],
    pub(super) paths: &'a Paths,
    /// The log, with its directories but no steps yet.
    pub(super) log: Log,
    pub(super) changes: Vec<NameChange>,
    /// The files that stay or move and get other attributes, each as its item and its final name.
    pub(super) settings: Vec<(u32, TreeName)>,
    /// The directories that get the attributes of an item.
    pub(super) dir_items: Vec<(DirId, u32)>,
    /// The log's number for each existing directory, by its lower path.
    pub(super) old_dirs: HashMap<PathId, DirId>,
    /// The renames in this draft that have turned out to be impossible. If there are any, another
    /// draft is needed.
    pub(super) unmovable: Unmovable,
}

/// Whether the file has to be staged as a copy. A file with several names is copied even if only
/// its attributes change, since names outside the tree must not get the new ones.
fn needs_copy(new: &MergedSide) -> bool {
    !new.has_original || new.original_has_links && new.differences.is_some()
}

impl Unmovable {
    pub(super) fn is_empty(&self) -> bool {
        self.dirs.is_empty() && self.files.is_empty()
    }
}

impl<'a> Draft<'a> {
    pub(super) fn new(
        comparison: &'a Comparison,
        paths: &'a Paths,
        decision: &Decision,
        linked: &HashSet<PathId>,
    ) -> Draft<'a> {
        let (changes, settings, dir_items, unmovable) = Default::default();
        let (log, old_dirs) =
            (Log { dirs: vec![LogDir::default()], ..Log::default() }, [(ROOT, TOP)].into());
        let mut draft = Draft {
            items: &comparison.items,
            paths,
            log,
            changes,
            settings,
            dir_items,
            old_dirs,
            unmovable,
        };
        draft
            .changes
            .reserve_exact(decision.verdicts.iter().filter(|verdict| verdict.is_written()).count());
        let (mut new_dirs, occupied) = (HashMap::new(), draft.occupied(comparison, decision));
        for (index, item) in
            draft.items.iter().enumerate().filter(|item| decision.verdicts[item.0].is_written())
        {
            let at = match item.has_old_dir {
                true => draft.old_entry(item.old_path),
                // If there is no such directory, this draft is going to be replaced anyway.
                false => TreeName {
                    dir: *new_dirs.get(&paths.parent(item.path)).unwrap_or(&TOP),
                    name: paths.name(item.path).clone(),
                },
            };
            let change = draft.change(index as u32, at, occupied.contains(&item.old_path));
            if let Arrives::Dir(dir) = change.arrives {
                new_dirs.insert(item.path, dir);
            }
            if !matches!((&change.leaves, change.arrives), (Leaves::Nothing, Arrives::Nothing)) {
                draft.changes.push(change);
            }
        }
        draft.pair_moves(decision, linked);
        draft
    }

    /// The lower directories that cannot be removed, because something in them stays.
    fn occupied(&self, comparison: &Comparison, decision: &Decision) -> HashSet<PathId> {
        let mut all = comparison.hiding.clone();
        for (item, verdict) in self.items.iter().zip(&decision.verdicts).rev() {
            if item.old.is_some_and(|old| {
                *verdict == Verdict::Dropped || !old.is_renamed && all.contains(&item.old_path)
            }) {
                all.insert(self.paths.parent(item.old_path));
            }
        }
        all
    }

    pub(super) fn old_dir(&mut self, path: PathId) -> DirId {
        let unknown: Vec<_> =
            self.paths.upwards(path).take_while(|path| !self.old_dirs.contains_key(path)).collect();
        for path in unknown.into_iter().rev() {
            let at = TreeName {
                dir: self.old_dirs[&self.paths.parent(path)],
                name: self.paths.name(path).clone(),
            };
            let dir = self.add_dir(LogDir { at, ..LogDir::default() });
            self.old_dirs.insert(path, dir);
        }
        self.old_dirs[&path]
    }

    pub(super) fn old_entry(&mut self, path: PathId) -> TreeName {
        TreeName { dir: self.old_dir(self.paths.parent(path)), name: self.paths.name(path).clone() }
    }

    fn add_dir(&mut self, dir: LogDir) -> DirId {
        self.log.dirs.push(dir);
        (self.log.dirs.len() - 1) as DirId
    }

    fn new_dir(&mut self, at: &TreeName) -> DirId {
        self.add_dir(LogDir { at: at.clone(), is_new: true, ..LogDir::default() })
    }

    /// The change at one item's name, as if no file moved. `pair_moves` finds the renames
    /// afterwards.
    fn change(&mut self, index: u32, at: TreeName, is_occupied: bool) -> NameChange {
        let item = &self.items[index as usize];
        let is_renamed_here = item.new.as_ref().is_some_and(|new| new.is_renamed);
        let keeps_dir = item.old.is_some_and(|old| {
            old.file_type.is_dir()
                && !old.is_renamed
                && (item.is_dir() && !is_renamed_here || old.is_merged || is_occupied)
        });
        let keeps_file =
            item.is_in_place() && !item.is_dir() && !item.new.as_ref().is_some_and(needs_copy);
        let leaves = match item.old.filter(|_| !keeps_dir && !keeps_file) {
            None => Leaves::Nothing,
            Some(old) if old.file_type.is_dir() => Leaves::Dir(self.old_dir(item.old_path)),
            Some(_) => Leaves::File(Box::new(Backup {
                file: OldFile::default(),
                is_linked: false,
                copy: None,
            })),
        };
        let Some(new) = &item.new else {
            return NameChange { at, item: index, leaves, arrives: Arrives::Nothing };
        };
        // The log needs the source's directory, since the attributes are read from there.
        if let Some(source) = new.source {
            if new.has_original && item.is_dir() {
                self.old_dir(source)
            } else {
                self.old_dir(self.paths.parent(source))
            };
        }
        let arrives = if item.is_dir() {
            let (dir, arrives) = match new.source.filter(|_| is_renamed_here) {
                Some(source) => {
                    self.unmovable.dirs.extend(keeps_dir.then_some(source));
                    (self.old_dir(source), Arrives::Moved(NameChangeId::MAX))
                }
                None if keeps_dir => (self.old_dir(item.old_path), Arrives::Nothing),
                None => (self.new_dir(&at), Arrives::Dir(self.log.dirs.len() as DirId - 1)),
            };
            self.dir_items.push((dir, index));
            arrives
        } else if needs_copy(new) {
            Arrives::File(Recipe::Copy(index))
        } else {
            self.settings.extend(new.differences.as_ref().map(|_| (index, at.clone())));
            if keeps_file { Arrives::Nothing } else { Arrives::File(Recipe::Link(index)) }
        };
        NameChange { at, item: index, leaves, arrives }
    }

    /// Turns each link to a file that is leaving its name into a rename.
    fn pair_moves(&mut self, decision: &Decision, linked: &HashSet<PathId>) {
        let left = (0..)
            .zip(&self.changes)
            .filter(|(_, change)| !matches!(change.leaves, Leaves::Nothing));
        let mut left: HashMap<_, NameChangeId> =
            left.map(|(id, change)| (self.items[change.item as usize].old_path, id)).collect();
        for to in 0..self.changes.len() {
            let Some(source) = self.items[self.changes[to].item as usize].source() else {
                continue;
            };
            match self.changes[to].arrives {
                // Every new name is marked, because a rollback may come to any of them last.
                Arrives::File(Recipe::Link(item))
                    if linked.contains(&source) && left.contains_key(&source) =>
                {
                    self.changes[to].arrives = Arrives::File(Recipe::LinkToMove(item));
                }
                Arrives::File(Recipe::Link(_)) => {
                    if let Some(from) = left.remove(&source) {
                        self.changes[from as usize].leaves =
                            Leaves::MovedFile(to as NameChangeId, Box::default());
                        self.changes[to].arrives = Arrives::Moved(from);
                    }
                }
                Arrives::Moved(_) => {
                    match left.remove(&source).filter(|_| !decision.is_pinned[source as usize]) {
                        Some(from) => {
                            self.changes[from as usize].leaves =
                                Leaves::MovedDir(to as NameChangeId, self.old_dirs[&source]);
                            self.changes[to].arrives = Arrives::Moved(from);
                        }
                        None => drop(self.unmovable.dirs.insert(source)),
                    }
                }
                _ => {}
            }
        }
        let is_renamed = |change: NameChangeId| {
            self.items[self.changes[change as usize].item as usize]
                .old
                .is_some_and(|old| old.is_renamed)
        };
        self.unmovable
            .dirs
            .extend(left.into_iter().filter(|left| is_renamed(left.1)).map(|left| left.0));
    }

    /// Adds a directory called `name` to the root, with a copy of each file that is overwritten by
    /// force. Returns whether there is any such file.
    pub(super) fn save_forced(&mut self, verdicts: &[Verdict], name: &[u8]) -> bool {
        let is_lost = |change: &&NameChange| {
            verdicts[change.item as usize] == Verdict::Forced
                && matches!(change.leaves, Leaves::File(_) | Leaves::Dir(_))
        };
        let lost: Vec<_> = self.changes.iter().filter(is_lost).map(|change| change.item).collect();
        let lost = lost.into_iter().filter(|&item| {
            let item = &self.items[item as usize];
            !item.was_dir() || item.conflict == Some(ConflictKind::Appeared)
        });
        let mut dirs = HashMap::new();
        for item in lost {
            let (path, was_dir) =
                (self.items[item as usize].old_path, self.items[item as usize].was_dir());
            let way = self.paths.upwards(path).skip(usize::from(!was_dir)).chain([ROOT]);
            let unmade: Vec<_> = way.take_while(|path| !dirs.contains_key(path)).collect();
            let entry = |dirs: &HashMap<_, _>, path| match path {
                ROOT => TreeName { dir: TOP, name: name.into() },
                _ => TreeName {
                    dir: dirs[&self.paths.parent(path)],
                    name: self.paths.name(path).clone(),
                },
            };
            for path in unmade.into_iter().rev() {
                let at = entry(&dirs, path);
                let mut made = LogDir { at: at.clone(), is_new: true, ..LogDir::default() };
                // The files may come from a directory that others cannot read.
                made.after.mode = Some(if path == ROOT { 0o700 } else { 0o755 });
                dirs.insert(path, self.log.dirs.len() as DirId);
                self.changes.push(NameChange {
                    at,
                    item,
                    leaves: Leaves::Nothing,
                    arrives: Arrives::Dir(dirs[&path]),
                });
                self.log.dirs.push(made);
            }
            let file = (!was_dir).then(|| entry(&dirs, path));
            self.changes.extend(file.map(|at| NameChange {
                at,
                item,
                leaves: Leaves::Nothing,
                arrives: Arrives::File(Recipe::Save(item)),
            }));
        }
        !dirs.is_empty()
    }
}
