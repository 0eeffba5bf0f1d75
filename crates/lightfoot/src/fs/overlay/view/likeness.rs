//! Taking the fingerprint of a lower file, and comparing a lower file with an earlier fingerprint.

use std::time::{Duration, SystemTime};

use super::lower::{Lower, LowerFile, Sharing};
use crate::fs::overlay::digest::{digest, digest_file};
use crate::fs::overlay::store::Fingerprint;
use crate::types::{Attributes, FileType};

/// A file that was changed this recently could be changed again and keep the same times.
const CLOCK_TICK: Duration = Duration::from_millis(25);

/// The contents of such a file are digested too, unless it is longer than this.
pub(super) const MAX_DIGESTED: u64 = 1 << 20;

/// How a file compares with a fingerprint.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Likeness {
    Untouched,
    /// It has the same contents, mode and owner, but other times or another inode.
    Rewritten,
    Changed,
}

impl Lower {
    /// The digest of a regular file's contents or of a symlink's target. `None` if it cannot be
    /// read, or is of another type.
    pub(crate) fn digest_of(&self, file: &LowerFile) -> Option<u64> {
        match file.attributes.file_type {
            FileType::File => {
                let open = self.task.open(&file.handle).ok()?;
                digest_file(file.attributes.size, |buffer, offset| open.read_at(buffer, offset))
            }
            FileType::Symlink => Some(digest(0, &self.link_target(&file.handle).ok()?)),
            _ => None,
        }
    }

    /// The file's fingerprint. The contents are digested only if it is racy.
    pub(crate) fn fingerprint(&self, file: &LowerFile) -> Fingerprint {
        let fingerprint = self.fingerprint_attributes(&file.attributes);
        Fingerprint {
            contents: fingerprint.is_racy.then(|| self.digest_of(file)).flatten(),
            ..fingerprint
        }
    }

    /// A fingerprint without the contents. A change time in the future is racy too, since the lower
    /// tree's clock may be ahead of ours.
    pub(super) fn fingerprint_attributes(&self, file: &Attributes) -> Fingerprint {
        let is_racy = self.sharing != Sharing::Frozen
            && file.file_type.is_file()
            && file.size <= MAX_DIGESTED
            && file.changed > (SystemTime::now() - CLOCK_TICK).into();
        Fingerprint { is_racy, ..Fingerprint::timed(file) }
    }

    pub(crate) fn likeness(&self, file: &LowerFile, fingerprint: &Fingerprint) -> Likeness {
        let now = Fingerprint::timed(&file.attributes);
        let has_contents =
            || fingerprint.contents.is_some_and(|then| self.digest_of(file) == Some(then));
        match now.agrees_with(fingerprint) {
            true if !fingerprint.is_racy || fingerprint.contents.is_none() || has_contents() => {
                Likeness::Untouched
            }
            false if !now.is_dir && now.rights == fingerprint.rights && has_contents() => {
                Likeness::Rewritten
            }
            _ => Likeness::Changed,
        }
    }
}
