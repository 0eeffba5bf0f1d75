//! How each lower file was when the program last opened it, which conflicts are judged against.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Acquire;

use super::MergedFs;
use super::fingerprint::{Fingerprint, Likeness, digest_file, identity};
use super::lower::LowerFile;
use super::node::OverlayNode;
use super::view::MergedView;
use crate::api::File;
use crate::types::Result;

/// A longer file is not read just because it is opened. If it is touched before the program changes it,
/// that is a conflict.
const MAX_DIGESTED: u64 = 128 << 10;

#[derive(Clone, PartialEq)]
pub(super) struct LastRead {
    pub(super) fingerprint: Fingerprint,
    /// In the lower tree. It is empty if it is too long, or format 1 did not keep it.
    pub(super) path: Vec<u8>,
    /// It was before the changes were last reset, so it is no ground for a conflict.
    pub(super) predates_reset: bool,
}

/// The hash of its path. An open does not say by which name it came, so a file with several is
/// known by its identity first.
fn keys(file: &LowerFile, path_hash: u64) -> impl Iterator<Item = u64> {
    (file.attributes.nlink > 1).then(|| identity(&file.attributes)).into_iter().chain([path_hash])
}

impl MergedFs {
    /// `open` is the original of `node`.
    pub(super) fn note_read(
        &self,
        node: &OverlayNode,
        open: &File,
        path_hash: u64,
    ) -> Result<Fingerprint> {
        let (epoch, (file, _)) = (self.epoch.load(Acquire), self.lower.examine(&open.handle())?);
        let mut fingerprint = self.lower.fingerprint_attributes(&file.attributes);
        let (former, predates_reset) = self.entry(&file, path_hash).unzip();
        if let Some(known) = former.filter(|former| {
            former.agrees_with(&fingerprint) && !former.is_racy && predates_reset == Some(false)
        }) {
            return Ok(known);
        }
        if fingerprint.is_racy || file.attributes.size <= MAX_DIGESTED {
            fingerprint.contents =
                digest_file(file.attributes.size, |buffer, at| open.read_at(buffer, at));
        }
        fingerprint.follows_another = former
            .is_some_and(|former| former.follows_another || !former.is_same_version(&fingerprint));
        let is_outdated = |view: MergedView| {
            view.state.record_of(node).is_none() && view.lower_location(node).is_err()
        };
        if (former, predates_reset) != (Some(fingerprint), Some(false)) && !self.view(is_outdated) {
            let path = self.state.read().lower_path(node).unwrap_or_default();
            let entry = |key| {
                (key, Some(LastRead { fingerprint, path: path.clone(), predates_reset: false }))
            };
            let mut opened = self.opened.lock();
            // An apply forgets what was read of the files that it replaces, and may just have done so.
            if epoch % 2 == 0 && self.epoch.load(Acquire) == epoch {
                self.enter(&mut opened, keys(&file, path_hash).map(entry).collect());
            }
        }
        Ok(fingerprint)
    }

    pub(super) fn set_opened(&self, entries: Vec<(u64, Option<LastRead>)>) {
        self.enter(&mut self.opened.lock(), entries);
    }

    fn enter(&self, opened: &mut HashMap<u64, LastRead>, entries: Vec<(u64, Option<LastRead>)>) {
        if !entries.is_empty() {
            self.store.record_reads(&entries);
        }
        for (key, entry) in entries {
            match entry {
                Some(entry) => opened.insert(key, entry),
                None => opened.remove(&key),
            };
        }
    }

    pub(super) fn forget_opened(&self, pick: impl Fn(u64, &LastRead) -> bool) {
        let opened = self.opened.lock();
        let picked =
            opened.iter().filter(|entry| pick(*entry.0, entry.1)).map(|entry| (*entry.0, None));
        let picked = picked.collect();
        drop(opened);
        self.set_opened(picked);
    }

    pub(super) fn date_opened(&self) {
        let opened = self.opened.lock();
        let current = opened.iter().filter(|entry| !entry.1.predates_reset);
        let dated = current
            .map(|(&key, opened)| (key, Some(LastRead { predates_reset: true, ..opened.clone() })))
            .collect();
        drop(opened);
        self.set_opened(dated);
    }

    /// With whether it is dated.
    fn entry(&self, file: &LowerFile, path_hash: u64) -> Option<(Fingerprint, bool)> {
        let opened = self.opened.lock();
        let found = keys(file, path_hash).find_map(|key| opened.get(&key));
        found
            .filter(|_| !file.attributes.file_type.is_dir())
            .map(|found| (found.fingerprint, found.predates_reset))
    }

    pub(super) fn last_read(&self, file: &LowerFile, path_hash: u64) -> Option<Fingerprint> {
        let (fingerprint, predates_reset) = self.entry(file, path_hash)?;
        match predates_reset.then(|| self.lower.likeness(file, &fingerprint)) {
            None | Some(Likeness::Untouched) => Some(fingerprint),
            Some(likeness) => Some(Fingerprint {
                follows_another: fingerprint.follows_another || likeness == Likeness::Changed,
                ..self.lower.fingerprint(file)
            }),
        }
    }

    /// How it was when it was last opened; or if it never has been, how it is.
    pub(super) fn fingerprint(&self, file: &LowerFile, path_hash: u64) -> Fingerprint {
        self.last_read(file, path_hash).unwrap_or_else(|| self.lower.fingerprint(file))
    }
}
