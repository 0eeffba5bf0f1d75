//! Making an undone apply's changes pending again, below the changes that have been made since.
//!
//! The *later* changes were made to the tree as the apply left it, which is the tree that the
//! *earlier* changes show. So a later record whose original was put there by the apply is joined
//! with the earlier record of that file.

use std::collections::HashMap;

use crate::fs::overlay::digest::time_digest;
use crate::fs::overlay::store::{
    Fingerprint, Ino, Op, Record, Settings, State, Store, UpperEntry, former_acl_note,
    generation_of, is_note,
};
use crate::fs::overlay::view::{LowerFile, MergedFs, MergedView, renumbered};
use crate::types::{AclKind, Attributes, Result, SetTime};

/// For each later record: its number in the joined state, and whether that is the number of an
/// earlier record.
type Renumbering = HashMap<Ino, (Ino, bool)>;

/// The earlier changes, over the tree that has been put back.
struct EarlierChanges<'a> {
    view: MergedView<'a>,
    has_links: bool,
}

impl EarlierChanges<'_> {
    /// For a name in the later directory `dir` that has no earlier upper entry. If the name is
    /// another hard link to a lower file that has an earlier record, returns that record and the
    /// file's fingerprint.
    fn other_name(
        &self,
        later: &State,
        numbers: &Renumbering,
        dir: Ino,
        name: &[u8],
    ) -> Option<(Ino, Fingerprint)> {
        let (lower, mut way, mut at) =
            (self.view.lower(), vec![name], self.has_links.then_some(dir)?);
        while !numbers[&at].1 {
            let (parent, name) = later[at].origin.as_ref()?;
            way.push(name);
            at = *parent;
        }
        let top = self.view.original(numbers[&at].0, false).ok()?.0?;
        let down =
            |dir: LowerFile, name: &&[u8]| lower.look(&dir.handle, name, false).ok()?.0.found();
        let file = way.iter().rev().try_fold(top, down)?;
        let ino = self.view.number(file.attributes.ino, generation_of(&file.attributes, 0));
        self.view.state().has_record(ino).then(|| (ino, lower.fingerprint(&file)))
    }

    /// The number that each later record gets, and whether that is an earlier record's.
    fn numbers(&self, later: &State) -> Renumbering {
        let earlier = self.view.state();
        let mut all = HashMap::from([(later.root(), (earlier.root(), true))]);
        let mut last_ino = earlier.last_ino().max(later.last_ino());
        for (ino, _) in later.records() {
            let above =
                std::iter::successors(Some(ino), |ino| Some(later[*ino].origin.as_ref()?.0));
            let way: Vec<_> = above.take_while(|ino| !all.contains_key(ino)).collect();
            for ino in way.into_iter().rev() {
                let record = &later[ino];
                let shown = record.origin.as_ref().and_then(|(dir, name)| {
                    match earlier.entry(all[dir].0, name).filter(|_| all[dir].1) {
                        Some(entry) => Some(entry.node?.0),
                        None => Some(self.other_name(later, &all, *dir, name)?.0),
                    }
                });
                let is_alike = |shown: &Ino| {
                    earlier[*shown].attributes.file_type == record.attributes.file_type
                };
                let number = match (shown.filter(is_alike), earlier.has_record(ino)) {
                    (Some(shown), _) => (shown, true),
                    (None, false) => (ino, false),
                    (None, true) if record.origin.is_some() => {
                        (renumbered(ino, record.generation), false)
                    }
                    (None, true) => {
                        last_ino += 1;
                        (last_ino, false)
                    }
                };
                all.insert(ino, number);
            }
        }
        all
    }
}

/// The earlier record of a file, with the later record's changes on top.
fn joined(earlier: &Record, later: &Record, store: &Store) -> Result<Record> {
    let (mut record, own) = (earlier.clone(), &later.attributes);
    let (shown, has) = (&mut record.attributes, |field| later.own & field != 0 || later.has_data());
    has(Record::MODE).then(|| shown.mode = own.mode);
    has(Record::UID).then(|| shown.uid = own.uid);
    has(Record::GID).then(|| shown.gid = own.gid);
    has(Record::ACCESSED).then(|| shown.accessed = own.accessed);
    has(Record::MODIFIED | Record::TOUCHED).then(|| shown.modified = own.modified);
    has(Record::LINKS).then(|| shown.nlink = own.nlink);
    shown.changed = shown.changed.max(own.changed);
    if let Some(data) = earlier.data.filter(|_| !later.has_data()) {
        let time = |field, time| if has(field) { SetTime::To(time) } else { SetTime::Keep };
        store.set_times(
            data,
            time(Record::ACCESSED, own.accessed),
            time(Record::MODIFIED, own.modified),
        )?;
    }
    if later.own & Record::TOUCHED != 0 {
        record.own &= !Record::MODIFIED;
    }
    record.own |= later.own;
    record.data = later.data.or(earlier.data).filter(|_| !record.is_removed());
    Ok(record)
}

