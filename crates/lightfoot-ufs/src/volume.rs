//! An open filesystem, and the frame around each change to it.
//!
//! Lookups and reads lock only the inode that they use, shared. Changes run side by side too; they
//! pause only for a commit.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use lightfoot::{Errno, Error, Result};
use parking_lot::{Mutex, RwLock};

use crate::cache::Cache;
use crate::commit::Batch;
use crate::directory::Dirhash;
use crate::format::{Geometry, Superblock};
use crate::nodes::Nodes;
use crate::space::Space;
use crate::storage::{Disk, locate};
use crate::{Options, Storage};

pub(crate) struct Volume {
    pub(crate) disk: Disk,
    pub(crate) geometry: Geometry,
    pub(crate) superblock: Mutex<Superblock>,
    pub(crate) cache: Cache,
    pub(crate) space: Space,
    pub(crate) nodes: Nodes,
    pub(crate) dirhash: Dirhash,
    pub(crate) batch: Mutex<Batch>,
    pub(crate) is_writable: bool,
    /// Shared by changes, and a commit's alone.
    pub(crate) changes: RwLock<()>,
    /// The superblock on the disk says that it is in use.
    is_in_use: AtomicBool,
    /// Why nothing more is written, and the filesystem will not be marked clean.
    failure: OnceLock<Error>,
}

impl Volume {
    pub(crate) fn open(storage: Box<dyn Storage>, options: &Options) -> Result<Volume> {
        let (disk, superblock) = locate(storage, options.partition)?;
        let geometry = superblock.geometry;
        Ok(Volume {
            space: Space::read(&disk, &geometry)?,
            disk,
            geometry,
            superblock: Mutex::new(superblock),
            cache: Cache::new(&geometry, options.block_cache),
            nodes: Nodes::new(),
            dirhash: Dirhash::new(options.dirhash),
            batch: Mutex::default(),
            is_writable: options.write,
            changes: RwLock::new(()),
            is_in_use: AtomicBool::new(false),
            failure: OnceLock::new(),
        })
    }

    pub(crate) fn is_in_use(&self) -> bool {
        self.is_in_use.load(Acquire)
    }

    pub(crate) fn begin_writing(&self) -> Result<()> {
        if !self.is_writable {
            return Err(Errno::EROFS.into());
        }
        if !self.is_in_use() {
            let mut superblock = self.superblock.lock();
            if !self.is_in_use() {
                superblock.mark_in_use();
                superblock.write(&self.disk)?;
                self.disk.flush()?;
                self.is_in_use.store(true, Release);
            }
        }
        Ok(())
    }

    pub(crate) fn check_sound(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    /// Stops all writing after a failure that may have left a change half made.
    pub(crate) fn fail(&self, error: &Error) {
        let reason = format!("writing stopped, and the image needs checking, after this: {error}");
        self.failure.get_or_init(|| Error::with_reason(Errno::EIO, reason));
    }

    /// Runs a change. If it is refused it must leave all as it was, as it may be tried again once
    /// space that is waiting for a commit has been freed.
    pub(crate) fn change<T>(&self, mut change: impl FnMut() -> Result<T>) -> Result<T> {
        const REFUSALS: [Errno; 8] = [
            Errno::ENOSPC,
            Errno::EFBIG,
            Errno::EMLINK,
            Errno::ENOTEMPTY,
            Errno::EEXIST,
            Errno::ENODATA,
            Errno::ENOENT,
            Errno::ENAMETOOLONG,
        ];
        self.begin_writing()?;
        if self.cache.is_due() || self.batch.lock().is_due() {
            self.commit()?;
        }
        let mut attempt = || {
            let _shared = self.changes.read();
            self.check_sound()?;
            change().inspect_err(|error| {
                if !REFUSALS.contains(&error.errno()) {
                    self.fail(error);
                }
            })
        };
        match attempt() {
            Err(error) if error == Errno::ENOSPC && self.has_space_to_free() => {
                self.commit()?;
                attempt()
            }
            result => result,
        }
    }
}
