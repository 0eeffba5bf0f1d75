//! The one error type.

use std::fs::TryLockError;
use std::{fmt, io};

use super::Errno;

/// The result of a filesystem call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A Linux errno, with a reason where there is more to say.
///
/// Compare it with an [`Errno`], or `match` on [`Error::errno`]. The reason is for people, and its
/// wording may change. `?` converts to and from [`io::Error`].
#[derive(Clone)]
pub struct Error {
    errno: Errno,
    reason: Option<Box<Reason>>,
}

/// Boxed once more so that the common error, which has no reason, stays two words.
#[derive(Clone)]
struct Reason(String);

/// Whether the platform's errno numbers are the ones that [`Errno`] uses.
const NATIVE_NUMBERS: bool = cfg!(all(
    target_os = "linux",
    not(any(target_arch = "mips", target_arch = "mips64", target_arch = "sparc64"))
));

impl Error {
    /// An error that explains itself to a person.
    pub fn with_reason(errno: Errno, reason: impl Into<String>) -> Error {
        Error { errno, reason: Some(Box::new(Reason(reason.into()))) }
    }

    /// What Linux would have returned.
    #[inline]
    pub fn errno(&self) -> Errno {
        self.errno
    }

    /// The kind that the [`io::Error`] made from this error has. Where `std` has no stable kind for
    /// the errno, as for ELOOP, this is `Other` and the two may differ.
    pub fn kind(&self) -> io::ErrorKind {
        self.errno.kind()
    }

    /// What the back end had to add, if anything.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_ref().map(|reason| reason.0.as_str())
    }
}

impl From<Errno> for Error {
    #[inline]
    fn from(errno: Errno) -> Error {
        Error { errno, reason: None }
    }
}

impl PartialEq<Errno> for Error {
    #[inline]
    fn eq(&self, errno: &Errno) -> bool {
        self.errno == *errno
    }
}

/// On Linux an error with no reason keeps its [`io::Error::raw_os_error`].
impl From<Error> for io::Error {
    fn from(error: Error) -> io::Error {
        if NATIVE_NUMBERS && error.reason.is_none() {
            io::Error::from_raw_os_error(error.errno.raw())
        } else {
            io::Error::new(error.kind(), error)
        }
    }
}

/// For back ends that do I/O: keeps an errno where there is one. Without one, the common kinds,
/// such as `NotFound` and `StorageFull`, become Linux's errors, and all else EIO.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        match error.raw_os_error() {
            Some(number) if NATIVE_NUMBERS => Errno::from_raw(number).into(),
            Some(_) => Error::with_reason(nearest(error.kind()), error.to_string()),
            None => error.downcast::<Error>().unwrap_or_else(|other| {
                Error::with_reason(nearest(other.kind()), other.to_string())
            }),
        }
    }
}

impl From<TryLockError> for Error {
    fn from(error: TryLockError) -> Error {
        match error {
            TryLockError::WouldBlock => Errno::EAGAIN.into(),
            TryLockError::Error(error) => error.into(),
        }
    }
}

/// For an error that has none of Linux's numbers.
fn nearest(kind: io::ErrorKind) -> Errno {
    let usual = [
        Errno::ENOENT,
        Errno::EACCES,
        Errno::EEXIST,
        Errno::ENOSPC,
        Errno::EROFS,
        Errno::EISDIR,
        Errno::ENOTDIR,
    ];
    usual.into_iter().find(|&errno| Error::from(errno).kind() == kind).unwrap_or(Errno::EIO)
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.reason() {
            Some(reason) => write!(f, "{reason}: {}", self.errno),
            None => self.errno.fmt(f),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
