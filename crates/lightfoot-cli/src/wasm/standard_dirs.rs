//! `/tmp` and `/dev`, for a guest whose mounts lack them.
//!
//! In a root that is a tmpfs they are made. Any other root is the user's own tree, which stays as it is: there they are
//! pre-opened beside it, from a tmpfs apart.

use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use lightfoot::backend::Call;
use lightfoot::{
    Errno, FileType, MountOptions, OpenFlags, Permissions, Stream, Task, Tmpfs, Unmount,
    device_number,
};
use lightfoot_wasi::Files;

use crate::mount::Mounts;

const TMP: &str = "/tmp";
const DEV: &str = "/dev";
/// A major number that Linux leaves for local use.
const STDIO_MAJOR: u32 = 240;

pub struct StandardDirs {
    /// The task of the mounts, and then that of the tmpfs apart, if there is one.
    tasks: Vec<Task>,
    /// Those that were missing. They are in the last of `tasks`.
    added: Vec<&'static str>,
}

impl StandardDirs {
    pub fn none(task: &Task) -> StandardDirs {
        StandardDirs { tasks: vec![task.clone()], added: Vec::new() }
    }

    pub fn add(task: &Task, mounts: &Mounts) -> Result<StandardDirs> {
        let mut dirs = StandardDirs::none(task);
        dirs.added.extend([TMP, DEV].into_iter().filter(|dir| task.symlink_metadata(dir).is_err()));
        let is_scratch = task.mounts()?.iter().any(|mount| {
            mount.mount_point() == Path::new("/")
                && mount.kind() == "tmpfs"
                && !mount.options().is_read_only()
        });
        if !is_scratch {
            let tmpfs = mounts.root_size().into_iter().fold(Tmpfs::new(), Tmpfs::max_bytes);
            dirs.tasks
                .push(Task::new(mounts.max_inodes.into_iter().fold(tmpfs, Tmpfs::max_inodes)));
        }
        for &dir in &dirs.added {
            make(task, dirs.holder(), dir).with_context(|| {
                format!("cannot make {dir}; raise the root's limits, or use --bare")
            })?;
        }
        Ok(dirs)
    }

    fn holder(&self) -> &Task {
        &self.tasks[self.tasks.len() - 1]
    }

    pub fn tasks(&self) -> &[Task] {
        &self.tasks
    }

    /// The task in which the guest's `path` is found.
    pub fn task_for(&self, path: &Path) -> &Task {
        let is_added = self.added.iter().any(|dir| Path::new("/").join(path).starts_with(dir));
        if is_added { self.holder() } else { &self.tasks[0] }
    }

    pub fn preopen(&self, files: Files) -> Result<Files> {
        let mut apart = self.added.iter().filter(|_| self.tasks.len() > 1);
        Ok(apart.try_fold(files, |files, &dir| files.preopen(self.holder().handle(dir)?, dir))?)
    }

    /// Takes `/dev` out of the root, and `/tmp` if it is empty, so that an export of `/` has only the guest's work.
    pub fn remove_unused(&self, exports: &[&Path]) {
        let is_named =
            |dir: &str| exports.iter().any(|path| Path::new("/").join(path).starts_with(dir));
        for dir in self.added.iter().filter(|dir| !is_named(dir)) {
            let _ = self.holder().unmount_with(dir, Unmount::Lazy);
            let _ = self.holder().remove_dir(dir);
        }
    }
}

/// `opener` is the task from which the guest's is made.
fn make(opener: &Task, holder: &Task, dir: &str) -> lightfoot::Result<()> {
    holder.create_dir(dir)?;
    if dir == TMP {
        return holder.set_permissions(dir, Permissions::from_mode(0o1777));
    }
    holder.mount(dir, Tmpfs::new())?;
    holder.create_standard_devices(dir)?;
    // The usual links lead into `/proc`, which knows nothing of a guest's descriptors.
    let dir = holder.handle(dir)?;
    holder.remove_file(dir.at("fd"))?;
    for (minor, name) in (0..).zip(["stdin", "stdout", "stderr"]) {
        let number = device_number(STDIO_MAJOR, minor);
        let open = move |_: &Call, _: OpenFlags| Ok(Arc::new(Stdio(minor)) as Arc<dyn Stream>);
        opener.add_device(FileType::CharDevice, number, open)?;
        holder.remove_file(dir.at(name))?;
        holder.make_node(dir.at(name), FileType::CharDevice, 0o666, number)?;
    }
    holder.remount(dir, MountOptions::new().devices(true).read_only(true))
}

/// One of the command's own standard streams, by its descriptor.
struct Stdio(u32);

impl Stream for Stdio {
    fn read(&self, _: &Call, buffer: &mut [u8], _: Option<u64>) -> lightfoot::Result<usize> {
        if self.0 == 0 { Ok(io::stdin().read(buffer)?) } else { Err(Errno::EBADF.into()) }
    }

    fn write(&self, _: &Call, data: &[u8], _: Option<u64>) -> lightfoot::Result<usize> {
        match self.0 {
            1 => io::stdout().write_all(data).and_then(|()| io::stdout().flush())?,
            2 => io::stderr().write_all(data)?,
            _ => return Err(Errno::EBADF.into()),
        }
        Ok(data.len())
    }
}
