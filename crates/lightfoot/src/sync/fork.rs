//! Keeping the library usable in the child of `fork(2)`.
//!
//! Handlers are registered with `pthread_atfork` when the program is loaded. Before a fork they wait
//! until no other thread is in a [critical section](super::critical), so the child inherits no held
//! lock. In the child they free the other threads' records, so that no read section stays open.
//!
//! A thread may be blocked in a back end for any time, so the wait for long sections is bounded. If it
//! runs out, the child may inherit long locks that nobody will release. It then refuses to use anything
//! older than the fork that has such locks: see [`Creator`].

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// How many forks lie between the first process and this one. Like `INTACT_SINCE`, it changes only while
/// the process has one thread.
static GENERATION: AtomicU32 = AtomicU32::new(0);
/// Long locks that were made before this generation may be held by a thread that no longer exists.
static INTACT_SINCE: AtomicU32 = AtomicU32::new(0);

/// Whether something can be used in the child of a fork.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Inheritance {
    /// It can, because it is only ever locked inside short sections, which a fork always waits for.
    Always,
    /// It can, unless the fork gave up waiting for a long section.
    IfIdle,
    /// It cannot, because it has a thread, a connection or a file that the parent goes on using.
    Never,
}

/// Records the process that made something, to tell later whether the present process may use it.
#[derive(Clone, Copy)]
pub(crate) struct Creator {
    generation: u32,
    inheritance: Inheritance,
}

impl Creator {
    /// For something that the calling process has made.
    pub(crate) fn here(inheritance: Inheritance) -> Creator {
        Creator { generation: GENERATION.load(Relaxed), inheritance }
    }

    /// For something that an ancestor made, and keeps for itself.
    pub(crate) fn ancestor() -> Creator {
        let generation = GENERATION.load(Relaxed).wrapping_sub(1);
        Creator { generation, inheritance: Inheritance::Never }
    }

    /// For something that the calling process makes on top of this, and that has long locks of its own.
    pub(crate) fn for_layer_above(self) -> Creator {
        let is_private = self.inheritance == Inheritance::Never;
        Creator::here(if is_private { Inheritance::Never } else { Inheritance::IfIdle })
    }

    /// The reason why this process must not use the object, or `None` if it may. An object that is refused
    /// must not be dropped either, since its destructor could lock or write.
    #[inline(always)]
    pub(crate) fn refusal(&self) -> Option<&'static str> {
        if self.generation == GENERATION.load(Relaxed) {
            return None;
        }
        std::hint::cold_path();
        match self.inheritance {
            Inheritance::Always => None,
            Inheritance::IfIdle if self.generation >= INTACT_SINCE.load(Relaxed) => None,
            Inheritance::IfIdle => Some(
                "the filesystem was inherited through a fork that came while another thread was \
                 blocked in a back end; make a new one in this process",
            ),
            Inheritance::Never => Some(
                "the filesystem was inherited through a fork, and belongs to the parent; make a new \
                 one in this process",
            ),
        }
    }
}

#[cfg(all(unix, not(miri)))]
mod handlers {
    use std::cell::Cell;
    use std::mem::ManuallyDrop;
    use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
    use std::sync::atomic::{AtomicBool, fence};
    use std::time::{Duration, Instant};

    #[cfg(target_os = "linux")]
    use rustix::thread::{MembarrierCommand, membarrier};

    use super::{GENERATION, INTACT_SINCE};
    use crate::sync::critical::{Critical, FORKING, LONG, Length, SHORT};
    use crate::sync::primitive::pause;
    use crate::sync::threads::{self, ThreadRecord};
    use crate::sync::wait;

    /// How long a fork waits for the threads that are in back ends.
    const PATIENCE: Duration = Duration::from_millis(250);

    /// Whether the fork that is under way has given up waiting for a long section.
    static GAVE_UP: AtomicBool = AtomicBool::new(false);

    thread_local! {
        /// The forking thread's own section, which lets it take locks while the others wait.
        static SECTION: Cell<Option<ManuallyDrop<Critical>>> = const { Cell::new(None) };
    }

    /// Registering at the library's first use would be too late for a fork that had already begun.
    #[used]
    #[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
    #[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
    static AT_LOAD: extern "C" fn() = register;

    extern "C" fn register() {
        // An allocator such as jemalloc registers handlers of its own at its first use. They must come
        // before ours, so that it is locked only after the other threads have left their sections.
        drop(std::hint::black_box(Box::new(0u8)));
        // SAFETY: the handlers take no arguments and do not unwind. Each of the last two runs on the
        // thread that ran the first, and the last in a child that has no other thread.
        unsafe { libc::pthread_atfork(Some(before), Some(after), Some(in_child)) };
    }

    fn other_threads() -> impl Iterator<Item = &'static ThreadRecord> {
        let is_own = |record| ThreadRecord::own().is_some_and(|own| std::ptr::eq(own, record));
        threads::all().filter(move |&record| record.is_taken() && !is_own(record))
    }

    extern "C" fn before() {
        // If two threads fork at once, the second waits as it enters.
        let section = loop {
            let section = Critical::enter(Length::Short);
            if FORKING.compare_exchange(0, SHORT | LONG, SeqCst, Relaxed).is_ok() {
                break section;
            }
            pause();
        };
        SECTION.set(Some(ManuallyDrop::new(section)));
        // First wait for all sections, and if that times out, for the short ones alone. A thread in a short
        // section may itself be waiting for a thread that the second step has stopped. Going round again
        // lets the stopped thread go on.
        while !wait_for_sections(SHORT | LONG) && !wait_for_sections(SHORT) {}
        let is_in_long_section = |record: &ThreadRecord| record.uses.load(Relaxed) & LONG != 0;
        let gave_up = FORKING.load(Relaxed) == SHORT && other_threads().any(is_in_long_section);
        GAVE_UP.store(gave_up, Relaxed);
    }

    /// Stops each other thread once its count has none of `bits`. False if one has not stopped in time.
    fn wait_for_sections(bits: u64) -> bool {
        FORKING.store(bits, SeqCst);
        fence(SeqCst);
        // Registering is quick while the process has one thread, and takes about 10 ms afterwards.
        #[cfg(target_os = "linux")]
        let _ = membarrier(MembarrierCommand::RegisterPrivateExpedited);
        if other_threads().next().is_none() {
            return true;
        }
        barrier_on_all_threads();
        let deadline = Instant::now() + PATIENCE;
        other_threads().all(|record| {
            while record.uses.load(Acquire) & bits != 0 {
                if Instant::now() > deadline {
                    return false;
                }
                pause();
            }
            true
        })
    }

    /// Makes every thread's earlier stores visible, as if each had run a fence.
    fn barrier_on_all_threads() {
        #[cfg(target_os = "linux")]
        if membarrier(MembarrierCommand::PrivateExpedited).is_ok() {
            return;
        }
        // Without `membarrier`, wait for store buffers to drain, which takes microseconds at most.
        std::thread::sleep(Duration::from_millis(1));
    }

    extern "C" fn after() {
        FORKING.store(0, Release);
        drop(SECTION.take().map(ManuallyDrop::into_inner));
    }

    unsafe extern "C" fn in_child() {
        let generation = GENERATION.fetch_add(1, Relaxed) + 1;
        if GAVE_UP.load(Relaxed) {
            INTACT_SINCE.store(generation, Relaxed);
        }
        for record in other_threads() {
            // SAFETY: the child has no thread but this one.
            unsafe { record.vacate() };
        }
        wait::forget_waiters();
        after();
    }
}
