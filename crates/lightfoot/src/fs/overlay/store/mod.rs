//! The store: an overlay's changes, and where they are kept. It is overlayfs's upper layer.
//!
//! The store holds four things, either in memory or in a directory of the host (`upper_dir`):
//!
//! - The [`State`], which has every change but file data. `transaction` changes it, and `journal`
//!   and `wire` give it its stored form.
//! - The data of each new or copied-up file (`data`, `shared_data`), and copies of the lower files that changes
//!   were made to (`bases`).
//! - How each lower file was when the program last opened it (`reads`).
//! - A directory for each apply that is unfinished or can be undone. The store lists those
//!   (`history`), but does not look inside them.
//!
//! In a directory it can also keep `checkpoints`, and a `tally` of what has changed since the last.
//!
//! It knows nothing of the view or of review, and never reads the lower tree's files. Its
//! invariants:
//!
//! - A change is charged against the limits and written to the journal before the state shows it.
//!   So a killed process loses no change that a caller has seen.
//! - A data file is deleted only when the journal on storage no longer refers to it.
//! - A change that frees space works on a full disk.

mod bases;
#[cfg(target_os = "linux")]
mod checkpoints;
mod data;
mod fingerprint;
mod format1;
mod history;
mod journal;
mod locations;
mod maps;
mod reads;
mod record;
mod restrictions;
mod shared_data;
mod space;
mod state;
#[cfg(target_os = "linux")]
mod tally;
mod transaction;
#[cfg(target_os = "linux")]
mod upper_dir;
mod wire;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

pub(crate) use fingerprint::{Fingerprint, generation_of, identity, rights, stat_digest};
pub(crate) use format1::{Format1, Format1Plan, Format1Step, Temporary, TreePath};
pub(crate) use history::{History, Undoable};
pub(crate) use journal::{Frames, is_sound, write_list};
pub(crate) use reads::LastRead;
pub(crate) use record::{DataId, EntryKey, Ino, Name, Op, Record, Settings, UpperEntry};
pub(crate) use restrictions::{
    ACL_WAS_SET, FORMER_FLAGS, UNRECORDED, former_acl_note, ids_value, is_note,
};
pub(crate) use state::State;
#[cfg(target_os = "linux")]
pub(crate) use tally::Counts;
pub(crate) use transaction::Transaction;
#[cfg(target_os = "linux")]
pub(crate) use upper_dir::{List, Saved, UpperAccess, UpperDir};
pub(crate) use wire::{Wire, enums, structs};

use crate::api::{File, Task};
use crate::fs::disk::{DiskFile, Fd};
use crate::fs::tmpfs;
use crate::sync::{Creator, LongMutex, RwLock, RwLockReadGuard};
use crate::types::{Clock, Errno, Error, Result};
use shared_data::SharedData;
#[cfg(target_os = "linux")]
use upper_dir::cannot_write;

/// The directory that has one directory for each apply.
const APPLIES: &str = "applies";

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Limits {
    pub(super) bytes: Option<u64>,
    pub(super) inodes: Option<u64>,
}

/// One overlay's changes.
pub(crate) struct Store {
    /// A transaction holds this lock upgradable. So transactions take turns, and readers wait only
    /// while one commits.
    state: RwLock<State>,
    /// By the digest of a lower file's path or identity.
    reads: LongMutex<HashMap<u64, LastRead>>,
    /// A task whose root has the data files and bases. In memory, its tmpfs is made only once there
    /// is data, so that a fork is small.
    files: OnceLock<Task>,
    /// A fork's data files, which have no names there.
    shared: Option<SharedData>,
    clock: Option<Arc<dyn Clock>>,
    /// `None` if the changes are in memory.
    #[cfg(target_os = "linux")]
    directory: Option<Box<UpperDir>>,
    #[cfg(target_os = "linux")]
    checkpointing: checkpoints::Checkpointing,
    limits: Limits,
    /// The bytes that are charged against `limits`. They count only if there is a limit.
    used: AtomicU64,
    /// The bytes that bases take. They have a limit of their own.
    used_by_bases: AtomicU64,
    /// The next number for a data file or an apply. It starts at random, so that no earlier user of
    /// a directory has had the same numbers.
    next_id: AtomicU64,
    /// Data files that are no longer wanted, but that the journal on storage may still refer to.
    retired: LongMutex<Retired>,
}

#[derive(Default)]
struct Retired {
    files: Vec<DataId>,
    #[cfg(target_os = "linux")]
    bytes: u64,
}

/// The name of the data file, or of the apply's directory, with this number.
pub(super) fn hex_name(id: u64) -> String {
    format!("{id:016x}")
}

