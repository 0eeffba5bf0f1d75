//! The descriptors of files in memory. There is one table for the process, as there is for real ones.
//!
//! Their numbers are above any that the kernel gives out, so C code that gets hold of one has EBADF, and never another
//! file. A number is not used again soon, and stays valid after its patch has ended.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use lightfoot::{Errno, File, FileType};
use pyo3::prelude::*;

use super::Calls;
use crate::error::{OrRaise, bad_descriptor, use_real};
use crate::wait::Wait;

const FIRST: i32 = 1 << 30;

pub struct Descriptor {
    pub file: File,
    pub is_inheritable: AtomicBool,
    pub owner: Py<Calls>,
    /// It was opened before a fork, of which this process is the child.
    is_inherited: AtomicBool,
    wait: Wait,
}

struct Table {
    open: BTreeMap<i32, Arc<Descriptor>>,
    last: i32,
}

/// No Python code runs while it is locked, so a fork never finds it so.
fn table() -> MutexGuard<'static, Table> {
    static TABLE: Mutex<Table> = Mutex::new(Table { open: BTreeMap::new(), last: i32::MAX });
    TABLE.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

/// Whether `fd` is in the range of the descriptors of files in memory.
#[pyfunction]
pub fn is_in_memory(fd: i64) -> bool {
    (FIRST.into()..=i32::MAX.into()).contains(&fd)
}

pub fn owner_of(py: Python, fd: i32) -> Option<Py<Calls>> {
    find(fd).map(|descriptor| descriptor.owner.clone_ref(py))
}

fn find(fd: i32) -> Option<Arc<Descriptor>> {
    table().open.get(&fd).cloned()
}

pub fn get(py: Python, fd: i32) -> PyResult<Arc<Descriptor>> {
    find(fd).ok_or_else(|| bad_descriptor(py))
}

/// Gives the file the number `fd`, or with `None` a free one.
pub fn insert(owner: &Bound<Calls>, file: File, is_inheritable: bool, fd: Option<i32>) -> i32 {
    let wait = if file.file_type() == FileType::Fifo {
        Wait::Indefinitely
    } else {
        owner.get().tree().wait
    };
    let descriptor = Descriptor {
        file,
        is_inheritable: is_inheritable.into(),
        owner: owner.clone().unbind(),
        is_inherited: false.into(),
        wait,
    };
    let mut table = table();
    let fd = fd.unwrap_or_else(|| {
        let mut numbers = (table.last..i32::MAX).map(|last| last + 1).chain(FIRST..);
        table.last =
            numbers.find(|fd| !table.open.contains_key(fd)).expect("memory runs out first");
        table.last
    });
    let replaced = table.open.insert(fd, Arc::new(descriptor));
    drop((table, replaced));
    fd
}

pub fn close(py: Python, fd: i32) -> PyResult<()> {
    let removed = table().open.remove(&fd);
    // If another thread is still using it, that one closes it.
    let Some(Descriptor { file, wait, .. }) =
        Arc::into_inner(removed.ok_or_else(|| bad_descriptor(py))?)
    else {
        return Ok(());
    };
    wait.run(py, || file.close())?.or_raise_bare(py)
}

pub fn numbers_in(range: std::ops::Range<i32>) -> Vec<i32> {
    table().open.keys().copied().filter(|fd| range.contains(fd)).collect()
}

/// To be called in the child of a fork.
#[pyfunction]
pub fn mark_inherited() {
    table().open.values().for_each(|descriptor| descriptor.is_inherited.store(true, Relaxed));
}

impl Descriptor {
    /// Whether this process has inherited another descriptor of the file.
    pub fn has_inherited_twin(&self) -> bool {
        let is_other = |other: &&Arc<Descriptor>| {
            other.is_inherited.load(Relaxed) && !std::ptr::eq(&***other, self)
        };
        let others = Vec::from_iter(table().open.values().filter(is_other).cloned());
        let id = |of: &Descriptor| of.file.metadata().ok().map(|found| (found.dev(), found.ino()));
        others.iter().any(|other| id(other) == id(self))
    }

    /// As Python does, it makes the call again after EINTR, unless a signal's handler raises.
    #[inline]
    pub fn run<T: Send>(
        &self,
        py: Python,
        mut call: impl FnMut(&File) -> lightfoot::Result<T> + Send,
    ) -> PyResult<T> {
        loop {
            match self.wait.run(py, || call(&self.file))? {
                Err(error) if error == Errno::EINTR => py.check_signals()?,
                result => return result.or_raise_bare(py),
            }
        }
    }
}

impl Calls {
    /// The error for a descriptor that is not in memory.
    pub(super) fn not_mine(&self, py: Python) -> PyErr {
        if self.routes.is_some() { use_real() } else { bad_descriptor(py) }
    }

    #[inline]
    pub(super) fn descriptor(&self, py: Python, fd: i32) -> PyResult<Arc<Descriptor>> {
        if fd >= FIRST { get(py, fd) } else { Err(self.not_mine(py)) }
    }
}
