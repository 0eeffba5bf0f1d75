//! What a mount allows.

use std::fmt;

const READ_ONLY: u8 = 1;
const NO_EXEC: u8 = 1 << 1;
const NO_SYMFOLLOW: u8 = 1 << 2;
const NO_DEVICES: u8 = 1 << 3;
const NO_FIFOS: u8 = 1 << 4;

/// The options of one mount. Other mounts of the same filesystem have their own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct MountOptions(pub(super) u8);

impl Default for MountOptions {
    fn default() -> MountOptions {
        MountOptions(NO_DEVICES | NO_FIFOS)
    }
}

impl MountOptions {
    pub(crate) const UNRESTRICTED: MountOptions = MountOptions(0);

    /// A writable mount that serves no devices or FIFOs.
    pub fn new() -> MountOptions {
        MountOptions::default()
    }

    /// Makes every change through this mount EROFS.
    #[must_use = "this returns a copy with the option set"]
    pub fn read_only(self, read_only: bool) -> MountOptions {
        self.with(READ_ONLY, read_only)
    }

    /// Has [`access`](crate::Task::access) refuse to execute its regular files.
    #[must_use = "this returns a copy with the option set"]
    pub fn no_exec(self, no_exec: bool) -> MountOptions {
        self.with(NO_EXEC, no_exec)
    }

    /// Makes following its symlinks ELOOP. They can still be read.
    #[must_use = "this returns a copy with the option set"]
    pub fn no_symfollow(self, no_symfollow: bool) -> MountOptions {
        self.with(NO_SYMFOLLOW, no_symfollow)
    }

    /// Lets its device nodes open the [task's devices](crate::Task::add_device), never the host's.
    /// Otherwise opening one is ENXIO.
    #[must_use = "this returns a copy with the option set"]
    pub fn devices(self, devices: bool) -> MountOptions {
        self.with(NO_DEVICES, !devices)
    }

    /// Lets its FIFOs be opened, which can block. Otherwise opening one is ENXIO. A FIFO joins tasks, never
    /// processes outside lightfoot.
    #[must_use = "this returns a copy with the option set"]
    pub fn fifos(self, fifos: bool) -> MountOptions {
        self.with(NO_FIFOS, !fifos)
    }

    /// See [`MountOptions::fifos`].
    pub fn allows_fifos(self) -> bool {
        self.0 & NO_FIFOS == 0
    }

    /// See [`MountOptions::devices`].
    pub fn allows_devices(self) -> bool {
        self.0 & NO_DEVICES == 0
    }

    /// See [`MountOptions::read_only`].
    pub fn is_read_only(self) -> bool {
        self.0 & READ_ONLY != 0
    }

    /// See [`MountOptions::no_exec`].
    pub fn is_no_exec(self) -> bool {
        self.0 & NO_EXEC != 0
    }

    /// See [`MountOptions::no_symfollow`].
    pub fn is_no_symfollow(self) -> bool {
        self.0 & NO_SYMFOLLOW != 0
    }

    fn with(self, bit: u8, on: bool) -> MountOptions {
        MountOptions(if on { self.0 | bit } else { self.0 & !bit })
    }

    /// The restrictions that become permanent in a guest's copy. `no_symfollow` protects only the guest
    /// itself, so as on Linux the guest may lift it.
    pub(super) fn fixable(self) -> MountOptions {
        self.no_symfollow(false)
    }

    /// Whether it has all the restrictions of `other`.
    pub(crate) fn keeps(self, other: MountOptions) -> bool {
        other.0 & !self.0 == 0
    }
}

/// As in `/proc/mounts`: `ro,nodev,noexec`.
impl fmt::Display for MountOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_read_only() { "ro" } else { "rw" })?;
        let words = [(NO_DEVICES, ",nodev"), (NO_EXEC, ",noexec"), (NO_SYMFOLLOW, ",nosymfollow")];
        words
            .iter()
            .filter(|(bit, _)| self.0 & bit != 0)
            .try_for_each(|(_, word)| f.write_str(word))
    }
}

impl fmt::Debug for MountOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MountOptions({self}{})", if self.allows_fifos() { ",fifos" } else { "" })
    }
}

/// How to [bind](crate::Task::bind_with). Each new mount otherwise has its original's options.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BindOptions {
    pub(crate) recursive: bool,
    pub(crate) read_only: bool,
}

impl BindOptions {
    /// One mount, without those below it.
    pub fn new() -> BindOptions {
        BindOptions::default()
    }

    /// Brings along the mounts below the source.
    #[must_use = "this returns a copy with the option set"]
    pub fn recursive(self, recursive: bool) -> BindOptions {
        BindOptions { recursive, ..self }
    }

    /// Makes every new mount read-only, from the moment that it shows.
    #[must_use = "this returns a copy with the option set"]
    pub fn read_only(self, read_only: bool) -> BindOptions {
        BindOptions { read_only, ..self }
    }
}
