//! The requests on regular files: OPEN, CREATE, READ, WRITE, FLUSH and RELEASE.
//!
//! A request names its file by `fh`. With `skips_opens` that is always `NO_FH`, and the file is
//! found by its node id in `cached_files`, or opened on demand.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use fuser::{FopenFlags, Owner};
use lightfoot::{Errno, File, Handle, OpenFlags, OpenOptions, Result, Task, Whence};

use super::{Entry, Server};
use crate::caller::Caller;
use crate::fh_table::NO_FH;
use crate::nodes::data_version;
use crate::open::OpenFile;

/// The flag with which the kernel opens a file for `execve`. That open lasts while the program
/// runs.
const FMODE_EXEC: i32 = 0x20;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Read,
    Change,
}

/// Where a WRITE goes.
#[derive(Clone, Copy)]
pub(crate) enum Position {
    At(u64),
    /// An append. The kernel computes `kernel_offset` from its cached length, which may be out of
    /// date.
    End {
        kernel_offset: u64,
    },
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
    /// Stores a newly opened file, and returns its `fh` and the flags for the reply.
    fn register_file(&self, id: u64, file: File) -> Result<(u64, FopenFlags)> {
        let (now, mut flags) = (file.metadata()?, FopenFlags::empty());
        let is_same = self.nodes.with(id, |node| {
            node.cached_version.replace(data_version(&now)) == Some(data_version(&now))
        });
        flags.set(FopenFlags::FOPEN_KEEP_CACHE, is_same == Some(true));
        flags.set(FopenFlags::FOPEN_NOFLUSH, !file.flags().writes());
        let is_unsized =
            now.len() == 0 && !file.flags().writes() && self.mount_of(&file.handle())?.is_virtual;
        flags.set(FopenFlags::FOPEN_DIRECT_IO, is_unsized);
        if self.skips_opens {
            self.cached_files.insert(id, Arc::new(OpenFile::new(file)));
            return Ok((NO_FH, FopenFlags::FOPEN_KEEP_CACHE));
        }
        Ok((self.files.add(OpenFile::new(file)), flags))
    }

    /// The open file for a request: the one that `fh` names, or with `NO_FH` a cached or new one.
    pub(crate) fn get_file(&self, id: u64, fh: u64, access: Access) -> Result<Arc<OpenFile>> {
        if fh != NO_FH {
            return self.files.get(fh);
        }
        let node = self.nodes.with(id, |node| (node.handle.clone(), node.cached_version.is_some()));
        let (handle, is_kernel_cache_valid) = node.ok_or(Errno::ESTALE)?;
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
        let open =
            |flags| self.task.open_with(&handle, &open_options(flags, OpenFlags::empty(), 0));
        let file = match open(libc::O_RDWR) {
            Err(_) if access == Access::Read => open(libc::O_RDONLY),
            file => file,
        };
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
        drops_set_id: Option<Caller>,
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
        drops_set_id.map(|caller| self.drop_set_id(&handle, caller)).transpose()?;
        let file = self
            .task
            .open_with(&handle, &open_options(flags & !libc::O_EXCL, OpenFlags::empty(), 0))?;
        let (fh, reply) = self.register_file(id, file)?;
        if flags & FMODE_EXEC != 0 {
            self.files.get(fh)?.is_executing.store(true, Relaxed);
        }
        Ok((fh, reply))
    }

    fn is_being_executed(&self, program: &Handle) -> bool {
        let running = self.files.matching(|open| open.is_executing.load(Relaxed));
        running.iter().any(|open| open.file.read().handle().is_same_file(program))
    }

    /// Creates and opens a file. Without a `name`, it is an `O_TMPFILE`.
    pub(crate) fn create(
        &self,
        parent: u64,
        name: Option<&[u8]>,
        flags: i32,
        mode: u32,
        owner: Owner,
    ) -> Result<(Entry, (u64, FopenFlags))> {
        let (dir, creator_task): (_, Task) =
            (self.nodes.handle(parent)?, self.creator_task(owner)?);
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
        self.register_file(id, file)
            .map(|opened| (entry, opened))
            .inspect_err(|_| self.forget(id, 1))
    }

    /// Called on each `close`, which is the program's last chance to learn of a failed write. Back
    /// ends report those on closing, so a dirty file is closed here. Other descriptors may still
    /// use this `fh`, so the file is first opened again to take its place.
    pub(crate) fn flush(&self, id: u64, fh: u64) -> Result<()> {
        let open = self.files.get(fh)?;
        if !open.is_dirty.swap(false, Relaxed) {
            return Ok(());
        }
        let mut file = open.file.write();
        let again = self.task.open_with(
            &*file,
            &open_options(file.flags().bits() as i32 & libc::O_ACCMODE, OpenFlags::empty(), 0),
        );
        again.map_or(Ok(()), |again| std::mem::replace(&mut *file, again).close())?;
        // The kernel's page cache holds the data that it wrote, so it is valid for the new version.
        let now = file.metadata()?;
        self.nodes
            .with(id, |node| node.cached_version = node.cached_version.map(|_| data_version(&now)));
        Ok(())
    }

    pub(crate) fn release(&self, fh: u64) -> Result<()> {
        self.files.take(fh).map_or(Ok(()), OpenFile::close)
    }

    /// Fills `buffer` unless the file ends first, because the kernel treats a short read as end of
    /// file.
    pub(crate) fn read(&self, id: u64, fh: u64, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let (open, mut done) = (self.get_file(id, fh, Access::Read)?, 0);
        let file = open.file.read();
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
        self.get_file(id, fh, Access::Change)?.modify(|file| {
            drops_set_id.map(|caller| self.drop_set_id(&file.handle(), caller)).transpose()?;
            let mut done = 0;
            // Retry short writes: the kernel cannot resume the writeback of part of a page.
            while done < data.len() {
                let written = match at {
                    Position::At(offset) => file.write_at(&data[done..], offset + done as u64),
                    Position::End { .. } => file.append(&data[done..]),
                };
                match written {
                    Ok(count @ 1..) => done += count,
                    Err(error) if done == 0 => return Err(error),
                    _ => break,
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
}
