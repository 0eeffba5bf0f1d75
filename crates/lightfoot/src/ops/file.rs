//! An open file description, and the calls on it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::{Mutex, MutexGuard};

use super::attributes::{apply, resize};
use super::{direct, set_id};
use crate::backend::{Caller, Changes, Stream};
use crate::contents::Contents;
use crate::mount::{Mount, Place};
use crate::names::{Batch, Visit};
use crate::node::{FileState, NodeLock};
use crate::sync::{CopyLock, Joint, Stay, WithPart};
use crate::types::{
    Allocate, Errno, FileType, MAX_FILE_SIZE, Metadata, OpenFlags, Packed, Result, Timestamp,
    Whence,
};

/// The access time is brought up to date at least this often.
const DAY_SECONDS: i64 = 24 * 60 * 60;

pub(crate) struct OpenFile {
    /// It remembers where a tmpfs keeps the file, for [`direct`] reads and writes.
    pub(crate) place: WithPart<Place, CopyLock<Contents>>,
    pub(crate) opener: Caller,
    pub(crate) flags: OpenFlags,
    /// `None` for `O_PATH`, and once closed.
    state: Option<FileState>,
    pub(super) offset: AtomicU64,
    /// Locked across a read or write, so that those who share it never use one offset twice.
    pub(super) turn: Mutex<()>,
    /// A direct write may move the offset without `turn`. It is set under that lock, by the first
    /// write of some data, so the file then has contents.
    pub(super) writes_directly: AtomicBool,
    /// Its state is a stream, and no back end's.
    is_stream: bool,
    /// It keeps its mount from becoming read-only.
    is_writer: bool,
}

/// The state of an open directory that was removed, and that its back end can no longer reach.
struct Hollow;

#[inline]
pub(super) fn check_range(offset: u64, len: usize) -> Result<(), Errno> {
    match offset.checked_add(len as u64) {
        Some(..=MAX_FILE_SIZE) => Ok(()),
        _ => Err(Errno::EINVAL),
    }
}

/// What a write that ended at `end` does to the attributes.
#[inline(always)]
pub(super) fn note_write(attributes: &mut Packed, end: u64, now: Timestamp) {
    attributes.touch(now);
    attributes.set_size(attributes.size().max(end));
}

impl OpenFile {
    /// EROFS if it is to be written, and its mount is read-only.
    #[inline(always)]
    pub(super) fn new(
        place: Place,
        opener: &Caller,
        flags: OpenFlags,
        state: Option<FileState>,
    ) -> Result<Joint<OpenFile>, Errno> {
        let is_writer = flags.writes();
        if is_writer {
            place.mount.want_write()?.extend();
        }
        Ok(OpenFile::build(place, opener, flags, state, [is_writer, false]))
    }

    /// For a file that was made just now, with the mount's leave to write.
    #[inline(always)]
    pub(super) fn created(
        place: Place,
        opener: &Caller,
        flags: OpenFlags,
        state: FileState,
        writing: Stay,
    ) -> Joint<OpenFile> {
        let is_writer = flags.writes();
        if is_writer {
            writing.extend();
        }
        OpenFile::build(place, opener, flags, Some(state), [is_writer, false])
    }

    pub(super) fn of_stream(
        place: Place,
        opener: &Caller,
        flags: OpenFlags,
        stream: Arc<dyn Stream>,
    ) -> Joint<OpenFile> {
        OpenFile::build(place, opener, flags, Some(Box::new(stream)), [false, true])
    }

    #[inline(always)]
    fn build(
        place: Place,
        opener: &Caller,
        flags: OpenFlags,
        state: Option<FileState>,
        [is_writer, is_stream]: [bool; 2],
    ) -> Joint<OpenFile> {
        let room = Joint::room();
        let (opener, offset, turn) = (opener.clone(), AtomicU64::new(0), Mutex::new(()));
        let (place, writes_directly) = (WithPart::new(place), AtomicBool::new(false));
        room.fill(OpenFile {
            place,
            opener,
            flags,
            state,
            offset,
            turn,
            writes_directly,
            is_stream,
            is_writer,
        })
    }

