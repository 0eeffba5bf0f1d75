//! `io.FileIO` for a file in memory. Python's own buffered and text layers go on top.

use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use lightfoot::{Errno, FileType};
use pyo3::exceptions::{PyBlockingIOError, PyResourceWarning, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyInt, PyType};

use super::Calls;
use super::descriptors::{self, Descriptor, is_in_memory};
use crate::buffer::with_bytes_mut;
use crate::error::os_error;

type Any<'py> = Bound<'py, PyAny>;

pyo3::import_exception!(io, UnsupportedOperation);

const CLOSED: i32 = -1;
/// The buffer that `open` gives the file.
const BLOCK_SIZE: usize = 4096;

#[pyclass(frozen, dict, weakref, module = "lightfoot_fs._native")]
pub struct FileIO {
    fd: AtomicI32,
    flags: i32,
    #[pyo3(get)]
    closefd: bool,
    is_pipe: bool,
}

fn real_class(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static REAL: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    REAL.import(py, "_io", "FileIO")
}

fn flags_of(mode: &str) -> PyResult<i32> {
    if !mode.chars().all(|letter| "xrwab+".contains(letter)) {
        return Err(PyValueError::new_err(format!("invalid mode: {mode}")));
    }
    let mut kinds = mode.chars().filter(|letter| "xrwa".contains(*letter));
    let (access, rest) = match (kinds.next(), kinds.next(), mode.matches('+').count()) {
        (Some('r'), None, ..2) => (libc::O_RDONLY, 0),
        (Some('w'), None, ..2) => (libc::O_WRONLY, libc::O_CREAT | libc::O_TRUNC),
        (Some('x'), None, ..2) => (libc::O_WRONLY, libc::O_CREAT | libc::O_EXCL),
        (Some('a'), None, ..2) => (libc::O_WRONLY, libc::O_CREAT | libc::O_APPEND),
        _ => {
            let text =
                "Must have exactly one of create/read/write/append mode and at most one plus";
            return Err(PyValueError::new_err(text));
        }
    };
    Ok(if mode.contains('+') { libc::O_RDWR } else { access } | rest | libc::O_CLOEXEC)
}

#[pymethods]
impl Calls {
    #[pyo3(signature = (file, mode="r", closefd=None, opener=None))]
    fn _file_io<'py>(
        this: &Bound<'py, Self>,
        file: &Any<'py>,
        mode: &str,
        closefd: Option<&Any>,
        opener: Option<&Any>,
    ) -> PyResult<Any<'py>> {
        let (py, calls, flags) = (this.py(), this.get(), flags_of(mode)?);
        let closefd = closefd.map_or(Ok(true), |closefd| closefd.is_truthy())?;
        let is_given = file.is_instance_of::<PyInt>();
        let fd = match opener {
            _ if is_given => file.extract()?,
            _ if !closefd => {
                return Err(PyValueError::new_err("Cannot use closefd=False with file name"));
            }
            None => {
                descriptors::insert(this, calls.open_file(file, flags, 0o666, None)?, false, None)
            }
            Some(opener) => {
                let fd = opener.call1((file, flags))?;
                match fd
                    .extract::<i32>()
                    .map_err(|_| PyTypeError::new_err("expected integer from opener"))?
                {
                    fd @ ..0 => return Err(PyValueError::new_err(format!("opener returned {fd}"))),
                    fd if is_in_memory(fd.into()) => fd,
                    fd => {
                        let real = real_class(py)?.call1((fd, mode))?;
                        return real.setattr("name", file).map(|()| real);
                    }
                }
            }
        };
        let descriptor = calls.descriptor(py, fd)?;
        let file_type = descriptor.file.file_type();
        if file_type.is_dir() {
            drop(descriptor);
            (!is_given).then(|| descriptors::close(py, fd));
            return Err(os_error(py, Errno::EISDIR, &[file]));
        }
        let is_pipe = file_type == FileType::Fifo;
        let raw = Bound::new(py, FileIO { fd: fd.into(), flags, closefd, is_pipe })?;
        raw.setattr(pyo3::intern!(py, "name"), file)?;
        if flags & libc::O_APPEND != 0 && !is_pipe {
            descriptor.seek(py, 0, libc::SEEK_END)?;
        }
        Ok(raw.into_any())
    }
}

