//! Where changes are kept, and the limits on them.
//!
//! Each file's data is a file named by its inode number, in a tmpfs or a directory of the host. A
//! directory has a journal of the state too.

#[cfg(target_os = "linux")]
mod directory;
#[cfg(target_os = "linux")]
mod journal;
#[cfg(target_os = "linux")]
mod opens;
mod space;
#[cfg(target_os = "linux")]
mod wire;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

#[cfg(target_os = "linux")]
pub(super) use directory::{Directory, Use};

use super::stamp::Stamp;
use super::state::{Ino, Op, State};
use crate::api::{File, Handle, OpenOptions, Task};
use crate::fs::tmpfs::{self, Tmpfs};
use crate::testing::{Stall, stall};
use crate::types::{Attributes, Clock, Errno, Result, SetTime, Whence};

const COPIED_AT_ONCE: u64 = 128 << 10;
/// So many files or bytes of retired data are worth a sync of the journal.
#[cfg(target_os = "linux")]
const MAX_RETIRED: (usize, u64) = (1024, 16 << 20);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Limits {
    pub(super) bytes: Option<u64>,
    pub(super) inodes: Option<u64>,
}

pub(super) struct Store {
    /// A tmpfs is made only once there is data, so that a fork is small.
    files: OnceLock<Task>,
    clock: Option<Arc<dyn Clock>>,
    #[cfg(target_os = "linux")]
    pub(super) directory: Option<Box<Directory>>,
    limits: Limits,
    /// In bytes, if they are limited.
    used: AtomicU64,
    /// Data that is no longer wanted, but that the journal on storage may still point to.
    retired: Mutex<Retired>,
}

#[derive(Default)]
struct Retired {
    files: Vec<Ino>,
    #[cfg(target_os = "linux")]
    bytes: u64,
}

fn name(ino: Ino) -> String {
    format!("{ino:016x}")
}

impl Store {
    pub(super) fn in_memory(limits: Limits, clock: Option<Arc<dyn Clock>>) -> Store {
        Store {
            files: OnceLock::new(),
            clock,
            #[cfg(target_os = "linux")]
            directory: None,
            limits: Limits { bytes: limits.bytes.or(Some(tmpfs::default_bytes())), ..limits },
            used: AtomicU64::new(0),
            retired: Mutex::default(),
        }
    }

    #[cfg(target_os = "linux")]
    pub(super) fn in_directory(
        directory: Directory,
        limits: Limits,
        state: &State,
    ) -> Result<Store> {
        let (files, directory) = (directory.data()?.into(), Some(Box::new(directory)));
        let store = Store {
            files,
            clock: None,
            directory,
            limits,
            used: AtomicU64::new(0),
            retired: Mutex::default(),
        };
        if limits.bytes.is_some() {
            let empty = State::empty(state.settings.clone());
            store.settle(state.to_ops().map(|op| empty.growth(&op)).sum());
            for (&ino, _) in state.records.iter().filter(|record| record.1.has_data) {
                store.settle(store.examine(ino)?.blocks as i64 * 512);
            }
        }
        Ok(store)
    }

    fn files(&self) -> &Task {
        self.files.get_or_init(|| {
            let clocks = self.clock.clone().into_iter();
            Task::new(clocks.fold(Tmpfs::new().max_bytes(u64::MAX), |tmpfs, clock| {
                tmpfs.clock(move || clock.now())
            }))
        })
    }

    /// Charges for steps that are about to be made to `state`, and puts them in the journal.
    pub(super) fn record(&self, state: &State, ops: &[Op], may_overdraw: bool) -> Result<()> {
        let growth = ops.iter().map(|op| state.growth(op)).sum();
        if may_overdraw || growth <= 0 {
            self.settle(growth);
        } else {
            self.charge(growth as u64)?;
        }
        #[cfg(target_os = "linux")]
        if let Some(directory) = &self.directory {
            stall(Stall::OverlayStep);
            directory.append(state, ops).inspect_err(|_| self.settle(-growth))?;
        }
        Ok(())
    }

