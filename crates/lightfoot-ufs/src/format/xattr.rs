//! The area of an inode's extended attributes: a run of records, each a multiple of 8 bytes.

use super::ByteOrder;

/// FreeBSD's namespace for what Linux calls `user.`.
pub(crate) const USER: u8 = 1;
const HEADER: usize = 7;

pub(crate) struct Xattr {
    pub(crate) namespace: u8,
    pub(crate) name: Vec<u8>,
    pub(crate) value: Vec<u8>,
}

/// `None` if the area is malformed.
pub(crate) fn parse(order: ByteOrder, mut area: &[u8]) -> Option<Vec<Xattr>> {
    let mut all = Vec::new();
    while area.len() >= HEADER && order.u32(area, 0) != 0 {
        let (record, rest) = area.split_at_checked(order.u32(area, 0) as usize)?;
        let [namespace, padding, name_len] = *record.get(4..)?.first_chunk()?;
        let name_end = HEADER + usize::from(name_len);
        let value =
            record.get(name_end.next_multiple_of(8)..record.len().checked_sub(padding.into())?)?;
        all.push(Xattr {
            namespace,
            name: record[HEADER..name_end].to_vec(),
            value: value.to_vec(),
        });
        area = rest;
    }
    Some(all)
}

pub(crate) fn encode(order: ByteOrder, all: &[Xattr]) -> Vec<u8> {
    let mut area = Vec::new();
    for Xattr { namespace, name, value } in all {
        let (start, padding) = (area.len(), value.len().next_multiple_of(8) - value.len());
        area.extend([0, 0, 0, 0, *namespace, padding as u8, name.len() as u8]);
        for part in [name, value] {
            area.extend(part);
            area.resize(area.len().next_multiple_of(8), 0);
        }
        let len = (area.len() - start) as u32;
        order.put_u32(&mut area, start, len);
    }
    area
}
