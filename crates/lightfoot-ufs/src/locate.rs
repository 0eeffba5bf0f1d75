//! Finding the filesystem in an image, or saying what the image is instead.

use lightfoot::{Errno, Error, Result};

use crate::error::damaged;
use crate::format::{ByteOrder, Superblock};
use crate::storage::{Disk, Storage};

/// The partition types `freebsd-ufs` and `freebsd-zfs`, as GPT stores them.
const UFS_TYPE: [u8; 16] = *b"\xb6\x7c\x6e\x51\xcf\x6e\xd6\x11\x8f\xf8\x00\x02\x2d\x09\x71\x2b";
const ZFS_TYPE: [u8; 16] = *b"\xba\x7c\x6e\x51\xcf\x6e\xd6\x11\x8f\xf8\x00\x02\x2d\x09\x71\x2b";
const MAX_PARTITIONS: u32 = 4096;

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

struct Partition {
    number: u32,
    kind: [u8; 16],
    start: u64,
    size: u64,
    label: String,
}

fn partitions(disk: &Disk) -> Result<Option<Vec<Partition>>> {
    for sector in [512, 4096] {
        let Some(header) = disk.probe(sector, 92)?.filter(|header| header.starts_with(b"EFI PART"))
        else {
            continue;
        };
        let le = ByteOrder::Little;
        let (table, count, stride) =
            (le.u64(&header, 72), le.u32(&header, 80), le.u32(&header, 84));
        if count > MAX_PARTITIONS || !(128..=4096).contains(&stride) {
            return Err(damaged("the GPT header", "its table has an impossible size"));
        }
        let entries = disk.probe(table.saturating_mul(sector), (count * stride) as usize)?;
        let entries =
            entries.ok_or_else(|| damaged("the GPT header", "its table lies past the end"))?;
        let parse = |(entry, number): (&[u8], u32)| {
            let (first, last) = (le.u64(entry, 32), le.u64(entry, 40));
            let units =
                (56..128).step_by(2).map(|at| le.u16(entry, at)).take_while(|&unit| unit != 0);
            Some(Partition {
                number,
                kind: *entry.first_chunk().filter(|kind| **kind != [0; 16])?,
                start: first.saturating_mul(sector),
                size: last.saturating_add(1).saturating_sub(first).saturating_mul(sector),
                label: String::from_utf16_lossy(&units.collect::<Vec<_>>()),
            })
        };
        return Ok(Some(entries.chunks(stride as usize).zip(1..).filter_map(parse).collect()));
    }
    Ok(None)
}

fn refusal(reason: impl Into<String>) -> Error {
    Error::with_reason(Errno::EINVAL, reason)
}

fn choose(all: &[Partition], wanted: Option<u32>) -> Result<&Partition> {
    let ufs: Vec<_> = all.iter().filter(|partition| partition.kind == UFS_TYPE).collect();
    let describe = |one: &&Partition| {
        format!("partition={} ({:?}, {} MiB)", one.number, one.label, one.size >> 20)
    };
    let choices = ufs.iter().map(describe).collect::<Vec<_>>().join(", ");
    match (wanted, &ufs[..]) {
        (Some(number), _) => {
            all.iter().find(|partition| partition.number == number).ok_or_else(|| {
                refusal(format!(
                    "the disk has no partition {number}; those of type UFS are: {choices}"
                ))
            })
        }
        (None, [only]) => Ok(only),
        (None, []) if all.iter().any(|partition| partition.kind == ZFS_TYPE) => {
            Err(refusal("this disk holds ZFS, not UFS; FreeBSD offers its images in both"))
        }
        (None, []) => Err(refusal("this GPT disk has no partition of type freebsd-ufs")),
        (None, _) => {
            Err(refusal(format!("the disk has several UFS partitions; choose one: {choices}")))
        }
    }
}

/// The error for a disk with no UFS superblock, which says what the disk holds if that is known.
fn identify(disk: &Disk) -> Result<Error> {
    const ZFS_MAGIC: u64 = 0x00ba_b10c;
    let head = disk.read_vec(0, disk.size.min(512) as usize)?;
    let uberblocks = disk.probe(128 << 10, 128 << 10)?.unwrap_or_default();
    let is_uberblock = |block: &[u8]| {
        [ByteOrder::Little, ByteOrder::Big].iter().any(|order| order.u64(block, 0) == ZFS_MAGIC)
    };
    Ok(if uberblocks.chunks(1024).any(is_uberblock) {
        refusal("this is ZFS, not UFS")
    } else if head.get(510..) == Some(b"\x55\xaa") {
        refusal("there is no UFS superblock; if this is an MBR disk, copy its partition out first")
    } else {
        refusal("this is not a UFS image: there is no superblock")
    })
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
    if let Some(all) = partitions(&disk)? {
        let Partition { number, start, size, .. } = *choose(&all, partition)?;
        if start.saturating_add(size) > disk.size {
            return Err(damaged(
                format!("partition {number}"),
                "it reaches past the end of the image",
            ));
        }
        disk.narrow(start, size);
    } else if partition.is_some() {
        return Err(refusal("a partition was asked for, but the image has no GPT"));
    }
    match Superblock::find(&disk)? {
        Some(superblock) => Ok((disk, superblock)),
        None => Err(identify(&disk)?),
    }
}
