//! Paths and names as bytes, whatever type the caller keeps them in.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

/// A string-like value that can be read as bytes without copying.
pub trait AsBytes {
    /// The bytes of this path or name.
    fn as_path_bytes(&self) -> &[u8];
}

macro_rules! as_bytes {
    ($($type:ty),* => |$value:ident| $bytes:expr) => {$(
        impl AsBytes for $type {
            #[inline]
            fn as_path_bytes(&self) -> &[u8] {
                let $value = self;
                $bytes
            }
        }
    )*};
}

as_bytes!(str, String => |text| text.as_bytes());
as_bytes!([u8], Vec<u8> => |bytes| bytes);
as_bytes!(OsStr, OsString => |text| text.as_encoded_bytes());
as_bytes!(Path, PathBuf => |path| path.as_os_str().as_encoded_bytes());

impl<const N: usize> AsBytes for [u8; N] {
    fn as_path_bytes(&self) -> &[u8] {
        self
    }
}

macro_rules! pointers {
    ($($type:ty $(: $bound:ident)?),*) => {$(
        impl<T: AsBytes $(+ $bound)? + ?Sized> AsBytes for $type {
            #[inline]
            fn as_path_bytes(&self) -> &[u8] {
                (**self).as_path_bytes()
            }
        }
    )*};
}

pointers!(&T, &mut T, Box<T>, Rc<T>, Arc<T>, Cow<'_, T>: ToOwned);

#[cfg(unix)]
#[inline]
pub(crate) fn os_string(bytes: Vec<u8>) -> OsString {
    std::os::unix::ffi::OsStringExt::from_vec(bytes)
}

/// Only Unix strings hold arbitrary bytes; elsewhere those that are not UTF-8 are replaced.
#[cfg(not(unix))]
pub(crate) fn os_string(bytes: Vec<u8>) -> OsString {
    String::from_utf8_lossy(&bytes).into_owned().into()
}
