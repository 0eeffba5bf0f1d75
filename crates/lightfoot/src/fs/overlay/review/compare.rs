//! Walking the overlay and the lower tree side by side, to find the paths at which they differ.
//!
//! Where a directory is its original, only its slots can differ.

use std::collections::{BTreeSet, HashSet};

use super::Properties;
use crate::backend::Lease;
use crate::fs::overlay::lower::{Original, Sight};
use crate::fs::overlay::path::{ancestors, join, located};
use crate::fs::overlay::stamp::{Stamp, digest};
use crate::fs::overlay::state::{Ino, Name, Record};
use crate::fs::overlay::view::{Dir, Object, View, is_number_of};
use crate::types::{Errno, Error, PATH_MAX, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// A directory that was moved is compared with its original, and not with what is in its place.
    Summary,
    EachFile,
    /// As `EachFile`, with nothing changing meanwhile.
    Apply,
}

pub(super) struct Item {
    pub(super) path: Vec<u8>,
    /// Where `old` is, which differs only in a summary.
    pub(super) old_path: Vec<u8>,
    pub(super) old: Option<Original>,
    pub(super) new: Option<Object>,
    /// Where in the lower tree `new` came from.
    pub(super) source: Option<Vec<u8>>,
    /// How `new` differs from what shows through it.
    pub(super) differences: Properties,
    /// What `old` is expected to be; `None` if it only moves, and so can be anything.
    pub(super) expected: Option<Option<Stamp>>,
    /// `new` would be written to a hidden path.
    pub(super) is_hidden: bool,
    /// What was moved here, and has since gone along with its original.
    pub(super) vanished: Option<Ino>,
}

impl Item {
    /// Whether `new` is `old` itself, with no more than its attributes changed.
    pub(super) fn is_in_place(&self) -> bool {
        self.old.is_some()
            && self.source.as_ref() == Some(&self.old_path)
            && self.new.as_ref().is_some_and(|new| new.original.is_some())
    }

    /// Whether `old` is a directory that has appeared where `new`, a directory too, was put.
    pub(super) fn is_merged(&self) -> bool {
        self.is_dir() && self.was_dir() && !self.is_in_place() && expects_no_dir(self.expected)
    }

    pub(super) fn was_dir(&self) -> bool {
        self.old.as_ref().is_some_and(|old| old.attributes.file_type.is_dir())
    }

    pub(super) fn is_dir(&self) -> bool {
        self.new.as_ref().is_some_and(|new| new.attributes.file_type.is_dir())
    }
}

fn expects_no_dir(expected: Option<Option<Stamp>>) -> bool {
    expected.is_some_and(|was| was.is_none_or(|was| !was.is_dir))
}

#[derive(Default)]
pub(super) struct Comparison {
    pub(super) items: Vec<Item>,
    /// The lower directories with something hidden below them, of those that are not left in place.
    pub(super) hiding: HashSet<Vec<u8>>,
    /// Each path whose record has its origin elsewhere, with that origin.
    pub(super) ties: Vec<(Vec<u8>, Vec<u8>)>,
}

/// One path's directory in the overlay, in the lower tree, or in both.
struct Pair {
    path: Vec<u8>,
    new: Option<Dir>,
    /// Its record is the one that it is the origin of.
    old: Option<Dir>,
    /// The overlay still shows `old`, here or elsewhere.
    old_lives: bool,
    /// `old` has appeared since, so the names that only it has are none of the overlay's business.
    is_merged: bool,
    is_hidden: bool,
}

struct Walker<'a> {
    view: View<'a>,
    purpose: Purpose,
    /// A changed file may have names which no slot knows of.
    must_scan: bool,
    /// The recorded directories that have a name. One can lose it without being removed, if its
    /// original is away meanwhile.
    placed: HashSet<Ino>,
    pending: Vec<Pair>,
    found: Comparison,
}

