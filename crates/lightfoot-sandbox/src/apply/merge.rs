//! A three-way merge of a text file that both the user and the command have edited.

use lightfoot::overlay::{Change, ConflictKind, Version};
use similar::TextMerge;

/// Twice the length of the longest base version that the overlay keeps.
const MAX_LEN: u64 = 16 << 20;

/// The three versions of a text file.
pub struct Texts {
    /// The version that the command started from.
    base: Vec<u8>,
    real: Vec<u8>,
    theirs: Vec<u8>,
}

fn text(version: Option<&Version>) -> Option<Vec<u8>> {
    let file = version.filter(|file| file.file_type().is_file() && file.len() <= MAX_LEN)?;
    file.read().ok().filter(|data| !data.contains(&0))
}

impl Texts {
    /// `None` unless the real file has changed, and all three versions are known and are text.
    pub fn of(change: &Change) -> Option<Texts> {
        change.conflict().filter(|&kind| kind == ConflictKind::Changed)?;
        Some(Texts {
            base: text(change.base().as_ref())?,
            real: text(change.before())?,
            theirs: text(change.after())?,
        })
    }

    /// `None` if the edits overlap.
    pub fn merge(&self) -> Option<Vec<u8>> {
        let merge = TextMerge::from_lines(&self.base[..], &self.real[..], &self.theirs[..]);
        let mut merged = Vec::new();
        (!merge.is_conflicted() && merge.to_writer(&mut merged).is_ok()).then_some(merged)
    }
}
