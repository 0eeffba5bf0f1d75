//! Makes a script's calls through the library's public API.
//!
//! Every filesystem rule is the library's. Only what Linux checks in the raw arguments of a system
//! call, and the library's types cannot express, is checked here and in the modules that this calls.

use std::path::PathBuf;

use lightfoot::{
    BindOptions, Credentials, Errno, File, FileType, MountOptions, OpenFlags, OpenOptions,
    Permissions, Resolve, Result, Task, Tmpfs, WatchId,
};

use super::blocking::{Outcome, Step};
use super::call::{Call, LinkSource, OpenHow, PathArg};
use super::handles::Handles;
use super::raw::{require, unsigned};
use super::result::Value;
use super::tasks::Tasks;
use super::transfer::{self, MAX_READ};
use super::{acl, control, flags, locks, poll, watches};

const PERMISSION_BITS: u32 = 0o7777;
const SOCKET_BITS: u32 = 0o140000;
const FIFO_BITS: u32 = 0o010000;

pub struct Runner {
    tasks: Tasks,
    /// Some mount that allows FIFOs may hold one, so an open may block.
    has_fifos: bool,
}

impl Runner {
    pub fn new(task: Task) -> Result<Self> {
        let mounts = task.mounts()?;
        for mount in mounts.iter().filter(|mount| mount.kind() == "tmpfs") {
            task.remount(mount.mount_point(), mount.options().fifos(true))?;
        }
        Ok(Self { tasks: Tasks::new(task), has_fifos: false })
    }

    /// The result of a call as a script records it, or why the script cannot go on.
    pub fn run(&mut self, call: &Call) -> anyhow::Result<String> {
        let result = match *call {
            Call::Turn { turn, task } => self.tasks.take_turn(turn, task)?,
            _ => {
                self.tasks.check_not_blocked()?;
                let step = self.start(call).unwrap_or_else(|e| Step::Done(Outcome::Value(Err(e))));
                self.tasks.finish(step)?
            }
        };
        match result {
            Ok(Value::Data(data)) if data.len() > MAX_READ => {
                anyhow::bail!("this reads over {} MiB; use a smaller count", MAX_READ >> 20)
            }
            Ok(value) => Ok(value.to_string()),
            Err(error) => Ok(error.errno().name().to_owned()),
        }
    }

