//! How long a filesystem's answers stay valid, for code that keeps its own cache on top of one.

use std::sync::atomic::Ordering::SeqCst;

use super::{File, Handle, Task};
use crate::backend::Lease;
use crate::names::{Name, NameBuffer};
use crate::sync::{Creator, pin};
use crate::types::{AsBytes, Attributes, Naming, Result, Seeds, fold_alike};

impl Handle {
    /// The lease of the attributes that are cached now. It also covers attributes that are read after this
    /// call. A change through lightfoot does not revoke it: for those, see
    /// [`Filesystem::subscribe`](super::Filesystem::subscribe).
    pub fn attribute_lease(&self) -> Lease {
        self.0.node().leased().map_or(Lease::FOREVER, |leased| {
            let guard = pin();
            let (deadline, tokens) = leased.terms(&guard);
            Lease::stored(deadline, tokens)
        })
    }

    /// As [`Handle::attribute_lease`], of what `name` leads to in this directory, or of its absence. A
    /// filesystem that folds case gives none, since a change to a name is not reported for each of its spellings.
    pub fn name_lease(&self, name: impl AsBytes) -> Lease {
        if self.naming().folds_case { Lease::NEVER } else { self.entry_lease(name.as_path_bytes()) }
    }

    /// Whether its filesystem has [rules for faults](crate::overlay::Faults). A cache of data or of listings should
    /// pass every call on meanwhile, or the rules would miss some.
    pub fn has_faults(&self) -> bool {
        self.0.mounted_backend().traits.has_faults.as_ref().is_some_and(|has| has.load(SeqCst))
    }

    /// The lease on `name` in the name cache.
    pub(crate) fn entry_lease(&self, name: &[u8]) -> Lease {
        let (dir, sb, guard) = (&self.0.entry, self.0.sb(), pin());
        if sb.is_resident() {
            return Lease::FOREVER;
        }
        if !dir.is_dir() {
            return Lease::NEVER;
        }
        let name = Name::new(name, &sb.keys);
        let shard = dir.shard_for(&name);
        let ticket = shard.seq.begin();
        let terms = shard.find(&name, &guard).map(|entry| entry.terms(&guard));
        let lease = terms.map(|(deadline, tokens)| Lease::stored(deadline, tokens));
        lease.filter(|_| shard.seq.validate(ticket)).unwrap_or(Lease::NEVER)
    }

    /// A lease that is revoked when anything in the handle's filesystem is changed through lightfoot, or
    /// invalidated. The other leases do not cover changes through lightfoot.
    pub(crate) fn until_changed(&self) -> Lease {
        self.0.sb().observers.lease()
    }

    /// The cached attributes, even if their lease has expired.
    pub(crate) fn last_attributes(&self) -> Attributes {
        self.0.node().attributes().unpack()
    }

    /// Whether it is known to have lost the name that it was found by.
    pub(crate) fn has_lost_its_name(&self) -> bool {
        self.0.entry.is_detached()
    }

    /// The name that it was found by, as that is stored.
    pub(crate) fn own_name(&self) -> Option<NameBuffer> {
        self.0.entry.parent_and_name().map(|found| found.1)
    }

    /// Whether its filesystem folds case, and stores `name`, by which it was found, in another spelling.
    pub(crate) fn is_spelled_otherwise(&self, name: &[u8]) -> bool {
        self.naming().folds_case
            && self.own_name().is_some_and(|own| *own != *name && fold_alike(&own, name))
    }

    /// Its filesystem's rules for names.
    pub(crate) fn naming(&self) -> Naming {
        self.0.sb().protocol.naming
    }

    /// Its filesystem's seeds.
    pub(crate) fn seeds(&self) -> Seeds {
        self.0.mounted_backend().traits.seeds
    }

    /// Whether a call on its filesystem may wait for a server.
    pub(crate) fn is_remote(&self) -> bool {
        self.0.sb().protocol.is_remote
    }

    /// How many overlays a call on its filesystem passes through.
    pub(crate) fn overlay_depth(&self) -> usize {
        self.0.mounted_backend().traits.overlay_depth
    }

    /// Of its filesystem.
    pub(crate) fn creator(&self) -> Creator {
        self.0.sb().creator
    }

    /// Whether its mount has others on it.
    pub(crate) fn has_submounts(&self) -> bool {
        self.0.mount.has_children()
    }
}

impl File {
    /// What its back end keeps for this open file, if that is a `T`.
    pub(crate) fn backend_file<T: 'static>(&self) -> Option<&T> {
        self.open.kind.regular_state()?.downcast_ref()
    }
}

impl Task {
    /// Asks the back end about a name, whatever its lease.
    pub(crate) fn refresh(&self, dir: &Handle, name: &[u8]) -> Result<()> {
        let context = self.context().hold();
        dir.0.begin_call(&context.caller)?.lookup(&dir.0.entry, name, true).map(drop)
    }
}
