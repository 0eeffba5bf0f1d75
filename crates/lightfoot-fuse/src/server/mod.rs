//! Carries out FUSE requests on a `Task`. This file has the requests on names and attributes;
//! each other kind has a file of its own.
//!
//! The kernel has checked the caller's permissions (`default_permissions`) before a request
//! arrives. A reply is cached by the kernel for no longer than lightfoot's own lease on it lasts.

mod files;
mod flags;
mod listing;
mod locks;
mod pause;
mod pretend;
mod replaced;
mod xattrs;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use fuser::{FileAttr, Owner, StatxAttr};
use lightfoot::{
    Credentials, Errno, FileFlags, FileType, Handle, Location, Metadata, MountInfo, Permissions,
    RenameMode, Result, SetTime, Subscription, Task,
};
use parking_lot::{Mutex, RwLock};

use crate::attributes::{blank_attr, file_attr, time_to_live};
use crate::caller::Caller;
use crate::fh_table::{FhTable, NO_FH};
use crate::invalidate::{Invalidator, Mount};
use crate::lru::Lru;
use crate::mapped_ids::MappedIds;
use crate::nodes::{InoMap, Nodes, ROOT};
use crate::open::{OpenDir, OpenFile};
use crate::waiters::Waiters;
pub(crate) use files::{Access, CopySide, Position};
use locks::LockFiles;
pub(crate) use locks::{Conflict, Lock, Target};
pub(crate) use pretend::Former;

/// The most tasks that [`Server::creator_task`] caches.
const MAX_CREATORS: usize = 64;
const MAX_CACHED_DIRS: usize = 64;
/// Stands for the inode number of the kernel's root directory, if that is not the view's root.
const UNUSED_INO: u64 = i64::MAX as u64;

pub(crate) struct Server {
    pub(crate) task: Task,
    pub(crate) nodes: Arc<Nodes>,
    pub(crate) files: FhTable<OpenFile>,
    pub(crate) dirs: FhTable<OpenDir>,
    /// Held shared while a file is opened for `execve`, and exclusively during an open with
    /// `O_RDONLY | O_TRUNC`, so that no program starts between that open's check and its
    /// truncation.
    pub(crate) exec_lock: RwLock<()>,
    /// The kernel sends no OPEN requests, so files are opened on demand and kept in the caches
    /// below.
    pub(crate) skips_opens: bool,
    pub(crate) cached_files: Lru<OpenFile>,
    pub(crate) cached_dirs: Lru<OpenDir>,
    /// The kernel sends requests for locks, instead of keeping the locks itself.
    pub(crate) serves_locks: bool,
    lock_files: LockFiles,
    pub(crate) waiters: Arc<Waiters>,
    mapped_ids: MappedIds,
    /// The kernel's root directory holds only the view's root, which has a node id of its own.
    nests_root: bool,
    pub(crate) invalidator: Arc<Invalidator>,
    pub(crate) pretence: pretend::Pretence,
    replaced: replaced::Replaced,
    subscription: Subscription,
    creators: Mutex<HashMap<Creator, Task>>,
}

/// Who makes a new file, and with which umask.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Creator {
    uid: u32,
    gid: u32,
    umask: u32,
}

impl Creator {
    pub(crate) fn new(owner: Owner, umask: u32) -> Creator {
        Creator { uid: owner.uid, gid: owner.gid, umask }
    }
}

/// The reply to a lookup. The id in `attributes` is 0 if the name does not exist.
pub(crate) struct Entry {
    pub(crate) attributes: FileAttr,

    pub(crate) entry_ttl: Duration,
    pub(crate) attr_ttl: Duration,
}

/// The arguments of a SETATTR request.
pub(crate) struct SetAttr {
    pub(crate) caller: Caller,
    pub(crate) mode: Option<u32>,
    pub(crate) owner: (Option<u32>, Option<u32>),
    pub(crate) size: Option<u64>,
    pub(crate) times: (SetTime, SetTime),
    pub(crate) file: Option<u64>,
    pub(crate) drops_set_id: bool,
}

