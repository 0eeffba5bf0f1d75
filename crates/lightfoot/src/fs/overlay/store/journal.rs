//! The framing of the store's files, and replaying the journal.
//!
//! A file is a run of frames. Each has a length, a digest and that many bytes. In the journal a
//! frame is one atomic change, so a frame that a crash has cut short is simply left out.

use std::borrow::Borrow;
use std::collections::HashSet;
use std::io::{self, BufReader, Read};

#[cfg(target_os = "linux")]
use super::format1::{RECORD_TAG, unrecorded_notes};
#[cfg(target_os = "linux")]
use super::record::Op;
use super::state::State;
use super::wire::Wire;
use crate::fs::disk::DiskFile;
use crate::fs::overlay::digest::digest;
use crate::names::is_valid_name;
use crate::types::{Errno, Result};

const HEADER: usize = 16;
/// A long list is cut into frames of about this length, so that it never has to be in memory twice.
const CHUNK: usize = 256 << 10;

fn fill_header(frame: &mut [u8]) {
    let (header, items) = frame.split_at_mut(HEADER);
    header.copy_from_slice(
        [items.len() as u64, digest(0, items)].map(u64::to_le_bytes).as_flattened(),
    );
}

#[cfg(target_os = "linux")]
pub(super) fn frame<T: Wire>(items: impl IntoIterator<Item = impl Borrow<T>>) -> Vec<u8> {
    let mut bytes = vec![0; HEADER];
    items.into_iter().for_each(|item| item.borrow().put(&mut bytes));
    fill_header(&mut bytes);
    bytes
}

/// A frame with nothing in it. It says that every frame before it had reached storage. So a bad
/// frame before a seal is damage, and not the result of a crash.
pub(super) fn seal() -> [u8; HEADER] {
    let mut bytes = [0; HEADER];
    fill_header(&mut bytes);
    bytes
}

/// Writes a list at `offset`, with a seal at its end. Returns the offset after that.
pub(crate) fn write_list<T: Wire>(
    file: &dyn DiskFile,
    mut offset: u64,
    items: impl IntoIterator<Item = impl Borrow<T>>,
) -> Result<u64> {
    let (mut items, mut bytes) = (items.into_iter().peekable(), Vec::new());
    loop {
        bytes.clear();
        if items.peek().is_some() {
            bytes.resize(HEADER, 0);
            while let Some(item) = (bytes.len() < CHUNK).then(|| items.next()).flatten() {
                item.borrow().put(&mut bytes);
            }
            fill_header(&mut bytes);
        }
        let is_last = items.peek().is_none();
        bytes.extend(is_last.then(seal).into_iter().flatten());
        file.write_all_at(&bytes, offset)?;
        offset += bytes.len() as u64;
        if is_last {
            return Ok(offset);
        }
    }
}

struct Reader<'a>(&'a dyn DiskFile, u64);

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(self.0.read_at(buffer, self.1).inspect(|count| self.1 += *count as u64)?)
    }
}

pub(crate) struct Frames<'a> {
    input: BufReader<Reader<'a>>,
    bytes: Vec<u8>,
    /// The offset at which the last good frame ends.
    pub(super) end: u64,
}

pub(super) enum Frame<'a> {
    Good(&'a [u8]),
    /// The frame is complete, but does not match its digest.
    Bad,
    /// The file ends before the frame does.
    Short,
}

impl<'a> Frames<'a> {
    pub(crate) fn new(file: &'a dyn DiskFile) -> Frames<'a> {
        Frames {
            input: BufReader::with_capacity(64 << 10, Reader(file, 0)),
            bytes: Vec::new(),
            end: 0,
        }
    }

    /// The offset at which the last good frame ends.
    pub(crate) fn end(&self) -> u64 {
        self.end
    }

    pub(super) fn next(&mut self) -> Result<Frame<'_>> {
        self.bytes.clear();
        (&mut self.input).take(HEADER as u64).read_to_end(&mut self.bytes)?;
        let &[len, sum] = self.bytes.as_chunks().0 else { return Ok(Frame::Short) };
        let len = u64::from_le_bytes(len);
        if (&mut self.input).take(len).read_to_end(&mut self.bytes)? as u64 != len {
            return Ok(Frame::Short);
        } else if u64::from_le_bytes(sum) != digest(0, &self.bytes[HEADER..]) {
            return Ok(Frame::Bad);
        }
        self.end += self.bytes.len() as u64;
        Ok(Frame::Good(&self.bytes[HEADER..]))
    }

    /// Calls `take` with each item of a list that [`write_list`] has written. EUCLEAN if the list
    /// is damaged.
    pub(crate) fn each<T: Wire>(&mut self, mut take: impl FnMut(T)) -> Result<()> {
        loop {
            let Frame::Good(mut items) = self.next()? else { return Err(Errno::EUCLEAN.into()) };
            if items.is_empty() {
                return Ok(());
            }
            while !items.is_empty() {
                take(T::take(&mut items).ok_or(Errno::EUCLEAN)?);
            }
        }
    }

    pub(crate) fn list<T: Wire>(&mut self) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.each(|item| all.push(item)).map(|()| all)
    }

    /// After a frame that is not good: whether a crash cannot explain it, because a good frame or a
    /// seal follows. `is_whole` says that the bad frame had its full length.
    #[cfg(target_os = "linux")]
    fn is_damage(&mut self, is_whole: bool) -> Result<bool> {
        let mut rest = self.bytes.clone();
        if is_whole && matches!(self.next()?, Frame::Good(_)) {
            return Ok(true);
        }
        rest.extend(self.bytes.iter().filter(|_| is_whole));
        self.input.read_to_end(&mut rest)?;
        let seal = seal();
        Ok(rest.windows(HEADER).any(|bytes| bytes == seal))
    }
}

