//! The embedder's own objects: streams that lie in no filesystem, and devices.

use std::any::Any;
use std::sync::Arc;

use super::{File, Task, ToLocation};
use crate::backend::{Device, STANDARD_DEVICES, Stream};
use crate::file::FileKind;
use crate::ops;
use crate::types::{AsBytes, Errno, Error, FileType, OpenFlags, Permissions, Result};

impl Task {
    /// An open file that `stream` serves, such as a socket or terminal, to be put in a
    /// [descriptor table](Task::descriptors). `/proc/PID/fd` prints it as `link_text`; if that ends
    /// in a number in brackets, as `socket:[1234]` does, that is its inode number.
    ///
    /// # Errors
    /// EINVAL for a directory or symlink, or a text that is not 1 to 255 bytes with no NUL.
    pub fn open_stream(
        &self,
        stream: Arc<dyn Stream>,
        file_type: FileType,
        link_text: impl AsBytes,
        flags: OpenFlags,
    ) -> Result<File> {
        let (context, looks) = (self.context().hold(), (file_type, link_text.as_path_bytes()));
        ops::stream::adopt(context.held(), stream, looks, flags).map(File::from_open)
    }

    /// Makes device nodes of this type and [number](crate::device_number) open `device`, for this process
    /// and those that it spawns from now on. Only a mount that [allows
    /// devices](crate::MountOptions::devices) serves them.
    pub fn add_device(&self, file_type: FileType, number: u64, device: impl Device) -> Result<()> {
        if !file_type.is_device() {
            return Err(Error::with_reason(Errno::EINVAL, "that type of file is no device"));
        }
        self.update(|settings| settings.devices.add(file_type, number, Arc::new(device)));
        Ok(())
    }

    /// Fills a directory as a container's `/dev` is: with the ready-made devices `null`, `zero`,
    /// `full`, `random` and `urandom`, and the links `fd`, `stdin`, `stdout` and `stderr` into
    /// `/proc`. The mount has to allow devices for them to open.
    ///
    /// # Errors
    /// EPERM unless the task is privileged. EEXIST if one of the names is taken; those before it stay.
    pub fn create_standard_devices(&self, dir: impl ToLocation) -> Result<()> {
        let dir = self.handle(dir)?;
        for (name, number, _) in STANDARD_DEVICES {
            self.make_node(dir.at(name), FileType::CharDevice, 0, number)?;
            self.set_permissions(dir.at(name), Permissions::from_mode(0o666))?;
        }
        let links = [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")];
        links
            .iter()
            .try_for_each(|(name, end)| self.symlink(format!("/proc/self/fd{end}"), dir.at(name)))
    }
}

impl File {
    /// The [`Stream`] behind the file, if it has one and that is a `T`.
    pub fn stream<T: Stream>(&self) -> Option<&T> {
        let FileKind::Stream(stream) = &self.open.kind else { return None };
        (&*stream.0 as &dyn Any).downcast_ref()
    }
}