impl Server {
    pub(crate) fn new(
        task: &Task,
        cached_files: usize,
        mapped_ids: MappedIds,
        nests_root: bool,
    ) -> Result<Server> {
        let root = task.handle("/")?;
        let nodes = Arc::new(Nodes::new(root.clone()));
        let invalidator = Arc::new(Invalidator::new(Arc::clone(&nodes), task.clone()));
        let subscriber = Arc::clone(&invalidator);
        let subscription = Subscription::new(move |event| subscriber.on_event(event));
        task.subscribe_to_mounts(&subscription);
        let (files, dirs, creators) = Default::default();
        let server = Server {
            task: task.clone(),
            nodes,
            files,
            dirs,
            exec_lock: RwLock::new(()),
            skips_opens: false,
            cached_files: Lru::new(cached_files),
            cached_dirs: Lru::new(MAX_CACHED_DIRS),
            serves_locks: false,
            lock_files: LockFiles::default(),
            waiters: Arc::default(),
            mapped_ids,
            nests_root,
            invalidator,
            pretence: Default::default(),
            replaced: replaced::Replaced::new(),
            subscription,
            creators,
        };
        server.mount_of(&root).map(|_| server)
    }

    pub(crate) fn stop(self) -> Result<()> {
        *self.invalidator.echo.lock() = None;
        *self.invalidator.task.lock() = None;
        self.waiters.stop();
        self.lock_files.lock().clear();
        self.nodes.clear();
        self.files
            .into_all()
            .chain(self.cached_files.into_all())
            .map(OpenFile::close)
            .fold(Ok(()), Result::and)
    }

    /// Syncs every filesystem in the view, even after one has failed.
    pub(crate) fn sync_filesystems(&self) -> Result<()> {
        let sync = |path: &Path| self.task.open(path)?.keeping_process_locks().sync_filesystem();
        let mounts = self.task.mounts()?;
        let others = mounts.iter().map(MountInfo::mount_point).filter(|&path| path != "/");
        others.map(sync).fold(sync(Path::new("/")), Result::and)
    }

    pub(crate) fn forget(&self, id: u64, lookups: u64) {
        if self.nodes.forget(id, lookups) {
            drop(self.replaced.pins.take(id));
            drop(self.skips_opens.then(|| (self.cached_files.take(id), self.cached_dirs.take(id))));
        }
    }

