//! A tmpfs's limits, and its inode numbers.
//!
//! Threads draw on reserves of their own, so that they do not contend. The limits are still exact:
//! a request is refused only after every reserve has been called in. A tmpfs that is hardly used
//! has no reserves, so that making and dropping one is cheap.
//!
//! A reserve also keeps a few of the frames that its threads have freed. Files that come and go then
//! get a page and pay for it in one step, and the allocator does not hand their memory back to the
//! system only to fault it in again.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;

use super::PAGE;
use super::frame::Frame;
use crate::sync::{Padded, SpinLock, thread_index};
use crate::types::Errno;

const RESERVES: usize = 16;
/// What a reserve takes beyond its need, if the pool is far from empty.
const REFILL: Amount = Amount { bytes: 4 << 20, inodes: 1024 };
/// Reserves are made after this many draws on the pool.
const FEW_DRAWS: u32 = 64;
const INO_BATCH: u64 = 1024;
/// The most frames that a reserve keeps.
const MAX_SPARES: usize = 128;
/// All reserves together keep at most this fraction of the limit in frames.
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

type Reserves = [Padded<SpinLock<Account>>; RESERVES];

pub(crate) struct Quota {
    /// Locked before any reserve, and while they are made.
    pool: SpinLock<Account>,
    reserves: OnceBox<Reserves>,
    draws: AtomicU32,
    /// For each reserve.
    max_spares: AtomicU32,
}

#[inline]
fn own(reserves: &Reserves) -> &SpinLock<Account> {
    &reserves[thread_index() % RESERVES]
}

fn max_spares(limit: Amount) -> u32 {
    (limit.bytes / SPARE_SHARE / RESERVES as u64 / PAGE).min(MAX_SPARES as u64) as u32
}

impl Quota {
    pub(crate) fn new(free: Amount, first_ino: u64) -> Quota {
        let pool = SpinLock::new(Account { free, inos: first_ino..u64::MAX, spares: Vec::new() });
        let max_spares = AtomicU32::new(max_spares(free));
        Quota { pool, reserves: OnceBox::new(), draws: AtomicU32::new(0), max_spares }
    }

    /// For a quota that has not been drawn on.
    pub(crate) fn set_free(&self, free: Amount) {
        self.pool.lock().free = free;
        self.max_spares.store(max_spares(free), Relaxed);
    }

    /// Charges for a page. A frame that comes with it still holds what it held before.
    #[inline(always)]
    pub(super) fn charge_page(&self) -> Result<Option<Frame>, Errno> {
        if let Some(reserves) = self.reserves.get() {
            let mut reserve = own(reserves).lock();
            if let Some(left) = reserve.free.bytes.checked_sub(PAGE) {
                reserve.free.bytes = left;
                return Ok(reserve.spares.pop());
            }
        }
        self.refill_and_draw(Amount::bytes(PAGE), false).map(|_| None).ok_or(Errno::ENOSPC)
    }

    /// Runs `free`, and refunds the number of pages that it returns. It may fill the vector with their
    /// frames, up to the vector's capacity.
    #[inline]
    pub(super) fn refund_pages(&self, free: impl FnOnce(&mut Vec<Frame>) -> u64) {
        let Some(reserve) = self.reserves.get().map(own) else {
            return self.refund(Amount::bytes(free(&mut Vec::new()) * PAGE));
        };
        // Freeing may take long, so the spares are taken out from under the lock.
        let mut spares = std::mem::take(&mut reserve.lock().spares);
        spares.reserve_exact((self.max_spares.load(Relaxed) as usize).saturating_sub(spares.len()));
        let count = free(&mut spares);
        let mut reserve = reserve.lock();
        reserve.free.bytes += count * PAGE;
        std::mem::swap(&mut reserve.spares, &mut spares);
    }

    /// The quota itself is freed only after the filesystem's last reader, which data does not wait for.
    pub(crate) fn drop_spares(&self) {
        for reserve in self.reserves.get().into_iter().flatten() {
            let spares = std::mem::take(&mut reserve.lock().spares);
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
        let drawn = self.reserves.get().and_then(|all| own(all).lock().draw(amount, wants_ino));
        drawn.or_else(|| self.refill_and_draw(amount, wants_ino)).ok_or(Errno::ENOSPC)
    }

    #[cold]
    fn refill_and_draw(&self, amount: Amount, wants_ino: bool) -> Option<u64> {
        let mut pool = self.pool.lock();
        if self.reserves.get().is_none() && self.draws.fetch_add(1, Relaxed) < FEW_DRAWS {
            return pool.draw(amount, wants_ino);
        }
        if pool.free.minus(amount).is_none() {
            self.call_in(&mut pool);
        }
        let left = pool.free.minus(amount)?;
        let extra = Amount {
            bytes: REFILL.bytes.min(left.bytes / 64),
            inodes: REFILL.inodes.min(left.inodes / 64),
        };
        pool.free = left.minus(extra)?;
        let mut reserve = own(self.reserves.get_or_init(Box::default)).lock();
        reserve.free = reserve.free.plus(amount).plus(extra);
        if reserve.inos.is_empty() {
            reserve.inos = pool.inos.start..pool.inos.start + INO_BATCH;
            pool.inos.start += INO_BATCH;
        }
        reserve.draw(amount, wants_ino)
    }

    fn call_in(&self, pool: &mut Account) {
        let Some(reserves) = self.reserves.get() else { return };
        // All at once, or what is free could move from a later reserve to an earlier one.
        for mut reserve in reserves.each_ref().map(|reserve| reserve.lock()) {
            pool.free = pool.free.plus(std::mem::take(&mut reserve.free));
        }
    }

    #[inline]
    pub(crate) fn refund(&self, amount: Amount) {
        if amount != Amount::default() {
            let mut account = self.reserves.get().map_or(&self.pool, own).lock();
            account.free = account.free.plus(amount);
        }
    }

    pub(crate) fn free(&self) -> Amount {
        let mut pool = self.pool.lock();
        self.call_in(&mut pool);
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
