//! Checking that a table has one writer at a time.
//!
//! A table has no lock of its own: its writers already hold one, such as their directory's, and a second
//! would cost another locked instruction. Instead the table remembers the address of the first lock that
//! it is shown, and refuses any other.

use std::marker::PhantomData;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Proof that the calling thread holds one particular lock during `'a`.
#[derive(Clone, Copy)]
pub(crate) struct LockProof<'a> {
    address: usize,
    _on_this_thread: PhantomData<&'a *const ()>,
}

impl<'a> LockProof<'a> {
    /// # Safety
    /// The calling thread holds `lock` during `'a`, and no other lock shares its address.
    #[inline(always)]
    pub(crate) unsafe fn new<L>(lock: &'a L) -> LockProof<'a> {
        LockProof { address: std::ptr::from_ref(lock).addr(), _on_this_thread: PhantomData }
    }
}

/// The address of the table's lock, or else `UNCLAIMED` or `EDITING`, which no lock can have as its
/// address.
pub(super) struct Writer(AtomicUsize);

const UNCLAIMED: usize = 0;
const EDITING: usize = usize::MAX;

/// The right to change a table. There is at most one at a time.
pub(super) struct Turn<'a> {
    writer: &'a Writer,
    lock: LockProof<'a>,
}

impl Writer {
    #[inline]
    pub(super) fn new() -> Writer {
        Writer(AtomicUsize::new(UNCLAIMED))
    }

    #[inline(always)]
    pub(super) fn begin<'a>(&'a self, lock: LockProof<'a>) -> Turn<'a> {
        // Only a holder of this lock can pass, and the lock orders its holders. So plain loads and stores
        // are enough.
        if self.0.load(Relaxed) != lock.address {
            self.claim(lock);
        }
        self.0.store(EDITING, Relaxed);
        Turn { writer: self, lock }
    }

    #[cold]
    fn claim(&self, lock: LockProof) {
        let claimed = self.0.compare_exchange(UNCLAIMED, lock.address, Relaxed, Relaxed);
        assert!(
            claimed.is_ok(),
            "a table is edited under a lock that is not its own, or twice at once"
        );
    }
}

impl Drop for Turn<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.writer.0.store(self.lock.address, Relaxed);
    }
}
