//! Makes a script's calls through the library's public API.
//!
//! Every filesystem rule is the library's. Only what Linux checks in the raw arguments of a system
//! call, and the library's types cannot express, is checked here.

use std::path::PathBuf;

use lightfoot::{
    BindOptions, Credentials, Errno, FileType, OpenFlags, OpenOptions, Permissions, Resolve,
    Result, Task, Tmpfs,
};

use super::call::{Call, LinkSource, OpenHow, PathArg};
use super::handles::Handles;
use super::result::Value;
use super::tasks::Tasks;

/// The most that one read may give. A sparse file could otherwise give gigabytes of zeros.
pub const MAX_READ: usize = 16 << 20;

const PERMISSION_BITS: u32 = 0o7777;
const SOCKET_BITS: u32 = 0o140000;

pub struct Runner {
    task: Task,
    handles: Handles,
    tasks: Tasks,
}

impl Runner {
    pub fn new(task: Task) -> Self {
        Self { task, handles: Handles::default(), tasks: Tasks::default() }
    }

    /// The result of a call as a script records it, or why the script cannot go on.
    pub fn run(&mut self, call: &Call) -> anyhow::Result<String> {
        match self.perform(call) {
            Ok(Value::Data(data)) if data.len() > MAX_READ => {
                anyhow::bail!("this reads over {} MiB; use a smaller count", MAX_READ >> 20)
            }
            Ok(value) => Ok(value.to_string()),
            Err(error) => Ok(error.errno().name().to_owned()),
        }
    }

    fn perform(&mut self, call: &Call) -> Result<Value> {
        let Self { task, handles, tasks } = self;
        Ok(match call {
            Call::As { uid, gid, groups } => {
                task.set_credentials(Credentials::new(*uid, *gid).with_groups(groups));
                Value::Nothing
            }
            Call::Umask { mask } => {
                task.set_umask(*mask);
                Value::Nothing
            }
            Call::Chdir { path } => task.set_current_dir(path)?.into(),
            Call::Fchdir { handle } => task.set_current_dir(handles.get(handle)?)?.into(),
            Call::Chroot { path } => task.set_root(path)?.into(),
            Call::Getcwd => Value::Path(task.current_dir()?),

            Call::Mkdir { arg, mode } => {
                handles.at(arg, |at| task.create_dir_with_mode(at, *mode))?.into()
            }
            Call::Mksock { arg, mode } => {
                require(mode & !(SOCKET_BITS | PERMISSION_BITS) == 0)?;
                let mode = mode & PERMISSION_BITS;
                handles.at(arg, |at| task.make_node(at, FileType::Socket, mode, 0))?.into()
            }
            Call::Rmdir { arg } => handles.at(arg, |at| task.remove_dir(at))?.into(),
            Call::Unlink { arg } => handles.at(arg, |at| task.remove_file(at))?.into(),
            Call::Symlink { target, arg } => {
                handles.at(arg, |at| task.symlink(&target[..], at))?.into()
            }
            Call::Link { from, to, source } => self.link(from, to, *source)?.into(),
            Call::Rename { from, to, mode } => handles
                .at_each([from, to], Resolve::empty(), |[a, b]| task.rename_with(a, b, *mode))?
                .into(),
            Call::Readlink { arg } => Value::Path(self.readlink(arg)?),
            Call::Realpath { path } => Value::Path(task.describe(path)?),
            Call::Ls { arg } => {
                let entries = handles.at(arg, |at| task.read_dir(at))?;
                Value::Names(entries.map(|entry| Ok(entry?.name().into())).collect::<Result<_>>()?)
            }

            Call::Stat { arg } => Value::Status(handles.at(arg, |at| task.metadata(at))?),
            Call::Lstat { arg } => Value::Status(handles.at(arg, |at| task.symlink_metadata(at))?),
            Call::Fstat { handle } => Value::Status(handles.get(handle)?.metadata()?),
            Call::Same { first, second } => {
                let first = handles.at(first, |at| task.symlink_metadata(at))?;
                let second = handles.at(second, |at| task.symlink_metadata(at))?;
                Value::Same((first.dev(), first.ino()) == (second.dev(), second.ino()))
            }
            Call::Access { arg, wanted } => handles.at(arg, |at| task.access(at, *wanted))?.into(),
            Call::Chmod { arg, mode } => {
                let permissions = Permissions::from_mode(*mode);
                handles.at(arg, |at| task.set_permissions(at, permissions))?.into()
            }
            Call::Chown { arg, uid, gid } => {
                handles.at(arg, |at| task.chown(at, *uid, *gid))?.into()
            }
            Call::Lchown { arg, uid, gid } => {
                handles.at(arg, |at| task.lchown(at, *uid, *gid))?.into()
            }
            Call::Utimes { arg, time } => {
                handles.at(arg, |at| task.set_times(at, *time, *time))?.into()
            }
            Call::Truncate { path, size } => task.truncate(path, unsigned(*size)?)?.into(),
            Call::Setxattr { path, name, value, mode } => {
                task.set_xattr(path, &name[..], value, *mode)?.into()
            }
            Call::Getxattr { path, name } => Value::Data(task.get_xattr(path, &name[..])?),
            Call::Listxattr { path } => Value::Names(task.list_xattrs(path)?),
            Call::Removexattr { path, name } => task.remove_xattr(path, &name[..])?.into(),

            Call::Open { handle, arg, how } => self.open(handle, arg, how)?.into(),
            Call::Close { handle } => handles.take(handle)?.close()?.into(),
            Call::Dup { new, handle } => {
                handles.put(new, handles.get(handle)?.try_clone()?);
                Value::Nothing
            }
            Call::Read { handle, count } => {
                let (count, file) = (unsigned(*count)?, handles.get(handle)?);
                Value::Data(read_in_pieces(count, |buffer, _| file.read_next(buffer))?)
            }
            Call::Pread { handle, count, offset } => {
                let (count, offset) = (unsigned(*count)?, unsigned(*offset)?);
                let file = handles.get(handle)?;
                // Linux checks that the file may be read, and then that the whole range is valid.
                // An empty read makes the first check.
                file.read_at(&mut [], offset)?;
                require(offset + count <= i64::MAX as u64)?;
                Value::Data(read_in_pieces(count, |into, done| file.read_at(into, offset + done))?)
            }
            // Whether a change clears the set-id bits depends on who makes it, not on the opener.
            Call::Write { handle, data } => {
                Value::Number(handles.get(handle)?.used_by(task).write_next(data)? as u64)
            }
            Call::Pwrite { handle, data, offset } => {
                let offset = unsigned(*offset)?;
                Value::Number(handles.get(handle)?.used_by(task).write_at(data, offset)? as u64)
            }
            Call::Ftruncate { handle, size } => {
                let size = unsigned(*size)?;
                handles.get(handle)?.used_by(task).set_len(size)?.into()
            }
            Call::Seek { handle, offset, whence } => {
                Value::Number(handles.get(handle)?.seek_to(*offset, *whence)?)
            }

            Call::Tmpfs { path } => task.mount(path, Tmpfs::new())?.into(),
            Call::Bind { from, to, recursive } => {
                task.bind_with(from, to, BindOptions::new().recursive(*recursive))?.into()
            }
            Call::Move { from, to } => task.move_mount(from, to)?.into(),
            Call::Remount { path, options } => task.remount(path, *options)?.into(),
            Call::Umount { path, how } => task.unmount_with(path, *how)?.into(),
            Call::PivotRoot { new_root, put_old } => task.pivot_root(new_root, put_old)?.into(),
            Call::Mounts => Value::Mounts(task.mounts()?),
            Call::Unshare { locked: false } => task.unshare_mounts()?.into(),
            Call::Unshare { locked: true } => {
                if !task.credentials().is_privileged() {
                    return Err(Errno::EPERM.into());
                }
                *task = task.spawn().root("/").own_namespace().start()?;
                Value::Nothing
            }
            Call::Task { name } => tasks.switch(task, name)?.into(),
        })
    }

