//! Partition tables: GPT, MBR, and the BSD label, which stands on a bare disk or inside a slice.

use lightfoot::Result;

use crate::error::damaged;
use crate::format::{ByteOrder, SECTOR};
use crate::storage::Disk;

/// GPT's types for FreeBSD differ only in their first byte.
const GPT_FREEBSD: [u8; 15] = *b"\x7c\x6e\x51\xcf\x6e\xd6\x11\x8f\xf8\x00\x02\x2d\x09\x71\x2b";
const MAX_GPT_ENTRIES: u32 = 4096;
const MBR_ENTRIES: u32 = 4;
const LABEL_MAGIC: u32 = 0x8256_4557;
/// Where a label's entries start. They take the rest of its 512 bytes at most.
const LABEL_ENTRIES: usize = 148;
/// Partition `c`, which by custom covers all the others.
const RAW_ENTRY: usize = LABEL_ENTRIES + 2 * 16;
const SECTOR_SIZES: [u64; 2] = [512, 4096];
const LE: ByteOrder = ByteOrder::Little;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Ufs,
    Zfs,
    /// A slice, which has a label or else is one filesystem. FreeBSD's labels count from their own partition `c`.
    FreeBsdSlice,
    /// NetBSD's and OpenBSD's labels count from the start of the disk.
    OtherBsdSlice,
    Other,
}

pub(crate) struct Partition {
    pub(crate) number: u32,
    pub(crate) kind: Kind,
    pub(crate) start: u64,
    pub(crate) size: u64,
    pub(crate) label: String,
}

pub(crate) fn gpt(disk: &Disk) -> Result<Option<Vec<Partition>>> {
    for sector in SECTOR_SIZES {
        let Some(header) = disk.probe(sector, 92)?.filter(|header| header.starts_with(b"EFI PART"))
        else {
            continue;
        };
        let (table, count, stride) =
            (LE.u64(&header, 72), LE.u32(&header, 80), LE.u32(&header, 84));
        if count > MAX_GPT_ENTRIES || !(128..=4096).contains(&stride) {
            return Err(damaged("the GPT header", "its table has an impossible size"));
        }
        let entries = disk.probe(table.saturating_mul(sector), (count * stride) as usize)?;
        let entries =
            entries.ok_or_else(|| damaged("the GPT header", "its table lies past the end"))?;
        let parse = |(entry, number): (&[u8], u32)| {
            let (first, last) = (LE.u64(entry, 32), LE.u64(entry, 40));
            let units =
                (56..128).step_by(2).map(|at| LE.u16(entry, at)).take_while(|&unit| unit != 0);
            let kind = match (entry[0], entry[1..16] == GPT_FREEBSD) {
                (0xb4, true) => Kind::FreeBsdSlice,
                (0xb6, true) => Kind::Ufs,
                (0xba, true) => Kind::Zfs,
                _ if entry[..16] == [0; 16] => return None,
                _ => Kind::Other,
            };
            Some(Partition {
                number,
                kind,
                start: first.saturating_mul(sector),
                size: last.saturating_add(1).saturating_sub(first).saturating_mul(sector),
                label: String::from_utf16_lossy(&units.collect::<Vec<_>>()),
            })
        };
        let all = entries.chunks(stride as usize).zip(1..).filter_map(parse).collect();
        return with_labels(disk, all, count).map(Some);
    }
    Ok(None)
}

/// A bare label comes first: FreeBSD's boot block puts a made-up MBR in front of one.
pub(crate) fn label_or_mbr(disk: &Disk) -> Result<Option<Vec<Partition>>> {
    if let Some(all) = label(disk, None)? {
        return Ok(Some(all));
    }
    let Some(mbr) = disk.probe(0, 512)?.filter(|mbr| mbr.ends_with(b"\x55\xaa")) else {
        return Ok(None);
    };
    let parse = |(entry, number): (&[u8], u32)| {
        let kind = match entry[4] {
            0 => return None,
            0xa5 => Kind::FreeBsdSlice,
            0xa6 | 0xa9 => Kind::OtherBsdSlice,
            _ => Kind::Other,
        };
        let [start, size] = [8, 12].map(|at| u64::from(LE.u32(entry, at)) * SECTOR);
        Some(Partition { number, kind, start, size, label: format!("s{number}") })
    };
    with_labels(disk, mbr[446..510].chunks(16).zip(1..).filter_map(parse).collect(), MBR_ENTRIES)
        .map(Some)
}

/// Adds the partitions in the slices' labels. As on Linux, their numbers follow the `count` of the outer table.
fn with_labels(disk: &Disk, mut all: Vec<Partition>, count: u32) -> Result<Vec<Partition>> {
    let mut inner = Vec::new();
    for slice in &mut all {
        if matches!(slice.kind, Kind::FreeBsdSlice | Kind::OtherBsdSlice) {
            match label(disk, Some(slice))? {
                Some(found) => inner.extend(found),
                None => slice.kind = Kind::Ufs,
            }
        }
    }
    all.extend(inner.into_iter().zip(count + 1..).map(|(one, number)| Partition { number, ..one }));
    Ok(all)
}

/// The label of `slice`, or of the whole disk. Partition `a` has the number 1.
fn label(disk: &Disk, slice: Option<&Partition>) -> Result<Option<Vec<Partition>>> {
    let (base, name) = slice.map_or((0, ""), |slice| (slice.start, &slice.label));
    // It is in the second sector, except that GNU Parted puts it inside the first.
    for (at, sector) in SECTOR_SIZES.map(|size| (size, size)).into_iter().chain([(64, SECTOR)]) {
        let Some(bytes) = disk.probe(base.saturating_add(at), 512)? else { continue };
        let has_magic =
            |order: &ByteOrder| [0, 132].iter().all(|&at| order.u32(&bytes, at) == LABEL_MAGIC);
        let Some(order) = [LE, ByteOrder::Big].into_iter().find(has_magic) else { continue };
        let bytes_at = |entry: &[u8], at| u64::from(order.u32(entry, at)) * sector;
        let origin = match slice {
            Some(slice) if slice.kind == Kind::OtherBsdSlice => base,
            // Unless `c` is in use as an ordinary partition.
            _ if bytes[RAW_ENTRY + 12] == 0 => bytes_at(&bytes, RAW_ENTRY + 4),
            _ => 0,
        };
        let parse = |(entry, index): (&[u8], u8)| {
            let kind = match entry[12] {
                0 => return None,
                7 => Kind::Ufs,
                27 => Kind::Zfs,
                _ => Kind::Other,
            };
            let size = Some(bytes_at(entry, 0)).filter(|&size| size != 0)?;
            let start = base + bytes_at(entry, 4).checked_sub(origin)?;
            let label = format!("{name}{}", char::from(b'a' + index));
            Some(Partition { number: u32::from(index) + 1, kind, start, size, label })
        };
        let entries = bytes[LABEL_ENTRIES..].chunks_exact(16).take(order.u16(&bytes, 138).into());
        return Ok(Some(entries.zip(0..).filter_map(parse).collect()));
    }
    Ok(None)
}
