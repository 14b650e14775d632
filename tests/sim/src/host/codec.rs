//! A codec that makes some blocks longer and some shorter, and notices one out of its place.
//!
//! It draws nothing from the seed's dice: all that it does follows from the block.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::NonZeroU16;
use std::ops::RangeInclusive;

use strandlog_model::bytes::{Put, Reader};
use strandlog_model::codec::{Codec, GROWTH, KeyId, Place};
use strandlog_model::{Error, ErrorKind, Result};

/// It writes under the last of these keys.
pub struct Scrambler(pub RangeInclusive<u64>);

impl Scrambler {
    /// Each byte of the contents is stored XOR this, so that a value can still be looked for.
    pub const MASK: u8 = 0x5a;
}

/// Values repeat with this period. A repeat is cut, and one period of it always stays.
const PERIOD: usize = 8;

fn tag(place: &Place<'_>, contents: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    (place, contents).hash(&mut hasher);
    hasher.finish()
}

impl Codec for Scrambler {
    fn id(&self) -> NonZeroU16 {
        NonZeroU16::MAX
    }

    fn key(&self) -> KeyId {
        KeyId(*self.0.end())
    }

    fn check_key(&self, key: KeyId) -> Result<()> {
        let missing = || Error::new(ErrorKind::Unsupported, format!("it needs the key {key}"));
        self.0.contains(&key.0).then_some(()).ok_or_else(missing)
    }

    /// A tag, where and by how much the longest repeat was cut, some filling, and the contents.
    fn encode(&self, place: &Place<'_>, contents: &[u8], out: &mut Vec<u8>) {
        let (tag, mut start, mut longest) = (tag(place, contents), 2 * PERIOD, 0..0);
        // Three in four blocks are not cut, and so grow.
        for at in (PERIOD..contents.len()).take_while(|_| tag & 3 == 0) {
            if contents[at] != contents[at - PERIOD] {
                start = at + 1 + PERIOD;
            } else if (start..at + 1).len() > longest.len() {
                longest = start..at + 1;
            }
        }
        let filling =
            [GROWTH - 17, 0, (tag >> 8) as usize % (GROWTH - 17)][(tag >> 32) as usize % 3];
        out.put(&tag.to_le_bytes());
        [longest.start, longest.len()]
            .into_iter()
            .for_each(|it| out.put(&(it as u32).to_le_bytes()));
        out.put_sized(&[0; GROWTH][..filling]);
        let kept = contents[..longest.start].iter().chain(&contents[longest.end..]);
        out.extend(kept.map(|byte| byte ^ Self::MASK));
    }

    fn decode(&self, place: &Place<'_>, stored: &[u8]) -> Result<Vec<u8>> {
        let mut input = Reader::new(stored);
        let (wanted, at, cut) = (input.u64()?, input.u32()? as usize, input.u32()? as usize);
        input.sized()?;
        let mut contents: Vec<_> = input.rest().iter().map(|byte| byte ^ Self::MASK).collect();
        let rest = contents.split_off(at);
        (at..at + cut).for_each(|at| contents.push(contents[at - PERIOD]));
        contents.extend(rest);
        // No fault of the simulator gets past a checksum.
        assert_eq!(tag(place, &contents), wanted, "a block is decoded out of its place");
        Ok(contents)
    }
}
