//! [`std::fs`], on the real filesystem or in the task that the thread has [entered](crate::enter).
//!
//! A [`File`], a [`ReadDir`] or a [`DirEntry`] stays with the side that it came from, on any thread.

mod dir;
mod file;
mod metadata;
mod open_options;

#[doc(no_inline)]
pub use std::fs::{Permissions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub use dir::{DirBuilder, DirEntry, ReadDir, read_dir};
pub use file::{File, FileTimes};
pub use metadata::{FileType, Metadata};
pub use open_options::OpenOptions;

use crate::entered::task;

/// A value from the real filesystem, or from a task.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Side<R, T> {
    Real(R),
    Task(T),
}

/// Calls again after EINTR, where `std` does.
fn retry<T, E: Into<io::Error>>(mut call: impl FnMut() -> Result<T, E>) -> io::Result<T> {
    loop {
        match call().map_err(Into::into) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

// The functions are always inlined. After a system call each return is mispredicted, so one more frame would cost 1%.

/// Functions that a `Task` has under the same name.
macro_rules! forward {
    ($($name:ident<$($path:ident: $type:ident),*> -> $output:ty;)*) => {$(
        #[doc = concat!("As [`std::fs::", stringify!($name), "`].")]
        #[inline(always)]
        pub fn $name<$($type: AsRef<Path>),*>($($path: $type),*) -> io::Result<$output> {
            match task() {
                None => std::fs::$name($($path),*),
                Some(task) => Ok(task.$name($($path.as_ref()),*)?),
            }
        }
    )*};
}

forward! {
    canonicalize<path: P> -> PathBuf;
    copy<from: P, to: Q> -> u64;
    create_dir<path: P> -> ();

    exists<path: P> -> bool;
    hard_link<original: P, link: Q> -> ();
    read_link<path: P> -> PathBuf;
    remove_dir<path: P> -> ();
    remove_dir_all<path: P> -> ();
    remove_file<path: P> -> ();
    rename<from: P, to: Q> -> ();
}

/// As [`std::fs::create_dir_all`].
#[inline(always)]
pub fn create_dir_all<P: AsRef<Path>>(path: P) -> io::Result<()> {
    DirBuilder::new().recursive(true).create(path)
}

/// As [`std::fs::metadata`].
#[inline(always)]
pub fn metadata<P: AsRef<Path>>(path: P) -> io::Result<Metadata> {
    Ok(match task() {
        None => std::fs::metadata(path)?.into(),
        Some(task) => task.metadata(path.as_ref())?.into(),
    })
}

/// As [`std::fs::symlink_metadata`].
#[inline(always)]
pub fn symlink_metadata<P: AsRef<Path>>(path: P) -> io::Result<Metadata> {
    Ok(match task() {
        None => std::fs::symlink_metadata(path)?.into(),
        Some(task) => task.symlink_metadata(path.as_ref())?.into(),
    })
}

/// As [`std::fs::set_permissions`].
#[inline(always)]
pub fn set_permissions<P: AsRef<Path>>(path: P, permissions: Permissions) -> io::Result<()> {
    match task() {
        None => std::fs::set_permissions(path, permissions),
        Some(task) => retry(|| task.set_permissions(path.as_ref(), mode_of(&permissions))),
    }
}

fn mode_of(permissions: &Permissions) -> lightfoot::Permissions {
    lightfoot::Permissions::from_mode(permissions.mode())
}

/// As [`std::fs::soft_link`].
#[deprecated = "replaced with lightfoot_std::os::unix::fs::symlink"]
#[inline(always)]
pub fn soft_link<P: AsRef<Path>, Q: AsRef<Path>>(original: P, link: Q) -> io::Result<()> {
    crate::os::unix::fs::symlink(original, link)
}

/// As [`std::fs::read`].
#[inline(always)]
pub fn read<P: AsRef<Path>>(path: P) -> io::Result<Vec<u8>> {
    if task().is_none() {
        return std::fs::read(path);
    }
    let (mut file, mut contents) = (File::open(path)?, Vec::new());
    // As in `std`, a file that cannot fit in memory fails at once.
    contents.try_reserve_exact(file.metadata()?.len().try_into().unwrap_or(usize::MAX))?;
    file.read_to_end(&mut contents).map(|_| contents)
}

/// As [`std::fs::read_to_string`].
#[inline(always)]
pub fn read_to_string<P: AsRef<Path>>(path: P) -> io::Result<String> {
    match task() {
        None => std::fs::read_to_string(path),
        Some(_) => io::read_to_string(&read(path)?[..]),
    }
}

/// As [`std::fs::write`], which does not report an error from closing the file either.
#[inline(always)]
pub fn write<P: AsRef<Path>, C: AsRef<[u8]>>(path: P, contents: C) -> io::Result<()> {
    File::create(path)?.write_all(contents.as_ref())
}
