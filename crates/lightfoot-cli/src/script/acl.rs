//! Turns an ACL's short text into its extended attribute, and back.
//!
//! The library's `Acl` holds only valid lists, and a script must be able to try invalid ones.

const VERSION: u32 = 2;
const NO_ID: u32 = u32::MAX;

/// Each tag's letter, whether it takes an id, and its number.
const TAGS: [(&str, bool, u16); 6] = [
    ("u", false, 1),
    ("u", true, 2),
    ("g", false, 4),
    ("g", true, 8),
    ("m", false, 16),
    ("o", false, 32),
];
const RIGHTS: [&str; 8] = ["---", "--x", "-w-", "-wx", "r--", "r-x", "rw-", "rwx"];

pub fn encode(text: &str) -> Option<Vec<u8>> {
    let mut value = VERSION.to_le_bytes().to_vec();
    for entry in text.split(',').filter(|_| text != "-") {
        let [letter, id, rights] = entry.split(':').collect::<Vec<_>>()[..] else { return None };
        let &(.., tag) = TAGS.iter().find(|tag| (tag.0, tag.1) == (letter, !id.is_empty()))?;
        value.extend(tag.to_le_bytes());
        value.extend((RIGHTS.iter().position(|&known| known == rights)? as u16).to_le_bytes());
        value.extend(if id.is_empty() { NO_ID } else { id.parse().ok()? }.to_le_bytes());
    }
    Some(value)
}

pub fn decode(value: &[u8]) -> Option<String> {
    let (entries, []) = value.strip_prefix(&VERSION.to_le_bytes())?.as_chunks() else {
        return None;
    };
    let entries = entries.iter().map(|entry: &[u8; 8]| {
        let &[tag, 0, rights, 0, ref id @ ..] = entry else { return None };
        let &(letter, has_id, _) = TAGS.iter().find(|known| known.2 == u16::from(tag))?;
        let id = if has_id { u32::from_le_bytes(*id).to_string() } else { String::new() };
        Some(format!("{letter}:{id}:{}", RIGHTS.get(usize::from(rights))?))
    });
    Some(entries.collect::<Option<Vec<_>>>()?.join(","))
}
