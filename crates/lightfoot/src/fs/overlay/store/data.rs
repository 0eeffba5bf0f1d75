//! The data of new and copied-up files. Each has a *data file* in the store, named by a number,
//! which also holds the file's size and times.

use std::io::Read;

use super::record::DataId;
use super::{Store, hex_name};
use crate::api::{File, Handle, OpenOptions, Task};
use crate::fs::disk::{Fd, TaskFile};
use crate::fs::tmpfs::Tmpfs;
use crate::testing::{Stall, stall};
use crate::types::{Attributes, Errno, OpenFlags, Result, SetTime, Whence};

const COPIED_AT_ONCE: u64 = 128 << 10;

/// So many files or bytes of retired data are worth a sync of the journal.
#[cfg(target_os = "linux")]
const MAX_RETIRED: (usize, u64) = (1024, 16 << 20);

impl Store {
    /// The directory of data files, for an apply to read.
    pub(crate) fn data_dir(&self) -> Result<Fd> {
        #[cfg(target_os = "linux")]
        if let Some(directory) = &self.directory {
            return directory.top()?.reach(b"data");
        }
        Ok(TaskFile::root(self.files(), self.files().handle("/")?, "in memory"))
    }

    /// False until a store in memory has had data.
    pub(crate) fn has_files(&self) -> bool {
        self.files.get().is_some()
            || self.shared.as_ref().is_some_and(|shared| shared.handles.lock().len() > 0)
    }

    pub(super) fn files(&self) -> &Task {
        self.files.get_or_init(|| {
            let clocks = self.clock.clone().into_iter();
            Task::new(clocks.fold(Tmpfs::new().max_bytes(u64::MAX), |tmpfs, clock| {
                tmpfs.clock(move || clock.now())
            }))
        })
    }

    pub(crate) fn create(&self) -> Result<(DataId, File)> {
        stall(Stall::OverlayStep);
        let id = self.new_id();
        if let Some(shared) = &self.shared {
            let unnamed =
                OpenOptions::from_flags(OpenFlags::RDWR | OpenFlags::TMPFILE | OpenFlags::NOATIME);
            let file = self.files().open_with("/", &unnamed)?;
            shared.handles.lock().insert(id, file.handle());
            return Ok((id, file));
        }
        Ok((id, self.with_room(|| self.create_named(&hex_name(id)))?))
    }

    pub(super) fn create_named(&self, name: &str) -> Result<File> {
        self.files()
            .open_with(name, OpenOptions::new().read(true).write(true).create_new(true).mode(0o600))
    }

    pub(crate) fn open(&self, id: DataId) -> Result<File> {
        let mut options = OpenOptions::new();
        options.read(true).write(self.is_writable() && !self.is_shared(id));
        match self.shared {
            None => self.files().open_with(hex_name(id), &options),
            Some(_) => {
                self.files().open_with(self.handle(id)?, options.custom_flags(OpenFlags::NOATIME))
            }
        }
    }

    pub(crate) fn read(&self, id: DataId) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(id)?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// A call on a handle uses a host file that is already open, where a call by name would open it
    /// again.
    fn handle(&self, id: DataId) -> Result<Handle> {
        match &self.shared {
            Some(shared) => Ok(shared.handles.lock().get(id).cloned().ok_or(Errno::ENOENT)?),
            None => self.files().handle(hex_name(id)),
        }
    }

    pub(crate) fn examine(&self, id: DataId) -> Result<Attributes> {
        Ok(self.files().metadata(self.handle(id)?)?.attributes())
    }

    pub(crate) fn set_times(&self, id: DataId, accessed: SetTime, modified: SetTime) -> Result<()> {
        self.files().set_times(self.handle(id)?, accessed, modified)
    }

    pub(crate) fn remove(&self, id: DataId) -> Result<()> {
        stall(Stall::OverlayStep);
        let blocks = self.examine(id)?.blocks;
        match &self.shared {
            Some(shared) => shared.handles.lock().remove(id),
            None => self.files().remove_file(hex_name(id))?,
        }
        self.settle(blocks as i64 * -512);
        Ok(())
    }

    /// Removes a data file after a change that a power cut could still take back. In a directory,
    /// the file stays until the journal is next synced.
    pub(crate) fn retire(&self, id: DataId) -> Result<()> {
        #[cfg(target_os = "linux")]
        if self.directory.is_some() {
            let bytes = self.examine(id)?.blocks * 512;
            self.settle(-(bytes as i64));
            if self.keeps_for_checkpoint(id, bytes) {
                return Ok(());
            }
            let mut retired = self.retired.lock();
            retired.files.push(id);
            retired.bytes += bytes;
            let is_due = retired.files.len() >= MAX_RETIRED.0 || retired.bytes >= MAX_RETIRED.1;
            drop(retired);
            return if is_due { self.sync(None) } else { Ok(()) };
        }
        self.remove(id)
    }

    /// Copies the first `kept` bytes of `source` into the new file `copy`, leaving holes as holes,
    /// and gives the copy the times in `like`.
    pub(crate) fn fill(
        &self,
        copy: &File,
        source: Option<&File>,
        kept: u64,
        like: &Attributes,
    ) -> Result<()> {
        if let Some(source) = source {
            let len = source.seek_to(0, Whence::End)?.min(kept);
            let (mut buffer, mut offset) = (vec![0; len.min(COPIED_AT_ONCE) as usize], 0);
            while offset < len {
                stall(Stall::OverlayStep);
                offset = match source.seek_to(offset as i64, Whence::Data) {
                    Err(error) if error == Errno::ENXIO => break,
                    data => data?.min(len),
                };
                let end =
                    source.seek_to(offset as i64, Whence::Hole).unwrap_or(len).clamp(offset, len);
                let count = source
                    .read_at(&mut buffer[..(end - offset).min(COPIED_AT_ONCE) as usize], offset)?;
                if count == 0 {
                    break;
                }
                offset += self.write(copy, &buffer[..count], offset)? as u64;
            }
            copy.set_len(len)?;
        }
        self.files().set_times(copy, SetTime::To(like.accessed), SetTime::To(like.modified))?;
        // Without this sync, a power cut could leave the journal pointing to a partial copy.
        source.map_or(Ok(()), |_| copy.sync_data())
    }
}
