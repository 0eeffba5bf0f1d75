//! The requests on regular files: OPEN, CREATE, READ, WRITE, COPY_FILE_RANGE, FLUSH and
//! RELEASE.
//!
//! A request names its file by `fh`. With `skips_opens` that is always `NO_FH`, and the file is
//! found by its node id in `cached_files`, or opened on demand.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use fuser::FopenFlags;
use lightfoot::overlay::Faults;
use lightfoot::{Errno, File, FileFlags, Handle, OpenFlags, OpenOptions, Result, Task, Whence};

use super::locks::end_process_locks;
use super::{Creator, Entry, Server};
use crate::caller::Caller;
use crate::fh_table::NO_FH;
use crate::nodes::data_version;
use crate::open::OpenFile;

/// The flag with which the kernel opens a file for `execve`. That open lasts while the program
/// runs.
const FMODE_EXEC: i32 = 0x20;
/// The most bytes that one request copies, since no signal interrupts it.
const MAX_COPY: u64 = 16 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Read,
    Change,
}

/// Where a WRITE goes.
#[derive(Clone, Copy)]
pub(crate) enum Position {
    At(u64),
    /// At this offset, from a mapping: no program waits for the answer.
    Page(u64),
    /// An append. The kernel computes `kernel_offset` from its cached length, which may be out of
    /// date.
    End {
        kernel_offset: u64,
    },
}

/// The source or the destination of a COPY_FILE_RANGE.
pub(crate) struct CopySide {
    pub(crate) id: u64,
    pub(crate) fh: u64,
    pub(crate) offset: u64,
}

/// Passes on only the access mode, `O_TRUNC` and `O_EXCL`. The kernel handles `O_SYNC` and
/// `O_NOFOLLOW` itself. `O_APPEND` is left out because the kernel writes mapped pages back, at
/// their own offsets, through any file that is open for writing.
fn open_options(flags: i32, more: OpenFlags, mode: u32) -> OpenOptions {
    let passed_on = flags & (libc::O_ACCMODE | libc::O_TRUNC | libc::O_EXCL);
    OpenOptions::from_flags(OpenFlags::from_bits_truncate(passed_on as u32) | more)
        .mode(mode)
        .clone()
}

impl Server {
    /// Opens an existing file with `O_APPEND` only if it is append-only, and `flags` have that.
    /// The task may hold POSIX locks of its own, which a program's close must not end.
    fn open_file(&self, handle: &Handle, flags: i32) -> Result<File> {
        let open = |more| {
            self.task
                .open_with(handle, &open_options(flags, more, 0))
                .map(File::keeping_process_locks)
        };
        match open(OpenFlags::empty()) {
            Err(error) if error == Errno::EPERM && flags & libc::O_APPEND != 0 => {
                open(OpenFlags::APPEND)
            }
            file => file,
        }
    }

    /// A new open file description like `file`.
    pub(super) fn reopen(&self, file: &File) -> Result<File> {
        self.open_file(
            &file.handle(),
            file.status_flags().bits() as i32 & (libc::O_ACCMODE | libc::O_APPEND),
        )
    }

