//! Telling those who cache on top of a filesystem that it has changed.

use std::cell::Cell;
use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use crate::backend::{LazyToken, Lease};
use crate::sync::{Critical, Length, Mutex};

/// What a change through lightfoot, or an invalidation, has made untrue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// What a name leads to.
    #[non_exhaustive]
    Name {
        /// The filesystem's [number](crate::Metadata::dev).
        dev: u64,
        /// The directory's inode number.
        dir: u64,
        /// The name in it.
        name: Vec<u8>,
    },
    /// A file's attributes or data, or a directory's attributes or listing.
    #[non_exhaustive]
    File {
        /// The filesystem's [number](crate::Metadata::dev).
        dev: u64,
        /// The inode number.
        ino: u64,
    },
    /// Anything may have changed.
    Everything,
}

type Listener = dyn Fn(&Event) + Send + Sync;

/// A listener for [`Event`]s, which hears them until it is dropped.
///
/// It is called on the thread that made the change, before that call returns, and with none of that
/// filesystem's locks held. For another process's change, it is called on the thread that watches the
/// source or catches up with it.
#[must_use = "it hears nothing once it is dropped"]
pub struct Subscription(Arc<Listener>);

impl Subscription {
    /// It hears nothing until it is given to a [filesystem](crate::Filesystem::subscribe) or a
    /// [task](crate::Task::subscribe_to_mounts).
    pub fn new(listener: impl Fn(&Event) + Send + Sync + 'static) -> Subscription {
        Subscription(Arc::new(listener))
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").finish_non_exhaustive()
    }
}

/// The listeners to one source of events, and the lease that its next event ends.
#[derive(Default)]
pub(crate) struct Observers {
    /// Whether there has ever been an observer. It is never cleared, and until it is set a change only
    /// reads this flag.
    are_any: AtomicBool,
    all: Mutex<Option<Box<All>>>,
}

#[derive(Default)]
struct All {
    current: LazyToken,
    listeners: Vec<Weak<Listener>>,
}

impl Observers {
    fn join<T>(&self, join: impl FnOnce(&mut All) -> T) -> T {
        let mut all = self.all.lock();
        if all.is_none() {
            self.are_any.store(true, SeqCst);
        }
        join(all.get_or_insert_default())
    }

    /// A lease that holds until the next event.
    pub(crate) fn lease(&self) -> Lease {
        self.join(|all| all.current.lease().clone())
    }

    pub(crate) fn subscribe(&self, subscription: &Subscription) {
        let new = Arc::downgrade(&subscription.0);
        self.join(|all| {
            all.listeners.retain(|known| known.strong_count() > 0 && !known.ptr_eq(&new));
            all.listeners.push(new);
        });
    }

    #[inline]
    pub(crate) fn notice(&self) -> Notice<'_> {
        Notice { observers: self, gathered: Cell::new(None) }
    }

    #[inline(always)]
    pub(super) fn are_any(&self) -> bool {
        self.are_any.load(SeqCst)
    }

    /// Announces one event at once, for a caller that holds no lock.
    #[inline(always)]
    pub(super) fn tell(&self, event: impl FnOnce() -> Event) {
        if self.are_any.load(SeqCst) {
            self.announce(&[event()], None);
        }
    }

    #[cold]
    fn announce(&self, events: &[Event], section: Option<Critical>) {
        let listeners: Vec<_> = self.join(|all| {
            // Revoke under the lock, so that a concurrent change which finds no token cannot return before
            // the token is revoked.
            all.current.revoke();
            all.listeners.iter().filter_map(Weak::upgrade).collect()
        });
        drop(section);
        let Some(mut later) = POSTPONED.try_with(Cell::take).ok().flatten() else {
            return listeners.iter().for_each(|listener| events.iter().for_each(&**listener));
        };
        for listener in listeners {
            later.extend(events.iter().map(|event| (Arc::clone(&listener), event.clone())));
        }
        POSTPONED.set(Some(later));
    }
}

type Calls = Vec<(Arc<Listener>, Event)>;

thread_local!(static POSTPONED: Cell<Option<Calls>> = const { Cell::new(None) });

/// Runs `work`, and puts off calling the listeners to its events until it has returned. This is for `work`
/// that holds a lock of its own, which a listener might need.
#[cfg(target_os = "linux")]
pub(crate) fn announce_after(work: impl FnOnce()) {
    use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
    let outer = POSTPONED.replace(Some(Vec::new()));
    let result = catch_unwind(AssertUnwindSafe(work));
    let mut told_everything = Vec::new();
    for (listener, event) in POSTPONED.replace(outer).unwrap_or_default() {
        // It may cost a listener a pass over all that it has cached, and once covers the whole batch.
        if event == Event::Everything {
            if told_everything.iter().any(|told| Arc::ptr_eq(told, &listener)) {
                continue;
            }
            told_everything.push(Arc::clone(&listener));
        }
        // One listener's panic must not cost the other events, or a watcher its thread.
        let _ = catch_unwind(AssertUnwindSafe(|| listener(&event)));
    }
    result.unwrap_or_else(|panic| resume_unwind(panic));
}

/// Gathers a call's events, and announces them at its end, when all that it did can be seen.
pub(crate) struct Notice<'a> {
    observers: &'a Observers,
    /// It is boxed because every call has a notice, and few have events.
    gathered: Cell<Option<Box<Gathered>>>,
}

struct Gathered {
    events: Vec<Event>,
    /// A fork waits for this, so that the child never has a change together with a lease that it ends.
    section: Critical,
}

impl Notice<'_> {
    #[inline(always)]
    pub(crate) fn add(&self, event: impl FnOnce() -> Event) {
        if self.observers.are_any.load(SeqCst) {
            self.push(event());
        }
    }

    #[cold]
    fn push(&self, event: Event) {
        let begin =
            || Box::new(Gathered { events: Vec::new(), section: Critical::enter(Length::Long) });
        let mut gathered = self.gathered.take().unwrap_or_else(begin);
        gathered.events.push(event);
        self.gathered.set(Some(gathered));
    }

    #[cold]
    fn announce(&self) {
        if let Some(gathered) = self.gathered.take() {
            self.observers.announce(&gathered.events, Some(gathered.section));
        }
    }
}

impl Drop for Notice<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.gathered.get_mut().is_some() {
            self.announce();
        }
    }
}
