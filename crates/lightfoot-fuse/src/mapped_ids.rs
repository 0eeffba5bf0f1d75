//! Hides the entries of an ACL whose ids do not exist in the mount's user namespace.
//!
//! The kernel rejects an ACL that has such an entry, and then fails each access to the file by
//! anybody but its owner with EINVAL.

use std::ops::Range;

/// An ACL's extended attribute is a version, and then entries of a tag, permissions and an id, in
/// little-endian order.
const HEADER_SIZE: usize = 4;
type Entry = [u8; 8];

const ACL_USER: u16 = 0x02;
const ACL_GROUP: u16 = 0x08;
const ACL_MASK: u16 = 0x10;

#[derive(Clone, Debug)]
pub(crate) struct MappedIds {
    users: Vec<Range<u32>>,
    groups: Vec<Range<u32>>,
}

fn tag_and_id(entry: &Entry) -> (u16, u32) {
    let [tag @ .., _, _, a, b, c, d] = *entry;
    (u16::from_le_bytes(tag), u32::from_le_bytes([a, b, c, d]))
}

/// Splits an ACL into its header and its entries, unless its length is impossible.
fn split(acl: &[u8]) -> Option<(&[u8], &[Entry])> {
    let (header, rest) = acl.split_at_checked(HEADER_SIZE)?;
    let (entries, left_over) = rest.as_chunks();
    left_over.is_empty().then_some((header, entries))
}

/// The ids that a file such as `/proc/self/uid_map` maps, or all ids if it cannot be read.
fn read_map(path: &str) -> Vec<Range<u32>> {
    let range = |line: &str| {
        let mut numbers = line.split_whitespace().map(|number| number.parse::<u32>().ok());
        let (first, count) = (numbers.next()??, numbers.nth(1)??);
        Some(first..first.saturating_add(count))
    };
    let ranges =
        std::fs::read_to_string(path).ok().and_then(|map| map.lines().map(range).collect());
    ranges.unwrap_or_else(|| Vec::from_iter(std::iter::once(0..u32::MAX)))
}

impl MappedIds {
    pub(crate) fn of_this_process() -> MappedIds {
        MappedIds { users: read_map("/proc/self/uid_map"), groups: read_map("/proc/self/gid_map") }
    }

    pub(crate) fn only(uid: u32, gid: u32) -> MappedIds {
        let only = |id: u32| Vec::from_iter(std::iter::once(id..id.saturating_add(1)));
        MappedIds { users: only(uid), groups: only(gid) }
    }

    fn shows(&self, entry: &Entry) -> bool {
        match tag_and_id(entry) {
            (ACL_USER, id) => self.users.iter().any(|range| range.contains(&id)),
            (ACL_GROUP, id) => self.groups.iter().any(|range| range.contains(&id)),
            _ => true,
        }
    }

    /// `acl` as the kernel may see it.
    pub(crate) fn hide(&self, acl: Vec<u8>) -> Vec<u8> {
        let Some((header, entries)) = split(&acl) else { return acl };
        let shown = entries.iter().filter(|entry| self.shows(entry));
        header.iter().chain(shown.flatten()).copied().collect()
    }

    /// `new` with the entries that were hidden from `old`, so that a program that edits an ACL does
    /// not remove them unawares. An ACL without a mask can have no named entries, and stays as it is.
    pub(crate) fn restore(&self, old: &[u8], new: &[u8]) -> Vec<u8> {
        let (Some((_, old)), Some((header, entries))) = (split(old), split(new)) else {
            return new.to_vec();
        };
        let mut hidden = old.iter().filter(|entry| !self.shows(entry)).peekable();
        if hidden.peek().is_none() || !entries.iter().any(|entry| tag_and_id(entry).0 == ACL_MASK) {
            return new.to_vec();
        }
        let mut all: Vec<Entry> = entries.iter().chain(hidden).copied().collect();
        all.sort_by_key(tag_and_id);
        [header, all.as_flattened()].concat()
    }
}