    /// Stores a newly opened file, and returns its `fh` and the flags for the reply.
    fn register_file(&self, id: u64, file: File, opened: i32) -> Result<(u64, FopenFlags)> {
        let is_executing = opened & FMODE_EXEC != 0;
        let (now, mut flags) = (file.metadata()?, FopenFlags::empty());
        let is_same = self.nodes.with(id, |node| {
            node.cached_version.replace(data_version(&now)) == Some(data_version(&now))
        });
        flags.set(FopenFlags::FOPEN_KEEP_CACHE, is_same == Some(true));
        // Only FLUSH tells the server that a process has closed the file, which ends the process's
        // locks. It cannot be asked for later, once there is a lock.
        let may_end_locks = self.serves_locks && !is_executing;
        flags.set(FopenFlags::FOPEN_NOFLUSH, !file.flags().writes() && !may_end_locks);
        let is_unsized =
            now.len() == 0 && !file.flags().writes() && self.mount_of(&file.handle())?.is_virtual;
        // Rules for faults have to see each read and close.
        let has_faults = !is_executing && file.handle().has_faults();
        flags.set(FopenFlags::FOPEN_DIRECT_IO, is_unsized || has_faults);
        let open = OpenFile { is_executing, ..OpenFile::new(file) };
        if has_faults {
            flags.remove(FopenFlags::FOPEN_NOFLUSH);
        }
        if self.skips_opens {
            self.cached_files.insert(id, Arc::new(open));
            // Past the page cache, a write is one request: it is not split at a page, and the kernel does not first ask for
            // `security.capability`. A file that is open only for writing cannot be mapped.
            flags = FopenFlags::FOPEN_KEEP_CACHE;
            flags.set(FopenFlags::FOPEN_DIRECT_IO, opened & libc::O_ACCMODE == libc::O_WRONLY);
            return Ok((NO_FH, flags));
        }
        Ok((self.files.add(open), flags))
    }

    /// The open file for a request: the one that `fh` names, or with `NO_FH` a cached or new one.
    pub(crate) fn get_file(&self, id: u64, fh: u64, access: Access) -> Result<Arc<OpenFile>> {
        if fh != NO_FH {
            return self.files.get(fh);
        }
        let node = self.nodes.with(id, |node| (node.handle.clone(), node.cached_version.is_some()));
        let (handle, is_kernel_cache_valid) = node.ok_or(Errno::ESTALE)?;
        // With no OPEN to refuse, it is the change that an immutable file refuses.
        if access == Access::Change
            && self.task.metadata(&handle)?.flags().contains(FileFlags::IMMUTABLE)
        {
            return Err(Errno::EPERM.into());
        }
        let cached = self.cached_files.get(id).filter(|cached| {
            let file = cached.file.read();
            file.handle().is_same_file(&handle) && (access == Access::Read || file.flags().writes())
        });
        // An overlay treats an open as the program's having seen the file's present contents. So a
        // read of a file that has changed opens it again, but a write reuses the earlier open.
        if let Some(cached) =
            cached.clone().filter(|_| is_kernel_cache_valid || access == Access::Change)
        {
            return Ok(cached);
        }
        let file = self.on_node(id, |handle| {
            match self.open_file(handle, libc::O_RDWR | libc::O_APPEND) {
                Err(_) if access == Access::Read => self.open_file(handle, libc::O_RDONLY),
                file => file,
            }
        });
        match file {
            Ok(file) => {
                let now = data_version(&file.metadata()?);
                self.nodes.with(id, |node| node.cached_version = Some(now));
                Ok(self.cached_files.insert(id, Arc::new(OpenFile::new(file))))
            }
            Err(error) => cached.ok_or(error),
        }
    }

    pub(crate) fn open(
        &self,
        id: u64,
        flags: i32,
        caller: Caller,
        drops_set_id: bool,
    ) -> Result<(u64, FopenFlags)> {
        let handle = self.nodes.handle(id)?;
        // The kernel refuses to open a running program for writing. For `O_RDONLY | O_TRUNC` it
        // checks only after this request has truncated the file, so the server has to check.
        let may_empty_a_program = flags & libc::O_TRUNC != 0
            && !matches!(flags & libc::O_ACCMODE, libc::O_WRONLY | libc::O_RDWR);
        let _exec_guard =
            (flags & FMODE_EXEC != 0 && !may_empty_a_program).then(|| self.exec_lock.read());
        let _truncate_guard = may_empty_a_program.then(|| self.exec_lock.write());
        if may_empty_a_program && self.is_being_executed(&handle) {
            return Err(Errno::ETXTBSY.into());
        }
        self.on_node(id, |handle| {
            drops_set_id.then(|| self.drop_set_id(handle, caller)).transpose()?;
            self.register_file(id, self.open_file(handle, flags & !libc::O_EXCL)?, flags)
        })
    }

