//! The conveniences of `std::fs`, made of the other calls.

use std::cell::Cell;
use std::io;

use super::{File, Handle, Location, Task, ToLocation};
use crate::backend::Reports;
use crate::sync::Signal;
use crate::types::{Errno, Error, OpenFlags, Result, Whence};

/// How much is copied at a time, and read at a time once a file is longer than it claimed.
const CHUNK: usize = 64 << 10;

/// A directory that is being emptied: its name in the one above, its handle, and the names of its subdirectories.
type Level = (Vec<u8>, (Handle, Vec<Vec<u8>>));

impl Task {
    /// A file's whole contents. ENOMEM if they cannot be allocated.
    pub fn read(&self, path: impl ToLocation) -> Result<Vec<u8>> {
        let file = retry(|| self.open(&path))?;
        file.read_all().map_err(|error| path.to_location().blame(error))
    }

    /// A file's whole contents. EILSEQ if they are not UTF-8.
    pub fn read_to_string(&self, path: impl ToLocation) -> Result<String> {
        String::from_utf8(self.read(&path)?).map_err(|_| {
            path.to_location().blame(Error::with_reason(Errno::EILSEQ, "the file is not UTF-8"))
        })
    }

    /// Creates or empties a file, and writes `contents` to it.
    ///
    /// # Errors
    /// Those of [`Task::create`], and of writing and closing. The old contents are gone even then.
    pub fn write(&self, path: impl ToLocation, contents: impl AsRef<[u8]>) -> Result<()> {
        let file = retry(|| self.create(&path))?;
        let written = write_all(&file, contents.as_ref()).and_then(|()| file.close());
        written.map_err(|error| path.to_location().blame(error))
    }

    /// Copies a regular file's contents and permissions, and returns its length. Holes stay holes.
    /// Copying a file onto itself is EINVAL.
    pub fn copy(&self, from: impl ToLocation, to: impl ToLocation) -> Result<u64> {
        let (from, to, blame) = (from.to_location(), to.to_location(), Blame::default());
        self.copy_file(from, to, &blame)
            .map_err(|error| if blame.is_on_source() { from } else { to }.blame(error))
    }

    fn copy_file(&self, from: Location, to: Location, blame: &Blame) -> Result<u64> {
        let source = blame.source(retry(|| self.open(from)))?;
        let original = blame.source(source.metadata())?;
        if !original.is_file() {
            return blame.source(Err(Error::with_reason(
                Errno::EINVAL,
                "the source is not a regular file",
            )));
        }
        let mode = original.permissions();
        let copy =
            retry(|| self.open_flags(to, OpenFlags::WRONLY | OpenFlags::CREAT, mode.mode()))?;
        let existing = copy.metadata()?;
        if (existing.dev(), existing.ino()) == (original.dev(), original.ino()) {
            return Err(Error::with_reason(Errno::EINVAL, "the source and the copy are one file"));
        }
        if !existing.is_file() {
            // A device or a pipe has no holes, and keeps its own permissions.
            return Ok(io::copy(&mut &source, &mut &copy)?);
        }
        retry(|| copy.set_len(0))?;
        retry(|| self.set_permissions(&copy, mode))?;
        let len = copy_contents(&source, &copy, original.len(), blame, |_| Ok(()))?;
        copy.close().map(|()| len)
    }

    /// Makes a directory and any that are missing above it.
    ///
    /// # Errors
    /// EEXIST if the path leads to something else. Directories that were made before an error stay.
    pub fn create_dir_all(&self, path: impl ToLocation) -> Result<()> {
        let location = path.to_location();
        let path = location.path();
        let ensure = |end: usize| {
            let dir = location.with_path(&path[..end]);
            match self.create_dir(dir) {
                Err(_) if self.metadata(dir).is_ok_and(|found| found.is_dir()) => Ok(()),
                result => result,
            }
        };
        if path.is_empty() {
            return Ok(());
        }
        // Up to the deepest directory that can be made, and down again.
        let mut missing = Vec::new();
        let mut parents =
            (1..path.len()).rev().filter(|&at| path[at] == b'/' && path[at - 1] != b'/');
        let mut end = path.len();
        while let Err(error) = ensure(end) {
            missing.push(end);
            end = parents.next().filter(|_| error == Errno::ENOENT).ok_or(error)?;
        }
        missing.into_iter().rev().try_for_each(ensure)
    }

