//! The calls that read and set what a file is.

use std::os::unix::ffi::OsStrExt;

use lightfoot::{Access, Errno, Metadata, Permissions, SetTime, Timestamp, XattrMode};
use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyTuple};

use super::Calls;
use super::target::{decoded, encoded, fspath, truth};
use crate::buffer::with_bytes;
use crate::capacity;
use crate::error::use_real;
use crate::routes::Use;
use crate::stat::stat_result;

type Any<'py> = Bound<'py, PyAny>;

const BILLION: i128 = 1_000_000_000;

fn id(id: i64) -> PyResult<Option<u32>> {
    match id {
        -1 => Ok(None),
        _ => u32::try_from(id)
            .map(Some)
            .map_err(|_| PyOverflowError::new_err("the id is out of range")),
    }
}

/// `time` is in seconds, or with `is_in_nanos` in nanoseconds.
fn time(time: &Any, is_in_nanos: bool) -> PyResult<SetTime> {
    let nanos = match time.cast::<PyFloat>().map(|seconds| seconds.value()) {
        _ if is_in_nanos => time.extract()?,
        Ok(seconds) if seconds.is_nan() => {
            return Err(PyValueError::new_err("Invalid value NaN (not a number)"));
        }
        Ok(seconds) => (seconds.trunc() as i128)
            .saturating_mul(BILLION)
            .saturating_add((seconds.fract() * 1e9).floor() as i128),
        Err(_) => i128::from(time.extract::<i64>()?) * BILLION,
    };
    let seconds = i64::try_from(nanos.div_euclid(BILLION));
    let seconds = seconds
        .map_err(|_| PyOverflowError::new_err("timestamp out of range for platform time_t"))?;
    Ok(SetTime::To(Timestamp::new(seconds, nanos.rem_euclid(BILLION) as u32)))
}

fn pair(times: &Any, are_in_nanos: bool) -> PyResult<[SetTime; 2]> {
    let Some(times) = times.cast_exact::<PyTuple>().ok().filter(|times| times.len() == 2) else {
        return Err(PyTypeError::new_err(match are_in_nanos {
            true => "utime: 'ns' must be a tuple of two ints",
            false => "utime: 'times' must be either a tuple of two ints or None",
        }));
    };
    Ok([time(&times.get_item(0)?, are_in_nanos)?, time(&times.get_item(1)?, are_in_nanos)?])
}

