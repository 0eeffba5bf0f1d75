//! Walking the merged tree and the lower tree side by side, to find the names at which they differ.
//!
//! Where a merged directory shows the lower directory that it is compared with, only its upper
//! entries can differ. So the walk takes time in proportion to the changes, not to the tree.
//! Throughout review, *old* is the lower tree's side and *new* is the overlay's.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::item::{DiffItem, LowerSide, MergedSide};
use super::judge::{ConflictKind, judge, judge_together};
use super::paths::{PathId, Paths, ROOT};
use super::properties::{changed_properties, has_new_acl};
use crate::backend::Lease;
use crate::fs::disk::PROTECTING;
use crate::fs::overlay::digest::digest;
use crate::fs::overlay::path::error_at;
use crate::fs::overlay::store::{Fingerprint, Ino, Name, Record, UpperEntry, rights};
use crate::fs::overlay::view::{
    LookupResult, LowerFile, MergedDir, MergedFile, MergedView, is_number_of,
};
use crate::types::{Attributes, Errno, FileFlags, Result, Timestamp};

/// How a directory that the overlay has renamed is compared.
#[derive(Clone, Copy)]
pub(crate) enum Renames<'a> {
    /// It is compared with its original, and so is one change, unless the original is at one of
    /// these paths.
    WholeExcept(&'a HashSet<PathId>),
    /// It is compared with whatever the lower tree has at its new name, so that each file in it
    /// counts as moved.
    FileByFile,
}

#[derive(Default)]
pub(super) struct Comparison {
    /// The differences. A directory comes before the names in it.
    pub(super) items: Vec<DiffItem>,
    /// The lower directories that have something hidden below them, among those that the walk
    /// entered.
    pub(super) hiding: HashSet<PathId>,
    /// Each path whose record has its origin at another path, with that origin. The two can only be
    /// applied together.
    pub(super) ties: Vec<(PathId, PathId)>,
    /// The lower directories in which the program has changed a name, each with the modification
    /// time that the program sees.
    pub(super) touched: HashMap<PathId, Timestamp>,
    /// The lower files that the program has known to be immutable or append-only, with those flags.
    pub(super) protected: HashMap<PathId, FileFlags>,
}

/// A directory, with the path of the lower directory that it shows.
#[derive(Clone)]
struct DirSide {
    dir: MergedDir,
    lower: Option<PathId>,
}

/// The directories that are compared at one path. Either side may have none.
struct DirPair {
    path: PathId,
    /// The merged directory.
    new: Option<DirSide>,
    /// The lower directory. Its `record` is the record whose origin it is.
    old: Option<DirSide>,
    /// The overlay still shows `old`, here or elsewhere.
    old_lives: bool,
    /// `old` has appeared since the overlay made `new`. The names that only `old` has are then not
    /// removals.
    is_merged: bool,
    is_hidden: bool,
}

struct Comparer<'a> {
    view: MergedView<'a>,
    renames: Renames<'a>,
    paths: &'a mut Paths,
    /// A changed file had several names. The others may have no upper entry, so the whole lower
    /// tree has to be searched for them.
    must_scan: bool,
    /// The recorded directories that have a name. A directory can lose its name without being
    /// removed, if its original was away when the name was used for something else.
    placed: HashSet<Ino>,
    /// A cache of the lower path of each recorded directory.
    origins: HashMap<Ino, PathId>,
    /// The files that were moved, and whose originals have gone since.
    vanished: HashSet<Ino>,
    /// The lower paths of the files that were only renamed, and so still show their originals.
    followed: HashSet<PathId>,
    pending: Vec<DirPair>,
    found: Comparison,
}

