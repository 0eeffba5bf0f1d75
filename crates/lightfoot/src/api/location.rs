//! What a call is aimed at: a path, a path from a handle, or a handle itself.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use crate::mount::Place;
use crate::names::NameBuffer;
use crate::types::{AsBytes, Error, Resolve, Result};
use crate::walk::{Goal, Query};

/// A path, with where it starts and how it is walked. It makes each call its `*at` variant:
///
/// ```
/// use lightfoot::{Errno, Resolve, Task, Tmpfs};
///
/// let task = Task::new(Tmpfs::new());
/// task.create_dir("/jail")?;
/// let jail = task.handle("/jail")?;
/// task.write(jail.at("note"), "hello")?;
///
/// let escape = task.metadata(jail.at("..").resolve(Resolve::BENEATH));
/// assert_eq!(escape.unwrap_err(), Errno::EXDEV);
/// # Ok::<(), lightfoot::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Location<'a> {
    start: Option<&'a Place>,
    path: Option<&'a [u8]>,
    resolve: Resolve,
    follow: Option<bool>,
}

impl<'a> Location<'a> {
    /// `path`, from the task's working directory if it is relative.
    #[inline]
    pub fn new(path: &'a (impl AsBytes + ?Sized)) -> Location<'a> {
        Location::from_parts(None, Some(path.as_path_bytes()))
    }

    #[inline]
    pub(super) fn from_parts(start: Option<&'a Place>, path: Option<&'a [u8]>) -> Location<'a> {
        Location { start, path, resolve: Resolve::empty(), follow: None }
    }

    /// Limits how the path is walked, as `openat2` does, but for any call.
    #[inline]
    #[must_use = "this returns a copy with the option set"]
    pub fn resolve(self, resolve: Resolve) -> Location<'a> {
        Location { resolve, ..self }
    }

    /// Whether to follow a symlink at the end, whatever the call would do by itself. Calls that
    /// add, remove or move a name never follow it.
    #[inline]
    #[must_use = "this returns a copy with the option set"]
    pub fn follow(self, follow: bool) -> Location<'a> {
        Location { follow: Some(follow), ..self }
    }

    #[inline]
    pub(super) fn query(self, follows_by_default: bool) -> Query<'a> {
        let Location { start, path, resolve, follow } = self;
        Query {
            start,
            path,
            resolve,
            follow: follow.unwrap_or(follows_by_default),
            goal: Goal::Object,
            acts: false,
        }
    }

    /// Makes a call that opens or changes something here, and gives its error the path.
    #[inline(always)]
    pub(super) fn act<T>(
        self,
        follows_by_default: bool,
        call: impl FnOnce(&Query<'a>) -> Result<T>,
    ) -> Result<T> {
        let query = self.query(follows_by_default);
        call(&query).map_err(|error| blame(error, [Some(&query), None]))
    }

    /// As [`Location::act`], for a call with an old path and a new one.
    #[inline(always)]
    pub(super) fn act_on_both<T>(
        self,
        new: Location,
        follows_by_default: bool,
        call: impl FnOnce(&Query, &Query) -> Result<T>,
    ) -> Result<T> {
        let (old, new) = (self.query(follows_by_default), new.query(follows_by_default));
        call(&old, &new).map_err(|error| blame(error, [Some(&old), Some(&new)]))
    }

    /// Gives `error` this path.
    #[cold]
    pub(super) fn blame(self, error: Error) -> Error {
        blame(error, [Some(&self.query(false)), None])
    }

    pub(super) fn path(&self) -> &'a [u8] {
        self.path.unwrap_or_default()
    }

    pub(super) fn with_path(self, path: &'a [u8]) -> Location<'a> {
        Location { path: Some(path), ..self }
    }
}

#[cold]
#[inline(never)]
fn blame(error: Error, queries: [Option<&Query>; 2]) -> Error {
    let name = |query: &Query| match query.path {
        Some(path) => Some(NameBuffer::from_slice(&path[..path.len().min(crate::types::PATH_MAX)])),
        None => Some(query.start?.parent_and_name()?.1),
    };
    let names = queries.map(|query| name(query?));
    error.with_paths(names.each_ref().map(|name| name.as_deref()))
}

impl fmt::Debug for Location<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Location")
            .field("path", &format_args!("\"{}\"", self.path().escape_ascii()))
            .field("from_handle", &self.start.is_some())
            .field("resolve", &self.resolve)
            .finish()
    }
}

/// Anything that a call can be aimed at: a path in any string type, a [`Location`], or a
/// [`Handle`](super::Handle) or [`File`](super::File), which means the object that it refers to.
///
/// A generic `P: AsRef<Path>` is passed as `path.as_ref()`, since this trait also covers bytes and handles.
///
/// Only `/` separates names, on every platform. On Windows, `Path::join` puts in a `\`.
pub trait ToLocation {
    /// The location, borrowed.
    fn to_location(&self) -> Location<'_>;
}

macro_rules! paths {
    ($($type:ty),*) => {$(
        impl ToLocation for $type {
            #[inline]
            fn to_location(&self) -> Location<'_> {
                Location::new(self)
            }
        }
    )*};
}

paths!(str, String, [u8], Vec<u8>, OsStr, OsString, Path, PathBuf);

impl<const N: usize> ToLocation for [u8; N] {
    fn to_location(&self) -> Location<'_> {
        Location::new(self)
    }
}

impl ToLocation for Location<'_> {
    #[inline]
    fn to_location(&self) -> Location<'_> {
        *self
    }
}

macro_rules! pointers {
    ($($type:ty $(: $bound:ident)?),*) => {$(
        impl<T: ToLocation $(+ $bound)? + ?Sized> ToLocation for $type {
            #[inline]
            fn to_location(&self) -> Location<'_> {
                (**self).to_location()
            }
        }
    )*};
}

pointers!(&T, &mut T, Box<T>, Rc<T>, Arc<T>, Cow<'_, T>: ToOwned);
