//! Decodes the results of NFSv3 procedures (RFC 1813). Each public function starts at the status.

use std::ops::Range;

use lightfoot::backend::Attributes;
use lightfoot::{Access, Errno, FileType, Result, Statistics, Timestamp, device_number};

use super::xdr::Decoder;
use super::{MAX_TRANSFER, malformed, status};

/// In the order of their numbers, from 1.
pub const FILE_TYPES: [FileType; 7] = [
    FileType::File,
    FileType::Directory,
    FileType::BlockDevice,
    FileType::CharDevice,
    FileType::Symlink,
    FileType::Socket,
    FileType::Fifo,
];
const MAX_HANDLE: usize = 64;
const MAX_NAME: usize = 255;
const MAX_TARGET: usize = 4095;
const BLOCK: u64 = 4096;

/// `nfs_fh3`: the server's opaque identifier for a file.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct FileHandle(Box<[u8]>);

impl FileHandle {
    pub fn decode(reply: &mut Decoder) -> Result<FileHandle> {
        match reply.bytes(MAX_HANDLE)? {
            [] => Err(malformed("a file handle is empty")),
            bytes => Ok(FileHandle(bytes.into())),
        }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// `wcc_attr`: the attributes that show whether a file or directory has changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct WccAttr {
    pub size: u64,
    pub modified: Timestamp,
    pub changed: Timestamp,
}

impl WccAttr {
    pub fn of(attributes: &Attributes) -> WccAttr {
        WccAttr {
            size: attributes.size,
            modified: attributes.modified,
            changed: attributes.changed,
        }
    }
}

/// `wcc_data` (weak cache consistency): a file's attributes just before and just after a call
/// changed it. The server may omit either.
#[derive(Clone, Copy, Default)]
pub struct WccData {
    pub before: Option<WccAttr>,
    pub after: Option<Attributes>,
}

fn time(reply: &mut Decoder) -> Result<Timestamp> {
    Ok(Timestamp::new(reply.u32()?.into(), reply.u32()?))
}

/// A file id is unique only within one filesystem, and an export can span several. So each one's ids are XORed with a
/// mask that is spread over 63 bits, and two of them share a number only by a chance that can be ignored.
fn mask_of(fsid: u64) -> u64 {
    let spread = fsid.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (spread ^ spread >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93) >> 1
}

fn attributes(reply: &mut Decoder) -> Result<Attributes> {
    Ok(attributes_and_mask(reply)?.0)
}

fn attributes_and_mask(reply: &mut Decoder) -> Result<(Attributes, u64)> {
    let file_type = FILE_TYPES.get((reply.u32()? as usize).wrapping_sub(1));
    let file_type = *file_type.ok_or_else(|| malformed("a file is of no known type"))?;
    let mut found = Attributes::new(0, file_type, reply.u32()?);
    (found.nlink, found.uid, found.gid) = (reply.u32()?, reply.u32()?, reply.u32()?);
    (found.size, found.blocks) = (reply.u64()?, reply.u64()?.div_ceil(512));
    if found.size > i64::MAX as u64 {
        return Err(malformed("a file is longer than any can be"));
    }
    found.rdev = device_number(reply.u32()?, reply.u32()?);
    let mask = mask_of(reply.u64()?);
    found.ino = reply.u64()? ^ mask;
    (found.accessed, found.modified, found.changed) = (time(reply)?, time(reply)?, time(reply)?);
    Ok((found, mask))
}

fn change(reply: &mut Decoder) -> Result<WccData> {
    let before = reply.optional(|reply| {
        Ok(WccAttr { size: reply.u64()?, modified: time(reply)?, changed: time(reply)? })
    })?;
    Ok(WccData { before, after: reply.optional(attributes)? })
}

fn succeed(reply: &mut Decoder) -> Result<()> {
    status::check(reply.u32()?)
}

/// Most results start with the attributes of what was asked about.
fn succeed_with_attributes(reply: &mut Decoder) -> Result<Option<Attributes>> {
    succeed(reply)?;
    reply.optional(attributes)
}

pub fn get_attributes(reply: &mut Decoder) -> Result<Attributes> {
    succeed(reply)?;
    attributes(reply)
}

/// The result of GETATTR, and the mask that its inode number has been XORed with.
pub fn attributes_with_mask(reply: &mut Decoder) -> Result<(Attributes, u64)> {
    succeed(reply)?;
    attributes_and_mask(reply)
}

/// The result of SETATTR, REMOVE or RMDIR.
pub fn changed(reply: &mut Decoder) -> Result<WccData> {
    succeed(reply)?;
    change(reply)
}

/// The file that LOOKUP found, or that a call created.
pub struct Object {
    pub handle: FileHandle,
    pub attributes: Option<Attributes>,
}

/// What the name leads to, if anything, and the directory's attributes.
pub fn lookup(reply: &mut Decoder) -> Result<(Option<Object>, Option<Attributes>)> {
    let object = match succeed(reply) {
        Ok(()) => Some(Object {
            handle: FileHandle::decode(reply)?,
            attributes: reply.optional(attributes)?,
        }),
        Err(error) if error == Errno::ENOENT => None,
        Err(error) => return Err(error),
    };
    Ok((object, reply.optional(attributes)?))
}

pub fn access(reply: &mut Decoder, is_dir: bool) -> Result<(Access, Option<Attributes>)> {
    let attributes = succeed_with_attributes(reply)?;
    let granted = reply.u32()?;
    // Reading is ACCESS3_READ, and writing both MODIFY and EXTEND. Executing is LOOKUP for a
    // directory and EXECUTE for a file.
    let rights =
        [(1, Access::READ), (0xc, Access::WRITE), (if is_dir { 2 } else { 0x20 }, Access::EXECUTE)];
    let allowed = rights.into_iter().filter(|&(bits, _)| granted & bits == bits);
    Ok((allowed.fold(Access::empty(), |all, (_, right)| all | right), attributes))
}

pub fn read_link(reply: &mut Decoder) -> Result<Vec<u8>> {
    succeed_with_attributes(reply)?;
    Ok(reply.bytes(MAX_TARGET)?.to_vec())
}

/// The position of the data, counted back from the reply's end, and whether the file ends there.
pub fn read(reply: &mut Decoder, requested: usize) -> Result<(Range<usize>, bool)> {
    succeed_with_attributes(reply)?;
    let (count, is_last) = (reply.u32()? as usize, reply.bool()?);
    let left = reply.0.len();
    if reply.bytes(requested)?.len() != count {
        return Err(malformed("a read's count is not that of its data"));
    }
    Ok((left - 4 - count..left - 4, is_last))
}

pub struct Written {
    pub count: usize,
    /// `None` if the data are on storage already.
    pub verifier: Option<u64>,
}

pub fn write(reply: &mut Decoder, sent: usize) -> Result<Written> {
    changed(reply)?;
    let (count, stability, verifier) = (reply.u32()? as usize, reply.u32()?, reply.u64()?);
    if !(1..=sent).contains(&count) || stability > 2 {
        return Err(malformed("a write's count or stability is impossible"));
    }
    Ok(Written { count, verifier: (stability != 2).then_some(verifier) })
}

/// The server's verifier.
pub fn commit(reply: &mut Decoder) -> Result<u64> {
    changed(reply)?;
    reply.u64()
}

/// Of CREATE, MKDIR, SYMLINK or MKNOD: the new node, if the server says, and its directory.
pub fn made(reply: &mut Decoder) -> Result<(Option<Object>, WccData)> {
    succeed(reply)?;
    let (handle, attributes) = (reply.optional(FileHandle::decode)?, reply.optional(attributes)?);
    Ok((handle.map(|handle| Object { handle, attributes }), change(reply)?))
}

/// The changes to the source directory and to the target directory.
pub fn rename(reply: &mut Decoder) -> Result<[WccData; 2]> {
    Ok([changed(reply)?, change(reply)?])
}

/// The change to the directory that has the new name.
pub fn link(reply: &mut Decoder) -> Result<WccData> {
    succeed_with_attributes(reply)?;
    change(reply)
}

/// One reply to READDIR or READDIRPLUS.
pub struct Page {
    pub dir: Option<Attributes>,
    pub verifier: u64,
    pub entries: Vec<Entry>,
    pub is_last: bool,
}

pub struct Entry {
    pub ino: u64,
    pub name: Vec<u8>,
    pub cookie: u64,
    pub attributes: Option<Attributes>,
    pub handle: Option<FileHandle>,
}

pub fn read_dir(reply: &mut Decoder, plus: bool) -> Result<Page> {
    let (dir, verifier) = (succeed_with_attributes(reply)?, reply.u64()?);
    let mut entries = Vec::new();
    while reply.bool()? {
        let (ino, name, cookie) = (reply.u64()?, reply.bytes(MAX_NAME)?.to_vec(), reply.u64()?);
        if name.is_empty() || name.contains(&b'/') || name.contains(&0) {
            return Err(malformed("a listing has an invalid name"));
        }
        let (attributes, handle) = match plus {
            true => (reply.optional(attributes)?, reply.optional(FileHandle::decode)?),
            false => (None, None),
        };
        entries.push(Entry { ino, name, cookie, attributes, handle });
    }
    let is_last = reply.bool()?;
    if entries.is_empty() && !is_last {
        return Err(malformed("a listing neither ends nor goes on"));
    }
    Ok(Page { dir, verifier, entries, is_last })
}

pub fn statistics(reply: &mut Decoder) -> Result<Statistics> {
    succeed_with_attributes(reply)?;
    let mut all = Statistics::default();
    all.block_size = BLOCK;
    for blocks in [&mut all.blocks, &mut all.free_blocks, &mut all.available_blocks] {
        *blocks = reply.u64()? / BLOCK;
    }
    (all.inodes, all.free_inodes) = (reply.u64()?, reply.u64()?);
    Ok(all)
}

/// From FSINFO: the bytes in one READ, WRITE and READDIR, and the largest file size.
#[derive(Clone, Copy)]
pub struct Limits {
    pub read: usize,
    pub write: usize,
    pub listing: usize,
    pub file: u64,
}

pub fn limits(reply: &mut Decoder) -> Result<Limits> {
    succeed_with_attributes(reply)?;
    let mut size = || {
        let (most, preferred, _multiple) = (reply.u32()?, reply.u32()?, reply.u32()?);
        match [most, preferred].into_iter().filter(|&size| size != 0).min() {
            Some(size) => Ok(MAX_TRANSFER.min(size as usize)),
            None => Err(malformed("it offers no transfer size")),
        }
    };
    let (read, write) = (size()?, size()?);
    let listing = (reply.u32()? as usize).clamp(4096, 64 << 10);
    let file = Some(reply.u64()?).filter(|&most| most != 0).unwrap_or(u64::MAX);
    Ok(Limits { read, write, listing, file: file.min(i64::MAX as u64) })
}

/// The longest name, from PATHCONF.
pub fn name_max(reply: &mut Decoder) -> Result<u64> {
    succeed_with_attributes(reply)?;
    let _links = reply.u32()?;
    Ok(u64::from(reply.u32()?).min(MAX_NAME as u64))
}
