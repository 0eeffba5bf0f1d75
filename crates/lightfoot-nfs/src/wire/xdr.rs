//! XDR (RFC 4506). Decoding borrows from the reply, so no length in it causes an allocation.

use lightfoot::Result;

use super::malformed;

/// The zeros that bring `len` bytes to a whole number of words.
pub fn padding(len: usize) -> &'static [u8] {
    &[0; 3][..len.wrapping_neg() % 4]
}

pub struct Encoder(pub Vec<u8>);

impl Encoder {
    pub fn new() -> Encoder {
        Encoder(Vec::with_capacity(256))
    }

    pub fn u32(mut self, value: u32) -> Encoder {
        self.0.extend(value.to_be_bytes());
        self
    }

    pub fn u64(mut self, value: u64) -> Encoder {
        self.0.extend(value.to_be_bytes());
        self
    }

    pub fn bytes(self, bytes: &[u8]) -> Encoder {
        let mut this = self.u32(bytes.len() as u32);
        this.0.extend_from_slice(bytes);
        this.0.extend_from_slice(padding(bytes.len()));
        this
    }

    pub fn optional<T>(self, value: Option<T>, encode: fn(Encoder, T) -> Encoder) -> Encoder {
        match value {
            Some(value) => encode(self.u32(1), value),
            None => self.u32(0),
        }
    }
}

pub struct Decoder<'a>(pub &'a [u8]);

impl<'a> Decoder<'a> {
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk().ok_or_else(|| malformed("it ends early"))?;
        self.0 = rest;
        Ok(*first)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_be_bytes)
    }

    pub fn bool(&mut self) -> Result<bool> {
        match self.u32()? {
            0 => Ok(false),
            1 => Ok(true),
            _ => Err(malformed("a flag is neither true nor false")),
        }
    }

    pub fn bytes(&mut self, max: usize) -> Result<&'a [u8]> {
        let len = self.u32()? as usize;
        if len > max {
            return Err(malformed("a field is too long"));
        }
        let padded = self.0.split_at_checked(len + padding(len).len());
        let (padded, rest) = padded.ok_or_else(|| malformed("it ends early"))?;
        self.0 = rest;
        Ok(&padded[..len])
    }

    pub fn optional<T>(
        &mut self,
        decode: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.bool()?.then(|| decode(self)).transpose()
    }
}
