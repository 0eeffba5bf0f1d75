//! Looking upwards from an entry: its ancestors and their names.

use smallvec::SmallVec;

use super::stored_name::StoredName;
use super::table_lock::TableLock;
use super::{Entry, NameBuffer, Superblock};
use crate::sync::{Critical, Guard, Ref, Shared, pin};

impl Entry {
    /// The parent and name that the entry had at one moment, and a number that changes when the entry is
    /// renamed. `None` if a writer interfered, or for a filesystem's root.
    #[inline]
    pub(crate) fn link<'g>(
        &self,
        guard: &'g Guard,
    ) -> Option<(Ref<'g, Entry>, StoredName<'g>, u64)> {
        // A rename writes the name, the parent and the stripe, and they are read in reverse.
        let (stripe, parent) = (self.stripe(), self.parent(guard)?);
        let seq = &parent.get().children().shard(stripe).seq;
        let ticket = seq.begin();
        let name = self.name(guard);
        let is_steady = self.stripe() == stripe && self.parent.is(parent) && seq.validate(ticket);
        let version = std::ptr::from_ref(seq).addr() as u64 ^ u64::from(ticket.value()) << 32;
        is_steady.then_some((parent, name, version))
    }

    /// Whether `ancestor` is this entry or above it. Certain only of a directory, under the rename lock.
    pub(crate) fn is_within(&self, ancestor: &Entry) -> bool {
        self.ancestors(&pin()).any(|entry| std::ptr::eq(entry, ancestor))
    }

    /// This entry, then each above it.
    pub(super) fn ancestors<'g>(&'g self, guard: &'g Guard) -> impl Iterator<Item = &'g Entry> {
        std::iter::successors(Some(self), |entry| Some(entry.parent(guard)?.get()))
    }
}

impl Superblock {
    /// As [`Entry::link`], waiting for writers. `None` only for the root.
    pub(crate) fn link_locked(&self, entry: &Shared<Entry>) -> Option<(Shared<Entry>, NameBuffer)> {
        if self.check_creator().is_err() {
            // The filesystem was inherited through a fork. Nothing changes it in this process, and its
            // locks may be held for ever.
            let guard = pin();
            return Some((entry.parent(&guard)?.try_share()?, entry.name(&guard).to_buffer()));
        }
        let _section = Critical::enter(self.call_length);
        let _renames = self.lock_renames();
        // A tmpfs moves files without that lock, so the parent may change until it is locked itself.
        loop {
            let Some(parent) = entry.parent(&pin())?.try_share() else { continue };
            let lock = parent.node().lock();
            let table = TableLock::of(self, parent.peek(), &lock);
            let name = entry.parent.is(parent.peek()).then(|| entry.name(&pin()).to_buffer());
            drop(table);
            drop(lock);
            if let Some(name) = name {
                return Some((parent, name));
            }
        }
    }

    /// The names from `top`, or else the root, down to `entry`, each after a slash. `None` if
    /// `entry` is not below `top`. Each step is atomic, but not the whole.
    pub(crate) fn path_between(
        &self,
        top: Option<&Shared<Entry>>,
        entry: &Shared<Entry>,
    ) -> Option<Vec<u8>> {
        // Built back to front, and turned round at the end.
        let (mut path, mut at) = (Vec::new(), entry.clone());
        while top.is_none_or(|top| top.peek() != at.peek()) {
            match top {
                _ if !at.parent.is_empty() => {}
                None => break,
                Some(_) => return None,
            }
            let seen = at
                .link(&pin())
                .and_then(|(parent, name, _)| Some((parent.try_share()?, name.to_buffer())));
            let (parent, name) = seen.or_else(|| self.link_locked(&at))?;
            path.extend(name.iter().rev().chain(b"/"));
            at = parent;
        }
        path.reverse();
        Some(path)
    }
}

/// The names from the root to `entry`, joined by `/`, or `None` if one of them is gone. The
/// caller has locked the paths.
pub(super) fn from_root(entry: Ref<'_, Entry>) -> Option<SmallVec<[u8; 256]>> {
    let guard = pin();
    // Built back to front, and turned round at the end.
    let mut path = SmallVec::new();
    let mut entry = entry.get();
    while let Some(parent) = entry.parent(&guard) {
        if entry.is_detached() {
            return None;
        }
        if !path.is_empty() {
            path.push(b'/');
        }
        let start = path.len();
        path.extend_from_slice(&entry.name(&guard));
        path[start..].reverse();
        entry = parent.get();
    }
    path.reverse();
    Some(path)
}
