//! Names that exist only to be mounted on.
//!
//! They are in neither the lower tree nor the store, so no review sees them. One hides whatever the lower tree
//! later gets under its name.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::MergedFs;
use super::listing::ListedName;
use super::merged::renumbered;
use super::node::OverlayNode;
use crate::fs::overlay::digest::digest;
use crate::fs::overlay::path::{last_name, names, parent};
use crate::fs::overlay::store::{Ino, Name};
use crate::sync::LongMutex;
use crate::types::{Attributes, Errno, FileType, NAME_MAX, Result};

#[derive(Default)]
pub(super) struct MountPoints {
    /// Lets an overlay without any skip the lock.
    are_any: AtomicBool,
    by_dir: LongMutex<HashMap<Ino, HashMap<Name, Attributes>>>,
}

impl MountPoints {
    fn with<T>(
        &self,
        look: impl FnOnce(&HashMap<Ino, HashMap<Name, Attributes>>) -> Option<T>,
    ) -> Option<T> {
        self.are_any.load(Acquire).then(|| look(&self.by_dir.lock())).flatten()
    }

    pub(super) fn find(&self, dir: &OverlayNode, name: &[u8]) -> Option<Attributes> {
        self.with(|all| all.get(&dir.ino)?.get(name).copied())
    }

    pub(super) fn attributes(&self, node: &OverlayNode) -> Option<Attributes> {
        self.with(|all| {
            all.values().flat_map(HashMap::values).find(|own| own.ino == node.ino).copied()
        })
    }

    pub(super) fn add_to_listing(&self, dir: &OverlayNode, listing: &mut Vec<ListedName>) {
        for (name, own) in self.with(|all| all.get(&dir.ino).cloned()).into_iter().flatten() {
            listing.retain(|listed| listed.name != name);
            listing.push(ListedName { name, ino: own.ino, file_type: own.file_type });
        }
    }

    /// Whether there was one.
    pub(super) fn remove(&self, dir: &OverlayNode, name: &[u8]) -> bool {
        self.find(dir, name).is_some() && {
            let mut all = self.by_dir.lock();
            all.get_mut(&dir.ino).map(|names| names.remove(name));
            all.retain(|_, names| !names.is_empty());
            true
        }
    }

    /// ENOTEMPTY if `dir`, which is about to be removed or replaced, has one.
    pub(super) fn check_none_in(&self, dir: &OverlayNode) -> Result<()> {
        self.with(|all| all.get(&dir.ino).map(|_| Err(Errno::ENOTEMPTY.into()))).unwrap_or(Ok(()))
    }
}

impl MergedFs {
    /// `path` is tidy.
    pub(crate) fn add_mount_point(&self, path: &[u8], file_type: FileType) -> Result<()> {
        let name = last_name(path);
        let is_name = !matches!(name, b"" | b"." | b"..") && !name.contains(&0);
        if !is_name || !(file_type.is_dir() || file_type.is_file()) {
            return Err(Errno::EINVAL.into());
        } else if name.len() > NAME_MAX {
            return Err(Errno::ENAMETOOLONG.into());
        }
        let dir = self.view(|view| -> Result<_> {
            let mut file = view.recorded(view.state.root(), false)?.0.ok_or(Errno::ENOENT)?;
            let mut dir = view.enter(None, &file)?;
            for name in names(parent(path)) {
                file = view.find(&dir, name, false)?.0.found().ok_or(Errno::ENOENT)?;
                file.attributes.file_type.is_dir().then_some(()).ok_or(Errno::ENOTDIR)?;
                dir = view.enter(Some((&dir, name)), &file)?;
            }
            match view.find(&dir, name, false)?.0.found() {
                Some(_) => Err(Errno::EEXIST.into()),
                None => Ok(file.ino()),
            }
        })?;
        let attributes = Attributes::new(renumbered(dir, digest(0, name)), file_type, 0o555);
        self.mount_points.by_dir.lock().entry(dir).or_default().insert(name.to_vec(), attributes);
        self.mount_points.are_any.store(true, Release);
        self.invalidate_everything();
        Ok(())
    }
}