    /// Keeps how files were when they were opened, beyond this process.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub(super) fn record_opened(&self, entries: &[(u64, Option<Stamp>)]) {
        #[cfg(target_os = "linux")]
        if let Some(opens) = self.directory.as_ref().and_then(|directory| directory.opens.as_ref())
        {
            opens.append(entries);
        }
    }

    pub(super) fn create(&self, ino: Ino) -> Result<File> {
        stall(Stall::OverlayStep);
        self.retired.lock().files.retain(|&retired| retired != ino);
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).truncate(true).mode(0o600);
        // As a rule there is none, and an exclusive open does not look first.
        match self.files().open_with(name(ino), options.clone().create_new(true)) {
            Err(error) if error == Errno::EEXIST => self.files().open_with(name(ino), &options),
            file => file,
        }
    }

    pub(super) fn open(&self, ino: Ino) -> Result<File> {
        #[cfg(target_os = "linux")]
        if self.directory.as_ref().is_some_and(|directory| !directory.is_locked()) {
            return self.files().open(name(ino));
        }
        self.files().open_with(name(ino), OpenOptions::new().read(true).write(true))
    }

    pub(super) fn read(&self, ino: Ino) -> Result<Vec<u8>> {
        self.files().read(name(ino))
    }

    /// A call on it goes through a file that is open, where one by name would open the host's again.
    fn handle(&self, ino: Ino) -> Result<Handle> {
        self.files().handle(name(ino))
    }

    pub(super) fn examine(&self, ino: Ino) -> Result<Attributes> {
        Ok(self.files().metadata(self.handle(ino)?)?.attributes())
    }

    pub(super) fn set_times(&self, ino: Ino, accessed: SetTime, modified: SetTime) -> Result<()> {
        self.files().set_times(self.handle(ino)?, accessed, modified)
    }

    pub(super) fn remove(&self, ino: Ino) -> Result<()> {
        stall(Stall::OverlayStep);
        let blocks = self.examine(ino)?.blocks;
        self.files().remove_file(name(ino)).map(|()| self.settle(blocks as i64 * -512))
    }

    /// As `remove`, after a change that a power cut could still take back.
    pub(super) fn retire(&self, ino: Ino) -> Result<()> {
        #[cfg(target_os = "linux")]
        if self.directory.is_some() {
            let (bytes, mut retired) = (self.examine(ino)?.blocks * 512, self.retired.lock());
            self.settle(-(bytes as i64));
            retired.files.push(ino);
            retired.bytes += bytes;
            let is_full = retired.files.len() >= MAX_RETIRED.0 || retired.bytes >= MAX_RETIRED.1;
            drop(retired);
            return if is_full { self.sync(None) } else { Ok(()) };
        }
        self.remove(ino)
    }

    /// Makes a new file the first `kept` bytes of `source`, holes and times included.
    pub(super) fn fill(
        &self,
        copy: &File,
        source: Option<&File>,
        kept: u64,
        like: &Attributes,
    ) -> Result<()> {
        if let Some(source) = source {
            let len = source.seek_to(0, Whence::End)?.min(kept);
            let (mut buffer, mut offset) = (vec![0; len.min(COPIED_AT_ONCE) as usize], 0);
            while offset < len {
                stall(Stall::OverlayStep);
                offset = match source.seek_to(offset as i64, Whence::Data) {
                    Err(error) if error == Errno::ENXIO => break,
                    data => data?.min(len),
                };
                let end =
                    source.seek_to(offset as i64, Whence::Hole).unwrap_or(len).clamp(offset, len);
                let count = source
                    .read_at(&mut buffer[..(end - offset).min(COPIED_AT_ONCE) as usize], offset)?;
                if count == 0 {
                    break;
                }
                offset += self.write(copy, &buffer[..count], offset)? as u64;
            }
            copy.set_len(len)?;
        }
        self.files().set_times(copy, SetTime::To(like.accessed), SetTime::To(like.modified))?;
        // Or a power cut could leave the journal pointing to a part of the copy.
        source.map_or(Ok(()), |_| copy.sync_data())
    }

    /// Puts a file's data on storage, and every change to the state so far.
    pub(super) fn sync(&self, data: Option<&File>) -> Result<()> {
        data.map(File::sync_all).transpose()?;
        #[cfg(target_os = "linux")]
        if let Some(directory) = &self.directory {
            data.map(|_| self.files().open("/")?.sync_all()).transpose()?;
            let mut retired = self.retired.lock();
            directory.sync()?;
            // What is left goes when the changes are next opened.
            for ino in std::mem::take(&mut *retired).files {
                let _ = self.files().remove_file(name(ino));
            }
        }
        Ok(())
    }

    pub(super) fn sync_all(&self) -> Result<()> {
        #[cfg(target_os = "linux")]
        if let Some(directory) = &self.directory {
            directory.sync_all()?;
        }
        self.sync(None)
    }
}
