//! `flock`, and locks on ranges.

use std::fs::TryLockError;
use std::ops::Bound::{Excluded, Included, Unbounded};

use lightfoot::{Errno, File, LockKind, LockOwner, Whence};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

use super::Calls;
use super::descriptors::Descriptor;
use crate::error::OrRaise;
use crate::wait::Wait;

/// A `struct flock`: the type, whence, start, length and process id.
type Flock = (i32, i32, i64, i64, i64);

type Range = (std::ops::Bound<u64>, std::ops::Bound<u64>);

/// A descriptor, or what has one.
pub fn as_descriptor(object: &Bound<PyAny>) -> PyResult<i32> {
    let fd: i32 = match object.getattr_opt(pyo3::intern!(object.py(), "fileno"))? {
        Some(fileno) => fileno.call0()?.extract()?,
        None if object.is_instance_of::<pyo3::types::PyInt>() => object.extract()?,
        None => {
            return Err(PyTypeError::new_err(
                "argument must be an int, or have a fileno() method.",
            ));
        }
    };
    if fd < 0 {
        Err(PyValueError::new_err(format!("file descriptor cannot be a negative integer ({fd})")))
    } else {
        Ok(fd)
    }
}

fn range(file: &File, (_, whence, start, len, _): Flock) -> lightfoot::Result<Range> {
    let base = match whence {
        libc::SEEK_SET => 0,
        libc::SEEK_CUR => file.seek_to(0, Whence::Current)?,
        libc::SEEK_END => file.metadata()?.len(),
        _ => return Err(Errno::EINVAL.into()),
    };
    let start = (base as i64).checked_add(start).ok_or(Errno::EOVERFLOW)?;
    let first = u64::try_from(start.saturating_add(len.min(0))).map_err(|_| Errno::EINVAL)?;
    Ok((Included(first), if len == 0 { Unbounded } else { Excluded(first + len.unsigned_abs()) }))
}

/// `None` unlocks.
fn kind(lock_type: i32) -> Result<Option<LockKind>, Errno> {
    match lock_type {
        libc::F_RDLCK => Ok(Some(LockKind::Shared)),
        libc::F_WRLCK => Ok(Some(LockKind::Exclusive)),
        libc::F_UNLCK => Ok(None),
        _ => Err(Errno::EINVAL),
    }
}

fn owner(is_of_open_file: bool) -> LockOwner {
    if is_of_open_file { LockOwner::OpenFile } else { LockOwner::Process }
}

impl Descriptor {
    /// `take` is told whether to wait. It first tries without, which is much cheaper.
    fn lock(
        &self,
        py: Python,
        may_wait: bool,
        take: impl Fn(&File, bool) -> lightfoot::Result<()> + Sync,
    ) -> PyResult<()> {
        let conflict = self.run(py, |file| match take(file, false) {
            Err(error) if error == Errno::EAGAIN => Ok(Some(error)),
            result => result.map(|()| None),
        })?;
        match conflict {
            None => Ok(()),
            // A child's copy of the tree never hears that the parent has unlocked.
            Some(_) if self.has_inherited_twin() => {
                let guard = py.import("lightfoot_fs._guard")?;
                Err(PyErr::from_value(guard.call_method0("refuse_inherited_lock")?))
            }
            Some(_) if may_wait => {
                Wait::Indefinitely.run(py, || take(&self.file, true))?.or_raise_bare(py)
            }
            Some(error) => Err(error).or_raise_bare(py),
        }
    }
}

#[pymethods]
impl Calls {
    #[pyo3(signature = (fd, operation, /))]
    fn flock(&self, py: Python, fd: &Bound<PyAny>, operation: i32) -> PyResult<()> {
        let tried = |result: Result<(), TryLockError>| Ok(result?);
        self.descriptor(py, as_descriptor(fd)?)?.lock(
            py,
            operation & libc::LOCK_NB == 0,
            |file, waits| match (operation & !libc::LOCK_NB, waits) {
                (libc::LOCK_SH, true) => file.lock_shared(),
                (libc::LOCK_SH, false) => tried(file.try_lock_shared()),
                (libc::LOCK_EX, true) => file.lock(),
                (libc::LOCK_EX, false) => tried(file.try_lock()),
                (libc::LOCK_UN, _) => file.unlock(),
                _ => Err(Errno::EINVAL.into()),
            },
        )
    }

    fn _set_lock(
        &self,
        py: Python,
        fd: i32,
        lock: Flock,
        is_of_open_file: bool,
        may_wait: bool,
    ) -> PyResult<()> {
        let owner = owner(is_of_open_file);
        self.descriptor(py, fd)?.lock(py, may_wait, |file, waits| match (kind(lock.0)?, waits) {
            (Some(kind), true) => file.lock_range(owner, kind, range(file, lock)?),
            (Some(kind), false) => file.try_lock_range(owner, kind, range(file, lock)?),
            (None, _) => file.unlock_range(owner, range(file, lock)?),
        })
    }

    fn _get_lock(
        &self,
        py: Python,
        fd: i32,
        lock: Flock,
        is_of_open_file: bool,
    ) -> PyResult<Flock> {
        let held = self.descriptor(py, fd)?.run(py, |file| {
            file.conflicting_lock(
                owner(is_of_open_file),
                kind(lock.0)?.ok_or(Errno::EINVAL)?,
                range(file, lock)?,
            )
        })?;
        Ok(held.map_or((libc::F_UNLCK, lock.1, lock.2, lock.3, lock.4), |held| {
            let lock_type =
                if held.kind == LockKind::Shared { libc::F_RDLCK } else { libc::F_WRLCK };
            let len = held.end.map_or(0, |end| end - held.start);
            (
                lock_type,
                libc::SEEK_SET,
                held.start as i64,
                len as i64,
                held.process_id.map_or(-1, i64::from),
            )
        }))
    }
}
