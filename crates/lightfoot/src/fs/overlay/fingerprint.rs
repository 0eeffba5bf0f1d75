//! Digests that are the same in every process: of a path, of an identity, and of how a file was.

use std::time::{Duration, SystemTime};

use super::lower::{Lower, LowerFile, Sharing};
use crate::types::{Attributes, FileType, Result, Timestamp};

/// A file that was changed this lately could be changed again with its times staying the same.
const CLOCK_TICK: Duration = Duration::from_millis(25);
/// The contents of such a file are digested too, up to this length.
pub(super) const MAX_DIGESTED: u64 = 1 << 20;
/// A whole number of words.
const DIGESTED_AT_ONCE: u64 = 128 << 10;

/// Good against accidents, not against an opponent.
pub(super) fn digest(seed: u64, bytes: &[u8]) -> u64 {
    mix_words(mix(seed, bytes.len() as u64), bytes)
}

fn mix_words(sum: u64, bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let last = rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
    let sum = words.iter().map(|word| u64::from_le_bytes(*word)).fold(sum, mix);
    if rest.is_empty() { sum } else { mix(sum, last) }
}

/// The [`digest`] of a file's first `len` bytes. `None` if they cannot be read.
pub(super) fn digest_file(
    len: u64,
    read_at: impl Fn(&mut [u8], u64) -> Result<usize>,
) -> Option<u64> {
    let (mut buffer, mut sum) = (vec![0; len.min(DIGESTED_AT_ONCE) as usize], mix(0, len));
    for start in (0..len).step_by(DIGESTED_AT_ONCE as usize) {
        let (part, mut filled) = (&mut buffer[..(len - start).min(DIGESTED_AT_ONCE) as usize], 0);
        while filled < part.len() {
            let count = read_at(&mut part[filled..], start + filled as u64);
            filled += count.ok().filter(|&count| count > 0)?;
        }
        sum = mix_words(sum, part);
    }
    Some(sum)
}

pub(super) fn time_digest(time: Timestamp) -> u64 {
    mix_time(0, time)
}

pub(super) fn mix(sum: u64, word: u64) -> u64 {
    let product = u128::from(sum ^ word ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}

fn mix_time(sum: u64, time: Timestamp) -> u64 {
    mix(mix(sum, time.seconds().cast_unsigned()), time.nanoseconds().into())
}

/// Tells apart lower files that have, or had, one inode number. A file with one name is known by
/// that too, since not every filesystem records births.
pub(super) fn generation_of(file: &Attributes, path_hash: u64) -> u64 {
    let sum = file.file_type.to_mode().into();
    match file.nlink > 1 && !file.file_type.is_dir() {
        true => mix_time(sum, file.created.unwrap_or(file.modified)),
        false => mix_time(mix(sum, path_hash), file.created.unwrap_or_default()),
    }
}

/// The same for as long as the file exists, whatever is done to it.
pub(super) fn identity(file: &Attributes) -> u64 {
    mix_time(mix(0, file.ino), file.created.unwrap_or_default())
}

/// Of its type, mode and owner.
pub(super) fn rights(file: &Attributes) -> u64 {
    [file.file_type.to_mode() | file.mode, file.uid, file.gid]
        .map(u64::from)
        .into_iter()
        .fold(0, mix)
}

/// Of what a faithful copy of a file has in common with it, whoever makes the copy.
pub(super) fn stat_digest(file: &Attributes) -> u64 {
    mix_time(mix(mix(0, (file.file_type.to_mode() | file.mode).into()), file.size), file.modified)
}

/// How a lower file was. Of a directory it says only that it is one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Fingerprint {
    pub(super) is_dir: bool,
    pub(super) fields: u64,
    /// Of the change time, if the file had one name. New names elsewhere change that time too.
    pub(super) changed: Option<u64>,
    /// With them, a file that was only touched or written again is known to be the same.
    pub(super) contents: Option<u64>,
    /// See [`rights`]. Format 1 has 0.
    pub(super) rights: u64,
    /// It had just been changed, so its times may not show the next change.
    pub(super) is_racy: bool,
    /// The program had read another version of it before this one.
    pub(super) follows_another: bool,
}

/// How a file compares with a stamp.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Likeness {
    Untouched,
    /// It has the same contents, mode and owner, but other times or another inode.
    Rewritten,
    Changed,
}

impl Fingerprint {
    /// Of what linking and renaming the file leave as it is.
    pub(super) fn bare(file: &Attributes) -> Fingerprint {
        if file.file_type.is_dir() {
            return Fingerprint { is_dir: true, ..Fingerprint::default() };
        }
        let rights = rights(file);
        let fields = mix_time(mix(mix(rights, file.ino), file.size), file.modified);
        Fingerprint { fields, rights, ..Fingerprint::default() }
    }

    pub(super) fn timed(file: &Attributes) -> Fingerprint {
        let has_one_name = file.nlink == 1 && !file.file_type.is_dir();
        Fingerprint {
            changed: has_one_name.then(|| time_digest(file.changed)),
            ..Fingerprint::bare(file)
        }
    }

    /// Whether both have the same attributes, as far as both tell.
    pub(super) fn agrees_with(&self, other: &Fingerprint) -> bool {
        (self.is_dir, self.fields) == (other.is_dir, other.fields)
            && self.changed.zip(other.changed).is_none_or(|(one, other)| one == other)
    }

    pub(super) fn is_same_version(&self, other: &Fingerprint) -> bool {
        match self.contents.zip(other.contents) {
            Some((one, other)) => one == other,
            None => self.agrees_with(other),
        }
    }
}

impl Lower {
    /// Of a regular file's contents or a symlink's target.
    pub(super) fn digest_of(&self, file: &LowerFile) -> Option<u64> {
        match file.attributes.file_type {
            FileType::File => {
                let open = self.task.open(&file.handle).ok()?;
                digest_file(file.attributes.size, |buffer, offset| open.read_at(buffer, offset))
            }
            FileType::Symlink => Some(digest(0, &self.link_target(&file.handle).ok()?)),
            _ => None,
        }
    }

    /// It has contents only if it needs them.
    pub(super) fn fingerprint(&self, file: &LowerFile) -> Fingerprint {
        let fingerprint = self.fingerprint_attributes(&file.attributes);
        Fingerprint {
            contents: fingerprint.is_racy.then(|| self.digest_of(file)).flatten(),
            ..fingerprint
        }
    }

    pub(super) fn fingerprint_attributes(&self, file: &Attributes) -> Fingerprint {
        let is_racy = self.sharing != Sharing::Frozen
            && file.file_type.is_file()
            && file.size <= MAX_DIGESTED
            && file.changed > (SystemTime::now() - CLOCK_TICK).into();
        Fingerprint { is_racy, ..Fingerprint::timed(file) }
    }

    pub(super) fn likeness(&self, file: &LowerFile, fingerprint: &Fingerprint) -> Likeness {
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
