//! An overlay of a tree that folds case.
//!
//! Only a lookup takes any spelling. It tells the core the stored one, and the core passes that to every other call. So
//! the rest of the overlay tells names apart by their bytes, and to it a change of spelling is a rename like any other.

use super::lower::LookupResult;
use super::merged::{MergedDir, MergedFile, MergedView};
use crate::backend::Lease;
use crate::fs::overlay::store::Name;
use crate::types::Result;

impl MergedView<'_> {
    pub(super) fn folds_case(self) -> bool {
        self.fs.lower.naming().folds_case
    }

    /// As [`MergedView::find`], for a name in any spelling. It also returns the spelling that it has tried last.
    pub(super) fn find_folded(
        self,
        dir: &MergedDir,
        name: &[u8],
        fresh: bool,
    ) -> Result<(LookupResult<MergedFile>, Lease, Name)> {
        let mut vanished = Lease::FOREVER;
        if let Some(own) = dir.record.and_then(|dir| self.state.spelling(dir, name)) {
            match self.find(dir, own, fresh)? {
                (LookupResult::Absent, lease) => vanished = lease,
                (outcome, lease) => return Ok((outcome, lease, own.clone())),
            }
        }
        let below = dir.lower.as_ref().map(|lower| self.fs.lower.spelling(lower, name, fresh));
        let (stored, lease) = below.transpose()?.unwrap_or((name.to_vec(), Lease::FOREVER));
        let (outcome, own_lease) = self.find(dir, &stored, false)?;
        Ok((outcome, own_lease.and(&lease).and(&vanished), stored))
    }
}
