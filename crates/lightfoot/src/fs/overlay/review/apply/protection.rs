//! Immutable and append-only files, which no step could replace, rename or remove.
//!
//! An apply *lifts* those flags from the files that it has to touch before it stages anything, and *imposes* the
//! final ones after its last step. A rollback lifts both kinds, and at its end imposes the first kind again. So no
//! step and no rollback of a step meets such a flag, and no backup or temporary file ever has one.

use std::collections::{HashMap, HashSet};

use super::log::{Log, MovedItem, Protection, TreeName};
use super::tree::{SharedFd, Syncing, TargetTree, changed_meanwhile};
use crate::fs::disk::{DiskFile, PROTECTING};
use crate::fs::overlay::store::{identity, stat_digest};
use crate::testing::{Stall, stall};
use crate::types::{Attributes, Errno, Error, FileFlags, Result};

/// The error for a flag that is not the apply's to lift.
pub(super) fn protected() -> Error {
    Error::with_reason(Errno::EPERM, "it is immutable or append-only")
}

pub(super) fn check_right(root: &dyn DiskFile) -> Result<()> {
    let reason = "it is to be made immutable or append-only, or has to stop being so, and this \
                  process lacks the privilege for that";
    if root.may_protect() { Ok(()) } else { Err(Error::with_reason(Errno::EPERM, reason)) }
}

fn set(file: &dyn DiskFile, now: &Attributes, flags: FileFlags) -> Result<()> {
    if now.flags.intersection(PROTECTING) == flags {
        return Ok(());
    }
    stall(Stall::OverlayStep);
    file.set_flags(now.flags.difference(PROTECTING) | flags)?;
    // They are few, and some are set after the whole disk has been synced.
    Syncing::EachFile.each(file)
}

impl Protection {
    fn is_dir(&self) -> bool {
        matches!(self.item, MovedItem::Dir(_))
    }

    /// The directory, wherever it is now, or the regular file that has the name.
    fn find(&self, tree: &mut TargetTree) -> Result<Option<(SharedFd, Attributes)>> {
        let file = match self.item {
            MovedItem::Dir(dir) if tree.has(dir) => tree.dir(dir)?,
            MovedItem::File(_)
                if tree
                    .status(&self.at)?
                    .is_some_and(|found| found.attributes.file_type.is_file()) =>
            {
                tree.reach(&self.at)?.into()
            }
            _ => return Ok(None),
        };
        let now = file.status()?.attributes;
        Ok(Some((file, now)))
    }

    /// For a lifted flag: whether `now` is the file that had it, or a copy that a rollback has put back.
    fn was_on(&self, now: &Attributes) -> bool {
        match self.item {
            MovedItem::File(old) => {
                old.identity == identity(now) || old.stat_digest == stat_digest(now)
            }
            MovedItem::Dir(_) => true,
        }
    }
}

/// Calls `act` with each protection and what it finds, and adds the path to an error.
fn each<'a>(
    log: &Log,
    tree: &mut TargetTree,
    all: impl IntoIterator<Item = &'a Protection>,
    mut act: impl FnMut(&'a Protection, Option<(SharedFd, Attributes)>) -> Result<()>,
) -> Result<()> {
    all.into_iter().try_for_each(|protection| {
        let done = protection.find(tree).and_then(|found| act(protection, found));
        done.map_err(|error| tree.error_at("cannot set the flags of", log, &protection.at, error))
    })
}

pub(super) fn lift(log: &Log, tree: &mut TargetTree) -> Result<()> {
    each(log, tree, &log.lifted, |protection, found| {
        let is_as_planned = |(_, now): &(_, Attributes)| {
            protection.was_on(now) && protection.flags.contains(now.flags.intersection(PROTECTING))
        };
        let (file, now) = found.filter(is_as_planned).ok_or_else(changed_meanwhile)?;
        set(&*file, &now, FileFlags::empty())
    })
}

pub(super) fn impose(log: &Log, tree: &mut TargetTree) -> Result<()> {
    each(log, tree, &log.imposed, |protection, found| {
        let (file, now) = found.ok_or_else(changed_meanwhile)?;
        set(&*file, &now, protection.flags)
    })
}

