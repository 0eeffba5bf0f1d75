//! How a record keeps a file's flags, and what its flags and ACL were before the program changed them.
//!
//! All three lie among the record's extended attributes, under names that no task can use. The ACLs themselves
//! are ordinary extended attributes.

use super::record::Ino;
use super::state::State;
use crate::fs::disk::{FLAGS, flags_from};
use crate::types::{AclKind, FileFlags};

/// The flags that a lower file had when the program first set them. An apply may lift only those.
pub(crate) const FORMER_FLAGS: &[u8] = b"lightfoot.former_flags";
/// The access ACL that a lower file had when the program first set it.
pub(crate) const FORMER_ACL: &[u8] = b"lightfoot.former_acl";

/// Whether the extended attribute is a note about the file's past, and not one of its attributes.
pub(crate) fn is_note(name: &[u8]) -> bool {
    name == FORMER_FLAGS || name == FORMER_ACL
}

impl State {
    /// The flags of a record's original, as far as the program has copied them up or changed them.
    pub(crate) fn former_flags(&self, ino: Ino) -> FileFlags {
        let value = self.xattr(ino, FORMER_FLAGS).or_else(|| self.xattr(ino, FLAGS));
        value.map(flags_from).unwrap_or_default()
    }

    /// The access ACL that the original of a record with data had.
    pub(crate) fn former_acl(&self, ino: Ino) -> Option<Vec<u8>> {
        let own = || self.xattr(ino, AclKind::Access.xattr_name());
        self.xattr(ino, FORMER_ACL).or_else(own).cloned().flatten()
    }

    /// Whether the program has set a lower file's access ACL or flags.
    pub(crate) fn has_set_restrictions(&self, ino: Ino) -> bool {
        self.xattrs(ino).any(|(name, _)| is_note(name))
    }
}