pub(super) fn compare(view: View, purpose: Purpose) -> Result<Comparison> {
    let (state, mut must_scan) = (view.state, false);
    for (&ino, record) in &state.records {
        let is_changed = record.has_data
            || record.own & !Record::LINKS != 0
            || state.xattrs(ino).next().is_some();
        let slot = record.origin.as_ref().and_then(|(dir, name)| state.slot(*dir, name));
        let had_several =
            slot.and_then(|slot| slot.was).is_some_and(|was| !was.is_dir && was.changed.is_none());
        must_scan |= is_changed && had_several && !record.is_removed();
    }
    let (mut placed, mut dirs) = (HashSet::new(), vec![state.settings.root]);
    while let Some(dir) = dirs.pop() {
        let subdirs =
            state.slots(dir).filter_map(|slot| slot.1.node).filter(|node| node.1.is_dir());
        dirs.extend(subdirs.map(|node| node.0).filter(|&ino| placed.insert(ino)));
    }
    let mut walker = Walker {
        view,
        purpose,
        must_scan,
        placed,
        pending: Vec::new(),
        found: Comparison::default(),
    };
    let root = view.recorded(state.settings.root, false)?.0.ok_or(Errno::ESTALE)?;
    let dir = walker.dir_of(&root, Some(Vec::new()));
    walker.pending.push(Pair {
        path: Vec::new(),
        new: Some(dir.clone()),
        old: Some(dir),
        old_lives: true,
        is_merged: false,
        is_hidden: false,
    });
    walker.add(Item {
        path: Vec::new(),
        old_path: Vec::new(),
        old: root.original.clone(),
        source: Some(Vec::new()),
        differences: Properties::differences(view, &root),
        new: Some(root),
        expected: None,
        is_hidden: false,
        vanished: None,
    });
    while let Some(pair) = walker.pending.pop() {
        let locate = |error: Error| located("cannot compare", &pair.path, error);
        walker
            .names(&pair)
            .and_then(|names| names.iter().try_for_each(|name| walker.visit(&pair, name)))
            .map_err(locate)?;
    }
    walker.found.items.sort_unstable_by(|one, other| one.path.cmp(&other.path));
    Ok(walker.found)
}

