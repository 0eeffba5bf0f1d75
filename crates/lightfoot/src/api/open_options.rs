//! How a file is to be opened.

use crate::types::{Errno, Error, OpenFlags, Result};

/// The options of [`Task::open_with`](super::Task::open_with): those of [`std::fs::OpenOptions`],
/// or Linux's flags.
#[derive(Clone, Debug)]
pub struct OpenOptions {
    read: bool,
    write: bool,
    append: bool,
    truncate: bool,
    create: bool,
    create_new: bool,
    /// Flags that are taken as Linux takes them, not checked as `std` would.
    raw: Option<OpenFlags>,
    custom: OpenFlags,
    pub(super) mode: u32,
}

macro_rules! switches {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[inline]
        pub fn $name(&mut self, on: bool) -> &mut OpenOptions {
            self.$name = on;
            self
        }
    )*};
}

impl OpenOptions {
    /// With every option off, and mode 666.
    #[inline]
    pub fn new() -> OpenOptions {
        OpenOptions {
            read: false,
            write: false,
            append: false,
            truncate: false,
            create: false,
            create_new: false,
            raw: None,
            custom: OpenFlags::empty(),
            mode: 0o666,
        }
    }

    /// Exactly what `open` does with `flags`, in any combination that Linux takes.
    #[inline]
    pub fn from_flags(flags: OpenFlags) -> OpenOptions {
        OpenOptions { raw: Some(flags), ..OpenOptions::new() }
    }

    switches! {
        /// Allows reading.
        read;
        /// Allows writing.
        write;
        /// Allows writing, always at the end.
        append;
        /// Empties the file.
        truncate;
        /// Creates the file if it is absent.
        create;
        /// Creates the file, and fails with EEXIST if the name exists.
        create_new;
    }

    /// The mode of a file that is created, before the umask.
    #[inline]
    pub fn mode(&mut self, mode: u32) -> &mut OpenOptions {
        self.mode = mode;
        self
    }

    /// Further flags, such as `NOFOLLOW`. Their access mode is ignored.
    pub fn custom_flags(&mut self, flags: OpenFlags) -> &mut OpenOptions {
        self.custom = OpenFlags::from_bits_truncate(flags.bits() & !0o3);
        self
    }

    #[inline]
    pub(super) fn flags(&self) -> Result<OpenFlags> {
        let invalid = |reason| Err(Error::with_reason(Errno::EINVAL, reason));
        let (mut reads, mut writes) = (self.read, self.write || self.append);
        let mut flags = self.custom;
        if let Some(raw) = self.raw {
            if !reads && !writes {
                flags |= raw;
            } else {
                flags |= OpenFlags::from_bits_truncate(raw.bits() & !0o3);
                (reads, writes) = (reads || raw.reads(), writes || raw.writes());
            }
        } else if !reads && !writes {
            return invalid("neither reading nor writing was asked for");
        } else if !writes && (self.truncate || self.create || self.create_new) {
            return invalid("creating or truncating needs write or append");
        } else if self.append && self.truncate && !self.create_new {
            return invalid("append and truncate exclude each other");
        }
        let when = |on: bool, flag| if on { flag } else { OpenFlags::empty() };
        Ok(flags
            | when(writes, if reads { OpenFlags::RDWR } else { OpenFlags::WRONLY })
            | when(self.append, OpenFlags::APPEND)
            | when(self.truncate, OpenFlags::TRUNC)
            | when(self.create, OpenFlags::CREAT)
            | when(self.create_new, OpenFlags::CREAT | OpenFlags::EXCL))
    }
}

impl Default for OpenOptions {
    fn default() -> OpenOptions {
        OpenOptions::new()
    }
}
