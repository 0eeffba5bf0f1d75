//! Reading members from a stream.
//!
//! The `tar` crate decodes each header. Its iterator is not used, since that gives a hole as zeros, which takes as
//! long as the file claims to be, and does not know pax's sparse files.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;

use lightfoot::{Errno, Error, File, FileType, Result, Timestamp, device_number};
use tar::{GnuExtSparseHeader, GnuSparseHeader, Header};

use crate::member::{Kind, Member, malformed};
use crate::pax::{Records, number};

pub(crate) const BLOCK: u64 = 512;
/// The most that the extended headers and long names of one member may take.
const MAX_HEADERS: u64 = 16 << 20;
/// A global header applies to each later member, so it has to be small.
const MAX_GLOBAL: usize = 16 << 10;
/// The most parts that one sparse file may have.
pub(crate) const MAX_PARTS: usize = 1 << 20;

pub(crate) struct Reader<R> {
    input: BufReader<R>,
    /// How much of the stream has been read.
    position: u64,
    /// Where the present member's data ends.
    data_end: u64,
    global: Records,
}

fn cut_short() -> Error {
    malformed("the archive is cut short")
}

fn damaged(error: io::Error) -> Error {
    // The crate's message may quote a name.
    malformed(format!("a header is damaged: {}", error.to_string().escape_debug()))
}

/// Some writers leave the fields that they have no value for blank.
fn or_zero<T: Default>(field: &[u8], value: io::Result<T>) -> Result<T> {
    if field.iter().all(|byte| b"\0 ".contains(byte)) {
        Ok(T::default())
    } else {
        value.map_err(damaged)
    }
}

fn has_right_sum(header: &Header) -> bool {
    let mut computed = header.clone();
    computed.set_cksum();
    header.cksum().is_ok_and(|sum| computed.cksum().is_ok_and(|own| own == sum))
}

impl<R: Read> Reader<R> {
    pub(crate) fn new(input: R) -> Reader<R> {
        let input = BufReader::with_capacity(64 << 10, input);
        Reader { input, position: 0, data_end: 0, global: Records::default() }
    }

    /// Gives the next `len` bytes to `take`, in pieces.
    fn consume(&mut self, mut len: u64, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        while len > 0 {
            let buffer = self.buffer()?;
            let count = len.min(buffer.len() as u64);
            if count == 0 {
                return Err(cut_short());
            }
            take(&buffer[..count as usize])?;
            self.input.consume(count as usize);
            (self.position, len) = (self.position + count, len - count);
        }
        Ok(())
    }

