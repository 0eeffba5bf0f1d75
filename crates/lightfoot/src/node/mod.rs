//! Nodes: a file's attributes and its back end's state, whatever names it has.

mod body;
mod driver;
mod leased;
pub(crate) mod order;
mod store;

use parking_lot::{Mutex, MutexGuard};

use body::Body;
pub(crate) use body::LinkRef;
pub(crate) use driver::{Answer, Driver, FileState, Move, Subject};
pub(crate) use leased::{Leased, Refreshed};
use order::{Rank, Ranked};
pub(crate) use store::{Adopted, NodeUse, Store};

use crate::sync::{Exclusive, Last, Object, SeqCell};
use crate::types::{FileType, Packed};

/// It is kept to 104 bytes before its body, so that an empty tmpfs file fits in 256.
pub(crate) struct Node<B: ?Sized = dyn Body> {
    attributes: SeqCell<{ Packed::WORDS }>,
    /// Taken by changes to the node's data, attributes or, for a directory, names.
    lock: Mutex<()>,
    file_type: FileType,
    is_leased: bool,
    /// An `O_TMPFILE` that may still get its first name. Guarded by `lock`.
    pub(crate) is_linkable: std::sync::atomic::AtomicBool,
    body: B,
}

impl Object for Node {
    fn last_user_gone(&self, last: &mut Last) {
        self.body.release(last, self);
    }
}

/// A node's lock, held.
pub(crate) struct NodeLock<'a> {
    _guard: Ranked<MutexGuard<'a, ()>>,
}

impl Exclusive for NodeLock<'_> {}

impl Node {
    #[inline]
    pub(crate) fn file_type(&self) -> FileType {
        self.file_type
    }

    /// The attributes as last known. Waits for a writer if one interferes.
    #[inline(always)]
    pub(crate) fn attributes(&self) -> Packed {
        Packed(self.attributes.read())
    }

    /// The attributes as last known, or `None` if a writer interfered.
    #[inline(always)]
    pub(crate) fn try_attributes(&self) -> Option<Packed> {
        self.attributes.try_read().map(Packed)
    }

    /// One word of the attributes as last known.
    #[inline]
    pub(crate) fn word(&self, index: usize) -> u64 {
        self.attributes.word(index)
    }

    /// Changes the attributes in one step.
    #[inline(always)]
    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut Packed) -> R) -> R {
        self.attributes.update(
            #[inline(always)]
            |words| {
                let mut packed = Packed(*words);
                let result = change(&mut packed);
                *words = packed.0;
                result
            },
        )
    }

    /// The state of the attributes' lease, unless the back end is resident.
    #[inline]
    pub(crate) fn leased(&self) -> Option<&Leased> {
        if self.is_leased { self.body.leased() } else { None }
    }

    pub(crate) fn link(&self) -> Option<LinkRef<'_>> {
        self.body.link()
    }

    #[inline]
    pub(crate) fn lock(&self) -> NodeLock<'_> {
        let rank = if self.file_type.is_dir() { Rank::Directory } else { Rank::File };
        NodeLock {
            _guard: order::lock(rank, || {
                self.lock.try_lock().unwrap_or_else(|| self.lock_contended())
            }),
        }
    }

    /// Handing a directory over moves a dozen cache lines, which takes longer than a change. So a
    /// waiter first keeps away for some microseconds, and the holder gets through a run of them.
    #[cold]
    fn lock_contended(&self) -> MutexGuard<'_, ()> {
        for spins in [256, 512, 512] {
            (0..spins).for_each(|_| std::hint::spin_loop());
            if let Some(guard) = self.lock.try_lock() {
                return guard;
            }
        }
        self.lock.lock()
    }
}
