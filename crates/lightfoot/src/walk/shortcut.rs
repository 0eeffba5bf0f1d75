//! The commonest walk, with none of the general one's state: a directory that the memo knows, or
//! the start itself, and then one ordinary step for a plain name.

use super::memo::{self, Key};
use super::mode::Mode;
use super::{Goal, Pinned, Query};
use crate::mount::Spot;
use crate::names::Name;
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
    let path = query.path.filter(|path| path.len() < PATH_MAX)?;
    let (directories, name) = path.split_at(last_name_start(path)?);
    let is_plain = (1..=NAME_MAX).contains(&name.len()) && !matches!(name, b"." | b"..");
    if !is_plain
        || !memo_is_on()
        || walk_mode() != WalkMode::PinnedFirst
        || Idea::SharedLookups.is_off()
    {
        return None;
    }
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
        return Some(Glimpse::Goal(dir));
    }
    if query.rechecks_in(dir) {
        return None;
    }
    stall(Stall::Step);
    let prepared = Name::new(name, &dir.mount.tree.keys);
    hint.prefetch(prepared.hash);
    let Some(child) = pinned.search(dir, &prepared).ok()? else {
        return Some(Glimpse::Gap(dir, name));
    };
    pinned.came_by_name = true;
    let is_the_end = !child.entry.leads_on(query.follow)
        && Packed::is_public(child.node().word(Packed::SUMMARY));
    is_the_end.then_some(Glimpse::Goal(child))
}

/// Where the part after the last slash starts, or `None` if that part has a NUL.
#[inline(always)]
fn last_name_start(path: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::MAX / 0xff;
    const LOW_BITS: u64 = ONES * 0x7f;
    // The top bit of each byte that is zero, and of no other.
    let zero_bytes = |word: u64| !((word & LOW_BITS).wrapping_add(LOW_BITS) | word | LOW_BITS);

    let mut rest = path;
    while let Some((before, last)) = rest.split_last_chunk::<8>() {
        let word = u64::from_le_bytes(*last);
        let (slashes, nuls) = (zero_bytes(word ^ (ONES * u64::from(b'/'))), zero_bytes(word));
        if nuls != 0 {
            return None;
        }
        if slashes != 0 {
            return Some(rest.len() - slashes.leading_zeros() as usize / 8);
        }
        rest = before;
    }
    match rest.iter().rposition(|&byte| byte == b'/' || byte == 0) {
        Some(at) => (rest[at] == b'/').then_some(at + 1),
        None => Some(0),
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
                (0..random.usize(..30)).map(|_| *random.choice(alphabet).unwrap()).collect();
            let start = path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
            match last_name_start(&path) {
                Some(found) => assert!(found == start && !path[start..].contains(&0), "{path:?}"),
                None => assert!(path.contains(&0), "{path:?}"),
            }
        }
    }
}
