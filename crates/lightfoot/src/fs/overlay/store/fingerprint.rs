//! Digests that are the same in every process: of a path, of an identity, and of how a file was.

use crate::fs::overlay::digest::{mix, mix_time, time_digest};
use crate::types::Attributes;

/// Tells apart lower files that have, or had, one inode number. A file with one name is known by
/// that too, since not every filesystem records births.
pub(crate) fn generation_of(file: &Attributes, path_hash: u64) -> u64 {
    let sum = file.file_type.to_mode().into();
    match file.nlink > 1 && !file.file_type.is_dir() {
        true => mix_time(sum, file.created.unwrap_or(file.modified)),
        false => mix_time(mix(sum, path_hash), file.created.unwrap_or_default()),
    }
}

/// The same for as long as the file exists, whatever is done to it.
pub(crate) fn identity(file: &Attributes) -> u64 {
    mix_time(mix(0, file.ino), file.created.unwrap_or_default())
}

/// Of its type, mode and owner.
pub(crate) fn rights(file: &Attributes) -> u64 {
    [file.file_type.to_mode() | file.mode, file.uid, file.gid]
        .map(u64::from)
        .into_iter()
        .fold(0, mix)
}

/// Of what a faithful copy of a file has in common with it, whoever makes the copy.
pub(crate) fn stat_digest(file: &Attributes) -> u64 {
    mix_time(mix(mix(0, (file.file_type.to_mode() | file.mode).into()), file.size), file.modified)
}

/// How a lower file was. Of a directory it says only that it is one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Fingerprint {
    pub(crate) is_dir: bool,
    pub(crate) fields: u64,
    /// Of the change time, if the file had one name. New names elsewhere change that time too.
    pub(crate) changed: Option<u64>,
    /// With them, a file that was only touched or written again is known to be the same.
    pub(crate) contents: Option<u64>,
    /// See [`rights`]. Format 1 has 0.
    pub(crate) rights: u64,
    /// It had just been changed, so its times may not show the next change.
    pub(crate) is_racy: bool,
    /// The program had read another version of it before this one.
    pub(crate) follows_another: bool,
}

impl Fingerprint {
    /// Of what linking and renaming the file leave as it is.
    pub(crate) fn bare(file: &Attributes) -> Fingerprint {
        if file.file_type.is_dir() {
            return Fingerprint { is_dir: true, ..Fingerprint::default() };
        }
        let rights = rights(file);
        let fields = mix_time(mix(mix(rights, file.ino), file.size), file.modified);
        Fingerprint { fields, rights, ..Fingerprint::default() }
    }

    pub(crate) fn timed(file: &Attributes) -> Fingerprint {
        let has_one_name = file.nlink == 1 && !file.file_type.is_dir();
        Fingerprint {
            changed: has_one_name.then(|| time_digest(file.changed)),
            ..Fingerprint::bare(file)
        }
    }

    /// Whether both have the same attributes, as far as both tell.
    pub(crate) fn agrees_with(&self, other: &Fingerprint) -> bool {
        (self.is_dir, self.fields) == (other.is_dir, other.fields)
            && self.changed.zip(other.changed).is_none_or(|(one, other)| one == other)
    }

    pub(crate) fn is_same_version(&self, other: &Fingerprint) -> bool {
        match self.contents.zip(other.contents) {
            Some((one, other)) => one == other,
            None => self.agrees_with(other),
        }
    }
}
