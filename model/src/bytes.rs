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

/// A varint that is measured first, and then written a word at a time.
#[derive(Clone, Copy)]
pub(crate) struct Varint {
    number: u64,
    pub len: usize,
}

impl Varint {
    #[inline(always)]
    pub fn of(number: u64) -> Self {
        // Distances take two to four bytes at random, which a branch would mispredict.
        let len = match number {
            ..0x80 => 1,
            0x80..0x1000_0000 => 2 + usize::from(number >> 14 > 0) + usize::from(number >> 21 > 0),
            _ => varint_len(number),
        };
        Self { number, len }
    }

    /// Writes it from `at` on, and gives its end. It may change the next three bytes too.
    #[inline(always)]
    pub fn write(self, out: &mut [u8], at: usize) -> usize {
        let Self { number, len } = self;
        match len {
            1 => out[at] = number as u8,
            2..=4 => {
                let n = number as u32;
                let halves = n & 0x3fff | n << 2 & 0x3fff_0000;
                let groups = halves & 0x7f_007f | halves << 1 & 0x7f00_7f00;
                let word = groups | 0x80_8080 >> (32 - 8 * len);
                out[at..at + 4].copy_from_slice(&word.to_le_bytes());
            }
            _ => {
                for (group, byte) in out[at..at + len].iter_mut().enumerate() {
                    *byte = (number >> (7 * group)) as u8 | 0x80;
                }
                out[at + len - 1] &= 0x7f;
            }
        }
        at + len
    }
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
            [low, high @ 1..0x80, ref rest @ ..] => {
                self.0 = rest;
                Ok(u64::from(low & 0x7f) | u64::from(high) << 7)
            }
            _ => self.long_varint(),
        }
    }

    #[inline]
    fn long_varint(&mut self) -> Result<u64> {
        if let Some(word) = self.0.first_chunk().map(|word| u32::from_le_bytes(*word))
            && let len @ ..=4 = (!word & 0x8080_8080).trailing_zeros() / 8 + 1
            && let word = word & u32::MAX >> (32 - 8 * len)
            && word >> (8 * len - 8) != 0
        {
            self.0 = &self.0[len as usize..];
            let halves = word & 0x7f_007f | word >> 1 & 0x3f80_3f80;
            return Ok((halves & 0x3fff | halves >> 2 & 0xfff_c000).into());
        }
        self.any_varint()
    }

    fn any_varint(&mut self) -> Result<u64> {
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
    #[inline(always)]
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
            let mut room = [0xff; 16];
            let end = Varint::of(number).write(&mut room, 1);
            assert_eq!(room[1..end], bytes);
            assert_eq!(Reader::new(&bytes).varint(), Ok(number));
            let mut followed = Reader::new(&room[1..]);
            assert_eq!((followed.varint(), followed.rest()), (Ok(number), &room[end..]));
            assert!(Reader::new(&bytes[..bytes.len() - 1]).varint().is_err());
        }
        assert!(Reader::new(&[0xff; 11]).varint().is_err());
        for len in 1..9 {
            let padded = [&[0x81; 8][..len], &[0; 8]].concat();
            assert!(Reader::new(&padded).varint().is_err());
        }
    }
}
