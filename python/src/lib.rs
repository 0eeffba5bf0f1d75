//! The native part of `lightfoot_fs`. `docs/python.md` says how patching works.

// Python's functions and classes are taken from `posix` and `_io`, since tests put mocks in `os` and `io`.
//
// Each module imports only from those listed before it.
//
// error       lightfoot's errors as Python's
// buffer      the bytes of a Python buffer
// wait        releasing the GIL, and answering Ctrl-C
// capacity    a limit that counts the bytes of files as pyfakefs does
// at_exit     shuts images and connections down when the interpreter ends
// tree        a task, with what is known of its back end; fixtures, snapshots and faults
// services    archives, literals, power cuts and FUSE
// stat        `os.stat_result`
// tools       which callers get the real filesystem under a patch
// routes      which paths do
// calls       the functions of `os`, `fcntl` and `io` on a tree, and the table of descriptors
// hooks       makes the interpreter's own functions go to those calls
mod at_exit;
mod buffer;
mod calls;
mod capacity;
mod error;
mod hooks;
mod routes;
mod services;
mod stat;
mod tools;
mod tree;
mod wait;

#[pyo3::pymodule(gil_used = false)]
mod _native {
    #[pymodule_export]
    use crate::calls::{Calls, DirEntry, FileIO, ScandirIterator, is_in_memory, mark_inherited};
    #[pymodule_export]
    use crate::error::UseReal;
    #[pymodule_export]
    use crate::hooks::{
        activate, bypass, exists, hook, hook_file_io, isdir, isfile, on_audit, realpath,
    };
    #[pymodule_export]
    use crate::services::{Mounted, Recorder};
    #[pymodule_export]
    use crate::tree::{Frozen, Settings, Snapshot, TickingClock, Tree, Version};

    #[pymodule_export]
    const MOUNT_PREFIX: &str = crate::tree::MOUNT_PREFIX;
}
