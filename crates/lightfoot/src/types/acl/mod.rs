//! POSIX access control lists: their entries, their two encodings, and how one relates to a mode.

mod merge;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use super::{Access, Errno, Error, FileType, Result};

/// The first four bytes of the extended attribute.
const VERSION: u32 = 2;
/// The id of an entry that names nobody.
const NO_ID: u32 = u32::MAX;
/// As many entries as fit in an extended attribute.
const MAX_ENTRIES: usize = (65536 - 4) / 8;

/// Which of a file's two ACLs is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AclKind {
    /// The one that decides who may use the file.
    Access,
    /// The one that a directory's new files inherit, in place of the umask.
    Default,
}

impl AclKind {
    pub(crate) const BOTH: [AclKind; 2] = [AclKind::Access, AclKind::Default];

    /// The kinds that a file of this type can have.
    pub(crate) fn of(file_type: FileType) -> &'static [AclKind] {
        match file_type {
            FileType::Symlink => &[],
            FileType::Directory => &AclKind::BOTH,
            _ => &[AclKind::Access],
        }
    }

    /// The name of the extended attribute that holds it.
    pub const fn xattr_name(self) -> &'static [u8] {
        match self {
            AclKind::Access => b"system.posix_acl_access",
            AclKind::Default => b"system.posix_acl_default",
        }
    }

    /// The ACL that the extended attribute `name` holds, if any.
    pub fn from_xattr_name(name: &[u8]) -> Option<AclKind> {
        AclKind::BOTH.into_iter().find(|kind| kind.xattr_name() == name)
    }
}

/// Whom an entry is for. The values are Linux's, and an ACL lists its entries in their order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tag {
    Owner = 0x01,
    User = 0x02,
    OwningGroup = 0x04,
    Group = 0x08,
    Mask = 0x10,
    Other = 0x20,
}

impl Tag {
    const ALL: [Tag; 6] =
        [Tag::Owner, Tag::User, Tag::OwningGroup, Tag::Group, Tag::Mask, Tag::Other];

    fn has_id(self) -> bool {
        matches!(self, Tag::User | Tag::Group)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    tag: Tag,
    id: u32,
    allowed: u16,
}

/// A valid POSIX access control list. Clones are cheap.
///
/// It parses from and prints as the short text of `setfacl`, with numbers for users and groups:
///
/// ```
/// use lightfoot::Acl;
///
/// let acl: Acl = "user::rw,user:1000:r,group::-,other::-".parse()?;
/// assert_eq!(acl.to_string(), "u::rw-,u:1000:r--,g::---,m::r--,o::---");
/// # Ok::<(), lightfoot::Error>(())
/// ```
///
/// The text needs entries for the owner, the group and others, in any order. A missing mask is computed.
/// Commas or lines separate entries, and `#` starts a comment, so the output of `getfacl -n` parses too.
#[derive(Clone, PartialEq, Eq)]
pub struct Acl(Arc<[Entry]>);

/// The entries of an extended attribute, which may not make a valid ACL. Linux checks that later, after
/// the caller's rights.
pub(crate) struct UncheckedAcl(Vec<Entry>);

fn invalid(reason: impl Into<String>) -> Error {
    Error::with_reason(Errno::EINVAL, reason)
}

impl UncheckedAcl {
    /// `None` for a value with no entries, which stands for no ACL.
    pub(crate) fn decode(value: &[u8]) -> Result<Option<UncheckedAcl>> {
        if value.is_empty() {
            return Ok(None);
        }
        let (version, rest) = value.split_first_chunk().ok_or(Errno::EINVAL)?;
        if u32::from_le_bytes(*version) != VERSION {
            return Err(Errno::EOPNOTSUPP.into());
        }
        let (entries, []) = rest.as_chunks::<8>() else { return Err(Errno::EINVAL.into()) };
        let decode = |&bytes: &[u8; 8]| {
            let word = u64::from_le_bytes(bytes);
            let tag = Tag::ALL.into_iter().find(|&tag| tag as u16 == word as u16)?;
            let id = if tag.has_id() { (word >> 32) as u32 } else { NO_ID };
            (id != NO_ID || !tag.has_id()).then_some(Entry {
                tag,
                id,
                allowed: (word >> 16) as u16,
            })
        };
        let entries: Vec<_> =
            entries.iter().map(decode).collect::<Option<_>>().ok_or(Errno::EINVAL)?;
        Ok((!entries.is_empty()).then_some(UncheckedAcl(entries)))
    }

