//! Changing built-in functions and `io.FileIO` in place.
//!
//! A built-in function points to a definition, which has its C function and its calling convention. A hooked one gets a
//! copy of its definition with another C function of the same convention. That is one store, so a thread that is calling
//! it meanwhile gets either.

#![expect(unsafe_code)]

use std::cell::Cell;
use std::ptr::null_mut;
use std::slice;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use pyo3::PyTypeInfo;
use pyo3::exceptions::PyRuntimeError;
use pyo3::ffi::{self, PyMethodDefPointer, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyCFunction, PyType};

use super::active;
use crate::calls::{Calls, is_in_memory, owner_of};
use crate::error::UseReal;

type Object = *mut PyObject;

const SLOTS: usize = 96;
/// No hooked function takes more arguments.
const MAX_ARGUMENTS: usize = 31;

struct Hook {
    original: Original,
    /// It takes the active `Calls`, and then the function's own arguments.
    replacement: Py<PyAny>,
}

struct Original(PyMethodDefPointer);

// SAFETY: it is a pointer to a C function.
unsafe impl Send for Original {}
// SAFETY: the same.
unsafe impl Sync for Original {}

static HOOKS: [OnceLock<Hook>; SLOTS] = [const { OnceLock::new() }; SLOTS];
static FILE_IO: OnceLock<Py<PyAny>> = OnceLock::new();

thread_local! {
    /// A replacement has sent this thread's call to the real function, which has not returned yet.
    pub static IS_SENT_ON: Cell<bool> = const { Cell::new(false) };
}

/// The arguments of a vectorcall: `count` positional ones, and then those that `names` names.
#[derive(Clone, Copy)]
struct Arguments {
    all: *const Object,
    count: usize,
    names: Object,
}

impl Arguments {
    unsafe fn as_slice<'a>(self) -> &'a [Object] {
        // SAFETY: the protocol promises that many arguments, and that `names` is a tuple or null.
        unsafe {
            let len = self.count
                + if self.names.is_null() { 0 } else { ffi::PyTuple_GET_SIZE(self.names) as usize };
            if len == 0 { &[] } else { slice::from_raw_parts(self.all, len) }
        }
    }

    /// The owner of a descriptor in memory that is given first or by name. Such a descriptor outlives its patch.
    unsafe fn owner(self, py: Python) -> Option<Py<Calls>> {
        // SAFETY: each argument is an object, and a number that is too large only sets `overflow`.
        unsafe {
            let all = self.as_slice();
            let mut numbers = all
                .iter()
                .take(1)
                .chain(&all[self.count..])
                .filter(|&&one| ffi::PyLong_CheckExact(one) != 0);
            numbers.find_map(|&number| {
                let fd = ffi::PyLong_AsLongAndOverflow(number, &mut 0);
                is_in_memory(fd).then(|| owner_of(py, fd as i32))?
            })
        }
    }
}

/// Calls `replacement`, or `original` if no tree is active or the call is for the real filesystem.
#[inline(always)]
unsafe fn dispatch(
    replacement: &Py<PyAny>,
    arguments: Arguments,
    original: impl FnOnce() -> Object,
) -> Object {
    // SAFETY: the interpreter is calling a function, so the thread is attached and the arguments are alive.
    unsafe {
        let (py, given) = (Python::assume_attached(), arguments.as_slice());
        let (active, owner);
        active = active::current(py);
        owner = active
            .is_none()
            .then(|| arguments.owner(py))
            .flatten()
            .map(|owner| owner.into_bound(py));
        let calls = active.as_deref().map(Py::as_ptr).or(owner.as_ref().map(Bound::as_ptr));
        let Some(calls) = calls.filter(|_| given.len() <= MAX_ARGUMENTS) else { return original() };
        let mut all = [calls; MAX_ARGUMENTS + 1];
        all[1..=given.len()].copy_from_slice(given);
        let result = ffi::PyObject_Vectorcall(
            replacement.as_ptr(),
            all.as_ptr(),
            arguments.count + 1,
            arguments.names,
        );
        if !result.is_null()
            || ffi::PyErr_ExceptionMatches(UseReal::type_object_raw(py).cast()) == 0
        {
            return result;
        }
        ffi::PyErr_Clear();
        let was_sent_on = IS_SENT_ON.replace(true);
        let result = original();
        IS_SENT_ON.set(was_sent_on);
        result
    }
}

/// How a C function takes its arguments.
#[derive(Clone, Copy)]
enum Convention {
    /// One or none.
    Single,
    Tuple,
    Fast,
    FastWithNames,
}

unsafe fn call(
    slot: usize,
    convention: Convention,
    module: Object,
    arguments: Arguments,
    raw: Object,
) -> Object {
    let Hook { original: Original(original), replacement } =
        HOOKS[slot].get().expect("it is set before it is used");
    let Arguments { all, count, names } = arguments;
    // SAFETY: the original has the convention of the function that has taken its place, and gets the same arguments.
    unsafe {
        dispatch(replacement, arguments, || match convention {
            Convention::Single | Convention::Tuple => (original.PyCFunction)(module, raw),
            Convention::Fast => (original.PyCFunctionFast)(module, all.cast_mut(), count as isize),
            Convention::FastWithNames => {
                (original.PyCFunctionFastWithKeywords)(module, all, count as isize, names)
            }
        })
    }
}

/// A C function is not told which function object was called, so each slot has C functions of its own.
struct Slot<const N: usize>;

