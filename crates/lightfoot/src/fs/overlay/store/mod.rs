//! Where changes are kept, and the limits on them.
//!
//! Each file's data is a file with a number for its name, in a tmpfs or a directory of the host. Beside
//! them are the lower files that changes were made to, and the logs of applies. A directory has a journal
//! of the state too.

#[cfg(target_os = "linux")]
mod appender;
#[cfg(target_os = "linux")]
mod directory;
pub(super) mod journal;
mod leftovers;
#[cfg(target_os = "linux")]
mod reads_file;
mod space;
pub(super) mod wire;

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

#[cfg(target_os = "linux")]
pub(super) use directory::{UpperAccess, UpperDir};

use super::opened::LastRead;
use super::state::{DataId, Op, State};
use crate::api::{File, Handle, OpenOptions, Task};
use crate::fs::disk::{DiskFile, Fd, TaskFile};
use crate::fs::tmpfs::{self, Tmpfs};
use crate::testing::{Stall, stall};
use crate::types::{Attributes, Clock, Errno, Error, Result, SetTime, Whence};

const APPLIES: &str = "applies";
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
    pub(super) directory: Option<Box<UpperDir>>,
    limits: Limits,
    /// In bytes, if they are limited.
    used: AtomicU64,
    /// By bases, which have a limit of their own.
    used_by_bases: AtomicU64,
    /// It starts at random, so that no earlier user of a directory has had the same numbers.
    next_id: AtomicU64,
    /// Data that is no longer wanted, but that the journal on storage may still point to.
    retired: Mutex<Retired>,
}

#[derive(Default)]
struct Retired {
    files: Vec<DataId>,
    #[cfg(target_os = "linux")]
    bytes: u64,
}

pub(super) fn hex_name(id: u64) -> String {
    format!("{id:016x}")
}

