//! Giving names in `lost+found` to inodes that have none.

use std::sync::Arc;

use lightfoot::{Errno, Error, FileType, Result};

use crate::directory::Directory;
use crate::format::entry::Target;
use crate::format::{Dinode, ROOT, now};
use crate::names::{Name, NameOps};
use crate::nodes::Node;
use crate::volume::Volume;

const NAME: &[u8] = b"lost+found";

fn find(volume: &Volume, dir: &Node, name: &[u8]) -> Result<Option<u32>> {
    Ok(Directory { volume, inode: &dir.inode.read() }.find(dir, name)?.map(|found| found.ino))
}

fn lost_and_found(volume: &Volume) -> Result<Arc<Node>> {
    let root = volume.node(ROOT)?;
    if let Some(ino) = find(volume, &root, NAME)? {
        let dir = Some(volume.node(ino)?).filter(|dir| dir.inode.read().file_type().is_dir());
        return dir
            .ok_or_else(|| Error::with_reason(Errno::ENOTDIR, "/lost+found is no directory"));
    }
    let init = |inode: &mut Dinode| {
        inode.set_mode(FileType::Directory.to_mode() as u16 | 0o700);
        inode.set_all_times(now());
    };
    let ops = NameOps { volume, is_privileged: true };
    let (dir, level) = ops.make_unnamed(&root, FileType::Directory, init, b"")?;
    ops.add_first_name(Name { dir: &root, name: NAME }, &dir, level).map(|()| dir)
}

pub(super) fn give_names(volume: &Volume, lost: &[u32]) -> Result<()> {
    let dir = lost_and_found(volume)?;
    for &ino in lost {
        let mut name = format!("#{ino}").into_bytes();
        while find(volume, &dir, &name)?.is_some() && name.len() < 255 {
            name.push(b'+');
        }
        let target = Target { ino, file_type: volume.read_inode(ino)?.file_type() };
        volume.lock_inode(&dir, true).add_name(&name, target, 0)?;
    }
    Ok(())
}
