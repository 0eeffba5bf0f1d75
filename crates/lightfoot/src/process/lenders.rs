//! Finding the descriptor table that a `File` came from, by its process's serial.
//!
//! A POSIX lock has to check, once it is granted, that its descriptor is still open. A `File` has no room to
//! point to the table, so each process that has lent one is entered here until it exits.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Weak};

use super::Process;
use crate::file::{FileRef, OpenFile};
use crate::sync::{Line, SpinLock};
use crate::types::Errno;

const SHARDS: usize = 16;

type Shard = SpinLock<BTreeMap<NonZeroU64, Weak<Process>>>;

static LENDERS: [Line<Shard>; SHARDS] = [const { Line(SpinLock::new(BTreeMap::new())) }; SHARDS];

fn shard(serial: NonZeroU64) -> &'static Shard {
    &LENDERS[serial.get() as usize % SHARDS]
}

impl Process {
    /// The file of a descriptor. The caller is a task of this process, so it has not exited.
    #[inline]
    pub(crate) fn lend(self: &Arc<Process>, number: u32) -> Result<FileRef, Errno> {
        if !self.has_lent.load(Acquire) {
            std::hint::cold_path();
            let serial = self.descriptors.process;
            shard(serial).lock().insert(serial, Arc::downgrade(self));
            self.has_lent.store(true, Release);
        }
        Ok(FileRef::lent(self.descriptors.get(number)?, number))
    }

    pub(super) fn stop_lending(&self) {
        if self.has_lent.load(Acquire) {
            shard(self.descriptors.process).lock().remove(&self.descriptors.process);
        }
    }

    /// Whether the process with this serial has `file` under `number`.
    pub(crate) fn has_descriptor(serial: NonZeroU64, number: u32, file: &OpenFile) -> bool {
        let process = shard(serial).lock().get(&serial).and_then(Weak::upgrade);
        let found = process.and_then(|process| process.descriptors.get(number).ok());
        found.is_some_and(|found| found.address() == file.address())
    }
}
