//! Remembering the contents that a change was made to, its *base*.
//!
//! With a digest of the base, review can tell a file that the user has only touched from one that
//! they have edited. With a copy, it can merge the two sides' edits, and make a patch that has only
//! the program's.

use super::likeness::{Likeness, MAX_DIGESTED};
use super::lower::Sharing;
use super::mutation::Mutation;
use crate::fs::overlay::digest::digest;
use crate::fs::overlay::store::{Ino, rights};

/// Longer text is not copied.
const MAX_COPIED: u64 = 8 << 20;
const MAX_DIGESTED_IF_REPLACED: u64 = 256 << 20;

/// What the program is about to do to the file that the lower tree has at a name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Displacement {
    /// Whole trees get removed, so this has to be cheap: only small files are digested, and none is
    /// copied.
    Removed,
    Replaced,
}

impl Mutation<'_> {
    /// Notes the base of the lower file at a name that has an upper entry. Returns `None` if there
    /// is nothing to do or the file cannot be read. Without a base, any edit by the user is a
    /// conflict that cannot be merged.
    pub(super) fn keep_base(
        &mut self,
        dir: Ino,
        name: &[u8],
        displacement: Displacement,
    ) -> Option<()> {
        let (lower, store) = (&self.fs.lower, &self.fs.store);
        let mut was = self.tx.state().entry(dir, name)?.was.filter(|was| !was.is_dir)?;
        let is_known = was
            .contents
            .is_some_and(|base| displacement == Displacement::Removed || store.has_base(base));
        if is_known || lower.sharing == Sharing::Frozen {
            return None;
        }
        let parent = self.view().original(dir, false).ok()?.0?;
        let file = lower.look(&parent.handle, name, false).ok()?.0.found()?;
        let (size, is_file) = (file.attributes.size, file.attributes.file_type.is_file());
        let limit = if displacement == Displacement::Removed {
            MAX_DIGESTED
        } else {
            MAX_DIGESTED_IF_REPLACED
        };
        if size > limit || lower.likeness(&file, &was) == Likeness::Changed {
            return None;
        }
        let contents = if displacement == Displacement::Replaced && is_file && size <= MAX_COPIED {
            let bytes = lower.task.read(&file.handle).ok()?;
            let contents = digest(0, &bytes);
            (!bytes.contains(&0)).then(|| store.add_base(contents, &bytes));
            contents
        } else {
            was.contents.or_else(|| lower.digest_of(&file))?
        };
        // The digest is no good if the file was written while it was read.
        let now = lower.look(&parent.handle, name, true).ok()?.0.found()?;
        if was.contents.is_none() && now.attributes.changed == file.attributes.changed {
            (was.contents, was.rights) = (Some(contents), rights(&file.attributes));
            self.tx.change_entry(dir, name, |entry| entry.was = Some(was));
        }
        Some(())
    }
}