pub(super) fn compare(view: MergedView, renames: Renames, paths: &mut Paths) -> Result<Comparison> {
    let state = view.state();
    let must_scan = state.records().any(|(ino, record)| {
        let is_changed = record.has_data()
            || record.own & !Record::LINKS != 0
            || state.xattrs(ino).next().is_some();
        let entry = record.origin.as_ref().and_then(|(dir, name)| state.entry(*dir, name));
        let had_several = entry
            .and_then(|entry| entry.was)
            .is_some_and(|was| !was.is_dir && was.changed.is_none());
        is_changed && had_several && !record.is_removed()
    });
    let (mut placed, mut dirs) = (HashSet::new(), vec![state.root()]);
    while let Some(dir) = dirs.pop() {
        let subdirs =
            state.entries(dir).filter_map(|entry| entry.1.node).filter(|node| node.1.is_dir());
        dirs.extend(subdirs.map(|node| node.0).filter(|&ino| placed.insert(ino)));
    }
    let (origins, (vanished, followed, pending, found)) =
        ([(state.root(), ROOT)].into(), Default::default());
    let mut comparer = Comparer {
        view,
        renames,
        paths,
        must_scan,
        placed,
        origins,
        vanished,
        followed,
        pending,
        found,
    };
    // Reserve once, because growing would take up to three times the room.
    comparer.found.items.reserve_exact(state.record_count());
    comparer.start()?;
    while let Some(pair) = comparer.pending.pop() {
        let names = comparer.names(&pair);
        let visited =
            names.and_then(|names| names.iter().try_for_each(|name| comparer.visit(&pair, name)));
        visited
            .map_err(|error| error_at("cannot compare", &comparer.paths.bytes(pair.path), error))?;
    }
    for (ino, _) in state.records().filter(|(_, record)| record.origin.is_some()) {
        let flags = state.former_flags(ino);
        if flags.intersects(PROTECTING) {
            let path = comparer.origin(ino);
            *comparer.found.protected.entry(path).or_default() |= flags;
        }
    }
    let Comparer { mut found, vanished, followed, .. } = comparer;
    judge_together(&mut found.items, &found.hiding, &vanished, &followed);
    found.items.shrink_to_fit();
    Ok(found)
}

fn old_side(old: &LowerFile) -> LowerSide {
    let Attributes { ino, file_type, mode, size, .. } = old.attributes;
    let fields = Fingerprint::bare(&old.attributes).fields;
    LowerSide { ino, file_type, mode, size, fields, is_renamed: false, is_merged: false }
}

