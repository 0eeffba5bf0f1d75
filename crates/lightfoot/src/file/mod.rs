//! Open files: what Linux calls an open file description, or `struct file`.
//!
//! An [`OpenFile`] has the parts that every kind shares: a place, flags and an [`offset`]. Its [`FileKind`] has
//! the rest, and makes the calls to the back end or stream. `ops` decides which calls are allowed, and with
//! which error the others fail. [`close`] has what happens at each close.

mod close;
mod kind;
mod locks;
mod offset;
mod stream;

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;

pub(crate) use close::FileRef;
pub(crate) use kind::{FileKind, OpenDirectory, RegularFile};
pub(crate) use stream::StreamFile;

use locks::Locker;
use offset::Offset;

use crate::backend::Caller;
use crate::contents::{Contents, ContentsCell};

use crate::mount::Place;
use crate::names::Entry;
use crate::node::{FileState, Node};
use crate::sync::{self, CopyLock, Shared, WithPart, WriteAccess};
use crate::types::{Errno, OpenFlags, Result};

/// An open file, as descriptors share it.
pub(crate) type SharedFile = sync::Arc<OpenFile>;

/// An open file description. Its reference to its mount makes a plain unmount EBUSY.
pub(crate) struct OpenFile {
    /// The file's place. It also caches a pointer to a tmpfs file's data, for direct reads and writes.
    pub(crate) place: WithPart<Place, CopyLock<Contents>>,
    pub(crate) opener: Caller,
    /// The bits of its [`OpenFlags`], some of which `F_SETFL` changes.
    flags: AtomicU32,
    pub(crate) kind: FileKind,
    pub(crate) offset: Offset,
    /// It is counted among its mount's writers, and so keeps the mount from becoming read-only.
    is_writer: bool,
    /// The flags before any `F_SETFL`, which are those that the back end was given.
    pub(crate) opened_with: OpenFlags,
    /// Made when it first uses locks.
    locker: OnceBox<Locker>,
}

impl OpenFile {
    #[inline(always)]
    pub(crate) fn flags(&self) -> OpenFlags {
        OpenFlags::from_bits_truncate(self.flags.load(Relaxed))
    }

    /// Makes the flags of `which` as they are in `new`.
    pub(crate) fn set_flags(&self, which: OpenFlags, new: OpenFlags) {
        let change = |old: u32| Some(old & !which.bits() | new.intersection(which).bits());
        let _ = self.flags.fetch_update(Relaxed, Relaxed, change);
    }

    /// Tells the back end that `APPEND` is about to be cleared.
    pub(crate) fn stop_appending(&self, user: &Caller) -> Result<()> {
        match self.kind.regular_state() {
            Some(state)
                if self.opened_with.contains(OpenFlags::APPEND)
                    && !self.place.sb().protocol.has_stateless_files() =>
            {
                let op = self.place.begin_call(user)?;
                op.driver.stop_appending(&op.call, op.target(&self.place.entry).arg(), state)
            }
            _ => Ok(()),
        }
    }

    /// An open of an existing file. Unless the back end keeps no state for open files, finish it with
    /// [`OpenFile::open_in_backend`]. EROFS if `flags` ask for writing and the mount is read-only.
    #[inline(always)]
    pub(crate) fn existing(
        place: Place,
        opener: &Caller,
        flags: OpenFlags,
    ) -> Result<SharedFile, Errno> {
        if flags.writes() {
            place.mount.peek().want_write()?.extend();
        }
        let kind = |place: &Place| match place.sb().protocol.has_stateless_files() {
            true => FileKind::served_by_backend(place, Box::new(())),
            false => FileKind::Path,
        };
        Ok(OpenFile::new(place, opener, flags, kind, flags.writes()))
    }

    /// A file that its back end has just created and opened. If it is open for writing, it keeps `writing`,
    /// the mount's write access, until it is dropped.
    #[inline(always)]
    pub(crate) fn created(
        place: Place,
        opener: &Caller,
        flags: OpenFlags,
        state: FileState,
        writing: WriteAccess,
    ) -> SharedFile {
        if flags.writes() {
            writing.extend();
        }
        OpenFile::new(
            place,
            opener,
            flags,
            |_| FileKind::Regular(RegularFile(state)),
            flags.writes(),
        )
    }

    /// `O_PATH`.
    pub(crate) fn of_path(place: Place, opener: &Caller, flags: OpenFlags) -> SharedFile {
        OpenFile::new(place, opener, flags, |_| FileKind::Path, false)
    }

    /// A pipe or a stream. Writing to one does not change its filesystem.
    pub(crate) fn of_kind(
        place: Place,
        opener: &Caller,
        flags: OpenFlags,
        kind: FileKind,
    ) -> SharedFile {
        OpenFile::new(place, opener, flags, |_| kind, false)
    }

    #[inline(always)]
    fn new(
        place: Place,
        opener: &Caller,
        flags: OpenFlags,
        kind: impl FnOnce(&Place) -> FileKind,
        is_writer: bool,
    ) -> SharedFile {
        // Allocating first lets the fields be written in place, and not be copied from the stack.
        let memory = SharedFile::uninit();
        let (opener, offset) = (opener.clone(), Offset::new());
        let (kind, place) = (kind(&place), WithPart::new(place));
        let (opened_with, locker) = (flags, OnceBox::new());
        let flags = AtomicU32::new(flags.bits());
        memory.fill(OpenFile { place, opener, flags, kind, offset, is_writer, opened_with, locker })
    }

    /// Has the back end open an [existing](OpenFile::existing) file, unless it keeps no state for open
    /// files. This is a separate step because it may block, and so cannot run in a read section.
    pub(crate) fn open_in_backend(&mut self, by_name: bool) -> Result<()> {
        if matches!(self.kind, FileKind::Path) {
            let (op, entry) =
                (self.place.begin_call(&self.opener)?.by_name(by_name), &self.place.entry);
            self.kind = match op.driver.open(&op.call, op.read_target(entry).arg(), self.flags()) {
                Err(error) if error == Errno::ESTALE && entry.is_removed() && entry.is_dir() => {
                    FileKind::RemovedDirectory
                }
                Err(error) if error == Errno::ESTALE => {
                    op.expire_name_of(entry);
                    return Err(error);
                }
                opened => FileKind::served_by_backend(&self.place, opened?),
            };
        }
        Ok(())
    }

    /// The file's data, if the core may read and write it without calling the back end. Only a tmpfs file
    /// that has had data qualifies. A tmpfs with a user's clock does not, since the clock's code would run
    /// under the lock on the data.
    #[inline(always)]
    pub(crate) fn direct_contents(&self) -> Option<&CopyLock<Contents>> {
        self.place
            .part(|place| place.sb().direct_quota().and_then(|_| tmpfs_contents(&place.entry)))
    }
}

/// The data of a file on any tmpfs, once it has had some.
#[inline]
pub(crate) fn tmpfs_contents(entry: &Shared<Entry>) -> Option<&CopyLock<Contents>> {
    Node::state::<ContentsCell>(Entry::held_node(entry.held()))?.0.get()
}
