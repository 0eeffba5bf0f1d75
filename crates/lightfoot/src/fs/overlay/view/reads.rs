//! Noting how each lower file is when the program opens it, and choosing the fingerprint that a
//! change to the file is judged against.

use std::sync::atomic::Ordering::Acquire;

use super::MergedFs;
use super::file::OverlayFile;
use super::likeness::Likeness;
use super::lower::LowerFile;
use super::merged::MergedView;
use super::node::OverlayNode;
use crate::api::File;
use crate::fs::overlay::digest::digest_file;
use crate::fs::overlay::store::{Fingerprint, LastRead, identity};
use crate::types::{Attributes, Result};

/// A longer file is not read just because it is opened, unless it is racy. If the user touches such
/// a file after the program opened it, and the program changes it, that is a conflict.
const MAX_DIGESTED_AT_OPEN: u64 = 128 << 10;

/// The keys under which a file's last read is stored. One is the digest of its path. An open does
/// not say by which name it came, so a file with several names is looked up by its identity first.
fn keys(file: &LowerFile, path_hash: u64) -> impl Iterator<Item = u64> {
    (file.attributes.nlink > 1).then(|| identity(&file.attributes)).into_iter().chain([path_hash])
}

impl MergedFs {
    /// Notes that the program has opened `node`, whose original is `open`. Returns the fingerprint,
    /// and the attributes that it was taken from.
    pub(super) fn note_read(
        &self,
        node: &OverlayNode,
        open: &File,
        path_hash: u64,
    ) -> Result<(Fingerprint, Attributes)> {
        let (epoch, (file, _)) = (self.epoch.load(Acquire), self.lower.examine(&open.handle())?);
        let mut fingerprint = self.lower.fingerprint_attributes(&file.attributes);
        let (former, predates_reset) = self.find_read(&file, path_hash).unzip();
        if let Some(known) = former.filter(|former| {
            former.agrees_with(&fingerprint) && !former.is_racy && predates_reset == Some(false)
        }) {
            return Ok((known, file.attributes));
        }
        if fingerprint.is_racy || file.attributes.size <= MAX_DIGESTED_AT_OPEN {
            // If each overlay of a stack read the file through all those below it, the cost would grow with the
            // square of the depth. A file whose change time is in the future would pay that at every open.
            let from_below = open
                .backend_file::<OverlayFile>()
                .and_then(|below| below.contents_digest(&file.attributes));
            fingerprint.contents = from_below.or_else(|| {
                digest_file(file.attributes.size, |buffer, at| open.read_at(buffer, at))
            });
        }
        fingerprint.follows_another = former
            .is_some_and(|former| former.follows_another || !former.is_same_version(&fingerprint));
        let is_outdated = |view: MergedView| {
            view.state.record_of(node.id()).is_none() && view.lower_location(node).is_err()
        };
        if (former, predates_reset) != (Some(fingerprint), Some(false)) && !self.view(is_outdated) {
            let path = node.lower_path(&self.store.state()).unwrap_or_default();
            let entry = |key| {
                (key, Some(LastRead { fingerprint, path: path.clone(), predates_reset: false }))
            };

            // An apply forgets the reads of the files that it replaces. If one has run meanwhile,
            // this read must not come back.
            let is_current = || epoch % 2 == 0 && self.epoch.load(Acquire) == epoch;
            self.store.set_reads_if(is_current, keys(&file, path_hash).map(entry).collect());
        }
        Ok((fingerprint, file.attributes))
    }

    /// The fingerprint from the file's last read, and whether that predates a reset.
    fn find_read(&self, file: &LowerFile, path_hash: u64) -> Option<(Fingerprint, bool)> {
        self.store.find_read(keys(file, path_hash)).filter(|_| !file.attributes.file_type.is_dir())
    }

    /// The fingerprint from the program's last open of the file, if there was one. If that predates
    /// a reset and the file has changed since, the present fingerprint is returned, marked as
    /// following another version.
    pub(super) fn last_read(&self, file: &LowerFile, path_hash: u64) -> Option<Fingerprint> {
        let (fingerprint, predates_reset) = self.find_read(file, path_hash)?;
        match predates_reset.then(|| self.lower.likeness(file, &fingerprint)) {
            None | Some(Likeness::Untouched) => Some(fingerprint),
            Some(likeness) => Some(Fingerprint {
                follows_another: fingerprint.follows_another || likeness == Likeness::Changed,
                ..self.lower.fingerprint(file)
            }),
        }
    }

    /// The fingerprint from the program's last open of the file, or the present one if it never
    /// opened it.
    pub(super) fn fingerprint(&self, file: &LowerFile, path_hash: u64) -> Fingerprint {
        self.last_read(file, path_hash).unwrap_or_else(|| self.lower.fingerprint(file))
    }
}
