//! A cylinder group (`struct cg`): its maps of inodes and fragments. The free counts are always
//! recomputed from the maps. The constants are the offsets of fields, named as in FreeBSD.

use std::iter::Sum;
use std::ops::Range;

use lightfoot::{Error, Result};

use super::{ByteOrder, Geometry, now};
use crate::error::damaged;
use crate::storage::Disk;

const MAGIC: usize = 4;
const CGX: usize = 12;
const NDBLK: usize = 20;
const CS: usize = 24;
const FRSUM: usize = 52;
const IUSEDOFF: usize = 92;
const FREEOFF: usize = 96;
const NEXTFREEOFF: usize = 100;
const CLUSTERSUMOFF: usize = 104;
const CLUSTEROFF: usize = 108;
const NCLUSTERBLKS: usize = 112;
const NIBLK: usize = 116;
const INITEDIBLK: usize = 120;
const UNREFS: usize = 124;
const CKHASH: usize = 132;
const TIME: usize = 136;
pub(crate) const HEADER: usize = 168;
const GROUP_MAGIC: u32 = 0x09_0255;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub(crate) directories: u64,
    pub(crate) free_blocks: u64,
    pub(crate) free_inodes: u64,
    /// Free fragments that are not part of a wholly free block.
    pub(crate) free_fragments: u64,
}

impl From<[u64; 4]> for Counts {
    fn from([directories, free_blocks, free_inodes, free_fragments]: [u64; 4]) -> Counts {
        Counts { directories, free_blocks, free_inodes, free_fragments }
    }
}

impl Counts {
    pub(crate) const BYTES: usize = 16;

    pub(crate) fn to_array(self) -> [u64; 4] {
        [self.directories, self.free_blocks, self.free_inodes, self.free_fragments]
    }

    pub(crate) fn read(order: ByteOrder, bytes: &[u8]) -> Counts {
        [0, 4, 8, 12].map(|at| order.u32(bytes, at).into()).into()
    }

    pub(crate) fn write(self, order: ByteOrder, bytes: &mut [u8]) {
        (0..)
            .step_by(4)
            .zip(self.to_array())
            .for_each(|(at, count)| order.put_u32(bytes, at, count as u32));
    }

    /// In fragments.
    pub(crate) fn free_space(self, geometry: &Geometry) -> u64 {
        self.free_blocks * geometry.frags() + self.free_fragments
    }
}

impl Sum for Counts {
    fn sum<I: Iterator<Item = Counts>>(all: I) -> Counts {
        all.fold([0; 4], |sum, counts| std::array::from_fn(|at| sum[at] + counts.to_array()[at]))
            .into()
    }
}

/// Fragments and inodes are numbered from the group's start.
#[derive(Clone)]
pub(crate) struct Group {
    bytes: Vec<u8>,
    geometry: Geometry,
    number: u32,
    fragments: u64,
    pub(crate) counts: Counts,
    /// How many runs of free fragments there are of each length, short of a block.
    runs: [u32; 8],
    /// Where searches start: for a block, for fragments, and for an inode.
    rotors: [u64; 3],
}

/// The starts and lengths of the runs of set bits.
fn runs_in(mask: u8) -> impl Iterator<Item = (u64, u64)> {
    let mut rest = u32::from(mask);
    std::iter::from_fn(move || {
        let start = (rest != 0).then(|| rest.trailing_zeros())?;
        let len = (rest >> start).trailing_ones();
        rest &= !0 << (start + len);
        Some((start.into(), len.into()))
    })
}

/// The offsets of the maps of inodes and fragments, the cluster sums and map, and their end.
pub(crate) fn layout(inodes: u64, fragments: u64, frags: u64, cluster_sums: u64) -> [u64; 5] {
    let free = HEADER as u64 + inodes.div_ceil(8);
    // The sum for length 0 is not stored.
    let sums = (free + fragments.div_ceil(8)).next_multiple_of(4) - 4;
    let clusters = sums + (cluster_sums + 1) * 4;
    [HEADER as u64, free, sums, clusters, clusters + (fragments / frags).div_ceil(8)]
}

