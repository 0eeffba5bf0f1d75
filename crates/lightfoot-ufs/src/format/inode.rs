//! An on-disk inode. A UFS1 inode is converted to UFS2's layout when it is read.

use lightfoot::backend::{Attributes, NewNode};
use lightfoot::{Error, FileFlags, FileType, Result, Timestamp, device_number, device_parts};

use super::flags::Flags;
use super::{ByteOrder, Geometry};
use crate::error::damaged;

pub(crate) const ROOT: u32 = 2;
/// The highest link count that every version of FreeBSD allows.
pub(crate) const MAX_LINKS: u16 = 32767;

const FLAGS: usize = 88;
const POINTERS: usize = 112;
const XATTR_POINTERS: usize = 96;
const CKHASH: usize = 244;

/// The offsets of a time's seconds and nanoseconds.
#[derive(Clone, Copy)]
pub(crate) struct Time(usize, usize);

impl Time {
    pub(crate) const ACCESSED: Time = Time(32, 68);
    pub(crate) const MODIFIED: Time = Time(40, 64);
    pub(crate) const CHANGED: Time = Time(48, 72);
    const BORN: Time = Time(56, 76);
}

#[derive(Clone)]
pub(crate) struct Dinode {
    bytes: [u8; 256],
    order: ByteOrder,
    pub(crate) ino: u32,
}

macro_rules! fields {
    ($($at:literal $name:ident $set:ident: $type:ident $put:ident,)*) => {$(
        #[inline]
        pub(crate) fn $name(&self) -> $type {
            self.order.$type(&self.bytes, $at)
        }

        pub(crate) fn $set(&mut self, value: $type) {
            self.order.$put(&mut self.bytes, $at, value);
        }
    )*};
}

impl Dinode {
    fields! {
        0 mode set_mode: u16 put_u16,
        2 links set_links: u16 put_u16,
        4 uid set_uid: u32 put_u32,
        8 gid set_gid: u32 put_u32,
        16 size set_size: u64 put_u64,
        24 sectors set_sectors: u64 put_u64,
        80 generation set_generation: u32 put_u32,
        92 xattr_size set_xattr_size: u32 put_u32,

        240 depth set_depth: u32 put_u32,
    }

    /// `di_modrev`. In the journal's inode, it holds the time of the mount that wrote the journal.
    pub(crate) fn revision(&self) -> u64 {
        self.order.u64(&self.bytes, 232)
    }

    pub(crate) fn flags(&self) -> Flags {
        Flags(self.order.u32(&self.bytes, FLAGS))
    }

    /// Sets the flags that Linux has, and keeps the others.
    pub(crate) fn set_flags(&mut self, wanted: FileFlags) {
        let Flags(bits) = self.flags().showing(wanted);
        self.order.put_u32(&mut self.bytes, FLAGS, bits);
    }

    /// A free inode.
    pub(crate) fn blank(order: ByteOrder, ino: u32, generation: u32) -> Dinode {
        let mut inode = Dinode { bytes: [0; 256], order, ino };
        inode.set_generation(generation);
        inode
    }

    /// Sets up a new inode, with no links and no contents.
    pub(crate) fn init(&mut self, new: &NewNode) {
        self.set_mode((new.file_type.to_mode() | new.mode) as u16);
        self.set_uid(new.uid);
        self.set_gid(new.gid);
        self.set_all_times(new.now);
        self.set_flags(new.flags);
        // FreeBSD packs a device's number in its own way.
        let (major, minor) = device_parts(new.rdev);
        let (major, minor) = (u64::from(major), u64::from(minor));
        self.set_pointer(
            0,
            (major & !0xff) << 32 | (major & 0xff) << 8 | (minor & 0xff00) << 24 | minor & !0xff00,
        );
    }

    pub(crate) fn decode(geometry: &Geometry, ino: u32, bytes: &[u8]) -> Dinode {
        let order = geometry.order;
        let mut inode = Dinode::blank(order, ino, 0);
        if !geometry.is_ufs1 {
            inode.bytes.copy_from_slice(&bytes[..256]);
            return inode;
        }
        for (to, from, len) in [(0, 0, 4), (4, 112, 8), (16, 8, 8), (80, 108, 4), (FLAGS, 100, 4)] {
            inode.bytes[to..to + len].copy_from_slice(&bytes[from..from + len]);
        }
        inode.set_sectors(order.u32(bytes, 104).into());
        for (time, at) in [(Time::ACCESSED, 16), (Time::MODIFIED, 24), (Time::CHANGED, 32)] {
            inode.set_time(
                time,
                timestamp(order.u32(bytes, at).cast_signed().into(), order.u32(bytes, at + 4)),
            );
        }
        if inode.is_inline_link(geometry) {
            inode.bytes[POINTERS..][..60].copy_from_slice(&bytes[40..100]);
        } else {
            (0..15).for_each(|slot| {
                inode.set_pointer(slot, order.u32(bytes, 40 + 4 * slot as usize).into())
            });
        }
        inode
    }

    pub(crate) fn encode(&self, geometry: &Geometry) -> [u8; 256] {
        let mut bytes = self.bytes;
        if geometry.hashes_inodes && self.mode() != 0 {
            self.order.put_hash(&mut bytes, CKHASH);
        }
        bytes
    }

    pub(crate) fn damaged(&self, how: impl std::fmt::Display) -> Error {
        damaged(format!("inode {}", self.ino), how)
    }

