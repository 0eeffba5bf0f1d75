//! What happens when a file is closed. As on Linux there are two events, `flush` and `release`.
//!
//! - Each time that a process closes a descriptor, its POSIX locks on the file end. A `File` that the embedder
//!   holds counts as a descriptor of the process that uses it.
//! - When the last reference is dropped, watches hear of the close, the file's own locks end, and the back end
//!   closes the file.
//!
//! As on Linux, a file that was opened with `O_PATH` causes neither.

use std::num::NonZeroU64;
use std::ops::Deref;

use once_cell::race::OnceBox;

use super::{FileKind, OpenFile, SharedFile};
use crate::backend::{hide_error, refusing_to_wait};
use crate::locks::Owner;
use crate::mount::Mount;
use crate::node::prune;

use crate::types::{Errno, Result, WatchMask};
use crate::watch::report;

/// Set in [`FileRef::role`] along with a descriptor's number. No process's serial is that high.
const LENT: u64 = 1 << 63;

/// A reference to an open file, which may count as a descriptor.
pub(crate) struct FileRef {
    /// `None` only after [`FileRef::close`] has taken it.
    file: Option<SharedFile>,
    /// The serial of the process whose descriptor it counts as; or [`LENT`] and the number of the descriptor that
    /// it came from; or 0. It is one word so that a `File` stays small.
    role: u64,
}

impl FileRef {
    /// A reference whose drop counts as `process` closing a descriptor.
    #[inline(always)]
    pub(crate) fn descriptor(file: SharedFile, process: NonZeroU64) -> FileRef {
        FileRef { file: Some(file), role: process.get() }
    }

    /// A reference whose drop closes no descriptor.
    #[inline(always)]
    pub(crate) fn temporary(file: SharedFile) -> FileRef {
        FileRef { file: Some(file), role: 0 }
    }

    /// A temporary reference that came from descriptor `number`, like the one that a system call takes with
    /// `fget`.
    #[inline(always)]
    pub(crate) fn lent(file: SharedFile, number: u32) -> FileRef {
        FileRef { file: Some(file), role: LENT | u64::from(number) }
    }

    /// The number that was given to [`FileRef::lent`].
    #[inline(always)]
    pub(crate) fn lender(&self) -> Option<u32> {
        (self.role >= LENT).then_some(self.role as u32)
    }

    #[inline(always)]
    fn process(&self) -> Option<NonZeroU64> {
        NonZeroU64::new(self.role).filter(|_| self.role < LENT)
    }

    /// Keeps its drop from closing a descriptor.
    pub(crate) fn disown(&mut self) {
        if self.process().is_some() {
            self.role = 0;
        }
    }

    /// Like dropping it, but returns the back end's error if this was the last reference. EIO after a
    /// forced unmount.
    #[inline(always)]
    pub(crate) fn close(mut self) -> Result<()> {
        FileRef::close_parts(self.file.take().expect("only this takes it"), self.process())
    }

    /// The parts are passed in registers, which a whole `FileRef` would not be.
    fn close_parts(file: SharedFile, process: Option<NonZeroU64>) -> Result<()> {
        process.inspect(|&process| file.descriptor_closed(process));
        if file.place.mount.is_aborted() {
            return Err(Errno::EIO.into());
        }
        if file.place.sb().protocol.has_stateless_files() {
            return Ok(());
        }
        file.with_last(OpenFile::release).unwrap_or(Ok(()))
    }
}

impl Deref for FileRef {
    type Target = SharedFile;

    #[inline(always)]
    fn deref(&self) -> &SharedFile {
        self.file.as_ref().expect("it is not taken")
    }
}

impl Drop for FileRef {
    #[inline(always)]
    fn drop(&mut self) {
        if let (Some(file), Some(process)) = (&self.file, self.process()) {
            file.descriptor_closed(process);
        }
    }
}

impl OpenFile {
    /// The hook that every close of a descriptor runs. The caller holds no lock.
    #[inline(always)]
    pub(crate) fn descriptor_closed(&self, process: NonZeroU64) {
        if self.place.node().has_extensions() {
            self.end_process_locks(process);
        }
    }

    #[cold]
    fn end_process_locks(&self, process: NonZeroU64) {
        if !matches!(self.kind, FileKind::Path) {
            self.end_locks(|table, source| {
                table.descriptor_closed(Owner::Process(process.get()), source)
            });
        }
    }

    /// Ends the file's locks, closes it if it is a pipe, and frees what its node kept only for those.
    #[cold]
    fn leave_extensions(&mut self) {
        if self.locker.get().is_some() {
            self.end_locks(|table, source| table.file_released(self.address(), source));
            self.locker = OnceBox::new();
        }
        if matches!(self.kind, FileKind::Pipe(_)) {
            self.kind = FileKind::Path;
        }
        prune(self.place.node().address());
    }

    /// The work of the last close. It changes the kind to [`FileKind::Path`], so running it again does nothing.
    #[inline(never)]
    fn release(&mut self) -> Result<()> {
        if !matches!(self.kind, FileKind::Path) {
            let event = if self.flags().writes() {
                WatchMask::CLOSE_WRITE
            } else {
                WatchMask::CLOSE_NOWRITE
            };
            report::file_used(&self.place, event);
        }
        if self.place.node().has_extensions() {
            self.leave_extensions();
        }
        let state = std::mem::replace(&mut self.kind, FileKind::Path).into_backend_state();
        let Some(state) = state.filter(|_| !self.place.sb().protocol.has_stateless_files()) else {
            return Ok(());
        };
        if let Err(error) = self.place.sb().check_creator() {
            // The state was inherited through a fork. The parent process goes on using it, and dropping it
            // could flush or unlock.
            std::mem::forget(state);
            return Err(error);
        }
        // A close cannot be tried again, so it waits if it has to.
        refusing_to_wait(false, || {
            let op = Mount::begin_close(self.place.mount.held(), &self.opener)?;
            op.driver.close(&op.call, op.read_target(&self.place.entry).arg(), state)
        })
    }
}

impl Drop for OpenFile {
    #[inline]
    fn drop(&mut self) {
        let sb = self.place.sb();
        if !sb.protocol.has_stateless_files()
            || sb.watched.are_any()
            || self.place.node().has_extensions()
        {
            // As with `std::fs::File`, whoever wants the error closes the file explicitly.
            self.release().unwrap_or_else(hide_error);
        } else if sb.is_in_memory && matches!(self.kind, FileKind::Regular(_)) {
            // A tmpfs's state is a boxed `()`. Dropping that frees nothing, and takes 2% of an open and close.
            std::mem::forget(std::mem::replace(&mut self.kind, FileKind::Path));
        }
        if self.is_writer {
            self.place.mount.end_write();
        }
    }
}