pub(super) fn is_full(error: &Error) -> bool {
    *error == Errno::ENOSPC || *error == Errno::EDQUOT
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
            used_by_bases: AtomicU64::new(0),
            next_id: RandomState::new().hash_one(0).into(),
            retired: Mutex::default(),
        }
    }

    #[cfg(target_os = "linux")]
    pub(super) fn in_directory(
        directory: UpperDir,
        limits: Limits,
        state: &State,
    ) -> Result<Store> {
        let (files, directory) = (directory.data()?.into(), Some(Box::new(directory)));
        let store = Store { files, directory, limits, ..Store::in_memory(limits, None) };
        store.recount(state);
        Ok(store)
    }

    /// Not if another process may be using it.
    pub(super) fn is_writable(&self) -> bool {
        #[cfg(target_os = "linux")]
        return self.directory.as_ref().is_none_or(|directory| directory.is_locked());
        #[cfg(not(target_os = "linux"))]
        true
    }

    pub(super) fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Relaxed)
    }

    /// The directory of data files, for an apply to read.
    pub(super) fn data_dir(&self) -> Result<Fd> {
        #[cfg(target_os = "linux")]
        if let Some(directory) = &self.directory {
            return directory.top()?.reach(b"data");
        }
        Ok(TaskFile::root(self.files(), self.files().handle("/")?, "in memory"))
    }

    /// It has a directory for each apply that is unfinished or can be undone.
    pub(super) fn applies_dir(&self) -> Result<Fd> {
        #[cfg(target_os = "linux")]
        if let Some(directory) = &self.directory {
            return directory.applies_dir();
        }
        self.data_dir()?.reach_or_make(APPLIES.as_bytes())
    }

    pub(super) fn has_files(&self) -> bool {
        self.files.get().is_some()
    }

    /// Whether it can have links to the files in `dir`.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub(super) fn shares_disk(&self, dir: &dyn DiskFile) -> bool {
        #[cfg(target_os = "linux")]
        if let Some(directory) = &self.directory {
            let mount = |dir: &dyn DiskFile| dir.status().ok().map(|found| found.mount);
            return directory.top().is_ok_and(|top| mount(&*top) == mount(dir));
        }
        false
    }

    /// Adds where it is to an error in writing an apply's log.
    pub(super) fn cannot_write(&self, error: Error) -> Error {
        #[cfg(target_os = "linux")]
        if let Some(directory) = &self.directory {
            return directory::cannot_write(&directory.path().join(APPLIES), error);
        }
        error
    }

    /// Holds room for a new journal that is longer by so many bytes.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub(super) fn reserve(&self, bytes: u64) -> Result<()> {
        #[cfg(target_os = "linux")]
        if let Some(directory) = &self.directory {
            return directory.reserve(bytes);
        }
        Ok(())
    }

    /// For an apply that has found the disk full.
    pub(super) fn give_up_reserve(&self) {
        self.make_room();
        #[cfg(target_os = "linux")]
        self.directory.as_ref().map(|directory| directory.give_up_reserve());
    }

    /// Frees what can be spared when the disk is full. Returns whether there was anything.
    pub(super) fn make_room(&self) -> bool {
        let has_retired = !self.retired.lock().files.is_empty();
        has_retired && self.sync(None).is_ok()
    }

    /// Makes `call` again if it has run out of space and some can be freed.
    fn with_room<T>(&self, call: impl Fn() -> Result<T>) -> Result<T> {
        match call() {
            Err(error) if is_full(&error) && self.make_room() => call(),
            result => result,
        }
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
            let append = || directory.append(state, ops, may_overdraw);
            self.with_room(append).inspect_err(|_| self.settle(-growth))?;
        }
        Ok(())
    }

    /// Puts a whole new state on storage, in one step.
    pub(super) fn replace(&self, state: &State) -> Result<()> {
        #[cfg(target_os = "linux")]
        if let Some(directory) = &self.directory {
            stall(Stall::OverlayStep);
            self.with_room(|| directory.replace(state))?;
        }
        self.recount(state);
        Ok(())
    }

    /// Keeps how files were when they were opened, beyond this process.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub(super) fn record_reads(&self, entries: &[(u64, Option<LastRead>)]) {
        #[cfg(target_os = "linux")]
        if let Some(reads_file) =
            self.directory.as_ref().and_then(|directory| directory.reads_file.as_ref())
        {
            reads_file.append(entries);
        }
    }

    pub(super) fn create(&self) -> Result<(DataId, File)> {
        stall(Stall::OverlayStep);
        let id = self.new_id();
        Ok((id, self.with_room(|| self.create_named(&hex_name(id)))?))
    }

    fn create_named(&self, name: &str) -> Result<File> {
        self.files()
            .open_with(name, OpenOptions::new().read(true).write(true).create_new(true).mode(0o600))
    }

    pub(super) fn open(&self, id: DataId) -> Result<File> {
        self.files()
            .open_with(hex_name(id), OpenOptions::new().read(true).write(self.is_writable()))
    }

    pub(super) fn read(&self, id: DataId) -> Result<Vec<u8>> {
        self.files().read(hex_name(id))
    }

    /// A call on it goes through a file that is open, where one by name would open the host's again.
    fn handle(&self, id: DataId) -> Result<Handle> {
        self.files().handle(hex_name(id))
    }

    pub(super) fn examine(&self, id: DataId) -> Result<Attributes> {
        Ok(self.files().metadata(self.handle(id)?)?.attributes())
    }

    pub(super) fn set_times(&self, id: DataId, accessed: SetTime, modified: SetTime) -> Result<()> {
        self.files().set_times(self.handle(id)?, accessed, modified)
    }

    pub(super) fn remove(&self, id: DataId) -> Result<()> {
        stall(Stall::OverlayStep);
        let blocks = self.examine(id)?.blocks;
        self.files().remove_file(hex_name(id)).map(|()| self.settle(blocks as i64 * -512))
    }

    /// As `remove`, after a change that a power cut could still take back.
    pub(super) fn retire(&self, id: DataId) -> Result<()> {
        #[cfg(target_os = "linux")]
        if self.directory.is_some() {
            let (bytes, mut retired) = (self.examine(id)?.blocks * 512, self.retired.lock());
            self.settle(-(bytes as i64));
            retired.files.push(id);
            retired.bytes += bytes;
            let is_due = retired.files.len() >= MAX_RETIRED.0 || retired.bytes >= MAX_RETIRED.1;
            drop(retired);
            return if is_due { self.sync(None) } else { Ok(()) };
        }
        self.remove(id)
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
            for id in std::mem::take(&mut *retired).files {
                let _ = self.files().remove_file(hex_name(id));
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