    /// The mount that `within` is on. On first use it is given a range of node ids, and the server
    /// subscribes to its filesystem's events. The first call must be for the root.
    pub(crate) fn mount_of(&self, within: &Handle) -> Result<Mount> {
        let known =
            |mounts: &[Mount]| mounts.iter().find(|mount| mount.id == within.mount_id()).copied();
        if let Some(mount) = known(&self.invalidator.mounts.read()) {
            return Ok(mount);
        }
        self.task.filesystem(within)?.subscribe(&self.subscription);
        let (found, space) = (self.task.metadata(within)?, self.task.statfs(within));
        let mut mounts = self.invalidator.mounts.write();
        let offset = (mounts.len() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 41 << 40;
        let root_ino = if self.nests_root { UNUSED_INO } else { found.ino() };
        let ino_map = InoMap { offset, root_ino: mounts.is_empty().then_some(root_ino) };
        let is_virtual = space.is_ok_and(|space| space.blocks == 0);
        let mount = Mount { id: within.mount_id(), dev: found.dev(), ino_map, is_virtual };
        Ok(known(&mounts).unwrap_or_else(|| *mounts.push_mut(mount)))
    }

    /// A file's attributes, and how long the kernel may cache them.
    fn metadata_with_ttl(&self, handle: &Handle) -> Result<(Metadata, Duration)> {
        let first = self.task.metadata(handle)?;
        // The first call has filled lightfoot's cache. The lease vouches only for attributes that
        // are read after it was taken, so they are read again.
        let ttl = time_to_live(&handle.attribute_lease());
        Ok((if ttl.is_zero() { first } else { self.task.metadata(handle)? }, ttl))
    }

    fn metadata_of(&self, id: u64) -> Result<(Metadata, Duration)> {
        self.on_node(id, |handle| self.metadata_with_ttl(handle)).or_else(|error| {
            let last = self.replaced.last_metadata(id).filter(|_| error == Errno::ESTALE);
            last.map(|last| (last, Duration::ZERO)).ok_or(error)
        })
    }

    pub(crate) fn attributes(&self, id: u64) -> Result<(FileAttr, Duration)> {
        self.metadata_of(id).map(|(metadata, ttl)| (file_attr(id, &metadata), ttl))
    }

    pub(crate) fn statx(&self, id: u64) -> Result<(StatxAttr, Duration)> {
        let (metadata, ttl) = self.metadata_of(id)?;
        let statx = StatxAttr {
            attr: file_attr(id, &metadata),
            btime: metadata.created().ok(),
            attributes: flags::statx_attributes(metadata.flags()),
            attributes_mask: flags::statx_attributes(FileFlags::from_bits_truncate(u32::MAX)),
        };
        Ok((statx, ttl))
    }

    pub(crate) fn lookup(&self, parent: u64, name: &[u8]) -> Result<Entry> {
        let dir = self.nodes.handle(parent)?;
        match name {
            // The name is not recorded, since invalidating it could detach the bind mount.
            b"root" if self.nests_root && parent == ROOT => self.register_node(dir, None),
            _ => self.lookup_in(parent, &dir, name),
        }
    }

    fn lookup_once(&self, parent: u64, dir: &Handle, name: &[u8]) -> Result<Entry> {
        let events = self.invalidator.events.load(SeqCst);
        let ask = || match self.task.handle(dir.at(name).follow(false)) {
            Err(error) if error == Errno::ENOENT => Ok(None),
            found => found.map(Some),
        };
        // As in `metadata_with_ttl`, the lease covers only an answer that is read after it.
        let (first, ttl) = (ask()?, time_to_live(&dir.name_lease(name)));
        let mut entry = match if ttl.is_zero() { first } else { ask()? } {
            Some(handle) => {
                Entry { entry_ttl: ttl, ..self.register_node(handle, Some((parent, name)))? }
            }
            None => {
                let entry_ttl = if !ttl.is_zero() && self.nodes.remember_absent(parent, name) {
                    ttl
                } else {
                    Duration::ZERO
                };
                Entry {
                    attributes: blank_attr(0, FileType::File),

                    entry_ttl,
                    attr_ttl: Duration::ZERO,
                }
            }
        };
        // An overlay detects conflicts by which files a program opened. The kernel never sends READ
        // for an empty file, so with no OPEN either, the file has to be opened here.
        let FileAttr { ino: id, size, kind, .. } = entry.attributes;
        if self.skips_opens
            && (kind, size) == (fuser::FileType::RegularFile, 0)
            && id.0 != 0
            && self.cached_files.get(id.0).is_none()
        {
            drop(self.get_file(id.0, NO_FH, Access::Read));
        }
        if self.invalidator.events.load(SeqCst) != events {
            (entry.entry_ttl, entry.attr_ttl) = (Duration::ZERO, Duration::ZERO);
        }
        Ok(entry)
    }

    /// Counts a lookup of `handle` under the name `at`, and builds the reply. The caller sets
    /// `entry_ttl`.
    pub(crate) fn register_node(&self, handle: Handle, at: Option<(u64, &[u8])>) -> Result<Entry> {
        let (mount, (metadata, attr_ttl)) =
            (self.mount_of(&handle)?, self.metadata_with_ttl(&handle)?);
        let id = self.nodes.remember(
            (mount.ino_map, metadata.ino()),
            &handle,
            metadata.created().ok(),
            at,
        );
        Ok(Entry { attributes: file_attr(id, &metadata), entry_ttl: Duration::ZERO, attr_ttl })
    }

    /// The task with which to create a file for `creator`. It has the serving task's rights, and if
    /// those are privileged, `creator`'s ids. The kernel leaves the umask to it, because the
    /// directory's default ACL takes the umask's place.
    pub(crate) fn creator_task(&self, creator: Creator) -> Result<Task> {
        let mut creators = self.creators.lock();
        if let Some(known) = creators.get(&creator) {
            return Ok(known.clone());
        }
        let mut credentials = self.task.credentials();
        if credentials.is_privileged() {
            credentials = Credentials::new(creator.uid, creator.gid).with_privilege(true);
        }
        let task = self
            .task
            .spawn()
            .credentials(credentials)
            .umask(creator.umask)
            .inherit_descriptors(false)
            .start()?;
        if creators.len() == MAX_CREATORS {
            creators.clear();
        }
        Ok(creators.entry(creator).or_insert(task).clone())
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

    /// The node id of the file at a name, if there is one.
    fn id_at(&self, at: Location) -> Option<u64> {
        let found = self.task.handle(at.follow(false)).ok()?;
        Some(
            self.nodes
                .id(self.mount_of(&found).ok()?.ino_map, self.task.metadata(&found).ok()?.ino()),
        )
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

    /// Clears the set-id bits that Linux clears when `caller`, who has no privilege, changes a
    /// file's contents. A privileged serving task's own write would leave them.
    ///
    /// The set-group-id bit stays only if the group cannot execute the file and `caller` is a
    /// member.
    pub(crate) fn drop_set_id(&self, file: &Handle, caller: Caller) -> Result<()> {
        let metadata = self.task.metadata(file)?;
        let mode = metadata.permissions().mode();
        if metadata.is_dir() {
            return Ok(());
        }
        let keeps_set_gid = mode & 0o2010 == 0o2000 && caller.is_in_group(metadata.gid());
        let kept = mode & !(if keeps_set_gid { 0o4000 } else { 0o6000 });
        match (kept != mode).then(|| self.task.set_permissions(file, Permissions::from_mode(kept)))
        {
            // EPERM means that the task has no privilege either, so its own write clears the bits.
            Some(Err(error)) if error != Errno::EPERM => Err(error),
            // The mode of an append-only file cannot be set. The write must then not be made.
            Some(Err(error))
                if metadata.flags().contains(FileFlags::APPEND)
                    && self.task.credentials().is_privileged() =>
            {
                Err(error)
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn set_attributes(&self, id: u64, new: SetAttr) -> Result<(FileAttr, Duration)> {
        self.on_node(id, |handle| self.change_attributes(id, handle, new))?;
        self.attributes(id)
    }

    fn change_attributes(&self, id: u64, handle: &Handle, new: SetAttr) -> Result<()> {
        let task = &self.task;
        let is_bare = (new.mode, new.size, new.times) == (None, None, Default::default());
        // A SETATTR that sets nothing is `chown(-1, -1)`, which updates ctime and drops set-id
        // bits.
        if new.owner != (None, None) || is_bare {
            task.chown(handle, new.owner.0, new.owner.1)?;
        }
        // The kernel also sends such a request before `fallocate`, to have set-id bits cleared. It
        // does not say whether the caller is privileged, so only root is taken to be.
        if is_bare && new.owner == (None, None) && new.caller.uid != Some(0) {
            self.drop_set_id(handle, new.caller)?;
        }
        new.mode
            .map(|mode| task.set_permissions(handle, Permissions::from_mode(mode)))
            .transpose()?;
        if let Some(size) = new.size {
            new.drops_set_id.then(|| self.drop_set_id(handle, new.caller)).transpose()?;
            match new.file.filter(|&file| file != NO_FH) {
                Some(file) => {
                    self.get_file(id, file, Access::Change)?.modify(|file| file.set_len(size))
                }
                None => task.truncate(handle, size),
            }?;
        }
        // Truncating has already set the times to now, and the task may lack the right to set them
        // itself.
        if new.size.is_none() || matches!(new.times, (SetTime::To(_), _) | (_, SetTime::To(_))) {
            task.set_times(handle, new.times.0, new.times.1)?;
        }
        Ok(())
    }
}