    /// Validates an inode that was read from the disk. Block pointers are checked when they are
    /// followed.
    pub(crate) fn check(&self, geometry: &Geometry) -> Result<FileType> {
        if self.mode() == 0 {
            return Err(self.damaged("it has a name, but is not in use"));
        }
        if geometry.hashes_inodes && !self.order.has_hash(&self.bytes, CKHASH) {
            return Err(self.damaged("its check-hash is wrong"));
        }
        let file_type = FileType::from_mode(self.mode().into())
            .ok_or_else(|| self.damaged("its type is unknown"))?;
        let is_plausible = match file_type {
            FileType::Directory => {
                (1..=(geometry.size * geometry.fragment).min(i32::MAX as u64))
                    .contains(&self.size())
                    && self.size().is_multiple_of(super::SECTOR)
            }
            FileType::Symlink => self.size() < 4096,
            _ => self.size() <= geometry.max_file_size(),
        };
        if !is_plausible || u64::from(self.xattr_size()) > 2 * geometry.block {
            return Err(self.damaged("its size is impossible"));
        }
        Ok(file_type)
    }

    /// Meaningful only for an inode that has passed [`Dinode::check`].
    pub(crate) fn file_type(&self) -> FileType {
        FileType::from_mode(self.mode().into()).unwrap_or(FileType::File)
    }

    pub(crate) fn is_inline_link(&self, geometry: &Geometry) -> bool {
        self.file_type().is_symlink() && self.size() < geometry.inline_link
    }

    /// Whether the pointer fields hold block addresses, and not a device number or a symlink's
    /// target.
    pub(crate) fn has_blocks(&self, geometry: &Geometry) -> bool {
        matches!(self.file_type(), FileType::File | FileType::Directory | FileType::Symlink)
            && !self.is_inline_link(geometry)
    }

    pub(crate) fn inline_link(&self) -> &[u8] {
        &self.bytes[POINTERS..][..self.size() as usize]
    }

    pub(crate) fn set_inline_link(&mut self, target: &[u8]) {
        self.bytes[POINTERS..][..target.len()].copy_from_slice(target);
        self.set_size(target.len() as u64);
    }

    #[inline]
    pub(crate) fn pointer(&self, slot: u64) -> u64 {
        self.order.u64(&self.bytes, POINTERS + 8 * slot as usize)
    }

    pub(crate) fn set_pointer(&mut self, slot: u64, address: u64) {
        self.order.put_u64(&mut self.bytes, POINTERS + 8 * slot as usize, address);
    }

    /// The addresses and lengths, in fragments, of its extended attributes.
    pub(crate) fn xattr_extents(&self, geometry: &Geometry) -> Result<Vec<(u64, u64)>> {
        let extent = |index: usize| {
            (
                self.order.u64(&self.bytes, XATTR_POINTERS + 8 * index),
                geometry.extent(self.xattr_size().into(), index as u64),
            )
        };
        let extents: Vec<_> = (0..2).map(extent).filter(|extent| extent.1 > 0).collect();
        match extents.iter().all(|&(address, count)| geometry.is_data(address, count)) {
            true => Ok(extents),
            false => Err(self.damaged("its extended attributes lie outside the data area")),
        }
    }

    pub(crate) fn set_xattr_pointer(&mut self, index: usize, address: u64) {
        self.order.put_u64(&mut self.bytes, XATTR_POINTERS + 8 * index, address);
    }

    fn time(&self, Time(seconds, nanoseconds): Time) -> Timestamp {
        timestamp(
            self.order.u64(&self.bytes, seconds).cast_signed(),
            self.order.u32(&self.bytes, nanoseconds),
        )
    }

    pub(crate) fn set_time(&mut self, Time(seconds, nanoseconds): Time, time: Timestamp) {
        self.order.put_u64(&mut self.bytes, seconds, time.seconds().cast_unsigned());
        self.order.put_u32(&mut self.bytes, nanoseconds, time.nanoseconds());
    }

    pub(crate) fn set_all_times(&mut self, time: Timestamp) {
        [Time::ACCESSED, Time::MODIFIED, Time::CHANGED, Time::BORN]
            .into_iter()
            .for_each(|which| self.set_time(which, time));
    }

    /// Records a change of its contents.
    pub(crate) fn touch(&mut self, now: Timestamp) {
        self.set_time(Time::MODIFIED, now);
        self.set_time(Time::CHANGED, now);
    }

    pub(crate) fn attributes(&self, geometry: &Geometry) -> Attributes {
        let mut attributes = Attributes::new(self.ino.into(), self.file_type(), self.mode().into());
        (attributes.uid, attributes.gid, attributes.nlink) =
            (self.uid(), self.gid(), self.links().into());
        (attributes.size, attributes.blocks) = (self.size(), self.sectors());
        [attributes.accessed, attributes.modified, attributes.changed] =
            [Time::ACCESSED, Time::MODIFIED, Time::CHANGED].map(|which| self.time(which));
        (attributes.flags, attributes.block_size) = (self.flags().shown(), geometry.block as u32);
        attributes.created = (!geometry.is_ufs1).then(|| self.time(Time::BORN));
        if matches!(self.file_type(), FileType::CharDevice | FileType::BlockDevice) {
            let packed = self.pointer(0);
            let major = (packed >> 32) as u32 & !0xff | (packed >> 8) as u32 & 0xff;
            attributes.rdev =
                device_number(major, (packed >> 24) as u32 & 0xff00 | packed as u32 & !0xff00);
        }
        attributes
    }
}

fn timestamp(seconds: i64, nanoseconds: u32) -> Timestamp {
    Timestamp::new(seconds, nanoseconds.min(999_999_999))
}
