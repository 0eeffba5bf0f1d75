//! The public entry points: opening, checking and repairing an image with given [`Options`].

use std::path::Path;

use lightfoot::Result;

use crate::backend::Ufs;
use crate::check::{self, Report};
use crate::options::Options;
use crate::storage::{ImageFile, Storage};
use crate::volume::Volume;

impl Options {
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
