//! Copying a file of any type, and the digest by which a rollback recognises the copy.

use super::log::NewFile;
use super::tree::changed_meanwhile;
use crate::fs::disk::{DiskFile, Fd, Properties};
use crate::fs::overlay::digest::{digest, mix};
use crate::fs::overlay::review::properties::recorded_properties;
use crate::fs::overlay::store::{Ino, State, hex_name, identity, rights};
use crate::types::{AclKind, Attributes, Errno, FileType, Result, Whence};

const BLOCK: u64 = 4096;
const AT_ONCE: u64 = 256 << 10;

/// It is told how many bytes have been copied since its last call. An error from it stops the copy.
pub(super) type OnProgress<'a> = &'a mut dyn FnMut(u64) -> Result<()>;

/// Something that a file can be made from.
pub(super) struct CopySource<'a> {
    pub(super) file_type: FileType,
    pub(super) rdev: u64,
    pub(super) contents: Contents<'a>,
}

pub(super) enum Contents<'a> {
    File(Fd, Attributes),
    /// A regular file's contents, or a symlink's target.
    Bytes(std::borrow::Cow<'a, [u8]>),
}

/// Adds the blocks in `bytes` to a digest. Blocks of zeros do not count, so a hole has the same
/// digest as zeros, and need not be read.
fn add_blocks(sum: u64, bytes: &[u8], offset: u64) -> u64 {
    let blocks = bytes.chunks(BLOCK as usize).zip(offset / BLOCK..);
    let blocks = blocks.filter(|(block, _)| block.iter().any(|&byte| byte != 0));
    blocks.fold(sum, |sum, (block, number)| mix(sum, digest(number, block)))
}

/// The start and end of the next run of whole blocks that is not a hole.
fn next_data(file: &dyn DiskFile, like: &Attributes, offset: u64) -> Result<(u64, u64)> {
    if like.blocks * 512 >= like.size {
        return Ok((offset, like.size));
    }
    let start = match file.seek(offset, Whence::Data) {
        Err(error) if error == Errno::ENXIO => return Ok((like.size, like.size)),
        start => start?,
    };
    let end = file.seek(start, Whence::Hole)?.max(start + 1).next_multiple_of(BLOCK);
    Ok((start - start % BLOCK, end.min(like.size)))
}

impl CopySource<'_> {
    pub(super) fn at(
        dir: &dyn DiskFile,
        name: &[u8],
        like: &Attributes,
    ) -> Result<CopySource<'static>> {
        let contents = match like.file_type {
            FileType::File => Contents::File(dir.open(name)?, *like),
            FileType::Symlink => Contents::Bytes(dir.reach(name)?.link_target()?.into()),
            _ => Contents::Bytes(Vec::new().into()),
        };
        Ok(CopySource { file_type: like.file_type, rdev: like.rdev, contents })
    }

    /// The contents and attributes of a file that the overlay has made or copied up. `data_dir` is the store's.
    pub(super) fn of_record<'a>(
        state: &'a State,
        ino: Ino,
        data_dir: &dyn DiskFile,
    ) -> Result<(CopySource<'a>, Properties)> {
        let (record, mut properties) = (&state[ino], recorded_properties(state, ino));
        let contents = match record.data {
            Some(data) => {
                let file = data_dir.open(hex_name(data).as_bytes())?;
                let like = file.status()?.attributes;
                (properties.accessed, properties.modified) =
                    (Some(like.accessed), Some(like.modified));
                Contents::File(file, like)
            }
            None => Contents::Bytes(record.target.as_slice().into()),
        };
        let Attributes { file_type, rdev, .. } = record.attributes;
        Ok((CopySource { file_type, rdev, contents }, properties))
    }

    /// Calls `take` with each part of the contents that is not a hole, and its offset. Returns the
    /// digest of the contents.
    fn each_part(&self, mut take: impl FnMut(&[u8], u64) -> Result<()>) -> Result<u64> {
        let (file, like) = match &self.contents {
            Contents::File(file, like) => (file, like),
            Contents::Bytes(bytes) => {
                return take(bytes, 0).map(|()| add_blocks(bytes.len() as u64, bytes, 0));
            }
        };
        let (mut buffer, mut sum) = (vec![0; like.size.min(AT_ONCE) as usize], like.size);
        let (mut offset, mut end) = (0, 0);
        while offset < like.size {
            if offset >= end {
                (offset, end) = next_data(&**file, like, offset)?;
                continue;
            }
            let (part, mut filled) = (&mut buffer[..(end - offset).min(AT_ONCE) as usize], 0);
            while filled < part.len() {
                let count = file.read_at(&mut part[filled..], offset + filled as u64)?;
                filled += Some(count).filter(|&count| count > 0).ok_or_else(changed_meanwhile)?;
            }
            take(part, offset)?;
            (sum, offset) = (add_blocks(sum, part, offset), offset + part.len() as u64);
        }
        Ok(sum)
    }

    pub(super) fn digest(&self) -> Result<u64> {
        self.each_part(|_, _| Ok(()))
    }

    /// Makes a copy called `name` in `dir`, which only its owner can use. Returns it with the
    /// digest of its contents.
    pub(super) fn copy_to(
        &self,
        dir: &dyn DiskFile,
        name: &[u8],
        tick: OnProgress,
    ) -> Result<(Fd, u64)> {
        if let (Contents::Bytes(target), false) = (&self.contents, self.file_type.is_file()) {
            dir.make(name, self.file_type, self.rdev, target)?;
            return Ok((dir.reach(name)?, self.digest()?));
        }
        let (copy, mut len) = (dir.create(name)?, 0);
        let sum = self.each_part(|part, offset| {
            len = offset + part.len() as u64;
            copy.write_all_at(part, offset).and_then(|()| tick(part.len() as u64))
        })?;
        match &self.contents {
            Contents::File(_, like) if like.size > len => copy.set_len(like.size)?,
            _ => {}
        }
        Ok((copy, sum))
    }
}

impl NewFile {
    /// Describes a copy that the apply has made. `contents` is the digest of its contents.
    pub(super) fn copy(file: &dyn DiskFile, contents: u64) -> Result<NewFile> {
        let like = file.status()?.attributes;
        let mut names = file.xattr_names().unwrap_or_default();
        names.retain(|name| name.starts_with(b"user.") || AclKind::from_xattr_name(name).is_some());
        let xattrs =
            names.iter().filter_map(|name| Some(digest(digest(0, name), &file.xattr(name).ok()?)));
        let extras = xattrs.fold(rights(&like) ^ u64::from(like.flags.bits()), u64::wrapping_add);
        let digest = mix(contents, (like.file_type.to_mode() | like.mode).into());
        Ok(NewFile { identity: identity(&like), digest, extras, ..NewFile::default() })
    }
}
