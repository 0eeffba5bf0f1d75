//! How an image is opened.

use std::path::Path;

use lightfoot::Result;

use crate::volume::Volume;
use crate::{ImageFile, Report, Storage, Ufs, check};

/// How to open an image. It starts out read-only.
#[derive(Clone, Debug)]
pub struct Options {
    pub(crate) write: bool,
    pub(crate) partition: Option<u32>,
    pub(crate) block_cache: usize,
    pub(crate) dirhash: usize,
    pub(crate) cache_budget: usize,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            write: false,
            partition: None,
            block_cache: 32 << 20,
            dirhash: 16 << 20,
            cache_budget: 128 << 20,
        }
    }
}

impl Options {
    /// Read-only, with the default budgets.
    pub fn new() -> Options {
        Options::default()
    }

    /// Allows changes. The image is not touched until the first of them.
    pub fn write(self, write: bool) -> Options {
        Options { write, ..self }
    }

    /// Which partition of a GPT disk, counted from 1. It is needed only if several are UFS.
    pub fn partition(self, number: u32) -> Options {
        Options { partition: Some(number), ..self }
    }

    /// The most memory for cached inodes, directories and indirect blocks; 32 MiB by default.
    pub fn block_cache(self, bytes: usize) -> Options {
        Options { block_cache: bytes, ..self }
    }

    /// The most memory for the hash tables of large directories; 16 MiB by default. With 0, every
    /// lookup scans.
    pub fn dirhash(self, bytes: usize) -> Options {
        Options { dirhash: bytes, ..self }
    }

    /// The most memory for lightfoot's cache of names; 128 MiB by default. With 0, every lookup
    /// goes to the image.
    pub fn cache_budget(self, bytes: usize) -> Options {
        Options { cache_budget: bytes, ..self }
    }

    /// Opens and locks a file or device.
    ///
    /// # Errors
    /// EBUSY if another program has it locked. EINVAL, saying what it is instead, if it is no UFS.
    /// EUCLEAN if it is damaged, or is to be written and was not unmounted cleanly. EROFS if it is
    /// to be written and is UFS1, or uses a feature that lightfoot cannot keep up to date.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Ufs> {
        self.open_storage(ImageFile::open(path, self.write)?)
    }

    /// As [`Options::open`], from any storage.
    pub fn open_storage(&self, storage: impl Storage) -> Result<Ufs> {
        let volume = Volume::open(Box::new(storage), self)?;
        volume.superblock.lock().check_hash()?;
        if self.write {
            let superblock = volume.superblock.lock();
            superblock.check_writable()?;
            superblock.check_clean()?;
        }
        Ufs::new(volume, self.cache_budget)
    }

    /// Checks a filesystem, and changes nothing.
    ///
    /// # Errors
    /// Only if there is no superblock to start from, or the storage fails.
    pub fn check(&self, storage: impl Storage) -> Result<Report> {
        check::check(&Volume::open(Box::new(storage), &self.clone().write(false))?)
    }

    /// Checks a filesystem, and mends it if [all that is wrong](Report::is_repairable) is what a
    /// crash of lightfoot's can leave. Otherwise it changes nothing. Returns what it found.
    ///
    /// # Errors
    /// As for [`Options::check`]; and EROFS if the image cannot be written, or has a journal that
    /// FreeBSD is yet to replay.
    pub fn repair(&self, storage: impl Storage) -> Result<Report> {
        check::repair(&Volume::open(Box::new(storage), &self.clone().write(true))?)
    }
}