#[pymethods]
impl Calls {
    #[pyo3(signature = (path, *, dir_fd=None, follow_symlinks=true))]
    pub(super) fn stat<'py>(
        &self,
        path: &Any<'py>,
        dir_fd: Option<i32>,
        #[pyo3(from_py_with = truth)] follow_symlinks: bool,
    ) -> PyResult<Any<'py>> {
        let target = self.path_or_fd("stat", path, dir_fd, follow_symlinks, Use::Look)?;
        stat_result(
            path.py(),
            &self.at(&target, |task, at| task.metadata(at.follow(follow_symlinks)))?,
        )
    }

    #[pyo3(signature = (path, *, dir_fd=None))]
    fn lstat<'py>(&self, path: &Any<'py>, dir_fd: Option<i32>) -> PyResult<Any<'py>> {
        let target = self.path("lstat", path, dir_fd, Use::Look)?;
        stat_result(path.py(), &self.at(&target, |task, at| task.symlink_metadata(at))?)
    }

    fn fstat<'py>(&self, py: Python<'py>, fd: i32) -> PyResult<Any<'py>> {
        stat_result(py, &self.descriptor(py, fd)?.run(py, |file| file.metadata())?)
    }

    #[pyo3(signature = (path, mode, *, dir_fd=None, effective_ids=false, follow_symlinks=true))]
    fn access(
        &self,
        path: &Any,
        mode: u32,
        dir_fd: Option<i32>,
        #[pyo3(from_py_with = truth)] effective_ids: bool,
        #[pyo3(from_py_with = truth)] follow_symlinks: bool,
    ) -> PyResult<bool> {
        let _a_task_has_one_set_of_ids = effective_ids;
        let target = self.path("access", path, dir_fd, Use::Look)?;
        let Some(want) = Access::from_bits(mode) else { return Ok(false) };
        match self.at(&target, |task, at| Ok(task.access(at.follow(follow_symlinks), want)))? {
            Err(error) if self.looks_at_real_next(&target, error.errno()) => Err(use_real()),
            outcome => Ok(outcome.is_ok()),
        }
    }

    #[pyo3(signature = (path, mode, *, dir_fd=None, follow_symlinks=true))]
    fn chmod(
        &self,
        path: &Any,
        mode: i32,
        dir_fd: Option<i32>,
        #[pyo3(from_py_with = truth)] follow_symlinks: bool,
    ) -> PyResult<()> {
        let (target, mode) = (
            self.path_or_fd("chmod", path, dir_fd, true, Use::Change)?,
            Permissions::from_mode(mode as u32),
        );
        let is_done = self.at(&target, |task, at| {
            match task.set_permissions(at.follow(follow_symlinks), mode) {
                Err(error) if error == Errno::EOPNOTSUPP && !follow_symlinks => Ok(false),
                result => result.map(|()| true),
            }
        })?;
        let refusal = "chmod: follow_symlinks unavailable on this platform";
        is_done
            .then_some(())
            .ok_or_else(|| pyo3::exceptions::PyNotImplementedError::new_err(refusal))
    }

    fn fchmod(&self, py: Python, fd: i32, mode: i32) -> PyResult<()> {
        let task = &self.tree().task;
        self.descriptor(py, fd)?
            .run(py, |file| task.set_permissions(file, Permissions::from_mode(mode as u32)))
    }

    #[pyo3(signature = (path, uid, gid, *, dir_fd=None, follow_symlinks=true))]
    fn chown(
        &self,
        path: &Any,
        uid: i64,
        gid: i64,
        dir_fd: Option<i32>,
        #[pyo3(from_py_with = truth)] follow_symlinks: bool,
    ) -> PyResult<()> {
        let (target, uid, gid) = (
            self.path_or_fd("chown", path, dir_fd, follow_symlinks, Use::Change)?,
            id(uid)?,
            id(gid)?,
        );
        self.at(&target, |task, at| task.chown(at.follow(follow_symlinks), uid, gid))
    }

    fn lchown(&self, path: &Any, uid: i64, gid: i64) -> PyResult<()> {
        self.chown(path, uid, gid, None, false)
    }

    fn fchown(&self, py: Python, fd: i32, uid: i64, gid: i64) -> PyResult<()> {
        let (task, uid, gid) = (&self.tree().task, id(uid)?, id(gid)?);
        self.descriptor(py, fd)?.run(py, |file| task.chown(file, uid, gid))
    }

    #[pyo3(signature = (path, times=None, *, ns=None, dir_fd=None, follow_symlinks=true))]
    fn utime(
        &self,
        path: &Any,
        times: Option<&Any>,
        ns: Option<&Any>,
        dir_fd: Option<i32>,
        #[pyo3(from_py_with = truth)] follow_symlinks: bool,
    ) -> PyResult<()> {
        let target = self.path_or_fd("utime", path, dir_fd, follow_symlinks, Use::Change)?;
        let [accessed, modified] = match (times, ns) {
            (None, None) => [SetTime::Now; 2],
            (Some(times), None) => pair(times, false)?,
            (None, Some(ns)) => pair(ns, true)?,
            _ => {
                return Err(PyValueError::new_err(
                    "utime: you may specify either 'times' or 'ns' but not both",
                ));
            }
        };
        self.at(&target, |task, at| task.set_times(at.follow(follow_symlinks), accessed, modified))
    }

    fn truncate(&self, path: &Any, length: i64) -> PyResult<()> {
        if let Ok(fd) = path.extract() {
            return self.ftruncate(path.py(), fd, length);
        }
        let capacity = &self.tree().capacity;
        self.at(&self.path("truncate", path, None, Use::Change)?, |task, at| {
            capacity.admit(task, || {
                Ok((length.max(0) as u64).saturating_sub(task.metadata(at)?.len()))
            })?;
            task.truncate(at, length as u64)
        })
    }

    fn statvfs<'py>(&self, path: &Any<'py>) -> PyResult<Any<'py>> {
        let (target, total) = (
            self.path_or_fd("statvfs", path, None, true, Use::Look)?,
            self.tree().capacity.total(),
        );
        let (space, dev, used) = self.at(&target, |task, at| {
            Ok((
                task.statfs(at)?,
                task.metadata(at)?.dev(),
                total.map(|_| capacity::used(task)).transpose()?,
            ))
        })?;
        let (size, blocks, free, available) = match total.zip(used) {
            Some((total, used)) => {
                (1, total, total.saturating_sub(used), total.saturating_sub(used))
            }
            None => (space.block_size, space.blocks, space.free_blocks, space.available_blocks),
        };
        let (inodes, free_inodes, flags) =
            (space.inodes, space.free_inodes, u64::from(space.read_only));
        let fields = [
            size,
            size,
            blocks,
            free,
            available,
            inodes,
            free_inodes,
            free_inodes,
            flags,
            space.name_max,
            dev,
        ];
        path.py().import("posix")?.getattr("statvfs_result")?.call1((fields,))
    }

    #[pyo3(signature = (path, attribute, *, follow_symlinks=true))]
    fn getxattr(
        &self,
        path: &Any,
        attribute: &Any,
        #[pyo3(from_py_with = truth)] follow_symlinks: bool,
    ) -> PyResult<Vec<u8>> {
        let (target, name) = (
            self.path_or_fd("getxattr", path, None, follow_symlinks, Use::Look)?,
            fspath("getxattr", attribute)?,
        );
        let name = encoded(&name)?;
        self.at(&target, |task, at| task.get_xattr(at.follow(follow_symlinks), &*name))
    }

    #[pyo3(signature = (path, attribute, value, flags=0, *, follow_symlinks=true))]
    fn setxattr(
        &self,
        path: &Any,
        attribute: &Any,
        value: &Any,
        flags: i32,
        #[pyo3(from_py_with = truth)] follow_symlinks: bool,
    ) -> PyResult<()> {
        let (target, name) = (
            self.path_or_fd("setxattr", path, None, follow_symlinks, Use::Change)?,
            fspath("setxattr", attribute)?,
        );
        let (name, value) = (encoded(&name)?, with_bytes(value, |value| Ok(value.to_vec()))?);
        self.at(&target, |task, at| {
            let mode = [XattrMode::Set, XattrMode::Create, XattrMode::Replace]
                .get(flags as usize)
                .ok_or(Errno::EINVAL)?;
            task.set_xattr(at.follow(follow_symlinks), &*name, value, *mode)
        })
    }

    #[pyo3(signature = (path, attribute, *, follow_symlinks=true))]
    fn removexattr(
        &self,
        path: &Any,
        attribute: &Any,
        #[pyo3(from_py_with = truth)] follow_symlinks: bool,
    ) -> PyResult<()> {
        let target = self.path_or_fd("removexattr", path, None, follow_symlinks, Use::Change)?;
        let name = fspath("removexattr", attribute)?;
        let name = encoded(&name)?;
        self.at(&target, |task, at| task.remove_xattr(at.follow(follow_symlinks), &*name))
    }

    #[pyo3(signature = (path=None, *, follow_symlinks=true))]
    fn listxattr<'py>(
        &self,
        py: Python<'py>,
        path: Option<Any<'py>>,
        #[pyo3(from_py_with = truth)] follow_symlinks: bool,
    ) -> PyResult<Vec<Any<'py>>> {
        let path = path.unwrap_or_else(|| decoded(py, b".", false));
        let target = self.path_or_fd("listxattr", &path, None, follow_symlinks, Use::Look)?;
        let names = self.at(&target, |task, at| task.list_xattrs(at.follow(follow_symlinks)))?;
        Ok(names.iter().map(|name| decoded(py, name, false)).collect())
    }

    /// The canonical path of something that exists.
    fn realpath<'py>(&self, path: &Any<'py>) -> PyResult<Any<'py>> {
        let target = self.path("realpath", path, None, Use::Look)?;
        Ok(target
            .same_type(self.at(&target, |task, at| task.canonicalize(at))?.as_os_str().as_bytes()))
    }
}

/// Shortcuts for `os.path`. Each gives `None` if the function has to take its usual way, which may raise.
impl Calls {
    #[inline]
    pub fn test(&self, path: &Any, is_wanted: fn(&Metadata) -> bool) -> Option<bool> {
        let target = self.path("stat", path, None, Use::Look).ok()?;
        match self
            .at(&target, |task, at| Ok(task.metadata(at).map(|found| is_wanted(&found))))
            .ok()?
        {
            Ok(found) => Some(found),
            Err(error) => (!self.looks_at_real_next(&target, error.errno())).then_some(false),
        }
    }

    #[inline]
    pub fn canonical<'py>(&self, path: &Any<'py>) -> Option<Any<'py>> {
        let target = self.path("realpath", path, None, Use::Look).ok()?;
        let real = self.at(&target, |task, at| Ok(task.canonicalize(at).ok())).ok()??;
        Some(target.same_type(real.as_os_str().as_bytes()))
    }
}
