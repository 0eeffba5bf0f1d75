//! A tmpfs's limits on bytes and inodes, and its supply of inode numbers.
//!
//! Free space is kept in a central pool and in per-thread shards, so that threads do not contend.
//! The limits are still exact: a request is refused only after every shard has been drained into
//! the pool. A tmpfs that is hardly used has no shards, so that making and dropping one is cheap.
//!
//! A shard also keeps a few *spare* frames that its threads have freed. A new page is then charged
//! and allocated in one step, and the allocator does not return that memory to the system only to
//! fault it in again.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;

use super::PAGE;
use super::frame::Frame;
use crate::sync::{Padded, SpinLock, thread_index};
use crate::types::Errno;

const SHARDS: usize = 16;
/// The most that a shard takes from the pool beyond its need. It takes less if the pool is low.
const REFILL: Amount = Amount { bytes: 4 << 20, inodes: 1024 };
/// The shards are made after this many draws on the pool.
const FEW_DRAWS: u32 = 64;
const INO_BATCH: u64 = 1024;
/// The most spare frames that a shard keeps.
const MAX_SPARES: usize = 128;
/// All shards together keep spare frames for at most the limit divided by this.
const SPARE_SHARE: u64 = 32;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Amount {
    pub(crate) bytes: u64,
    pub(crate) inodes: u64,
}

impl Amount {
    #[inline]
    pub(crate) const fn bytes(bytes: u64) -> Amount {
        Amount { bytes, inodes: 0 }
    }

    #[inline]
    fn plus(self, other: Amount) -> Amount {
        Amount { bytes: self.bytes + other.bytes, inodes: self.inodes + other.inodes }
    }

    #[inline]
    fn minus(self, other: Amount) -> Option<Amount> {
        Some(Amount {
            bytes: self.bytes.checked_sub(other.bytes)?,
            inodes: self.inodes.checked_sub(other.inodes)?,
        })
    }
}

#[derive(Default)]
struct Account {
    free: Amount,
    /// The inode numbers that are this account's to give out.
    inos: std::ops::Range<u64>,
    spares: Vec<Frame>,
}

type Shards = [Padded<SpinLock<Account>>; SHARDS];

pub(crate) struct Quota {
    /// Locked before any shard, and while the shards are made.
    pool: SpinLock<Account>,
    shards: OnceBox<Shards>,
    draws: AtomicU32,
    /// The most spare frames in each shard.
    max_spares: AtomicU32,
    /// It never gets shards, so that inode numbers do not depend on which thread asks.
    is_unsharded: bool,
}

#[inline]
fn own_shard(shards: &Shards) -> &SpinLock<Account> {
    &shards[thread_index() % SHARDS]
}

fn max_spares(limit: Amount) -> u32 {
    (limit.bytes / SPARE_SHARE / SHARDS as u64 / PAGE).min(MAX_SPARES as u64) as u32
}

impl Quota {
    pub(crate) fn new(free: Amount, first_ino: u64) -> Quota {
        let pool = SpinLock::new(Account { free, inos: first_ino..u64::MAX, spares: Vec::new() });
        let max_spares = AtomicU32::new(max_spares(free));
        Quota {
            pool,
            shards: OnceBox::new(),
            draws: AtomicU32::new(0),
            max_spares,
            is_unsharded: false,
        }
    }

    pub(crate) fn unsharded(self) -> Quota {
        Quota { is_unsharded: true, ..self }
    }

    /// Changes the limit. Nothing may have been charged yet.
    pub(crate) fn set_free(&self, free: Amount) {
        self.pool.lock().free = free;
        self.max_spares.store(max_spares(free), Relaxed);
    }

    /// Charges for a page, and returns a spare frame if there is one. That frame holds its old
    /// data.
    #[inline(always)]
    pub(super) fn charge_page(&self) -> Result<Option<Frame>, Errno> {
        if let Some(shards) = self.shards.get() {
            let mut shard = own_shard(shards).lock();
            if let Some(left) = shard.free.bytes.checked_sub(PAGE) {
                shard.free.bytes = left;
                return Ok(shard.spares.pop());
            }
        }
        self.refill_and_draw(Amount::bytes(PAGE), false).map(|_| None).ok_or(Errno::ENOSPC)
    }

