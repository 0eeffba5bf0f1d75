//! The one error type of the public API.
//!
//! Inside the crate, errors are `anyhow`'s, so that each layer can add what it was doing. Code that
//! knows an [`ErrorKind`] starts the chain with an [`Error`]. Every public function ends in
//! [`public`], which flattens the chain into one message and keeps that kind.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use lightfoot::Errno;

/// The result of a call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call has failed.
///
/// `match` on [`Error::kind`]. The message is for people, includes the causes, and may be reworded.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    errno: Option<Errno>,
    path: Option<PathBuf>,
}

/// The failures that a caller may want to treat differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An option or argument cannot be used.
    InvalidInput,
    /// A selected path is neither changed nor in the tree. [`Error::path`] says which.
    UnknownPath,
    /// There is no home directory to keep changes in, and no other directory was given.
    NoStateDirectory,
    /// The directory that the changes were made to is no longer at its path. Another one may have
    /// taken that path since the sandbox was opened.
    TreeMissing,
    /// The set of changes is locked by another call, or by sessions that this one cannot share it with. It has no other
    /// meaning, so the call can be repeated until that has ended.
    Busy,
    /// git has a lock file on something that an apply or an undo would write. [`Error::path`] names it.
    /// If that git was killed, the file stays until the user removes it.
    GitLocked,
    /// A session, an apply, an undo or a discard has come after this review. Take a new one.
    StaleReview,
    /// The machine does not let this process make a mount namespace or use FUSE. The message gives
    /// the remedy.
    Unsupported,
    /// The command's program does not exist.
    CommandNotFound,
    /// The command's program exists, but cannot be executed.
    CommandNotExecutable,
    /// An interrupted apply has to be finished or undone first.
    UnfinishedApply,
    /// The callback has cancelled the apply or the discard.
    Cancelled,
    /// There is no apply that can be undone.
    NoApplyToUndo,
    /// The history has no event that can be undone, or redone.
    NothingToUndo,
    /// Any other failure, such as one of the disk or of git. A later release may give some of these
    /// a kind of their own.
    Other,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Error {
        Error { kind, message: message.to_string(), errno: None, path: None }
    }

    /// An error whose message is `what`, followed by the system's reason.
    pub(crate) fn caused(kind: ErrorKind, what: impl fmt::Display, cause: io::Error) -> Error {
        let errno = cause.raw_os_error().map(Errno::from_raw);
        Error { errno, ..Error::new(kind, format_args!("{what}: {cause}")) }
    }

    pub(crate) fn with_path(self, path: &Path) -> Error {
        Error { path: Some(path.to_owned()), ..self }
    }

    /// Flattens a chain of errors.
    pub(crate) fn from_chain(error: anyhow::Error) -> Error {
        let message = format!("{error:#}");
        if let Some(own) = error.downcast_ref::<Error>() {
            return Error { message, ..own.clone() };
        }
        let of_library = error.downcast_ref::<lightfoot::Error>().map(lightfoot::Error::errno);
        let of_system = error.downcast_ref::<io::Error>().and_then(io::Error::raw_os_error);
        let errno = of_library.or(of_system.map(Errno::from_raw));
        Error { kind: ErrorKind::Other, message, errno, path: None }
    }

    /// Converts `error`, and gives it `kind` if it is EBUSY. The overlay has that errno for a locked
    /// set, for an interrupted apply and for a mount point, so only the call site can tell which.
    pub(crate) fn if_ebusy(kind: ErrorKind, error: impl Into<anyhow::Error>) -> Error {
        let error = Error::from_chain(error.into());
        if error.errno == Some(Errno::EBUSY) { Error { kind, ..error } } else { error }
    }

    /// Converts the error of a call that takes a set's lock.
    pub(crate) fn of_locking(error: impl Into<anyhow::Error>) -> Error {
        Error::if_ebusy(ErrorKind::Busy, error)
    }

    pub(crate) fn cancelled() -> Error {
        Error::new(ErrorKind::Cancelled, "interrupted")
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Error {
        Error { kind, ..self }
    }

    /// Adds `text` to the end of the message.
    pub(crate) fn followed_by(mut self, text: impl fmt::Display) -> Error {
        self.message += &text.to_string();
        self
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The error number, if a system call or the overlay has failed.
    pub fn errno(&self) -> Option<Errno> {
        self.errno
    }

    /// For [`ErrorKind::UnknownPath`], the path as the caller gave it. For
    /// [`ErrorKind::GitLocked`], the lock file, from the tree's root.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Runs the body of a public function, and converts its error.
pub(crate) fn public<T>(body: impl FnOnce() -> anyhow::Result<T>) -> Result<T> {
    body().map_err(Error::from_chain)
}

/// Returns [`ErrorKind::InvalidInput`] with a formatted message unless the condition holds.
macro_rules! ensure_input {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            let kind = $crate::ErrorKind::InvalidInput;
            return Err($crate::Error::new(kind, format_args!($($message)+)).into());
        }
    };
}
pub(crate) use ensure_input;
