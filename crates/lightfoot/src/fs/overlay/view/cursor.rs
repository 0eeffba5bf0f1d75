//! An open directory's listing: its names as of the start, in the order of their cookies.
//!
//! Making a listing takes the whole directory. Some programs open one, read its first name, remove that, and start again.
//! So from the second time on, a long listing that was left unfinished is handed to the next reader, with the names that
//! have changed since then looked up again.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::MergedFs;
use super::listing::ListedName;
use super::node::OverlayNode;
use crate::backend::Lease;
use crate::fs::overlay::digest::digest;
use crate::fs::overlay::store::{Ino, Name};
use crate::sync::LongMutex;
use crate::types::{FileType, Result, scramble};

/// An open directory keeps a listing of up to this many names itself. A longer one goes to [`LongListings`].
const MAX_OWN_NAMES: usize = 256;
const MAX_LONG_LISTINGS: usize = 16;
/// The leases of a listing do not cover lower files that were moved into its directory, so it is not handed on for ever.
const MAX_AGE: Duration = Duration::from_secs(1);
const COUNTERS: usize = 8;

/// By cookie. A cookie depends on no other name, so a listing can resume whatever names have come and gone.
pub(super) type Names = BTreeMap<(u64, Name), (Ino, FileType)>;

#[derive(Default)]
pub(super) struct ListingCursor {
    names: Weak<Names>,
    _own: Option<Arc<Names>>,
    pub(super) has_ended: bool,
}

impl ListingCursor {
    pub(super) fn names(&self) -> Option<Arc<Names>> {
        self.names.upgrade()
    }
}

struct LongListing {
    dir: Ino,
    names: Arc<Names>,
    /// The names that may have been added, removed or replaced since.
    changed: Vec<Name>,
    /// While it holds, there is no other change.
    lease: Lease,
    is_in_use: bool,
    /// An earlier one was left unfinished.
    is_repeated: bool,
}

/// The latest long listings. Their memory is charged to nobody, so only a few are kept. One that is dropped while it is
/// being read is made again.
#[derive(Default)]
pub(super) struct LongListings {
    all: LongMutex<VecDeque<LongListing>>,
    /// Lets an overlay that has never had one skip the lock.
    were_any: AtomicBool,
    /// Each counts the changes to some directories, which tells whether a listing has missed one while it was being made.
    counters: [AtomicU32; COUNTERS],
    /// By the same index, the directory whose listing was last left unfinished.
    unfinished: [AtomicU64; COUNTERS],
}

impl LongListings {
    fn counter(&self, dir: Ino) -> &AtomicU32 {
        &self.counters[dir as usize % COUNTERS]
    }

    fn last_unfinished(&self, dir: Ino) -> &AtomicU64 {
        &self.unfinished[dir as usize % COUNTERS]
    }

    /// Call this after `name` has been changed.
    pub(super) fn note_change(&self, dir: Ino, name: &[u8]) {
        self.counter(dir).fetch_add(1, SeqCst);
        if self.were_any.load(SeqCst) {
            let mut all = self.all.lock();
            // Again, for a reader who has seen the first count and then taken a listing out of `all`.
            self.counter(dir).fetch_add(1, SeqCst);
            for long in all.iter_mut().filter(|long| long.dir == dir) {
                match long.changed.len() < long.names.len() {
                    true => long.changed.push(name.to_vec()),
                    false => long.lease = Lease::NEVER,
                }
            }
        }
    }

    /// Call this after anything may have changed.
    pub(super) fn expire(&self) {
        let mut all = self.all.lock();
        self.counters.iter().for_each(|counter| _ = counter.fetch_add(1, SeqCst));
        all.iter_mut().for_each(|long| long.lease = Lease::NEVER);
    }