    #[inline]
    pub(crate) fn stream(&self) -> Option<&dyn Stream> {
        Some(&**self.state.as_ref().filter(|_| self.is_stream)?.downcast_ref::<Arc<dyn Stream>>()?)
    }

    /// The offset, without waiting for a read or write.
    pub(crate) fn position(&self) -> u64 {
        match self.stream() {
            Some(stream) => self.seek_stream(stream, &self.opener, 0, Whence::Current).unwrap_or(0),
            None => self.offset.load(Relaxed),
        }
    }

    /// Has the back end open it, if that is still to do.
    pub(super) fn open_in_back_end(&mut self, by_name: bool) -> Result<()> {
        if self.state.is_none() {
            let visit = self.place.visit(&self.opener)?.by_name(by_name);
            let node = visit.read_target(&self.place.entry);
            self.state = Some(match visit.driver.open(&visit.call, node.subject(), self.flags) {
                Err(error) if error == Errno::ESTALE && self.place.entry.is_removed() => {
                    Box::new(Hollow)
                }
                opened => opened?,
            });
        }
        Ok(())
    }

    /// EBADF unless the file is really open, and `is_allowed`.
    #[inline]
    pub(crate) fn state(&self, is_allowed: bool) -> Result<&FileState, Errno> {
        self.state.as_ref().filter(|_| is_allowed).ok_or(Errno::EBADF)
    }

    pub(crate) fn metadata(&self, user: &Caller) -> Result<Metadata> {
        let packed = self.place.visit(user)?.attributes(&self.place.entry)?;
        Ok(Metadata { packed, dev: self.place.mount.tree.dev })
    }

