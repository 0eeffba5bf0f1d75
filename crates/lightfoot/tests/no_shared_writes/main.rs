//! The rule, tested: a warm `stat`, `access`, `readlink` or `realpath` writes no shared memory.
//!
//! A task and its namespace are built in an arena. Then the arena and all of the program's static
//! data are made read-only, and the calls are run: a lock, a reference count or a counter anywhere
//! in them is a segmentation fault. Only the calling thread's own memory stays writable.

#[cfg(target_os = "linux")]
mod cases;
#[cfg(target_os = "linux")]
mod memory;

fn main() {
    #[cfg(target_os = "linux")]
    cases::run();
}
