//! SQLite's VFS interface, on a [`Task`]. It has rollback journals and no WAL, which needs shared memory.

use std::ffi::CString;
use std::path::Path;

use anyhow::anyhow;
use lightfoot::{Access, Errno, Error, File, OpenFlags, OpenOptions, Task};
use sqlite_plugin::flags::{AccessFlags, CreateMode, LockLevel, OpenKind, OpenMode, OpenOpts};
use sqlite_plugin::vars;
use sqlite_plugin::vfs::{RegisterOpts, Vfs, VfsHandle, VfsResult, register_static};

use crate::locking;

/// Lets connections reach the files of `task`, through the VFS called `name`.
pub fn register(name: &str, task: Task) -> anyhow::Result<()> {
    register_static(CString::new(name)?, TaskVfs(task), RegisterOpts { make_default: false })
        .map(drop)
        .map_err(|code| anyhow!("SQLite refused the VFS {name} with code {code}"))
}

struct TaskVfs(Task);

struct Handle {
    file: File,
    level: LockLevel,
    is_read_only: bool,
}

impl VfsHandle for Handle {
    fn readonly(&self) -> bool {
        self.is_read_only
    }

    fn in_memory(&self) -> bool {
        false
    }
}

/// Gives SQLite's code for an error: `usual`, unless it has a better one.
fn or(usual: i32) -> impl Fn(Error) -> i32 {
    move |error| match error.errno() {
        Errno::EAGAIN => vars::SQLITE_BUSY,
        Errno::ENOSPC | Errno::EDQUOT => vars::SQLITE_FULL,
        _ => usual,
    }
}

impl TaskVfs {
    /// A commit is a journal's removal, so changes to a journal's name have to reach storage too.
    fn sync_parent(&self, path: &str) -> VfsResult<()> {
        let parent = Path::new(".").join(path).with_file_name(".");
        self.0.open(parent).and_then(|dir| dir.sync_all()).map_err(or(vars::SQLITE_IOERR_DIR_FSYNC))
    }
}

impl Vfs for TaskVfs {
    type Handle = Handle;

    fn open(&self, path: Option<&str>, opts: OpenOpts) -> VfsResult<Handle> {
        let flags = match (path, opts.mode()) {
            (None, _) => OpenFlags::RDWR | OpenFlags::TMPFILE,
            (_, OpenMode::ReadOnly) => OpenFlags::RDONLY,
            (_, OpenMode::ReadWrite { create }) => match create {
                CreateMode::None => OpenFlags::RDWR,
                CreateMode::Create => OpenFlags::RDWR | OpenFlags::CREAT,
                CreateMode::MustCreate => OpenFlags::RDWR | OpenFlags::CREAT | OpenFlags::EXCL,
            },
        };
        let file =
            self.0.open_with(path.unwrap_or("."), OpenOptions::from_flags(flags).mode(0o644));
        let file = file.map_err(or(vars::SQLITE_CANTOPEN))?;
        match path {
            Some(path) if opts.delete_on_close() => self.delete(path)?,
            Some(path) if opts.kind() == OpenKind::MainJournal => self.sync_parent(path)?,
            _ => {}
        }
        Ok(Handle { file, level: LockLevel::Unlocked, is_read_only: !flags.writes() })
    }

    fn delete(&self, path: &str) -> VfsResult<()> {
        self.0.remove_file(path).map_err(|error| match error.errno() {
            Errno::ENOENT => vars::SQLITE_IOERR_DELETE_NOENT,
            _ => vars::SQLITE_IOERR_DELETE,
        })?;
        self.sync_parent(path)
    }

    fn access(&self, path: &str, flags: AccessFlags) -> VfsResult<bool> {
        match flags {
            AccessFlags::Exists => self.0.exists(path).map_err(or(vars::SQLITE_IOERR_ACCESS)),
            AccessFlags::Read => Ok(self.0.access(path, Access::READ).is_ok()),
            AccessFlags::ReadWrite => Ok(self.0.access(path, Access::READ | Access::WRITE).is_ok()),
        }
    }

    fn file_size(&self, handle: &mut Handle) -> VfsResult<usize> {
        Ok(handle.file.metadata().map_err(or(vars::SQLITE_IOERR_FSTAT))?.len() as usize)
    }

    fn truncate(&self, handle: &mut Handle, size: usize) -> VfsResult<()> {
        handle.file.set_len(size as u64).map_err(or(vars::SQLITE_IOERR_TRUNCATE))
    }

    fn write(&self, handle: &mut Handle, offset: usize, data: &[u8]) -> VfsResult<usize> {
        // A write to a regular file is short only if there is no room for the rest.
        let count =
            handle.file.write_at(data, offset as u64).map_err(or(vars::SQLITE_IOERR_WRITE))?;
        if count == data.len() { Ok(count) } else { Err(vars::SQLITE_FULL) }
    }

    fn read(&self, handle: &mut Handle, offset: usize, data: &mut [u8]) -> VfsResult<usize> {
        handle.file.read_at(data, offset as u64).map_err(or(vars::SQLITE_IOERR_READ))
    }

    fn lock(&self, handle: &mut Handle, level: LockLevel) -> VfsResult<()> {
        locking::raise(&handle.file, &mut handle.level, level).map_err(or(vars::SQLITE_IOERR_LOCK))
    }

    fn unlock(&self, handle: &mut Handle, level: LockLevel) -> VfsResult<()> {
        locking::lower(&handle.file, &mut handle.level, level)
            .map_err(or(vars::SQLITE_IOERR_UNLOCK))
    }

    fn check_reserved_lock(&self, handle: &mut Handle) -> VfsResult<bool> {
        locking::is_reserved(&handle.file, handle.level)
            .map_err(or(vars::SQLITE_IOERR_CHECKRESERVEDLOCK))
    }

    fn sync(&self, handle: &mut Handle) -> VfsResult<()> {
        handle.file.sync_all().map_err(or(vars::SQLITE_IOERR_FSYNC))
    }

    fn close(&self, handle: Handle) -> VfsResult<()> {
        handle.file.close().map_err(or(vars::SQLITE_IOERR_CLOSE))
    }

    /// The crate's default promises atomic writes, which not every back end has.
    fn device_characteristics(&self, _: &mut Handle) -> VfsResult<i32> {
        Ok(0)
    }
}