/// A call that would have to wait gives `None`, as a raw file's does.
fn unless_blocked<T>(py: Python, result: PyResult<T>) -> PyResult<Option<T>> {
    result.map(Some).or_else(|error| {
        if error.is_instance_of::<PyBlockingIOError>(py) { Ok(None) } else { Err(error) }
    })
}

impl FileIO {
    fn descriptor(&self, py: Python) -> PyResult<Arc<Descriptor>> {
        descriptors::get(py, self.fileno()?)
    }

    fn reader(&self, py: Python) -> PyResult<Arc<Descriptor>> {
        if self.readable()? { self.descriptor(py) } else { Err(not_open_for("reading")) }
    }

    fn writer(&self, py: Python) -> PyResult<Arc<Descriptor>> {
        if self.writable()? { self.descriptor(py) } else { Err(not_open_for("writing")) }
    }
}

fn not_open_for(what: &str) -> PyErr {
    UnsupportedOperation::new_err(format!("File not open for {what}"))
}

#[pymethods]
impl FileIO {
    fn fileno(&self) -> PyResult<i32> {
        match self.fd.load(Relaxed) {
            CLOSED => Err(PyValueError::new_err("I/O operation on closed file")),
            fd => Ok(fd),
        }
    }

    #[getter]
    fn closed(&self) -> bool {
        self.fd.load(Relaxed) == CLOSED
    }

    fn close(&self, py: Python) -> PyResult<()> {
        match self.fd.swap(CLOSED, Relaxed) {
            fd if fd != CLOSED && self.closefd => descriptors::close(py, fd),
            _ => Ok(()),
        }
    }

    fn readable(&self) -> PyResult<bool> {
        self.fileno().map(|_| self.flags & libc::O_ACCMODE != libc::O_WRONLY)
    }

    fn writable(&self) -> PyResult<bool> {
        self.fileno().map(|_| self.flags & libc::O_ACCMODE != libc::O_RDONLY)
    }

    fn seekable(&self) -> PyResult<bool> {
        self.fileno().map(|_| !self.is_pipe)
    }

    fn isatty(&self) -> PyResult<bool> {
        self.fileno().map(|_| false)
    }

    fn _isatty_open_only(&self) -> bool {
        false
    }

    fn flush(&self) -> PyResult<()> {
        self.fileno().map(drop)
    }

    #[getter]
    fn _blksize(&self) -> usize {
        BLOCK_SIZE
    }

    #[getter]
    fn mode(&self) -> String {
        let is_both = self.flags & libc::O_ACCMODE == libc::O_RDWR;
        let kind = match self.flags {
            flags if flags & libc::O_EXCL != 0 => 'x',
            flags if flags & libc::O_APPEND != 0 => 'a',
            flags if flags & libc::O_ACCMODE == libc::O_WRONLY => 'w',
            _ => 'r',
        };
        format!("{kind}b{}", if is_both { "+" } else { "" })
    }