pub(super) fn is_full(error: &Error) -> bool {
    *error == Errno::ENOSPC || *error == Errno::EDQUOT
}

impl Store {
    pub(super) fn in_memory(state: State, limits: Limits, clock: Option<Arc<dyn Clock>>) -> Store {
        Store {
            state: RwLock::new(state),
            reads: LongMutex::default(),
            files: OnceLock::new(),
            shared: None,
            clock,
            #[cfg(target_os = "linux")]
            directory: None,
            #[cfg(target_os = "linux")]
            checkpointing: Default::default(),
            limits: Limits { bytes: limits.bytes.or(Some(tmpfs::default_bytes())), ..limits },
            used: AtomicU64::new(0),
            used_by_bases: AtomicU64::new(0),
            next_id: RandomState::new().hash_one(0).into(),
            retired: LongMutex::default(),
        }
    }

    #[cfg(target_os = "linux")]
    pub(super) fn in_directory(directory: UpperDir, state: State, limits: Limits) -> Result<Store> {
        let reads = LongMutex::new(directory.load_reads()?);
        let (files, directory) = (directory.data()?.into(), Some(Box::new(directory)));
        let store =
            Store { reads, files, directory, limits, ..Store::in_memory(state, limits, None) };
        store.recount(&store.state());
        store.share_data();
        Ok(store)
    }

    pub(super) fn state(&self) -> RwLockReadGuard<'_, State> {
        self.state.read()
    }

    #[cfg(target_os = "linux")]
    pub(super) fn upper_dir(&self) -> Option<&UpperDir> {
        self.directory.as_deref()
    }

    /// The process that has opened its directory, if it is kept in one. No other may use it.
    pub(super) fn creator(&self) -> Option<Creator> {
        #[cfg(target_os = "linux")]
        return self.directory.as_ref().map(|directory| directory.creator);
        #[cfg(not(target_os = "linux"))]
        None
    }

    /// `None` if a transaction is committing, or waiting to.
    pub(super) fn try_state(&self) -> Option<RwLockReadGuard<'_, State>> {
        self.state.try_read()
    }

    /// False if the directory was opened without its lock, since another process may be using it.
    pub(super) fn is_writable(&self) -> bool {
        #[cfg(target_os = "linux")]
        return self.directory.as_ref().is_none_or(|directory| directory.is_locked());
        #[cfg(not(target_os = "linux"))]
        true
    }

    pub(super) fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Relaxed)
    }

    /// The directory that has a subdirectory for each apply that is unfinished or can be undone.
    pub(super) fn applies_dir(&self) -> Result<Fd> {
        #[cfg(target_os = "linux")]
        if let Some(directory) = &self.directory {
            return directory.applies_dir();
        }
        self.data_dir()?.reach_or_make(APPLIES.as_bytes())
    }

    /// Whether the store is on the same mount as `dir`, and so can have hard links to the files
    /// there.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub(super) fn shares_disk(&self, dir: &dyn DiskFile) -> bool {
        #[cfg(target_os = "linux")]
        if let Some(directory) = &self.directory {
            let mount = |dir: &dyn DiskFile| dir.status().ok().map(|found| found.mount);
            return directory.top().is_ok_and(|top| mount(&*top) == mount(dir));
        }
        false
    }

    /// Adds the path and the disk of the applies' directory to an error in writing there.
    pub(super) fn cannot_write(&self, error: Error) -> Error {
        #[cfg(target_os = "linux")]
        if let Some(directory) = &self.directory {
            return cannot_write(&directory.path().join(APPLIES), error);
        }
        error
    }

    /// Puts every change to the state on storage, and the file `data` if one is given. Retired data
    /// files are then deleted.
    pub(super) fn sync(&self, data: Option<&File>) -> Result<()> {
        data.map(File::sync_all).transpose()?;
        #[cfg(target_os = "linux")]
        if let Some(directory) = &self.directory {
            data.map(|_| self.files().open("/")?.sync_all()).transpose()?;
            let mut retired = self.retired.lock();
            directory.sync()?;
            // A file that cannot be removed now is removed when the changes are next opened.
            for id in std::mem::take(&mut *retired).files {
                let _ = self.files().remove_file(hex_name(id));
            }
        }
        Ok(())
    }

    /// Puts the state and every data file on storage.
    pub(super) fn sync_all(&self) -> Result<()> {
        #[cfg(target_os = "linux")]
        if let Some(directory) = &self.directory {
            directory.sync_all()?;
        }
        self.sync(None)
    }
}