impl Comparer<'_> {
    fn start(&mut self) -> Result<()> {
        let root = self.view.recorded(self.view.state().root(), false)?.0.ok_or(Errno::ESTALE)?;
        let side = Some(self.side_of(&root, Some(ROOT)));
        self.pending.push(DirPair {
            path: ROOT,
            new: side.clone(),
            old: side,
            old_lives: true,
            is_merged: false,
            is_hidden: false,
        });
        let item = self.item(ROOT, ROOT, root.original.as_ref(), Some(&root), Some(ROOT));
        self.add(item);
        Ok(())
    }

    fn side(
        &self,
        lower: Option<(&LowerFile, PathId)>,
        record: Option<Ino>,
        path_hash: u64,
    ) -> DirSide {
        let (handle, lower) = lower.map(|(original, path)| (original.handle.clone(), path)).unzip();
        let path =
            lower.filter(|_| !self.view.hidden().is_empty()).map(|path| self.paths.bytes(path));
        DirSide {
            dir: MergedDir { record, lower: handle, lease: Lease::FOREVER, path_hash, path },
            lower,
        }
    }

    fn side_of(&mut self, dir: &MergedFile, source: Option<PathId>) -> DirSide {
        let is_touched =
            self.view.record(dir).is_some_and(|record| record.own & Record::TOUCHED != 0);
        self.found.touched.extend(source.filter(|_| is_touched).zip(Some(dir.attributes.modified)));
        self.side(
            dir.original.as_ref().zip(source),
            dir.is_recorded.then(|| dir.ino()),
            dir.path_hash,
        )
    }

    /// The lower path of a record that has an origin.
    fn origin(&mut self, ino: Ino) -> PathId {
        let (mut way, mut at) = (Vec::new(), ino);
        while let Some((parent, name)) =
            self.view.state()[at].origin.as_ref().filter(|_| !self.origins.contains_key(&at))
        {
            way.push((std::mem::replace(&mut at, *parent), name));
        }
        let mut path = self.origins.get(&at).copied().unwrap_or(ROOT);
        for (record, name) in way.into_iter().rev() {
            path = self.paths.child(path, name);
            self.origins.extend((record != ino).then_some((record, path)));
        }
        path
    }

    fn item(
        &self,
        path: PathId,
        old_path: PathId,
        old: Option<&LowerFile>,
        new: Option<&MergedFile>,
        source: Option<PathId>,
    ) -> DiffItem {
        let new = new.map(|new| {
            let Attributes { ino, file_type, mode, size, blocks, modified, flags, .. } =
                new.attributes;
            let differences = changed_properties(self.view, new);
            MergedSide {
                ino,
                file_type,
                mode,
                size,
                flags,
                bytes: size.min(blocks * 512),
                modified,
                source,
                has_original: new.original.is_some(),
                original_has_links: new
                    .original
                    .as_ref()
                    .is_some_and(|file| file.attributes.nlink > 1),
                differences: (!differences.is_empty()).then(|| Box::new(differences)),
                has_new_acl: source.is_none() && has_new_acl(self.view, old, new),
                is_renamed: false,
                is_remade_alike: false,
            }
        });
        DiffItem {
            path,
            old_path,
            has_old_dir: true,
            is_in_another_dir: false,
            old: old.map(old_side),
            new,
            conflict: None,
            base: None,
            is_moot: false,
            is_done: false,
            overwrites_edit: false,
            has_vanished: false,
        }
    }

    /// Adds `item` to the result, unless both sides are the same.
    fn add(&mut self, item: DiffItem) {
        let is_same = item.is_in_place()
            && item.new.as_ref().is_some_and(|new| new.differences.is_none())
            || item.old.is_none() && item.new.is_none() && !item.has_vanished;
        self.found.items.extend((!is_same).then_some(item));
    }

    /// The names at which a pair of directories may differ.
    fn names(&self, DirPair { new, old, is_merged, .. }: &DirPair) -> Result<BTreeSet<Name>> {
        let entries = new
            .iter()
            .filter_map(|side| side.dir.record)
            .flat_map(|dir| self.view.state().entries(dir));
        let mut names: BTreeSet<_> = entries.map(|entry| entry.0.clone()).collect();
        let list = |side: &DirSide| match self.view.lower_names(&side.dir) {
            // In a directory that cannot be read, nothing can have been changed, and nothing could
            // be linked again.
            Err(error) if error == Errno::EACCES => Ok(Vec::new()),
            listed => listed,
        };
        match (new, old) {
            (Some(new), Some(old)) if new.lower == old.lower => {
                let listed = self.must_scan.then(|| list(old)).transpose()?.unwrap_or_default();
                let wanted = listed.into_iter().filter(|listed| {
                    // The lookup decides whether the record is this file's. It may be that of
                    // another file with the same number.
                    listed.file_type.is_dir() || self.view.state().has_record(listed.ino)
                });
                names.extend(wanted.map(|listed| listed.name));
            }
            _ => {
                for side in new.iter().chain(old.iter().filter(|_| !is_merged)) {
                    names.extend(list(side)?.into_iter().map(|listed| listed.name));
                }
            }
        }
        Ok(names)
    }

    /// Where in the lower tree `new` came from.
    fn source(
        &mut self,
        pair: &DirPair,
        name: &[u8],
        new: &MergedFile,
        old: Option<(&LowerFile, PathId)>,
    ) -> Option<PathId> {
        let origin = self.view.record(new).map(|record| record.origin.is_some());
        let is_other_name = |old: &LowerFile| {
            old.attributes.nlink > 1
                && !old.attributes.file_type.is_dir()
                && is_number_of(new.ino(), new.generation, &old.attributes)
        };
        match (old, pair.new.as_ref().and_then(|side| side.lower)) {
            _ if origin == Some(false) => None,
            (Some((old, old_path)), _) if is_other_name(old) => Some(old_path),
            (_, Some(dir)) if new.is_at_origin => Some(self.paths.child(dir, name)),
            _ => origin.map(|_| self.origin(new.ino())),
        }
    }

    /// What the program took the lower tree to have at a name: `Some(None)` for nothing, or a
    /// fingerprint. Returns `None` if the lower file only moves along with its directory, so that
    /// any version will do. `in_place` is the record of the overlay's file at this name, if that
    /// file came from here.
    fn expected(
        &self,
        pair: &DirPair,
        name: &[u8],
        entry: Option<&UpperEntry>,
        old: Option<&LowerFile>,
        in_place: Option<&Record>,
    ) -> Result<Option<Option<Fingerprint>>> {
        let view = self.view;
        // A file that was written by another name is replaced here too, even if this one only moves.
        let has_other_names =
            old.is_some_and(|old| old.attributes.nlink > 1 && !old.attributes.file_type.is_dir());
        let side =
            pair.old.as_ref().filter(|_| entry.is_none() && pair.old_lives && has_other_names);
        let shown = side
            .map(|side| view.find(&side.dir, name, false))
            .transpose()?
            .and_then(|found| found.0.found());
        let written =
            in_place.or_else(|| view.record(shown.as_ref()?)).filter(|record| record.has_data());
        let its_entry = written
            .and_then(|record| record.origin.as_ref())
            .and_then(|(dir, name)| view.state().entry(*dir, name));
        Ok(entry.or(its_entry).map(|entry| entry.was).or((!pair.old_lives).then_some(None)))
    }

    fn is_renamed_whole(&self, lower: PathId) -> bool {
        matches!(self.renames, Renames::WholeExcept(others) if !others.contains(&lower))
    }

    /// Compares one name in a pair of directories.
    fn visit(&mut self, pair: &DirPair, name: &[u8]) -> Result<()> {
        let view = self.view;
        let outcome = match pair.new.as_ref().map(|side| view.find(&side.dir, name, false)) {
            // Another process is using the overlay, and has removed this file since its state was read.
            Some(Err(error)) if error == Errno::ENOENT => return Ok(()),
            found => found.transpose()?.map(|found| found.0),
        };
        let dir_record = pair.new.as_ref().and_then(|side| side.dir.record);
        let new_entry = dir_record.and_then(|dir| view.state().entry(dir, name));
        let moved_here =
            new_entry.and_then(|entry| entry.node.filter(|node| entry.origin != Some(node.0)));
        let vanished =
            moved_here.map(|node| node.0).filter(|_| matches!(outcome, Some(LookupResult::Absent)));
        let new = outcome.and_then(LookupResult::found);
        if pair.is_merged && new.is_none() && vanished.is_none() {
            return Ok(());
        }
        self.vanished.extend(vanished);

        let (path, old_dir) =
            (self.paths.child(pair.path, name), pair.old.as_ref().and_then(|side| side.lower));
        let old_path =
            old_dir.filter(|&dir| dir != pair.path).map_or(path, |dir| self.paths.child(dir, name));
        let below = pair.old.as_ref().map(|side| view.below(&side.dir, name, false)).transpose()?;
        let is_below_hidden = matches!(below, Some((LookupResult::Hidden, _)));
        let old = below.and_then(|below| below.0.found());
        if is_below_hidden {
            self.paths.upwards(old_path).skip(1).all(|dir| self.found.hiding.insert(dir));
        }

        let record = new.as_ref().and_then(|new| view.record(new));
        if let Some(record) = record.filter(|record| record.origin.is_some()) {
            let origin = self.origin(record.attributes.ino);
            self.found.ties.extend((origin != path).then_some((path, origin)));
        }
        let source = new
            .as_ref()
            .and_then(|new| self.source(pair, name, new, old.as_ref().zip(Some(old_path))));
        let entry = pair.old.as_ref().and_then(|side| view.state().entry(side.dir.record?, name));
        let is_in_another_dir = old_dir.is_none() && moved_here.is_some();
        let expected = self.expected(
            pair,
            name,
            entry,
            old.as_ref(),
            record.filter(|_| source == Some(old_path) && !is_in_another_dir),
        )?;
        let mut item = DiffItem {
            has_old_dir: old_dir.is_some(),
            is_in_another_dir,
            has_vanished: vanished.is_some(),
            ..self.item(path, old_path, old.as_ref(), new.as_ref(), source)
        };

        let hidden = view.hidden();
        let is_hidden = new.is_some()
            && (pair.is_hidden
                || is_below_hidden
                || !hidden.is_empty() && hidden.matches(&self.paths.bytes(path), item.is_dir()));
        if is_hidden {
            item.conflict = Some(ConflictKind::Hidden);
        } else if item.has_vanished {
            item.conflict = Some(ConflictKind::Changed);
        } else if let Some(expected) = expected.filter(|_| !item.is_in_place()) {
            judge(view, &mut item, expected, old.as_ref(), new.as_ref());
        }
        let shows_original =
            record.is_some() && item.new.as_ref().is_some_and(|new| new.has_original);
        self.followed.extend(item.moved_from().filter(|_| shows_original));

        if item.is_dir() || item.was_dir() {
            let old_record = entry
                .and_then(|entry| entry.origin)
                .filter(|ino| view.state()[*ino].attributes.file_type.is_dir());
            let path_hash = digest(pair.old.as_ref().map_or(0, |side| side.dir.path_hash), name);
            let (old, new) = (old.filter(|_| item.was_dir()), new.filter(|_| item.is_dir()));
            if let (Some(old), Some(merged), Some(new)) = (&old, &new, &mut item.new) {
                let looks = |dir: &MergedFile| {
                    (rights(&dir.attributes), dir.attributes.flags, view.xattrs(dir).ok())
                };
                new.is_remade_alike =
                    source != Some(old_path) && looks(&MergedFile::of(old)) == looks(merged);
            }
            let both = DirPair {
                path,
                new: new.map(|new| self.side_of(&new, source)),
                old: old.map(|old| self.side(Some((&old, old_path)), old_record, path_hash)),
                old_lives: entry.map_or(pair.old_lives, |_| {
                    old_record.is_some_and(|ino| self.placed.contains(&ino))
                }),
                is_merged: expected.is_some_and(|was| was.is_none_or(|was| !was.is_dir)),
                is_hidden,
            };
            self.descend(&mut item, both);
        }
        self.add(item);
        Ok(())
    }

    /// Queues the directories that are at one name for comparison. A directory that is renamed
    /// whole is paired with its original instead.
    fn descend(&mut self, item: &mut DiffItem, mut both: DirPair) {
        let origin = both.new.as_ref().and_then(|side| side.lower);
        if item.is_in_place() {
            return self.pending.push(DirPair { is_merged: false, ..both });
        }
        let is_merged = both.is_merged && item.is_dir();
        both.is_merged = is_merged && !both.old_lives;
        if let Some(old) = item.old.as_mut().filter(|old| old.file_type.is_dir()) {
            old.is_renamed = both.old_lives && self.is_renamed_whole(item.old_path);
            old.is_merged = is_merged && !old.is_renamed;
            both.old.take_if(|_| old.is_renamed);
        }
        if let Some(new) =
            item.new.as_mut().filter(|_| origin.is_some_and(|dir| self.is_renamed_whole(dir)))
        {
            new.is_renamed = true;
            let side = both.new.take();
            self.pending.push(DirPair {
                new: side.clone(),
                old: side,
                old_lives: true,
                is_merged: false,
                ..both
            });
            both.old.take_if(|_| is_merged);
        }
        if both.new.is_some() || both.old.is_some() {
            self.pending.push(both);
        }
    }
}
