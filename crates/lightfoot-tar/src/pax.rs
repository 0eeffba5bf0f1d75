//! The records of a pax extended header: POSIX's, and those that GNU tar and bsdtar share.
//!
//! The `tar` crate has a reader for these, but a value can have a newline in it, as a binary attribute does.

use lightfoot::{Acl, AclKind, FileFlags, Result, Timestamp};

use crate::member::{Member, malformed};

const XATTR: &[u8] = b"SCHILY.xattr.";
const ACLS: [(&[u8], AclKind); 2] =
    [(b"SCHILY.acl.access", AclKind::Access), (b"SCHILY.acl.default", AclKind::Default)];
const FFLAGS: &[u8] = b"SCHILY.fflags";
/// Each flag's names. The first is written.
const FLAGS: [(FileFlags, &[&str]); 3] = [
    (FileFlags::IMMUTABLE, &["schg", "schange", "simmutable"]),
    (FileFlags::APPEND, &["sappnd", "sappend"]),
    (FileFlags::NODUMP, &["nodump"]),
];

/// Keys and values, in the header's order. A key may repeat.
#[derive(Default)]
pub(crate) struct Records(pub(crate) Vec<(Vec<u8>, Vec<u8>)>);

pub(crate) fn number<T: std::str::FromStr>(text: &[u8]) -> Result<T> {
    let number = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    number.ok_or_else(|| {
        malformed(format!(
            "\"{}\" is not a number in range",
            text[..text.len().min(40)].escape_ascii()
        ))
    })
}

fn parse_time(text: &[u8]) -> Result<Timestamp> {
    let mut parts = text.splitn(2, |&byte| byte == b'.');
    let seconds: i64 = number(parts.next().unwrap_or_default())?;
    let digits = parts.next().unwrap_or_default().iter().copied().chain(std::iter::repeat(b'0'));
    let nanos: u32 = number(&Vec::from_iter(digits.take(9)))?;
    Ok(match text.starts_with(b"-") && nanos > 0 {
        true => Timestamp::new(seconds.saturating_sub(1), 1_000_000_000 - nanos),
        false => Timestamp::new(seconds, nanos),
    })
}

pub(crate) fn time_text(time: Timestamp) -> String {
    match (time.seconds(), time.nanoseconds()) {
        (seconds @ ..0, nanos @ 1..) => format!("-{}.{:09}", -(seconds + 1), 1_000_000_000 - nanos),
        (seconds, nanos) => format!("{seconds}.{nanos:09}"),
    }
}

/// bsdtar adds each id as a fourth field. GNU tar may give only a name, which has to be one of the `known`.
fn parse_acl(text: &[u8], known: [(&[u8], u32); 2]) -> Result<Acl> {
    let text = String::from_utf8_lossy(text);
    let entries = text.split([',', '\n']).map(|entry| {
        let entry = entry.split('#').next().unwrap_or_default().trim();
        Ok(match entry.split(':').collect::<Vec<_>>()[..] {
            [tag, _, allowed, id] => format!("{tag}:{id}:{allowed}"),
            [tag, name, allowed] if !name.bytes().all(|byte| byte.is_ascii_digit()) => {
                let (owner, id) = known[usize::from(tag.starts_with('g'))];
                let id =
                    Some(id).filter(|_| owner == name.as_bytes()).or((name == "root").then_some(0));
                let unknown = || {
                    malformed(format!("its ACL names {name:?} without an id; use --numeric-owner"))
                };
                format!("{tag}:{}:{allowed}", id.ok_or_else(unknown)?)
            }
            _ => entry.to_owned(),
        })
    });
    entries.collect::<Result<Vec<_>>>()?.join(",").parse()
}

/// A key cannot have `=`, so GNU tar writes that in an attribute's name as `%3D`, and `%` as `%25`. bsdtar escapes
/// many more bytes so.
fn unescape(mut name: &[u8], is_bsdtar: bool) -> Vec<u8> {
    let mut plain = Vec::new();
    while let Some(&first) = name.split_off_first() {
        let digits = name
            .get(..2)
            .filter(|digits| first == b'%' && digits.iter().all(u8::is_ascii_hexdigit));
        let escaped =
            digits.and_then(|digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok());
        let escaped = escaped.filter(|byte| is_bsdtar || b"=%".contains(byte));
        plain.push(escaped.unwrap_or(first));
        name = &name[2 * usize::from(escaped.is_some())..];
    }
    plain
}