    #[pyo3(signature = (size=None, /))]
    fn read<'py>(
        &self,
        py: Python<'py>,
        size: Option<i64>,
    ) -> PyResult<Option<Bound<'py, PyBytes>>> {
        match size {
            Some(size @ 0..) => unless_blocked(py, self.reader(py)?.read(py, size as usize, None)),
            _ => self.readall(py),
        }
    }

    fn readall<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyBytes>>> {
        let (descriptor, mut all, mut filled) = (self.reader(py)?, Vec::new(), 0);
        // One more than is left, so that the end shows without more room.
        let mut more = descriptor.left(py, None)?.saturating_add(1) as usize;
        loop {
            if filled == all.len() {
                super::files::grow(&mut all, more)?;
                more = all.len().max(BLOCK_SIZE);
            }
            match unless_blocked(py, descriptor.read_into(py, &mut all[filled..], None))? {
                None if filled == 0 => return Ok(None),
                None | Some(0) => return Ok(Some(PyBytes::new(py, &all[..filled]))),
                Some(count) => filled += count,
            }
        }
    }

    fn readinto(&self, py: Python, buffer: &Any) -> PyResult<Option<usize>> {
        let descriptor = self.reader(py)?;
        unless_blocked(py, with_bytes_mut(buffer, |buffer| descriptor.read_into(py, buffer, None)))
    }

    #[pyo3(signature = (size=None, /))]
    fn readline<'py>(&self, py: Python<'py>, size: Option<i64>) -> PyResult<Bound<'py, PyBytes>> {
        let (descriptor, mut line, mut byte) = (self.reader(py)?, Vec::new(), [0]);
        let most = size.and_then(|size| usize::try_from(size).ok()).unwrap_or(usize::MAX);
        while line.len() < most
            && line.last() != Some(&b'\n')
            && descriptor.read_into(py, &mut byte, None)? == 1
        {
            line.extend(byte);
        }
        Ok(PyBytes::new(py, &line))
    }

    #[pyo3(signature = (hint=None, /))]
    fn readlines<'py>(
        &self,
        py: Python<'py>,
        hint: Option<i64>,
    ) -> PyResult<Vec<Bound<'py, PyBytes>>> {
        let (mut lines, mut left) = (Vec::new(), hint.filter(|&hint| hint > 0).unwrap_or(i64::MAX));
        while left >= 0
            && let Some(line) = self.__next__(py)?
        {
            left -= line.as_bytes().len() as i64;
            lines.push(line);
        }
        Ok(lines)
    }

    fn write(&self, py: Python, data: &Any) -> PyResult<Option<usize>> {
        unless_blocked(py, self.writer(py)?.write(data, None))
    }

    fn writelines(&self, py: Python, lines: &Any) -> PyResult<()> {
        self.fileno()?;
        lines.try_iter()?.try_for_each(|line| self.write(py, &line?).map(drop))
    }

    #[pyo3(signature = (pos, whence=0, /))]
    fn seek(&self, py: Python, pos: i64, whence: i32) -> PyResult<u64> {
        self.descriptor(py)?.seek(py, pos, whence)
    }

    fn tell(&self, py: Python) -> PyResult<u64> {
        self.seek(py, 0, libc::SEEK_CUR)
    }

    #[pyo3(signature = (size=None, /))]
    fn truncate(&self, py: Python, size: Option<i64>) -> PyResult<i64> {
        let descriptor = self.writer(py)?;
        let size = size.map_or_else(|| self.tell(py).map(|offset| offset as i64), Ok)?;
        descriptor.set_len(py, size).map(|()| size)
    }

    /// The layers above call this if they are dropped while open.
    fn _dealloc_warn(&self, source: &Any) -> PyResult<()> {
        if self.closed() || !self.closefd {
            return Ok(());
        }
        let text = CString::new(format!("unclosed file {}", source.repr()?))?;
        PyErr::warn(source.py(), &source.py().get_type::<PyResourceWarning>(), &text, 1)
    }

    fn __iter__(this: Bound<Self>) -> PyResult<Bound<Self>> {
        FileIO::__enter__(this)
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyBytes>>> {
        Ok(Some(self.readline(py, None)?).filter(|line| !line.as_bytes().is_empty()))
    }

    fn __enter__(this: Bound<Self>) -> PyResult<Bound<Self>> {
        this.get().fileno().map(|_| this)
    }

    fn __exit__(&self, py: Python, _class: Any, _exception: Any, _traceback: Any) -> PyResult<()> {
        self.close(py)
    }

    fn __repr__(this: &Bound<Self>) -> PyResult<String> {
        let own = this.get();
        if own.closed() {
            return Ok("<_io.FileIO [closed]>".into());
        }
        let closefd = if own.closefd { "True" } else { "False" };
        Ok(format!(
            "<_io.FileIO name={} mode='{}' closefd={closefd}>",
            this.getattr("name")?.repr()?,
            own.mode()
        ))
    }

    /// So `isinstance` takes it for the real one, whose layout a subclass would depend on.
    #[getter(__class__)]
    fn class<'py>(&self, py: Python<'py>) -> PyResult<&Bound<'py, PyType>> {
        real_class(py)
    }
}

impl Drop for FileIO {
    fn drop(&mut self) {
        if !self.closed() {
            Python::try_attach(|py| drop(self.close(py)));
        }
    }
}
