//! Writing members to a stream, in the pax format. A member has an extended header only if it needs one.

use std::io::{BufWriter, Write};
use std::ops::Range;

use lightfoot::{File, FileType, Result, device_parts};
use tar::{EntryType, Header};

use crate::member::{Kind, Member};
use crate::pax::{Records, time_text};
use crate::read::BLOCK;

/// The most that a plain header's octal fields hold.
const MAX_ID: u32 = 0o7777777;
const MAX_NUMBER: u64 = 0o77777777777;

pub(crate) struct Writer<W: Write> {
    output: BufWriter<W>,
    buffer: Vec<u8>,
}

/// Puts as much of `text` in `field` as fits. Returns whether all did.
fn put(field: &mut [u8], text: &[u8]) -> bool {
    let len = text.len().min(field.len());
    field[..len].copy_from_slice(&text[..len]);
    len == text.len()
}

/// The start of a sparse file's data, in GNU's format 1.0. An empty part at the end gives the length to GNU tar.
fn sparse_map(len: u64, parts: &[Range<u64>]) -> Vec<u8> {
    let mut map = format!("{}\n", parts.len() + 1).into_bytes();
    for part in parts.iter().chain([&(len..len)]) {
        map.extend(format!("{}\n{}\n", part.start, part.end - part.start).bytes());
    }
    map.resize(map.len().next_multiple_of(BLOCK as usize), 0);
    map
}

impl<W: Write> Writer<W> {
    pub(crate) fn new(output: W) -> Writer<W> {
        Writer { output: BufWriter::with_capacity(64 << 10, output), buffer: vec![0; 64 << 10] }
    }

    fn pad(&mut self, len: u64) -> Result<()> {
        Ok(self
            .output
            .write_all(&[0; BLOCK as usize][..(len.next_multiple_of(BLOCK) - len) as usize])?)
    }

    fn header(&mut self, mut header: Header, kind: EntryType, size: u64) -> Result<()> {
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_cksum();
        Ok(self.output.write_all(header.as_bytes())?)
    }

    /// `data` is the file that a member with parts reads them from.
    pub(crate) fn add(&mut self, member: &Member, data: Option<&File>) -> Result<()> {
        let (mut header, mut records) = (Header::new_ustar(), Records::default());
        let (mut path, mut map, mut parts, mut device) =
            (member.path.clone(), Vec::new(), &[][..], 0);
        let kind = match &member.kind {
            Kind::File { parts: own, .. } => {
                parts = own;
                EntryType::Regular
            }
            Kind::Directory => {
                path.push(b'/');
                EntryType::Directory
            }
            Kind::Symlink(target) | Kind::Link(target) => {
                if !put(&mut header.as_old_mut().linkname, target) {
                    records.add("linkpath", &target[..]);
                }
                if matches!(member.kind, Kind::Link(_)) {
                    EntryType::Link
                } else {
                    EntryType::Symlink
                }
            }
            Kind::Special(FileType::Fifo, _) => EntryType::Fifo,
            &Kind::Special(file_type, number) => {
                device = number;
                if file_type == FileType::CharDevice { EntryType::Char } else { EntryType::Block }
            }
        };
        let stored: u64 = parts.iter().map(|part| part.end - part.start).sum();
        if let Kind::File { len, .. } = member.kind
            && stored < len
        {
            for (key, value) in [
                ("major", &b"1"[..]),
                ("minor", b"0"),
                ("name", &path),
                ("realsize", len.to_string().as_bytes()),
            ] {
                records.add(format!("GNU.sparse.{key}"), value);
            }
            // A reader that knows no sparse files must not take the map and the parts for the file itself.
            (path, map) = ([b"GNUSparseFile.0/", &path[..]].concat(), sparse_map(len, parts));
        }
        let size = map.len() as u64 + stored;
        if !put(&mut header.as_old_mut().name, &path) && map.is_empty() {
            records.add("path", path);
        }
        if size > MAX_NUMBER {
            records.add("size", size.to_string());
        }
        describe(member, device, &mut header, &mut records)?;
        if !records.0.is_empty() {
            let (mut extended, data) = (header.clone(), records.to_bytes());
            extended.as_old_mut().name.fill(0);
            put(&mut extended.as_old_mut().name, b"PaxHeader");
            self.header(extended, EntryType::XHeader, data.len() as u64)?;
            self.output.write_all(&data)?;
            self.pad(data.len() as u64)?;
        }
        self.header(header, kind, size)?;
        self.output.write_all(&map)?;
        data.map(|file| parts.iter().try_for_each(|part| self.copy(file, part.clone())))
            .transpose()?;
        self.pad(size)
    }

    fn copy(&mut self, file: &File, part: Range<u64>) -> Result<()> {
        for offset in part.clone().step_by(self.buffer.len()) {
            let len = (part.end - offset).min(self.buffer.len() as u64) as usize;
            file.read_exact_at(&mut self.buffer[..len], offset)?;
            self.output.write_all(&self.buffer[..len])?;
        }
        Ok(())
    }

    /// Ends the archive.
    pub(crate) fn finish(mut self) -> Result<()> {
        self.output.write_all(&[0; 2 * BLOCK as usize])?;
        Ok(self.output.flush()?)
    }
}

/// Gives the header the member's attributes, and the records those that do not fit.
fn describe(
    member: &Member,
    device: u64,
    header: &mut Header,
    records: &mut Records,
) -> Result<()> {
    let ((major, minor), time) = (device_parts(device), member.modified);
    let seconds = time.seconds().clamp(0, MAX_NUMBER as i64);
    header.set_mode(member.mode);
    header.set_uid(member.uid.min(MAX_ID).into());
    header.set_gid(member.gid.min(MAX_ID).into());
    header.set_mtime(seconds.cast_unsigned());
    header.set_device_major(major)?;
    header.set_device_minor(minor)?;
    for (key, id) in
        [("uid", member.uid), ("gid", member.gid)].into_iter().filter(|(_, id)| *id > MAX_ID)
    {
        records.add(key, id.to_string());
    }
    if (time.seconds(), time.nanoseconds()) != (seconds, 0) {
        records.add("mtime", time_text(time));
    }
    records.add_attributes(member)
}
