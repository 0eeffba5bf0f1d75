//! What a back end declares about itself, once, when it is mounted.

use std::any::TypeId;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::protocol::{Authority, Consistency, Opens};
use super::{Acls, Invalidator, Protocol, Reports, Residence, Writes};
use crate::contents::Quota;
use crate::sync::{Creator, Inheritance};
use crate::types::{Clock, Seeds};

/// How the core is to treat a back end.
#[derive(Clone)]
pub struct Traits {
    pub(crate) kind: &'static str,
    pub(crate) protocol: Protocol,
    pub(crate) cache_budget: usize,
    /// The process that made the back end. With none, it is taken to be the one that mounts it.
    pub(crate) creator: Option<Creator>,
    /// The type of a back end which promises that its methods never block or run a user's code, and that
    /// changes to different names of a directory may run at once. It is a type and not a flag so that a
    /// wrapper which passes these traits on does not inherit the promise.
    pub(crate) in_memory: Option<TypeId>,
    /// The quota of a tmpfs, which the core charges when it makes a change directly. That needs
    /// `in_memory`.
    pub(crate) quota: Option<Arc<Quota>>,
    pub(crate) clock: Option<Arc<dyn Clock>>,
    pub(crate) seeds: Seeds,
    /// Of an overlay: whether it has any rules for faults.
    pub(crate) has_faults: Option<Arc<AtomicBool>>,
    pub(crate) invalidator: Option<Invalidator>,
    /// How many overlays a call passes through, this back end included. It is 0 for any other kind.
    pub(crate) overlay_depth: usize,
}

impl Traits {
    /// The back end has the tree, and the core caches its answers under their leases.
    pub fn cached() -> Traits {
        Traits {
            kind: "custom",
            protocol: Protocol::CACHED,
            cache_budget: 128 << 20,
            creator: None,
            in_memory: None,
            quota: None,
            clock: None,
            seeds: Seeds::default(),
            has_faults: None,
            invalidator: None,
            overlay_depth: 0,
        }
    }

    /// The core has the tree: it owns the entries, listings and attributes, and never evicts
    /// them. The back end keeps data and quotas, and is never asked to look up or list.
    pub fn resident() -> Traits {
        Traits::cached().with(|protocol| protocol.residence = Residence::Resident)
    }

    /// What the table of mounts calls this type of filesystem. The default is `custom`.
    pub fn kind(self, kind: &'static str) -> Traits {
        Traits { kind, ..self }
    }

    /// The most memory that cached names and attributes may take, besides those in use. The
    /// default is 128 MiB, at about 500 bytes a name. Absent names get a fifth of it at most.
    pub fn cache_budget(self, bytes: usize) -> Traits {
        Traits { cache_budget: bytes, ..self }
    }

    /// Every change is EROFS, on any mount.
    pub fn read_only(self) -> Traits {
        self.with(|protocol| protocol.writes = Writes::Refused)
    }

    /// The back end's `File` is `()`, and it need not hear of opens and closes, so the core calls
    /// neither [`open`](super::Backend::open) nor [`close`](super::Backend::close). With any
    /// other `File`, all I/O fails.
    pub fn stateless_files(self) -> Traits {
        self.with(|protocol| protocol.opens = Opens::Stateless)
    }

    /// `open`, `read` and `close` never [report](super::Inode::report) attributes. The core then need
    /// not put those calls in order, which spares threads a shared counter.
    pub fn silent_reads(self) -> Traits {
        self.with(|protocol| protocol.reports = Reports::Never)
    }

    /// What the mode bits allow must also pass [`Backend::access`](super::Backend::access).
    pub fn checks_access(self) -> Traits {
        self.with(|protocol| protocol.authority = Authority::Backend)
    }

    /// The back end finds each node by [`Inode::with_path`](super::Inode::with_path), and answers ESTALE if
    /// another node is there. A call that succeeds has thereby confirmed the cached names on that path. The
    /// core asks again about everything else that an open or a change relies on, so that neither acts on a
    /// stale answer.
    pub fn reaches_by_path(self) -> Traits {
        self.with(|protocol| {
            protocol.consistency = match protocol.rechecks_last_name() {
                true => Consistency::ByPathAndCloseToOpen,
                false => Consistency::ByPath,
            }
        })
    }