    /// As on Linux, the named entries need not be sorted by id, or unique.
    pub(crate) fn check(self) -> Result<Acl> {
        let count = |tag| self.0.iter().filter(|entry| entry.tag == tag).count();
        let fewest_masks = (count(Tag::User) + count(Tag::Group)).min(1);
        if [Tag::Owner, Tag::OwningGroup, Tag::Other].map(count) != [1; 3] {
            Err(invalid("an ACL has one entry each for the owner, the group and others"))
        } else if !(fewest_masks..=1).contains(&count(Tag::Mask)) {
            Err(invalid("an ACL has at most one mask, and needs it if it names a user or group"))
        } else if !self.0.is_sorted_by_key(|entry| entry.tag) {
            Err(invalid("an ACL's entries are out of order"))
        } else if self.0.iter().any(|entry| entry.allowed > 0o7) {
            Err(invalid("an ACL's entry has an unknown permission"))
        } else if self.0.len() > MAX_ENTRIES {
            Err(Error::with_reason(Errno::E2BIG, "an ACL has at most 8,191 entries"))
        } else {
            Ok(Acl(self.0.into()))
        }
    }
}

impl Acl {
    /// Decodes Linux's extended attribute.
    ///
    /// # Errors
    /// EINVAL unless it is a valid ACL. EOPNOTSUPP for an unknown version.
    pub fn from_xattr(value: &[u8]) -> Result<Acl> {
        UncheckedAcl::decode(value)?.unwrap_or(UncheckedAcl(Vec::new())).check()
    }

    /// The value of Linux's extended attribute.
    pub fn to_xattr(&self) -> Vec<u8> {
        let encode = |&Entry { tag, id, allowed }: &Entry| {
            (tag as u64 | u64::from(allowed) << 16 | u64::from(id) << 32).to_le_bytes()
        };
        VERSION.to_le_bytes().into_iter().chain(self.0.iter().flat_map(encode)).collect()
    }

    /// Whether a mode alone says the same. A file does not keep such an access ACL.
    pub(crate) fn is_minimal(&self) -> bool {
        self.0.len() == 3
    }

    /// The positions of the entries that mirror the mode's bits for the owner, the group and others. The
    /// group's bits mirror the mask if there is one. Either way that is the last entry but one.
    fn mirrors(&self) -> [(usize, u32); 3] {
        [(0, 6), (self.0.len() - 2, 3), (self.0.len() - 1, 0)]
    }

    /// The nine permission bits of a file that has this ACL.
    pub(crate) fn mode(&self) -> u32 {
        self.mirrors().iter().map(|&(at, shift)| u32::from(self.0[at].allowed) << shift).sum()
    }

    /// The widest permission bits that grant nobody more than this ACL does, for a copy that cannot have one.
    pub(crate) fn narrowest_mode(&self) -> u32 {
        let mask = self.mode() >> 3 & 0o7;
        let common = |tag| {
            let entries = self.0.iter().filter(|entry| entry.tag == tag);
            entries.fold(0o7, |all, entry| all & u32::from(entry.allowed) & mask)
        };
        // A named user may be in the file's group or not, and the members of a named group may not.
        let group = common(Tag::OwningGroup) & common(Tag::User);
        let other = self.mode() & common(Tag::User) & common(Tag::Group);
        self.mode() & 0o700 | group << 3 | other
    }

    /// The ACL after a `chmod` to `mode`.
    pub(crate) fn with_mode(&self, mode: u32) -> Acl {
        if self.mode() == mode & 0o777 {
            return self.clone();
        }
        let mut entries = self.0.to_vec();
        for (at, shift) in self.mirrors() {
            entries[at].allowed = (mode >> shift) as u16 & 0o7;
        }
        Acl(entries.into())
    }

