//! Digests of a file's attributes, by which a later process can tell whether it is the same file
//! and whether it has changed.

use crate::fs::overlay::digest::{mix, mix_time, time_digest};
use crate::types::Attributes;

/// The generation of a lower file, which tells apart files that have or had the same inode number.
/// Not every filesystem records births, so the path of a file with one name counts too.
pub(crate) fn generation_of(file: &Attributes, path_hash: u64) -> u64 {
    let sum = file.file_type.to_mode().into();
    match file.nlink > 1 && !file.file_type.is_dir() {
        true => mix_time(sum, file.created.unwrap_or(file.modified)),
        false => mix_time(mix(sum, path_hash), file.created.unwrap_or_default()),
    }
}

/// A digest of the inode number and the time of birth. It stays the same for as long as the file
/// exists.
pub(crate) fn identity(file: &Attributes) -> u64 {
    mix_time(mix(0, file.ino), file.created.unwrap_or_default())
}

/// A digest of the type, mode and owner.
pub(crate) fn rights(file: &Attributes) -> u64 {
    [file.file_type.to_mode() | file.mode, file.uid, file.gid]
        .map(u64::from)
        .into_iter()
        .fold(0, mix)
}

/// A digest of the type, mode, size and modification time. A faithful copy of a file has the same
/// one, whoever makes the copy.
pub(crate) fn stat_digest(file: &Attributes) -> u64 {
    mix_time(mix(mix(0, (file.file_type.to_mode() | file.mode).into()), file.size), file.modified)
}

/// How a lower file was at some moment. A conflict is a file that no longer matches its
/// fingerprint. That of a directory says only that it is a directory.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Fingerprint {
    pub(crate) is_dir: bool,
    /// A digest of the type, mode, owner, inode number, size and modification time.
    pub(crate) fields: u64,
    /// A digest of the change time, if the file had one name. With several, a link or unlink
    /// elsewhere would change that time too.
    pub(crate) changed: Option<u64>,
    /// A digest of the contents, if they were read. It shows that a file which was only touched, or
    /// written with the same bytes, is still the same.
    pub(crate) contents: Option<u64>,
    /// See [`rights`]. It is 0 in a fingerprint from format 1.
    pub(crate) rights: u64,
    /// The file had changed so recently that another change might get the same times, as in git's
    /// "racily clean" entries. Only `contents` can then show that it is unchanged.
    pub(crate) is_racy: bool,
    /// The program had read another version of the file before this one.
    pub(crate) follows_another: bool,
}

impl Fingerprint {
    /// A fingerprint without the change time, so that linking or renaming the file does not alter
    /// it.
    pub(crate) fn bare(file: &Attributes) -> Fingerprint {
        if file.file_type.is_dir() {
            return Fingerprint { is_dir: true, ..Fingerprint::default() };
        }
        let rights = rights(file);
        let fields = mix_time(mix(mix(rights, file.ino), file.size), file.modified);
        Fingerprint { fields, rights, ..Fingerprint::default() }
    }

    /// A fingerprint with the change time, where that is reliable.
    pub(crate) fn timed(file: &Attributes) -> Fingerprint {
        let has_one_name = file.nlink == 1 && !file.file_type.is_dir();
        Fingerprint {
            changed: has_one_name.then(|| time_digest(file.changed)),
            ..Fingerprint::bare(file)
        }
    }

    /// Whether both show the same attributes. The change time counts only if both have it.
    pub(crate) fn agrees_with(&self, other: &Fingerprint) -> bool {
        (self.is_dir, self.fields) == (other.is_dir, other.fields)
            && self.changed.zip(other.changed).is_none_or(|(one, other)| one == other)
    }

    /// Compares the contents if both have them, and otherwise the attributes.
    pub(crate) fn is_same_version(&self, other: &Fingerprint) -> bool {
        match self.contents.zip(other.contents) {
            Some((one, other)) => one == other,
            None => self.agrees_with(other),
        }
    }
}
