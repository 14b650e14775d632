//! Kafka's integers and strings: big-endian where their width is fixed, and else zigzag varints.

use strandlog_model::bytes::{Put, varint_len};

/// Takes values off the front of a slice. `None` means that the bytes are malformed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    #[inline]
    pub fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    #[inline]
    pub fn u8(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub fn i16(&mut self) -> Option<i16> {
        self.array().map(i16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Option<i32> {
        self.array().map(i32::from_be_bytes)
    }

    pub fn i64(&mut self) -> Option<i64> {
        self.array().map(i64::from_be_bytes)
    }

    /// Unlike a native varint, it need not be in its shortest form.
    #[inline]
    pub fn varint(&mut self) -> Option<i64> {
        let (mut bits, mut shift) = (0_u64, 0);
        while shift < 64 {
            let byte = self.u8()?;
            bits |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some((bits >> 1).cast_signed() ^ -(bits & 1).cast_signed());
            }
            shift += 7;
        }
        None
    }

    /// The `len` bytes that follow, where -1 stands for null.
    #[inline]
    pub fn nullable(&mut self, len: i64) -> Option<Option<&'a [u8]>> {
        if len == -1 { Some(None) } else { self.take(len.try_into().ok()?).map(Some) }
    }

    /// Bytes or null, behind a varint.
    #[inline]
    pub fn sized(&mut self) -> Option<Option<&'a [u8]>> {
        self.varint().and_then(|len| self.nullable(len))
    }

    /// Bytes or null, behind four bytes of length.
    pub fn counted(&mut self) -> Option<Option<&'a [u8]>> {
        self.i32().and_then(|len| self.nullable(len.into()))
    }
}

#[inline]
fn zigzag(number: i64) -> u64 {
    (number << 1 ^ number >> 63).cast_unsigned()
}

#[inline]
pub(super) fn put_signed(number: i64, out: &mut Vec<u8>) {
    out.put_varint(zigzag(number));
}

#[inline]
pub(super) fn signed_len(number: i64) -> usize {
    varint_len(zigzag(number))
}

#[inline]
pub(super) fn put_sized(bytes: Option<&[u8]>, out: &mut Vec<u8>) {
    put_signed(bytes.map_or(-1, |bytes| bytes.len() as i64), out);
    out.put(bytes.unwrap_or_default());
}

#[inline]
pub(super) fn sized_len(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| signed_len(bytes.len() as i64) + bytes.len())
}
