//! The error for damage that is found in an image.

use std::fmt::Display;

use lightfoot::{Errno, Error};

pub(crate) fn damaged(structure: impl Display, how: impl Display) -> Error {
    Error::with_reason(Errno::EUCLEAN, format!("{structure} is damaged: {how}"))
}