    fn buffer(&mut self) -> Result<&[u8]> {
        loop {
            match self.input.fill_buf() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                filled => break filled.map(drop)?,
            }
        }
        Ok(self.input.buffer())
    }

    fn fill(&mut self, mut buffer: &mut [u8]) -> Result<()> {
        self.consume(buffer.len() as u64, |piece| Ok(io::Write::write_all(&mut buffer, piece)?))
    }

    fn skip_to(&mut self, position: u64) -> Result<()> {
        let position = position.checked_next_multiple_of(BLOCK).ok_or_else(cut_short)?;
        self.consume(position.saturating_sub(self.position), |_| Ok(()))
    }

    /// `None` at the end of the archive.
    fn header(&mut self) -> Result<Option<Header>> {
        self.skip_to(self.data_end)?;
        let (mut header, at) = (Header::new_old(), self.position);
        // Some writers leave out the blocks of zeros at the end.
        if at > 0 && self.buffer()?.is_empty() {
            return Ok(None);
        }
        self.fill(header.as_mut_bytes())?;
        if header.as_bytes().iter().all(|&byte| byte == 0) {
            Ok(None)
        } else if has_right_sum(&header) {
            Ok(Some(header))
        } else if at == 0 {
            Err(malformed("it is not a tar archive, or is still compressed"))
        } else {
            Err(malformed(format!("the header at byte {at} is damaged")))
        }
    }

    fn expect_data(&mut self, len: u64) -> Result<()> {
        self.data_end = self.position.checked_add(len).ok_or_else(cut_short)?;
        Ok(())
    }

    /// The next member. Its data comes next, and is skipped unless [`Reader::copy_to`] takes it.
    pub(crate) fn next(&mut self) -> Result<Option<Member>> {
        let (mut records, mut left) = (Records(self.global.0.clone()), MAX_HEADERS);
        loop {
            let Some(header) = self.header()? else {
                return if left == MAX_HEADERS { Ok(None) } else { Err(cut_short()) };
            };
            let (kind, len) = (
                header.entry_type().as_byte(),
                or_zero(&header.as_old().size, header.entry_size())?,
            );
            if !b"xXgLKV".contains(&kind) {
                return self.member(&header, len, &records).map(Some);
            }
            let too_large =
                || Error::with_reason(Errno::E2BIG, "a member's extended headers take over 16 MiB");
            let after = left.checked_sub(len.saturating_add(BLOCK)).ok_or_else(too_large)?;
            let mut data = Vec::new();
            self.expect_data(len)?;
            self.consume(len, |piece| Ok(io::Write::write_all(&mut data, piece)?))?;
            let name = || data.split(|&byte| byte == 0).next().unwrap_or_default();
            match kind {
                b'L' => records.add("path", name()),
                b'K' => records.add("linkpath", name()),
                // A volume's label, which is no file.
                b'V' => continue,
                b'g' => {
                    records.0.extend(self.add_global(Records::parse(&data)?)?);
                    continue;
                }
                _ => records.0.extend(Records::parse(&data)?.0),
            }
            left = after;
        }
    }

    fn add_global(&mut self, new: Records) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let size = |records: &Records| {
            records.0.iter().map(|(key, value)| key.len() + value.len() + 64).sum::<usize>()
        };
        if size(&new) <= MAX_GLOBAL {
            self.global.0.retain(|old| new.0.iter().all(|new| new.0 != old.0));
        }
        self.global.0.extend(new.0.iter().cloned());
        if size(&self.global) > MAX_GLOBAL {
            return Err(Error::with_reason(Errno::E2BIG, "the global headers take over 16 KiB"));
        }
        Ok(new.0)
    }

    fn member(&mut self, header: &Header, len: u64, records: &Records) -> Result<Member> {
        let path = records.get("GNU.sparse.name").or(records.get("path"));
        let path = path.map_or_else(|| header.path_bytes().into_owned(), Vec::from);
        let mut member = Member::new(path, Kind::Directory);
        match self.describe(&mut member, header, len, records) {
            Ok(()) => Ok(member),
            Err(error) => Err(crate::at_path("read", &member.path, error)),
        }
    }

    fn describe(
        &mut self,
        member: &mut Member,
        header: &Header,
        len: u64,
        records: &Records,
    ) -> Result<()> {
        let (old, len) = (header.as_old(), records.get("size").map_or(Ok(len), number)?);
        let id = |field, id| {
            u32::try_from(or_zero(field, id)?)
                .map_err(|_| malformed("its owner or group is out of range"))
        };
        (member.uid, member.gid) = (id(&old.uid, header.uid())?, id(&old.gid, header.gid())?);
        member.mode = or_zero(&old.mode, header.mode())? & 0o7777;
        member.modified = Timestamp::new(or_zero(&old.mtime, header.mtime())?.cast_signed(), 0);
        records.read_attributes(
            member,
            [header.username_bytes(), header.groupname_bytes()].map(Option::unwrap_or_default),
        )?;

        let target = || {
            records.get("linkpath").map_or_else(
                || header.link_name_bytes().unwrap_or_default().into_owned(),
                Vec::from,
            )
        };
        let device = || {
            let [major, minor] =
                [header.device_major(), header.device_minor()].map(|part| part.map_err(damaged));
            Result::<_>::Ok(device_number(major?.unwrap_or(0), minor?.unwrap_or(0)))
        };
        let kind = header.entry_type().as_byte();
        // The header of a link or a directory may give a size, although no data follows. Only pax lets a link have any.
        let has_data =
            !(b'1'..=b'6').contains(&kind) || kind == b'1' && records.get("size").is_some();
        self.expect_data(if has_data { len } else { 0 })?;
        member.kind = match kind {
            b'1' => Kind::Link(target()),
            b'2' => Kind::Symlink(target()),
            b'3' => Kind::Special(FileType::CharDevice, device()?),
            b'4' => Kind::Special(FileType::BlockDevice, device()?),
            b'6' => Kind::Special(FileType::Fifo, 0),
            b'5' | b'D' => Kind::Directory,
            b'0' | b'7' if member.path.ends_with(b"/") => Kind::Directory,
            b'0' | b'7' => self.regular_file(len, records)?,
            b'S' => self.old_sparse_file(header, len)?,
            _ => {
                return Err(malformed(format!(
                    "its type '{}' is not supported",
                    kind.escape_ascii()
                )));
            }
        };
        Ok(())
    }

    /// GNU has had three ways to give a sparse file's parts in pax.
    fn regular_file(&mut self, stored: u64, records: &Records) -> Result<Kind> {
        let Some(len) = records.get("GNU.sparse.realsize").or(records.get("GNU.sparse.size"))
        else {
            return Ok(Kind::dense(stored));
        };
        let numbers = match (records.get("GNU.sparse.major"), records.get("GNU.sparse.map")) {
            (Some(b"1"), _) => self.sparse_map()?,
            (None | Some(b"0"), Some(map)) => {
                map.split(|&byte| byte == b',').map(number).collect::<Result<_>>()?
            }
            (None | Some(b"0"), None) => {
                let all = records.0.iter().filter(|record| {
                    matches!(&record.0[..], b"GNU.sparse.offset" | b"GNU.sparse.numbytes")
                });
                all.map(|record| number(&record.1)).collect::<Result<_>>()?
            }
            _ => return Err(malformed("its sparse format is not supported")),
        };
        self.sparse_file(number(len)?, &numbers)
    }

    /// The data starts with lines: the number of parts, and each one's offset and length.
    fn sparse_map(&mut self) -> Result<Vec<u64>> {
        let (mut numbers, mut line, mut block) =
            (Vec::<u64>::new(), Vec::new(), [0; BLOCK as usize]);
        let is_done = |numbers: &[u64]| {
            numbers.first().is_some_and(|&count| numbers.len() as u64 > count.saturating_mul(2))
        };
        while !is_done(&numbers) {
            if self.data_end - self.position < BLOCK || line.len() > 20 {
                return Err(malformed("its map of holes is damaged"));
            }
            check_parts(numbers.first().map_or(0, |&count| count))?;
            self.fill(&mut block)?;
            for &byte in &block {
                match byte {
                    _ if is_done(&numbers) => break,
                    b'\n' => numbers.push(number(&std::mem::take(&mut line))?),
                    _ => line.push(byte),
                }
            }
        }
        Ok(numbers.split_off(1))
    }

    /// The header has the first parts, and blocks between it and the data have the rest.
    fn old_sparse_file(&mut self, header: &Header, stored: u64) -> Result<Kind> {
        let header =
            header.as_gnu().ok_or_else(|| malformed("its sparse format is not supported"))?;
        let mut numbers = Vec::new();
        let mut add = |parts: &[GnuSparseHeader]| {
            for part in parts.iter().filter(|part| !part.is_empty()) {
                numbers.extend([part.offset().map_err(damaged)?, part.length().map_err(damaged)?]);
            }
            check_parts(numbers.len() as u64 / 2)
        };
        add(&header.sparse)?;
        let mut has_more = header.is_extended();
        while has_more {
            let mut more = GnuExtSparseHeader::new();
            self.fill(more.as_mut_bytes())?;
            add(more.sparse())?;
            has_more = more.is_extended();
        }
        self.expect_data(stored)?;
        self.sparse_file(header.real_size().map_err(damaged)?, &numbers)
    }

    /// `numbers` has each part's offset and length. The rest of the member's data must be just those parts.
    fn sparse_file(&self, len: u64, numbers: &[u64]) -> Result<Kind> {
        let (pairs, odd) = numbers.as_chunks();
        let parts =
            Vec::from_iter(pairs.iter().map(|&[start, len]| start..start.saturating_add(len)));
        let is_sound = odd.is_empty()
            && parts
                .iter()
                .flat_map(|part| [part.start, part.end])
                .chain([len, i64::MAX as u64])
                .is_sorted()
            && parts.iter().map(|part| part.end - part.start).sum::<u64>()
                == self.data_end - self.position;
        if is_sound {
            Ok(Kind::File { len, parts })
        } else {
            Err(malformed("its map of holes is damaged"))
        }
    }

    /// Writes the present member's data to its `parts` of `file`.
    pub(crate) fn copy_to(&mut self, file: &File, parts: &[Range<u64>]) -> Result<()> {
        parts.iter().try_for_each(|part| {
            let mut offset = part.start;
            self.consume(part.end - part.start, |piece| {
                file.write_all_at(piece, offset).map(|()| offset += piece.len() as u64)
            })
        })
    }
}

pub(crate) fn check_parts(count: u64) -> Result<()> {
    if count <= MAX_PARTS as u64 {
        Ok(())
    } else {
        Err(Error::with_reason(Errno::E2BIG, "it has over a million holes"))
    }
}