    /// Locks the offset.
    #[inline]
    fn take_turn(&self) -> MutexGuard<'_, ()> {
        let turn = self.turn.lock();
        if self.writes_directly.load(Relaxed) {
            // This waits for a direct write that found the offset unlocked.
            drop(self.direct_contents().map(CopyLock::read));
        }
        turn
    }

    pub(crate) fn read_at(&self, user: &Caller, buffer: &mut [u8], offset: u64) -> Result<usize> {
        if let Some(stream) = self.stream() {
            return self.read_stream(stream, user, buffer, Some(offset));
        }
        check_range(offset, 0)?;
        let state = self.state(self.flags.reads())?;
        check_range(offset, buffer.len())?;
        if self.place.entry.is_dir() {
            return Err(Errno::EISDIR.into());
        }
        match self.read_directly(buffer, offset) {
            Some(count) => Ok(count),
            None => self.read_in_back_end(user, state, buffer, offset),
        }
    }

    #[inline(never)]
    fn read_in_back_end(
        &self,
        user: &Caller,
        state: &FileState,
        buffer: &mut [u8],
        offset: u64,
    ) -> Result<usize> {
        let visit = self.place.visit(user)?;
        let count = visit.driver.read(
            &visit.call,
            visit.read_target(&self.place.entry).subject(),
            state,
            buffer,
            offset,
        )?;
        self.note_access();
        Ok(count)
    }

    pub(crate) fn read(&self, user: &Caller, buffer: &mut [u8]) -> Result<usize> {
        if let Some(stream) = self.stream() {
            return self.read_stream(stream, user, buffer, None);
        }
        let (_turn, offset) = (self.take_turn(), self.offset.load(Relaxed));
        let count = self.read_at(user, buffer, offset)?;
        self.offset.store(offset + count as u64, Relaxed);
        Ok(count)
    }

    pub(crate) fn list(&self, user: &Caller, cookie: u64) -> Result<Batch> {
        let state = self.state(true)?;
        if !self.place.entry.is_dir() {
            return Err(Errno::ENOTDIR.into());
        }
        let visit = self.place.visit(user)?;
        let batch = visit.list(&self.place.entry, state, cookie)?;
        self.note_access();
        Ok(batch)
    }

    /// As Linux's `relatime`, for a read at `seconds`.
    #[inline(always)]
    pub(super) fn is_access_due(&self, seconds: i64) -> bool {
        let known = self.place.node().attributes();
        let last = known.accessed();
        last <= known.modified()
            || last <= known.changed()
            || seconds.saturating_sub(last.seconds()) >= DAY_SECONDS
    }

    /// A back end that is not resident keeps access times itself.
    #[inline(never)]
    pub(super) fn note_access(&self) {
        let mount = &self.place.mount;
        if !mount.tree.is_resident()
            || self.flags.contains(OpenFlags::NOATIME)
            || mount.is_read_only()
        {
            return;
        }
        let (node, now) = (self.place.node(), direct::store(&self.place).now());
        if self.is_access_due(now.seconds()) && node.attributes().accessed() != now {
            node.update(|attributes| attributes.set_accessed(now));
        }
    }

    /// Locks the file for a change of its contents, which costs it its set-id bits.
    #[inline]
    fn begin_change(&self, visit: &Visit) -> Result<NodeLock<'_>> {
        let lock = visit.lock_node(self.place.node())?;
        direct::wait_for_write(&self.place.entry, &lock);
        if !visit.credentials().is_privileged()
            && let Some(mode) = set_id::after_write(
                &visit.attributes_for_write(&self.place.entry)?,
                visit.credentials(),
            )
        {
            match apply(
                visit,
                &self.place.entry,
                Changes { mode: Some(mode), ..Changes::default() },
                &lock,
            ) {
                // A source that lets only the owner do this clears the bits itself.
                Err(error) if error == Errno::EPERM => {}
                result => result?,
            }
        }
        Ok(lock)
    }

    /// With `APPEND`, given to the write or to `open`, a write goes to the end whatever its offset.
    #[inline(always)]
    pub(super) fn appends(&self, flags: OpenFlags) -> bool {
        (self.flags | flags).contains(OpenFlags::APPEND)
    }

    /// Returns where it wrote, and how much.
    #[inline(never)]
    fn write_anywhere(
        &self,
        user: &Caller,
        data: &[u8],
        offset: u64,
        flags: OpenFlags,
    ) -> Result<(u64, usize)> {
        check_range(offset, 0)?;
        let state = self.state(self.flags.writes())?;
        check_range(offset, data.len())?;
        if data.is_empty() {
            return Ok((offset, 0));
        }
        let visit = self.place.visit(user)?;
        let lock = self.begin_change(&visit)?;
        let (target, now) = (visit.target(&self.place.entry), visit.now());
        let offset = (!self.appends(flags)).then_some(offset);
        let (offset, count) = target.attempt(visit.driver.write(
            &visit.call,
            target.subject(),
            state,
            data,
            offset,
        ))?;
        target
            .changed(|attributes| note_write(attributes, offset.saturating_add(count as u64), now));
        drop(lock);
        if self.flags.contains(OpenFlags::DSYNC) {
            self.sync(user, !self.flags.contains(OpenFlags::SYNC))?;
        }
        Ok((offset, count))
    }

    pub(crate) fn write_at(&self, user: &Caller, data: &[u8], offset: u64) -> Result<usize> {
        if let Some(stream) = self.stream() {
            return self.write_stream(stream, user, data, Some(offset));
        }
        if let Some(count) = self.write_directly(data, Some(offset), OpenFlags::empty()) {
            return Ok(count);
        }
        Ok(self.write_anywhere(user, data, offset, OpenFlags::empty())?.1)
    }

    pub(crate) fn write(&self, user: &Caller, data: &[u8], flags: OpenFlags) -> Result<usize> {
        match self.write_directly(data, None, flags) {
            Some(count) => Ok(count),
            None => self.write_in_turn(user, data, flags),
        }
    }

    #[inline(never)]
    fn write_in_turn(&self, user: &Caller, data: &[u8], flags: OpenFlags) -> Result<usize> {
        if let Some(stream) = self.stream() {
            return self.write_stream(stream, user, data, None);
        }
        let _turn = self.take_turn();
        let (start, count) = self.write_anywhere(user, data, self.offset.load(Relaxed), flags)?;
        self.offset.store(start.saturating_add(count as u64), Relaxed);
        if count > 0 {
            self.writes_directly.store(true, Relaxed);
        }
        Ok(count)
    }

    pub(crate) fn seek(&self, user: &Caller, distance: i64, whence: Whence) -> Result<u64> {
        if let Some(stream) = self.stream() {
            return self.seek_stream(stream, user, distance, whence);
        }
        let (state, entry) = (self.state(true)?, &self.place.entry);
        let visit = self.place.visit(user)?;
        let _turn = self.take_turn();
        let from = |base: u64| {
            base.checked_add_signed(distance).filter(|&to| to <= MAX_FILE_SIZE).ok_or(Errno::EINVAL)
        };
        let offset = match whence {
            Whence::Start => from(0)?,
            Whence::Current => from(self.offset.load(Relaxed))?,
            _ if entry.is_dir() => return Err(Errno::EINVAL.into()),
            Whence::End => from(visit.fetch_attributes(entry)?.size())?,
            Whence::Data | Whence::Hole => {
                let start = from(0).map_err(|_| Errno::ENXIO)?;
                visit.driver.seek(
                    &visit.call,
                    visit.target(entry).subject(),
                    state,
                    start,
                    whence,
                )?
            }
        };
        self.offset.store(offset, Relaxed);
        Ok(offset)
    }

    pub(crate) fn set_len(&self, user: &Caller, size: u64) -> Result<()> {
        check_range(size, 0)?;
        self.state(true)?;
        if !self.flags.writes() || self.is_stream {
            return Err(Errno::EINVAL.into());
        }
        resize(&self.place.visit(user)?, &self.place.entry, size, true)
    }

    pub(crate) fn allocate(
        &self,
        user: &Caller,
        mode: Allocate,
        offset: u64,
        len: u64,
    ) -> Result<()> {
        self.state(true)?;
        if len == 0 || offset.max(len) > MAX_FILE_SIZE {
            return Err(Errno::EINVAL.into());
        }
        let state = self.state(self.flags.writes())?;
        if self.is_stream {
            let is_fifo = self.place.node().file_type() == FileType::Fifo;
            return Err(if is_fifo { Errno::ESPIPE } else { Errno::ENODEV }.into());
        }
        let end = Some(offset + len).filter(|&end| end <= MAX_FILE_SIZE).ok_or(Errno::EFBIG)?;
        let visit = self.place.visit(user)?;
        let _lock = self.begin_change(&visit)?;
        let (target, now) = (visit.target(&self.place.entry), visit.now());
        target.attempt(visit.driver.allocate(
            &visit.call,
            target.subject(),
            state,
            mode,
            offset..end,
        ))?;
        target.changed(|attributes| {
            attributes.touch(now);
            if mode == Allocate::Extend {
                attributes.set_size(attributes.size().max(end));
            }
        });
        Ok(())
    }

    pub(crate) fn sync(&self, user: &Caller, data_only: bool) -> Result<()> {
        let (state, visit) = (self.state(true)?, self.place.visit(user)?);
        if self.is_stream {
            return Err(Errno::EINVAL.into());
        }
        if state.is::<Hollow>() {
            return Ok(());
        }
        visit.driver.sync(&visit.call, visit.target(&self.place.entry).subject(), state, data_only)
    }

    /// Drops one of the file's users, and if it is the last returns the error of closing it.
    #[inline]
    pub(crate) fn close_shared(this: Joint<OpenFile>) -> Result<()> {
        if this.place.mount.is_killed() {
            return Err(Errno::EIO.into());
        }
        if this.place.mount.tree.stateless_files {
            return Ok(());
        }
        this.into_inner().map_or(Ok(()), |mut file| file.close())
    }

    #[inline(always)]
    fn close(&mut self) -> Result<()> {
        if self.place.mount.tree.stateless_files || self.is_stream {
            return Ok(());
        }
        self.close_in_back_end()
    }

    #[inline(never)]
    fn close_in_back_end(&mut self) -> Result<()> {
        let Some(state) = self.state.take().filter(|state| !state.is::<Hollow>()) else {
            return Ok(());
        };
        let visit = Mount::visit_to_close(self.place.mount.held(), &self.opener)?;
        visit.driver.close(&visit.call, visit.read_target(&self.place.entry).subject(), state)
    }
}

impl Drop for OpenFile {
    #[inline]
    fn drop(&mut self) {
        // As with `std::fs::File`, whoever wants the error closes the file explicitly.
        let _ = self.close();
        if self.is_writer {
            self.place.mount.end_write();
        }
    }
}
