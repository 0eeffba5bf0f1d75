//! Digests that are the same in every process: of a path, of an identity, and of how a file was.

use std::time::{Duration, SystemTime};

use super::lower::{Lower, Original, Sharing};
use crate::types::{Attributes, Timestamp};

/// A file that was changed this lately could be changed again with its times staying the same.
const CLOCK_TICK: Duration = Duration::from_millis(25);
/// The contents of such a file are digested too, up to this length.
const MAX_DIGESTED: u64 = 1 << 20;

/// Good against accidents, not against an opponent.
pub(super) fn digest(seed: u64, bytes: &[u8]) -> u64 {
    let word = |part: &[u8]| part.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
    bytes.chunks(8).map(word).fold(mix(seed, bytes.len() as u64), mix)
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
pub(super) fn generation(file: &Attributes, path_hash: u64) -> u64 {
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

/// How a lower file was. Of a directory it says only that it is one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Stamp {
    pub(super) is_dir: bool,
    pub(super) fields: u64,
    /// Of the change time, if the file had one name. New names elsewhere change that time too.
    pub(super) changed: Option<u64>,
    pub(super) contents: Option<u64>,
}

impl Stamp {
    /// Of what linking and renaming the file leave as it is.
    pub(super) fn bare(file: &Attributes) -> Stamp {
        if file.file_type.is_dir() {
            return Stamp { is_dir: true, ..Stamp::default() };
        }
        let ids = [file.file_type.to_mode() | file.mode, file.uid, file.gid].map(u64::from);
        let sum = ids.into_iter().chain([file.ino, file.size]).fold(0, mix);
        Stamp { fields: mix_time(sum, file.modified), ..Stamp::default() }
    }

    fn timed(file: &Attributes) -> Stamp {
        let has_one_name = file.nlink == 1 && !file.file_type.is_dir();
        Stamp { changed: has_one_name.then(|| mix_time(0, file.changed)), ..Stamp::bare(file) }
    }
}

impl Lower {
    fn digest_of(&self, file: &Original) -> Option<u64> {
        let is_small = file.attributes.file_type.is_file() && file.attributes.size <= MAX_DIGESTED;
        is_small.then(|| Some(digest(0, &self.task.read(&file.handle).ok()?)))?
    }

    pub(super) fn stamp(&self, file: &Original) -> Stamp {
        let is_recent = self.sharing != Sharing::Frozen
            && file.attributes.changed > (SystemTime::now() - CLOCK_TICK).into();
        Stamp {
            contents: is_recent.then(|| self.digest_of(file)).flatten(),
            ..Stamp::timed(&file.attributes)
        }
    }

    /// With `is_moved`, an apply that was interrupted may have linked the file.
    pub(super) fn is_as_stamped(&self, file: &Original, stamp: &Stamp, is_moved: bool) -> bool {
        let now = Stamp::timed(&file.attributes);
        (now.is_dir, now.fields) == (stamp.is_dir, stamp.fields)
            && (is_moved || now.changed.zip(stamp.changed).is_none_or(|(now, then)| now == then))
            && stamp.contents.is_none_or(|contents| self.digest_of(file) == Some(contents))
    }
}