    fn take_unfinished(&self, dir: Ino) -> Option<LongListing> {
        let mut all = self.were_any.load(SeqCst).then(|| self.all.lock())?;
        all.retain(|long| long.is_in_use || long.lease.is_valid());
        let index = all.iter().position(|long| long.dir == dir && !long.is_in_use)?;
        all.remove(index)
    }

    /// `count` is what the directory's counter was before `long` was made.
    fn keep(&self, mut long: LongListing, count: u32) {
        let mut all = self.all.lock();
        self.were_any.store(true, SeqCst);
        if self.counter(long.dir).load(SeqCst) != count {
            long.lease = Lease::NEVER;
        }
        all.truncate(MAX_LONG_LISTINGS - 1);
        all.push_front(long);
    }

    pub(super) fn release(&self, cursor: &ListingCursor) {
        if let Some(names) = cursor.names().filter(|names| names.len() > MAX_OWN_NAMES) {
            self.all.lock().retain_mut(|long| {
                if !Arc::ptr_eq(&long.names, &names) {
                    return true;
                }
                self.last_unfinished(long.dir)
                    .store(if cursor.has_ended { 0 } else { long.dir }, SeqCst);
                long.is_in_use = false;
                long.is_repeated && !cursor.has_ended && long.lease.is_valid()
            });
        }
    }
}

impl MergedFs {
    fn keyed(&self, listed: ListedName) -> ((u64, Name), (Ino, FileType)) {
        ((self.cookie(&listed.name), listed.name), (listed.ino, listed.file_type))
    }

    fn cookie(&self, name: &[u8]) -> u64 {
        (digest(self.seeds.listings.map_or(0, scramble), name) >> 1).max(1)
    }

    /// Gives `cursor` the names that `dir` has now.
    pub(super) fn start_listing(
        &self,
        dir: &OverlayNode,
        cursor: &LongMutex<ListingCursor>,
    ) -> Result<Arc<Names>> {
        let listings = &self.long_listings;
        listings.release(&std::mem::take(&mut *cursor.lock()));
        let count = listings.counter(dir.ino).load(SeqCst);
        let (names, lease) = match listings.take_unfinished(dir.ino) {
            Some(long) => self.bring_up_to_date(dir, long)?,
            None => self.list(dir)?,
        };
        let names = Arc::new(names);
        let own = (names.len() <= MAX_OWN_NAMES).then(|| Arc::clone(&names));
        if own.is_none() {
            let (names, changed) = (Arc::clone(&names), Vec::new());
            let is_repeated = listings.last_unfinished(dir.ino).load(SeqCst) == dir.ino;
            listings.keep(
                LongListing { dir: dir.ino, names, changed, lease, is_in_use: true, is_repeated },
                count,
            );
        }
        *cursor.lock() =
            ListingCursor { names: Arc::downgrade(&names), _own: own, has_ended: false };
        Ok(names)
    }

    fn list(&self, node: &OverlayNode) -> Result<(Names, Lease)> {
        let (mut all, lease) = self.view(|view| -> Result<_> {
            let dir = view.dir(node)?;
            let lower = dir.lower.as_ref().map(|lower| self.lower.names_lease(lower));
            Ok((view.names(&dir)?, dir.lease.and(&lower.unwrap_or(Lease::FOREVER))))
        })?;
        self.mount_points.add_to_listing(node, &mut all);
        let names = all.into_iter().map(|listed| self.keyed(listed)).collect();
        Ok((names, lease.and(&Lease::lasting(MAX_AGE))))
    }

    fn bring_up_to_date(&self, node: &OverlayNode, long: LongListing) -> Result<(Names, Lease)> {
        let mut names = Arc::unwrap_or_clone(long.names);
        self.view(|view| -> Result<()> {
            let dir = view.dir(node)?;
            for name in &long.changed {
                names.remove(&(self.cookie(name), name.clone()));
                names.extend(view.listed(&dir, name.clone())?.map(|listed| self.keyed(listed)));
            }
            Ok(())
        })?;
        Ok((names, long.lease))
    }
}
