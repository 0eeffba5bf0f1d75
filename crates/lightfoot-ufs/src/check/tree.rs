//! Following every name from the root, and finding the inodes that none leads to.

use std::collections::{HashSet, VecDeque};
use std::ops::ControlFlow;

use lightfoot::{FileType, Result};

use super::Checker;
use crate::directory::Directory;
use crate::error::damaged;
use crate::format::entry::{self, Chunk, Target};
use crate::format::{ROOT, SECTOR};

struct Listed {
    offset: u64,
    name: Vec<u8>,
    ino: u32,
    file_type: Option<FileType>,
}

impl Checker<'_> {
    fn list(&self, ino: u32) -> Result<Vec<Listed>> {
        let (inode, mut all) = (self.volume.read_inode(ino)?, Vec::new());
        Directory { volume: self.volume, inode: &inode }.scan(0, |chunk, entry| {
            let (offset, name) = (chunk + entry.offset as u64, entry.name.to_vec());
            all.extend(entry.is_name().then(|| Listed {
                offset,
                name,
                ino: entry.ino,
                file_type: entry.file_type(),
            }));
            ControlFlow::<()>::Continue(())
        })?;
        match &all[..] {
            [own, parent, ..]
                if (&own.name[..], own.ino, &parent.name[..]) == (b".", ino, b"..") =>
            {
                Ok(all)
            }
            _ => Err(damaged(format!("directory {ino}"), "it does not start with `.` and `..`")),
        }
    }

    fn repair_entry(
        &self,
        dir: u32,
        offset: u64,
        repair: impl FnOnce(&mut Chunk, usize),
    ) -> Result<()> {
        let (volume, inode, start) =
            (self.volume, self.volume.read_inode(dir)?, offset - offset % SECTOR);
        let mut chunk = Directory { volume, inode: &inode }.chunk(start)?;
        repair(&mut chunk, (offset - start) as usize);
        volume.cache.write(&volume.disk, volume.disk_offset(&inode, start)?, &chunk, 0).map(drop)
    }

    fn count_link(&mut self, ino: u32) {
        self.inodes.entry(ino).and_modify(|info| {
            (info.found_links, info.is_reachable) = (info.found_links + 1, true)
        });
    }

    /// Walks the tree under the directory `top`. `parent` is `None` if `top` has no name.
    fn walk_from(&mut self, top: u32, parent: Option<u32>) -> Result<()> {
        let (order, mut pending) = (self.volume.geometry.order, VecDeque::from([(top, parent)]));
        while let Some((dir, parent)) = pending.pop_front() {
            let Some(all) = self.record_damage(self.list(dir))? else { continue };
            [Some(dir), parent].into_iter().flatten().for_each(|ino| self.count_link(ino));
            if let Some(ino) = parent.filter(|&parent| parent != all[1].ino)
                && self.report_flaw(format_args!("directory {dir} has a stale `..`"))
            {
                let target = Target { ino, file_type: FileType::Directory };
                self.repair_entry(dir, all[1].offset, |chunk, at| {
                    entry::retarget(order, chunk, at, target)
                })?;
            }
            let mut names = HashSet::from([&b"."[..], b".."]);
            for Listed { offset, name, ino, file_type } in &all[2..] {
                let (info, shown) = (self.inodes.get(ino), name.escape_ascii());
                let harm = match info {
                    _ if name.iter().any(|byte| matches!(byte, b'/' | 0)) => Some("is invalid"),
                    _ if !names.insert(name) => Some("is there twice"),
                    None => Some("leads to an inode that is not in use"),
                    Some(info) => {
                        (Some(info.file_type) != *file_type).then_some("has the wrong type")
                    }
                };
                if let Some(harm) = harm {
                    self.damage(damaged(
                        format!("directory {dir}"),
                        format!("the name \"{shown}\" {harm}"),
                    ))?;
                } else if info.is_some_and(|info| info.is_reachable && info.file_type.is_dir()) {
                    if self.report_flaw(format_args!(
                        "directory {ino} has a second name, \"{shown}\" in directory {dir}"
                    )) {
                        self.repair_entry(dir, *offset, |chunk, at| {
                            entry::remove(order, chunk, at)
                        })?;
                    }
                } else {
                    self.count_link(*ino);
                    pending.extend(
                        (*file_type == Some(FileType::Directory)).then_some((*ino, Some(dir))),
                    );
                }
            }
        }
        Ok(())
    }

    /// The inodes with a nonzero link count that no walk has reached, and whether each is a
    /// directory.
    fn unreachable(&self) -> impl Iterator<Item = (u32, bool)> {
        let unreachable =
            self.inodes.iter().filter(|(_, info)| !info.is_reachable && info.claimed_links > 0);
        unreachable.map(|(&ino, info)| (ino, info.file_type.is_dir()))
    }

    pub(super) fn walk_tree(&mut self) -> Result<()> {
        if self.inodes.get(&ROOT).is_none_or(|root| !root.file_type.is_dir()) {
            return self.damage(damaged("the root", "it is no directory"));
        }
        self.walk_from(ROOT, Some(ROOT))?;

        // Inodes inside another unreachable directory come last: naming that directory reaches
        // them.
        let mut unreachable: Vec<_> = self.unreachable().collect();
        let lists =
            unreachable.iter().filter(|stray| stray.1).filter_map(|stray| self.list(stray.0).ok());
        let contained: HashSet<_> =
            lists.flat_map(|all| all.into_iter().skip(2)).map(|listed| listed.ino).collect();
        unreachable.sort_by_key(|&(ino, is_dir)| (contained.contains(&ino), !is_dir));
        for (ino, is_dir) in unreachable {
            if !self.inodes[&ino].is_reachable {
                self.report_flaw(format_args!(
                    "inode {ino} has no name, and belongs in lost+found"
                ));
                self.lost.push(ino);
                self.count_link(ino);
                if is_dir {
                    self.walk_from(ino, None)?;
                }
            }
        }
        Ok(())
    }
}
