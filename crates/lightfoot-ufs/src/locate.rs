//! Finding the filesystem in an image, or saying what the image is instead.

use lightfoot::{Errno, Error, Result};

use crate::error::damaged;
use crate::format::{ByteOrder, Superblock};
use crate::partitions::{self, Kind, Partition};
use crate::storage::{Disk, Storage};

const WHOLE_DISK: u32 = 0;

const CONVERT: &str = "convert it with `qemu-img convert -O raw`";
const UNPACK: &str = "decompress it first";
const SIGNATURES: [(&[u8], &str, &str); 9] = [
    (b"QFI\xfb", "a qcow2 image", CONVERT),
    (b"KDMV", "a VMDK image", CONVERT),
    (b"vhdxfile", "a VHDX image", CONVERT),
    (b"conectix", "a VHD image", CONVERT),
    (b"\x1f\x8b", "compressed with gzip", UNPACK),
    (b"\xfd7zXZ\0", "compressed with xz", UNPACK),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd", UNPACK),
    (b"BZh", "compressed with bzip2", UNPACK),
    (b"PK\x03\x04", "compressed as a zip archive", UNPACK),
];

fn refusal(reason: impl Into<String>) -> Error {
    Error::with_reason(Errno::EINVAL, reason)
}

fn choose(all: &[Partition], wanted: Option<u32>) -> Result<&Partition> {
    let ufs: Vec<_> = all.iter().filter(|partition| partition.kind == Kind::Ufs).collect();
    let describe = |one: &&Partition| {
        format!("partition={} ({:?}, {} MiB)", one.number, one.label, one.size >> 20)
    };
    let choices = ufs.iter().map(describe).collect::<Vec<_>>().join(", ");
    let choices = if choices.is_empty() { "none".into() } else { choices };
    match (wanted, &ufs[..]) {
        (Some(number), _) => {
            all.iter().find(|partition| partition.number == number).ok_or_else(|| {
                refusal(format!(
                    "the disk has no partition {number}; those of type UFS are: {choices}"
                ))
            })
        }
        (None, [only]) => Ok(only),
        (None, []) if all.iter().any(|partition| partition.kind == Kind::Zfs) => {
            Err(refusal("this disk holds ZFS, not UFS; FreeBSD offers its images in both"))
        }
        (None, []) => Err(refusal("this disk has no partition of type freebsd-ufs")),
        (None, _) => {
            Err(refusal(format!("the disk has several UFS partitions; choose one: {choices}")))
        }
    }
}

/// The error for a disk with no UFS superblock, which says what the disk holds if that is known.
fn identify(disk: &Disk) -> Result<Error> {
    const ZFS_MAGIC: u64 = 0x00ba_b10c;
    let uberblocks = disk.probe(128 << 10, 128 << 10)?.unwrap_or_default();
    let is_uberblock = |block: &[u8]| {
        [ByteOrder::Little, ByteOrder::Big].iter().any(|order| order.u64(block, 0) == ZFS_MAGIC)
    };
    Ok(if uberblocks.chunks(1024).any(is_uberblock) {
        refusal("this is ZFS, not UFS")
    } else {
        refusal("this is not a UFS image: there is no superblock")
    })
}

/// For a disk that has a superblock as a whole. Neither `newfs` nor partitioning wipes what the other has left, so if a
/// partition has a superblock too, only the user knows which is in use. A partition at the very start is that same filesystem.
fn check_unambiguous(disk: &mut Disk) -> Result<()> {
    let (size, mut all) = (disk.size, partitions::label_or_mbr(disk)?.unwrap_or_default());
    all.retain(|one| one.kind == Kind::Ufs && one.start.saturating_add(one.size) <= size);
    if all.iter().any(|one| one.start == 0) {
        return Ok(());
    }
    for Partition { number, start, size, .. } in all {
        disk.narrow(start, size);
        let found = Superblock::find(disk);
        disk.widen();
        if let Ok(Some(_)) = found {
            return Err(refusal(format!(
                "the whole disk has a filesystem, and so has a partition in it; one is left over. \
                 Choose partition={number}, or partition=0 for the whole disk"
            )));
        }
    }
    Ok(())
}

pub(crate) fn locate(
    storage: Box<dyn Storage>,
    partition: Option<u32>,
) -> Result<(Disk, Superblock)> {
    let mut disk = Disk::whole(storage);
    // Check for containers first: one may hold the filesystem's bytes unchanged, superblock
    // included.
    let head = disk.read_vec(0, disk.size.min(8) as usize)?;
    if let Some((_, what, remedy)) = SIGNATURES.iter().find(|known| head.starts_with(known.0)) {
        return Err(refusal(format!("this file is {what}; {remedy}")));
    }
    let table = match partitions::gpt(&disk)? {
        _ if partition == Some(WHOLE_DISK) => None,
        None if partition.is_none() && Superblock::find(&disk)?.is_some() => {
            check_unambiguous(&mut disk)?;
            None
        }
        None => partitions::label_or_mbr(&disk)?,
        table => table,
    };
    if let Some(all) = table {
        let Partition { number, start, size, .. } = *choose(&all, partition)?;
        if start.saturating_add(size) > disk.size {
            return Err(damaged(
                format!("partition {number}"),
                "it reaches past the end of the image",
            ));
        }
        disk.narrow(start, size);
    } else if partition.is_some_and(|number| number != WHOLE_DISK) {
        return Err(refusal("a partition was asked for, but the image has no partition table"));
    }
    match Superblock::find(&disk)? {
        Some(superblock) => Ok((disk, superblock)),
        None => Err(identify(&disk)?),
    }
}