impl Records {
    /// Each record is its own length in decimal, a space, the key, `=`, the value and a newline.
    pub(crate) fn parse(mut data: &[u8]) -> Result<Records> {
        let mut records = Records::default();
        while data.first().is_some_and(|&byte| byte != 0) {
            let mut next = || {
                let space = data.iter().position(|&byte| byte == b' ')?;
                let record = data.split_off(..number(&data[..space]).ok()?)?;
                let record = record.get(space + 1..)?.strip_suffix(b"\n")?;
                let (key, value) = record.split_at(record.iter().position(|&byte| byte == b'=')?);
                Some((key.to_vec(), value[1..].to_vec()))
            };
            records.0.push(next().ok_or_else(|| malformed("an extended header is damaged"))?);
        }
        Ok(records)
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let mut data = Vec::new();
        for (key, value) in &self.0 {
            let (rest, digits) =
                (key.len() + value.len() + 3, |len: usize| len.ilog10() as usize + 1);
            let len = rest + digits(rest + digits(rest));
            data.extend([format!("{len} ").as_bytes(), key, b"=", value, b"\n"].concat());
        }
        data
    }

    pub(crate) fn add(&mut self, key: impl AsRef<[u8]>, value: impl Into<Vec<u8>>) {
        self.0.push((key.as_ref().to_vec(), value.into()));
    }

    /// The last value of `key`. An empty one counts as none.
    pub(crate) fn get(&self, key: &str) -> Option<&[u8]> {
        self.0
            .iter()
            .rfind(|record| record.0 == key.as_bytes())
            .map(|record| &record.1[..])
            .filter(|value| !value.is_empty())
    }

    /// Overrides the member's attributes. `names` are those of its owner and group.
    pub(crate) fn read_attributes(&self, member: &mut Member, names: [&[u8]; 2]) -> Result<()> {
        member.uid = self.get("uid").map_or(Ok(member.uid), number)?;
        member.gid = self.get("gid").map_or(Ok(member.gid), number)?;
        member.modified = self.get("mtime").map_or(Ok(member.modified), parse_time)?;
        member.accessed = self.get("atime").map(parse_time).transpose()?;
        let is_bsdtar = self.0.iter().any(|record| record.0.starts_with(b"LIBARCHIVE.xattr."));
        for (key, value) in &self.0 {
            if let Some(name) = key.strip_prefix(XATTR) {
                member.xattrs.insert(unescape(name, is_bsdtar), value.clone());
            } else if key == FFLAGS {
                let has = |name: &&str| {
                    value.split(|&byte| byte == b',').any(|own| own == name.as_bytes())
                };
                let set = FLAGS.iter().filter(|flag| flag.1.iter().any(has));
                member.flags = set.fold(FileFlags::empty(), |all, flag| all | flag.0);
            }
        }
        let known = [
            (self.get("uname").unwrap_or(names[0]), member.uid),
            (self.get("gname").unwrap_or(names[1]), member.gid),
        ];
        for (key, kind) in ACLS {
            let text =
                self.0.iter().rfind(|record| record.0 == key).filter(|record| !record.1.is_empty());
            if let Some((_, text)) = text.filter(|_| !member.xattrs.contains_key(kind.xattr_name()))
            {
                member
                    .xattrs
                    .insert(kind.xattr_name().to_vec(), parse_acl(text, known)?.to_xattr());
            }
        }
        Ok(())
    }

    /// Adds the member's extended attributes, ACLs and flags.
    pub(crate) fn add_attributes(&mut self, member: &Member) -> Result<()> {
        for (name, value) in &member.xattrs {
            if let Some((key, _)) = ACLS.iter().find(|acl| acl.1.xattr_name() == name) {
                self.add(key, Acl::from_xattr(value)?.to_string());
                continue;
            }
            let escaped = name.iter().flat_map(|byte| match byte {
                b'=' => b"%3D",
                b'%' => b"%25",
                _ => std::slice::from_ref(byte),
            });
            self.add(Vec::from_iter(XATTR.iter().chain(escaped).copied()), &value[..]);
        }
        let flags = Vec::from_iter(
            FLAGS.iter().filter(|flag| member.flags.contains(flag.0)).map(|flag| flag.1[0]),
        );
        if !flags.is_empty() {
            self.add(FFLAGS, flags.join(","));
        }
        Ok(())
    }
}
