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
struct Reason {
    text: String,
    /// The kind of the [`io::Error`] that it came from, which the errno may not imply.
    kind: Option<io::ErrorKind>,
}

/// Whether the platform's errno numbers are the ones that [`Errno`] uses.
const NATIVE_NUMBERS: bool = cfg!(all(
    target_os = "linux",
    not(any(target_arch = "mips", target_arch = "mips64", target_arch = "sparc64"))
));

impl Error {
    /// An error that explains itself to a person.
    pub fn with_reason(errno: Errno, reason: impl Into<String>) -> Error {
        Error { errno, reason: Some(Box::new(Reason { text: reason.into(), kind: None })) }
    }

    /// What Linux would have returned.
    #[inline]
    pub fn errno(&self) -> Errno {
        self.errno
    }

    /// The kind that the [`io::Error`] made from this error has. Where `std` has no stable kind for
    /// the errno, as for ELOOP, this is `Other` and the two may differ.
    pub fn kind(&self) -> io::ErrorKind {
        self.reason.as_ref().and_then(|reason| reason.kind).unwrap_or(self.errno.kind())
    }

    /// What the back end had to add, if anything.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_ref().map(|reason| reason.text.as_str())
    }
}

impl From<Errno> for Error {
    #[inline]
    fn from(errno: Errno) -> Error {
        Error { errno, reason: None }
    }
}

/// Errors are equal if their errnos are, so that `assert_eq!` takes a whole [`Result`].
impl PartialEq for Error {
    fn eq(&self, other: &Error) -> bool {
        self.errno == other.errno
    }
}

impl Eq for Error {}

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
/// such as `NotFound` and `StorageFull`, become Linux's errors, and all else EIO. The [kind](Error::kind) is
/// kept either way.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        match error.raw_os_error() {
            Some(number) if NATIVE_NUMBERS => Errno::from_raw(number).into(),
            Some(_) => foreign(error),
            None => error.downcast::<Error>().unwrap_or_else(foreign),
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
fn foreign(error: io::Error) -> Error {
    let usual = [
        Errno::ENOENT,
        Errno::EACCES,
        Errno::EEXIST,
        Errno::ENOSPC,
        Errno::EROFS,
        Errno::EISDIR,
        Errno::ENOTDIR,
    ];
    let errno = usual.into_iter().find(|errno| errno.kind() == error.kind()).unwrap_or(Errno::EIO);
    // Callers try again after `Interrupted`, which they must not after EIO.
    let kind = Some(error.kind()).filter(|&kind| kind != io::ErrorKind::Interrupted);
    Error { errno, reason: Some(Box::new(Reason { text: error.to_string(), kind })) }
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