    fn start(&mut self, call: &Call) -> Result<Step> {
        let (task, handles) = self.tasks.present();
        let value = match call {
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
            Call::Mknod { arg, kind, mode } => {
                let kind_bits = if *kind == FileType::Fifo { FIFO_BITS } else { SOCKET_BITS };
                require(mode & !(kind_bits | PERMISSION_BITS) == 0)?;
                handles.at(arg, |at| task.make_node(at, *kind, mode & PERMISSION_BITS, 0))?;
                self.has_fifos |= *kind == FileType::Fifo;
                Value::Nothing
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
            Call::Utimes { arg, accessed, modified } => {
                handles.at(arg, |at| task.set_times(at, *accessed, *modified))?.into()
            }
            Call::Truncate { path, size } => task.truncate(path, unsigned(*size)?)?.into(),
            Call::Setxattr { path, name, value, mode } => {
                task.set_xattr(path, &name[..], value, *mode)?.into()
            }
            Call::Getxattr { path, name } => Value::Data(task.get_xattr(path, &name[..])?),
            Call::Listxattr { path } => Value::Names(task.list_xattrs(path)?),
            Call::Removexattr { path, name } => task.remove_xattr(path, &name[..])?.into(),
            Call::Getacl { path, kind } => {
                let value = task.get_xattr(path, kind.xattr_name())?;
                acl::decode(&value).map_or(Value::Data(value), Value::Text)
            }
            Call::Chattr { arg, flags } => {
                match handles.at(arg, |at| task.set_file_flags(at, *flags)) {
                    // The library has the ioctl's error, which `file_setattr` translates.
                    Err(error) if error == Errno::ENOTTY => return Err(Errno::EOPNOTSUPP.into()),
                    done => done?.into(),
                }
            }
            Call::Lsattr { arg } => {
                let metadata = handles.at(arg, |at| task.metadata(at))?;
                Value::Text(flags::describe(flags::FILE, metadata.flags().bits()))
            }
            Call::Statfs { path } => Value::Text(format!("type={:#x}", task.statfs(path)?.magic)),

            Call::Open { handle, arg, how } => return Ok(self.open(handle, arg, how)),
            Call::Close { handle } => self.tasks.close(handle)?.into(),
            Call::Dup { new, handle } => {
                self.tasks.bind(new, handles.get(handle)?.try_clone()?);
                Value::Nothing
            }
            Call::Transfer { handle, transfer } => {
                return transfer::start(transfer, handle, handles, task);
            }
            Call::Locking { handle, locking } => {
                return locks::start(*locking, handle, &self.tasks);
            }
            Call::Control { handle, control } => control::perform(control, handle, handles, task)?,
            Call::CopyRange { from, to, count } => {
                let lend = |&(handle, offset): &(&str, _)| {
                    handles.lend(handle, task).map(|file| (file, offset))
                };
                transfer::copy_range(lend(from)?, lend(to)?, *count)?
            }
            Call::Pipe { reader, writer, flags } => {
                let (read_end, write_end) = task.pipe(*flags)?;
                self.tasks.bind(reader, read_end);
                self.tasks.bind(writer, write_end);
                Value::Nothing
            }
            Call::Poll { requests, waits } => {
                return Ok(poll::start(requests, *waits, handles, task));
            }

            Call::Inotify { handle, flags } => {
                self.tasks.bind(handle, task.watcher(*flags)?.file().try_clone()?);
                Value::Nothing
            }
            Call::Watch { handle, path, mask } => watches::add(handle, path, *mask, handles, task)?,
            Call::Unwatch { handle, id } => {
                watches::watcher(handles.get(handle)?)?.unwatch(WatchId(id.cast_signed()))?.into()
            }
            Call::Events { handle, sorted } => {
                return watches::read(handles.lend(handle, task)?, *sorted);
            }

            Call::Tmpfs { path } => {
                task.mount_with(path, Tmpfs::new(), MountOptions::new().fifos(true))?.into()
            }
            Call::Bind { from, to, recursive } => {
                task.bind_with(from, to, BindOptions::new().recursive(*recursive))?.into()
            }
            Call::Move { from, to } => task.move_mount(from, to)?.into(),
            Call::Remount { path, options } => {
                // Linux has no such option, so a script cannot be changing it.
                let fifos = task.mount_options(path).is_ok_and(MountOptions::allows_fifos);
                task.remount(path, options.fifos(fifos))?.into()
            }
            Call::Umount { path, how } => task.unmount_with(path, *how)?.into(),
            Call::PivotRoot { new_root, put_old } => task.pivot_root(new_root, put_old)?.into(),
            Call::Mounts => Value::Mounts(task.mounts()?),
            Call::Unshare { locked: false } => task.unshare_mounts()?.into(),
            Call::Unshare { locked: true } => {
                if !task.credentials().is_privileged() {
                    return Err(Errno::EPERM.into());
                }
                self.tasks.replace_present(task.spawn().root("/").own_namespace().start()?);
                Value::Nothing
            }
            Call::Turn { .. } => unreachable!("`run` takes turns itself"),
        };
        Ok(value.into())
    }

    fn link(&self, from: &PathArg, to: &PathArg, source: LinkSource) -> Result<()> {
        let (task, handles) = self.tasks.present();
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
        let (task, handles) = self.tasks.present();
        match arg.start {
            // `readlinkat` is the only call for which an empty path means the handle itself,
            // without `AT_EMPTY_PATH`.
            Some(name) if arg.path.is_empty() => task.read_link(handles.get(name)?),
            _ => handles.at(arg, |at| task.read_link(at)),
        }
    }

    fn open(&self, name: &str, arg: &PathArg, how: &OpenHow) -> Step {
        let (task, handles) = self.tasks.present();
        let (handle, how) = (name.to_owned(), *how);
        let is_fifo = || {
            let found = handles.at_each([arg], how.resolve, |[at]| task.metadata(at));
            found.is_ok_and(|metadata| metadata.file_type() == FileType::Fifo)
        };
        if !(self.has_fifos && is_fifo()) {
            return Step::Done(Outcome::Opened { handle, file: open(task, handles, arg, &how) });
        }
        let (task, start, path) = (task.clone(), arg.start.map(str::to_owned), arg.path.clone());
        let mut own_handles = Handles::default();
        if let Some(start) = &start {
            own_handles.replace(start, handles.lend(start, &task).ok());
        }
        Step::MayBlock(Box::new(move || {
            let arg = PathArg { start: start.as_deref(), path };
            Outcome::Opened { handle, file: open(&task, &own_handles, &arg, &how) }
        }))
    }
}

fn open(task: &Task, handles: &Handles, arg: &PathArg, how: &OpenHow) -> Result<File> {
    check_openat2(how)?;
    let mut options = OpenOptions::from_flags(how.flags);
    options.mode(how.mode);
    handles.at_each([arg], how.resolve, |[at]| task.open_with(at, &options))
}

/// An open with resolve flags is an `openat2`, which refuses the arguments that `openat` ignores.
fn check_openat2(how: &OpenHow) -> Result<()> {
    if how.resolve.bits() == 0 {
        return Ok(());
    }
    let creates = how.flags.contains(OpenFlags::CREAT) || how.flags.contains(OpenFlags::TMPFILE);
    require(if creates { how.mode <= PERMISSION_BITS } else { how.mode == 0 })?;
    let with_path =
        OpenFlags::PATH | OpenFlags::DIRECTORY | OpenFlags::NOFOLLOW | OpenFlags::CLOEXEC;
    require(!how.flags.contains(OpenFlags::PATH) || with_path.contains(how.flags))
}
