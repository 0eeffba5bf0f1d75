//! Who is calling.

use std::fmt;

use crate::sync::{Anchor, Object, Shared};

/// A user, its groups, and whether it is privileged. Privilege stands for all of Linux's
/// capabilities at once, and is separate from the ids: user 0 without it is an ordinary user.
pub struct Credentials {
    uid: u32,
    gid: u32,
    privileged: bool,
    groups: Option<Shared<Groups>>,
}

/// Supplementary groups, sorted.
pub(crate) struct Groups(Box<[u32]>);

impl Object for Groups {}

impl Credentials {
    /// With no supplementary groups, and privileged exactly if `uid` is 0.
    pub fn new(uid: u32, gid: u32) -> Credentials {
        Credentials { uid, gid, privileged: uid == 0, groups: None }
    }

    /// Replaces the supplementary groups.
    pub fn with_groups(self, groups: &[u32]) -> Credentials {
        let mut sorted = groups.to_vec();
        sorted.sort_unstable();
        sorted.dedup();
        let groups = (!sorted.is_empty()).then(|| Shared::new(Groups(sorted.into())));
        Credentials { groups, ..self }
    }

    /// Gives or takes privilege.
    pub fn with_privilege(self, privileged: bool) -> Credentials {
        Credentials { privileged, ..self }
    }

    /// The user.
    #[inline]
    pub fn uid(&self) -> u32 {
        self.uid
    }

    /// The primary group.
    #[inline]
    pub fn gid(&self) -> u32 {
        self.gid
    }

    /// The supplementary groups, in ascending order.
    pub fn groups(&self) -> &[u32] {
        self.groups.as_ref().map_or(&[], |groups| &groups.0)
    }

    /// Whether permission checks are waived.
    #[inline]
    pub fn is_privileged(&self) -> bool {
        self.privileged
    }

    #[inline]
    pub(crate) fn is_in_group(&self, gid: u32) -> bool {
        self.gid == gid || self.groups().binary_search(&gid).is_ok()
    }

    /// Whether the caller has an owner's rights over what `uid` owns.
    #[inline]
    pub(crate) fn acts_as_owner(&self, uid: u32) -> bool {
        self.privileged || self.uid == uid
    }

    /// Whether the caller may inspect a process with these ids and this privilege, as in Linux's
    /// `ptrace_may_access`.
    #[inline]
    pub(crate) fn may_trace(&self, uid: u32, gid: u32, is_privileged: bool) -> bool {
        self.privileged || (self.uid, self.gid, false) == (uid, gid, is_privileged)
    }

    /// Whether the caller may keep a set-group-id bit for `gid`.
    pub(crate) fn acts_for_group(&self, gid: u32) -> bool {
        self.privileged || self.is_in_group(gid)
    }

    /// Anchors the list of groups, so that its reference count may spread. While the anchor lasts, threads
    /// can clone these credentials without contending.
    pub(crate) fn anchor(&self) -> Option<Anchor<Groups>> {
        self.groups.clone().map(Anchor::from)
    }
}

impl Clone for Credentials {
    #[inline(always)]
    fn clone(&self) -> Credentials {
        Credentials { groups: self.groups.as_ref().map(|groups| groups.held().share()), ..*self }
    }
}

impl PartialEq for Credentials {
    fn eq(&self, other: &Credentials) -> bool {
        (self.uid, self.gid, self.privileged, self.groups())
            == (other.uid, other.gid, other.privileged, other.groups())
    }
}

impl Eq for Credentials {}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials")
            .field("uid", &self.uid)
            .field("gid", &self.gid)
            .field("groups", &self.groups())
            .field("privileged", &self.privileged)
            .finish()
    }
}
