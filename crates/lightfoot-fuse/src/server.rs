//! The requests on names and attributes, in lightfoot's terms.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use fuser::{FileAttr, Owner};
use lightfoot::{
    Credentials, Errno, FileType, Handle, Location, Metadata, Permissions, RenameMode, Result,
    SetTime, Subscription, Task,
};
use parking_lot::{Mutex, RwLock};

use crate::attributes::{blank, convert, time_to_live};
use crate::files::{Access, Files, Open, UNOPENED};
use crate::invalidate::{Invalidator, Mount};
use crate::kept::Kept;
use crate::listing::{Listing, Listings};
use crate::nodes::{Nodes, Numbering};

/// A task is kept for this many users who create files.
const MAX_CREATORS: usize = 64;
const KEPT_LISTINGS: usize = 64;

pub(crate) struct Server {
    pub(crate) task: Task,
    pub(crate) nodes: Arc<Nodes>,
    pub(crate) files: Files,
    pub(crate) listings: Listings,
    /// Shared while a program is being opened to run.
    pub(crate) starts: RwLock<()>,
    /// The kernel has agreed not to ask before it opens.
    pub(crate) skips_opens: bool,
    pub(crate) kept_files: Kept<Open>,
    pub(crate) kept_listings: Kept<Listing>,
    pub(crate) invalidator: Arc<Invalidator>,
    subscription: Subscription,
    creators: Mutex<HashMap<(u32, u32), Task>>,
}

/// The answer to a lookup. Its id is 0 if the name is absent.
pub(crate) struct Entry {
    pub(crate) attributes: FileAttr,
    pub(crate) generation: u64,
    pub(crate) name_life: Duration,
    pub(crate) attribute_life: Duration,
}

#[derive(Default)]
pub(crate) struct NewAttributes {
    pub(crate) mode: Option<u32>,
    pub(crate) owner: (Option<u32>, Option<u32>),
    pub(crate) size: Option<u64>,
    pub(crate) times: (SetTime, SetTime),
    pub(crate) file: Option<u64>,
    pub(crate) drops_set_id: bool,
}

impl Server {
    pub(crate) fn new(task: &Task, kept_files: usize) -> Result<Server> {
        let root = task.handle("/")?;
        let nodes = Arc::new(Nodes::new(root.clone()));
        let invalidator = Arc::new(Invalidator::new(Arc::clone(&nodes)));
        let hearer = Arc::clone(&invalidator);
        let subscription = Subscription::new(move |event| hearer.hear(event));
        task.subscribe_to_mounts(&subscription);
        let (files, listings, creators) = Default::default();
        let server = Server {
            task: task.clone(),
            nodes,
            files,
            listings,
            starts: RwLock::new(()),
            skips_opens: false,
            kept_files: Kept::new(kept_files),
            kept_listings: Kept::new(KEPT_LISTINGS),
            invalidator,
            subscription,
            creators,
        };
        server.mount(&root).map(|_| server)
    }

    pub(crate) fn stop(self) -> Result<()> {
        self.nodes.clear();
        self.files
            .into_all()
            .chain(self.kept_files.into_all())
            .map(Open::close)
            .fold(Ok(()), Result::and)
    }

    pub(crate) fn forget(&self, id: u64, lookups: u64) {
        if self.nodes.forget(id, lookups) && self.skips_opens {
            drop((self.kept_files.take(id), self.kept_listings.take(id)));
        }
    }

