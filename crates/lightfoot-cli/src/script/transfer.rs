//! Reading, writing and copying.

use std::io::{IoSlice, IoSliceMut};

use lightfoot::{File, FileType, OpenFlags, Result, Task};

use super::blocking::Step;
use super::call::{Shown, Transfer};
use super::handles::Handles;
use super::raw::{require, unsigned};
use super::result::Value;

/// The most that one read may give. A sparse file could otherwise give gigabytes of zeros.
pub const MAX_READ: usize = 16 << 20;

pub fn start(transfer: &Transfer, handle: &str, handles: &Handles, task: &Task) -> Result<Step> {
    let (Transfer::Read { offset, .. }
    | Transfer::Readv { offset, .. }
    | Transfer::Write { offset, .. }
    | Transfer::Writev { offset, .. }) = *transfer;
    let offset = offset.map(unsigned).transpose()?;
    if let Transfer::Read { count, .. } = *transfer {
        unsigned(count)?;
    }
    let file = match transfer {
        // Whether a change clears the set-id bits depends on who makes it, not on the opener.
        Transfer::Write { .. } | Transfer::Writev { .. } => handles.lend(handle, task)?,
        _ => handles.get(handle)?.try_clone()?.keeping_process_locks(),
    };
    let transfer = transfer.clone();
    Ok(Step::new(may_block(&file), move || match transfer {
        Transfer::Read { count, shown, .. } => Ok(show(read(&file, count as u64, offset)?, shown)),
        Transfer::Readv { sizes, shown, .. } => Ok(show(readv(&file, &sizes, offset)?, shown)),
        Transfer::Write { data, .. } => count(match offset {
            Some(offset) => file.write_at(&data, offset),
            None => file.write_next(&data),
        }),
        Transfer::Writev { pieces, .. } => {
            let buffers: Vec<_> = pieces.iter().map(|piece| IoSlice::new(piece)).collect();
            count(match offset {
                Some(offset) => file.write_vectored_at(&buffers, offset),
                None => file.write_vectored_next(&buffers),
            })
        }
    }))
}

pub fn copy_range(from: (File, Option<i64>), to: (File, Option<i64>), len: i64) -> Result<Value> {
    // Linux takes these as unsigned, and refuses a negative offset late, as one that is too large.
    let [mut from_offset, mut to_offset] = [from.1, to.1].map(|at| at.map(i64::cast_unsigned));
    count(from.0.copy_range(from_offset.as_mut(), &to.0, to_offset.as_mut(), len.cast_unsigned()))
}

pub fn may_block(file: &File) -> bool {
    is_stream(file) && !file.flags().contains(OpenFlags::NONBLOCK)
}

fn is_stream(file: &File) -> bool {
    file.file_type() == FileType::Fifo || super::watches::watcher(file).is_ok()
}

fn count(done: Result<usize>) -> Result<Value> {
    Ok(Value::Number(done? as u64))
}

fn read(file: &File, count: u64, offset: Option<u64>) -> Result<Vec<u8>> {
    match offset {
        Some(offset) => {
            // Linux checks that the file may be read, and then that the whole range is valid. An
            // empty read makes the first check.
            file.read_at(&mut [], offset)?;
            require(offset + count <= i64::MAX as u64)?;
            read_in_pieces(count, |buffer, done| file.read_at(buffer, offset + done))
        }
        // A second read could block, or take another packet.
        None if is_stream(file) => {
            let mut data = vec![0; count.min(MAX_READ as u64 + 1) as usize];
            let length = file.read_next(&mut data)?;
            data.truncate(length);
            Ok(data)
        }
        None => read_in_pieces(count, |buffer, _| file.read_next(buffer)),
    }
}

/// Reads up to `count` bytes, or just over `MAX_READ`, in memory that grows with what is read.
fn read_in_pieces(count: u64, read: impl Fn(&mut [u8], u64) -> Result<usize>) -> Result<Vec<u8>> {
    const PIECE: u64 = 256 << 10;
    let mut data = Vec::new();
    loop {
        let done = data.len();
        let wanted = (count - done as u64).min(PIECE) as usize;
        data.resize(done + wanted, 0);
        let got = read(&mut data[done..], done as u64)?;
        data.truncate(done + got);
        if got < wanted || data.len() as u64 == count || data.len() > MAX_READ {
            return Ok(data);
        }
    }
}

fn readv(file: &File, sizes: &[usize], offset: Option<u64>) -> Result<Vec<u8>> {
    let mut pieces: Vec<_> = sizes.iter().map(|&size| vec![0; size]).collect();
    let mut buffers: Vec<_> = pieces.iter_mut().map(|piece| IoSliceMut::new(piece)).collect();
    let length = match offset {
        Some(offset) => file.read_vectored_at(&mut buffers, offset)?,
        None => file.read_vectored_next(&mut buffers)?,
    };
    let mut data = pieces.concat();
    data.truncate(length);
    Ok(data)
}

fn show(data: Vec<u8>, shown: Shown) -> Value {
    match shown {
        // Too much data stays data, for the runner to refuse.
        Shown::Summed if data.len() <= MAX_READ => {
            Value::Text(format!("{} sum={:08x}", data.len(), adler32(&data)))
        }
        _ => Value::Data(data),
    }
}

fn adler32(data: &[u8]) -> u32 {
    const MODULUS: u32 = 65521;
    let (low, high) = data.iter().fold((1, 0), |(low, high), &byte| {
        let low = (low + u32::from(byte)) % MODULUS;
        (low, (high + low) % MODULUS)
    });
    high << 16 | low
}
