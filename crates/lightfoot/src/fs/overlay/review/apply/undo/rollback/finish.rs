//! The end of a rollback, once every name is back: restoring hard links and the attributes of
//! directories, and noting how the restored files are now.

use std::collections::{HashMap, HashSet};

use super::Rollback;
use crate::fs::disk::{Properties, ignoring};
use crate::fs::overlay::path::last_name;
use crate::fs::overlay::review::apply::backup::BackupDirs;
use crate::fs::overlay::review::apply::displace;
use crate::fs::overlay::review::apply::log::{DirId, OldFile, Step, TOP};
use crate::fs::overlay::review::apply::tree::{each_below, names_digest};
use crate::fs::overlay::store::{Fingerprint, identity, stat_digest};
use crate::testing::{Stall, stall};
use crate::types::{Attributes, Errno, Result};

/// A file from before the apply that has its name again. Only its change time, and its inode if it
/// is a copy, differ.
pub(crate) struct RestoredFile {
    /// The file as it was before the apply.
    pub(crate) known: OldFile,
    /// This and `changed` are from its present fingerprint.
    pub(crate) fields: u64,
    pub(crate) changed: Option<u64>,
    /// Its attributes, if it is a copy.
    pub(crate) copy: Option<Box<Attributes>>,
}

impl Rollback<'_> {
    /// Removes the remaining backups, gives the directories their former attributes, and syncs.
    /// Returns the files that are back.
    pub(crate) fn finish(&mut self) -> Result<Vec<RestoredFile>> {
        let log = self.log;
        stall(Stall::OverlayStep);
        BackupDirs::remove(self.apply_dir, self.tree.root(), &log.header)?;
        self.link_again()?;
        self.protect_again(false)?;
        let linked = log.linked.iter().map(|(at, known)| (at, *known));
        let originals = log.steps.iter().flat_map(Step::originals).chain(linked);
        let back = originals.filter_map(|(at, known)| {
            let now = self.found(at).ok()?.filter(|now| stat_digest(now) == known.stat_digest)?;
            let Fingerprint { fields, changed, .. } = Fingerprint::timed(&now);
            Some(RestoredFile {
                known,
                fields,
                changed,
                copy: (identity(&now) != known.identity).then(|| Box::new(now)),
            })
        });
        let mut now: Vec<_> = back.collect();
        // A step may know a file by a name that it had only during the apply, where another file
        // with the same size and time is now. That one is not a copy of it.
        let same: HashSet<_> =
            now.iter().filter(|back| back.copy.is_none()).map(|back| back.known.identity).collect();
        now.retain(|back| {
            back.copy.as_ref().is_none_or(|copy| {
                !same.contains(&back.known.identity) && !same.contains(&identity(copy))
            })
        });
        for id in self.tree.children_first() {
            match self.restore_dir(id) {
                Err(error) if !self.options.force => {
                    return Err(self.tree.error_at("cannot put back", log, &log.dir(id).at, error));
                }
                _ => {}
            }
        }
        self.protect_again(true)?;
        self.syncing.dir(self.tree.root()).map(|()| now)
    }

    fn protect_again(&mut self, dirs: bool) -> Result<()> {
        let restored = self.lifted.restore(self.log, &mut self.tree, dirs);
        if self.options.force { Ok(()) } else { restored }
    }

    fn restore_dir(&mut self, id: DirId) -> Result<()> {
        let (dir, held) = (self.log.dir(id), self.tree.dir(id)?);
        let mode = self.closed.get(&id).copied().unwrap_or(held.status()?.attributes.mode);
        let is_as_left = |other: u32| other | 0o700 == mode | 0o700;
        // An earlier rollback that was interrupted may have made the directory again.
        let is_remade = self.remade.contains(&id)
            || dir.is_removed
                && identity(&held.status()?.attributes) != dir.identity
                && mode & 0o777 == 0o700;
        let mut properties = match is_remade {
            true => Properties { mode: Some(dir.mode), ..dir.before.clone() },
            false => Properties {
                mode: dir
                    .before
                    .mode
                    .filter(|&before| is_as_left(before) || dir.after.mode.is_some_and(is_as_left)),
                ..dir.before.to_restore(&dir.after, &*held)?
            },
        };
        properties.mode = properties.mode.or(self.closed.get(&id).copied());
        if dir.is_written && !dir.is_new {
            properties.modified = dir
                .before
                .modified
                .filter(|_| names_digest(&*held).is_ok_and(|names| names == dir.names));
        }
        if properties.is_empty() {
            return Ok(());
        }
        stall(Stall::OverlayStep);
        ignoring(properties.give(&*held), &[Errno::EPERM]).and_then(|()| self.syncing.each(&*held))
    }

    /// Replaces each restored copy with a hard link, if its original still has another name in the
    /// tree. Where that fails, the copy stays.
    fn link_again(&mut self) -> Result<()> {
        let (log, mut wanted, mut by_path) =
            (self.log, HashMap::<_, Vec<_>>::new(), HashMap::new());
        for (index, step) in log.steps.iter().enumerate() {
            let Some((at, backup)) = step.backup() else { continue };
            let Some(other_name) = backup.copy.as_ref().and_then(|copy| copy.other_name.as_deref())
            else {
                continue;
            };
            let is_copy = |found: Attributes| {
                stat_digest(&found) == backup.file.stat_digest
                    && identity(&found) != backup.file.identity
            };
            if self.found(at).ok().flatten().is_some_and(is_copy) {
                wanted
                    .entry((backup.file.identity, backup.file.stat_digest))
                    .or_default()
                    .push((index, at));
                by_path.insert(other_name, backup.file.identity);
            }
        }
        let Some(root) = self.tree.dir(TOP).ok().filter(|_| !wanted.is_empty()) else {
            return Ok(());
        };
        let mut displaced = Vec::new();
        each_below(root, |from, path, file| {
            // The undoing of a later apply may have left a copy there too.
            let (original, name) =
                (by_path.get(path).copied().unwrap_or(identity(file)), last_name(path));
            for (index, at) in wanted.remove(&(original, stat_digest(file))).unwrap_or_default() {
                let (Ok(dir), part) = (self.tree.dir(at.dir), log.header.part(index, at.dir))
                else {
                    continue;
                };
                let (linked, copy) = ((&*dir, &*part.name), (&*dir, &*at.name));
                let was_copy = from
                    .link(name, &*dir, &part.name)
                    .and_then(|()| displace::replace(linked, copy, stat_digest(file)));
                match was_copy {
                    Ok(true) => {}
                    Ok(false) => displaced.push((dir, part, at)),
                    Err(_) => drop(self.settle_part(index)),
                }
            }
        });
        displaced
            .into_iter()
            .try_for_each(|(dir, part, at)| self.save_displaced(&*dir, &part.name, at))
    }
}