impl Walker<'_> {
    fn dir_of(&self, object: &Object, source: Option<Vec<u8>>) -> Dir {
        let lower = object.original.as_ref().map(|original| original.handle.clone());
        let (record, path) =
            (object.is_recorded.then(|| object.ino()), source.filter(|_| lower.is_some()));
        Dir { record, lower, lease: Lease::FOREVER, path_hash: object.path_hash, path }
    }

    fn add(&mut self, item: Item) {
        let is_same = item.is_in_place() && item.differences.is_empty()
            || item.old.is_none() && item.new.is_none() && item.vanished.is_none();
        self.found.items.extend((!is_same).then_some(item));
    }

    fn names(&self, Pair { new, old, is_merged, .. }: &Pair) -> Result<BTreeSet<Name>> {
        let slots =
            new.iter().filter_map(|dir| dir.record).flat_map(|dir| self.view.state.slots(dir));
        let mut names: BTreeSet<_> = slots.map(|slot| slot.0.clone()).collect();
        match (new, old) {
            (Some(new), Some(old)) if new.path == old.path => {
                let listed = match self.must_scan.then(|| self.view.lower_names(old)) {
                    // What cannot be read has no name that could be relinked either.
                    Some(Err(error)) if error == Errno::EACCES => Vec::new(),
                    listed => listed.transpose()?.unwrap_or_default(),
                };
                let wanted = listed.into_iter().filter(|listed| {
                    // A record of another file may have its number, and it then has another.
                    listed.file_type.is_dir() || self.view.state.records.contains_key(&listed.ino)
                });
                names.extend(wanted.map(|listed| listed.name));
            }
            _ => {
                for dir in new.iter().chain(old.iter().filter(|_| !is_merged)) {
                    names.extend(self.view.lower_names(dir)?.into_iter().map(|listed| listed.name));
                }
            }
        }
        Ok(names)
    }

    fn visit(&mut self, pair: &Pair, name: &[u8]) -> Result<()> {
        let (view, path) = (self.view, join(&pair.path, name));
        let within = |dir: &Option<Dir>| Some(join(dir.as_ref()?.path.as_ref()?, name));
        let sight = match pair.new.as_ref().map(|dir| view.find(dir, name, false)) {
            // The overlay is in use, and has removed this file since its state was read.
            Some(Err(error)) if error == Errno::ENOENT && self.purpose != Purpose::Apply => None,
            found => found.transpose()?.map(|found| found.0),
        };
        let new_slot = pair.new.as_ref().and_then(|dir| view.state.slot(dir.record?, name));
        let moved_here =
            new_slot.and_then(|slot| slot.node.filter(|node| slot.origin != Some(node.0)));
        let vanished =
            moved_here.map(|node| node.0).filter(|_| matches!(sight, Some(Sight::Absent)));
        let new = sight.and_then(Sight::found);
        if pair.is_merged && new.is_none() && vanished.is_none() {
            return Ok(());
        }
        let below = pair.old.as_ref().map(|dir| view.below(dir, name, false)).transpose()?;
        let (old_path, is_below_hidden) =
            (within(&pair.old).unwrap_or(path.clone()), matches!(below, Some((Sight::Hidden, _))));
        let mut old = below.and_then(|below| below.0.found());
        if is_below_hidden {
            self.found.hiding.extend(ancestors(&old_path).map(<[u8]>::to_vec));
        }
        if path.len() >= PATH_MAX {
            return Err(Errno::ENAMETOOLONG.into());
        }

        let record = new.as_ref().and_then(|new| view.record(new));
        if let Some(record) = record.filter(|record| record.origin.is_some()) {
            let origin = view.state.origin_path(record.attributes.ino)?;
            self.found.ties.extend((origin != path).then(|| (path.clone(), origin)));
        }
        let is_other_name = |old: &Original| {
            old.attributes.nlink > 1
                && new
                    .as_ref()
                    .is_some_and(|new| is_number_of(new.ino(), new.generation, &old.attributes))
        };
        let source = match (&new, record) {
            (None, _) | (_, Some(Record { origin: None, .. })) => None,
            _ if old
                .as_ref()
                .is_some_and(|old| !old.attributes.file_type.is_dir() && is_other_name(old)) =>
            {
                Some(old_path.clone())
            }
            (Some(new), _) if new.is_home => {
                within(&pair.new).or_else(|| view.state.origin_path(new.ino()).ok())
            }
            (Some(new), _) => Some(view.state.origin_path(new.ino())?),
        };
        let slot = pair.old.as_ref().and_then(|dir| view.state.slot(dir.record?, name));
        // A file that was written by another name is replaced here too, even if this one only moves.
        let has_other_names =
            |old: &Original| old.attributes.nlink > 1 && !old.attributes.file_type.is_dir();
        let shown = pair.old.as_ref().filter(|_| {
            self.purpose == Purpose::Apply
                && slot.is_none()
                && pair.old_lives
                && old.as_ref().is_some_and(has_other_names)
        });
        let shown = shown
            .map(|dir| view.find(dir, name, false))
            .transpose()?
            .and_then(|found| found.0.found());
        let own_slot = record
            .filter(|_| source.as_ref() == Some(&old_path))
            .or_else(|| view.record(shown.as_ref()?))
            .filter(|record| record.has_data);
        let own_slot = own_slot.and_then(|record| {
            record.origin.as_ref().and_then(|(dir, name)| view.state.slot(*dir, name))
        });
        let expected = slot.or(own_slot).map(|slot| slot.was).or((!pair.old_lives).then_some(None));
        let old_record = slot
            .and_then(|slot| slot.origin)
            .filter(|ino| view.state.records[ino].attributes.file_type.is_dir());
        let old_lives = if slot.is_some() {
            old_record.is_some_and(|ino| self.placed.contains(&ino))
        } else {
            pair.old_lives
        };

        let is_dir = new.as_ref().is_some_and(|new| new.attributes.file_type.is_dir());
        let is_hidden = new.is_some()
            && (pair.is_hidden || is_below_hidden || view.layers.hidden.matches(&path, is_dir));
        let new_dir = new.as_ref().filter(|_| is_dir).map(|new| self.dir_of(new, source.clone()));
        let mut old_dir =
            old.as_ref().filter(|old| old.attributes.file_type.is_dir()).map(|old| Dir {
                record: old_record,
                lower: Some(old.handle.clone()),
                lease: Lease::FOREVER,
                path_hash: digest(pair.old.as_ref().map_or(0, |dir| dir.path_hash), name),
                path: Some(old_path.clone()),
            });
        let origin = new_dir.as_ref().and_then(|dir| dir.path.as_ref());
        let is_merged = is_dir && origin != Some(&old_path) && expects_no_dir(expected);
        let mut pair_up = |new: Option<Dir>, old: Option<Dir>, old_lives: bool| {
            let is_any = new.is_some() || old.is_some();
            self.pending.extend(is_any.then(|| Pair {
                path: path.clone(),
                new,
                old,
                old_lives,
                is_merged: is_merged && !old_lives,
                is_hidden,
            }));
        };
        let is_summed_up = self.purpose == Purpose::Summary && origin != Some(&old_path);
        if is_summed_up && (old_lives || is_merged && origin.is_some()) && old_dir.is_some() {
            (old, old_dir) = (None, None);
        }
        if is_summed_up && origin.is_some() {
            pair_up(new_dir.clone(), new_dir, true);
            pair_up(None, old_dir, false);
        } else {
            pair_up(new_dir, old_dir, old_lives);
        }
        let differences =
            new.as_ref().map(|new| Properties::differences(view, new)).unwrap_or_default();
        self.add(Item {
            path,
            old_path,
            old,
            new,
            source,
            differences,
            expected,
            is_hidden,
            vanished,
        });
        Ok(())
    }
}
