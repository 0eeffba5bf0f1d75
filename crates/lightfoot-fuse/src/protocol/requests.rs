//! Implements `fuser::Filesystem`: decodes each request, and calls the [`Server`].
//!
//! With `skips_opens`, OPEN, OPENDIR and FLUSH are answered with ENOSYS, which tells the kernel to
//! stop sending them. POLL always is. No other request may get that error.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use fuser::{
    BsdFileFlags, CopyFileRangeFlags, FileHandle, INodeNo, InitFlags, IoctlFlags, KernelConfig,
    LockOwner, OpenFlags, Owner, PollEvents, PollFlags, PollNotifier, RenameFlags, ReplyAttr,
    ReplyCreate, ReplyData, ReplyDirectory, ReplyDirectoryPlus, ReplyEmpty, ReplyEntry, ReplyIoctl,
    ReplyLock, ReplyLseek, ReplyOpen, ReplyPoll, ReplyStatfs, ReplyStatx, ReplyWrite, ReplyXattr,
    Request, RequestId, StatxMask, TimeOrNow, WriteFlags,
};
use lightfoot::{Allocate, Errno, FileType, RenameMode, Result, Whence, XattrMode};

use super::{GENERATION, Protocol, answer};
use crate::attributes::{blank_attr, device, kind, set_time};
use crate::caller::Caller;
use crate::server::{
    Access, Conflict, CopySide, Creator, Entry, Lock, Position, Server, SetAttr, Target,
};

/// The capabilities to ask for.
const WANTED: InitFlags = InitFlags::FUSE_PARALLEL_DIROPS
    .union(InitFlags::FUSE_DO_READDIRPLUS)
    .union(InitFlags::FUSE_READDIRPLUS_AUTO)
    .union(InitFlags::FUSE_AUTO_INVAL_DATA)
    .union(InitFlags::FUSE_HANDLE_KILLPRIV_V2)
    .union(InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP)
    .union(InitFlags::FUSE_DONT_MASK)
    .union(InitFlags::FUSE_HAS_IOCTL_DIR);
/// Without these capabilities, the kernel keeps file locks itself.
const LOCKS: InitFlags = InitFlags::FUSE_POSIX_LOCKS.union(InitFlags::FUSE_FLOCK_LOCKS);
/// The size of a READDIRPLUS entry (`struct fuse_direntplus`) without its name.
const DIRENTPLUS_SIZE: usize = 152;

impl fuser::Filesystem for Protocol {
    fn init(&mut self, request: &Request, config: &mut KernelConfig) -> io::Result<()> {
        let (offered, mut wanted) = (config.capabilities(), WANTED);
        self.features.skips_opens &=
            offered.contains(InitFlags::FUSE_NO_OPEN_SUPPORT | InitFlags::FUSE_NO_OPENDIR_SUPPORT);
        wanted.set(InitFlags::FUSE_ATOMIC_O_TRUNC, !self.features.skips_opens);
        self.features.local_locks |= self.features.skips_opens;
        wanted.set(InitFlags::FUSE_POSIX_ACL, !self.features.ignores_acls);
        wanted.set(LOCKS, !self.features.local_locks);
        if let Some(server) = &mut *self.server.write() {
            (server.skips_opens, server.serves_locks) =
                (self.features.skips_opens, !self.features.local_locks);
            if !offered.contains(InitFlags::FUSE_HAS_EXPIRE_ONLY) || self.features.shuns_expiry {
                server.nodes.dentries.get_or_init(Default::default);
            }
        }
        self.arrivals.begin(request.request_id());
        // These calls fail only if the kernel lacks the feature, and the server works without it.
        let _ = config.add_capabilities(wanted & offered);
        let _ = (config.set_max_write(1 << 20), config.set_max_background(64));
        Ok(())
    }

    /// The connection has ended, and the kernel will send no more FLUSH or RELEASE.
    fn destroy(&self) {
        self.server.read().as_ref().inspect(|server| server.end_locks());
    }

