//! Makes a new filesystem, with the parameters that FreeBSD's `newfs -n` chooses.

use lightfoot::{Errno, Error, FileType, Result};

use crate::Storage;
use crate::format::superblock::{self as field, LOCATIONS, MAX_BYTES};
use crate::format::{
    ByteOrder, Counts, Dinode, Geometry, Group, ROOT, SECTOR, Superblock, entry, group, now,
};
use crate::storage::Disk;

const MIN_GROUPS: u64 = 4;
/// FreeBSD rejects the superblock of a smaller filesystem.
const MIN_BLOCKS: u64 = 8;
const FRAGMENTS_PER_INODE: u64 = 2;
const RESERVE_PERCENT: u64 = 8;
/// The most that FreeBSD reads or writes at once.
const MAX_TRANSFER: u64 = 1 << 20;

/// How a new UFS2 filesystem is laid out.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    block: u64,
    fragment: u64,
    order: ByteOrder,
}

impl Default for Layout {
    fn default() -> Layout {
        Layout { block: 32768, fragment: 4096, order: ByteOrder::Little }
    }
}

fn refusal(reason: &str) -> Error {
    Error::with_reason(Errno::EINVAL, reason)
}

impl Layout {
    /// FreeBSD's defaults: blocks of 32 KiB, fragments of 4 KiB and an inode for each 8 KiB;
    /// little-endian.
    pub fn new() -> Layout {
        Layout::default()
    }

    /// A block has 4 to 64 KiB, and 1, 2, 4 or 8 fragments.
    #[must_use = "this returns a copy with the option set"]
    pub fn sizes(self, block: u32, fragment: u32) -> Layout {
        Layout { block: block.into(), fragment: fragment.into(), ..self }
    }

    /// For a big-endian machine.
    #[must_use = "this returns a copy with the option set"]
    pub fn big_endian(self, big_endian: bool) -> Layout {
        Layout { order: if big_endian { ByteOrder::Big } else { ByteOrder::Little }, ..self }
    }

    /// Fills all of `storage` with an empty filesystem, whose root has mode 755 and owner 0:0.
    ///
    /// # Errors
    /// EINVAL if the sizes are not allowed, or the storage is too small.
    pub fn format(&self, storage: impl Storage) -> Result<()> {
        let disk = Disk::whole(Box::new(storage));
        let mut superblock =
            Superblock::new(self.superblock(disk.size)?, self.order, LOCATIONS[0], &disk)?;
        let geometry = superblock.geometry;
        // Zero the start of the image, so that old contents are not taken for a superblock or a
        // GPT.
        let mut boot = vec![0; (geometry.maps_at * self.fragment) as usize];
        let recovery = [
            field::UFS2_MAGIC.into(),
            (self.fragment / SECTOR).ilog2().into(),
            geometry.backup_at,
            geometry.group_size,
            geometry.groups.into(),
        ];
        for (at, value) in (LOCATIONS[0] as usize - 20..).step_by(4).zip(recovery) {
            self.order.put_u32(&mut boot, at, value as u32);
        }
        disk.write(0, &boot)?;

        let mut summary = vec![0; geometry.summary_bytes];
        let mut all = Vec::new();
        for (number, bytes) in (0..geometry.groups).zip(summary.chunks_mut(Counts::BYTES)) {
            all.push_mut(make_group(&disk, &geometry, number)?).write(self.order, bytes);
        }
        disk.write(geometry.summary_at * self.fragment, &summary)?;
        superblock.mark_in_use();
        superblock.mark_clean(all.into_iter().sum());
        (0..geometry.groups).try_for_each(|number| {
            superblock.write_copy(&disk, geometry.in_group(number, geometry.backup_at))
        })?;
        disk.flush()?;
        superblock.write(&disk)?;
        disk.flush()
    }

    fn cluster_sums(&self) -> u64 {
        (MAX_TRANSFER / self.block).min(16)
    }

