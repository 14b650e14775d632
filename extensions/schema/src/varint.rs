//! The bytes that Avro and Protobuf are both made of.

use crate::misfit::{Fit, misfit};

/// What is left of a value.
#[derive(Clone, Copy)]
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    #[inline]
    pub fn take(&mut self, len: u64) -> Fit<&'a [u8]> {
        let taken = usize::try_from(len).ok().and_then(|len| self.0.split_off(..len));
        taken.map_or_else(|| misfit("is cut short"), Ok)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Fit<[u8; N]> {
        Ok(self.take(N as u64)?.try_into().expect("that many were taken"))
    }

    #[inline]
    pub fn varint(&mut self) -> Fit<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let [byte] = self.array()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 && (shift < 63 || byte < 2) {
                return Ok(number);
            }
        }
        misfit("has a number of more than 64 bits")
    }
}

pub fn put_varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

pub fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)) as u64
}

#[inline]
pub fn unzigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

/// `number` as the narrower type of its field.
#[inline]
pub fn narrow<T: TryFrom<i128>>(number: impl Into<i128>) -> Fit<T> {
    let number = number.into();
    T::try_from(number).or_else(|_| misfit(format_args!("is {number}, which takes over 32 bits")))
}

#[inline]
pub fn utf8(bytes: &[u8]) -> Fit<&str> {
    str::from_utf8(bytes).or_else(|_| misfit("is not UTF-8 text"))
}
