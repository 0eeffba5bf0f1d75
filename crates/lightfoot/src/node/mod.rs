//! Nodes, which are Linux's inodes: a file's attributes and its back end's state, whatever names it has.
//!
//! The attributes are under a sequence count, so reading them takes no lock. This module is also the only
//! caller of back ends ([`driver`]), and defines the lock [`order`].

mod acls;
mod body;
mod driver;
mod extension;
mod leased;
mod lock;
mod mounted;
pub(crate) mod order;
mod stripes;

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

pub(crate) use acls::KnownAcl;
use body::Body;
pub(crate) use body::LinkRef;
pub(crate) use driver::{Answer, DynBackend, FileState, Move, NodeArg, check_link_text};
pub(crate) use extension::{Extension, prune, wake_extensions};
pub(crate) use leased::{Leased, Refreshed};
pub(crate) use lock::NodeLock;
pub(crate) use mounted::{Adopted, MountedBackend, NodeUse};
pub(crate) use stripes::STRIPES;
use stripes::Stripes;

use crate::sync::{Held, Last, LongMutex, Object, SeqCell};
use crate::types::{Clock, CoarseClock, FileType, Packed, Rights};

/// Its attributes have a lease.
const LEASED: u8 = 1;
/// An `O_TMPFILE` that may still get its first name. Guarded by the lock.
const LINKABLE: u8 = 1 << 1;
/// A directory that has [`Stripes`].
const STRIPED: u8 = 1 << 2;
/// It has an [`Extension`].
const EXTENDED: u8 = 1 << 3;
/// Counts the changes to a directory's names that had to wait.
const COLLISIONS: u8 = 0xf0;
const ONE_COLLISION: u8 = 0x10;

/// A file, directory or link. With its reference count and one word of state, a tmpfs file's node takes 104
/// bytes, which exactly fill one of glibc's allocation sizes.
#[repr(C)]
pub(crate) struct Node<B: ?Sized = dyn Body> {
    attributes: SeqCell<{ Packed::WORDS }, Small>,
    body: B,
}

/// The fields that fit beside the attributes' sequence count.
struct Small {
    /// Taken by changes to the node's data, attributes or, for a directory, names.
    lock: LongMutex<()>,
    file_type: FileType,
    flags: AtomicU8,
}

impl Object for Node {
    fn last_user_gone(&self, last: &mut Last) {
        self.body.release(last, self, None);
    }
}

impl Node {
    #[inline(always)]
    fn small(&self) -> &Small {
        &self.attributes.aside
    }

    #[inline(always)]
    fn has(&self, flag: u8) -> bool {
        self.small().flags.load(Acquire) & flag != 0
    }

    #[inline]
    pub(crate) fn file_type(&self) -> FileType {
        self.small().file_type
    }

    /// Tells apart the nodes that are alive.
    #[inline]
    pub(crate) fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    pub(crate) fn is_linkable(&self) -> bool {
        self.has(LINKABLE)
    }

    pub(crate) fn set_linkable(&self, is_linkable: bool) {
        match is_linkable {
            true => self.small().flags.fetch_or(LINKABLE, Relaxed),
            false => self.small().flags.fetch_and(!LINKABLE, Relaxed),
        };
    }

    #[inline(always)]
    fn stripes(&self) -> Option<&Stripes> {
        if self.has(STRIPED) { self.body.stripes()?.get() } else { None }
    }

    /// The attributes as last known. Waits for a writer if one interferes.
    #[inline(always)]
    pub(crate) fn attributes(&self) -> Packed {
        if self.has(STRIPED) { self.striped_attributes() } else { Packed(self.attributes.read()) }
    }

    #[cold]
    #[inline(never)]
    fn striped_attributes(&self) -> Packed {
        let stripes = self.stripes().expect("it is striped");
        let seen = stripes.try_add_to(|| self.try_own_attributes());
        seen.unwrap_or_else(|| stripes.add_to(|| Packed(self.attributes.read())))
    }

    /// The same, as far as a permission check needs them.
    #[inline(always)]
    pub(crate) fn rights(&self) -> Rights {
        Packed(self.attributes.read())
    }

    /// The attributes as last known. `None` if a writer interfered, or if this is a striped directory and
    /// `adds_up` is false, which says not to add up its stripes.
    #[inline(always)]
    pub(crate) fn try_attributes(&self, adds_up: bool) -> Option<Packed> {
        if self.has(STRIPED) {
            return self.stripes().filter(|_| adds_up)?.try_add_to(|| self.try_own_attributes());
        }
        self.try_own_attributes()
    }

    #[inline(always)]
    fn try_own_attributes(&self) -> Option<Packed> {
        self.attributes.try_read().map(Packed)
    }

    /// The same, as far as a permission check needs them.
    #[inline(always)]
    pub(crate) fn try_rights(&self) -> Option<Rights> {
        self.attributes.try_read().map(Packed)
    }

    /// One word of the attributes as last known. It lacks what a directory's stripes add.
    #[inline]
    pub(crate) fn word(&self, index: usize) -> u64 {
        self.attributes.word(index)
    }

    /// The type, mode and flags as last known.
    #[inline(always)]
    pub(crate) fn summary(&self) -> Packed<1> {
        Packed([self.word(Packed::SUMMARY)])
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

    /// As [`Node::update`], for a change whose time came from the system's clock. Not every change holds
    /// the node's lock, so one with a later time may have been applied first. The clock is then read again,
    /// so that the change time does not go backwards.
    #[inline(always)]
    pub(crate) fn update_in_order(&self, change: impl FnOnce(&mut Packed)) {
        self.update(
            #[inline(always)]
            |attributes| {
                let before = *attributes;
                change(attributes);
                if attributes.changed_before(&before) {
                    std::hint::cold_path();
                    attributes.set_changed(CoarseClock.now());
                }
            },
        );
    }

    #[inline]
    pub(crate) fn is_resident(&self) -> bool {
        !self.has(LEASED)
    }

    /// The state of the attributes' lease, unless the back end is resident.
    #[inline]
    pub(crate) fn leased(&self) -> Option<&Leased> {
        if self.has(LEASED) { self.body.leased() } else { None }
    }

    /// The back end's state, if it is an `N`.
    pub(crate) fn state<N: 'static>(this: Held<'_, Node>) -> Option<&N> {
        this.get().body.state(this).downcast_ref()
    }

    pub(crate) fn link(&self) -> Option<LinkRef<'_>> {
        self.body.link()
    }
}