// SAFETY, for each: the interpreter calls it by the convention that its definition has.
#[expect(clippy::undocumented_unsafe_blocks)]
impl<const N: usize> Slot<N> {
    unsafe extern "C" fn single(module: Object, argument: Object) -> Object {
        let arguments = Arguments {
            all: &raw const argument,
            count: usize::from(!argument.is_null()),
            names: null_mut(),
        };
        unsafe { call(N, Convention::Single, module, arguments, argument) }
    }

    unsafe extern "C" fn tuple(module: Object, tuple: Object) -> Object {
        let items = Vec::from_iter(unsafe {
            (0..ffi::PyTuple_GET_SIZE(tuple)).map(|at| ffi::PyTuple_GET_ITEM(tuple, at))
        });
        let arguments = Arguments { all: items.as_ptr(), count: items.len(), names: null_mut() };
        unsafe { call(N, Convention::Tuple, module, arguments, tuple) }
    }

    unsafe extern "C" fn fast(module: Object, all: *mut Object, count: isize) -> Object {
        unsafe {
            call(
                N,
                Convention::Fast,
                module,
                Arguments { all, count: count as usize, names: null_mut() },
                null_mut(),
            )
        }
    }

    unsafe extern "C" fn fast_with_names(
        module: Object,
        all: *const Object,
        count: isize,
        names: Object,
    ) -> Object {
        unsafe {
            call(
                N,
                Convention::FastWithNames,
                module,
                Arguments { all, count: count as usize, names },
                null_mut(),
            )
        }
    }

    fn function(flags: i32) -> Option<PyMethodDefPointer> {
        const FAST_WITH_NAMES: i32 = ffi::METH_FASTCALL | ffi::METH_KEYWORDS;
        Some(match flags {
            ffi::METH_NOARGS | ffi::METH_O => PyMethodDefPointer { PyCFunction: Self::single },
            ffi::METH_VARARGS => PyMethodDefPointer { PyCFunction: Self::tuple },
            ffi::METH_FASTCALL => PyMethodDefPointer { PyCFunctionFast: Self::fast },
            FAST_WITH_NAMES => {
                PyMethodDefPointer { PyCFunctionFastWithKeywords: Self::fast_with_names }
            }
            _ => return None,
        })
    }
}

macro_rules! slots {
    ($($row:literal)*) => { [$(slots!(@row $row: 0 1 2 3 4 5 6 7)),*] };
    (@row $row:literal: $($column:literal)*) => { [$(Slot::<{ $row * 8 + $column }>::function),*] };
}

type PickFunction = fn(i32) -> Option<PyMethodDefPointer>;

const FUNCTIONS: [[PickFunction; 8]; SLOTS / 8] = slots!(0 1 2 3 4 5 6 7 8 9 10 11);

/// From now on, `function` calls `replacement` while a tree is active. This changes the function's hash.
#[pyfunction]
pub fn hook(function: &Bound<PyCFunction>, replacement: Py<PyAny>) -> PyResult<()> {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let slot = NEXT.fetch_add(1, Relaxed);
    // SAFETY: it is a built-in function, whose definition is static. Nobody else writes the pointer to that.
    unsafe {
        let pointer = AtomicPtr::from_ptr(
            &raw mut (*function.as_ptr().cast::<ffi::PyCFunctionObject>()).m_ml,
        );
        let definition = *pointer.load(Relaxed);
        let ml_meth = FUNCTIONS.as_flattened().get(slot).and_then(|pick| pick(definition.ml_flags));
        let ml_meth = ml_meth.ok_or_else(|| {
            PyRuntimeError::new_err(format!("lightfoot_fs cannot patch {function}"))
        })?;
        HOOKS[slot].get_or_init(|| Hook { original: Original(definition.ml_meth), replacement });
        pointer.store(Box::leak(Box::new(ffi::PyMethodDef { ml_meth, ..definition })), Release);
    }
    Ok(())
}

unsafe extern "C" fn new_file_io(
    class: Object,
    all: *const Object,
    flagged_count: usize,
    names: Object,
) -> Object {
    // SAFETY: the interpreter makes a vectorcall of the class, so the thread is attached and the arguments are alive.
    unsafe {
        let (py, count) =
            (Python::assume_attached(), ffi::PyVectorcall_NARGS(flagged_count) as usize);
        let arguments = Arguments { all, count, names };
        // What calling a class does if it has no vectorcall of its own.
        let construct = || -> PyResult<Object> {
            let mut given =
                arguments.as_slice().iter().map(|&one| Bound::from_borrowed_ptr(py, one));
            let (tuple, by_name) = (
                pyo3::types::PyTuple::new(py, given.by_ref().take(count))?,
                pyo3::types::PyDict::new(py),
            );
            for (at, value) in given.enumerate() {
                by_name.set_item(
                    Bound::from_borrowed_ptr(py, ffi::PyTuple_GET_ITEM(names, at as isize)),
                    value,
                )?;
            }
            let call = ffi::PyType_Type.tp_call.expect("a class can be called");
            Ok(call(class, tuple.as_ptr(), by_name.as_ptr()))
        };
        dispatch(FILE_IO.get().expect("it is set before it is used"), arguments, || {
            construct().unwrap_or_else(|error| {
                error.restore(py);
                null_mut()
            })
        })
    }
}

/// From now on, calling `io.FileIO` calls `replacement` while a tree is active. `open` makes its raw file in that way.
#[pyfunction]
pub fn hook_file_io(class: &Bound<PyType>, replacement: Py<PyAny>) {
    FILE_IO.get_or_init(|| replacement);
    // SAFETY: it is one aligned store, to a slot that the interpreter reads at each call and subclasses do not inherit.
    unsafe { (*class.as_type_ptr()).tp_vectorcall = Some(new_file_io) };
}
