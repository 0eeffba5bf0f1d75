//! The calls of NFS version 3 (RFC 1813, section 3.3).

use std::ops::Range;
use std::sync::Arc;

use lightfoot::backend::NewNode;
use lightfoot::{FileType, SetTime, device_parts};

use super::reply::{FILE_TYPES, FileHandle};
use super::rpc::{Program, Request};
use super::xdr::Encoder;

pub const NFS: Program = Program { name: "NFS", number: 100_003, version: 3 };

/// `sattr3`: the attributes to set.
#[derive(Clone, Copy, Default)]
pub struct SetAttr {
    pub mode: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub size: Option<u64>,
    pub accessed: SetTime,
    pub modified: SetTime,
}

impl SetAttr {
    pub fn mode(mode: u32) -> SetAttr {
        SetAttr { mode: Some(mode), ..SetAttr::default() }
    }

    fn encode(&self, to: Encoder) -> Encoder {
        let time = |to: Encoder, time| match time {
            SetTime::Keep => to.u32(0),
            SetTime::Now => to.u32(1),
            // Clamp a time that NFS cannot represent, as Linux does.
            SetTime::To(time) => {
                let seconds = time.seconds().clamp(0, u32::MAX.into());
                let is_exact = seconds == time.seconds();
                to.u32(2).u32(seconds as u32).u32(if is_exact { time.nanoseconds() } else { 0 })
            }
        };
        let ids = [self.mode, self.uid, self.gid].into_iter();
        let to = ids.fold(to, |to, value| to.optional(value, Encoder::u32));
        [self.accessed, self.modified].into_iter().fold(to.optional(self.size, Encoder::u64), time)
    }
}

/// `diropargs3`: a directory and a name in it.
pub type DirOpArgs<'a> = (&'a FileHandle, &'a [u8]);

fn on(handle: &FileHandle) -> Encoder {
    Encoder::new().bytes(handle.as_bytes())
}

fn at((dir, name): DirOpArgs) -> Encoder {
    on(dir).bytes(name)
}

pub fn get_attributes(node: &FileHandle) -> Request {
    NFS.request(1, on(node))
}

pub fn set_attributes(node: &FileHandle, new_attributes: &SetAttr) -> Request {
    NFS.request(2, new_attributes.encode(on(node)).u32(0))
}

pub fn lookup(args: DirOpArgs) -> Request {
    NFS.request(3, at(args))
}

/// Asks about every right.
pub fn access(node: &FileHandle) -> Request {
    NFS.request(4, on(node).u32(0x3f))
}

pub fn read_link(link: &FileHandle) -> Request {
    NFS.request(5, on(link))
}

pub fn read(file: &FileHandle, offset: u64, len: usize) -> Request {
    NFS.request(6, on(file).u64(offset).u32(len as u32))
}

pub fn write(
    file: &FileHandle,
    offset: u64,
    payload: (Arc<Vec<u8>>, Range<usize>),
    is_stable: bool,
) -> Request {
    let (len, stability) = (payload.1.len() as u32, if is_stable { 2 } else { 0 });
    let arguments = on(file).u64(offset).u32(len).u32(stability).u32(len);
    Request { payload: Some(payload), ..NFS.request(7, arguments) }
}

/// Fails if the name exists.
pub fn create_guarded(args: DirOpArgs, mode: u32) -> Request {
    NFS.request(8, SetAttr::mode(mode).encode(at(args).u32(1)))
}

/// Fails if the name exists, unless it was made with this `verifier`.
pub fn create_exclusive(args: DirOpArgs, verifier: u64) -> Request {
    NFS.request(8, at(args).u32(2).u64(verifier))
}

/// MKDIR, SYMLINK or MKNOD.
pub fn make(args: DirOpArgs, new: &NewNode) -> Request {
    let (to, new_attributes) = (at(args), SetAttr::mode(new.mode));
    match new.file_type {
        FileType::Directory => NFS.request(9, new_attributes.encode(to)),
        FileType::Symlink => NFS.request(10, new_attributes.encode(to).bytes(new.target)),
        other => {
            let number = FILE_TYPES.iter().position(|&known| known == other).map_or(0, |at| at + 1);
            let (to, (major, minor)) =
                (new_attributes.encode(to.u32(number as u32)), device_parts(new.rdev));
            let is_device = matches!(other, FileType::CharDevice | FileType::BlockDevice);
            NFS.request(11, if is_device { to.u32(major).u32(minor) } else { to })
        }
    }
}

pub fn remove(args: DirOpArgs, is_dir: bool) -> Request {
    NFS.request(if is_dir { 13 } else { 12 }, at(args))
}

pub fn rename(from: DirOpArgs, (dir, name): DirOpArgs) -> Request {
    NFS.request(14, at(from).bytes(dir.as_bytes()).bytes(name))
}

pub fn link(file: &FileHandle, (dir, name): DirOpArgs) -> Request {
    NFS.request(15, on(file).bytes(dir.as_bytes()).bytes(name))
}

/// READDIR, or with `plus` READDIRPLUS, for a reply of at most `len` bytes.
pub fn read_dir(dir: &FileHandle, cookie: u64, verifier: u64, len: usize, plus: bool) -> Request {
    let arguments = on(dir).u64(cookie).u64(verifier).u32(len as u32);
    if plus { NFS.request(17, arguments.u32(len as u32)) } else { NFS.request(16, arguments) }
}

pub fn statistics(node: &FileHandle) -> Request {
    NFS.request(18, on(node))
}

pub fn limits(root: &FileHandle) -> Request {
    NFS.request(19, on(root))
}

pub fn path_limits(root: &FileHandle) -> Request {
    NFS.request(20, on(root))
}

/// Commits the whole file.
pub fn commit(file: &FileHandle) -> Request {
    NFS.request(21, on(file).u64(0).u32(0))
}