    fn link(&self, from: &PathArg, to: &PathArg, source: LinkSource) -> Result<()> {
        let Self { task, handles, .. } = self;
        if source == LinkSource::HandleIfEmpty && from.path.is_empty() {
            return match from.start.map(|name| handles.get(name)).transpose()? {
                Some(file) => handles.at(to, |to| task.hard_link(file, to)),
                None => handles.at(to, |to| task.hard_link(".", to)),
            };
        }
        handles.at_each([from, to], Resolve::empty(), |[from, to]| {
            task.hard_link(from.follow(source == LinkSource::Followed), to)
        })
    }

    fn readlink(&self, arg: &PathArg) -> Result<PathBuf> {
        let Self { task, handles, .. } = self;
        match arg.start {
            // `readlinkat` is the only call for which an empty path means the handle itself,
            // without `AT_EMPTY_PATH`.
            Some(name) if arg.path.is_empty() => task.read_link(handles.get(name)?),
            _ => handles.at(arg, |at| task.read_link(at)),
        }
    }

    fn open(&mut self, name: &str, arg: &PathArg, how: &OpenHow) -> Result<()> {
        let mut options = OpenOptions::from_flags(how.flags);
        options.mode(how.mode);
        let opened = check_openat2(how).and_then(|()| {
            self.handles.at_each([arg], how.resolve, |[at]| self.task.open_with(at, &options))
        });
        // An older handle of this name is closed only now, because the path may have started from
        // it.
        drop(self.handles.take(name));
        self.handles.put(name, opened?);
        Ok(())
    }
}

/// An open with resolve flags is an `openat2`, which refuses the arguments that `openat` ignores.
fn check_openat2(how: &OpenHow) -> Result<()> {
    if how.resolve.bits() == 0 {
        return Ok(());
    }
    let creates = how.flags.contains(OpenFlags::CREAT) || how.flags.contains(OpenFlags::TMPFILE);
    require(if creates { how.mode <= PERMISSION_BITS } else { how.mode == 0 })?;
    let with_path = OpenFlags::PATH | OpenFlags::DIRECTORY | OpenFlags::NOFOLLOW;
    require(!how.flags.contains(OpenFlags::PATH) || with_path.contains(how.flags))
}

/// Reads up to `count` bytes, or just over `MAX_READ`, in memory that grows with what is read.
fn read_in_pieces(count: u64, read: impl Fn(&mut [u8], u64) -> Result<usize>) -> Result<Vec<u8>> {
    const PIECE: u64 = 64 << 10;
    let mut data = Vec::new();
    loop {
        let done = data.len();
        let wanted = (count - done as u64).min(PIECE) as usize;
        data.resize(done + wanted, 0);
        let got = read(&mut data[done..], done as u64)?;
        data.truncate(done + got);
        if got < wanted || data.len() as u64 == count || data.len() > MAX_READ {
            return Ok(data);
        }
    }
}

/// Linux refuses a negative size or offset before it looks at the path or descriptor.
fn unsigned(number: i64) -> Result<u64> {
    number.try_into().map_err(|_| Errno::EINVAL.into())
}

fn require(valid: bool) -> Result<()> {
    if valid { Ok(()) } else { Err(Errno::EINVAL.into()) }
}