    /// The first to be asked for is the root's.
    pub(crate) fn mount(&self, within: &Handle) -> Result<Mount> {
        let known =
            |mounts: &[Mount]| mounts.iter().find(|mount| mount.id == within.mount_id()).copied();
        if let Some(mount) = known(&self.invalidator.mounts.read()) {
            return Ok(mount);
        }
        self.task.filesystem(within)?.subscribe(&self.subscription);
        let (found, space) = (self.task.metadata(within)?, self.task.statfs(within));
        let mut mounts = self.invalidator.mounts.write();
        let offset = (mounts.len() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 41 << 40;
        let numbering = Numbering { offset, root_ino: mounts.is_empty().then(|| found.ino()) };
        let is_virtual = space.is_ok_and(|space| space.blocks == 0);
        let mount = Mount { id: within.mount_id(), dev: found.dev(), numbering, is_virtual };
        Ok(known(&mounts).unwrap_or_else(|| *mounts.push_mut(mount)))
    }

    /// With how long they hold.
    fn examine(&self, handle: &Handle) -> Result<(Metadata, Duration)> {
        let first = self.task.metadata(handle)?;
        // That has filled the cache, whose lease covers a second answer.
        let life = time_to_live(&handle.attribute_lease());
        Ok((if life.is_zero() { first } else { self.task.metadata(handle)? }, life))
    }

    pub(crate) fn attributes(&self, id: u64) -> Result<(FileAttr, Duration)> {
        self.examine(&self.nodes.handle(id)?).map(|(metadata, life)| (convert(id, &metadata), life))
    }

    pub(crate) fn lookup(&self, parent: u64, name: &[u8]) -> Result<Entry> {
        self.lookup_in(parent, &self.nodes.handle(parent)?, name)
    }

    pub(crate) fn lookup_in(&self, parent: u64, dir: &Handle, name: &[u8]) -> Result<Entry> {
        let events = self.invalidator.events.load(SeqCst);
        let ask = || match self.task.handle(dir.at(name).follow(false)) {
            Err(error) if error == Errno::ENOENT => Ok(None),
            found => found.map(Some),
        };
        let (first, life) = (ask()?, time_to_live(&dir.name_lease(name)));
        let mut entry = match if life.is_zero() { first } else { ask()? } {
            Some(handle) => Entry { name_life: life, ..self.enter(handle, Some((parent, name)))? },
            None => {
                let name_life = if !life.is_zero() && self.nodes.remember_absent(parent, name) {
                    life
                } else {
                    Duration::ZERO
                };
                Entry {
                    attributes: blank(0, FileType::File),
                    generation: 0,
                    name_life,
                    attribute_life: Duration::ZERO,
                }
            }
        };
        // The kernel never asks to read an empty file, and an overlay judges conflicts by what was opened.
        let FileAttr { ino: id, size, kind, .. } = entry.attributes;
        if self.skips_opens
            && (kind, size) == (fuser::FileType::RegularFile, 0)
            && id.0 != 0
            && self.kept_files.get(id.0).is_none()
        {
            drop(self.file(id.0, UNOPENED, Access::Read));
        }
        if self.invalidator.events.load(SeqCst) != events {
            (entry.name_life, entry.attribute_life) = (Duration::ZERO, Duration::ZERO);
        }
        Ok(entry)
    }

    /// Remembers a file that the kernel is about to be told of.
    pub(crate) fn enter(&self, handle: Handle, at: Option<(u64, &[u8])>) -> Result<Entry> {
        let (mount, (metadata, attribute_life)) = (self.mount(&handle)?, self.examine(&handle)?);
        let id = mount.numbering.id(metadata.ino());
        let generation = self.nodes.remember(id, handle, metadata.created().ok(), at);
        Ok(Entry {
            attributes: convert(id, &metadata),
            generation,
            name_life: Duration::ZERO,
            attribute_life,
        })
    }

    /// The serving task's rights, with the caller's ids if it may give those. The kernel has applied
    /// the umask.
    pub(crate) fn creator(&self, owner: Owner) -> Result<Task> {
        let mut creators = self.creators.lock();
        if let Some(known) = creators.get(&(owner.uid, owner.gid)) {
            return Ok(known.clone());
        }
        let mut credentials = self.task.credentials();
        if credentials.is_privileged() {
            credentials = Credentials::new(owner.uid, owner.gid).with_privilege(true);
        }
        let task = self
            .task
            .spawn()
            .credentials(credentials)
            .umask(0)
            .inherit_descriptors(false)
            .start()?;
        if creators.len() == MAX_CREATORS {
            creators.clear();
        }
        Ok(creators.entry((owner.uid, owner.gid)).or_insert(task).clone())
    }

    pub(crate) fn make(
        &self,
        parent: u64,
        name: &[u8],
        make: impl FnOnce(Location) -> Result<()>,
    ) -> Result<Entry> {
        let dir = self.nodes.handle(parent)?;
        make(dir.at(name))?;
        self.nodes.with(parent, |dir| dir.absent.remove(name));
        let entry = self.lookup_in(parent, &dir, name)?;
        if entry.attributes.ino.0 == 0 { Err(Errno::ENOENT.into()) } else { Ok(entry) }
    }

    /// The id of what a name leads to, as far as the cache knows.
    fn id_at(&self, at: Location) -> Option<u64> {
        let found = self.task.handle(at.follow(false)).ok()?;
        Some(self.mount(&found).ok()?.numbering.id(self.task.metadata(&found).ok()?.ino()))
    }

    pub(crate) fn remove(&self, parent: u64, name: &[u8], is_dir: bool) -> Result<()> {
        let dir = self.nodes.handle(parent)?;
        let (at, id) = (dir.at(name), self.id_at(dir.at(name)));
        if is_dir { self.task.remove_dir(at) } else { self.task.remove_file(at) }?;
        id.inspect(|&id| self.nodes.rename(id, (parent, name), None));
        Ok(())
    }

    pub(crate) fn rename(
        &self,
        from: (u64, &[u8]),
        to: (u64, &[u8]),
        mode: RenameMode,
    ) -> Result<()> {
        let (from_dir, to_dir) = (self.nodes.handle(from.0)?, self.nodes.handle(to.0)?);
        let (old, new) = (from_dir.at(from.1), to_dir.at(to.1));
        let (moved, other) = (self.id_at(old), self.id_at(new));
        self.task.rename_with(old, new, mode)?;
        self.nodes.with(to.0, |dir| dir.absent.remove(to.1));
        other.inspect(|&other| {
            self.nodes.rename(other, to, (mode == RenameMode::Exchange).then_some(from))
        });
        moved.inspect(|&moved| self.nodes.rename(moved, from, Some(to)));
        Ok(())
    }

    /// As a write by a user without privilege does. The serving task may have it, so the kernel says when.
    pub(crate) fn drop_set_id(&self, file: &Handle) -> Result<()> {
        let mode = self.task.metadata(file)?.permissions().mode();
        let kept = mode & !0o4000 & !(if mode & 0o010 == 0 { 0 } else { 0o2000 });
        match (kept != mode).then(|| self.task.set_permissions(file, Permissions::from_mode(kept)))
        {
            // Then the task has none, and its own write will do it.
            Some(Err(error)) if error != Errno::EPERM => Err(error),
            _ => Ok(()),
        }
    }

    pub(crate) fn set_attributes(
        &self,
        id: u64,
        new: NewAttributes,
    ) -> Result<(FileAttr, Duration)> {
        let (task, handle) = (&self.task, self.nodes.handle(id)?);
        let is_bare = (new.mode, new.size, new.times) == (None, None, Default::default());
        // With nothing else to set it is a `chown` to -1, which changes a time and drops set-id bits.
        if new.owner != (None, None) || is_bare {
            task.chown(&handle, new.owner.0, new.owner.1)?;
        }
        new.mode
            .map(|mode| task.set_permissions(&handle, Permissions::from_mode(mode)))
            .transpose()?;
        if let Some(size) = new.size {
            new.drops_set_id.then(|| self.drop_set_id(&handle)).transpose()?;
            match new.file.filter(|&file| file != UNOPENED) {
                Some(file) => {
                    self.file(id, file, Access::Change)?.change(|file| file.set_len(size))
                }
                None => task.truncate(&handle, size),
            }?;
        }
        // Truncating has set the times, for which the task may have no other right.
        if new.size.is_none() || matches!(new.times, (SetTime::To(_), _) | (_, SetTime::To(_))) {
            task.set_times(&handle, new.times.0, new.times.1)?;
        }
        self.attributes(id)
    }
}
