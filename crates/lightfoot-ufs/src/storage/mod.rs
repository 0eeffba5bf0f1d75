//! The public [`Storage`] trait, its implementations, and bounds-checked access to one filesystem.

mod disk;
mod image_file;

use crate::lock::RwLock;
use std::sync::Arc;
use std::{fmt, io};

pub(crate) use disk::Disk;
pub use image_file::ImageFile;

/// Bytes of a fixed length that many threads read and write at once.
///
/// A crash may lose any of the writes since the last flush, but never a part of an aligned sector
/// of 512 bytes.
pub trait Storage: Send + Sync + 'static {
    /// The length in bytes.
    fn size(&self) -> u64;

    /// Fills `buffer` from `offset`. The range lies within the size.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;

    /// Writes all of `data` at `offset`. The range lies within the size.
    fn write_at(&self, data: &[u8], offset: u64) -> io::Result<()>;

    /// Returns once every earlier write would outlast a crash.
    fn flush(&self) -> io::Result<()>;

    /// The filesystem has been unmounted, and asks for nothing more. The drop may come much later.
    fn close(&self) {}
}

/// An image in memory. Clones are the same image.
#[derive(Clone)]
pub struct Memory {
    /// Each piece has its own lock, so that threads do not contend.
    pieces: Arc<[Piece]>,
    size: u64,
}

/// Empty until it is written.
type Piece = RwLock<Box<[u8]>>;

const PIECE: usize = 64 << 10;

impl Memory {
    /// An image of zeros, which takes memory only where it is written.
    pub fn new(size: u64) -> Memory {
        Memory {
            pieces: (0..size.div_ceil(PIECE as u64)).map(|_| RwLock::default()).collect(),
            size,
        }
    }

    /// A copy of the bytes.
    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.size as usize];
        for (piece, copy) in self.pieces.iter().zip(bytes.chunks_mut(PIECE)) {
            piece.read().get(..copy.len()).inspect(|piece| copy.copy_from_slice(piece));
        }
        bytes
    }

    /// Each piece in the range, with the offset in it, and where that is in the range.
    fn pieces(
        &self,
        offset: u64,
        len: usize,
    ) -> io::Result<impl Iterator<Item = (&Piece, usize, std::ops::Range<usize>)>> {
        if offset.saturating_add(len as u64) > self.size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let parts = crate::split::split(offset, len, PIECE as u64);
        Ok(parts.map(|(piece, within, part)| (&self.pieces[piece as usize], within, part)))
    }
}

impl From<&[u8]> for Memory {
    fn from(bytes: &[u8]) -> Memory {
        let piece = |chunk: &[u8]| {
            let mut piece = chunk.to_vec();
            piece.resize(PIECE, 0);
            RwLock::new(piece.into())
        };
        Memory { pieces: bytes.chunks(PIECE).map(piece).collect(), size: bytes.len() as u64 }
    }
}

impl Storage for Memory {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        for (piece, within, part) in self.pieces(offset, buffer.len())? {
            match piece.read().get(within..within + part.len()) {
                Some(bytes) => buffer[part].copy_from_slice(bytes),
                None => buffer[part].fill(0),
            }
        }
        Ok(())
    }

    fn write_at(&self, data: &[u8], offset: u64) -> io::Result<()> {
        for (piece, within, part) in self.pieces(offset, data.len())? {
            let mut piece = piece.write();
            if piece.is_empty() {
                *piece = vec![0; PIECE].into();
            }
            piece[within..][..part.len()].copy_from_slice(&data[part]);
        }
        Ok(())
    }

    fn flush(&self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory").field("size", &self.size).finish()
    }
}