    /// Whether it allows all of `want` to `uid`, who does not own the file. `group` is the file's.
    pub(crate) fn allows(
        &self,
        want: Access,
        uid: u32,
        is_in_group: impl Fn(u32) -> bool,
        group: u32,
    ) -> bool {
        let grants = |entry: &Entry| want.bits() & !u32::from(entry.allowed) == 0;
        let [_, (mask, _), (other, _)] = self.mirrors();
        let mut has_group = false;
        for entry in self.0.iter() {
            match entry.tag {
                Tag::User if entry.id == uid => return grants(entry) && grants(&self.0[mask]),
                Tag::OwningGroup if is_in_group(group) => {}
                Tag::Group if is_in_group(entry.id) => {}
                _ => continue,
            }
            // The rights of several groups do not add up: one of them has to grant everything.
            if grants(entry) {
                return grants(&self.0[mask]);
            }
            has_group = true;
        }
        !has_group && grants(&self.0[other])
    }
}

fn parse_entry(text: &str) -> Option<Entry> {
    let (tag, id, letters) = match text.split(':').map(str::trim).collect::<Vec<_>>()[..] {
        [tag, id, letters] => (tag, id, letters),
        [tag @ ("m" | "mask" | "o" | "other"), letters] => (tag, "", letters),
        _ => return None,
    };
    let tag = match (tag, id) {
        ("u" | "user", "") => Tag::Owner,
        ("u" | "user", _) => Tag::User,
        ("g" | "group", "") => Tag::OwningGroup,
        ("g" | "group", _) => Tag::Group,
        ("m" | "mask", "") => Tag::Mask,
        ("o" | "other", "") => Tag::Other,
        _ => return None,
    };
    let id = if tag.has_id() { id.parse().ok().filter(|&id| id != NO_ID)? } else { NO_ID };
    let allowed = match letters.as_bytes() {
        [digit @ b'0'..=b'7'] => u16::from(digit - b'0'),
        letters => letters.iter().try_fold(0, |allowed, letter| {
            Some(allowed | [0, 1, 2, 4][b"-xwr".iter().position(|known| known == letter)?])
        })?,
    };
    Some(Entry { tag, id, allowed })
}

impl FromStr for Acl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Acl> {
        let lines = text.trim_start_matches('\u{feff}').lines();
        let lines = lines.map(|line| line.split_once('#').map_or(line, |(before, _)| before));
        let parts = lines.flat_map(|line| line.split(',')).map(str::trim);
        let parse = |part: &str| {
            parse_entry(part)
                .ok_or_else(|| invalid(format!("{part:?} is no ACL entry, such as \"u:1000:rw-\"")))
        };
        let mut entries =
            parts.filter(|part| !part.is_empty()).map(parse).collect::<Result<Vec<_>>>()?;
        let has = |is_wanted: fn(Tag) -> bool| entries.iter().any(|entry| is_wanted(entry.tag));
        if has(Tag::has_id) && !has(|tag| tag == Tag::Mask) {
            let masked =
                entries.iter().filter(|entry| !matches!(entry.tag, Tag::Owner | Tag::Other));
            let allowed = masked.fold(0, |all, entry| all | entry.allowed);
            entries.push(Entry { tag: Tag::Mask, id: NO_ID, allowed });
        }
        entries.sort_unstable();
        if entries.array_windows().any(|[one, next]| (one.tag, one.id) == (next.tag, next.id)) {
            return Err(invalid("an ACL has two entries for the same user or group"));
        }
        UncheckedAcl(entries).check()
    }
}

impl fmt::Display for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for &Entry { tag, id, allowed } in self.0.iter() {
            match tag {
                Tag::Owner => f.write_str("u::"),
                Tag::User => write!(f, ",u:{id}:"),
                Tag::OwningGroup => f.write_str(",g::"),
                Tag::Group => write!(f, ",g:{id}:"),
                Tag::Mask => f.write_str(",m::"),
                Tag::Other => f.write_str(",o::"),
            }?;
            for (bit, letter) in [(4, "r"), (2, "w"), (1, "x")] {
                f.write_str(if allowed & bit == 0 { "-" } else { letter })?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Acl({self})")
    }
}
