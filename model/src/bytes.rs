//! The integers and strings from which every stored and sent format is built.
//!
//! Fixed-width integers are little-endian; varints are LEB128, in their shortest form.

use crate::{Error, Result};

/// The most bytes that a varint takes.
pub const VARINT_BYTES: usize = 10;

/// Somewhere to append encoded values.
pub trait Put {
    /// Appends `bytes` as they are.
    fn put(&mut self, bytes: &[u8]);

    /// Appends one byte.
    #[inline]
    fn put_u8(&mut self, byte: u8) {
        self.put(&[byte]);
    }

    /// Appends a varint.
    #[inline]
    fn put_varint(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.put_u8(number as u8 | 0x80);
            number >>= 7;
        }
        self.put_u8(number as u8);
    }

    /// Appends eight bytes.
    #[inline]
    fn put_i64(&mut self, number: i64) {
        self.put(&number.to_le_bytes());
    }

    /// Appends `bytes` behind their length.
    #[inline]
    fn put_sized(&mut self, bytes: &[u8]) {
        self.put_varint(bytes.len() as u64);
        self.put(bytes);
    }
}

impl Put for Vec<u8> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }

    #[inline]
    fn put_u8(&mut self, byte: u8) {
        self.push(byte);
    }
}

/// How many bytes `number` takes as a varint.
#[inline]
pub fn varint_len(number: u64) -> usize {
    (64 - (number | 1).leading_zeros() as usize).div_ceil(7)
}

/// Takes values off the front of a slice. Running out is [`crate::ErrorKind::Damaged`].
#[derive(Clone, Copy, Debug)]
pub struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    /// Starts at the first byte.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// What has not been taken.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    /// Whether all has been taken.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The next `len` bytes.
    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        let (taken, rest) = self.0.split_at_checked(len).ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(taken)
    }

    /// The next `N` bytes.
    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (taken, rest) = self.0.split_first_chunk().ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(*taken)
    }

    /// One byte.
    #[inline]
    pub fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_le_bytes)
    }

    /// Four bytes.
    #[inline]
    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    /// Eight bytes.
    #[inline]
    pub fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// Eight bytes, signed.
    #[inline]
    pub fn i64(&mut self) -> Result<i64> {
        self.array().map(i64::from_le_bytes)
    }

    /// A varint.
    #[inline(always)]
    pub fn varint(&mut self) -> Result<u64> {
        match *self.0 {
            [low @ ..0x80, ref rest @ ..] => {
                self.0 = rest;
                Ok(low.into())
            }
            _ => self.long_varint(),
        }
    }

    #[inline]
    fn long_varint(&mut self) -> Result<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.u8()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return match byte {
                    0 => Err(Error::damaged("a number is longer than it need be")),
                    2.. if shift == 63 => Err(too_large()),
                    _ => Ok(number),
                };
            }
        }
        Err(too_large())
    }

    /// A varint that must fit 32 bits.
    #[inline(always)]
    pub fn varint32(&mut self) -> Result<u32> {
        u32::try_from(self.varint()?).map_err(|_| too_large())
    }

    /// Bytes behind their length.
    #[inline]
    pub fn sized(&mut self) -> Result<&'a [u8]> {
        let len = self.varint32()?;
        self.take(len as usize)
    }

    /// UTF-8 text behind its length.
    pub fn text(&mut self) -> Result<&'a str> {
        str::from_utf8(self.sized()?).map_err(|_| Error::damaged("a text field is not UTF-8"))
    }
}

#[cold]
fn cut_short() -> Error {
    Error::damaged("a field runs past the end of its bytes")
}

#[cold]
fn too_large() -> Error {
    Error::damaged("a number is too large for its field")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn varints_round_trip_at_every_width() {
        for number in (0..64).flat_map(|bit| [(1 << bit) - 1, 1 << bit]).chain([u64::MAX]) {
            let mut bytes = Vec::new();
            bytes.put_varint(number);
            assert_eq!(bytes.len(), varint_len(number));
            assert_eq!(Reader::new(&bytes).varint(), Ok(number));
            assert!(Reader::new(&bytes[..bytes.len() - 1]).varint().is_err());
        }
        assert!(Reader::new(&[0xff; 11]).varint().is_err());
    }
}