    /// Removes a directory and all that is in it, however deep. Symlinks are removed, never
    /// followed, even if a directory is swapped for one meanwhile.
    ///
    /// # Errors
    /// The first that listing or removing meets; what was removed before it stays so. ENOTDIR for a
    /// file. EINVAL for a bare handle.
    pub fn remove_dir_all(&self, path: impl ToLocation) -> Result<()> {
        let top = path.to_location().follow(false);
        if top.query(false).path.is_none() {
            let reason = "a directory is removed by name, not by handle";
            return Err(top.blame(Error::with_reason(Errno::EINVAL, reason)));
        }
        if self.metadata(top).map_err(|error| top.blame(error))?.is_symlink() {
            return self.remove_file(top);
        }
        let (mut levels, mut failed) = (Vec::new(), Vec::new());
        self.empty(top, &mut levels, &mut failed).map_err(|error| {
            let names = levels.iter().map(|level| &level.0).chain(&failed).map(|name| &name[..]);
            error.with_paths([Some(&joined(top.path(), names)), None])
        })?;
        unless_gone(self.remove_dir(top))
    }

    /// Removes all that is in `top`. After an error, the names in `levels` and then those in `failed` lead to its cause.
    fn empty(
        &self,
        top: Location,
        levels: &mut Vec<Level>,
        failed: &mut Vec<Vec<u8>>,
    ) -> Result<()> {
        levels.push((Vec::new(), self.remove_files(top, failed)?));
        while let Some((_, (dir, subdirs))) = levels.last_mut() {
            let (name, removed) = if let Some(name) = subdirs.pop() {
                let removed = match self.remove_files(dir.at(&name).follow(false), failed) {
                    Ok(level) => {
                        levels.push((name, level));
                        continue;
                    }
                    Err(error) if error == Errno::ENOTDIR => self.remove_file(dir.at(&name)),
                    Err(error) => Err(error),
                };
                (name, removed)
            } else if let (Some((name, _)), Some((_, (parent, _)))) = (levels.pop(), levels.last())
            {
                let removed = self.remove_dir(parent.at(&name));
                (name, removed)
            } else {
                break;
            };
            unless_gone(removed).inspect_err(|_| failed.insert(0, name))?;
        }
        Ok(())
    }

    /// Removes all but the directories from `dir`, and returns their names. Only a handle is kept,
    /// so that depth takes no host descriptors.
    fn remove_files(
        &self,
        dir: Location,
        failed: &mut Vec<Vec<u8>>,
    ) -> Result<(Handle, Vec<Vec<u8>>)> {
        let dir = retry(|| self.open_flags(dir, OpenFlags::DIRECTORY, 0))?;
        let mut subdirs = Vec::new();
        for entry in dir.read_dir(0) {
            let entry = entry?;
            if entry.file_type().is_dir() {
                subdirs.push(entry.name().to_vec());
            } else {
                let removed = unless_gone(self.remove_file(dir.at(entry.name())));
                removed.inspect_err(|_| *failed = vec![entry.name().to_vec()])?;
            }
        }
        Ok((dir.handle(), subdirs))
    }
}

/// Calls again after EINTR, as `std`'s conveniences do. But an [`Interrupt`](super::Interrupt) has to end the call.
#[inline]
fn retry<T>(mut call: impl FnMut() -> Result<T>) -> Result<T> {
    let interrupts = Signal::takes();
    loop {
        match call() {
            Err(error) if error == Errno::EINTR && Signal::takes() == interrupts => {}
            result => return result,
        }
    }
}

impl File {
    fn read_all(&self) -> Result<Vec<u8>> {
        let len = usize::try_from(self.metadata()?.len()).unwrap_or(usize::MAX);
        // One byte more, so that a file of the expected length needs no second buffer.
        let mut more = len.saturating_add(1);
        let (mut contents, mut filled) = (Vec::new(), 0);
        loop {
            if filled == contents.len() {
                contents.try_reserve(more).map_err(|_| Errno::ENOMEM)?;
                contents.resize(filled + more, 0);
                more = contents.len().clamp(4096, CHUNK);
            }
            match retry(|| self.read_next(&mut contents[filled..]))? {
                0 => break,
                count => filled += count,
            }
            // The extra byte was asked for and did not come, so another read would find nothing.
            if filled == len && was_sized_at_open(self) {
                break;
            }
        }
        contents.truncate(filled);
        Ok(contents)
    }

