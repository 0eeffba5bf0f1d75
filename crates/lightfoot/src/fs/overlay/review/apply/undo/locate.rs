//! Finding a log's directories in the tree again, whichever steps were taken and whatever the user
//! has done since.

use std::collections::{HashMap, HashSet, VecDeque};

use crate::fs::overlay::review::apply::log::{DirId, Log, MovedItem, Step, TOP, TreeName};
use crate::fs::overlay::review::apply::tree::{TargetTree, each_below};
use crate::fs::overlay::store::identity;
use crate::testing::{Stall, stall};
use crate::types::Result;

/// Every name that each directory has in the course of the apply, grouped by the directory that the
/// name is in.
fn names(log: &Log) -> HashMap<DirId, Vec<(DirId, TreeName)>> {
    let mut all = HashMap::<_, Vec<_>>::new();
    let mut add = |dir: DirId, at: TreeName| all.entry(at.dir).or_default().push((dir, at));
    // The latest comes first.
    for (index, step) in log.steps.iter().enumerate().rev() {
        if let &Step::PutDir(dir) = step {
            log.header.is_ready.then(|| add(dir, log.dir(dir).at.clone()));
            add(dir, log.staged(index, &log.dir(dir).at));
        }
        for (moved_item, _, to) in step.moves().filter(|_| log.header.is_ready) {
            if let MovedItem::Dir(dir) = moved_item {
                add(dir, to.clone());
            }
        }
    }
    (0..)
        .zip(&log.dirs)
        .skip(1)
        .filter(|dir| !dir.1.is_new)
        .for_each(|(id, dir)| add(id, dir.at.clone()));
    all
}

/// Searches the whole tree for the log's directories that have not been found, in case somebody has
/// moved them. Returns their paths.
fn search(log: &Log, tree: &mut TargetTree) -> Result<Vec<(DirId, Vec<u8>)>> {
    let missing = (0..).zip(&log.dirs).filter(|(id, _)| !tree.has(*id));
    if missing.clone().all(|(_, dir)| !dir.is_written || dir.identity == 0) {
        return Ok(Vec::new());
    }
    let mut missing: HashMap<_, _> = missing.map(|(id, dir)| (dir.identity, id)).collect();
    let mut found = Vec::new();
    each_below(tree.dir(TOP)?, |_, path, file| {
        // Without a time of birth, this may be a new directory with the number of one that was
        // removed.
        let id = file
            .created
            .filter(|_| file.file_type.is_dir())
            .and_then(|_| missing.remove(&identity(file)));
        found.extend(id.map(|id| (id, path.to_vec())));
    });
    Ok(found)
}

/// Tells `tree` where each of the log's directories is. With `may_unlock`, a directory whose mode shuts
/// its owner out is given more permissions, and its former mode is returned.
///
/// A directory is recognised by its identity, at any name that it has during the apply. With
/// `may_search`, one that is at none of those is looked for in the whole tree, since it may have
/// temporary files in it. Failing that, another directory at one of its names stands in for it.
pub(super) fn locate(
    log: &Log,
    tree: &mut TargetTree,
    mut may_search: bool,
    may_unlock: bool,
) -> Result<HashMap<DirId, u32>> {
    let mut elsewhere = None;
    let (mut names, mut closed) = (names(log), HashMap::new());
    let logged: HashSet<_> = log.dirs.iter().map(|dir| dir.identity).collect();
    let (mut pending, mut stand_ins, mut taken) = (vec![TOP], VecDeque::new(), HashSet::new());
    loop {
        while let Some(id) = pending.pop() {
            let held = tree.dir(id)?;
            let found = held.status()?.attributes;
            let needed = if log.dir(id).is_written || log.dir(id).is_new { 0o700 } else { 0o100 };
            if may_unlock && found.mode & needed != needed && held.acts_as_owner(found.uid) {
                stall(Stall::OverlayStep);
                // If this fails, a later step reports the lack of permission.
                closed.extend(held.chmod(found.mode | 0o700).ok().map(|()| (id, found.mode)));
            }
            for (dir, at) in names.remove(&id).unwrap_or_default() {
                let found = held.status_of(&at.name).ok().flatten().map(|found| found.attributes);
                let Some(found) = found.filter(|found| found.file_type.is_dir() && !tree.has(dir))
                else {
                    continue;
                };
                if identity(&found) == log.dir(dir).identity {
                    tree.found(dir, at, identity(&found));
                    pending.push(dir);
                } else if !logged.contains(&identity(&found)) {
                    stand_ins.push_back((dir, at, identity(&found)));
                }
            }
        }
        if std::mem::take(&mut may_search) {
            elsewhere = Some(search(log, tree)?.into_iter());
        }
        if let Some((dir, path)) = elsewhere.iter_mut().flatten().find(|found| !tree.has(found.0)) {
            tree.found(dir, TreeName { dir: TOP, name: path.into() }, log.dir(dir).identity);
            pending.push(dir);
            continue;
        }
        let Some((dir, at, found)) = stand_ins.pop_front() else { return Ok(closed) };
        if !tree.has(dir) && taken.insert(found) {
            tree.found(dir, at, found);
            pending.push(dir);
        }
    }
}
