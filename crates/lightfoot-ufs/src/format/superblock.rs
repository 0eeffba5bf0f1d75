//! The superblock. The constants are the offsets of its fields, named as FreeBSD names them.

use lightfoot::{Errno, Error, Result};

use super::{ByteOrder, Counts, Geometry, now};
use crate::error::damaged;
use crate::storage::Disk;

pub(crate) const SBLKNO: usize = 8;
pub(crate) const CBLKNO: usize = 12;
pub(crate) const IBLKNO: usize = 16;
pub(crate) const DBLKNO: usize = 20;
const OLD_CGOFFSET: usize = 24;
const OLD_CGMASK: usize = 28;
const OLD_SIZE: usize = 36;
const OLD_DSIZE: usize = 40;
pub(crate) const NCG: usize = 44;
pub(crate) const BSIZE: usize = 48;
pub(crate) const FSIZE: usize = 52;
pub(crate) const FRAG: usize = 56;
pub(crate) const MINFREE: usize = 60;
pub(crate) const BMASK: usize = 72;
pub(crate) const FMASK: usize = 76;
pub(crate) const BSHIFT: usize = 80;
pub(crate) const FSHIFT: usize = 84;
pub(crate) const MAXCONTIG: usize = 88;
pub(crate) const MAXBPG: usize = 92;
pub(crate) const FRAGSHIFT: usize = 96;
pub(crate) const FSBTODB: usize = 100;
pub(crate) const SBSIZE: usize = 104;
pub(crate) const NINDIR: usize = 116;
pub(crate) const INOPB: usize = 120;
pub(crate) const ID: usize = 144;
const OLD_CSADDR: usize = 152;
pub(crate) const CSSIZE: usize = 156;
pub(crate) const CGSIZE: usize = 160;
pub(crate) const IPG: usize = 184;
pub(crate) const FPG: usize = 188;
const OLD_CSTOTAL: usize = 192;
pub(crate) const CLEAN: usize = 209;
pub(crate) const OLD_FLAGS: usize = 211;
pub(crate) const MAXBSIZE: usize = 860;
pub(crate) const PROVIDERSIZE: usize = 872;
pub(crate) const METASPACE: usize = 880;
pub(crate) const SBLOCKACTUALLOC: usize = 992;
pub(crate) const SBLOCKLOC: usize = 1000;
const CSTOTAL: usize = 1008;
const TIME: usize = 1072;
pub(crate) const SIZE: usize = 1080;
pub(crate) const DSIZE: usize = 1088;
pub(crate) const CSADDR: usize = 1096;
const PENDINGBLOCKS: usize = 1104;
const SNAPINUM: usize = 1116;
pub(crate) const AVGFILESIZE: usize = 1196;
pub(crate) const AVGFPDIR: usize = 1200;
const MTIME: usize = 1208;
const SUJFREE: usize = 1216;
const CKHASH: usize = 1304;
pub(crate) const METACKHASH: usize = 1308;
pub(crate) const FLAGS: usize = 1312;
pub(crate) const CONTIGSUMSIZE: usize = 1316;
pub(crate) const MAXSYMLINKLEN: usize = 1320;
pub(crate) const MAXFILESIZE: usize = 1328;
pub(crate) const QBMASK: usize = 1336;
pub(crate) const QFMASK: usize = 1344;
pub(crate) const MAGIC: usize = 1372;
pub(crate) const BYTES: usize = 1376;

pub(crate) const UFS1_MAGIC: u32 = 0x0001_1954;
pub(crate) const UFS2_MAGIC: u32 = 0x1954_0119;
/// The byte offsets at which the superblock may be. FreeBSD's UFS2 uses the first; UFS1 and
/// Debian's `makefs` use the second.
pub(crate) const LOCATIONS: [u64; 4] = [65536, 8192, 0, 262_144];
pub(crate) const MAX_BYTES: u64 = 8192;

const UNCLEAN: u32 = 0x1;
pub(crate) const SOFT_UPDATES: u32 = 0x2;
const NEEDS_FSCK: u32 = 0x4;
const JOURNALED: u32 = 0x8;
const GJOURNAL: u32 = 0x40;
pub(crate) const HAS_HASHES: u32 = 0x200;
const KNOWN_FLAGS: u32 = 0x7ff;
/// The check-hashes that lightfoot maintains: of the superblock, cylinder groups and inodes.
pub(crate) const KNOWN_HASHES: u32 = 0x7;

pub(crate) struct Superblock {
    bytes: Vec<u8>,
    location: u64,
    pub(crate) geometry: Geometry,
}

fn require(holds: bool, what: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(damaged("the superblock", format!("{what} makes no sense"))) }
}

