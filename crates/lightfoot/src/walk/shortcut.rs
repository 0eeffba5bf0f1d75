//! The commonest walk, with none of the general one's state: a directory that the memo knows, or
//! the start itself, and then one ordinary step for a plain name.

use super::memo::{self, Key};
use super::mode::Mode;
use super::{Goal, Pinned, Query};
use crate::mount::Spot;
use crate::names::{Name, padded_words};
use crate::sync::{Hint, Idea};
use crate::testing::{Stall, WalkMode, memo_is_on, stall, walk_mode};
use crate::types::{NAME_MAX, PATH_MAX, Packed, Resolve};

/// Where the shortcut ends.
pub(super) enum Glimpse<'g, 'p> {
    /// At the query's goal.
    Goal(Spot<'g>),
    /// In a directory that lacks this last name.
    Gap(Spot<'g>, &'p [u8]),
}

/// `None` if the query needs more than this, be it only an error.
#[inline(always)]
pub(super) fn glimpse<'g, 'p: 'g>(
    pinned: &mut Pinned<'g>,
    query: &Query<'p>,
) -> Option<Glimpse<'g, 'p>> {
    let path = query.path?;
    if path.len() >= PATH_MAX
        || !memo_is_on()
        || walk_mode() != WalkMode::PinnedFirst
        || Idea::SharedLookups.is_off()
    {
        return None;
    }
    let (directories, name, head) = split_last_name(path)?;
    // No table has any other name, so this is not asked of one that is found.
    let is_plain = || (1..=NAME_MAX).contains(&name.len()) && !matches!(name, b"." | b"..");
    let mut hint = Hint::NONE;
    let dir = if directories.len() > 1 {
        // The memo has no record for flags that the walk refuses.
        let key = Key::new(pinned.context, query, directories);
        let recalled =
            memo::recall(&key, pinned.attempt().is_exact, &mut pinned.now, pinned.guard)?;
        (hint, pinned.is_canonical) = (recalled.hint, recalled.is_canonical);
        recalled.dir
    } else {
        let start = query.first_spot(pinned.context);
        let is_refused = query.resolve.contains(Resolve::BENEATH)
            && (!directories.is_empty() || query.resolve.contains(Resolve::IN_ROOT));
        if is_refused
            || start.mount.is_killed()
            || !start.entry.is_dir()
            || pinned.may_search(&start).is_err()
            || pinned.attempt().has_assumed.get()
        {
            return None;
        }
        start
    };
    if query.goal == Goal::Parent {
        return is_plain().then_some(Glimpse::Goal(dir));
    }
    if query.rechecks_in(dir) {
        return None;
    }
    stall(Stall::Step);
    let prepared = Name::with_head(name, head, &dir.mount.tree.keys);
    hint.prefetch(prepared.hash);
    let Some(child) = pinned.search(dir, &prepared).ok()? else {
        return is_plain().then_some(Glimpse::Gap(dir, name));
    };
    pinned.came_by_name = true;
    let is_the_end = !child.entry.leads_on(query.follow)
        && Packed::is_public(child.node().word(Packed::SUMMARY));
    is_the_end.then_some(Glimpse::Goal(child))
}

/// The path up to its last slash, the name after that, and the name's [`padded_words`]. `None` if
/// the name has a NUL.
#[inline(always)]
fn split_last_name(path: &[u8]) -> Option<(&[u8], &[u8], [u64; 2])> {
    // Most names end within one word, which then is their head with no further branch.
    let (len, head) = match path.last_chunk().map(|word| (word, plain_suffix(word))) {
        Some((word, Some(len))) => {
            (len, Some([u64::from_le_bytes(*word) >> 8 >> (56 - 8 * len), 0]))
        }
        _ => (plain_suffix_of_path(path), None),
    };
    let (directories, name) = path.split_at_checked(path.len() - len)?;
    let head = match head {
        Some(head) => head,
        None => padded_words(name),
    };
    (directories.last() != Some(&0)).then_some((directories, name, head))
}

/// How many bytes follow the last slash or NUL, if there is one.
#[inline(always)]
fn plain_suffix(bytes: &[u8; 8]) -> Option<usize> {
    const ONES: u64 = u64::MAX / 0xff;
    // Big-endian, as a borrow spoils the bytes above the first that is zero.
    let word = u64::from_be_bytes(*bytes);
    let borrowed = word.wrapping_sub(ONES) | (word ^ (ONES * u64::from(b'/'))).wrapping_sub(ONES);
    let found = borrowed & !word & ONES << 7;
    (found != 0).then(|| found.trailing_zeros() as usize / 8)
}

/// How many bytes follow the last slash or NUL, or else the start.
#[inline(always)]
fn plain_suffix_of_path(path: &[u8]) -> usize {
    let mut rest = path;
    while let Some((before, word)) = rest.split_last_chunk() {
        if let Some(len) = plain_suffix(word) {
            return path.len() - rest.len() + len;
        }
        rest = before;
    }
    path.len() - rest.iter().rposition(|&byte| byte == b'/' || byte == 0).map_or(0, |at| at + 1)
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
                (0..random.usize(..30)).map(|_| *random.choice(alphabet).unwrap()).collect();
            let start = path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
            let (directories, name) = path.split_at(start);
            let expected = (!name.contains(&0)).then(|| (directories, name, padded_words(name)));
            assert_eq!(split_last_name(&path), expected, "{path:?}");
        }
    }
}
