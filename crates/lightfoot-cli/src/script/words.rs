//! The words of a script: where one ends, which bytes it stands for, and how bytes are written.

use std::fmt::Write;

use anyhow::{Result, bail};

/// Splits the first word, with its quotes if it has any, from the text after it.
pub fn split_first(text: &str) -> Result<Option<(&str, &str)>> {
    let text = text.trim_start();
    let end = match text.as_bytes() {
        [] => return Ok(None),
        [b'"', ..] => match closing_quote(text.as_bytes()) {
            Some(index) => index + 1,
            None => bail!("the quote in `{}` is never closed", excerpt(text)),
        },
        _ => text.find(char::is_whitespace).unwrap_or(text.len()),
    };
    Ok(Some(text.split_at(end)))
}

fn closing_quote(text: &[u8]) -> Option<usize> {
    let mut index = 1;
    loop {
        match text.get(index)? {
            b'"' => return Some(index),
            b'\\' => index += 2,
            _ => index += 1,
        }
    }
}

/// The bytes of a word. Inside quotes `\xNN` is a byte, and any other backslash is itself.
pub fn unquote(word: &str) -> Vec<u8> {
    let [b'"', inside @ .., b'"'] = word.as_bytes() else { return word.into() };
    let mut rest = inside;
    let mut bytes = Vec::with_capacity(rest.len());
    while let [first, ..] = rest {
        let (byte, length) = leading_escape(rest).map_or((*first, 1), |byte| (byte, 4));
        bytes.push(byte);
        rest = &rest[length..];
    }
    bytes
}

fn leading_escape(text: &[u8]) -> Option<u8> {
    let [b'\\', b'x', high, low, ..] = *text else { return None };
    let digit = |byte| char::from(byte).to_digit(16);
    u8::try_from(digit(high)? * 16 + digit(low)?).ok()
}

/// Data as a result shows it: always in quotes.
pub fn quote(data: &[u8]) -> String {
    let mut text = String::from('"');
    for &byte in data {
        if matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\') {
            text.push(byte.into());
        } else {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text + "\""
}

/// A name or path as a result shows it: in quotes unless it is plain.
pub fn quote_name(name: &[u8]) -> String {
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"_./-".contains(byte);
    if !name.is_empty() && name.iter().all(plain) {
        name.iter().copied().map(char::from).collect()
    } else {
        quote(name)
    }
}

/// Text for a message, with nothing left in it that a terminal would obey.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() && character != '\t' {
            let _ = write!(shown, "\\x{:02x}", u32::from(character));
        } else {
            shown.push(character);
        }
    }
    shown
}

/// The start of a word that a message complains of.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => printable(&text[..end]) + "...",
        None => printable(text),
    }
}
