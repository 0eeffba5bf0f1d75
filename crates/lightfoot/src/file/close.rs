//! What happens when a file is closed. As on Linux there are two events, `flush` and `release`.
//!
//! - Each time that a process closes a descriptor, the node's [extensions](crate::node::Extension) are
//!   told. A `File` that the embedder holds counts as a descriptor of the process that uses it.
//! - When the last reference is dropped, the extensions are told again, and the back end closes the file.
//!
//! As on Linux, a file that was opened with `O_PATH` causes neither.

use std::ops::Deref;

use super::{FileKind, OpenFile, SharedFile};
use crate::mount::Mount;
use crate::node::Extension;
use crate::types::{Errno, Result};

/// A reference to an open file. If it counts as a descriptor, it also has the id of the owning process.
pub(crate) struct FileRef {
    /// `None` only after [`FileRef::close`] has taken it.
    file: Option<SharedFile>,
    process: Option<u32>,
}

impl FileRef {
    /// A reference whose drop counts as `process` closing a descriptor.
    #[inline(always)]
    pub(crate) fn descriptor(file: SharedFile, process: u32) -> FileRef {
        FileRef { file: Some(file), process: Some(process) }
    }

    /// A reference whose drop closes no descriptor, like the one that a system call takes with `fget`.
    #[inline(always)]
    pub(crate) fn temporary(file: SharedFile) -> FileRef {
        FileRef { file: Some(file), process: None }
    }

    /// Drops it with no close, since a descriptor table has taken its place.
    #[inline]
    pub(crate) fn moved_to_table(mut self) {
        self.process = None;
    }

    /// Like dropping it, but returns the back end's error if this was the last reference. EIO after a
    /// forced unmount.
    #[inline(always)]
    pub(crate) fn close(mut self) -> Result<()> {
        FileRef::close_parts(self.file.take().expect("only this takes it"), self.process)
    }

    /// The parts are passed in registers, which a whole `FileRef` would not be.
    fn close_parts(file: SharedFile, process: Option<u32>) -> Result<()> {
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
        if let (Some(file), Some(process)) = (&self.file, self.process) {
            file.descriptor_closed(process);
        }
    }
}

impl OpenFile {
    /// The hook that every close of a descriptor runs. The caller holds no lock.
    #[inline(always)]
    pub(crate) fn descriptor_closed(&self, process: u32) {
        if self.place.node().has_extensions() {
            self.tell_extensions(&|extension, file| extension.descriptor_closed(file, process));
        }
    }

    #[cold]
    fn tell_extensions(&self, tell: &dyn Fn(&dyn Extension, usize)) {
        if !matches!(self.kind, FileKind::Path) {
            let file = std::ptr::from_ref(self).addr();
            self.place.node().extensions().iter().for_each(|extension| tell(&**extension, file));
        }
    }

    /// The work of the last close. It changes the kind to [`FileKind::Path`], so running it again does nothing.
    #[inline(never)]
    fn release(&mut self) -> Result<()> {
        if self.place.node().has_extensions() {
            self.tell_extensions(&|extension, file| extension.file_released(file));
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
        let op = Mount::begin_close(self.place.mount.held(), &self.opener)?;
        op.driver.close(&op.call, op.read_target(&self.place.entry).arg(), state)
    }
}

impl Drop for OpenFile {
    #[inline]
    fn drop(&mut self) {
        if !self.place.sb().protocol.has_stateless_files() || self.place.node().has_extensions() {
            // As with `std::fs::File`, whoever wants the error closes the file explicitly.
            let _ = self.release();
        }
        if self.is_writer {
            self.place.mount.end_write();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use crate::names::Entry;
    use crate::node::{Extension, Node};
    use crate::{OpenFlags, OpenOptions, Program, Task, Tmpfs};

    /// Each close: its file, and its process unless it was the release.
    #[derive(Default)]
    struct Log(Mutex<Vec<(usize, Option<u32>)>>);

    impl Extension for Log {
        fn descriptor_closed(&self, file: usize, process: u32) {
            self.0.lock().unwrap().push((file, Some(process)));
        }

        fn file_released(&self, file: usize) {
            self.0.lock().unwrap().push((file, None));
        }
    }

    impl Log {
        fn take(&self) -> Vec<Option<u32>> {
            let all = std::mem::take(&mut *self.0.lock().unwrap());
            assert!(all.iter().all(|close| close.0 == all[0].0), "one file has one number");
            all.into_iter().map(|close| close.1).collect()
        }
    }

    fn logged(task: &Task) -> Arc<Log> {
        task.write("/file", "").unwrap();
        let handle = task.handle("/file").unwrap();
        Node::extend(Entry::held_node(handle.place().entry.held()), Log::default())
    }

    #[test]
    fn an_extension_hears_of_each_close_of_a_file_and_then_of_the_release() {
        for task in [Task::new(Tmpfs::new()), Task::new(crate::Overlay::over(Tmpfs::new()))] {
            let log = logged(&task);
            let file = task.open("/file").unwrap();
            drop(file.try_clone());
            assert_eq!(log.take(), [Some(1)]);
            file.close().unwrap();
            assert_eq!(log.take(), [Some(1), None]);
            drop(task.open_with("/file", &OpenOptions::from_flags(OpenFlags::PATH)).unwrap());
            assert_eq!(log.take(), []);
        }
    }

    #[test]
    fn an_extension_hears_of_every_way_to_close_a_descriptor() {
        let task = Task::new(Tmpfs::new());
        let (log, table) = (logged(&task), task.descriptors());
        table.insert(task.open("/file").unwrap(), false).unwrap();
        (1..4).for_each(|number| table.dup3(0, number, number == 3).unwrap());
        drop(table.get(0));
        assert_eq!(log.take(), []);

        assert!(
            table.insert_at(u32::MAX, table.get(0).unwrap().try_clone().unwrap(), false).is_err()
        );
        assert_eq!(log.take(), [Some(1)]);
        drop(task.spawn().start().unwrap());
        assert_eq!(log.take(), [Some(2); 4]);
        table.close(1).unwrap();
        table.insert_at(2, task.open("/").unwrap(), false).unwrap();
        task.exec(Program::new("next"));
        assert_eq!(log.take(), [Some(1); 3]);
        drop(task);
        assert_eq!(log.take(), [Some(1), None]);
    }

    #[test]
    fn an_extension_is_dropped_with_its_node() {
        let task = Task::new(Tmpfs::new());
        let log = logged(&task);
        assert_eq!(Arc::strong_count(&log), 2);
        task.remove_file("/file").unwrap();
        assert_eq!(Arc::strong_count(&log), 1);
    }
}
