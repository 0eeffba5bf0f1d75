//! How a preview 1 call fails: with an error number for the guest, or with a trap.

use lightfoot::{Errno, Error};
use wasmtime_wasi::p1::types;

pub(super) enum Failure {
    /// In WASI's numbering.
    Errno(u16),
    Trap(wasmtime::Error),
}

pub(super) type Outcome<T = ()> = Result<T, Failure>;

impl From<Errno> for Failure {
    fn from(errno: Errno) -> Failure {
        Failure::Errno(wasi_errno(errno))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        error.errno().into()
    }
}

/// Converts an outcome to what the import returns: 0, an error number, or a trap.
#[inline]
pub(super) fn answer(outcome: Outcome) -> wasmtime::Result<u32> {
    match outcome {
        Ok(()) => Ok(0),
        Err(Failure::Errno(errno)) => Ok(errno.into()),
        Err(Failure::Trap(trap)) => Err(trap),
    }
}

pub(super) const NOT_A_SOCKET: Failure = Failure::Errno(types::Errno::Notsock as u16);

fn wasi_errno(errno: Errno) -> u16 {
    use types::Errno::*;
    (match errno {
        Errno::EPERM => Perm,
        Errno::ENOENT => Noent,
        Errno::ESRCH => Srch,
        Errno::EINTR => Intr,
        Errno::ENXIO => Nxio,
        Errno::E2BIG => TooBig,
        Errno::ENOEXEC => Noexec,
        Errno::EBADF => Badf,
        Errno::EAGAIN => Again,
        Errno::ENOMEM => Nomem,
        Errno::EACCES => Acces,
        Errno::EBUSY => Busy,
        Errno::EEXIST => Exist,
        Errno::EXDEV => Xdev,
        Errno::ENODEV => Nodev,
        Errno::ENOTDIR => Notdir,
        Errno::EISDIR => Isdir,
        Errno::EINVAL => Inval,
        Errno::ENFILE => Nfile,
        Errno::EMFILE => Mfile,
        Errno::ENOTTY => Notty,
        Errno::ETXTBSY => Txtbsy,
        Errno::EFBIG => Fbig,
        Errno::ENOSPC => Nospc,
        Errno::ESPIPE => Spipe,
        Errno::EROFS => Rofs,
        Errno::EMLINK => Mlink,
        Errno::EPIPE => Pipe,
        Errno::ERANGE => Range,
        Errno::EDEADLK => Deadlk,
        Errno::ENAMETOOLONG => Nametoolong,
        Errno::ENOLCK => Nolck,
        Errno::ENOSYS => Nosys,
        Errno::ENOTEMPTY => Notempty,
        Errno::ELOOP => Loop,
        Errno::EOVERFLOW => Overflow,
        Errno::EILSEQ => Ilseq,
        Errno::EOPNOTSUPP => Notsup,
        Errno::ETIMEDOUT => Timedout,
        Errno::ESTALE => Stale,
        Errno::EDQUOT => Dquot,
        _ => Io,
    }) as u16
}
