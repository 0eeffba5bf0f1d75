//! The seeds that make a filesystem the same on every run.

use super::{TickingClock, Timestamp};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Seeds {
    /// It decides inode numbers, and the times unless there is a clock.
    pub(crate) numbers: Option<u64>,
    /// It decides the order of listings, which are shuffled if it is set.
    pub(crate) listings: Option<u64>,
}

impl Seeds {
    /// These, and `inherited` where there is none.
    pub(crate) fn or(self, inherited: Seeds) -> Seeds {
        Seeds {
            numbers: self.numbers.or(inherited.numbers),
            listings: self.listings.or(inherited.listings),
        }
    }

    /// A clock that starts at the beginning of 2020.
    pub(crate) fn clock() -> TickingClock {
        TickingClock::starting_at(Timestamp::new(1_577_836_800, 0))
    }
}

/// SplitMix64's step: a bijection that makes near numbers look unrelated.
pub(crate) fn scramble(number: u64) -> u64 {
    let stir =
        |number: u64, shift: u32, factor: u64| (number ^ number >> shift).wrapping_mul(factor);
    let number = number.wrapping_add(0x9e37_79b9_7f4a_7c15);
    stir(stir(stir(number, 30, 0xbf58_476d_1ce4_e5b9), 27, 0x94d0_49bb_1331_11eb), 31, 1)
}