/// Fails if the rollback of a whole apply would be stopped halfway, by a flag that somebody else has set or by one
/// that we may not lift.
pub(super) fn check_reversible(log: &Log, tree: &mut TargetTree) -> Result<()> {
    let (mut dirs, mut files) = (HashMap::new(), HashMap::new());
    for Protection { at, item, flags, .. } in &log.imposed {
        match item {
            MovedItem::Dir(dir) => dirs.insert(*dir, *flags),
            MovedItem::File(_) => files.insert(at, *flags),
        };
    }
    let mut moved = HashSet::new();
    let mut obstacle: Option<&TreeName> = None;
    let is_foreign = |now: FileFlags, ours: Option<&FileFlags>| {
        !ours.copied().unwrap_or_default().contains(now.intersection(PROTECTING))
    };
    for step in &log.steps {
        for (item, ..) in step.moves() {
            moved.extend(if let MovedItem::Dir(dir) = item { Some(dir) } else { None });
        }
        for at in step.moves().map(|(_, _, to)| to).chain([log.entry(step)]) {
            let found = tree.status(at).ok().flatten().map(|found| found.attributes);
            let found = found.filter(|found| !found.file_type.is_dir());
            obstacle =
                obstacle.or(found.filter(|now| is_foreign(now.flags, files.get(at))).map(|_| at));
        }
    }
    for (id, dir) in (0..).zip(&log.dirs) {
        if (dir.is_written || dir.is_new || !dir.after.is_empty() || moved.contains(&id))
            && let Ok(found) = tree.dir(id).and_then(|held| held.status())
            && is_foreign(found.attributes.flags, dirs.get(&id))
        {
            obstacle = Some(&dir.at);
        }
    }
    let (at, verdict) = match (obstacle, log.lifted.iter().chain(&log.imposed).next()) {
        (Some(at), _) => (at, Err(protected())),
        (None, Some(first)) => (&first.at, check_right(tree.root())),
        (None, None) => return Ok(()),
    };
    verdict.map_err(|error| tree.error_at("cannot put back", log, at, error))
}

/// The flags that a rollback has lifted from files that may have to stay, since somebody has edited them.
#[derive(Default)]
pub(super) struct Lifted<'a>(Vec<(&'a Protection, u64, FileFlags)>);

impl<'a> Lifted<'a> {
    /// Lifts the flags that the apply, or an earlier rollback, has set.
    pub(super) fn for_rollback(log: &'a Log, tree: &mut TargetTree) -> Result<Lifted<'a>> {
        let mut lifted = Vec::new();
        let imposed = log.imposed.iter().filter(|_| log.header.is_ready);
        for (all, is_imposed) in
            [(Vec::from_iter(imposed), true), (Vec::from_iter(&log.lifted), false)]
        {
            each(log, tree, all, |protection, found| {
                let Some((file, now)) = found else { return Ok(()) };
                let flags = now.flags.intersection(PROTECTING);
                if !protection.flags.contains(flags) || !is_imposed && !protection.was_on(&now) {
                    return Ok(());
                }
                lifted.extend(protection.is_new.then_some((protection, identity(&now), flags)));
                set(&*file, &now, FileFlags::empty())
            })?;
        }
        Ok(Lifted(lifted))
    }

    /// Gives the directories, or else the files, the flags that they had before the apply. One of the apply's that
    /// has stayed gets its own back.
    pub(super) fn restore(&self, log: &Log, tree: &mut TargetTree, dirs: bool) -> Result<()> {
        for &(protection, known, flags) in self.0.iter().filter(|one| one.0.is_dir() == dirs) {
            each(log, tree, [protection], |_, found| match found {
                Some((file, now)) if identity(&now) == known => set(&*file, &now, flags),
                _ => Ok(()),
            })?;
        }
        let lifted = log.lifted.iter().filter(|protection| protection.is_dir() == dirs);
        each(log, tree, lifted, |protection, found| match found {
            Some((file, now)) if protection.was_on(&now) => {
                set(&*file, &now, now.flags.intersection(PROTECTING) | protection.flags)
            }
            _ => Ok(()),
        })
    }
}