    fn is_being_executed(&self, program: &Handle) -> bool {
        let running = self.files.matching(|open| open.is_executing);
        running.iter().any(|open| open.file.read().handle().is_same_file(program))
    }

    /// Creates and opens a file. Without a `name`, it is an `O_TMPFILE`.
    pub(crate) fn create(
        &self,
        parent: u64,
        name: Option<&[u8]>,
        flags: i32,
        mode: u32,
        creator: Creator,
    ) -> Result<(Entry, (u64, FopenFlags))> {
        let (dir, creator_task): (_, Task) =
            (self.nodes.handle(parent)?, self.creator_task(creator)?);
        let asked = flags;
        let flags = if self.skips_opens { flags & !libc::O_ACCMODE | libc::O_RDWR } else { flags };
        let (file, entry) = match name {
            // Always exclusive: if the name has appeared since the kernel's lookup, the caller's
            // right to that file is unchecked. ESTALE makes the kernel look it up again.
            Some(name) => match creator_task.open_with(
                dir.at(name),
                &open_options(flags, OpenFlags::CREAT | OpenFlags::EXCL, mode),
            ) {
                Err(error) if error == Errno::EEXIST && flags & libc::O_EXCL == 0 => {
                    return Err(Errno::ESTALE.into());
                }
                file => {
                    let file = file?;
                    self.nodes.with(parent, |dir| dir.absent.remove(name));
                    let entry_ttl = crate::attributes::time_to_live(&dir.name_lease(name));
                    let entry = Entry {
                        entry_ttl,
                        ..self.register_node(file.handle(), Some((parent, name)))?
                    };
                    (file, entry)
                }
            },
            None => {
                let file =
                    creator_task.open_with(&dir, &open_options(flags, OpenFlags::TMPFILE, mode))?;
                let mut entry = self.register_node(file.handle(), None)?;
                // The kernel's `d_tmpfile` subtracts one link from the count in this reply.
                entry.attributes.nlink = 1;
                (file, entry)
            }
        };
        let id = entry.attributes.ino.0;
        self.register_file(id, file, asked)
            .map(|opened| (entry, opened))
            .inspect_err(|_| self.forget(id, 1))
    }

    /// Called on each `close`. The process's locks end last, so that their next holder finds all
    /// that it has written.
    pub(crate) fn flush(&self, id: u64, fh: u64, lock_owner: u64) -> Result<()> {
        let open = self.files.get(fh)?;
        let written = self.finish_writes(id, &open);
        // As on Linux, `close` does not fail because a lock could not be ended.
        let _ = end_process_locks(&open.file.read(), lock_owner);
        written
    }

    /// A `close` is the program's last chance to learn of a failed write. Back ends report those on
    /// closing, so a dirty file is closed here. Other descriptors may still use this `fh`, so the
    /// file is first opened again to take its place.
    fn finish_writes(&self, id: u64, open: &OpenFile) -> Result<()> {
        if !open.is_dirty.swap(false, Relaxed) && !open.file.read().handle().has_faults() {
            return Ok(());
        }
        let mut file = open.file.write();
        let again = Faults::sparing(|| self.reopen(&file));
        again.map_or(Ok(()), |again| std::mem::replace(&mut *file, again).close())?;
        // The kernel's page cache holds the data that it wrote, so it is valid for the new version.
        let now = file.metadata()?;
        self.nodes
            .with(id, |node| node.cached_version = node.cached_version.map(|_| data_version(&now)));
        Ok(())
    }

    pub(crate) fn release(&self, fh: u64) -> Result<()> {
        // No program would hear of a fault here.
        Faults::sparing(|| self.files.take(fh).map_or(Ok(()), OpenFile::close))
    }