impl Group {
    pub(crate) fn read(disk: &Disk, geometry: &Geometry, number: u32) -> Result<Group> {
        let bytes =
            disk.read_vec(geometry.in_group(number, geometry.maps_at), geometry.group_bytes)?;
        let mut group = Group::from_bytes(bytes, geometry, number);
        if (group.get(MAGIC), group.get(CGX)) != (GROUP_MAGIC as usize, number as usize) {
            return Err(group.damaged("its magic number or its own number is wrong"));
        }
        let (inodes, fragments) = (geometry.group_inodes as usize, group.fragments as usize);
        let mut maps = vec![
            (group.get(IUSEDOFF), inodes.div_ceil(8)),
            (group.get(FREEOFF), fragments.div_ceil(8)),
        ];
        if geometry.cluster_sums > 0 {
            maps.push((group.get(CLUSTERSUMOFF) + 4, geometry.cluster_sums * 4));
            maps.push((group.get(CLUSTEROFF), (fragments / geometry.frags() as usize).div_ceil(8)));
        }
        let end = maps
            .iter()
            .try_fold(HEADER, |end, &(start, len)| (start >= end).then_some(start + len));
        if end.is_none_or(|end| end > group.bytes.len())
            || group.get(NDBLK) != fragments
            || group.get(INITEDIBLK) > inodes
        {
            return Err(group.damaged("its sizes or offsets make no sense"));
        }
        group.counts.directories = Counts::read(geometry.order, &group.bytes[CS..]).directories;
        group.recount();
        Ok(group)
    }

    /// A group with no inode in use and no fragment free.
    pub(crate) fn new(geometry: &Geometry, number: u32, initialized_inodes: u32) -> Group {
        let mut group = Group::from_bytes(vec![0; geometry.group_bytes], geometry, number);
        let (inodes, frags) = (geometry.group_inodes.into(), geometry.frags());
        let offsets = layout(inodes, geometry.group_size, frags, geometry.cluster_sums as u64);
        let fields = [
            (MAGIC, GROUP_MAGIC.into()),
            (CGX, number.into()),
            (NDBLK, group.fragments),
            (NCLUSTERBLKS, group.fragments / frags),
            (NIBLK, inodes),
            (INITEDIBLK, initialized_inodes.into()),
        ];
        for (at, value) in [IUSEDOFF, FREEOFF, CLUSTERSUMOFF, CLUSTEROFF, NEXTFREEOFF]
            .into_iter()
            .zip(offsets)
            .chain(fields)
        {
            group.put(at, value as u32);
        }
        group.recount();
        group
    }

    fn from_bytes(bytes: Vec<u8>, geometry: &Geometry, number: u32) -> Group {
        let fragments = geometry.span(number).end - geometry.span(number).start;
        Group {
            bytes,
            geometry: *geometry,
            number,
            fragments,
            counts: Counts::default(),
            runs: [0; 8],
            rotors: [0; 3],
        }
    }

    fn get(&self, at: usize) -> usize {
        self.geometry.order.u32(&self.bytes, at) as usize
    }

    fn put(&mut self, at: usize, value: u32) {
        self.geometry.order.put_u32(&mut self.bytes, at, value);
    }

    pub(crate) fn damaged(&self, how: &str) -> Error {
        damaged(format!("cylinder group {}", self.number), how)
    }

    pub(crate) fn check_hash(&self) -> Result<()> {
        if self.geometry.hashes_groups && !self.geometry.order.has_hash(&self.bytes, CKHASH) {
            return Err(self.damaged("its check-hash is wrong"));
        }
        Ok(())
    }

    fn bit(&self, map: usize, index: u64) -> bool {
        self.bytes[self.get(map) + index as usize / 8] >> (index % 8) & 1 != 0
    }

    fn set_bit(&mut self, map: usize, index: u64, on: bool) {
        let at = self.get(map) + index as usize / 8;
        self.bytes[at] = self.bytes[at] & !(1 << (index % 8)) | u8::from(on) << (index % 8);
    }

    fn blocks(&self) -> u64 {
        self.fragments.div_ceil(self.geometry.frags())
    }

    fn whole(&self) -> u8 {
        u8::MAX >> (8 - self.geometry.frags())
    }

    /// A bit for each free fragment of a block.
    fn mask(&self, block: u64) -> u8 {
        let first = block * self.geometry.frags();
        let present = u8::MAX >> (8 - self.geometry.frags().min(self.fragments - first));
        self.bytes[self.get(FREEOFF) + first as usize / 8] >> (first % 8) & present
    }

    /// Adds a block's free space to the counts, or with a `sign` of -1 subtracts it.
    fn count(&mut self, block: u64, sign: i32) {
        let mask = self.mask(block);
        let add = |count: u64, more: u64| count.wrapping_add_signed(more as i64 * i64::from(sign));
        if mask == self.whole() {
            self.counts.free_blocks = add(self.counts.free_blocks, 1);
            return;
        }
        for (_, len) in runs_in(mask) {
            self.counts.free_fragments = add(self.counts.free_fragments, len);
            self.runs[len as usize] = self.runs[len as usize].wrapping_add_signed(sign);
        }
    }

    fn recount(&mut self) {
        let free_inodes =
            (0..self.geometry.group_inodes).filter(|&index| !self.has_inode(index)).count() as u64;
        self.counts =
            Counts { directories: self.counts.directories, free_inodes, ..Counts::default() };
        self.runs = [0; 8];
        (0..self.blocks()).for_each(|block| self.count(block, 1));
    }

