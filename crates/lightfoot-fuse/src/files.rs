//! Open files.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use fuser::{FopenFlags, Owner};
use lightfoot::{Errno, File, Handle, OpenFlags, OpenOptions, Result, Task, Whence};
use parking_lot::RwLock;

use crate::nodes::version;
use crate::numbered::Numbered;
use crate::server::{Entry, Server};

/// The number of a file or directory that the kernel has opened without asking.
pub(crate) const UNOPENED: u64 = 0;

/// In the flags of the kernel's own open of a program, which lasts while the program runs.
const TO_EXECUTE: i32 = 0x20;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Read,
    Change,
}

#[derive(Clone, Copy)]
pub(crate) enum Position {
    At(u64),
    /// The kernel does not ask for the length first, and may have missed a change of it.
    End {
        believed: u64,
    },
}

pub(crate) type Files = Numbered<Open>;

pub(crate) struct Open {
    pub(crate) file: RwLock<File>,
    /// Since it was last flushed.
    is_changed: AtomicBool,
    is_running: AtomicBool,
}

impl Open {
    fn new(file: File) -> Open {
        Open { file: RwLock::new(file), is_changed: false.into(), is_running: false.into() }
    }

    pub(crate) fn change<T>(&self, change: impl FnOnce(&File) -> Result<T>) -> Result<T> {
        self.is_changed.store(true, Relaxed);
        change(&self.file.read())
    }

    pub(crate) fn close(self: Arc<Open>) -> Result<()> {
        Arc::into_inner(self).map_or(Ok(()), |open| open.file.into_inner().close())
    }
}

/// The kernel syncs and follows links itself. It writes mapped pages back through any writer, so none
/// is opened to append.
fn options(flags: i32, more: OpenFlags, mode: u32) -> OpenOptions {
    let kept = flags & (libc::O_ACCMODE | libc::O_TRUNC | libc::O_EXCL);
    OpenOptions::from_flags(OpenFlags::from_bits_truncate(kept as u32) | more).mode(mode).clone()
}

impl Server {
    fn adopt(&self, id: u64, file: File) -> Result<(u64, FopenFlags)> {
        let (now, mut flags) = (file.metadata()?, FopenFlags::empty());
        let is_same =
            self.nodes.with(id, |node| node.cached.replace(version(&now)) == Some(version(&now)));
        flags.set(FopenFlags::FOPEN_KEEP_CACHE, is_same == Some(true));
        flags.set(FopenFlags::FOPEN_NOFLUSH, !file.flags().writes());
        let is_unsized =
            now.len() == 0 && !file.flags().writes() && self.mount(&file.handle())?.is_virtual;
        flags.set(FopenFlags::FOPEN_DIRECT_IO, is_unsized);
        if self.skips_opens {
            self.kept_files.keep(id, Arc::new(Open::new(file)));
            return Ok((UNOPENED, FopenFlags::FOPEN_KEEP_CACHE));
        }
        Ok((self.files.add(Open::new(file)), flags))
    }

    pub(crate) fn file(&self, id: u64, number: u64, access: Access) -> Result<Arc<Open>> {
        if number != UNOPENED {
            return self.files.get(number);
        }
        let node = self.nodes.with(id, |node| (node.handle.clone(), node.cached.is_some()));
        let (handle, is_unchanged) = node.ok_or(Errno::ESTALE)?;
        let kept = self.kept_files.get(id).filter(|kept| {
            let file = kept.file.read();
            file.handle().is_same_file(&handle) && (access == Access::Read || file.flags().writes())
        });
        // An overlay takes an open for the program's having seen the file as it is now. So one is for
        // reading what has changed, and serves for the writes that follow.
        if let Some(kept) = kept.clone().filter(|_| is_unchanged || access == Access::Change) {
            return Ok(kept);
        }
        let open = |flags| self.task.open_with(&handle, &options(flags, OpenFlags::empty(), 0));
        let file = match open(libc::O_RDWR) {
            Err(_) if access == Access::Read => open(libc::O_RDONLY),
            file => file,
        };
        match file {
            Ok(file) => {
                let now = version(&file.metadata()?);
                self.nodes.with(id, |node| node.cached = Some(now));
                Ok(self.kept_files.keep(id, Arc::new(Open::new(file))))
            }
            Err(error) => kept.ok_or(error),
        }
    }

