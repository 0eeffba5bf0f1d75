//! The ACLs that the core knows, in a table that a walk reads with no lock.
//!
//! The table is for the whole process and is keyed by a node's address, so a node has no room for an ACL.
//! It has one bit for each kind in its attributes, which says that it *may* have one.
//!
//! | the bit | the table | meaning |
//! |---|---|---|
//! | clear | nothing | there is no ACL |
//! | set | the ACL | that is the ACL |
//! | set | nothing | the back end has to be asked. This state does not last on a resident node |
//!
//! What is known of a cached node lasts as long as its attributes do: see [`Leased`](super::Leased).

use once_cell::race::OnceBox;

use super::Node;
use crate::sync::{Anchor, Guard, Keys, Mutex, Object, Padded, Ref, Table, pin};
use crate::types::{Acl, AclKind};

const SHARDS: usize = 16;

struct Shard {
    table: Table<Kept>,
    writer: Mutex<()>,
}

struct Kept {
    key: usize,
    acl: Acl,
}

impl Object for Kept {}

/// Empty until there is a first ACL.
static ALL: OnceBox<[Padded<Shard>; SHARDS]> = OnceBox::new();

/// What the core knows of one of a node's ACLs.
pub(crate) enum KnownAcl<'g> {
    Absent,
    Present(&'g Acl),
    Unknown,
}

fn hash(key: usize) -> u64 {
    Keys::of_process().hash_address(key)
}

fn shard_of(all: &[Padded<Shard>; SHARDS], key: usize) -> &Shard {
    &all[key / size_of::<Node<()>>() % SHARDS]
}

fn find(key: usize, guard: &Guard) -> Option<Ref<'_, Kept>> {
    shard_of(ALL.get()?, key).table.find(hash(key), guard, |kept| kept.key == key)
}

fn store(key: usize, acl: Option<&Acl>) {
    if acl.is_none() && (ALL.get().is_none() || find(key, &pin()).is_none()) {
        return;
    }
    let new_shard = |_| Padded(Shard { table: Table::new(), writer: Mutex::new(()) });
    let shard = shard_of(ALL.get_or_init(|| Box::new(std::array::from_fn(new_shard))), key);
    let (writer, guard) = (shard.writer.lock(), pin());
    let mut table = shard.table.edit(writer.proof(), |kept| hash(kept.key));
    match (find(key, &guard), acl.map(|acl| Anchor::new(Kept { key, acl: acl.clone() }))) {
        (Some(old), Some(new)) => drop(table.replace(hash(key), old, new)),
        (Some(old), None) => drop(table.remove(hash(key), old)),
        (None, Some(new)) => table.insert(hash(key), new),
        (None, None) => {}
    }
}

impl Node {
    fn acl_key(&self, kind: AclKind) -> usize {
        self.address() + kind as usize
    }

    /// For a cached node, the answer holds only while the lease of its attributes does.
    pub(crate) fn acl<'g>(&self, kind: AclKind, guard: &'g Guard) -> KnownAcl<'g> {
        // The table comes first, since an ACL leaves it only after the bit is cleared.
        match (find(self.acl_key(kind), guard), self.summary().may_have_acl(kind)) {
            (_, false) => KnownAcl::Absent,
            (Some(kept), true) => KnownAcl::Present(&kept.get().acl),
            (None, true) => KnownAcl::Unknown,
        }
    }

    /// Records the ACL, or that there is none. `is_settled` says that it cannot change unless the change
    /// time does. The caller excludes other changes to this node's ACLs.
    pub(crate) fn keep_acl(&self, kind: AclKind, acl: Option<&Acl>, is_settled: bool) {
        let mark = || self.update(|attributes| attributes.set_acl(kind, acl.is_some(), is_settled));
        if acl.is_some() {
            store(self.acl_key(kind), acl);
            mark();
        } else {
            mark();
            store(self.acl_key(kind), None);
        }
    }

    /// Takes an ACL out of the table, so that the back end is asked for it if the bit is set.
    #[inline]
    pub(super) fn forget_acl(&self, kind: AclKind) {
        if self.summary().may_have_acl(kind) {
            store(self.acl_key(kind), None);
        }
    }

    /// For a node whose last user has gone.
    #[inline(always)]
    pub(super) fn drop_acls(&self) {
        if self.summary().may_have_acls() {
            std::hint::cold_path();
            AclKind::BOTH.into_iter().for_each(|kind| self.forget_acl(kind));
        }
    }
}
