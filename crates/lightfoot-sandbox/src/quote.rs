//! Printing file names safely.
//!
//! A command chooses the names in its changes, and a name can hold any bytes, including a
//! terminal's escape sequences. All text from this crate is quoted already. Use [`quoted`] for
//! the paths that you print yourself.

use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The text with its control characters escaped.
pub(crate) fn printable(text: &str) -> String {
    let escape = |letter: char| {
        if matches!(letter, '"' | '\\') {
            letter.into()
        } else {
            quoted(letter.encode_utf8(&mut [0; 4]).as_bytes()).trim_matches('"').to_owned()
        }
    };
    text.chars().map(escape).collect()
}

/// Returns the name itself if it is plain text. Otherwise returns it in double quotes with C's
/// escapes, as git does.
pub fn quoted(name: &[u8]) -> String {
    let mut text = String::with_capacity(name.len());
    for chunk in name.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '"' | '\\' => text.extend(['\\', character]),
                '\n' => text.push_str("\\n"),
                '\t' => text.push_str("\\t"),
                // Characters that reorder or break a line could make one name look like another.
                '\u{200e}'
                | '\u{200f}'
                | '\u{2028}'..='\u{202e}'
                | '\u{2066}'..='\u{2069}'
                | '\0'..' '
                | '\u{7f}'..'\u{a0}' => {
                    octal(&mut text, character.encode_utf8(&mut [0; 4]).as_bytes())
                }
                _ => text.push(character),
            }
        }
        octal(&mut text, chunk.invalid());
    }
    if text.len() == name.len() { text } else { format!("\"{text}\"") }
}

pub(crate) fn quoted_path(path: &Path) -> String {
    quoted(path.as_os_str().as_bytes())
}

/// As [`quoted`], and also quotes a name that has a space, for a line that has several names.
pub(crate) fn quoted_word(name: &[u8]) -> String {
    let text = quoted(name);
    if text.contains(' ') && !text.starts_with('"') { format!("\"{text}\"") } else { text }
}

/// Quotes `word` for a command line that the user may paste into a shell.
///
/// Only the `lightfoot` command uses this. It is not part of the stable API.
#[doc(hidden)]
pub fn shell_word(word: &[u8]) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"%+,-./:@_".contains(byte);
    if word.iter().all(is_plain) {
        return String::from_utf8_lossy(word).into();
    }
    match str::from_utf8(word) {
        Ok(text) if quoted(word) == text => format!("'{}'", text.replace('\'', r"'\''")),
        _ => format!("$'{}'", word.escape_ascii()),
    }
}

fn octal(text: &mut String, bytes: &[u8]) {
    bytes.iter().for_each(|byte| _ = write!(text, "\\{byte:03o}"));
}