/// What a journal's good frames build. A crash may have left part of another frame after them.
#[cfg(target_os = "linux")]
pub(super) struct Replayed {
    pub(super) state: State,
    pub(super) extent: Extent,
}

#[cfg(target_os = "linux")]
#[derive(Clone, Copy, Default)]
pub(super) struct Extent {
    /// The offset at which the good frames end.
    pub(super) len: u64,
    /// The journal's length when it was written afresh.
    pub(super) fresh_len: u64,
    /// How many steps look at the whole state, and so make a replay slow.
    pub(super) prunes: u64,
    /// The frames also build records that nothing leads to, which the state lacks.
    pub(super) has_garbage: bool,
}

/// EUCLEAN if the journal is damaged.
#[cfg(target_os = "linux")]
pub(super) fn replay(file: &dyn DiskFile) -> Result<Replayed> {
    let mut frames = Frames::new(file);
    let (replayed, is_whole) = replay_frames(&mut frames, u64::MAX)?;
    if frames.is_damage(is_whole)? { Err(Errno::EUCLEAN.into()) } else { Ok(replayed) }
}

/// The state that the journal's first `len` bytes build. EUCLEAN unless those are whole frames.
#[cfg(target_os = "linux")]
pub(super) fn replay_until(file: &dyn DiskFile, len: u64) -> Result<State> {
    let (Replayed { state, extent }, _) = replay_frames(&mut Frames::new(file), len)?;
    if extent.len == len { Ok(state) } else { Err(Errno::EUCLEAN.into()) }
}

/// Also returns whether it has stopped at a bad frame that has its full length.
#[cfg(target_os = "linux")]
fn replay_frames(frames: &mut Frames, until: u64) -> Result<(Replayed, bool)> {
    let (mut extent, mut state) = (Extent::default(), None::<State>);
    let is_whole = loop {
        if frames.end >= until {
            break false;
        }
        let start = frames.end;
        let mut ops = match frames.next()? {
            Frame::Good(ops) => ops,
            other => break matches!(other, Frame::Bad),
        };
        if ops.is_empty() && extent.fresh_len == 0 {
            extent.fresh_len = start;
        }
        while !ops.is_empty() {
            let is_format_1_record = ops[0] == RECORD_TAG;
            match (Op::take(&mut ops), &mut state) {
                (Some(Op::Settings(settings)), None) => state = Some(State::empty(settings)),
                (Some(op), Some(state)) => {
                    extent.prunes += u64::from(matches!(op, Op::Prune));
                    let notes = is_format_1_record.then(|| unrecorded_notes(&op, state.root()));
                    [op].into_iter()
                        .chain(notes.into_iter().flatten())
                        .for_each(|op| state.apply(op));
                }
                _ => return Err(Errno::EUCLEAN.into()),
            }
        }
    };
    let mut state = state.ok_or(Errno::EUCLEAN)?;
    let count = state.record_count();
    state.prune(|_| false);
    state.shrink_to_fit();
    (extent.len, extent.has_garbage) = (frames.end, state.record_count() < count);
    if is_sound(&state) {
        Ok((Replayed { state, extent }, is_whole))
    } else {
        Err(Errno::EUCLEAN.into())
    }
}

/// Adds the numbers of the data files and bases that the steps in `span` refer to.
#[cfg(target_os = "linux")]
pub(super) fn stored_between(
    file: &dyn DiskFile,
    span: std::ops::Range<u64>,
    all: &mut HashSet<u64>,
) -> Result<()> {
    let mut frames = Frames::new(file);
    while frames.end < span.end {
        let is_within = frames.end >= span.start;
        let Frame::Good(mut ops) = frames.next()? else { return Err(Errno::EUCLEAN.into()) };
        while is_within && !ops.is_empty() {
            all.extend(Op::take(&mut ops).ok_or(Errno::EUCLEAN)?.stored());
        }
    }
    Ok(())
}

/// Whether every reference in `state` leads to a record of the right type, and none leads in a
/// circle. The rest of the overlay relies on this, so every state that is read from storage is
/// checked.
pub(crate) fn is_sound(state: &State) -> bool {
    let (root, record) = (state.settings.root, |ino| state.record(ino));
    let is_dir = |ino| record(ino).is_some_and(|record| record.attributes.file_type.is_dir());
    let (mut named, mut rooted) = (HashSet::from([root]), HashSet::from([root]));
    let has_root = record(root).is_some_and(|record| {
        record.generation == 0
            && !record.has_data()
            && record.origin.as_ref().is_some_and(|origin| origin.0 == root)
    });
    has_root
        && is_dir(root)
        && state.last_ino < 1 << 63
        && state.records().all(|(ino, own)| {
            let (mut way, mut at) = (Vec::new(), ino);
            while own.origin.is_some() && !rooted.contains(&at) {
                match record(at).and_then(|record| record.origin.as_ref()) {
                    Some((parent, name))
                        if is_dir(*parent)
                            && is_valid_name(name)
                            && way.len() < state.records.len() =>
                    {
                        way.push(std::mem::replace(&mut at, *parent));
                    }
                    _ => return false,
                }
            }
            rooted.extend(way);
            own.attributes.ino == ino
                && (!own.has_data() || own.attributes.file_type.is_file())
                && state.entries(ino).all(|(name, entry)| {
                    let fits = |(ino, file_type)| {
                        record(ino).is_some_and(|record| record.attributes.file_type == file_type)
                            && (!is_dir(ino) || named.insert(ino))
                    };
                    is_dir(ino)
                        && is_valid_name(name)
                        && entry.origin.is_none_or(|ino| record(ino).is_some())
                        && entry.node.is_none_or(fits)
                })
        })
}
