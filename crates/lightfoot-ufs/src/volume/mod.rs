//! An open filesystem, and [`Volume::change`], through which every change to it runs.
//!
//! Lookups and reads take only a shared lock on the inode that they use. Changes run concurrently
//! too, and wait only while a commit runs.

mod alloc;
mod commit;
mod inodes;

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use lightfoot::{Errno, Error, Result};

use crate::batch::Batch;
use crate::cache::Cache;
use crate::dirhash::Dirhash;
use crate::format::{Geometry, Superblock};
use crate::locate::locate;
use crate::lock::{Mutex, RwLock};
use crate::nodes::Nodes;
use crate::options::Options;
use crate::space::Space;
use crate::storage::{Disk, Storage};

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
    /// Held shared by each change, and exclusively by a commit.
    pub(crate) changes: RwLock<()>,
    /// The superblock on the disk has been marked unclean.
    is_in_use: AtomicBool,
    /// Set after a failure that stops all writing. The filesystem is then never marked clean.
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

    pub(crate) fn check_not_failed(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    /// Stops all writing after a failure that may have left a change half made.
    pub(crate) fn fail(&self, error: &Error) {
        let reason = format!("writing stopped, and the image needs checking, after this: {error}");
        self.failure.get_or_init(|| Error::with_reason(Errno::EIO, reason));
    }

    /// Runs a change, after a commit if one is due.
    ///
    /// If `change` fails with one of `REFUSALS`, it must leave the filesystem as it was: after
    /// ENOSPC it runs again once a commit has freed space. Any other error stops all writing.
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
            self.check_not_failed()?;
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