    pub(crate) fn is_free(&self, fragment: u64) -> bool {
        fragment < self.fragments && self.bit(FREEOFF, fragment)
    }

    /// Marks fragments as free or used. They must lie in one block.
    pub(crate) fn set_free(&mut self, fragments: Range<u64>, is_free: bool) {
        let block = fragments.start / self.geometry.frags();
        self.count(block, -1);
        fragments.for_each(|fragment| self.set_bit(FREEOFF, fragment, is_free));
        self.count(block, 1);
    }

    /// Makes the map of fragments say what `is_free` says.
    pub(crate) fn set_all_free(&mut self, is_free: impl Fn(u64) -> bool) {
        (0..self.fragments).for_each(|fragment| self.set_bit(FREEOFF, fragment, is_free(fragment)));
        self.recount();
    }

    /// Allocates `count` fragments within one block. It takes the best fit among partly used
    /// blocks, or else the start of a free block, searching from the fragment `near` if that is
    /// given.
    pub(crate) fn take(&mut self, count: u64, near: Option<u64>) -> Option<u64> {
        let (frags, blocks) = (self.geometry.frags(), self.blocks());
        let from = |start: u64| (start.min(blocks)..blocks).chain(0..start.min(blocks));
        let first = if let Some(fit) = (count..frags).find(|&len| self.runs[len as usize] > 0) {
            let run =
                |block| Some(block * frags + runs_in(self.mask(block)).find(|run| run.1 == fit)?.0);
            let first = from(self.rotors[1]).find_map(run)?;
            self.rotors[1] = first / frags;
            first
        } else {
            let start = (self.counts.free_blocks > 0)
                .then(|| near.map_or(self.rotors[0], |near| near / frags))?;
            self.rotors[0] = from(start).find(|&block| self.mask(block) == self.whole())?;
            self.rotors[0] * frags
        };
        self.set_free(first..first + count, false);
        Some(first)
    }

    pub(crate) fn has_inode(&self, index: u32) -> bool {
        self.bit(IUSEDOFF, index.into())
    }

    pub(crate) fn set_inode(&mut self, index: u32, is_used: bool) {
        self.counts.free_inodes += u64::from(self.has_inode(index));
        self.counts.free_inodes -= u64::from(is_used);
        self.set_bit(IUSEDOFF, index.into(), is_used);
        self.rotors[2] = self.rotors[2].min(index.into());
    }

    /// The lowest free inode.
    pub(crate) fn free_inode(&mut self) -> Option<u32> {
        let found = (self.rotors[2] as u32..self.geometry.group_inodes)
            .find(|&index| !self.has_inode(index))?;
        self.rotors[2] = found.into();
        Some(found)
    }

    /// `cg_initediblk`: inodes from this index up have never been written, and may hold anything.
    pub(crate) fn initialized_inodes(&self) -> u32 {
        if self.geometry.is_ufs1 { self.geometry.group_inodes } else { self.get(INITEDIBLK) as u32 }
    }

    pub(crate) fn set_initialized_inodes(&mut self, count: u32) {
        self.put(INITEDIBLK, count);
    }

    /// Updates the stored counts and cluster map from the maps. Returns whether they were already
    /// right.
    pub(crate) fn store_counts(&mut self) -> bool {
        let before = self.bytes.clone();
        self.counts.write(self.geometry.order, &mut self.bytes[CS..]);
        (1..8).for_each(|len| self.put(FRSUM + 4 * len, self.runs[len]));
        let longest = self.geometry.cluster_sums;
        if longest > 0 {
            let (mut sums, mut run, blocks) = ([0; 17], 0, self.fragments / self.geometry.frags());
            for block in 0..blocks {
                let is_free = self.mask(block) == self.whole();
                self.set_bit(CLUSTEROFF, block, is_free);
                sums[run.min(longest)] += u32::from(!is_free);
                run = if is_free { run + 1 } else { 0 };
            }
            sums[run.min(longest)] += 1;
            (1..=longest).for_each(|len| self.put(self.get(CLUSTERSUMOFF) + 4 * len, sums[len]));
        }
        before == self.bytes
    }

    pub(crate) fn write(&mut self, disk: &Disk) -> Result<()> {
        self.store_counts();
        self.put(UNREFS, 0);
        self.geometry.order.put_u64(&mut self.bytes, TIME, now().seconds() as u64);
        if self.geometry.hashes_groups {
            self.geometry.order.put_hash(&mut self.bytes, CKHASH);
        }
        disk.write(self.geometry.in_group(self.number, self.geometry.maps_at), &self.bytes)
    }
}
