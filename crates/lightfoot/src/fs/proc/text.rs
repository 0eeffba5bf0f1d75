//! Writing the text of a file. It avoids `fmt`, which would take most of a read's time.

use std::time::Duration;

pub(super) const PAGE: u64 = 4096;

#[derive(Default)]
pub(super) struct Text(pub(super) Vec<u8>);

impl Text {
    #[inline(always)]
    pub(super) fn put(&mut self, text: impl AsRef<[u8]>) -> &mut Text {
        self.0.extend_from_slice(text.as_ref());
        self
    }

    #[inline]
    pub(super) fn number(&mut self, number: impl Into<u64>) -> &mut Text {
        match number.into() {
            digit @ ..10 => self.put([b'0' + digit as u8]),
            number => self.put(itoa::Buffer::new().format(number)),
        }
    }

    /// A space, and a number.
    #[inline]
    pub(super) fn field(&mut self, number: impl Into<u64>) -> &mut Text {
        self.put(" ").number(number)
    }

    pub(super) fn signed_field(&mut self, number: i32) -> &mut Text {
        self.put(if number < 0 { " -" } else { " " }).number(number.unsigned_abs())
    }

    /// A size, right-aligned in eight columns, with its unit and the end of the line.
    pub(super) fn kilobytes(&mut self, bytes: u64) -> &mut Text {
        let digits = (bytes >> 10).checked_ilog10().unwrap_or(0) as usize + 1;
        self.put(&"        "[digits.min(8)..]).number(bytes >> 10).put(" kB\n")
    }

    /// `bytes`, with each of `special` as a backslash and three octal digits.
    pub(super) fn octal_escaped(&mut self, bytes: &[u8], special: &[u8]) -> &mut Text {
        for &byte in bytes {
            match special.contains(&byte) {
                true => {
                    self.put("\\").put([byte >> 6, byte >> 3 & 7, byte & 7].map(|at| b'0' + at))
                }
                false => self.put([byte]),
            };
        }
        self
    }
}

/// In the hundredths of a second that Linux shows to programs.
pub(super) fn ticks(time: Duration) -> u64 {
    time.as_secs().saturating_mul(100).saturating_add((time.subsec_millis() / 10).into())
}

/// A name that is a number as /proc writes it: decimal, with no sign or leading zero.
pub(super) fn parse_number(name: &[u8]) -> Option<u32> {
    let is_plain = name.iter().all(u8::is_ascii_digit) && (name == b"0" || !name.starts_with(b"0"));
    str::from_utf8(name).ok().filter(|_| is_plain)?.parse().ok()
}
