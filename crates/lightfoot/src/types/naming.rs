//! What a filesystem's names may be, and which count as the same, where that differs from Linux.

use caseless::Caseless;
use smallvec::SmallVec;
use unicode_normalization::UnicodeNormalization;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Naming {
    /// Names that [`fold`] alike are one name.
    pub(crate) folds_case: bool,
    /// Each new name must pass [`is_windows_name`].
    pub(crate) is_windows: bool,
}

/// The form that all spellings of a name share: Unicode's canonical caseless form. Bytes that are no UTF-8 stay as
/// they are.
pub(crate) fn fold(name: &[u8]) -> SmallVec<[u8; 256]> {
    if name.is_ascii() {
        return name.iter().map(u8::to_ascii_lowercase).collect();
    }
    let mut folded = SmallVec::new();
    for part in name.utf8_chunks() {
        for letter in part.valid().nfd().default_case_fold().nfd() {
            folded.extend_from_slice(letter.encode_utf8(&mut [0; 4]).as_bytes());
        }
        folded.extend_from_slice(part.invalid());
    }
    folded
}

/// Whether both are spellings of one name.
#[inline]
pub(crate) fn fold_alike(one: &[u8], other: &[u8]) -> bool {
    one.eq_ignore_ascii_case(other)
        || !(one.is_ascii() && other.is_ascii()) && fold(one) == fold(other)
}

/// Whether a Windows program could make a file of this name, and get that very name.
pub(crate) fn is_windows_name(name: &[u8]) -> bool {
    let Ok(name) = str::from_utf8(name) else { return false };
    // A device's name is reserved with any extension.
    let stem = name.split('.').next().unwrap_or(name).trim_end_matches(' ').to_ascii_uppercase();
    let port = stem.strip_prefix("COM").or(stem.strip_prefix("LPT"));
    let is_port =
        port.is_some_and(|number| matches!(number.parse(), Ok('1'..='9' | '¹' | '²' | '³')));
    let is_device =
        is_port || matches!(&*stem, "CON" | "PRN" | "AUX" | "NUL" | "CONIN$" | "CONOUT$");
    let is_forbidden = |letter| letter < ' ' || r#"<>:"\|?*"#.contains(letter);
    !(is_device || name.ends_with(['.', ' ']) || name.contains(is_forbidden))
}
