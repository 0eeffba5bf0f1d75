//! FreeBSD's soft updates journal, which lightfoot never reads or writes.
//!
//! The superblock only says that there is a journal. FreeBSD finds the file by its name, and refuses to mount
//! the filesystem for writing if the file is missing or too short.

use lightfoot::Result;

use crate::directory::Directory;
use crate::format::ROOT;
use crate::volume::Volume;

impl Volume {
    /// The journal's inode number, if the superblock says that there is a journal and the file exists.
    pub(crate) fn find_journal(&self) -> Result<Option<u32>> {
        if self.superblock.lock().journal_mount_time().is_none() {
            return Ok(None);
        }
        let root = self.node(ROOT)?;
        let inode = root.inode.read();
        let found = Directory { volume: self, inode: &inode }.find(&root, b".sujournal")?;
        Ok(found.map(|journal| journal.ino))
    }

    /// Whether FreeBSD would replay the journal. It does so only if the journal's mount time matches the
    /// superblock's, which lightfoot changes when it first writes.
    pub(crate) fn has_live_journal(&self) -> Result<bool> {
        if self.superblock.lock().is_clean() {
            return Ok(false);
        }
        let Some(ino) = self.find_journal()? else { return Ok(false) };
        let written_at = self.read_inode(ino)?.revision();
        Ok(self.superblock.lock().journal_mount_time() == Some(written_at))
    }
}