    pub(crate) fn open(
        &self,
        id: u64,
        flags: i32,
        drops_set_id: bool,
    ) -> Result<(u64, FopenFlags)> {
        let handle = self.nodes.handle(id)?;
        // The kernel keeps writers from a running program, but is too late for other opens.
        let may_empty_a_program = flags & libc::O_TRUNC != 0
            && !matches!(flags & libc::O_ACCMODE, libc::O_WRONLY | libc::O_RDWR);
        let _starting =
            (flags & TO_EXECUTE != 0 && !may_empty_a_program).then(|| self.starts.read());
        let _none_starts = may_empty_a_program.then(|| self.starts.write());
        if may_empty_a_program && self.is_running(&handle) {
            return Err(Errno::ETXTBSY.into());
        }
        drops_set_id.then(|| self.drop_set_id(&handle)).transpose()?;
        let file =
            self.task.open_with(&handle, &options(flags & !libc::O_EXCL, OpenFlags::empty(), 0))?;
        let (number, reply) = self.adopt(id, file)?;
        if flags & TO_EXECUTE != 0 {
            self.files.get(number)?.is_running.store(true, Relaxed);
        }
        Ok((number, reply))
    }

    fn is_running(&self, program: &Handle) -> bool {
        let running = self.files.matching(|open| open.is_running.load(Relaxed));
        running.iter().any(|open| open.file.read().handle().is_same_file(program))
    }

    /// With no name it is an `O_TMPFILE`.
    pub(crate) fn create(
        &self,
        parent: u64,
        name: Option<&[u8]>,
        flags: i32,
        mode: u32,
        owner: Owner,
    ) -> Result<(Entry, (u64, FopenFlags))> {
        let (dir, creator): (_, Task) = (self.nodes.handle(parent)?, self.creator(owner)?);
        let flags = if self.skips_opens { flags & !libc::O_ACCMODE | libc::O_RDWR } else { flags };
        let (file, entry) = match name {
            // If it has appeared meanwhile, the kernel has not checked the caller's right to it.
            Some(name) => match creator
                .open_with(dir.at(name), &options(flags, OpenFlags::CREAT | OpenFlags::EXCL, mode))
            {
                Err(error) if error == Errno::EEXIST && flags & libc::O_EXCL == 0 => {
                    return Err(Errno::ESTALE.into());
                }
                file => {
                    let file = file?;
                    self.nodes.with(parent, |dir| dir.absent.remove(name));
                    let name_life = crate::attributes::time_to_live(&dir.name_lease(name));
                    let entry =
                        Entry { name_life, ..self.enter(file.handle(), Some((parent, name)))? };
                    (file, entry)
                }
            },
            None => {
                let file = creator.open_with(&dir, &options(flags, OpenFlags::TMPFILE, mode))?;
                let mut entry = self.enter(file.handle(), None)?;
                // The kernel counts the name that it is about to take away.
                entry.attributes.nlink = 1;
                (file, entry)
            }
        };
        let id = entry.attributes.ino.0;
        self.adopt(id, file).map(|opened| (entry, opened)).inspect_err(|_| self.forget(id, 1))
    }

    /// For each `close`, which is the last chance to hear of a failed write. The file may be in use
    /// still, so another takes its place.
    pub(crate) fn flush(&self, id: u64, number: u64) -> Result<()> {
        let open = self.files.get(number)?;
        if !open.is_changed.swap(false, Relaxed) {
            return Ok(());
        }
        let mut file = open.file.write();
        let again = self.task.open_with(
            &*file,
            &options(file.flags().bits() as i32 & libc::O_ACCMODE, OpenFlags::empty(), 0),
        );
        again.map_or(Ok(()), |again| std::mem::replace(&mut *file, again).close())?;
        // What the kernel has cached is what it wrote.
        let now = file.metadata()?;
        self.nodes.with(id, |node| node.cached = node.cached.map(|_| version(&now)));
        Ok(())
    }

    pub(crate) fn release(&self, number: u64) -> Result<()> {
        self.files.take(number).map_or(Ok(()), Open::close)
    }

    /// The kernel takes a short read for the end of the file.
    pub(crate) fn read(
        &self,
        id: u64,
        number: u64,
        offset: u64,
        buffer: &mut [u8],
    ) -> Result<usize> {
        let (open, mut done) = (self.file(id, number, Access::Read)?, 0);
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
        number: u64,
        at: Position,
        data: &[u8],
        drops_set_id: bool,
    ) -> Result<usize> {
        self.file(id, number, Access::Change)?.change(|file| {
            drops_set_id.then(|| self.drop_set_id(&file.handle())).transpose()?;
            let mut done = 0;
            // A page that is written back cannot be written in part.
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
            if let Position::End { believed } = at
                && file.seek_to(0, Whence::Current).ok() != Some(believed + done as u64)
            {
                self.invalidator.misplaced(id);
            }
            Ok(done)
        })
    }
}
