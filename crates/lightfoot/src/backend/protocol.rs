//! The protocols that the core can follow with a back end. [`Traits`](super::Traits) picks one of each.

use crate::types::Naming;

/// Who keeps the tree of names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Residence {
    /// The back end does, and the core caches its answers.
    Cached,
    /// The core does, as Linux's dentry cache does for a tmpfs.
    Resident,
    /// Nobody does. The files lie in no directory and print as their bare names, as pipes do.
    Anonymous,
}

/// How a call avoids acting on a cached name that another process has made stale.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Consistency {
    /// Each answer is trusted until its lease ends.
    Leases,
    /// An open or a change also looks its last name up again, as on NFS.
    CloseToOpen,
    /// The back end finds each node by its path, and answers ESTALE if another node is there. So an open
    /// or a change that succeeds has confirmed every name on that path.
    ByPath,
    /// Both of those.
    ByPathAndCloseToOpen,
}

/// Who decides on access.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Authority {
    ModeBits,
    /// The mode bits first, and then [`Backend::access`](super::Backend::access).
    Backend,
}

/// Whether the back end hears of opens and closes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Opens {
    Stateful,
    Stateless,
}

/// Which attributes the back end reports while it opens, reads and closes a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reports {
    /// None, so the core need not put those calls in order.
    Never,
    Sometimes,
    /// Every open reports the size, so a read that stops short exactly there has met the end of the file.
    SizeAtOpen,
}

/// When a change reaches the back end's source.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Writes {
    /// Never: each is EROFS.
    Refused,
    Through,
    /// Later. To state a file's attributes the back end would have to flush, so a write does not ask.
    Behind,
}

/// How a back end keeps POSIX ACLs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Acls {
    None,
    /// It stores them as it does any extended attribute, and the core applies every rule.
    Stored,
    /// It keeps a file's mode and access ACL in step, so that setting either is one atomic call. It is given
    /// even an ACL that only sets the mode.
    Coupled,
    /// As `Coupled`, and its source is a kernel. That updates the change time whenever an ACL changes, and
    /// passes a directory's default ACL on to new files.
    Native,
}

impl Acls {
    /// A change time that is this many seconds old cannot be given to a later change too, however coarse the
    /// source's clock is.
    pub(crate) const SETTLED_SECONDS: i64 = 3;
}

/// All of a back end's choices.
#[derive(Clone, Copy)]
pub(crate) struct Protocol {
    pub(crate) residence: Residence,
    pub(crate) consistency: Consistency,
    pub(crate) authority: Authority,
    pub(crate) opens: Opens,
    pub(crate) reports: Reports,
    pub(crate) writes: Writes,
    pub(crate) acls: Acls,
    pub(crate) has_file_flags: bool,
    /// Locks are also taken at the source.
    pub(crate) shares_locks: bool,
    /// Its methods may wait for a server.
    pub(crate) is_remote: bool,
    pub(crate) naming: Naming,
    /// If it folds case: each entry is sure to have its name's stored spelling.
    pub(crate) tells_spellings: bool,
}

impl Protocol {
    pub(super) const CACHED: Protocol = Protocol {
        residence: Residence::Cached,
        consistency: Consistency::Leases,
        authority: Authority::ModeBits,
        opens: Opens::Stateful,
        reports: Reports::Sometimes,
        writes: Writes::Through,
        acls: Acls::None,
        has_file_flags: false,
        shares_locks: false,
        is_remote: false,
        tells_spellings: false,
        naming: Naming { folds_case: false, is_windows: false },
    };

    /// Resets the choices that apply only to a cached back end, if this is not one.
    pub(super) fn in_effect(self) -> Protocol {
        match self.residence {
            Residence::Cached => self,
            _ => Protocol {
                consistency: Consistency::Leases,
                authority: Authority::ModeBits,
                ..self
            },
        }
    }

    #[inline(always)]
    pub(crate) fn is_resident(&self) -> bool {
        self.residence != Residence::Cached
    }

    #[inline(always)]
    pub(crate) fn is_anonymous(&self) -> bool {
        self.residence == Residence::Anonymous
    }

    #[inline(always)]
    pub(crate) fn reaches_by_path(&self) -> bool {
        matches!(self.consistency, Consistency::ByPath | Consistency::ByPathAndCloseToOpen)
    }

    #[inline(always)]
    pub(crate) fn rechecks_last_name(&self) -> bool {
        matches!(self.consistency, Consistency::CloseToOpen | Consistency::ByPathAndCloseToOpen)
    }

    #[inline(always)]
    pub(crate) fn checks_access(&self) -> bool {
        self.authority == Authority::Backend
    }

    #[inline(always)]
    pub(crate) fn has_stateless_files(&self) -> bool {
        self.opens == Opens::Stateless
    }

    #[inline(always)]
    pub(crate) fn is_read_only(&self) -> bool {
        self.writes == Writes::Refused
    }
}