    /// Runs `free`, and refunds the number of pages that it returns. It may fill the vector with their
    /// frames, up to the vector's capacity.
    #[inline]
    pub(super) fn refund_pages(&self, free: impl FnOnce(&mut Vec<Frame>) -> u64) {
        let Some(shard) = self.shards.get().map(own_shard) else {
            return self.refund(Amount::bytes(free(&mut Vec::new()) * PAGE));
        };
        // Freeing may take long, so the spares are taken out from under the lock.
        let mut spares = std::mem::take(&mut shard.lock().spares);
        spares.reserve_exact((self.max_spares.load(Relaxed) as usize).saturating_sub(spares.len()));
        let count = free(&mut spares);
        let mut shard = shard.lock();
        shard.free.bytes += count * PAGE;
        std::mem::swap(&mut shard.spares, &mut spares);
    }

    /// Frees the spare frames at unmount. The quota itself lives until the filesystem's last reader
    /// has gone, and the frames should not wait for that.
    pub(crate) fn drop_spares(&self) {
        for shard in self.shards.get().into_iter().flatten() {
            let spares = std::mem::take(&mut shard.lock().spares);
            drop(spares);
        }
    }

    #[inline]
    pub(crate) fn charge(&self, amount: Amount) -> Result<(), Errno> {
        self.draw(amount, false).map(drop)
    }

    /// Charges for a new node, and returns its number.
    #[inline]
    pub(crate) fn charge_node(&self, amount: Amount) -> Result<u64, Errno> {
        self.draw(amount, true)
    }

    #[inline]
    fn draw(&self, amount: Amount, wants_ino: bool) -> Result<u64, Errno> {
        let drawn = self.shards.get().and_then(|all| own_shard(all).lock().draw(amount, wants_ino));
        drawn.or_else(|| self.refill_and_draw(amount, wants_ino)).ok_or(Errno::ENOSPC)
    }

    #[cold]
    fn refill_and_draw(&self, amount: Amount, wants_ino: bool) -> Option<u64> {
        let mut pool = self.pool.lock();
        if self.is_unsharded
            || self.shards.get().is_none() && self.draws.fetch_add(1, Relaxed) < FEW_DRAWS
        {
            return pool.draw(amount, wants_ino);
        }
        if pool.free.minus(amount).is_none() {
            self.drain_shards(&mut pool);
        }
        let left = pool.free.minus(amount)?;
        let extra = Amount {
            bytes: REFILL.bytes.min(left.bytes / 64),
            inodes: REFILL.inodes.min(left.inodes / 64),
        };
        pool.free = left.minus(extra)?;
        let mut shard = own_shard(self.shards.get_or_init(Box::default)).lock();
        shard.free = shard.free.plus(amount).plus(extra);
        if shard.inos.is_empty() {
            shard.inos = pool.inos.start..pool.inos.start + INO_BATCH;
            pool.inos.start += INO_BATCH;
        }
        shard.draw(amount, wants_ino)
    }

    fn drain_shards(&self, pool: &mut Account) {
        let Some(shards) = self.shards.get() else { return };
        // Lock all shards at once, or free space could move from one not yet drained to one already
        // drained.
        for mut shard in shards.each_ref().map(|shard| shard.lock()) {
            pool.free = pool.free.plus(std::mem::take(&mut shard.free));
        }
    }

    #[inline]
    pub(crate) fn refund(&self, amount: Amount) {
        if amount != Amount::default() {
            let mut account = self.shards.get().map_or(&self.pool, own_shard).lock();
            account.free = account.free.plus(amount);
        }
    }

    pub(crate) fn free(&self) -> Amount {
        let mut pool = self.pool.lock();
        self.drain_shards(&mut pool);
        pool.free
    }
}

impl Account {
    #[inline]
    fn draw(&mut self, amount: Amount, wants_ino: bool) -> Option<u64> {
        let left = self.free.minus(amount)?;
        let ino = if wants_ino { self.inos.next()? } else { 0 };
        self.free = left;
        Some(ino)
    }
}
