//! Which descriptor numbers are taken.

/// A bitmap of the open numbers: Linux's `open_fds`.
#[derive(Default)]
pub(super) struct Numbers {
    bits: Vec<u64>,
    /// Every word below this one is full, so that opening many files is not quadratic.
    first_open_word: usize,
}

impl Numbers {
    pub(super) fn take(&mut self, number: u32) {
        let word = number as usize / 64;
        if word >= self.bits.len() {
            self.bits.resize(word + 1, 0);
        }
        self.bits[word] |= 1 << (number % 64);
        while self.bits.get(self.first_open_word) == Some(&u64::MAX) {
            self.first_open_word += 1;
        }
    }

    /// Frees `number`, which must be taken.
    pub(super) fn free(&mut self, number: u32) {
        self.bits[number as usize / 64] &= !(1 << (number % 64));
        self.first_open_word = self.first_open_word.min(number as usize / 64);
    }

    pub(super) fn first_free(&self, lowest: u32) -> u32 {
        let from = lowest.max(self.first_open_word as u32 * 64);
        self.first_where(from, |word| !word).unwrap_or(from.max(self.bits.len() as u32 * 64))
    }

    pub(super) fn taken_from(&self, from: u32) -> impl Iterator<Item = u32> {
        let next = |from| self.first_where(from, |word| word);
        std::iter::successors(next(from), move |last| next(last + 1))
    }

    /// The first number from `from` up whose bit is set in `view` of its word.
    fn first_where(&self, from: u32, view: impl Fn(u64) -> u64) -> Option<u32> {
        let mut mask = u64::MAX << (from % 64);
        self.bits.iter().enumerate().skip(from as usize / 64).find_map(|(index, &word)| {
            let found = view(word) & std::mem::replace(&mut mask, u64::MAX);
            (found != 0).then(|| index as u32 * 64 + found.trailing_zeros())
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_agrees_with_a_plain_set() {
        let mut random = fastrand::Rng::with_seed(5);
        let (mut numbers, mut set) = (Numbers::default(), BTreeSet::new());
        for _ in 0..20_000 {
            let number = random.u32(..300);
            if random.u8(..10) == 0 && set.remove(&number) {
                numbers.free(number);
            } else if set.len() < 280 {
                set.insert(number);
                numbers.take(number);
            }
            let from = random.u32(..400);
            assert_eq!(Some(numbers.first_free(from)), (from..).find(|free| !set.contains(free)));
            assert!(numbers.taken_from(from).eq(set.range(from..).copied()));
        }
    }
}
