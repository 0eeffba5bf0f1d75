//! Passing on the changes that a watched lower tree reports.

use std::sync::Arc;

use super::MergedFs;
use super::lower::Sharing;
use crate::backend::Invalidator;

impl MergedFs {
    /// Passes on each change that the lower tree reports to `reports`, for as long as the overlay
    /// lives.
    pub(crate) fn follow_reports(self: &Arc<Self>, reports: &Invalidator) {
        let fs = Arc::downgrade(self);
        reports.bind(Some(Arc::new(move |path, subtree| {
            fs.upgrade().inspect(|fs| fs.follow(path, subtree));
        })));
        if self.lower.sharing == Sharing::Watched {
            // Changes until now were not passed on.
            self.follow(b"", true);
        }
    }

    /// Invalidates the overlay's paths that show the lower `path`. The lower tree has invalidated
    /// its own cache already.
    fn follow(&self, path: &[u8], subtree: bool) {
        self.forget_origins();
        if subtree {
            self.merge_all_new_dirs();
        } else {
            self.merge_new_dirs(|state| Vec::from_iter(state.entry_key_of(path)));
        }
        // Nothing can have been moved out of a directory that has no record, so these paths cover
        // the whole subtree.
        let shown = self.store.state().shown_at(path);
        match shown {
            Some(paths) => paths.iter().for_each(|path| self.invalidator.path(path, subtree)),
            None => self.invalidate_everything(),
        }
    }
}
