//! What a back end declares about itself, once, when it is mounted.

use std::any::TypeId;
use std::fmt;
use std::sync::Arc;

use super::Recall;
use crate::contents::Quota;
use crate::types::Clock;

/// How the core is to treat a back end.
#[derive(Clone)]
pub struct Traits {
    pub(crate) kind: &'static str,
    pub(crate) resident: bool,
    pub(crate) cache_budget: usize,
    pub(crate) read_only: bool,
    pub(crate) stateless_files: bool,
    pub(crate) silent_reads: bool,
    /// Its entries print as their bare names.
    pub(crate) is_anonymous: bool,
    pub(crate) checks_access: bool,
    pub(crate) reaches_by_path: bool,
    pub(crate) rechecks_last_name: bool,
    pub(crate) writes_behind: bool,
    /// Opening a file reports its size, so a read that falls short exactly there has met the end.
    pub(crate) sizes_at_open: bool,
    /// The type that has promised that its methods never block or run a user's code, and that changes
    /// to different names of a directory may run at once. A wrapper that passes these traits on has
    /// another type, and has promised nothing.
    pub(crate) in_memory: Option<TypeId>,
    /// A tmpfs's, for the writes that the core makes itself if it is `in_memory`.
    pub(crate) quota: Option<Arc<Quota>>,
    pub(crate) clock: Option<Arc<dyn Clock>>,
    pub(crate) recall: Option<Recall>,
    /// How many overlays a call passes through, this back end included. It is 0 for any other kind.
    pub(crate) overlay_depth: usize,
}

impl Traits {
    /// The back end has the tree, and the core caches its answers under their leases.
    pub fn cached() -> Traits {
        Traits {
            kind: "custom",
            resident: false,
            cache_budget: 128 << 20,
            read_only: false,
            stateless_files: false,
            silent_reads: false,
            is_anonymous: false,
            checks_access: false,
            reaches_by_path: false,
            rechecks_last_name: false,
            writes_behind: false,
            sizes_at_open: false,
            in_memory: None,
            quota: None,
            clock: None,
            recall: None,
            overlay_depth: 0,
        }
    }

    /// The core has the tree: it owns the entries, listings and attributes, and never evicts
    /// them. The back end keeps data and quotas, and is never asked to look up or list.
    pub fn resident() -> Traits {
        Traits { resident: true, ..Traits::cached() }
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
        Traits { read_only: true, ..self }
    }

    /// The back end's `File` is `()`, and it need not hear of opens and closes, so the core calls
    /// neither [`open`](super::Backend::open) nor [`close`](super::Backend::close). With any
    /// other `File`, all I/O fails.
    pub fn stateless_files(self) -> Traits {
        Traits { stateless_files: true, ..self }
    }

    /// `open`, `read` and `close` never [report](super::Inode::report) attributes. The core then need
    /// not put those calls in order, which spares threads a shared counter.
    pub fn silent_reads(self) -> Traits {
        Traits { silent_reads: true, ..self }
    }

    /// What the mode bits allow must also pass [`Backend::access`](super::Backend::access).
    pub fn checks_access(self) -> Traits {
        Traits { checks_access: true, ..self }
    }

    /// The back end finds each node by [`Inode::with_path`](super::Inode::with_path), and answers
    /// ESTALE if another node is there. That vouches for the cached names on the way, so the core
    /// makes opens and changes exact: it asks again about all that they rely on besides.
    pub fn reaches_by_path(self) -> Traits {
        Traits { reaches_by_path: true, ..self }
    }

    /// An open, or any change, looks the last name of its path up afresh, whatever its
    /// lease. For a source that others change, that lookup gives close-to-open consistency.
    pub fn rechecks_last_name(self) -> Traits {
        Traits { rechecks_last_name: true, ..self }
    }

    /// The back end gathers writes, and would have to flush them to state a file's attributes. So
    /// a write clears the set-id bits that the core last knew of, and the source sees to any others.
    pub fn writes_behind(self) -> Traits {
        Traits { writes_behind: true, ..self }
    }

    /// Where timestamps come from. The default is the system's coarse clock.
    pub fn clock(self, clock: impl Clock) -> Traits {
        Traits { clock: Some(Arc::new(clock)), ..self }
    }
}

impl fmt::Debug for Traits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Traits")
            .field("kind", &self.kind)
            .field("resident", &self.resident)
            .field("read_only", &self.read_only)
            .finish_non_exhaustive()
    }
}
