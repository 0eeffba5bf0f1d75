//! How a file is to be opened.

use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use lightfoot::OpenFlags;

use super::{File, retry};
use crate::entered::task;

/// As [`std::fs::OpenOptions`].
#[derive(Clone, Debug)]
pub struct OpenOptions {
    // Neither can be read back, and which one is needed is known only at the open.
    real: std::fs::OpenOptions,
    own: lightfoot::OpenOptions,
}

macro_rules! switches {
    ($($name:ident),*) => {$(
        #[doc = concat!("As [`std::fs::OpenOptions::", stringify!($name), "`].")]
        #[inline]
        pub fn $name(&mut self, $name: bool) -> &mut OpenOptions {
            self.real.$name($name);
            self.own.$name($name);
            self
        }
    )*};
}

impl OpenOptions {
    /// With every option off.
    #[expect(clippy::new_without_default, reason = "as in std::fs")]
    #[inline]
    #[must_use]
    pub fn new() -> OpenOptions {
        OpenOptions { real: std::fs::OpenOptions::new(), own: lightfoot::OpenOptions::new() }
    }

    switches!(read, write, append, truncate, create, create_new);

    /// As [`std::fs::OpenOptions::open`].
    #[inline(always)]
    pub fn open<P: AsRef<Path>>(&self, path: P) -> io::Result<File> {
        Ok(match task() {
            None => self.real.open(path)?.into(),
            Some(task) => File::in_task(retry(|| task.open_with(path.as_ref(), &self.own))?, &task),
        })
    }
}

impl OpenOptionsExt for OpenOptions {
    fn mode(&mut self, mode: u32) -> &mut OpenOptions {
        self.real.mode(mode);
        self.own.mode(mode);
        self
    }

    /// A task takes the numbers of Linux on x86-64. As the kernel does, it ignores unknown ones.
    fn custom_flags(&mut self, flags: i32) -> &mut OpenOptions {
        self.real.custom_flags(flags);
        self.own.custom_flags(OpenFlags::from_bits_truncate(flags.cast_unsigned()));
        self
    }
}
