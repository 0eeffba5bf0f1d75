//! The sizes and positions of a filesystem's structures. They are validated when the superblock is
//! read, and never change.

use std::ops::Range;

use super::ByteOrder;

/// The number of direct block pointers in an inode. Three indirect pointers follow them.
pub(crate) const DIRECT: u64 = 12;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Geometry {
    pub(crate) order: ByteOrder,
    pub(crate) is_ufs1: bool,
    /// In bytes.
    pub(crate) block: u64,
    pub(crate) fragment: u64,
    pub(crate) group_bytes: usize,
    pub(crate) summary_bytes: usize,
    /// In fragments: the whole filesystem, its data area, and one cylinder group.
    pub(crate) size: u64,
    pub(crate) data_size: u64,
    pub(crate) group_size: u64,
    /// In fragments from a group's start: its superblock's copy, its maps, its inodes, its data.
    pub(crate) backup_at: u64,
    pub(crate) maps_at: u64,
    pub(crate) inodes_at: u64,
    pub(crate) data_at: u64,
    /// UFS1 shifts those offsets from group to group: `fs_cgoffset` and `fs_cgmask`.
    pub(crate) stagger: (u64, u32),
    pub(crate) summary_at: u64,
    pub(crate) groups: u32,
    pub(crate) group_inodes: u32,
    /// `fs_contigsumsize`: the longest run of free blocks that groups keep a count of; 0 for none.
    pub(crate) cluster_sums: usize,
    /// `fs_maxsymlinklen`: a symlink's target is stored in its inode if it is shorter than this.
    pub(crate) inline_link: u64,
    /// `fs_minfree`: the percentage of the data area that only privileged tasks may use.
    pub(crate) reserve: u64,
    pub(crate) hashes_groups: bool,
    pub(crate) hashes_inodes: bool,
}

impl Geometry {
    /// Fragments in a block.
    pub(crate) fn frags(&self) -> u64 {
        self.block / self.fragment
    }

    pub(crate) fn inode_bytes(&self) -> u64 {
        if self.is_ufs1 { 128 } else { 256 }
    }

    pub(crate) fn pointer_bytes(&self) -> u64 {
        if self.is_ufs1 { 4 } else { 8 }
    }

    /// Pointers in an indirect block.
    pub(crate) fn fan_out(&self) -> u64 {
        self.block / self.pointer_bytes()
    }

    pub(crate) fn max_file_size(&self) -> u64 {
        let blocks = DIRECT + (1..=3).map(|height| self.fan_out().pow(height)).sum::<u64>();
        blocks * self.block - 1
    }

    pub(crate) fn inodes(&self) -> u64 {
        u64::from(self.groups) * u64::from(self.group_inodes)
    }

    /// The fragments of a group; the last may be short.
    pub(crate) fn span(&self, group: u32) -> Range<u64> {
        let start = u64::from(group) * self.group_size;
        start..self.size.min(start + self.group_size)
    }

    /// The byte offset of one of a group's structures, given its offset `at` in fragments.
    pub(crate) fn in_group(&self, group: u32, at: u64) -> u64 {
        (self.span(group).start + self.stagger.0 * u64::from(group & !self.stagger.1) + at)
            * self.fragment
    }

    /// The fragments of a group that hold no data: in the first, the boot area too.
    pub(crate) fn metadata(&self, group: u32) -> Range<u64> {
        let start = if group == 0 { 0 } else { self.in_group(group, self.backup_at) };
        start / self.fragment..self.in_group(group, self.data_at) / self.fragment
    }

    pub(crate) fn summary(&self) -> Range<u64> {
        self.summary_at..self.summary_at + (self.summary_bytes as u64).div_ceil(self.fragment)
    }

    /// Whether the summary is within the filesystem, and clear of every group's own structures.
    pub(super) fn is_summary_in_data(&self) -> bool {
        let summary = self.summary();
        let groups = summary.start / self.group_size..summary.end.div_ceil(self.group_size);
        summary.end <= self.size
            && !groups.into_iter().any(|group| overlap(&summary, &self.metadata(group as u32)))
    }

    pub(crate) fn inode_offset(&self, ino: u32) -> u64 {
        self.in_group(ino / self.group_inodes, self.inodes_at)
            + u64::from(ino % self.group_inodes) * self.inode_bytes()
    }

    /// Whether `count` fragments at `address` lie in one block of the data area.
    pub(crate) fn is_data(&self, address: u64, count: u64) -> bool {
        let overlaps = |other| overlap(&(address..address + count), &other);
        address < self.size
            && address + count <= self.size
            && address % self.frags() + count <= self.frags()
            && !overlaps(self.metadata((address / self.group_size) as u32))
            && !overlaps(self.summary())
    }

    /// How many fragments block `index` of a file of `size` bytes takes, unless it is a hole. Only
    /// the last block can be short, and only if it is a direct one.
    pub(crate) fn extent(&self, size: u64, index: u64) -> u64 {
        match index < DIRECT {
            true => size.saturating_sub(index * self.block).min(self.block).div_ceil(self.fragment),
            false => self.frags(),
        }
    }
}

fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start < other.end && other.start < one.end
}
