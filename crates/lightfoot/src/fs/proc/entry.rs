//! What an embedder can add to /proc, and where.

use std::fmt;
use std::sync::Arc;

use super::entry_tree::Content;
use crate::api::{Handle, Task};
use crate::backend::{Call, Jump, Link};
use crate::node::check_link_text;
use crate::types::{AsBytes, Errno, Result};

/// A part of /proc that takes the embedder's entries.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Area<'a> {
    /// `/proc` itself, for paths such as `sys/kernel/hostname` or `cpuinfo`.
    Top,
    /// `PID/net`, of every process.
    Net,
    /// `PID/map_files`, of this task's process, until that exits.
    MapFiles(&'a Task),
}

pub(super) type Reader = Arc<dyn Fn(&Call, Option<u32>) -> Result<Vec<u8>> + Send + Sync>;
pub(super) type Writer = Arc<dyn Fn(&Call, Option<u32>, &[u8]) -> Result<()> + Send + Sync>;

/// A file or link of the embedder's. It belongs to root, or in `map_files` to that process's user.
pub struct Entry {
    kind: Source,
    mode: u32,
}

enum Source {
    File(Reader, Option<Writer>),
    Symlink(Vec<u8>),
    Jump(Handle),
}

impl Entry {
    /// A file of mode 444. Each read from its start calls `read`, which is told the id of the
    /// process whose directory it is in, if any.
    pub fn file(
        read: impl Fn(&Call, Option<u32>) -> Result<Vec<u8>> + Send + Sync + 'static,
    ) -> Entry {
        Entry { kind: Source::File(Arc::new(read), None), mode: 0o444 }
    }

    /// A file of mode 444 that always holds `text`.
    pub fn text(text: impl Into<Vec<u8>>) -> Entry {
        let text = text.into();
        Entry::file(move |_, _| Ok(text.clone()))
    }

    /// As [`Entry::file`], with mode 644, and each write handed whole to `write`.
    pub fn writable_file(
        read: impl Fn(&Call, Option<u32>) -> Result<Vec<u8>> + Send + Sync + 'static,
        write: impl Fn(&Call, Option<u32>, &[u8]) -> Result<()> + Send + Sync + 'static,
    ) -> Entry {
        Entry { kind: Source::File(Arc::new(read), Some(Arc::new(write))), mode: 0o644 }
    }

    /// An ordinary symlink.
    pub fn symlink(target: impl AsBytes) -> Entry {
        Entry { kind: Source::Symlink(target.as_path_bytes().to_vec()), mode: 0o777 }
    }

    /// A magic link to `target`, which it keeps in use until the entry is removed. If `target` is
    /// in a namespace where this `/proc` is mounted, remove the entry when you are done, or the two
    /// may keep each other alive.
    pub fn jump(target: Handle) -> Entry {
        Entry { kind: Source::Jump(target), mode: 0o777 }
    }

    /// Replaces the permission bits.
    pub fn mode(self, mode: u32) -> Entry {
        Entry { mode: mode & 0o777, ..self }
    }

    pub(super) fn into_content(self, area: Area) -> Result<(Content, u32)> {
        let content = match self.kind {
            Source::File(read, write) => Content::File(read, write),
            Source::Symlink(text) => {
                check_link_text(&text, Errno::EINVAL)?;
                Content::Link(Link::Text(text))
            }
            Source::Jump(target) => {
                let jump = match area {
                    Area::MapFiles(task) => Jump::owned_by(&task.thread().process.confinement),
                    _ => Jump::new(None),
                };
                jump.set(Some(&target));
                Content::Link(Link::Jump(jump))
            }
        };
        Ok((content, self.mode))
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry")
            .field("mode", &format_args!("{:o}", self.mode))
            .finish_non_exhaustive()
    }
}
