//! Linux's error numbers, the same on every platform.

use std::fmt;
use std::io::ErrorKind;

/// An error number, with the value that it has on Linux for x86-64 and Arm.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Errno(i32);

macro_rules! errnos {
    ($($name:ident = $number:literal, $kind:ident, $text:literal;)*) => {
        impl Errno {
            $(#[doc = $text] pub const $name: Errno = Errno($number);)*

            fn facts(self) -> (&'static str, ErrorKind, &'static str) {
                match self.0 {
                    $($number => (stringify!($name), ErrorKind::$kind, $text),)*
                    _ => ("EUNKNOWN", ErrorKind::Other, "Unknown error"),
                }
            }
        }
    };
}

errnos! {
    EPERM = 1, PermissionDenied, "Operation not permitted";
    ENOENT = 2, NotFound, "No such file or directory";
    ESRCH = 3, Other, "No such process";
    EINTR = 4, Interrupted, "Interrupted call";
    EIO = 5, Other, "Input/output error";
    ENXIO = 6, Other, "No such device or address";
    E2BIG = 7, ArgumentListTooLong, "Argument list too long";
    ENOEXEC = 8, Other, "Exec format error";
    EBADF = 9, Other, "Bad file descriptor";
    EAGAIN = 11, WouldBlock, "Resource temporarily unavailable";
    ENOMEM = 12, OutOfMemory, "Cannot allocate memory";
    EACCES = 13, PermissionDenied, "Permission denied";
    EBUSY = 16, ResourceBusy, "Device or resource busy";
    EEXIST = 17, AlreadyExists, "File exists";
    EXDEV = 18, CrossesDevices, "Invalid cross-device link";
    ENODEV = 19, Other, "No such device";
    ENOTDIR = 20, NotADirectory, "Not a directory";
    EISDIR = 21, IsADirectory, "Is a directory";
    EINVAL = 22, InvalidInput, "Invalid argument";
    ENFILE = 23, Other, "Too many open files in system";
    EMFILE = 24, Other, "Too many open files";
    ENOTTY = 25, Other, "Inappropriate ioctl for device";
    ETXTBSY = 26, ExecutableFileBusy, "Text file busy";
    EFBIG = 27, FileTooLarge, "File too large";
    ENOSPC = 28, StorageFull, "No space left on device";
    ESPIPE = 29, NotSeekable, "Illegal seek";
    EROFS = 30, ReadOnlyFilesystem, "Read-only file system";
    EMLINK = 31, TooManyLinks, "Too many links";
    EPIPE = 32, BrokenPipe, "Broken pipe";
    ERANGE = 34, Other, "Numerical result out of range";
    EDEADLK = 35, Deadlock, "Resource deadlock avoided";
    ENAMETOOLONG = 36, InvalidFilename, "File name too long";
    ENOLCK = 37, Other, "No locks available";
    ENOSYS = 38, Unsupported, "Function not implemented";
    ENOTEMPTY = 39, DirectoryNotEmpty, "Directory not empty";
    ELOOP = 40, Other, "Too many levels of symbolic links";
    ENODATA = 61, Other, "No data available";
    EOVERFLOW = 75, Other, "Value too large for defined data type";
    EILSEQ = 84, InvalidData, "Invalid or incomplete multibyte character";
    EOPNOTSUPP = 95, Unsupported, "Operation not supported";
    ETIMEDOUT = 110, TimedOut, "Connection timed out";
    ESTALE = 116, StaleNetworkFileHandle, "Stale file handle";
    EUCLEAN = 117, Other, "Structure needs cleaning";
    EDQUOT = 122, QuotaExceeded, "Disk quota exceeded";
}

impl Errno {
    /// The error that Linux numbers `number`.
    pub const fn from_raw(number: i32) -> Errno {
        Errno(number)
    }

    /// Linux's number for this error.
    pub const fn raw(self) -> i32 {
        self.0
    }

    /// The symbolic name, such as `"ENOENT"`; `"EUNKNOWN"` for a number with no constant here.
    pub fn name(self) -> &'static str {
        self.facts().0
    }

    pub(crate) fn kind(self) -> ErrorKind {
        self.facts().1
    }
}

impl fmt::Debug for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            "EUNKNOWN" => write!(f, "errno {}", self.0),
            name => f.write_str(name),
        }
    }
}

impl fmt::Display for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({self:?})", self.facts().2)
    }
}
