//! The per-thread cells that contended [counts](super::count) spread to. There is one grid for the process.
//! A thread uses one row, and a count that is spread owns one column.
//!
//! A row is contiguous, so a thread's cells share cache lines only with each other. The grid is static, so
//! a count needs no pointer and its cells no reclamation; untouched pages cost nothing.

use super::Mutex;
use super::primitive::{AtomicU64, global};
use super::threads::thread_index;

const ROWS: usize = if cfg!(loom) { 2 } else { 64 };
/// A count that finds every column taken stays exact, which is only slower.
pub(super) const COLUMNS: usize = if cfg!(loom) { 1 } else { 1 << 14 };
/// The distance between rows. Without the padding, a column's cells would all fall in one cache set.
const STRIDE: usize = if cfg!(loom) { COLUMNS } else { COLUMNS + 16 };

global!(GRID: [AtomicU64; ROWS * STRIDE] = AtomicU64::new(0));
global!(POOL: Mutex<Columns> = Mutex::new(Columns { returned: Vec::new(), never_used: 0 }));

/// The free columns. Its lock also serialises spreading and folding.
pub(super) struct Columns {
    returned: Vec<usize>,
    never_used: usize,
}

impl Columns {
    pub(super) fn take(&mut self) -> Option<usize> {
        self.returned.pop().or_else(|| {
            (self.never_used < COLUMNS).then(|| {
                self.never_used += 1;
                self.never_used - 1
            })
        })
    }

    pub(super) fn give_back(&mut self, column: usize) {
        self.returned.push(column);
    }
}

pub(super) fn pool() -> &'static Mutex<Columns> {
    &POOL
}

#[inline]
pub(super) fn own_cell(column: usize) -> &'static AtomicU64 {
    &GRID[thread_index() % ROWS * STRIDE + column % COLUMNS]
}

pub(super) fn cells(column: usize) -> impl Iterator<Item = &'static AtomicU64> {
    (0..ROWS).map(move |row| &GRID[row * STRIDE + column])
}