    /// The inodes of a group of `size` fragments: whole blocks of them.
    fn inodes_for(&self, size: u64) -> u64 {
        size.div_ceil(FRAGMENTS_PER_INODE).next_multiple_of(self.block / 256)
    }

    fn maps_bytes(&self, size: u64) -> u64 {
        let (blocks, inodes) = (size / (self.block / self.fragment), self.inodes_for(size));
        group::HEADER as u64
            + inodes.div_ceil(8)
            + size.div_ceil(8)
            + 4
            + 4 * self.cluster_sums()
            + blocks.div_ceil(8)
    }

    /// The largest group whose maps fit in a block, unless that makes too few, or leaves a last one
    /// with no room for its inodes.
    fn group_size(&self, size: u64, inodes_at: u64) -> Option<u64> {
        let frags = self.block / self.fragment;
        let overhead = |group| {
            (inodes_at + self.inodes_for(group) * 256 / self.fragment).next_multiple_of(frags)
        };
        let mut group = (FRAGMENTS_PER_INODE * self.block / 256).min(size - size % frags);
        while group < overhead(group) + 2 * frags && group < size {
            group += frags;
        }
        while size / group.max(1) >= MIN_GROUPS && self.maps_bytes(group + frags) <= self.block - 8
        {
            group += frags;
        }
        let is_viable = |&group: &u64| {
            group > overhead(group) + frags
                && (size.is_multiple_of(group) || size % group >= overhead(group))
        };
        let smaller = (1..=group / frags).rev().map(|blocks| blocks * frags);
        let whole = Some(size.next_multiple_of(frags)).filter(|&whole| {
            self.maps_bytes(whole) <= self.block && size > overhead(whole) + frags
        });
        smaller.filter(|&group| group <= size).find(is_viable).or(whole)
    }

    fn superblock(&self, disk_size: u64) -> Result<Vec<u8>> {
        let Layout { block, fragment, order } = *self;
        if !block.is_power_of_two()
            || !(4096..=65536).contains(&block)
            || !fragment.is_power_of_two()
            || !(block / 8..=block).contains(&fragment)
        {
            return Err(refusal("a block has 4, 8, 16, 32 or 64 KiB, and 1, 2, 4 or 8 fragments"));
        }
        let (frags, size) = (block / fragment, disk_size / fragment);
        let blocks_for = |bytes: u64| bytes.div_ceil(fragment).next_multiple_of(frags);
        let backup_at = blocks_for(LOCATIONS[0] + MAX_BYTES);
        let maps_at = backup_at + blocks_for(MAX_BYTES);
        let too_small = || refusal("the image is too small for a filesystem; 1 MiB is enough");
        let group = self
            .group_size(size, maps_at + frags)
            .filter(|_| size >= MIN_BLOCKS * frags)
            .ok_or_else(too_small)?;
        let (groups, inodes) = (size.div_ceil(group), self.inodes_for(group));
        let data_at = maps_at + frags + inodes * 256 / fragment;
        let summary = (groups * Counts::BYTES as u64).next_multiple_of(fragment);
        if groups * inodes > u32::MAX.into() || data_at + summary / fragment + frags > group {
            return Err(refusal("the image is too large for blocks of that size"));
        }
        let (own_size, fan_out) =
            ((field::BYTES as u64).next_multiple_of(fragment).min(MAX_BYTES), block / 8);

        let narrow = [
            (field::SBLKNO, backup_at),
            (field::CBLKNO, maps_at),
            (field::IBLKNO, maps_at + frags),
            (field::DBLKNO, data_at),
            (field::NCG, groups),
            (field::BSIZE, block),
            (field::FSIZE, fragment),
            (field::FRAG, frags),
            (field::MINFREE, RESERVE_PERCENT),
            (field::BMASK, !(block - 1)),
            (field::FMASK, !(fragment - 1)),
            (field::BSHIFT, block.ilog2().into()),
            (field::FSHIFT, fragment.ilog2().into()),
            (field::MAXCONTIG, MAX_TRANSFER / block),
            (field::MAXBPG, fan_out),
            (field::FRAGSHIFT, frags.ilog2().into()),
            (field::FSBTODB, (fragment / SECTOR).ilog2().into()),
            (field::SBSIZE, own_size),
            (field::NINDIR, fan_out),
            (field::INOPB, block / 256),
            (field::ID, now().seconds() as u64),
            (field::ID + 4, fastrand::u64(..1 << 31)),
            (field::CSSIZE, summary),
            (field::CGSIZE, self.maps_bytes(group).next_multiple_of(fragment)),
            (field::IPG, inodes),
            (field::FPG, group),
            (field::MAXBSIZE, block),
            (field::AVGFILESIZE, 16384),
            (field::AVGFPDIR, 64),
            (field::METACKHASH, field::KNOWN_HASHES.into()),
            (field::FLAGS, (field::SOFT_UPDATES | field::HAS_HASHES).into()),
            (field::CONTIGSUMSIZE, self.cluster_sums()),
            (field::MAXSYMLINKLEN, 120),
            (field::MAGIC, field::UFS2_MAGIC.into()),
        ];
        let wide = [
            (field::PROVIDERSIZE, size),
            (field::METASPACE, group * RESERVE_PERCENT / 200 / frags * frags),
            (field::SBLOCKLOC, LOCATIONS[0]),
            (field::SIZE, size),
            (field::DSIZE, size - backup_at - groups * (data_at - backup_at) - summary / fragment),
            (field::CSADDR, data_at),
            (field::MAXFILESIZE, (12 + fan_out + fan_out.pow(2) + fan_out.pow(3)) * block - 1),
            (field::QBMASK, block - 1),
            (field::QFMASK, fragment - 1),
        ];
        let mut bytes = vec![0; own_size as usize];
        narrow.into_iter().for_each(|(at, value)| order.put_u32(&mut bytes, at, value as u32));
        wide.into_iter().for_each(|(at, value)| order.put_u64(&mut bytes, at, value));
        // `FS_FLAGS_UPDATED`: the flags are in `fs_flags`, and not in `fs_old_flags`.
        bytes[field::OLD_FLAGS] = 0x80;
        Ok(bytes)
    }
}