    /// Fills `buffer` from `offset` on, and leaves the file's own offset alone.
    ///
    /// # Errors
    /// EIO, of the kind `UnexpectedEof`, if the file ends first.
    pub fn read_exact_at(&self, mut buffer: &mut [u8], mut offset: u64) -> Result<()> {
        while !buffer.is_empty() {
            let count = retry(|| self.read_at(buffer, offset))?;
            if count == 0 {
                return Err(
                    io::Error::new(io::ErrorKind::UnexpectedEof, "the file is too short").into()
                );
            }
            (buffer, offset) = (&mut buffer[count..], offset + count as u64);
        }
        Ok(())
    }

    /// Writes all of `data` at `offset`, and leaves the file's own offset alone.
    pub fn write_all_at(&self, data: &[u8], offset: u64) -> Result<()> {
        write_parts(data, |rest| self.write_at(rest, offset + (data.len() - rest.len()) as u64))
    }
}

fn was_sized_at_open(file: &File) -> bool {
    file.open.place.sb().protocol.reports == Reports::SizeAtOpen
}

/// Treats ENOENT as success: somebody else has already removed the name.
fn unless_gone(result: Result<()>) -> Result<()> {
    result.or_else(|error| if error == Errno::ENOENT { Ok(()) } else { Err(error) })
}

fn write_all(file: &File, data: &[u8]) -> Result<()> {
    write_parts(data, |rest| file.write_next(rest))
}

fn write_parts(mut data: &[u8], write: impl Fn(&[u8]) -> Result<usize>) -> Result<()> {
    while !data.is_empty() {
        let count = retry(|| write(data))?;
        if count == 0 {
            return Err(Error::with_reason(Errno::EIO, "a write made no progress"));
        }
        data = &data[count..];
    }
    Ok(())
}

/// Remembers whether a copy has failed on the source's side.
#[derive(Default)]
pub(super) struct Blame(Cell<bool>);

impl Blame {
    /// Passes on the result of a call on the source.
    pub(super) fn source<T>(&self, result: Result<T>) -> Result<T> {
        self.0.set(result.is_err());
        result
    }

    pub(super) fn is_on_source(&self) -> bool {
        self.0.get()
    }
}

/// `dir`, with each of `names` added.
pub(super) fn joined<'a>(dir: &[u8], names: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    names.filter(|name| !name.is_empty()).fold(dir.to_vec(), |mut path, name| {
        path.extend(path.last().is_some_and(|&last| last != b'/').then_some(b'/'));
        path.extend(name);
        path
    })
}

/// Copies up to the end of `source`, which may differ from `len`, its reported length. `announce` gets the
/// size of each part before it is written.
pub(super) fn copy_contents(
    source: &File,
    copy: &File,
    len: u64,
    blame: &Blame,
    mut announce: impl FnMut(u64) -> Result<()>,
) -> Result<u64> {
    let mut buffer = vec![0; len.clamp(4096, CHUNK as u64) as usize];
    let (mut offset, mut data_end) = (0, 0);
    loop {
        if offset >= data_end && offset < len {
            (offset, data_end) = match source.seek_to(offset as i64, Whence::Data) {
                Ok(data) => (data, blame.source(source.seek_to(data as i64, Whence::Hole))?),
                Err(error) if error == Errno::ENXIO => {
                    (blame.source(source.seek_to(0, Whence::End))?, u64::MAX)
                }
                Err(error) => return blame.source(Err(error)),
            };
        }
        let want = data_end.checked_sub(offset).filter(|&left| left > 0).unwrap_or(u64::MAX);
        let want = want.min(buffer.len() as u64) as usize;
        let count = blame.source(retry(|| source.read_at(&mut buffer[..want], offset)))?;
        if count == 0 {
            return retry(|| copy.set_len(offset)).map(|()| offset);
        }
        announce(count as u64)?;
        copy.seek_to(offset as i64, Whence::Start)?;
        write_all(copy, &buffer[..count])?;
        offset += count as u64;
    }
}
