//! Keeping programs' files usable while the files behind them are replaced wholesale, as by an overlay's apply.
//!
//! The kernel holds inodes for open files, working directories and mount points. Each is bound to whichever file has
//! its path afterwards, and that file gets the inode's number.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lightfoot::{Handle, Result};

use super::Server;
use crate::echo::Heard;
use crate::nodes::ROOT;
use crate::open::OpenFile;

/// An inode that the kernel holds, with its path and its length and modification time.
pub(crate) struct Held(u64, PathBuf, Option<(u64, i64, i64)>);

/// The names in the directories that the kernel holds, each with its directory's node id.
pub(crate) type Names = BTreeSet<(u64, Box<[u8]>)>;

impl Server {
    /// A name that appears has no inode in the kernel yet, so only comparing two of these finds it. It is empty if
    /// nobody would hear of that.
    pub(crate) fn names_for_echo(&self) -> Names {
        let ids = self.invalidator.echo.lock().as_ref().map(|_| self.nodes.ids());
        let list = |id| {
            let dir = self.nodes.handle(id).ok().filter(|dir| dir.file_type().is_dir())?;
            let entries = self.task.read_dir(&dir).ok()?.map_while(Result::ok);
            Some(entries.map(move |entry| (id, entry.name().into())))
        };
        ids.into_iter().flatten().filter_map(list).flatten().collect()
    }

    fn version(&self, handle: &Handle) -> Option<(u64, i64, i64)> {
        let found = self.task.metadata(handle).ok()?;
        Some(if found.is_dir() {
            (0, 0, 0)
        } else {
            (found.len(), found.mtime(), found.mtime_nsec())
        })
    }

    /// Closes the files that the server has opened by itself, and notes where each inode is.
    pub(crate) fn let_go(&self) -> Vec<Held> {
        let (cached, _) = (self.cached_files.take_all(), self.cached_dirs.take_all());
        drop(self.replaced.pins.take_all());
        let held = |id| {
            let handle = self.nodes.handle(id).ok()?;
            let is_at = |path: &PathBuf| {
                self.handle_at(path).is_ok_and(|there| there.is_same_file(&handle))
            };
            let path = self.task.canonicalize(&handle).ok().filter(is_at);
            if path.is_none() && self.skips_opens && handle.file_type().is_file() {
                // Only an open file can keep one that has no name. It is not open for writing, which would stop an apply.
                let own = self.task.open(&handle).ok().map(|file| Arc::new(OpenFile::new(file)));
                self.cached_files.insert(id, own?);
            }
            Some(Held(id, path?, self.version(&handle)))
        };
        let all = self.nodes.ids().into_iter().filter(|&id| id != ROOT).filter_map(held).collect();
        drop(cached);
        all
    }

    fn handle_at(&self, path: &Path) -> Result<Handle> {
        self.task.handle(self.nodes.handle(ROOT)?.at(path).follow(false))
    }

    /// Returns the changes that watchers should hear of.
    pub(crate) fn find_again(&self, all: Vec<Held>, earlier: &Names) -> Vec<Heard> {
        let mut heard = Vec::new();
        for Held(id, path, version) in all {
            let rebind = |new: &Handle| -> Result<()> {
                let (old, found) = (self.nodes.handle(id)?, self.task.metadata(new)?);
                if old.file_type() == new.file_type() && !old.is_same_file(new) {
                    let own_id = self.mount_of(new)?.ino_map.id(found.ino());
                    self.nodes.rebind(id, own_id, new.clone(), found.created().ok());
                }
                Ok(())
            };
            let new = self.handle_at(&path).ok().filter(|new| rebind(new).is_ok());
            if new.and_then(|new| self.version(&new)) != version {
                let name = path.file_name().unwrap_or_default().as_bytes();
                let at = self
                    .nodes
                    .with(id, |node| node.names.iter().rfind(|at| *at.1 == *name).cloned());
                if let Some((dir, name)) = at.flatten() {
                    heard.extend([Heard::Former(dir, name.clone(), id), Heard::Name(dir, name)]);
                }
            }
        }
        let now = self.names_for_echo();
        heard.extend(now.difference(earlier).map(|(dir, name)| Heard::Name(*dir, name.clone())));
        heard
    }
}
