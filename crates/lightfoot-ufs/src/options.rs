//! The options with which an image is opened. The methods that open one are in `open`.

/// How to open an image. It starts out read-only.
#[derive(Clone, Debug)]
pub struct Options {
    pub(crate) write: bool,
    pub(crate) partition: Option<u32>,
    pub(crate) block_cache: usize,
    pub(crate) dirhash: Option<usize>,
    pub(crate) cache_budget: usize,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            write: false,
            partition: None,
            block_cache: 32 << 20,
            dirhash: None,
            cache_budget: 128 << 20,
        }
    }
}

impl Options {
    /// Read-only, with the default budgets.
    pub fn new() -> Options {
        Options::default()
    }

    /// Allows changes. The image is not touched until the first of them.
    pub fn write(self, write: bool) -> Options {
        Options { write, ..self }
    }

    /// Which partition of a disk, counted from 1, or 0 for the whole disk. It is needed only if several are UFS.
    pub fn partition(self, number: u32) -> Options {
        Options { partition: Some(number), ..self }
    }

    /// The most memory for cached inodes, directories and indirect blocks; 32 MiB by default.
    pub fn block_cache(self, bytes: usize) -> Options {
        Options { block_cache: bytes, ..self }
    }

    /// The most memory for the hash tables of large directories. A directory whose table does not fit is scanned for each lookup.
    /// By default the limit is 16 MiB, and grows to hold four of the largest table.
    pub fn dirhash(self, bytes: usize) -> Options {
        Options { dirhash: Some(bytes), ..self }
    }

    /// The most memory for lightfoot's cache of names; 128 MiB by default. With 0, every lookup
    /// goes to the image.
    pub fn cache_budget(self, bytes: usize) -> Options {
        Options { cache_budget: bytes, ..self }
    }
}