    /// An open, or any change, looks the last name of its path up afresh, whatever its
    /// lease. For a source that others change, that lookup gives close-to-open consistency.
    pub fn rechecks_last_name(self) -> Traits {
        self.with(|protocol| {
            protocol.consistency = match protocol.reaches_by_path() {
                true => Consistency::ByPathAndCloseToOpen,
                false => Consistency::CloseToOpen,
            }
        })
    }

    /// The back end gathers writes, and would have to flush them to state a file's attributes. So
    /// a write clears the set-id bits that the core last knew of, and the source sees to any others.
    pub fn writes_behind(self) -> Traits {
        self.with(|protocol| {
            if !protocol.is_read_only() {
                protocol.writes = Writes::Behind;
            }
        })
    }

    /// The back end keeps POSIX ACLs, as [extended attributes](crate::AclKind::xattr_name) that it need not
    /// understand. The core checks, enforces and inherits them. The back end stores those of a
    /// [`NewNode`](super::NewNode) as it makes the node, and sets
    /// [`may_have_acl`](super::Attributes::may_have_acl) for each node that may have one.
    pub fn posix_acls(self) -> Traits {
        self.with(|protocol| protocol.acls = Acls::Stored)
    }

    /// The back end keeps the [flags](super::Changes::flags) that `chattr` sets. Without this, setting them
    /// is ENOTTY. The core enforces the flags that any back end reports.
    pub fn file_flags(self) -> Traits {
        self.with(|protocol| protocol.has_file_flags = true)
    }

    /// File locks also hold against other users of the back end's source, through
    /// [`Backend::lock`](super::Backend::lock). Without this they hold only within lightfoot.
    pub fn shares_locks(self) -> Traits {
        self.with(|protocol| protocol.shares_locks = true)
    }

    /// The back end's methods may wait for a server. So under [`without_waiting`](crate::without_waiting) the core
    /// calls none of them, except to close a file or to forget a node.
    pub fn remote(self) -> Traits {
        self.with(|protocol| protocol.is_remote = true)
    }

    /// Names that differ only in case or in Unicode's normal form are one name, as in
    /// [`Tmpfs::casefold`](crate::Tmpfs::casefold). The back end must tell names apart as [`folded`](super::folded) does.
    ///
    /// Its lookups say how a name is stored, with [`Lookup::FoundAs`](super::Lookup::FoundAs), and the core
    /// passes that spelling to the other methods. A rename from one spelling of a name to another always
    /// reaches the back end, and replaces nothing.
    pub fn casefold(self) -> Traits {
        self.with(|protocol| protocol.naming.folds_case = true)
    }

    /// The back end has a thread, a connection or a file that two processes cannot share. `id` is the
    /// [`std::process::id`] of the process that made it. In a child of that process, calls that would reach
    /// the back end fail with EIO, and once mounted it is never shut down or dropped there.
    pub fn only_in_process(self, id: u32) -> Traits {
        let creator = if id == std::process::id() {
            Creator::here(Inheritance::Never)
        } else {
            Creator::ancestor()
        };
        Traits { creator: Some(creator), ..self }
    }

    /// Where timestamps come from. The default is the system's coarse clock.
    pub fn clock(self, clock: impl Clock) -> Traits {
        Traits { clock: Some(Arc::new(clock)), ..self }
    }

    pub(crate) fn with(mut self, change: impl FnOnce(&mut Protocol)) -> Traits {
        change(&mut self.protocol);
        self.protocol = self.protocol.in_effect();
        self
    }
}

impl fmt::Debug for Traits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Traits")
            .field("kind", &self.kind)
            .field("resident", &self.protocol.is_resident())
            .field("read_only", &self.protocol.is_read_only())
            .finish_non_exhaustive()
    }
}
