//! Reads the value of one field of a mount specification. `None` means that it is not allowed.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use lightfoot::Cache;

/// A value in which neither case nor the space around it matters.
pub fn word(value: &[u8]) -> Option<String> {
    Some(str::from_utf8(value).ok()?.trim().to_ascii_lowercase())
}

/// The spellings of Go's `ParseBool`, which Docker uses.
pub fn boolean(value: &[u8]) -> Option<bool> {
    match word(value)?.as_str() {
        "true" | "t" | "1" => Some(true),
        "false" | "f" | "0" => Some(false),
        _ => None,
    }
}

pub fn host_path(value: &[u8]) -> Option<PathBuf> {
    Some(OsStr::from_bytes(value).into())
}

/// An absolute path, with `.` and `..` taken out of its text as Docker does.
pub fn mount_point(value: &[u8]) -> Option<PathBuf> {
    let path = Path::new(OsStr::from_bytes(value));
    let mut clean = PathBuf::from("/");
    for component in path.components() {
        match component {
            Component::Normal(name) => clean.push(name),
            Component::ParentDir => _ = clean.pop(),
            _ => {}
        }
    }
    path.is_absolute().then_some(clean)
}

/// A number of bytes. As in Docker, `M`, `MB` and `MiB` are all powers of 1,024.
pub fn size(value: &[u8]) -> Option<u64> {
    let text = word(value)?;
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = match unit.as_bytes() {
        [] | [b'b'] => 0,
        [prefix] | [prefix, b'b'] | [prefix, b'i'] | [prefix, b'i', b'b'] => {
            1 + b"kmgtp".iter().position(|known| known == prefix)?
        }
        _ => return None,
    };
    scaled(number.trim_end(), 1 << (10 * power))?.try_into().ok()
}

pub fn cache(value: &[u8]) -> Option<Cache> {
    Some(match &*word(value)? {
        "always" => Cache::Always,
        "watch" => Cache::Watch,
        _ => match seconds(value)? {
            Duration::ZERO => Cache::Never,
            span => Cache::For(span),
        },
    })
}

pub fn seconds(value: &[u8]) -> Option<Duration> {
    Some(Duration::from_nanos(scaled(&word(value)?, 1_000_000_000)?.try_into().ok()?))
}

/// A plain decimal number times `unit`. It is rounded up, so that a tiny value never becomes zero,
/// which has a meaning of its own.
fn scaled(number: &str, unit: u128) -> Option<u128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = [whole, fraction].concat();
    if !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let divisor = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
    Some(digits.parse::<u128>().ok()?.checked_mul(unit)?.div_ceil(divisor))
}

/// Converts a size to a limit. As in Linux and Docker, a size of zero means no limit.
pub fn limit(size: u64) -> u64 {
    if size == 0 { u64::MAX } else { size }
}