fn read_geometry(bytes: &[u8], order: ByteOrder, disk_size: u64) -> Result<Geometry> {
    let is_ufs1 = order.u32(bytes, MAGIC) == UFS1_MAGIC;
    let field = |at| u64::from(order.u32(bytes, at));
    let wide = |old, new| if is_ufs1 { field(old) } else { order.u64(bytes, new) };
    let hashes = if order.u32(bytes, FLAGS) & HAS_HASHES == 0 { 0 } else { field(METACKHASH) };
    let found = Geometry {
        order,
        is_ufs1,
        block: field(BSIZE),
        fragment: field(FSIZE),
        group_bytes: field(CGSIZE) as usize,
        summary_bytes: field(CSSIZE) as usize,
        size: wide(OLD_SIZE, SIZE),
        data_size: wide(OLD_DSIZE, DSIZE),
        group_size: field(FPG),
        backup_at: field(SBLKNO),
        maps_at: field(CBLKNO),
        inodes_at: field(IBLKNO),
        data_at: field(DBLKNO),
        stagger: if is_ufs1 { (field(OLD_CGOFFSET), order.u32(bytes, OLD_CGMASK)) } else { (0, 0) },
        summary_at: wide(OLD_CSADDR, CSADDR),
        groups: order.u32(bytes, NCG),
        group_inodes: order.u32(bytes, IPG),
        cluster_sums: field(CONTIGSUMSIZE) as usize,
        inline_link: field(MAXSYMLINKLEN),
        reserve: field(MINFREE),
        hashes_groups: hashes & 2 != 0,
        hashes_inodes: hashes & 4 != 0 && !is_ufs1,
    };
    let Geometry { block, fragment, size, group_size, .. } = found;
    require(block.is_power_of_two() && (4096..=65536).contains(&block), "the block size")?;
    require(
        fragment.is_power_of_two() && (block / 8..=block).contains(&fragment),
        "the fragment size",
    )?;
    require(field(FRAG) == found.frags(), "the number of fragments in a block")?;
    if size > disk_size / fragment {
        return Err(damaged(
            "the image",
            format!(
                "it has {disk_size} bytes, but its superblock claims {size} fragments of {fragment}"
            ),
        ));
    }
    require(
        (1..=block * 8).contains(&group_size) && group_size % found.frags() == 0,
        "a cylinder group's size",
    )?;
    require(
        size > 0 && size.div_ceil(group_size) == found.groups.into(),
        "the number of cylinder groups",
    )?;
    require(
        (3..=block * 8).contains(&found.group_inodes.into()) && found.inodes() <= u32::MAX.into(),
        "the number of inodes",
    )?;
    require(
        (super::group::HEADER..=block as usize).contains(&found.group_bytes),
        "the size of a group's maps",
    )?;
    let inode_frags = (u64::from(found.group_inodes) * found.inode_bytes()).div_ceil(fragment);
    let is_in_order = found.backup_at < found.maps_at
        && found.maps_at + (found.group_bytes as u64).div_ceil(fragment) <= found.inodes_at
        && found.inodes_at + inode_frags <= found.data_at
        && found.stagger.0 * u64::from((found.groups - 1).min(!found.stagger.1)) <= group_size
        && (0..found.groups).all(|group| found.metadata(group).end <= found.span(group).end);
    require(is_in_order, "the layout of a cylinder group")?;
    let needed = found.groups as usize * Counts::BYTES;
    require(
        (needed..needed + block as usize).contains(&found.summary_bytes),
        "the summary's size",
    )?;
    require(found.summary_at < size && found.is_summary_in_data(), "the summary's place")?;
    require(
        (1..=15 * found.pointer_bytes()).contains(&found.inline_link),
        "the longest inline symlink",
    )?;
    require(
        found.cluster_sums <= 16 && found.reserve < 100 && found.data_size <= size,
        "a setting",
    )?;
    Ok(found)
}

impl Superblock {
    pub(crate) fn find(disk: &Disk) -> Result<Option<Superblock>> {
        for location in LOCATIONS {
            let Some(head) = disk.probe(location, BYTES)? else { continue };
            // The first group's backup superblock may lie at one of these locations, and must not
            // be used.
            let is_original = |order: &ByteOrder| match order.u32(&head, MAGIC) {
                UFS1_MAGIC => location <= 8192,
                magic => magic == UFS2_MAGIC && order.u64(&head, SBLOCKLOC) == location,
            };
            if let Some(order) = [ByteOrder::Little, ByteOrder::Big].into_iter().find(is_original) {
                let len = order.u32(&head, SBSIZE).into();
                require((BYTES as u64..=MAX_BYTES).contains(&len), "its own size")?;
                return Superblock::new(
                    disk.read_vec(location, len as usize)?,
                    order,
                    location,
                    disk,
                )
                .map(Some);
            }
        }
        Ok(None)
    }

    pub(crate) fn new(
        bytes: Vec<u8>,
        order: ByteOrder,
        location: u64,
        disk: &Disk,
    ) -> Result<Superblock> {
        Ok(Superblock { geometry: read_geometry(&bytes, order, disk.size)?, bytes, location })
    }

