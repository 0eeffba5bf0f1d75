//! The state as bytes. `docs/overlay-format.md` describes the format, which later releases must still read.

use std::sync::Arc;

use super::fingerprint::Fingerprint;
use super::format1::format_1_op;
use super::history::{History, Undoable};
use super::reads::LastRead;
use super::record::{Op, Record, Settings, UpperEntry};
use crate::fs::disk::Properties;
use crate::types::{Attributes, FileFlags, FileType, Timestamp};

/// A value that has a stored form.
pub(crate) trait Wire: Sized {
    fn put(&self, out: &mut Vec<u8>);
    /// `None` if the input is malformed.
    fn take(input: &mut &[u8]) -> Option<Self>;
}

impl Wire for u8 {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(*self);
    }

    fn take(input: &mut &[u8]) -> Option<u8> {
        input.split_off_first().copied()
    }
}

/// LEB128: seven bits to a byte, lowest first.
impl Wire for u64 {
    fn put(&self, out: &mut Vec<u8>) {
        let mut rest = *self;
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }

    fn take(input: &mut &[u8]) -> Option<u64> {
        let bytes = input.split_off(..=input.iter().take(10).position(|&byte| byte < 0x80)?)?;
        Some(bytes.iter().rfold(0, |sum, byte| sum << 7 | u64::from(byte & 0x7f)))
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u64).put(out);
        self.iter().for_each(|item| item.put(out));
    }

    fn take(input: &mut &[u8]) -> Option<Vec<T>> {
        // Each item takes a byte at least, so a false length allocates nothing.
        (0..u64::take(input)?).map(|_| T::take(input)).collect()
    }
}

impl<T: Wire> Wire for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        self.iter().for_each(|item| item.put(out));
    }

    fn take(input: &mut &[u8]) -> Option<Option<T>> {
        if bool::take(input)? { T::take(input).map(Some) } else { Some(None) }
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }

    fn take(input: &mut &[u8]) -> Option<(A, B)> {
        Some((A::take(input)?, B::take(input)?))
    }
}

impl<T: Wire> Wire for Box<T> {
    fn put(&self, out: &mut Vec<u8>) {
        T::put(self, out);
    }

    fn take(input: &mut &[u8]) -> Option<Box<T>> {
        T::take(input).map(Box::new)
    }
}

/// It is stored in the same way as a `Vec<u8>`.
impl Wire for Arc<[u8]> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u64).put(out);
        out.extend_from_slice(self);
    }

    fn take(input: &mut &[u8]) -> Option<Arc<[u8]>> {
        let len = usize::try_from(u64::take(input)?).ok()?;
        input.split_off(..len).map(Arc::from)
    }
}

/// Types that are stored as another.
macro_rules! converted {
    ($($type:ty as $stored:ty: $to:expr, $from:expr;)*) => {$(
        impl Wire for $type {
            fn put(&self, out: &mut Vec<u8>) {
                let to: fn($type) -> $stored = $to;
                to(*self).put(out);
            }

            fn take(input: &mut &[u8]) -> Option<$type> {
                <$stored>::take(input).and_then($from)
            }
        }
    )*};
}

converted! {
    bool as u8: u8::from, |byte| (byte < 2).then_some(byte == 1);
    u32 as u64: u64::from, |number| number.try_into().ok();
    FileFlags as u32: FileFlags::bits, FileFlags::from_bits;
    FileType as u8: |kind| kind as u8, |byte| FileType::from_mode(u32::from(byte) << 12);
    Timestamp as (u64, u32):
        |time| (time.seconds().cast_unsigned(), time.nanoseconds()),
        |(seconds, nanoseconds)| Some(Timestamp::new(seconds.cast_signed(), nanoseconds));
}

/// Stores a struct as the listed fields, in that order. The expression after a `;` supplies the
/// others.
macro_rules! structs {
    ($($type:ident { $($field:ident),* $(; $rest:expr)? })*) => {$(
        impl Wire for $type {
            fn put(&self, out: &mut Vec<u8>) {
                $(self.$field.put(out);)*
            }

            fn take(input: &mut &[u8]) -> Option<$type> {
                Some($type { $($field: Wire::take(input)?,)* $(..$rest)? })
            }
        }
    )*};
}

pub(crate) use structs;

structs! {
    Attributes {
        ino, file_type, mode, uid, gid, nlink, size, blocks, rdev, accessed, modified, changed, created;
        Attributes::new(0, FileType::File, 0)
    }
    Settings { lower, patterns, root, tag }
    Record { generation, attributes, own, origin, path_hash, data, ctime_digest, target }
    Fingerprint { is_dir, fields, changed, contents, rights, is_racy, follows_another }
    UpperEntry { node, was, origin }
    History { applies, unfinished, since }
    Undoable { id, time, bytes }
    Properties { mode, uid, gid, accessed, modified, xattrs }
    LastRead { fingerprint, path, predates_reset }
}

/// Stores an enum as a byte for the variant, and then its fields.
macro_rules! enums {
    ($($type:ident { $($tag:literal $variant:ident $(($($field:ident),*))? $({ $($named:ident),* })?,)* $(_ => $other:expr)? })*) => {$(
        impl Wire for $type {
            fn put(&self, out: &mut Vec<u8>) {
                match self {
                    $($type::$variant $(($($field),*))? $({ $($named),* })? => {
                        out.push($tag);
                        $($($field.put(out);)*)?
                        $($($named.put(out);)*)?
                    })*
                }
            }

            fn take(input: &mut &[u8]) -> Option<$type> {
                match u8::take(input)? {
                    $($tag => {
                        $($(let $field = Wire::take(input)?;)*)?
                        $($(let $named = Wire::take(input)?;)*)?
                        Some($type::$variant $(($($field),*))? $({ $($named),* })?)
                    })*
                    _tag => None $(.or_else(|| $other(_tag, input)))?,
                }
            }
        }
    )*};
}

pub(crate) use enums;

enums! {
    Op {
        1 Settings(settings),
        4 Xattr(ino, name, value),
        5 Plan(plan),
        6 Record(ino, record),
        7 Entry(dir, name, entry),
        8 Clear(dir),
        9 Prune,
        10 History(history),
        _ => format_1_op
    }
}