/// Lays the `later` state over the earlier `state`. The lower tree has been put back already.
/// `is_restored` says whether that has touched the file with this fingerprint.
pub(super) fn graft(
    fs: &MergedFs,
    mut state: State,
    later: &State,
    is_restored: impl Fn(Fingerprint) -> bool,
) -> Result<State> {
    let has_links = state.records().any(|(_, record)| record.had_several_names());
    let earlier = EarlierChanges { view: fs.view_of(&state), has_links };
    let numbers = earlier.numbers(later);
    let number = |ino: Ino| numbers[&ino].0;
    let entries = later.all_entries().map(|(dir, name, entry)| {
        let node = entry.node.map(|(ino, file_type)| (number(ino), file_type));
        let entry = match state.entry(number(dir), name) {
            Some(earlier) => {
                // The apply had nothing to do to such a file. The undoing of a later one may have given it a new
                // change time, which only the later fingerprint knows.
                let was_left_alone = earlier
                    .node
                    .is_some_and(|(ino, _)| earlier.origin == Some(ino) && !state[ino].has_data())
                    && earlier.was.is_some_and(|was| !was.is_dir && !is_restored(was));
                let was = entry.was.filter(|_| was_left_alone).or(earlier.was);
                UpperEntry { node, was, ..earlier.clone() }
            }
            None => match entry.was.and_then(|_| earlier.other_name(later, &numbers, dir, name)) {
                Some((_, was)) => UpperEntry { node, was: Some(was), origin: None },
                None => UpperEntry { node, was: entry.was, origin: entry.origin.map(number) },
            },
        };
        Op::Entry(
            number(dir),
            name.clone(),
            Some(entry).filter(|entry| *entry != UpperEntry::default()),
        )
    });
    entries.collect::<Vec<_>>().into_iter().for_each(|op| state.apply(op));
    for (ino, record) in later.records() {
        let (own, is_joined) = numbers[&ino];
        let record = match is_joined {
            true => joined(&state[own], record, fs.store())?,
            false => {
                let origin = record.origin.as_ref().map(|(dir, name)| (number(*dir), name.clone()));
                Record {
                    attributes: Attributes { ino: own, ..record.attributes },
                    origin,
                    ..Record::clone(record)
                }
            }
        };
        // A later record with data has all of the file's extended attributes, so the earlier ones
        // go. The earlier notes stay, since they are about the file that is back.
        let replaced = state
            .xattrs(own)
            .filter(|(name, _)| later[ino].has_data() && !is_note(name))
            .map(|(name, _)| Op::Xattr(own, name.clone(), None));
        let xattrs = later
            .xattrs(ino)
            .filter(|(name, _)| !is_note(name) || state.xattr(own, name).is_none())
            .map(|(name, value)| Op::Xattr(own, name.clone(), Some(value.clone())));
        // The later ACL was derived from the applied one, which has the user's changes too. The joined ACL has to
        // match the earlier note, so it gets only the program's.
        let acls = AclKind::BOTH.into_iter().filter(|&kind| {
            state.has_note(own, former_acl_note(kind))
                && (later[ino].has_data() || later.xattr(ino, kind.xattr_name()).is_some())
        });
        let acls = acls.map(|kind| {
            let acl = later.acl_over_original(ino, kind, state.own_acl(own, kind));
            Op::Xattr(own, kind.xattr_name().to_vec(), Some(acl))
        });
        let ops: Vec<_> =
            replaced.chain(xattrs).chain(acls).chain([Op::Record(own, Some(record))]).collect();
        ops.into_iter().for_each(|op| state.apply(op));
    }
    // The earlier changes were made with their own patterns in force, so those are hidden again.
    let mut patterns = state.settings().patterns.clone();
    patterns.retain(|pattern| !later.settings().patterns.contains(pattern));
    patterns.extend(later.settings().patterns.clone());
    state.apply(Op::Settings(Settings { patterns, ..later.settings().clone() }));
    state.skip_inos_to(later.last_ino());
    state.apply(Op::Prune);
    Ok(state)
}

/// Gives records the numbers of the copies that a rollback has put back in place of their
/// originals. `copies` has the attributes of each copy, by the original's number.
pub(super) fn renumber(state: &mut State, copies: &HashMap<Ino, &Attributes>) {
    let (mut numbers, mut ops) = (HashMap::new(), Vec::new());
    for (&old, now) in copies {
        // The generation is worked out as it was before, for one name or for several, however many
        // the file has by now.
        let (former, nlink) = (&state[old], 1 + u32::from(state[old].had_several_names()));
        let (mut ino, generation) =
            (now.ino, generation_of(&Attributes { nlink, ..**now }, former.path_hash));
        while state.has_record(ino) && !copies.contains_key(&ino) {
            ino = renumbered(ino, generation);
        }
        let mut record = Record { generation, ..Record::clone(&state[old]) };
        (record.attributes.ino, record.attributes.created) = (ino, now.created);
        record.ctime_digest = time_digest(now.changed);
        ops.extend(
            state
                .xattrs(old)
                .map(|(name, value)| Op::Xattr(ino, name.clone(), Some(value.clone()))),
        );
        ops.push(Op::Record(ino, Some(record)));
        numbers.insert(old, ino);
    }
    let number = |ino: Ino| numbers.get(&ino).copied().unwrap_or(ino);
    ops.extend(
        state
            .all_entries()
            .filter(|entry| entry.2.records().any(|ino| numbers.contains_key(&ino)))
            .map(|(dir, name, entry)| {
                let node = entry.node.map(|(ino, file_type)| (number(ino), file_type));
                Op::Entry(
                    dir,
                    name.clone(),
                    Some(UpperEntry { node, was: entry.was, origin: entry.origin.map(number) }),
                )
            }),
    );
    let removals: Vec<_> = copies.keys().flat_map(|&old| state.removal(old)).collect();
    removals.into_iter().chain(ops).for_each(|op| state.apply(op));
}