/// Writes a group's maps and first inodes, and in the first group the root.
fn make_group(disk: &Disk, geometry: &Geometry, number: u32) -> Result<Counts> {
    let ready = geometry.group_inodes.min((2 * geometry.block / geometry.inode_bytes()) as u32);
    let (first, mut group) = (number * geometry.group_inodes, Group::new(geometry, number, ready));
    let mut inodes: Vec<_> = (first..first + ready)
        .map(|ino| Dinode::blank(geometry.order, ino, fastrand::u32(1..1 << 31)))
        .collect();
    let (start, taken) =
        (geometry.span(number).start, [geometry.metadata(number), geometry.summary()]);
    group.set_all_free(|fragment| !taken.iter().any(|taken| taken.contains(&(start + fragment))));
    if number == 0 {
        let (root, address) =
            (&mut inodes[ROOT as usize], group.take(1, None).ok_or(Errno::ENOSPC)?);
        root.set_mode(FileType::Directory.to_mode() as u16 | 0o755);
        root.set_links(2);
        root.set_size(SECTOR);
        root.set_sectors(geometry.fragment / SECTOR);
        root.set_pointer(0, address);
        root.set_all_times(now());
        let mut contents = entry::first_chunk(geometry.order, ROOT, ROOT).to_vec();
        contents.resize(geometry.fragment as usize, 0);
        disk.write(address * geometry.fragment, &contents)?;
        (0..=ROOT).for_each(|index| group.set_inode(index, true));
        group.counts.directories = 1;
    }
    let bytes: Vec<_> = inodes.iter().flat_map(|inode| inode.encode(geometry)).collect();
    disk.write(geometry.inode_offset(first), &bytes)?;
    group.write(disk).map(|()| group.counts)
}