    /// `fuser` calls this again if the request's handler had not yet returned, so a wait that has
    /// not begun is not missed.
    fn interrupt(&self, _: &Request, id: RequestId) -> Result<(), fuser::Errno> {
        if self.features.local_locks {
            return Err(fuser::Errno::ENOSYS);
        }
        self.server.read().as_ref().inspect(|server| server.waiters.interrupt(id));
        Ok(())
    }

    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.reply_entry(request, reply, |server| match server.pretence.is_echo(request.pid()) {
            true => server.pretend_lookup(parent.0, name.as_bytes()),
            false => server.lookup(parent.0, name.as_bytes()),
        });
    }

    fn forget(&self, request: &Request, id: INodeNo, lookups: u64) {
        self.arrivals.record(request.request_id());
        self.server.read().as_ref().inspect(|server| server.forget(id.0, lookups));
    }

    fn getattr(&self, request: &Request, id: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        answer!(self, reply, self.serve(request, |server| server.attributes(id.0)), (attributes, ttl) => reply.attr(&ttl, &attributes));
    }

    fn statx(
        &self,
        request: &Request,
        id: INodeNo,
        _: Option<FileHandle>,
        _: u32,
        _: StatxMask,
        reply: ReplyStatx,
    ) {
        answer!(self, reply, self.serve(request, |server| server.statx(id.0)), (statx, ttl) => reply.statx(&ttl, &statx));
    }

    fn setattr(
        &self,
        request: &Request,
        id: INodeNo,
        mode: Option<u32>,
        uid: Option<u32>,
        gid: Option<u32>,
        size: Option<u64>,
        accessed: Option<TimeOrNow>,
        modified: Option<TimeOrNow>,
        _: Option<SystemTime>,
        file: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        drops_set_id: bool,
        reply: ReplyAttr,
    ) {
        let (times, file) = ((set_time(accessed), set_time(modified)), file.map(|file| file.0));
        let caller = Caller::of(request);
        let new = SetAttr { caller, mode, owner: (uid, gid), size, times, file, drops_set_id };
        let set = self.serve(request, |server| match server.pretence.is_echo(request.pid()) {
            true => server.attributes(id.0),
            false => server.set_attributes(id.0, new),
        });
        answer!(self, reply, set, (attributes, ttl) => reply.attr(&ttl, &attributes));
    }

    fn readlink(&self, request: &Request, id: INodeNo, reply: ReplyData) {
        let target =
            self.serve(request, |server| server.on_node(id.0, |link| server.task.read_link(link)));
        answer!(self, reply, target, target => reply.data(target.as_os_str().as_bytes()));
    }

    fn mknod(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        rdev: u32,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        let file_type = FileType::from_mode(mode).unwrap_or(FileType::File);
        self.make(request, reply, (parent, name), Creator::new(owner, umask), |task, at| {
            task.make_node(at, file_type, mode & 0o7777, device(rdev))
        });
    }

    fn mkdir(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        self.make(request, reply, (parent, name), Creator::new(owner, umask), |task, at| {
            task.create_dir_with_mode(at, mode)
        });
    }

    fn symlink(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        target: &Path,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        self.make(request, reply, (parent, name), Creator::new(owner, 0), |task, at| {
            task.symlink(target, at)
        });
    }

    fn link(
        &self,
        request: &Request,
        id: INodeNo,
        parent: INodeNo,
        name: &OsStr,
        reply: ReplyEntry,
    ) {
        self.reply_entry(request, reply, |server| {
            server.make(parent.0, name.as_bytes(), |at| {
                server.on_node(id.0, |file| server.task.hard_link(file, at))
            })
        });
    }

    fn unlink(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.remove(request, reply, (parent, name), false);
    }

    fn rmdir(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.remove(request, reply, (parent, name), true);
    }

    fn rename(
        &self,
        request: &Request,
        from: INodeNo,
        old: &OsStr,
        to: INodeNo,
        new: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let mode = match flags.bits() {
            0 => Ok(RenameMode::Replace),
            libc::RENAME_NOREPLACE => Ok(RenameMode::NoReplace),
            libc::RENAME_EXCHANGE => Ok(RenameMode::Exchange),
            _ => Err(Errno::EINVAL),
        };
        self.reply_empty(request, reply, |server| {
            server.rename((from.0, old.as_bytes()), (to.0, new.as_bytes()), mode?)
        });
    }

    fn open(
        &self,
        request: &Request,
        id: INodeNo,
        flags: OpenFlags,
        drops_set_id: bool,
        reply: ReplyOpen,
    ) {
        if self.features.skips_opens {
            return reply.error(fuser::Errno::ENOSYS);
        }
        answer!(self, reply, self.serve(request, |server| server.open(id.0, flags.0, Caller::of(request), drops_set_id)), (fh, flags) => reply.opened(FileHandle(fh), flags));
    }

    fn create(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        flags: i32,
        _: bool,
        owner: Owner,
        reply: ReplyCreate,
    ) {
        self.reply_create(request, reply, |server| {
            server.create(parent.0, Some(name.as_bytes()), flags, mode, Creator::new(owner, umask))
        });
    }

    fn tmpfile(
        &self,
        request: &Request,
        parent: INodeNo,
        mode: u32,
        umask: u32,
        flags: i32,
        _: bool,
        owner: Owner,
        reply: ReplyCreate,
    ) {
        self.reply_create(request, reply, |server| {
            server.create(parent.0, None, flags, mode, Creator::new(owner, umask))
        });
    }

    fn read(
        &self,
        request: &Request,
        id: INodeNo,
        file: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        owner: Option<LockOwner>,
        reply: ReplyData,
    ) {
        thread_local!(static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
        BUFFER.with_borrow_mut(|buffer| {
            buffer.resize(buffer.len().max(size as usize), 0);
            let count = self.serve(request, |server| {
                // The page cache reads for no program in particular.
                server.read(id.0, file.0, offset, &mut buffer[..size as usize], owner.is_some())
            });
            answer!(self, reply, count, count => reply.data(&buffer[..count]));
        });
    }

    fn write(
        &self,
        request: &Request,
        id: INodeNo,
        file: FileHandle,
        offset: u64,
        data: &[u8],
        how: WriteFlags,
        opened: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let drops_set_id =
            how.contains(WriteFlags::FUSE_WRITE_KILL_SUIDGID).then(|| Caller::of(request));
        let at = match opened.0 & libc::O_APPEND {
            _ if how.contains(WriteFlags::FUSE_WRITE_CACHE) => Position::Page(offset),
            0 => Position::At(offset),
            _ => Position::End { kernel_offset: offset },
        };
        answer!(self, reply, self.serve(request, |server| server.write(id.0, file.0, at, data, drops_set_id)), count => reply.written(count as u32));
    }

    fn flush(
        &self,
        request: &Request,
        id: INodeNo,
        file: FileHandle,
        owner: LockOwner,
        reply: ReplyEmpty,
    ) {
        if self.features.skips_opens {
            return reply.error(fuser::Errno::ENOSYS);
        }
        self.reply_empty(request, reply, |server| server.flush(id.0, file.0, owner.0));
    }

    fn release(
        &self,
        request: &Request,
        _: INodeNo,
        file: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        // This comes before the request is recorded as having arrived: see `wait_for_releases`.
        self.server.read().as_ref().inspect(|server| server.release_if_locked(file.0));
        self.reply_empty(request, reply, |server| server.release(file.0));
    }

    fn getlk(
        &self,
        request: &Request,
        _: INodeNo,
        file: FileHandle,
        owner: LockOwner,
        start: u64,
        end: u64,
        lock_type: i32,
        _: u32,
        reply: ReplyLock,
    ) {
        let found = self.serve(request, |server| {
            self.wait_for_releases(request, server, file);
            server.test_lock(file.0, owner.0, lock_type, start..=end)
        });
        answer!(self, reply, found, Conflict { lock_type, bytes, pid } => reply.locked(*bytes.start(), *bytes.end(), lock_type, pid));
    }

    fn setlk(
        &self,
        request: &Request,
        _: INodeNo,
        file: FileHandle,
        owner: LockOwner,
        start: u64,
        end: u64,
        lock_type: i32,
        pid: u32,
        may_wait: bool,
        reply: ReplyEmpty,
    ) {
        let target = Target::Range { owner: owner.0, pid, bytes: start..=end };
        self.reply_lock(request, reply, file, Lock { lock_type, target }, may_wait);
    }

    fn flock(
        &self,
        request: &Request,
        _: INodeNo,
        file: FileHandle,
        _: LockOwner,
        lock_type: i32,
        _: u32,
        may_wait: bool,
        reply: ReplyEmpty,
    ) {
        self.reply_lock(request, reply, file, Lock { lock_type, target: Target::Flock }, may_wait);
    }

    fn ioctl(
        &self,
        request: &Request,
        id: INodeNo,
        _: FileHandle,
        _: IoctlFlags,
        command: u32,
        argument: &[u8],
        out_size: u32,
        reply: ReplyIoctl,
    ) {
        let out = self.serve(request, |server| {
            server.ioctl(id.0, command, argument, out_size as usize, Caller::of(request))
        });
        answer!(self, reply, out, out => reply.ioctl(0, &out));
    }

    fn poll(
        &self,
        request: &Request,
        _: INodeNo,
        _: FileHandle,
        _: PollNotifier,
        _: PollEvents,
        _: PollFlags,
        reply: ReplyPoll,
    ) {
        self.arrivals.record(request.request_id());
        reply.error(fuser::Errno::ENOSYS);
    }

    fn copy_file_range(
        &self,
        request: &Request,
        from_id: INodeNo,
        from: FileHandle,
        from_offset: u64,
        to_id: INodeNo,
        to: FileHandle,
        to_offset: u64,
        len: u64,
        _: CopyFileRangeFlags,
        reply: ReplyWrite,
    ) {
        let from = CopySide { id: from_id.0, fh: from.0, offset: from_offset };
        let to = CopySide { id: to_id.0, fh: to.0, offset: to_offset };
        answer!(self, reply, self.serve(request, |server| server.copy_range(from, to, len)), count => reply.written(count as u32));
    }

    fn syncfs(&self, request: &Request, _: INodeNo, reply: ReplyEmpty) {
        self.reply_empty(request, reply, Server::sync_filesystems);
    }

    fn fsync(
        &self,
        request: &Request,
        id: INodeNo,
        file: FileHandle,
        data_only: bool,
        reply: ReplyEmpty,
    ) {
        self.reply_empty(request, reply, |server| {
            let open = server.get_file(id.0, file.0, Access::Read)?;
            let file = open.file.read();
            if data_only { file.sync_data() } else { file.sync_all() }
        });
    }

    fn fallocate(
        &self,
        request: &Request,
        id: INodeNo,
        file: FileHandle,
        offset: u64,
        len: u64,
        mode: i32,
        reply: ReplyEmpty,
    ) {
        let mode = match mode {
            0 => Ok(Allocate::Extend),
            libc::FALLOC_FL_KEEP_SIZE => Ok(Allocate::KeepSize),
            _ if mode == libc::FALLOC_FL_KEEP_SIZE | libc::FALLOC_FL_PUNCH_HOLE => {
                Ok(Allocate::PunchHole)
            }
            _ => Err(Errno::EOPNOTSUPP),
        };
        self.reply_empty(request, reply, |server| {
            let mode = mode?;
            server
                .get_file(id.0, file.0, Access::Change)?
                .modify(|file| file.allocate(mode, offset, len))
        });
    }

    fn lseek(
        &self,
        request: &Request,
        id: INodeNo,
        file: FileHandle,
        offset: i64,
        whence: i32,
        reply: ReplyLseek,
    ) {
        // The kernel handles SEEK_SET, SEEK_CUR and SEEK_END itself.
        let whence = if whence == libc::SEEK_HOLE { Whence::Hole } else { Whence::Data };
        let found = self.serve(request, |server| {
            server.get_file(id.0, file.0, Access::Read)?.file.read().seek_to(offset, whence)
        });
        answer!(self, reply, found, offset => reply.offset(offset as i64));
    }

    fn opendir(&self, request: &Request, id: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        if self.features.skips_opens {
            return reply.error(fuser::Errno::ENOSYS);
        }
        answer!(self, reply, self.serve(request, |server| server.open_dir(id.0)), (fh, flags) => reply.opened(FileHandle(fh), flags));
    }

    fn readdir(
        &self,
        request: &Request,
        id: INodeNo,
        dir: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        let listed = self.serve(request, |server| {
            server.list(id.0, dir.0, offset, |entry| {
                !reply.add(
                    INodeNo(entry.id),
                    entry.next,
                    kind(entry.file_type),
                    OsStr::from_bytes(entry.name),
                )
            })
        });
        answer!(self, reply, listed, () => reply.ok());
    }

    fn readdirplus(
        &self,
        request: &Request,
        id: INodeNo,
        dir: FileHandle,
        offset: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        let mut has_entries = false;
        let listed = self.serve(request, |server| {
            let parent = server.nodes.handle(id.0)?;
            server.list(id.0, dir.0, offset, |listed| {
                if reply.remaining_capacity()
                    < (DIRENTPLUS_SIZE + listed.name.len()).next_multiple_of(8)
                {
                    return false;
                }
                // The kernel counts a lookup for each entry with a nonzero id, except `.` and `..`.
                let is_dots = matches!(listed.name, b"." | b"..");
                let found =
                    (!is_dots).then(|| server.lookup_in(id.0, &parent, listed.name).ok()).flatten();
                let bare = blank_attr(if is_dots { listed.id } else { 0 }, listed.file_type);
                let Entry { attributes, entry_ttl, attr_ttl } = match found {
                    Some(gone) if gone.attributes.ino.0 == 0 => return true,
                    Some(entry) => entry,
                    None => Entry {
                        attributes: bare,
                        entry_ttl: Duration::ZERO,
                        attr_ttl: Duration::ZERO,
                    },
                };
                let (name, fh) = (
                    OsStr::from_bytes(listed.name),
                    if attributes.ino.0 == 0 { INodeNo(listed.id) } else { attributes.ino },
                );
                has_entries |= !is_dots;
                !reply.add_with_ttls(
                    fh,
                    listed.next,
                    name,
                    &attr_ttl,
                    &entry_ttl,
                    &attributes,
                    GENERATION,
                )
            })
        });
        // The entries so far have been counted as lookups, so they must reach the kernel. The next
        // request meets the error again.
        answer!(self, reply, listed.or_else(|errno| if has_entries { Ok(()) } else { Err(errno) }), () => reply.ok());
    }

    fn releasedir(
        &self,
        request: &Request,
        _: INodeNo,
        dir: FileHandle,
        _: OpenFlags,
        reply: ReplyEmpty,
    ) {
        self.reply_empty(request, reply, |server| {
            server.dirs.take(dir.0);
            Ok(())
        });
    }

    fn fsyncdir(
        &self,
        request: &Request,
        id: INodeNo,
        dir: FileHandle,
        _: bool,
        reply: ReplyEmpty,
    ) {
        self.reply_empty(request, reply, |server| server.get_dir(id.0, dir.0, 1)?.dir.sync_all());
    }

    fn statfs(&self, request: &Request, id: INodeNo, reply: ReplyStatfs) {
        let space = self.serve(request, |server| {
            // This is how the echo thread learns that it is recognised.
            server.pretence.is_echo(request.pid());
            server.task.statfs(server.nodes.handle(id.0)?)
        });
        answer!(self, reply, space, space => {
            let (block, name_max) = (space.block_size as u32, space.name_max as u32);
            reply.statfs(space.blocks, space.free_blocks, space.available_blocks, space.inodes, space.free_inodes, block, name_max, block);
        });
    }

    fn setxattr(
        &self,
        request: &Request,
        id: INodeNo,
        name: &OsStr,
        value: &[u8],
        flags: i32,
        _: u32,
        reply: ReplyEmpty,
    ) {
        let mode = match flags {
            libc::XATTR_CREATE => XattrMode::Create,
            libc::XATTR_REPLACE => XattrMode::Replace,
            _ => XattrMode::Set,
        };
        self.reply_empty(request, reply, |server| {
            server.set_xattr(id.0, name.as_bytes(), value, mode, Caller::of(request))
        });
    }

    fn getxattr(
        &self,
        request: &Request,
        id: INodeNo,
        name: &OsStr,
        capacity: u32,
        reply: ReplyXattr,
    ) {
        self.reply_xattr(request, reply, capacity, |server| {
            server.get_xattr(id.0, name.as_bytes())
        });
    }

    fn listxattr(&self, request: &Request, id: INodeNo, capacity: u32, reply: ReplyXattr) {
        self.reply_xattr(request, reply, capacity, |server| {
            server.list_xattrs(id.0, Caller::of(request))
        });
    }

    fn removexattr(&self, request: &Request, id: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.reply_empty(request, reply, |server| {
            server.on_node(id.0, |file| server.task.remove_xattr(file, name))
        });
    }
}
