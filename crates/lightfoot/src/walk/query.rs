//! What a walk is asked to find.

use super::Attempt;
use crate::mount::{Place, PlaceRef};
use crate::types::{Errno, PATH_MAX, Resolve};

/// Where a walk is to stop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Goal {
    /// What the whole path leads to.
    Object,
    /// The same, or the directory that lacks the last name, for `O_CREAT`.
    ObjectOrAbsent,
    /// The directory that the last name is to be looked up in.
    Parent,
}

/// The arguments of a walk: like the `dfd`, name and `LOOKUP_*` flags of Linux's `nameidata`.
#[derive(Clone, Copy)]
pub(crate) struct Query<'a> {
    /// Where a relative path starts, if not at the working directory.
    pub(crate) start: Option<&'a Place>,
    /// `None` asks for the start itself.
    pub(crate) path: Option<&'a [u8]>,
    pub(crate) resolve: Resolve,
    /// Whether to follow a symlink at the end. A trailing slash follows it anyway.
    pub(crate) follow: bool,
    pub(crate) goal: Goal,
    /// The call will open or change the file that is found.
    pub(crate) acts: bool,
}

/// The last component of a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LastName<'a> {
    /// There is none: the path is all slashes.
    Root,
    Dot,
    DotDot,
    Name(&'a [u8]),
}

impl<'a> LastName<'a> {
    #[inline]
    pub(super) fn of(name: &'a [u8]) -> LastName<'a> {
        match name {
            b"" => LastName::Root,
            b"." => LastName::Dot,
            b".." => LastName::DotDot,
            _ => LastName::Name(name),
        }
    }
}

/// Where the last component of `path` starts and ends; slashes may follow it. If there is none,
/// both are the path's length.
#[inline]
pub(super) fn last_component(path: &[u8]) -> (usize, usize) {
    let Some(last) = path.iter().rposition(|&byte| byte != b'/') else {
        return (path.len(), path.len());
    };
    (path[..last].iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1), last + 1)
}

/// The path up to its last slash, and the name after that. `None` if the name has a NUL.
#[inline(always)]
pub(super) fn split_last_name(path: &[u8]) -> Option<(&[u8], &[u8])> {
    let (directories, name) = path.split_at_checked(after_last_slash_or_nul(path))?;
    (directories.last() != Some(&0)).then_some((directories, name))
}

/// The index after the last slash or NUL, or 0. It tests 16 bytes at a time, which covers most names.
#[inline(always)]
fn after_last_slash_or_nul(mut path: &[u8]) -> usize {
    const ONES: u128 = u128::MAX / 0xff;
    while let Some((before, bytes)) = path.split_last_chunk() {
        // Big-endian, so that the last byte is the lowest. The subtraction's borrow can cause false
        // matches, but only above the lowest true one.
        let word = u128::from_be_bytes(*bytes);
        let borrowed =
            word.wrapping_sub(ONES) | (word ^ (ONES * u128::from(b'/'))).wrapping_sub(ONES);
        let found = borrowed & !word & ONES << 7;
        if found != 0 {
            return path.len() - found.trailing_zeros() as usize / 8;
        }
        path = before;
    }
    path.iter().rposition(|&byte| byte == b'/' || byte == 0).map_or(0, |at| at + 1)
}

impl<'a> Query<'a> {
    #[inline]
    pub(crate) fn for_parent(self) -> Query<'a> {
        Query { goal: Goal::Parent, ..self }
    }

    #[inline]
    pub(crate) fn for_change(self) -> Query<'a> {
        Query { acts: true, ..self }
    }

    /// The last component, and whether a slash follows it.
    #[inline]
    pub(crate) fn last(&self) -> (LastName<'a>, bool) {
        let path = self.path.unwrap_or_default();
        let (start, end) = last_component(path);
        (LastName::of(&path[start..end]), end < path.len())
    }

    /// Whether both paths spell the same parent directory, so that one walk to it serves both.
    #[inline]
    pub(crate) fn is_beside(&self, other: &Query) -> bool {
        let (Some(path), Some(other_path)) = (self.path, other.path) else { return false };
        let (directories, name) = path.split_at(last_component(path).0);
        let (other_directories, other_name) = other_path.split_at(last_component(other_path).0);
        self.start.map(std::ptr::from_ref) == other.start.map(std::ptr::from_ref)
            && (self.resolve, directories) == (other.resolve, other_directories)
            && !(name.is_empty() || other_name.is_empty())
            && path.len() < PATH_MAX
            && !name.contains(&0)
    }

    /// Whether the back end must be asked about the last name, which is in `dir`, even if its lease is
    /// valid.
    #[inline(always)]
    pub(super) fn rechecks_in(&self, dir: PlaceRef) -> bool {
        self.acts && dir.sb().protocol.rechecks_last_name()
    }

    #[inline]
    pub(super) fn is_scoped(&self) -> bool {
        self.resolve.intersects(Resolve::BENEATH | Resolve::IN_ROOT)
    }

    /// The checks that do not depend on the files. The check for a NUL is left to the walk, because a hit
    /// in the path cache proves that most of the path has none.
    #[inline]
    pub(super) fn check(&self, attempt: &Attempt) -> Result<(), Errno> {
        if self.resolve.contains(Resolve::BENEATH | Resolve::IN_ROOT) {
            return Err(Errno::EINVAL);
        }
        match self.path.map(<[u8]>::len) {
            None if self.goal != Goal::Parent => Ok(()),
            None | Some(0) => Err(Errno::ENOENT),
            Some(PATH_MAX..) => Err(Errno::ENAMETOOLONG),
            Some(_) => {
                attempt.has_walked.set(true);
                Ok(())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_name_is_found_a_word_at_a_time_as_it_is_a_byte_at_a_time() {
        let mut random = fastrand::Rng::with_seed(4);
        let alphabet = b"aaaaaaaaaaaaaaaaaaaa..\x01\x2e\x30\x80\xaf\xff//\0";
        for _ in 0..100_000 {
            let path: Vec<u8> =
                (0..random.usize(..50)).map(|_| *random.choice(alphabet).unwrap()).collect();
            let start = path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
            let expected = Some(path.split_at(start)).filter(|(_, name)| !name.contains(&0));
            assert_eq!(split_last_name(&path), expected, "{path:?}");
        }
    }
}
