//! The bytes of a Python buffer, without a copy.

#![expect(unsafe_code)]

use std::mem::MaybeUninit;
use std::slice;

use pyo3::ffi;
use pyo3::prelude::*;

fn with_view<T>(
    object: &Bound<PyAny>,
    flags: i32,
    work: impl FnOnce(*mut u8, usize) -> PyResult<T>,
) -> PyResult<T> {
    let mut view = MaybeUninit::<ffi::Py_buffer>::uninit();
    // SAFETY: the thread is attached. The view is filled before it is read, and does not move until it is released.
    unsafe {
        if ffi::PyObject_GetBuffer(object.as_ptr(), view.as_mut_ptr(), flags) != 0 {
            return Err(PyErr::fetch(object.py()));
        }
        let ffi::Py_buffer { buf, len, .. } = *view.assume_init_ref();
        let result =
            work(if len == 0 { std::ptr::dangling_mut() } else { buf.cast() }, len as usize);
        ffi::PyBuffer_Release(view.as_mut_ptr());
        result
    }
}

pub fn with_bytes<T>(
    object: &Bound<PyAny>,
    work: impl FnOnce(&[u8]) -> PyResult<T>,
) -> PyResult<T> {
    with_view(object, ffi::PyBUF_SIMPLE, |start, len| {
        // SAFETY: the view keeps that many contiguous bytes in place. As for a system call, a program that changes
        // them from another thread meanwhile gets a mixture; lightfoot only copies them.
        work(unsafe { slice::from_raw_parts(start, len) })
    })
}

pub fn with_bytes_mut<T>(
    object: &Bound<PyAny>,
    work: impl FnOnce(&mut [u8]) -> PyResult<T>,
) -> PyResult<T> {
    with_view(object, ffi::PyBUF_WRITABLE, |start, len| {
        // SAFETY: as above, and the object has said that they may be written.
        work(unsafe { slice::from_raw_parts_mut(start, len) })
    })
}
