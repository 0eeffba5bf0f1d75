//! How each lower file was when the program last opened it, which conflicts are judged against.

use super::Layers;
use super::lower::Original;
use super::stamp::{Stamp, identity};

/// The hash of its path. An open does not say by which name it came, so a file with several is
/// known by its identity first.
fn keys(file: &Original, path_hash: u64) -> impl Iterator<Item = u64> {
    (file.attributes.nlink > 1).then(|| identity(&file.attributes)).into_iter().chain([path_hash])
}

impl Layers {
    pub(super) fn note_opened(&self, file: &Original, path_hash: u64) -> Stamp {
        let stamp = self.lower.stamp(file);
        self.set_opened(keys(file, path_hash), Some(stamp));
        stamp
    }

    pub(super) fn set_opened(&self, keys: impl Iterator<Item = u64>, stamp: Option<Stamp>) {
        let (mut opened, mut news) = (self.opened.lock(), Vec::new());
        for key in keys {
            let former = match stamp {
                Some(stamp) => opened.insert(key, stamp),
                None => opened.remove(&key),
            };
            news.extend((former != stamp).then_some((key, stamp)));
        }
        if !news.is_empty() {
            self.store.record_opened(&news);
        }
    }

    pub(super) fn last_opened(&self, file: &Original, path_hash: u64) -> Option<Stamp> {
        let opened = self.opened.lock();
        let stamp = keys(file, path_hash).find_map(|key| opened.get(&key).copied());
        stamp.filter(|_| !file.attributes.file_type.is_dir())
    }

    /// How it was when it was last opened; or if it never has been, how it is.
    pub(super) fn stamp(&self, file: &Original, path_hash: u64) -> Stamp {
        self.last_opened(file, path_hash).unwrap_or_else(|| self.lower.stamp(file))
    }
}
