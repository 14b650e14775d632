//! The blocks of the log under a codec.
//!
//! Each names its scheme, since it must be readable though its file's header is damaged. So it
//! can also be found in any part of a segment, and be given a form that the store can compress.

use super::{Coding, Place, Scheme};
use crate::bytes::{Put, Reader};
use crate::file::{Kind, checksum};
use crate::{Error, Result};

/// The bytes of a block's header, which stay as they are.
pub const HEADER: usize = 32;
/// Set in the length of a write's last block.
pub const LAST: u32 = 1 << 31;
/// Set in the length of a block that has passed through a codec.
pub const CODED: u32 = 1 << 30;
/// The most that a codec adds to a block of the log.
pub const GROWTH: usize = Scheme::BYTES + super::GROWTH;

/// What precedes the codec's bytes.
const PREFIX: usize = HEADER + Scheme::BYTES;

#[inline]
fn field(header: &[u8; HEADER], at: usize) -> u32 {
    u32::from_le_bytes([header[at], header[at + 1], header[at + 2], header[at + 3]])
}

/// Calls `work` with the place of the block that has `header`, whose length and checksum do not count.
fn at_place<T>(header: &[u8; HEADER], scheme: Scheme, work: impl FnOnce(&Place<'_>) -> T) -> T {
    let mut context = [u8::from(field(header, 4) & LAST != 0); 17];
    context[1..].copy_from_slice(&header[16..]);
    let salt = u64::from(field(header, 8)) | u64::from(field(header, 12)) << 32;
    let position = field(header, 24).into();
    work(&Place { key: scheme.key, kind: Kind::Segment, salt, position, context: &context })
}

/// The header, the scheme and the rest of a block, if it says that it has a codec.
#[inline]
fn split(block: &[u8]) -> Option<(&[u8; HEADER], Scheme, &[u8])> {
    let (header, rest) = block.split_first_chunk().filter(|(it, _)| field(it, 4) & CODED != 0)?;
    let mut rest = Reader::new(rest);
    Some((header, Scheme::decode(&mut rest).ok()?, rest.rest()))
}

/// The scheme that a whole block names.
#[inline]
pub fn scheme_of(block: &[u8]) -> Scheme {
    split(block).map_or(Scheme::PLAIN, |(_, scheme, _)| scheme)
}

impl Coding {
    /// Appends what follows `header` in a block of `entries`. There must be a codec.
    pub fn encode_entries(&self, header: &[u8; HEADER], entries: &[u8], out: &mut Vec<u8>) {
        self.scheme.encode(out);
        at_place(header, self.scheme, |place| self.encode(place, entries, out));
    }

    /// The entries of a whole `block` that has passed through a codec, and whose checksum holds.
    pub fn decode_entries(&self, block: &[u8]) -> Result<Vec<u8>> {
        let (header, scheme, stored) = split(block).ok_or_else(malformed)?;
        at_place(header, scheme, |place| self.decode(scheme.codec, place, stored))
    }

    /// Any `bytes`, with each block of the log that lies whole among them in its loose form,
    /// if it has the present scheme. Gives the scheme of those blocks too.
    pub fn loosen(&self, bytes: &[u8]) -> (Vec<u8>, Scheme) {
        let (mut out, mut found) = (Vec::with_capacity(bytes.len() + 16), Scheme::PLAIN);
        let (mut done, mut at) = (0, 0);
        while at + PREFIX <= bytes.len() {
            let Some(block) = self.block_at(&bytes[at..]) else {
                at += 1;
                continue;
            };
            if let Some((header, scheme, stored)) = split(block)
                && checksum(&block[4..]) == field(header, 0)
                && let Ok(codec) = self.codec_of(scheme)
            {
                found = scheme;
                if scheme == self.scheme
                    && let Some(loose) =
                        at_place(header, scheme, |place| codec.loosen(place, stored))
                {
                    out.put_sized(&bytes[done..at + PREFIX]);
                    out.put_sized(&loose);
                    done = at + block.len();
                }
            }
            // Also past one that has failed, or a value full of headers would take quadratic time.
            at += block.len();
        }
        out.put_sized(&bytes[done..]);
        (out, found)
    }

    /// What claims to be a block under this codec at the start of `bytes`.
    #[inline]
    fn block_at<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        if bytes[HEADER..HEADER + 2] != self.scheme.codec.to_le_bytes() {
            return None;
        }
        let (header, scheme, _) = split(bytes)?;
        let block = bytes.get(..(field(header, 4) & !(LAST | CODED)) as usize)?;
        (block.len() >= PREFIX && self.check(scheme).is_ok()).then_some(block)
    }

    /// The bytes from which [`Coding::loosen`] has made `loose`, while it had the scheme `outer`.
    pub fn tighten(&self, loose: &[u8], outer: Scheme) -> Result<Vec<u8>> {
        let (mut input, mut out) = (Reader::new(loose), Vec::with_capacity(loose.len() / 32 * 33));
        loop {
            let unchanged = input.sized()?;
            out.put(unchanged);
            if input.is_empty() {
                return Ok(out);
            }
            let prefix = unchanged.last_chunk::<PREFIX>().and_then(|prefix| split(prefix));
            let ((header, scheme, _), block) = (prefix.ok_or_else(malformed)?, input.sized()?);
            // Or whoever has a former key could have any block encoded under the present one.
            if scheme != outer {
                return Err(Error::damaged("it holds a loose block under another key"));
            }
            let codec = self.codec_of(scheme)?;
            at_place(header, scheme, |place| codec.tighten(place, block, &mut out))?;
        }
    }
}

fn malformed() -> Error {
    Error::damaged("a block does not name its codec")
}
