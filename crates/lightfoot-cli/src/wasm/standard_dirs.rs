//! `/tmp` and `/dev`, for a guest whose mounts lack them.
//!
//! In a root that is a tmpfs or an overlay they are part of the namespace. Any other root has to stay as it is, so there
//! they are pre-opened beside it, from a tmpfs apart.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use lightfoot::backend::Call;
use lightfoot::{
    Errno, FileType, MountOptions, OpenFlags, Permissions, Stream, Task, Tmpfs, Unmount,
    device_number,
};
use lightfoot_wasi::Files;

use super::complain;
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
    /// Those that should be mounts of their own. In a writable tmpfs `/tmp` is not, so that files can be renamed out of it.
    pub fn mounted(mounts: &Mounts) -> &'static [&'static str] {
        if mounts.has_lasting_root() || mounts.has_read_only_root() { &[TMP, DEV] } else { &[DEV] }
    }

    pub fn none(task: &Task) -> StandardDirs {
        StandardDirs { tasks: vec![task.clone()], added: Vec::new() }
    }

    pub fn add(task: &Task, mounts: &Mounts) -> Result<StandardDirs> {
        let (mut dirs, table) = (StandardDirs::none(task), task.mounts()?);
        let is_missing = |dir: &str| task.symlink_metadata(dir).is_err();
        let is_scratch = |dir: &str| {
            table.iter().any(|mount| mount.mount_point() == dir)
                && mounts.targets().all(|target| target != dir)
        };
        dirs.added.extend([TMP, DEV].into_iter().filter(|dir| is_missing(dir) || is_scratch(dir)));
        if mounts.has_lasting_root() && dirs.added.iter().any(|dir| is_missing(dir)) {
            let apart = Task::new(
                mounts.extras.max_inodes.into_iter().fold(Tmpfs::new(), Tmpfs::max_inodes),
            );
            apart.create_dir(DEV).and_then(|()| apart.mount(DEV, Tmpfs::new()))?;
            dirs.tasks.push(apart);
        }
        for &dir in &dirs.added {
            fill(task, dirs.holder(), dir).with_context(|| {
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
        let is_added = self.added.iter().any(|dir| path.starts_with(dir));
        if is_added { self.holder() } else { &self.tasks[0] }
    }

    pub fn preopen(&self, files: Files) -> Result<Files> {
        let mut apart = self.added.iter().filter(|_| self.tasks.len() > 1);
        Ok(apart.try_fold(files, |files, &dir| files.preopen(self.holder().handle(dir)?, dir))?)
    }

    /// Takes `/dev` out of the root, and `/tmp` if it is empty, so that an export of `/` has only the guest's work.
    pub fn remove_unused(&self, mounts: &Mounts, exports: &[PathBuf]) {
        let mut wanted = Vec::from_iter(mounts.targets());
        wanted.extend(exports.iter().map(PathBuf::as_path));
        for &dir in self.added.iter().filter(|dir| !wanted.iter().any(|path| path.starts_with(dir)))
        {
            let holder = self.holder();
            if dir == DEV || holder.read_dir(dir).is_ok_and(|mut entries| entries.next().is_none())
            {
                let _ = (holder.unmount_with(dir, Unmount::Lazy), holder.remove_dir(dir));
            } else if mounts.has_lasting_root() {
                // The guest may have meant a `tmp` in the user's own tree.
                complain(
                    "the guest has left files in /tmp, which is in memory; to keep them, use --export or --bare",
                    0,
                );
            }
        }
    }
}

/// `opener` is the task from which the guest's is made.
fn fill(opener: &Task, holder: &Task, dir: &str) -> lightfoot::Result<()> {
    holder.create_dir_all(dir)?;
    if dir == TMP {
        return holder.set_permissions(dir, Permissions::from_mode(0o1777));
    }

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