    fn get(&self, at: usize) -> u32 {
        self.geometry.order.u32(&self.bytes, at)
    }

    fn is_hashed(&self) -> bool {
        self.get(FLAGS) & HAS_HASHES != 0 && self.get(METACKHASH) & 1 != 0
    }

    pub(crate) fn check_hash(&self) -> Result<()> {
        if self.is_hashed() && !self.geometry.order.has_hash(&self.bytes, CKHASH) {
            return Err(damaged("the superblock", "its check-hash is wrong"));
        }
        Ok(())
    }

    pub(crate) fn is_clean(&self) -> bool {
        self.bytes[CLEAN] == 1 && self.get(FLAGS) & (UNCLEAN | NEEDS_FSCK) == 0
    }

    pub(crate) fn check_clean(&self) -> Result<()> {
        let reason = "the filesystem was not unmounted cleanly; open it read-only, or mend it with \
                      `lightfoot ufs check --repair` or FreeBSD's fsck";
        if self.is_clean() { Ok(()) } else { Err(Error::with_reason(Errno::EUCLEAN, reason)) }
    }

    pub(crate) fn has_snapshots(&self) -> bool {
        (0..20).any(|index| self.get(SNAPINUM + 4 * index) != 0)
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        let flags = self.get(FLAGS);
        let obstacle = if self.geometry.is_ufs1 {
            "is UFS1"
        } else if self.has_snapshots() {
            "has snapshots"
        } else if flags & GJOURNAL != 0 {
            "uses gjournal"
        } else if flags & !KNOWN_FLAGS != 0
            || flags & HAS_HASHES != 0 && self.get(METACKHASH) & !KNOWN_HASHES != 0
        {
            "uses features that lightfoot does not know"
        } else {
            return Ok(());
        };
        Err(Error::with_reason(
            Errno::EROFS,
            format!("the filesystem {obstacle}, so it can only be opened read-only"),
        ))
    }

    /// If there is a soft updates journal, the mount time that it must carry in order to be
    /// replayed.
    pub(crate) fn journal_mount_time(&self) -> Option<u64> {
        (self.get(FLAGS) & JOURNALED != 0).then(|| self.geometry.order.u64(&self.bytes, MTIME))
    }

    /// Leaves plain soft updates, as `tunefs -j disable` does.
    pub(crate) fn disable_journal(&mut self) {
        let flags = self.get(FLAGS);
        self.geometry.order.put_u32(&mut self.bytes, FLAGS, flags & !JOURNALED);
    }

    pub(crate) fn totals(&self) -> Counts {
        match self.geometry.is_ufs1 {
            true => Counts::read(self.geometry.order, &self.bytes[OLD_CSTOTAL..]),
            false => Counts::from(
                [0, 8, 16, 24].map(|at| self.geometry.order.u64(&self.bytes, CSTOTAL + at)),
            ),
        }
    }

    /// Marks the filesystem unclean. A crash can leave flaws that FreeBSD's background check does
    /// not expect, so a full `fsck` is requested. The new mount time keeps an old journal from
    /// being replayed.
    pub(crate) fn mark_in_use(&mut self) {
        let order = self.geometry.order;
        let (flags, mount_time) = (self.get(FLAGS), order.u64(&self.bytes, MTIME));
        self.bytes[CLEAN] = 0;
        order.put_u32(&mut self.bytes, FLAGS, flags | NEEDS_FSCK);
        order.put_u64(
            &mut self.bytes,
            MTIME,
            (now().seconds() as u64).max(mount_time.wrapping_add(1)),
        );
    }

    pub(crate) fn mark_clean(&mut self, totals: Counts) {
        let (order, flags) = (self.geometry.order, self.get(FLAGS));
        self.bytes[CLEAN] = 1;
        order.put_u32(&mut self.bytes, FLAGS, flags & !(UNCLEAN | NEEDS_FSCK));
        order.put_u32(&mut self.bytes, SUJFREE, 0);
        self.bytes[PENDINGBLOCKS..SNAPINUM].fill(0);
        for (at, count) in (CSTOTAL..).step_by(8).zip(totals.to_array()) {
            order.put_u64(&mut self.bytes, at, count);
        }
    }

    pub(crate) fn write(&mut self, disk: &Disk) -> Result<()> {
        self.write_copy(disk, self.location)
    }

    pub(crate) fn write_copy(&mut self, disk: &Disk, location: u64) -> Result<()> {
        let order = self.geometry.order;
        order.put_u64(&mut self.bytes, TIME, now().seconds() as u64);
        order.put_u64(&mut self.bytes, SBLOCKACTUALLOC, location);
        if self.is_hashed() {
            order.put_hash(&mut self.bytes, CKHASH);
        }
        disk.write(location, &self.bytes)
    }
}
