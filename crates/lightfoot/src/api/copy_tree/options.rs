//! What a copy of a tree keeps, and what it reports.

use std::fmt;

use crate::types::Result;

type Progress<'a> = Box<dyn FnMut(&Copied) -> Result<()> + 'a>;

/// The options of [`Task::copy_tree`](crate::Task::copy_tree).
pub struct CopyOptions<'a> {
    pub(super) max_bytes: u64,
    pub(super) set_id: bool,
    pub(super) owners: bool,
    pub(super) devices: bool,
    pub(super) flags: bool,
    pub(super) one_filesystem: bool,
    /// No name may exist already.
    pub(crate) is_exclusive: bool,
    pub(super) progress: Progress<'a>,
}

/// How much of a tree has been copied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Copied {
    /// Names of every kind, the top one included.
    pub names: u64,
    /// Bytes of data. Holes are not counted.
    pub bytes: u64,
    /// Device nodes that were left out.
    pub skipped: u64,
}

impl<'a> CopyOptions<'a> {
    /// With no limit, and without owners, flags or device nodes.
    pub fn new() -> CopyOptions<'a> {
        let progress = Box::new(|_: &Copied| Ok(()));
        CopyOptions {
            max_bytes: u64::MAX,
            set_id: true,
            owners: false,
            devices: false,
            flags: false,
            one_filesystem: false,
            is_exclusive: false,
            progress,
        }
    }

    /// Fails with EFBIG before the copy would pass this size. A file counts with its holes and
    /// extended attributes, and each name as 512 bytes more.
    pub fn max_bytes(self, max_bytes: u64) -> Self {
        CopyOptions { max_bytes, ..self }
    }

    /// Whether set-user-id and set-group-id bits may be kept. Each is in any case kept only if the
    /// copy has the same owner or group. Turn it off for a tree that a guest made.
    pub fn set_id(self, set_id: bool) -> Self {
        CopyOptions { set_id, ..self }
    }

    /// Whether new files get their originals' owners, and not the copying task.
    pub fn owners(self, owners: bool) -> Self {
        CopyOptions { owners, ..self }
    }

    /// Whether device nodes are copied, and not [skipped](Copied::skipped).
    pub fn devices(self, devices: bool) -> Self {
        CopyOptions { devices, ..self }
    }

    /// Whether new files and directories get their originals' [flags](crate::FileFlags). The copy then fails
    /// if the target keeps none, or if its task may not set one.
    pub fn flags(self, flags: bool) -> Self {
        CopyOptions { flags, ..self }
    }

    /// Whether the contents of other filesystems that are mounted below the top are left out, as by `cp -x`. A
    /// directory is then copied empty.
    pub(crate) fn one_filesystem(self, one_filesystem: bool) -> Self {
        CopyOptions { one_filesystem, ..self }
    }

    /// Called for each name, and as data is copied. Its error ends the copy.
    pub fn progress(self, progress: impl FnMut(&Copied) -> Result<()> + 'a) -> Self {
        CopyOptions { progress: Box::new(progress), ..self }
    }
}

impl Default for CopyOptions<'_> {
    fn default() -> Self {
        CopyOptions::new()
    }
}

impl fmt::Debug for CopyOptions<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CopyOptions").field("max_bytes", &self.max_bytes).finish_non_exhaustive()
    }
}
