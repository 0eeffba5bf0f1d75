//! The kinds of open file. Each has its own state, and forwards calls to its back end or stream. The checks
//! before a call are in `ops::io`.

use std::ops::Range;

use super::StreamFile;
use crate::mount::Place;
use crate::names::{ActiveCall, Batch};
use crate::node::{FileState, NodeArg};
use crate::pipe::PipeEnd;
use crate::types::{Allocate, Result, Whence};

/// The part of an open file that depends on what was opened: Linux's `f_op` and `private_data`.
pub(crate) enum FileKind {
    /// It only names a place, as with `O_PATH`. Any file is of this kind before its back end has opened
    /// it, and after its back end has closed it.
    Path,
    Regular(RegularFile),
    Directory(OpenDirectory),
    /// A directory that was opened after its removal, and that its back end could no longer reach.
    RemovedDirectory,
    /// One end of a pipe or a FIFO.
    Pipe(PipeEnd),
    /// A device, a watcher, or an embedder's own object such as a socket.
    Stream(StreamFile),
}

/// A regular file, with its back end's state for this open.
pub(crate) struct RegularFile(pub(super) FileState);

/// A directory, with its back end's state for this open.
pub(crate) struct OpenDirectory(FileState);

impl FileKind {
    #[inline(always)]
    pub(super) fn served_by_backend(place: &Place, state: FileState) -> FileKind {
        match place.entry.is_dir() {
            true => FileKind::Directory(OpenDirectory(state)),
            false => FileKind::Regular(RegularFile(state)),
        }
    }

    /// What the back end keeps for a regular file.
    pub(crate) fn regular_state(&self) -> Option<&FileState> {
        if let FileKind::Regular(RegularFile(state)) = self { Some(state) } else { None }
    }

    /// What the back end keeps for a regular file or a directory.
    #[inline]
    pub(super) fn backend_state(&self) -> Option<&FileState> {
        match self {
            FileKind::Regular(RegularFile(state)) | FileKind::Directory(OpenDirectory(state)) => {
                Some(state)
            }
            _ => None,
        }
    }

    pub(super) fn into_backend_state(self) -> Option<FileState> {
        match self {
            FileKind::Regular(RegularFile(state)) | FileKind::Directory(OpenDirectory(state)) => {
                Some(state)
            }
            FileKind::Path
            | FileKind::RemovedDirectory
            | FileKind::Pipe(_)
            | FileKind::Stream(_) => None,
        }
    }
}

impl RegularFile {
    #[inline(always)]
    pub(crate) fn read(
        &self,
        op: &ActiveCall,
        node: NodeArg,
        buffer: &mut [u8],
        offset: u64,
    ) -> Result<usize> {
        op.driver.read(&op.call, node, &self.0, buffer, offset)
    }

    /// With no `offset` it appends. Returns where it wrote, and how much.
    #[inline(always)]
    pub(crate) fn write(
        &self,
        op: &ActiveCall,
        node: NodeArg,
        data: &[u8],
        offset: Option<u64>,
    ) -> Result<(u64, usize)> {
        op.driver.write(&op.call, node, &self.0, data, offset)
    }

    /// `SEEK_DATA` or `SEEK_HOLE`.
    pub(crate) fn seek(
        &self,
        op: &ActiveCall,
        node: NodeArg,
        offset: u64,
        whence: Whence,
    ) -> Result<u64> {
        op.driver.seek(&op.call, node, &self.0, offset, whence)
    }

    pub(crate) fn allocate(
        &self,
        op: &ActiveCall,
        node: NodeArg,
        mode: Allocate,
        range: Range<u64>,
    ) -> Result<()> {
        op.driver.allocate(&op.call, node, &self.0, mode, range)
    }

    pub(crate) fn sync(&self, op: &ActiveCall, node: NodeArg, data_only: bool) -> Result<()> {
        op.driver.sync(&op.call, node, &self.0, data_only)
    }
}

impl OpenDirectory {
    pub(crate) fn list(&self, op: &ActiveCall, place: &Place, cookie: u64) -> Result<Batch> {
        op.list(&place.entry, &self.0, cookie)
    }

    pub(crate) fn sync(&self, op: &ActiveCall, node: NodeArg, data_only: bool) -> Result<()> {
        op.driver.sync(&op.call, node, &self.0, data_only)
    }
}
