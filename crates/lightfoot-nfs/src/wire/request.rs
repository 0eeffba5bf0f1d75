//! The calls of NFS version 3 (RFC 1813, section 3.3).

use std::ops::Range;
use std::sync::Arc;

use lightfoot::backend::NewNode;
use lightfoot::{FileType, SetTime, device_parts};

use super::reply::{FILE_TYPES, Handle};
use super::rpc::{Program, Request};
use super::xdr::Encoder;

pub const NFS: Program = Program { name: "NFS", number: 100_003, version: 3 };

/// Attributes to be set.
#[derive(Clone, Copy, Default)]
pub struct Settings {
    pub mode: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub size: Option<u64>,
    pub accessed: SetTime,
    pub modified: SetTime,
}

impl Settings {
    pub fn mode(mode: u32) -> Settings {
        Settings { mode: Some(mode), ..Settings::default() }
    }

    fn encode(&self, to: Encoder) -> Encoder {
        let time = |to: Encoder, time| match time {
            SetTime::Keep => to.u32(0),
            SetTime::Now => to.u32(1),
            // As Linux does with a time that a filesystem cannot hold.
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

/// A name in a directory.
pub type Place<'a> = (&'a Handle, &'a [u8]);

fn on(handle: &Handle) -> Encoder {
    Encoder::new().bytes(handle.as_bytes())
}

fn at((dir, name): Place) -> Encoder {
    on(dir).bytes(name)
}

pub fn get_attributes(node: &Handle) -> Request {
    NFS.request(1, on(node))
}

pub fn set_attributes(node: &Handle, settings: &Settings) -> Request {
    NFS.request(2, settings.encode(on(node)).u32(0))
}

pub fn lookup(place: Place) -> Request {
    NFS.request(3, at(place))
}

/// Asks about every right.
pub fn access(node: &Handle) -> Request {
    NFS.request(4, on(node).u32(0x3f))
}

pub fn read_link(link: &Handle) -> Request {
    NFS.request(5, on(link))
}

pub fn read(file: &Handle, offset: u64, len: usize) -> Request {
    NFS.request(6, on(file).u64(offset).u32(len as u32))
}

pub fn write(
    file: &Handle,
    offset: u64,
    payload: (Arc<Vec<u8>>, Range<usize>),
    is_stable: bool,
) -> Request {
    let (len, stability) = (payload.1.len() as u32, if is_stable { 2 } else { 0 });
    let arguments = on(file).u64(offset).u32(len).u32(stability).u32(len);
    Request { payload: Some(payload), ..NFS.request(7, arguments) }
}

/// Fails if the name exists.
pub fn create_guarded(place: Place, mode: u32) -> Request {
    NFS.request(8, Settings::mode(mode).encode(at(place).u32(1)))
}

/// Fails if the name exists, unless it was made with this `verifier`.
pub fn create_exclusive(place: Place, verifier: u64) -> Request {
    NFS.request(8, at(place).u32(2).u64(verifier))
}

/// MKDIR, SYMLINK or MKNOD.
pub fn make(place: Place, new: &NewNode) -> Request {
    let (to, settings) = (at(place), Settings::mode(new.mode));
    match new.file_type {
        FileType::Directory => NFS.request(9, settings.encode(to)),
        FileType::Symlink => NFS.request(10, settings.encode(to).bytes(new.target)),
        other => {
            let number = FILE_TYPES.iter().position(|&known| known == other).map_or(0, |at| at + 1);
            let (to, (major, minor)) =
                (settings.encode(to.u32(number as u32)), device_parts(new.rdev));
            let is_device = matches!(other, FileType::CharDevice | FileType::BlockDevice);
            NFS.request(11, if is_device { to.u32(major).u32(minor) } else { to })
        }
    }
}

pub fn remove(place: Place, is_dir: bool) -> Request {
    NFS.request(if is_dir { 13 } else { 12 }, at(place))
}

pub fn rename(from: Place, (dir, name): Place) -> Request {
    NFS.request(14, at(from).bytes(dir.as_bytes()).bytes(name))
}

pub fn link(file: &Handle, (dir, name): Place) -> Request {
    NFS.request(15, on(file).bytes(dir.as_bytes()).bytes(name))
}

/// READDIR, or with `plus` READDIRPLUS, for a reply of at most `len` bytes.
pub fn read_dir(dir: &Handle, cookie: u64, verifier: u64, len: usize, plus: bool) -> Request {
    let arguments = on(dir).u64(cookie).u64(verifier).u32(len as u32);
    if plus { NFS.request(17, arguments.u32(len as u32)) } else { NFS.request(16, arguments) }
}

pub fn statistics(node: &Handle) -> Request {
    NFS.request(18, on(node))
}

pub fn limits(root: &Handle) -> Request {
    NFS.request(19, on(root))
}

pub fn path_limits(root: &Handle) -> Request {
    NFS.request(20, on(root))
}

/// Commits the whole file.
pub fn commit(file: &Handle) -> Request {
    NFS.request(21, on(file).u64(0).u32(0))
}
