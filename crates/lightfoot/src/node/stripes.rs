//! The lock and the attributes of a directory that threads change side by side.
//!
//! Each name belongs to one stripe, by its hash. A change to the name locks that stripe alone, and
//! records there what it does to the directory's size, link count and times. So changes to different
//! names rarely write the same cache line, and whoever asks for the attributes adds the stripes up.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::sync::{LongMutex, LongMutexGuard, SeqCell, SeqRow};
use crate::types::{Clock, CoarseClock, Moment, Packed, Timestamp};

pub(crate) const STRIPES: usize = 64;

/// No quota is charged for stripes, which with their tables take up to 14 KiB. So only this many
/// directories have them at a time; any other keeps its one lock, which is only slower.
const MAX_STRIPED: usize = 1024;

static STRIPED: AtomicUsize = AtomicUsize::new(0);

/// One stripe's changes: what was added to the size, what was added to the link count, and the monotonic
/// [`Moment`] and the time of day of the last change. The moment is 0 if there was no change, and orders
/// the stripes even if the time of day is set back.
type Changes = [u64; 4];

/// All of a directory's stripes.
pub(crate) struct Stripes(SeqRow<4, STRIPES, LongMutex<()>>);

/// One stripe: a lock, and the changes that were made under it.
#[derive(Clone, Copy)]
pub(crate) struct Stripe<'a> {
    cell: &'a SeqCell<4, LongMutex<()>>,
    pub(super) index: usize,
}

/// Attributes, with the moment and time of day of the latest change that is added to them.
struct Sum(Packed, (u64, i64));

impl Sum {
    fn of(attributes: Packed) -> Sum {
        Sum(attributes, (0, 0))
    }

    fn add(&mut self, [size, nlink, moment, time]: Changes) {
        let Sum(attributes, latest) = self;
        attributes.set_size(attributes.size().wrapping_add(size));
        attributes.set_nlink(attributes.nlink().wrapping_add(nlink as u32));
        *latest = (moment, time as i64).max(*latest);
    }

    fn finish(self) -> Packed {
        let Sum(mut attributes, (moment, time)) = self;
        if moment != 0 {
            let time = Timestamp::from_nanos(time);
            attributes.set_modified(time);
            // Renaming the directory itself sets this time, without locking the stripes.
            attributes.set_changed(time.max(attributes.changed()));
        }
        attributes
    }
}

impl Stripes {
    /// `None` if too many directories have stripes.
    pub(super) fn new() -> Option<Box<Stripes>> {
        let more = |striped| (striped < MAX_STRIPED).then_some(striped + 1);
        STRIPED.fetch_update(Relaxed, Relaxed, more).ok()?;
        Some(Box::new(Stripes(SeqRow::new())))
    }

    #[inline]
    pub(super) fn get(&self, index: usize) -> Stripe<'_> {
        Stripe { cell: self.0.cell(index), index }
    }

    pub(super) fn lock_all(&self) -> Box<[LongMutexGuard<'_, ()>; STRIPES]> {
        Box::new(std::array::from_fn(|index| self.get(index).lock().lock()))
    }

    /// The attributes that `own` reads, with the stripes added. `None` if a writer interfered.
    pub(super) fn try_add_to(&self, own: impl FnOnce() -> Option<Packed>) -> Option<Packed> {
        self.0.try_sum(|| own().map(Sum::of), Sum::add).map(Sum::finish)
    }

    /// The same, with writers kept waiting.
    pub(super) fn add_to(&self, own: impl FnOnce() -> Packed) -> Packed {
        self.0.sum(|| Sum::of(own()), Sum::add).finish()
    }

    /// Moves the stripes' changes into the attributes that `update` changes.
    pub(super) fn fold(&self, update: impl FnOnce(&dyn Fn(&mut Packed))) {
        self.0.fold(|all| {
            update(&|attributes| {
                let mut sum = Sum::of(*attributes);
                all.iter().for_each(|&changes| sum.add(changes));
                *attributes = sum.finish();
            });
        });
    }
}

impl Drop for Stripes {
    fn drop(&mut self) {
        STRIPED.fetch_sub(1, Relaxed);
    }
}

impl<'a> Stripe<'a> {
    #[inline]
    pub(super) fn lock(self) -> &'a LongMutex<()> {
        &self.cell.aside
    }

    /// Records a change to the directory's names.
    pub(crate) fn record(self, size: i64, nlink: i32, mut now: Timestamp) {
        // The two clocks tick together, so retry until both are read within one tick. A later moment paired
        // with an earlier time of day would set the directory's time back.
        let moment = loop {
            let moment = Moment::now().max(1);
            if std::mem::replace(&mut now, CoarseClock.now()) == now {
                break moment;
            }
        };
        self.cell.update(|changes| {
            let size = changes[0].wrapping_add_signed(size);
            let nlink = changes[1].wrapping_add_signed(nlink.into());
            *changes = [size, nlink, moment, now.to_nanos() as u64];
        });
    }
}
