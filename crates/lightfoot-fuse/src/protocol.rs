//! Implements `fuser::Filesystem`: decodes each request, calls the [`Server`], and sends the reply.
//!
//! With `skips_opens`, OPEN, OPENDIR and FLUSH are answered with ENOSYS, which tells the kernel to
//! stop sending them. No other request may get that error.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fuser::{
    BsdFileFlags, FileHandle, FopenFlags, Generation, INodeNo, InitFlags, KernelConfig, LockOwner,
    OpenFlags, Owner, RenameFlags, ReplyAttr, ReplyCreate, ReplyData, ReplyDirectory,
    ReplyDirectoryPlus, ReplyEmpty, ReplyEntry, ReplyLseek, ReplyOpen, ReplyStatfs, ReplyWrite,
    ReplyXattr, Request, TimeOrNow, WriteFlags,
};
use lightfoot::{Allocate, Errno, FileType, Location, RenameMode, Result, Whence, XattrMode};
use parking_lot::RwLock;

use crate::attributes::{blank_attr, device, kind, set_time};
use crate::busy_poll::BusyPoll;
use crate::caller::Caller;
use crate::server::{Access, Entry, Position, Server, SetAttr};

/// The server, or `None` once it has been stopped.
pub(crate) type SharedServer = RwLock<Option<Server>>;

pub(crate) struct Protocol {
    server: Arc<SharedServer>,
    pub(crate) busy_poll: Arc<BusyPoll>,
    skips_opens: bool,
}

/// The capabilities to ask for. File locks are left out, so the kernel implements them itself.
const WANTED: InitFlags = InitFlags::FUSE_PARALLEL_DIROPS
    .union(InitFlags::FUSE_DO_READDIRPLUS)
    .union(InitFlags::FUSE_READDIRPLUS_AUTO)
    .union(InitFlags::FUSE_AUTO_INVAL_DATA)
    .union(InitFlags::FUSE_HANDLE_KILLPRIV_V2)
    .union(InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP);
/// The size of a READDIRPLUS entry (`struct fuse_direntplus`) without its name.
const DIRENTPLUS_SIZE: usize = 152;

/// Sends `$result` through `$reply`, and then waits until this thread should read the next request.
macro_rules! answer {
    ($protocol:ident, $reply:ident, $result:expr, $value:pat => $send:expr) => {{
        match $result {
            Ok($value) => $send,
            Err(errno) => $reply.error(errno),
        }
        $protocol.busy_poll.end_request();
    }};
}

impl Protocol {
    pub(crate) fn new(server: Arc<SharedServer>, skips_opens: bool) -> Protocol {
        Protocol { server, busy_poll: Arc::default(), skips_opens }
    }

    fn serve<T>(&self, request: impl FnOnce(&Server) -> Result<T>) -> Result<T, fuser::Errno> {
        self.busy_poll.begin_request();
        let server = self.server.read();
        let server = server.as_ref().ok_or(fuser::Errno::ENOTCONN)?;
        server.invalidator.serve_on_this_thread();
        // After ENOSYS from one back end, the kernel would stop sending this request for all of
        // them.
        let errno = |errno| if errno == Errno::ENOSYS { Errno::EOPNOTSUPP } else { errno };
        request(server).map_err(|error| fuser::Errno::from_i32(errno(error.errno()).raw()))
    }

    fn reply_empty(&self, reply: ReplyEmpty, request: impl FnOnce(&Server) -> Result<()>) {
        answer!(self, reply, self.serve(request), () => reply.ok());
    }

    fn reply_entry(&self, reply: ReplyEntry, request: impl FnOnce(&Server) -> Result<Entry>) {
        answer!(self, reply, self.serve(request), Entry { attributes, generation, entry_ttl, attr_ttl } => {
            reply.entry_with_ttls(&attr_ttl, &entry_ttl, &attributes, Generation(generation));
        });
    }

