//! A tmpfs's limits, and its inode numbers.
//!
//! Threads draw on reserves of their own, so that they do not contend. The limits are still exact:
//! a request is refused only after every reserve has been called in. A tmpfs that is hardly used
//! has no reserves, so that making and dropping one is cheap.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;

use crate::sync::{Brief, Padded, thread_index};
use crate::types::Errno;

const RESERVES: usize = 16;
/// What a reserve takes beyond its need, if the pool is far from empty.
const REFILL: Amount = Amount { bytes: 4 << 20, inodes: 1024 };
/// Reserves are made after this many draws on the pool.
const FEW_DRAWS: u32 = 64;
const INO_BATCH: u64 = 1024;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Amount {
    pub(super) bytes: u64,
    pub(super) inodes: u64,
}

impl Amount {
    #[inline]
    pub(super) const fn bytes(bytes: u64) -> Amount {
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
}

type Reserves = [Padded<Brief<Account>>; RESERVES];

pub(super) struct Quota {
    /// Locked before any reserve, and while they are made.
    pool: Brief<Account>,
    reserves: OnceBox<Reserves>,
    draws: AtomicU32,
}

#[inline]
fn own(reserves: &Reserves) -> &Brief<Account> {
    &reserves[thread_index() % RESERVES]
}

impl Quota {
    pub(super) fn new(free: Amount, first_ino: u64) -> Quota {
        let pool = Brief::new(Account { free, inos: first_ino..u64::MAX });
        Quota { pool, reserves: OnceBox::new(), draws: AtomicU32::new(0) }
    }

    /// For a quota that has not been drawn on.
    pub(super) fn set_free(&mut self, free: Amount) {
        self.pool.get_mut().free = free;
    }

    #[inline]
    pub(super) fn charge(&self, amount: Amount) -> Result<(), Errno> {
        self.draw(amount, false).map(drop)
    }

    /// Charges for a new node, and returns its number.
    #[inline]
    pub(super) fn charge_node(&self, amount: Amount) -> Result<u64, Errno> {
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
    pub(super) fn refund(&self, amount: Amount) {
        if amount != Amount::default() {
            let mut account = self.reserves.get().map_or(&self.pool, own).lock();
            account.free = account.free.plus(amount);
        }
    }

    pub(super) fn free(&self) -> Amount {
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
