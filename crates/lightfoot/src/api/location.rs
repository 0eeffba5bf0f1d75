//! What a call is aimed at: a path, a path from a handle, or a handle itself.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use crate::mount::Place;
use crate::types::{AsBytes, Resolve};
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

    pub(super) fn path(&self) -> &'a [u8] {
        self.path.unwrap_or_default()
    }

    pub(super) fn with_path(self, path: &'a [u8]) -> Location<'a> {
        Location { path: Some(path), ..self }
    }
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