    fn make(
        &self,
        reply: ReplyEntry,
        at: (INodeNo, &OsStr),
        owner: Owner,
        make: impl FnOnce(lightfoot::Task, Location) -> Result<()>,
    ) {
        self.reply_entry(reply, |server| {
            server.make(at.0.0, at.1.as_bytes(), |at| make(server.creator_task(owner)?, at))
        });
    }

    fn reply_create(
        &self,
        reply: ReplyCreate,
        request: impl FnOnce(&Server) -> Result<(Entry, (u64, FopenFlags))>,
    ) {
        answer!(self, reply, self.serve(request), (Entry { attributes, generation, entry_ttl, attr_ttl }, (fh, flags)) => {
            reply.created_with_ttls(&attr_ttl, &entry_ttl, &attributes, Generation(generation), FileHandle(fh), flags);
        });
    }

    fn reply_xattr(
        &self,
        reply: ReplyXattr,
        capacity: u32,
        request: impl FnOnce(&Server) -> Result<Vec<u8>>,
    ) {
        answer!(self, reply, self.serve(request), data => match capacity as usize {
            0 => reply.size(data.len() as u32),
            capacity if capacity < data.len() => reply.error(fuser::Errno::ERANGE),
            _ => reply.data(&data),
        });
    }
}

impl fuser::Filesystem for Protocol {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        let (offered, mut wanted) = (config.capabilities(), WANTED);
        self.skips_opens &=
            offered.contains(InitFlags::FUSE_NO_OPEN_SUPPORT | InitFlags::FUSE_NO_OPENDIR_SUPPORT);
        wanted.set(InitFlags::FUSE_ATOMIC_O_TRUNC, !self.skips_opens);
        self.server.write().iter_mut().for_each(|server| server.skips_opens = self.skips_opens);
        // These calls fail only if the kernel lacks the feature, and the server works without it.
        let _ = config.add_capabilities(wanted & offered);
        let _ = (config.set_max_write(1 << 20), config.set_max_background(64));
        Ok(())
    }

    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.reply_entry(reply, |server| server.lookup(parent.0, name.as_bytes()));
    }

    fn forget(&self, _: &Request, id: INodeNo, lookups: u64) {
        self.server.read().as_ref().inspect(|server| server.forget(id.0, lookups));
    }

    fn getattr(&self, _: &Request, id: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        answer!(self, reply, self.serve(|server| server.attributes(id.0)), (attributes, ttl) => reply.attr(&ttl, &attributes));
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
        answer!(self, reply, self.serve(|server| server.set_attributes(id.0, new)), (attributes, ttl) => reply.attr(&ttl, &attributes));
    }

    fn readlink(&self, _: &Request, id: INodeNo, reply: ReplyData) {
        let target = self.serve(|server| server.task.read_link(server.nodes.handle(id.0)?));
        answer!(self, reply, target, target => reply.data(target.as_os_str().as_bytes()));
    }

    fn mknod(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        rdev: u32,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        let file_type = FileType::from_mode(mode).unwrap_or(FileType::File);
        self.make(reply, (parent, name), owner, |task, at| {
            task.make_node(at, file_type, mode & 0o7777, device(rdev))
        });
    }

    fn mkdir(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        self.make(reply, (parent, name), owner, |task, at| task.create_dir_with_mode(at, mode));
    }

    fn symlink(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        target: &Path,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        self.make(reply, (parent, name), owner, |task, at| task.symlink(target, at));
    }

    fn link(&self, _: &Request, id: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.reply_entry(reply, |server| {
            server.make(parent.0, name.as_bytes(), |at| {
                server.task.hard_link(server.nodes.handle(id.0)?, at)
            })
        });
    }

    fn unlink(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.reply_empty(reply, |server| server.remove(parent.0, name.as_bytes(), false));
    }

    fn rmdir(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.reply_empty(reply, |server| server.remove(parent.0, name.as_bytes(), true));
    }

    fn rename(
        &self,
        _: &Request,
        from: INodeNo,
        old: &OsStr,
        to: INodeNo,
        new: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let mode = match flags.bits() {
            0 => RenameMode::Replace,
            libc::RENAME_NOREPLACE => RenameMode::NoReplace,
            libc::RENAME_EXCHANGE => RenameMode::Exchange,
            _ => return reply.error(fuser::Errno::EINVAL),
        };
        self.reply_empty(reply, |server| {
            server.rename((from.0, old.as_bytes()), (to.0, new.as_bytes()), mode)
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
        if self.skips_opens {
            return reply.error(fuser::Errno::ENOSYS);
        }
        let drops_set_id = drops_set_id.then(|| Caller::of(request));
        answer!(self, reply, self.serve(|server| server.open(id.0, flags.0, drops_set_id)), (fh, flags) => reply.opened(FileHandle(fh), flags));
    }

    fn create(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        flags: i32,
        _: bool,
        owner: Owner,
        reply: ReplyCreate,
    ) {
        self.reply_create(reply, |server| {
            server.create(parent.0, Some(name.as_bytes()), flags, mode, owner)
        });
    }

    fn tmpfile(
        &self,
        _: &Request,
        parent: INodeNo,
        mode: u32,
        _: u32,
        flags: i32,
        _: bool,
        owner: Owner,
        reply: ReplyCreate,
    ) {
        self.reply_create(reply, |server| server.create(parent.0, None, flags, mode, owner));
    }

    fn read(
        &self,
        _: &Request,
        id: INodeNo,
        file: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        thread_local!(static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
        BUFFER.with_borrow_mut(|buffer| {
            buffer.resize(buffer.len().max(size as usize), 0);
            let count = self
                .serve(|server| server.read(id.0, file.0, offset, &mut buffer[..size as usize]));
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
        let appends = opened.0 & libc::O_APPEND != 0 && !how.contains(WriteFlags::FUSE_WRITE_CACHE);
        let at =
            if appends { Position::End { kernel_offset: offset } } else { Position::At(offset) };
        answer!(self, reply, self.serve(|server| server.write(id.0, file.0, at, data, drops_set_id)), count => reply.written(count as u32));
    }

    fn flush(&self, _: &Request, id: INodeNo, file: FileHandle, _: LockOwner, reply: ReplyEmpty) {
        if self.skips_opens {
            return reply.error(fuser::Errno::ENOSYS);
        }
        self.reply_empty(reply, |server| server.flush(id.0, file.0));
    }

    fn release(
        &self,
        _: &Request,
        _: INodeNo,
        file: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        self.reply_empty(reply, |server| server.release(file.0));
    }

    fn fsync(
        &self,
        _: &Request,
        id: INodeNo,
        file: FileHandle,
        data_only: bool,
        reply: ReplyEmpty,
    ) {
        self.reply_empty(reply, |server| {
            let open = server.get_file(id.0, file.0, Access::Read)?;
            let file = open.file.read();
            if data_only { file.sync_data() } else { file.sync_all() }
        });
    }

    fn fallocate(
        &self,
        _: &Request,
        id: INodeNo,
        file: FileHandle,
        offset: u64,
        len: u64,
        mode: i32,
        reply: ReplyEmpty,
    ) {
        let mode = match mode {
            0 => Allocate::Extend,
            libc::FALLOC_FL_KEEP_SIZE => Allocate::KeepSize,
            _ if mode == libc::FALLOC_FL_KEEP_SIZE | libc::FALLOC_FL_PUNCH_HOLE => {
                Allocate::PunchHole
            }
            _ => return reply.error(fuser::Errno::EOPNOTSUPP),
        };
        self.reply_empty(reply, |server| {
            server
                .get_file(id.0, file.0, Access::Change)?
                .modify(|file| file.allocate(mode, offset, len))
        });
    }

    fn lseek(
        &self,
        _: &Request,
        id: INodeNo,
        file: FileHandle,
        offset: i64,
        whence: i32,
        reply: ReplyLseek,
    ) {
        // The kernel handles SEEK_SET, SEEK_CUR and SEEK_END itself.
        let whence = if whence == libc::SEEK_HOLE { Whence::Hole } else { Whence::Data };
        let found = self.serve(|server| {
            server.get_file(id.0, file.0, Access::Read)?.file.read().seek_to(offset, whence)
        });
        answer!(self, reply, found, offset => reply.offset(offset as i64));
    }

    fn opendir(&self, _: &Request, id: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        if self.skips_opens {
            return reply.error(fuser::Errno::ENOSYS);
        }
        answer!(self, reply, self.serve(|server| server.open_dir(id.0)), (fh, flags) => reply.opened(FileHandle(fh), flags));
    }

    fn readdir(
        &self,
        _: &Request,
        id: INodeNo,
        dir: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        let listed = self.serve(|server| {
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
        _: &Request,
        id: INodeNo,
        dir: FileHandle,
        offset: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        let mut has_entries = false;
        let listed = self.serve(|server| {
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
                let Entry { attributes, generation, entry_ttl, attr_ttl } = match found {
                    Some(gone) if gone.attributes.ino.0 == 0 => return true,
                    Some(entry) => entry,
                    None => Entry {
                        attributes: bare,
                        generation: 0,
                        entry_ttl: Duration::ZERO,
                        attr_ttl: Duration::ZERO,
                    },
                };
                let (name, fh) = (
                    OsStr::from_bytes(listed.name),
                    if attributes.ino.0 == 0 { INodeNo(listed.id) } else { attributes.ino },
                );
                has_entries = true;
                !reply.add_with_ttls(
                    fh,
                    listed.next,
                    name,
                    &attr_ttl,
                    &entry_ttl,
                    &attributes,
                    Generation(generation),
                )
            })
        });
        // The entries so far have been counted as lookups, so they must reach the kernel. The next
        // request meets the error again.
        answer!(self, reply, listed.or_else(|errno| if has_entries { Ok(()) } else { Err(errno) }), () => reply.ok());
    }

    fn releasedir(
        &self,
        _: &Request,
        _: INodeNo,
        dir: FileHandle,
        _: OpenFlags,
        reply: ReplyEmpty,
    ) {
        self.reply_empty(reply, |server| {
            server.dirs.take(dir.0);
            Ok(())
        });
    }

    fn fsyncdir(&self, _: &Request, id: INodeNo, dir: FileHandle, _: bool, reply: ReplyEmpty) {
        self.reply_empty(reply, |server| server.get_dir(id.0, dir.0, 1)?.dir.sync_all());
    }

    fn statfs(&self, _: &Request, id: INodeNo, reply: ReplyStatfs) {
        answer!(self, reply, self.serve(|server| server.task.statfs(server.nodes.handle(id.0)?)), space => {
            let (block, name_max) = (space.block_size as u32, space.name_max as u32);
            reply.statfs(space.blocks, space.free_blocks, space.available_blocks, space.inodes, space.free_inodes, block, name_max, block);
        });
    }

    fn setxattr(
        &self,
        _: &Request,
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
        self.reply_empty(reply, |server| {
            server.task.set_xattr(server.nodes.handle(id.0)?, name, value, mode)
        });
    }

    fn getxattr(&self, _: &Request, id: INodeNo, name: &OsStr, capacity: u32, reply: ReplyXattr) {
        self.reply_xattr(reply, capacity, |server| {
            server.task.get_xattr(server.nodes.handle(id.0)?, name)
        });
    }

    fn listxattr(&self, request: &Request, id: INodeNo, capacity: u32, reply: ReplyXattr) {
        self.reply_xattr(reply, capacity, |server| {
            let names = server.task.list_xattrs(server.nodes.handle(id.0)?)?.into_iter();
            let shown =
                names.filter(|name| request.uid() == Some(0) || !name.starts_with(b"trusted."));
            Ok(shown.flat_map(|name| name.into_iter().chain([0])).collect())
        });
    }

    fn removexattr(&self, _: &Request, id: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.reply_empty(reply, |server| {
            server.task.remove_xattr(server.nodes.handle(id.0)?, name)
        });
    }
}
