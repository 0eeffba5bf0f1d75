//! What a mount allows.

/// The options of one mount.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MountOptions {
    pub(super) read_only: bool,
}

impl MountOptions {
    /// A writable mount.
    pub fn new() -> MountOptions {
        MountOptions::default()
    }

    /// Makes every change through this mount EROFS.
    pub fn read_only(mut self, read_only: bool) -> MountOptions {
        self.read_only = read_only;
        self
    }
}
