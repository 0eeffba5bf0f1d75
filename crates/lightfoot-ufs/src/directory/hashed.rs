//! Finding or building a directory's hash table.

use std::ops::ControlFlow;
use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, RwLockReadGuard, RwLockWriteGuard};

use lightfoot::Result;

use super::Directory;
use crate::dirhash::{Charge, Table};
use crate::nodes::Node;

/// Smaller directories are scanned, as on FreeBSD.
const MIN_SIZE: u64 = 2560;

/// A directory's table, locked for reading.
pub(super) struct BuiltTable<'a>(RwLockReadGuard<'a, Option<Table>>);

impl<'a> BuiltTable<'a> {
    fn of(guard: RwLockReadGuard<'a, Option<Table>>) -> Option<BuiltTable<'a>> {
        guard.is_some().then_some(BuiltTable(guard))
    }
}

impl Deref for BuiltTable<'_> {
    type Target = Table;

    fn deref(&self) -> &Table {
        self.0.as_ref().expect("it was built when it was locked")
    }
}

impl Directory<'_> {
    /// The directory's table, built if need be. `None` if it is small, or there is no room.
    pub(super) fn hashed<'n>(self, node: &'n Node) -> Result<Option<BuiltTable<'n>>> {
        let (size, bytes) = (self.inode.size(), Table::bytes_for(self.inode.size()));
        let is_admitted = self.volume.dirhash.admits(bytes);
        if size < MIN_SIZE || node.hash.get().is_none() && !is_admitted {
            return Ok(None);
        }
        let cached = node.hash.get_or_init(Arc::default);
        if !cached.is_used.load(Relaxed) {
            cached.is_used.store(true, Relaxed);
        }
        if let Some(table) = BuiltTable::of(cached.table.read()) {
            return Ok(Some(table));
        }
        if !is_admitted {
            return Ok(None);
        }
        let mut table = cached.table.write();
        if table.is_none() {
            if !self.volume.dirhash.is_within_cap(bytes) {
                // A damaged directory can claim any size, so its chunks have to be there before the cap is raised for it.
                self.scan(0, |_, _| ControlFlow::<()>::Continue(()))?;
            }
            *table = self
                .volume
                .dirhash
                .charge(cached, bytes)
                .map(|charge| self.build(charge))
                .transpose()?;
        }
        Ok(BuiltTable::of(RwLockWriteGuard::downgrade(table)))
    }

    fn build(self, charge: Charge) -> Result<Table> {
        let (mut table, mut room) = (Table::new(self.inode.size(), charge), 0);
        self.scan(0, |chunk, entry| {
            if entry.is_name() {
                table.insert(entry.name, chunk + entry.offset as u64);
            }
            room = if entry.offset == 0 { 0 } else { room };
            if entry.slack() > room {
                table.set_room(chunk, room, entry.slack());
                room = entry.slack();
            }
            ControlFlow::<()>::Continue(())
        })?;
        Ok(table)
    }
}
