//! A map keyed by page number: an array for the run that starts at page 0, and a tree for the rest.
//!
//! Most files are only that run. An entry moves from the array to the tree when a hole is made
//! before it. It never moves back, so no pattern of changes can make it move twice.

use std::collections::BTreeMap;
use std::hint::cold_path;
use std::ops::Range;

pub(super) struct PageMap<T> {
    dense: Vec<T>,
    /// No key is an index of `dense`.
    sparse: BTreeMap<u64, T>,
}

impl<T> Default for PageMap<T> {
    fn default() -> PageMap<T> {
        PageMap { dense: Vec::new(), sparse: BTreeMap::new() }
    }
}

impl<T> PageMap<T> {
    #[inline(always)]
    pub(super) fn len(&self) -> u64 {
        (self.dense.len() + self.sparse.len()) as u64
    }

    #[inline(always)]
    fn dense_end(&self) -> u64 {
        self.dense.len() as u64
    }

    #[inline(always)]
    pub(super) fn get(&self, number: u64) -> Option<&T> {
        if number < self.dense_end() {
            self.dense.get(number as usize)
        } else if self.sparse.is_empty() {
            None
        } else {
            self.sparse.get(&number)
        }
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, number: u64) -> Option<&mut T> {
        if number < self.dense_end() {
            self.dense.get_mut(number as usize)
        } else {
            self.sparse.get_mut(&number)
        }
    }

    /// Adds an entry, or replaces one.
    #[inline(always)]
    pub(super) fn set(&mut self, number: u64, value: T) {
        if number == self.dense_end()
            && self.sparse.is_empty()
            && self.dense.len() < self.dense.capacity()
        {
            self.dense.push(value);
        } else {
            cold_path();
            self.set_anywhere(number, value);
        }
    }

    #[inline(never)]
    fn set_anywhere(&mut self, number: u64, value: T) {
        if let Some(old) = self.get_mut(number) {
            *old = value;
        } else if number == self.dense_end() {
            if self.dense.len() == self.dense.capacity() {
                // An entry is so much smaller than its page that the array can grow in few steps.
                self.dense.reserve_exact((3 * self.dense.len()).max(4));
            }
            self.dense.push(value);
        } else {
            self.sparse.insert(number, value);
        }
    }

    /// The part of `numbers` that is in the array.
    fn dense_part(&self, numbers: &Range<u64>) -> Range<usize> {
        numbers.start.min(self.dense_end()) as usize..numbers.end.min(self.dense_end()) as usize
    }

    /// The entries among `numbers`, in order.
    pub(super) fn range(&self, numbers: Range<u64>) -> impl Iterator<Item = (u64, &T)> {
        let dense = (numbers.start..).zip(&self.dense[self.dense_part(&numbers)]);
        dense.chain(self.sparse.range(numbers).map(|(&number, value)| (number, value)))
    }

    /// Removes the entries in `numbers`, and passes each to `take`.
    pub(super) fn remove(&mut self, numbers: Range<u64>, mut take: impl FnMut(T)) {
        let part = self.dense_part(&numbers);
        if !part.is_empty() {
            self.sparse.extend((part.end as u64..).zip(self.dense.drain(part.end..)));
            for value in self.dense.drain(part.start..) {
                take(value);
            }
            if self.dense.len() * 8 < self.dense.capacity() {
                self.dense.shrink_to(self.dense.len() * 2);
            }
        }
        self.sparse.extract_if(numbers, |_, _| true).for_each(|(_, value)| take(value));
        if self.sparse.is_empty() {
            // An emptied `BTreeMap` keeps one allocation, which the quota would not cover.
            self.sparse = BTreeMap::new();
        }
    }
}