    /// A read for the page cache fills `buffer` unless the file ends first, because the kernel treats a short one as
    /// the end of the file. A direct read that a fault has cut short stays short.
    pub(crate) fn read(
        &self,
        id: u64,
        fh: u64,
        offset: u64,
        buffer: &mut [u8],
        is_direct: bool,
    ) -> Result<usize> {
        let (open, mut done) = (self.get_file(id, fh, Access::Read)?, 0);
        let file = open.file.read();
        if is_direct && file.handle().has_faults() {
            return file.read_at(buffer, offset);
        }
        while done < buffer.len()
            && let count @ 1.. = file.read_at(&mut buffer[done..], offset + done as u64)?
        {
            done += count;
        }
        Ok(done)
    }

    pub(crate) fn write(
        &self,
        id: u64,
        fh: u64,
        at: Position,
        data: &[u8],
        drops_set_id: Option<Caller>,
    ) -> Result<usize> {
        let written = self.write_all(id, fh, at, data, drops_set_id);
        // The kernel has put all the data in its page cache, and some versions leave it there.
        if written.as_ref().ok() != Some(&data.len()) {
            self.nodes.with(id, |node| node.cached_version = None);
            self.invalidator.invalidate_later(id);
        }
        written
    }

    fn write_all(
        &self,
        id: u64,
        fh: u64,
        at: Position,
        data: &[u8],
        drops_set_id: Option<Caller>,
    ) -> Result<usize> {
        self.get_file(id, fh, Access::Change)?.modify(|file| {
            if let Position::At(_) | Position::Page(_) = at {
                prepare_to_overwrite(file, fh)?;
            }
            drops_set_id.map(|caller| self.drop_set_id(&file.handle(), caller)).transpose()?;
            let mut done = 0;
            // Retry short writes, unless a rule for faults wants the program to see them. The kernel cannot resume
            // the writeback of part of a page.
            while done < data.len() {
                let written = match at {
                    Position::At(offset) | Position::Page(offset) => {
                        file.write_at(&data[done..], offset + done as u64)
                    }
                    Position::End { .. } => file.append(&data[done..]),
                };
                match written {
                    Ok(count @ 1..) => done += count,
                    Err(error) if done == 0 => return Err(error),
                    _ => break,
                }
                if done < data.len()
                    && !matches!(at, Position::Page(_))
                    && file.handle().has_faults()
                {
                    break;
                }
            }
            // If the append landed elsewhere than the kernel assumed, its page cache is wrong.
            if let Position::End { kernel_offset } = at
                && file.seek_to(0, Whence::Current).ok() != Some(kernel_offset + done as u64)
            {
                self.invalidator.invalidate_later(id);
            }
            Ok(done)
        })
    }

    /// After EXDEV or EOPNOTSUPP, the kernel reads and writes instead.
    pub(crate) fn copy_range(
        &self,
        mut from: CopySide,
        mut to: CopySide,
        len: u64,
    ) -> Result<usize> {
        // A clone, because holding the locks of two open files at once could deadlock with FLUSH.
        let source = self.get_file(from.id, from.fh, Access::Read)?.file.read().try_clone()?;
        let source = source.keeping_process_locks();
        self.get_file(to.id, to.fh, Access::Change)?.modify(|file| {
            prepare_to_overwrite(file, to.fh)?;
            source.copy_range(Some(&mut from.offset), file, Some(&mut to.offset), len.min(MAX_COPY))
        })
    }
}

/// Refuses a write at an offset to an append-only file. The kernel does not know of that flag, so
/// it lets a program clear `O_APPEND`, map the file, or with `NO_FH` open it in any way.
fn prepare_to_overwrite(file: &File, fh: u64) -> Result<()> {
    let flags = file.status_flags();
    if flags.contains(OpenFlags::APPEND) {
        // This is EPERM for as long as the file is append-only.
        file.set_status_flags(flags.difference(OpenFlags::APPEND))
    } else if fh == NO_FH && file.metadata()?.flags().contains(FileFlags::APPEND) {
        Err(Errno::EPERM.into())
    } else {
        Ok(())
    }
}
