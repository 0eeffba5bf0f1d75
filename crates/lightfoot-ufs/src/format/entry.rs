//! Directory entries. A directory is a series of chunks of one sector, and the entries of a chunk
//! fill it exactly.
//!
//! An entry is never moved, so its offset serves as a listing's cookie and as a hash table's value.

use lightfoot::FileType;

use super::{ByteOrder, SECTOR};

pub(crate) const CHUNK: usize = SECTOR as usize;
const HEADER: usize = 8;
/// The size of an entry with a name of up to three bytes.
pub(crate) const SMALLEST: usize = 12;
/// The entry type of a union mount's whiteout, which is not shown as a name.
const WHITEOUT: u8 = 14;

pub(crate) type Chunk = [u8; CHUNK];

#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    /// Within its chunk.
    pub(crate) offset: usize,
    /// `d_reclen`: the entry's size, including the free space that follows it.
    len: usize,
    /// 0 if it is unused.
    pub(crate) ino: u32,
    kind: u8,
    pub(crate) name: &'a [u8],
}

/// What a name leads to.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub(crate) ino: u32,
    pub(crate) file_type: FileType,
}

/// The size of an entry for `name`, with its header and terminating NUL.
pub(crate) fn size_for(name: &[u8]) -> usize {
    (HEADER + name.len() + 1).next_multiple_of(4)
}

impl Entry<'_> {
    pub(crate) fn is_name(&self) -> bool {
        self.ino != 0 && self.kind != WHITEOUT
    }

    pub(crate) fn is_dots(&self) -> bool {
        matches!(self.name, b"." | b"..")
    }

    pub(crate) fn file_type(&self) -> Option<FileType> {
        FileType::from_mode(u32::from(self.kind) << 12)
    }

    fn used(&self) -> usize {
        if self.ino == 0 { 0 } else { size_for(self.name) }
    }

    pub(crate) fn slack(&self) -> usize {
        self.len - self.used()
    }
}

/// `None` if it is malformed.
#[inline]
pub(crate) fn entry_at(order: ByteOrder, chunk: &[u8], offset: usize) -> Option<Entry<'_>> {
    let header = chunk.get(offset..offset + HEADER)?;
    let (ino, len) = (order.u32(header, 0), usize::from(order.u16(header, 4)));
    let rest = chunk.get(offset + HEADER..offset + len).filter(|_| len % 4 == 0)?;
    let name = if ino == 0 { &[] } else { rest.get(..header[7].into())? };
    let entry = Entry { offset, len, ino, kind: header[6], name };
    (entry.used() <= len && (ino == 0 || !name.is_empty())).then_some(entry)
}

/// Iterates over the entries, used or not. A malformed one is yielded as `None`, and is the last.
#[inline]
pub(crate) fn entries(order: ByteOrder, chunk: &[u8]) -> impl Iterator<Item = Option<Entry<'_>>> {
    let mut offset = 0;
    std::iter::from_fn(move || {
        let entry = (offset < CHUNK).then(|| entry_at(order, chunk, offset))?;
        offset += entry.map_or(CHUNK, |entry| entry.len);
        Some(entry)
    })
}

/// The size of the largest entry that would fit.
pub(crate) fn room(order: ByteOrder, chunk: &[u8]) -> usize {
    entries(order, chunk).flatten().map(|entry| entry.slack()).max().unwrap_or(0)
}

pub(crate) fn empty(order: ByteOrder) -> Chunk {
    let mut chunk = [0; CHUNK];
    order.put_u16(&mut chunk, 4, CHUNK as u16);
    chunk
}

/// A new directory's first chunk.
pub(crate) fn first_chunk(order: ByteOrder, own: u32, parent: u32) -> Chunk {
    let mut chunk = empty(order);
    for (name, ino) in [(&b"."[..], own), (b"..", parent)] {
        insert(order, &mut chunk, name, Target { ino, file_type: FileType::Directory });
    }
    chunk
}

/// Returns the new entry's offset, or `None` if there is no room.
pub(crate) fn insert(
    order: ByteOrder,
    chunk: &mut Chunk,
    name: &[u8],
    target: Target,
) -> Option<usize> {
    let host = entries(order, chunk).flatten().find(|entry| entry.slack() >= size_for(name))?;
    let (host_offset, kept, len) = (host.offset, host.used(), host.slack());
    order.put_u16(chunk, host_offset + 4, kept as u16);
    let offset = host_offset + kept;
    chunk[offset..offset + len].fill(0);
    order.put_u16(chunk, offset + 4, len as u16);
    chunk[offset + 7] = name.len() as u8;
    chunk[offset + HEADER..][..name.len()].copy_from_slice(name);
    retarget(order, chunk, offset, target);
    Some(offset)
}

pub(crate) fn retarget(order: ByteOrder, chunk: &mut Chunk, offset: usize, target: Target) {
    order.put_u32(chunk, offset, target.ino);
    chunk[offset + 6] = (target.file_type.to_mode() >> 12) as u8;
}

/// Gives the space of the entry at `offset` to the one before it, if there is one.
pub(crate) fn remove(order: ByteOrder, chunk: &mut Chunk, offset: usize) {
    let before = entries(order, chunk).flatten().find(|entry| entry.offset + entry.len == offset);
    let start = before.map_or(offset, |before| before.offset);
    let end = offset + usize::from(order.u16(chunk, offset + 4));
    chunk[offset..end].fill(0);
    order.put_u16(chunk, start + 4, (end - start) as u16);
}
