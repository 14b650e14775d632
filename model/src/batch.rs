//! A batch of appends to one topic, and the answer to each.

use crate::bytes::{Put, Reader};
use crate::record::Body;
use crate::{Error, ErrorKind, ProducerId, Result, Version};

const JOINED: u8 = 1;
const EXPECTS: u8 = 2;
/// The outcomes of refusals without a reason.
const BRIEFLY_REFUSED: u64 = 7;
const BRIEFLY_FAILED: u64 = 11;

/// Names a batch that a client relays for another producer, which may send it again by any way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    /// That producer.
    pub producer: ProducerId,
    /// The batch's place among that producer's. Numbers rise, may have gaps, and may wrap.
    pub number: u64,
    /// The same for every try at this batch, and not for other records with its number.
    pub digest: u64,
}

impl Origin {
    /// Whether its number is behind that of `other`, by the shorter way round.
    pub fn is_before(&self, other: &Self) -> bool {
        self.number.wrapping_sub(other.number).cast_signed() < 0
    }
}

/// How one record of a batch is to be appended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    /// It shares the fate of the record before it, and so carries no expected
    /// version or id of its own. Outside a `total` topic it has the same key.
    pub joined: bool,
    /// The version that its key must be at.
    pub expect: Option<Version>,
}

/// One record of a batch, read in place.
#[derive(Clone, Copy, Debug)]
pub struct Item<'a> {
    /// How it is to be appended.
    pub terms: Terms,
    /// The record.
    pub body: Body<'a>,
    /// The encoding of `body`, which goes to the log unchanged.
    pub encoded: &'a [u8],
}

impl<'a> Item<'a> {
    /// Appends one record to a batch.
    #[inline]
    pub fn encode(terms: Terms, body: &Body<'_>, batch: &mut Vec<u8>) {
        let joined = if terms.joined { JOINED } else { 0 };
        batch.put_u8(joined | terms.expect.map_or(0, |_| EXPECTS));
        if let Some(version) = terms.expect {
            batch.put_varint(version.0);
        }
        body.encode(batch);
    }

    /// Takes one record off a batch. It checks the shape only.
    #[inline(always)]
    pub fn decode(batch: &mut Reader<'a>) -> Result<Self> {
        let flags = batch.u8()?;
        if flags & !(JOINED | EXPECTS) != 0 {
            return Err(Error::damaged(format!("an append has the unknown flags {flags:#04x}")));
        }
        let expect = if flags & EXPECTS != 0 { Some(Version(batch.varint()?)) } else { None };
        let start = batch.rest();
        let body = Body::decode(batch)?;
        let encoded = &start[..start.len() - batch.rest().len()];
        Ok(Self { terms: Terms { joined: flags & JOINED != 0, expect }, body, encoded })
    }
}

/// What became of one record of a batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It was stored at this version.
    Stored(Version),
    /// Its id was known: the first record with it has this version.
    Duplicate(Version),
    /// Nothing was stored: its key is at this version, not the expected one.
    Conflict(Version),
    /// Nothing was stored, for this reason.
    Refused(Error),
}

impl Outcome {
    /// Appends [`Outcome::Stored`] to a batch's answer.
    #[inline]
    pub fn put_stored(version: Version, answer: &mut Vec<u8>) {
        answer.put_varint(version.0 << 2);
    }

    /// Appends a refusal in one byte, which tells only whether the record is to blame. Only a shard
    /// keeps that form: clients get it [spelt out](Outcome::spell_out).
    pub fn put_brief_refusal(error: &Error, answer: &mut Vec<u8>) {
        let is_to_blame = error.kind() == ErrorKind::BadInput;
        answer.put_varint(if is_to_blame { BRIEFLY_REFUSED } else { BRIEFLY_FAILED });
    }

    /// A batch's `answer` with no brief refusal in it.
    pub fn spell_out(answer: &[u8]) -> Vec<u8> {
        let (mut input, mut out) = (Reader::new(answer), Vec::with_capacity(answer.len()));
        while let Ok(outcome) = Self::decode(&mut input) {
            outcome.encode(&mut out);
        }
        out
    }

    /// Appends it to a batch's answer.
    pub fn encode(&self, answer: &mut Vec<u8>) {
        match self {
            Self::Stored(version) => Self::put_stored(*version, answer),
            Self::Duplicate(version) => answer.put_varint(version.0 << 2 | 1),
            Self::Conflict(version) => answer.put_varint(version.0 << 2 | 2),
            Self::Refused(error) => {
                answer.put_varint(3);
                answer.put_sized(&serde_json::to_vec(error).unwrap_or_default());
            }
        }
    }

    /// Takes the next outcome off a batch's answer.
    #[inline]
    pub fn decode(answer: &mut Reader<'_>) -> Result<Self> {
        let number = answer.varint()?;
        let version = Version(number >> 2);
        Ok(match number & 3 {
            0 => Self::Stored(version),
            1 => Self::Duplicate(version),
            2 => Self::Conflict(version),
            _ if number == BRIEFLY_REFUSED || number == BRIEFLY_FAILED => {
                Self::Refused(Error::new(
                    if number == BRIEFLY_REFUSED { ErrorKind::BadInput } else { ErrorKind::Failed },
                    "refused; append it alone to see why",
                ))
            }
            _ => Self::Refused(
                serde_json::from_slice(answer.sized()?)
                    .map_err(|error| Error::damaged(format!("a refusal is malformed: {error}")))?,
            ),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_and_outcomes_round_trip() {
        let body = Body { key: b"t/k", value: Some(b""), ..Body::default() };
        let terms = Terms { joined: true, expect: Some(Version(0)) };
        let mut bytes = Vec::new();
        Item::encode(terms, &body, &mut bytes);
        let item = Item::decode(&mut Reader::new(&bytes)).unwrap();
        assert_eq!((item.terms, item.body, item.encoded), (terms, body, &bytes[2..]));

        for outcome in [
            Outcome::Stored(Version(1)),
            Outcome::Duplicate(Version(1 << 40)),
            Outcome::Conflict(Version(0)),
            Outcome::Refused(Error::bad_input("no")),
        ] {
            let mut bytes = Vec::new();
            outcome.encode(&mut bytes);
            assert_eq!(Outcome::decode(&mut Reader::new(&bytes)), Ok(outcome));
        }
    }
}
