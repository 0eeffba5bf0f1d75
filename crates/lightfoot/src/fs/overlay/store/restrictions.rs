//! How a record keeps a file's flags, and the *notes* from which an apply tells the program's changes to flags
//! and ACLs from the user's.
//!
//! All of them lie among the record's extended attributes, under names that no task can use. The ACLs themselves
//! are ordinary extended attributes.

use super::record::{Ino, Record};
use super::state::State;
use crate::fs::disk::{FLAGS, flags_from, merge_acls};
use crate::types::{Acl, AclKind, FileFlags};

/// The lower file's flags that the program's own were derived from. An apply may lift only those.
pub(crate) const FORMER_FLAGS: &[u8] = b"lightfoot.former_flags";
/// The program has set an ACL of this new file. The value, if any, is the one user and the one group whose
/// entries it could see.
pub(crate) const ACL_WAS_SET: &[u8] = b"lightfoot.acl_was_set";
/// The record may lack the file's ACLs and flags. Format 1 left them out, so a program that copies such a file's
/// does too. On the root it says that new files get this note, until everything is applied.
pub(crate) const UNRECORDED: &[u8] = b"lightfoot.unrecorded";

/// The note with the lower file's ACL that the program's own was derived from.
pub(crate) const fn former_acl_note(kind: AclKind) -> &'static [u8] {
    match kind {
        AclKind::Access => b"lightfoot.former_acl",
        AclKind::Default => b"lightfoot.former_default_acl",
    }
}

/// Whether the extended attribute is a note about the file's past, and not one of its attributes.
pub(crate) fn is_note(name: &[u8]) -> bool {
    let [access, default] = AclKind::BOTH.map(former_acl_note);
    [FORMER_FLAGS, ACL_WAS_SET, UNRECORDED, access, default].contains(&name)
}

/// The value of [`ACL_WAS_SET`].
pub(crate) fn ids_value((uid, gid): (u32, u32)) -> Vec<u8> {
    [uid, gid].map(u32::to_le_bytes).concat()
}

fn merge_flags(base: FileFlags, ours: FileFlags, theirs: FileFlags) -> FileFlags {
    theirs.difference(base.difference(ours)) | ours.difference(base)
}

impl State {
    /// The flags of a record's original, as far as the program has copied them up or changed them.
    pub(crate) fn former_flags(&self, ino: Ino) -> FileFlags {
        let value = self.xattr(ino, FORMER_FLAGS).or_else(|| self.xattr(ino, FLAGS));
        value.map(flags_from).unwrap_or_default()
    }

    /// The ACL of a record's original, as far as the program has copied it up or changed it.
    pub(crate) fn former_acl(&self, ino: Ino, kind: AclKind) -> Option<Vec<u8>> {
        let own = || self.xattr(ino, kind.xattr_name());
        self.xattr(ino, former_acl_note(kind)).or_else(own).cloned().flatten()
    }

    /// Whether the program has set a lower file's access ACL or flags.
    pub(crate) fn has_set_restrictions(&self, ino: Ino) -> bool {
        [FORMER_FLAGS, former_acl_note(AclKind::Access)].iter().any(|note| self.has_note(ino, note))
    }

    pub(crate) fn has_note(&self, ino: Ino, note: &[u8]) -> bool {
        self.xattr(ino, note).is_some()
    }

    fn own_mode(&self, ino: Ino) -> Option<u32> {
        let record = &self[ino];
        (record.origin.is_none() || record.own & Record::MODE != 0)
            .then_some(record.attributes.mode)
    }

    fn own_flags(&self, ino: Ino) -> FileFlags {
        self.xattr(ino, FLAGS).map(flags_from).unwrap_or_default()
    }

    pub(crate) fn own_acl(&self, ino: Ino, kind: AclKind) -> Option<Vec<u8>> {
        self.xattr(ino, kind.xattr_name()).cloned().flatten()
    }

    /// The ACL of a record whose original has the ACL `now`: that one, with the program's changes.
    pub(crate) fn acl_over_original(
        &self,
        ino: Ino,
        kind: AclKind,
        now: Option<Vec<u8>>,
    ) -> Option<Vec<u8>> {
        merge_acls(
            kind,
            [self.former_acl(ino, kind), self.own_acl(ino, kind), now],
            self.own_mode(ino),
        )
    }

    /// The ACL of a record that replaces another file, whose ACL is `replaced`. It is the record's own, except
    /// for what the program could not see. Editors copy the ACL to a new file and rename that, so the entries
    /// that were hidden from them come from the old one.
    pub(crate) fn acl_over_other(
        &self,
        ino: Ino,
        kind: AclKind,
        replaced: Option<Vec<u8>>,
    ) -> Option<Vec<u8>> {
        let own = self.own_acl(ino, kind);
        if self.has_note(ino, UNRECORDED) {
            return merge_acls(kind, [None, own, replaced], None);
        }
        let seen = self.xattr(ino, ACL_WAS_SET).and_then(|ids| match ids.as_ref()?.as_chunks() {
            (&[uid, gid], []) => Some((u32::from_le_bytes(uid), u32::from_le_bytes(gid))),
            _ => None,
        });
        let Some(ids) = seen.filter(|_| own.is_some() && replaced.is_some()) else { return own };
        let as_seen = |acl: &Option<Vec<u8>>| {
            Some(Acl::from_xattr(acl.as_ref()?).ok()?.naming_only(ids).to_xattr())
        };
        merge_acls(kind, [as_seen(&replaced), as_seen(&own), replaced], None)
    }

    /// The ACL of a new directory that takes the place of a lower one, whose ACL is `now`. `removed` is the record
    /// of the lower directory, or `None` if the program has never seen it.
    pub(crate) fn acl_over_dir(
        &self,
        ino: Ino,
        kind: AclKind,
        removed: Option<Ino>,
        now: Option<Vec<u8>>,
    ) -> Option<Vec<u8>> {
        let base = removed.and_then(|removed| self.former_acl(removed, kind));
        let ours = self.acl_over_other(ino, kind, base.clone());
        merge_acls(kind, [base, ours, now], self.own_mode(ino))
    }

    /// The flags of a record whose original has the flags `now`: those, with the program's changes.
    pub(crate) fn flags_over_original(&self, ino: Ino, now: FileFlags) -> FileFlags {
        merge_flags(self.former_flags(ino), self.own_flags(ino), now)
    }

    /// As [`State::acl_over_dir`], for the flags.
    pub(crate) fn flags_over_dir(
        &self,
        ino: Ino,
        removed: Option<Ino>,
        now: FileFlags,
    ) -> FileFlags {
        let base = removed.map(|removed| self.former_flags(removed)).unwrap_or_default();
        merge_flags(base, self.own_flags(ino), now)
    }
}
