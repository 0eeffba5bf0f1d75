//! The one error type.

use std::fs::TryLockError;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use super::{Errno, PATH_MAX, os_string};

/// The result of a filesystem call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A Linux errno, with the path that failed, and a reason where there is more to say.
///
/// Compare it with an [`Errno`], or `match` on [`Error::errno`]. The reason is for people, and its
/// wording may change. `?` converts to and from [`io::Error`].
#[derive(Clone)]
pub struct Error {
    errno: Errno,
    details: Option<Box<Details>>,
}

/// Boxed, so that an error that is only an errno stays two words, and allocates nothing.
#[derive(Clone, Default)]
struct Details {
    reason: Option<String>,
    paths: [Option<Box<Path>>; 2],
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
        Error {
            errno,
            details: Some(Box::new(Details { reason: Some(reason.into()), ..Details::default() })),
        }
    }

    /// What Linux would have returned.
    #[inline]
    pub fn errno(&self) -> Errno {
        self.errno
    }

    /// The kind that the [`io::Error`] made from this error has. Where `std` has no stable kind for
    /// the errno, as for ELOOP, this is `Other` and the two may differ.
    pub fn kind(&self) -> io::ErrorKind {
        self.details.as_ref().and_then(|details| details.kind).unwrap_or(self.errno.kind())
    }

    /// What the back end had to add, if anything.
    pub fn reason(&self) -> Option<&str> {
        self.details.as_ref()?.reason.as_deref()
    }

    /// The path of a call that opens or changes something, as it was given. For an open file or a bare handle it is
    /// the file's last name. Lookups, such as [`Task::metadata`](crate::Task::metadata), give none, so that a miss
    /// allocates nothing.
    pub fn path(&self) -> Option<&Path> {
        self.details.as_ref()?.paths[0].as_deref()
    }

    /// The new path of a rename, a link or a bind mount.
    pub fn new_path(&self) -> Option<&Path> {
        self.details.as_ref()?.paths[1].as_deref()
    }

    /// The same error with no path, for a caller that names the file itself, or returns the error of a tree that its
    /// own caller cannot see.
    #[must_use]
    pub fn without_path(mut self) -> Error {
        if let Some(details) = &mut self.details {
            details.paths = [None, None];
        }
        self
    }

    /// Puts `what` before the reason.
    pub(crate) fn in_context(mut self, what: &str) -> Error {
        let reason = &mut self.details.get_or_insert_default().reason;
        *reason =
            Some(reason.take().map_or_else(|| what.to_owned(), |cause| format!("{what}: {cause}")));
        self
    }

    /// Replaces the paths. A path that is too long to be valid is cut short.
    pub(crate) fn with_paths(mut self, paths: [Option<&[u8]>; 2]) -> Error {
        let owned = |path: &[u8]| {
            PathBuf::from(os_string(path[..path.len().min(PATH_MAX)].to_vec())).into()
        };
        self.details.get_or_insert_default().paths = paths.map(|path| path.map(owned));
        self
    }
}

impl From<Errno> for Error {
    #[inline]
    fn from(errno: Errno) -> Error {
        Error { errno, details: None }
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

/// On Linux an error with no reason keeps its [`io::Error::raw_os_error`], and so cannot keep its path.
impl From<Error> for io::Error {
    fn from(error: Error) -> io::Error {
        if NATIVE_NUMBERS && error.reason().is_none() {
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
    let details = Details { reason: Some(error.to_string()), kind, ..Details::default() };
    Error { errno, details: Some(Box::new(details)) }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.path(), self.new_path()) {
            (Some(path), Some(new)) => write!(f, "{path:?} to {new:?}: ")?,
            (Some(path), None) | (None, Some(path)) => write!(f, "{path:?}: ")?,
            (None, None) => {}
        }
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
