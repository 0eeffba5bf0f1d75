//! Finds the parts of a tree that need watches of their own, since one watch neither crosses mounts nor follows
//! symlinks.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::{Result, Task};

/// The paths below `top` of the mounts, and with `follow` of the symlinks to directories outside the tree.
/// `root` is the watched directory that holds `top`.
/// Whatever cannot be read, or goes meanwhile, is left out.
pub(super) fn find(task: &Task, [root, top]: [&Path; 2], follow: bool) -> Result<Vec<PathBuf>> {
    let mounts = task.mounts()?;
    let [Ok(real_root), Ok(real_top)] = [root, top].map(|dir| task.canonicalize(dir)) else {
        return Ok(Vec::new());
    };
    // The real paths of the trees that are covered, so that a loop of symlinks ends.
    let mut covered = BTreeSet::from([real_root.clone(), real_top.clone()]);
    let (mut trees, mut found) = (vec![(top.to_path_buf(), real_top)], Vec::new());
    while let Some((shown, real)) = trees.pop() {
        let below = mounts.iter().filter_map(|mount| mount.mount_point().strip_prefix(&real).ok());
        found.extend(below.filter(|below| *below != Path::new("")).map(|below| shown.join(below)));
        for link in follow.then(|| symlinks(task, &shown)).into_iter().flatten() {
            let Ok(target) = task.canonicalize(&link) else { continue };
            // A link to a directory above would show the whole tree a second time.
            let is_new = !target.ancestors().any(|above| covered.contains(above))
                && !real.starts_with(&target)
                && !real_root.starts_with(&target);
            if is_new && task.metadata(&target).is_ok_and(|target| target.is_dir()) {
                covered.insert(target.clone());
                found.push(link.clone());
                trees.push((link, target));
            }
        }
    }
    Ok(found)
}

fn symlinks(task: &Task, top: &Path) -> Vec<PathBuf> {
    let (mut dirs, mut links) = (vec![top.to_path_buf()], Vec::new());
    while let Some(dir) = dirs.pop() {
        for entry in task.read_dir(&dir).into_iter().flatten().map_while(Result::ok) {
            match entry.file_type() {
                kind if kind.is_dir() => dirs.push(dir.join(entry.file_name())),
                kind if kind.is_symlink() => links.push(dir.join(entry.file_name())),
                _ => {}
            }
        }
    }
    links
}
