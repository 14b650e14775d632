//! The encoding of a record, which is the same in a frame and in the log.
//!
//! A producer writes the [`Body`]. The shard puts a [`Stamp`] in front of it,
//! and readers get those bytes as they were stored.

use crate::bytes::{Put, Reader, VARINT_BYTES, Varint};
use crate::{Error, Offset, Result, Timestamp, TopicId, Version, check_key, limits};

const HAS_VALUE: u8 = 1;
const HAS_EVENT_TIME: u8 = 2;
const HAS_HEADERS: u8 = 4;
const HAS_ID: u8 = 8;
const IS_SNAPSHOT: u8 = 16;

/// The part of a record that its producer decides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Body<'a> {
    /// The whole key, topic included.
    pub key: &'a [u8],
    /// When the event happened, by the producer's word.
    pub event_time: Option<Timestamp>,
    /// The user's append id.
    pub id: Option<&'a [u8]>,
    /// The headers, as [`put_header`] writes them.
    pub headers: &'a [u8],
    /// The value. `None` is null, which differs from empty.
    pub value: Option<&'a [u8]>,
    /// It stands for all of its key's versions up to its own. Only a read gives such a record.
    pub is_snapshot: bool,
}

impl<'a> Body<'a> {
    /// Appends the encoding.
    #[inline]
    pub fn encode(&self, out: &mut impl Put) {
        let flag = |present: bool, flag: u8| if present { flag } else { 0 };
        out.put_u8(
            flag(self.value.is_some(), HAS_VALUE)
                | flag(self.event_time.is_some(), HAS_EVENT_TIME)
                | flag(!self.headers.is_empty(), HAS_HEADERS)
                | flag(self.id.is_some(), HAS_ID)
                | flag(self.is_snapshot, IS_SNAPSHOT),
        );
        out.put_sized(self.key);
        if let Some(time) = self.event_time {
            out.put_i64(time.0);
        }
        if let Some(id) = self.id {
            out.put_sized(id);
        }
        if !self.headers.is_empty() {
            out.put_sized(self.headers);
        }
        if let Some(value) = self.value {
            out.put_sized(value);
        }
    }

    /// The bytes that its encoding takes.
    pub fn encoded_len(&self) -> usize {
        struct Count(usize);
        impl Put for Count {
            fn put(&mut self, bytes: &[u8]) {
                self.0 += bytes.len();
            }
        }
        let mut count = Count(0);
        self.encode(&mut count);
        count.0
    }

    /// Takes one body off `input`. It checks the shape only; see [`Body::check`].
    #[inline(always)]
    pub fn decode(input: &mut Reader<'a>) -> Result<Self> {
        let flags = input.u8()?;
        if flags & !(HAS_VALUE | HAS_EVENT_TIME | HAS_HEADERS | HAS_ID | IS_SNAPSHOT) != 0 {
            return Err(Error::damaged(format!("a record has the unknown flags {flags:#04x}")));
        }
        let has = |flag: u8| flags & flag != 0;
        let body = Self {
            key: input.sized()?,
            event_time: if has(HAS_EVENT_TIME) { Some(Timestamp(input.i64()?)) } else { None },
            id: if has(HAS_ID) { Some(input.sized()?) } else { None },
            headers: if has(HAS_HEADERS) { input.sized()? } else { &[] },
            value: if has(HAS_VALUE) { Some(input.sized()?) } else { None },
            is_snapshot: has(IS_SNAPSHOT),
        };
        // A body has one encoding, so that its size is the same whoever counts it.
        if has(HAS_HEADERS) && body.headers.is_empty() {
            return Err(Error::damaged("a record announces headers and has none"));
        }
        Ok(body)
    }

    /// Checks the key, the headers and every limit.
    #[inline]
    pub fn check(&self) -> Result<()> {
        check_key(self.key)?;
        let is_bare = self.headers.is_empty() && self.id.is_none();
        if is_bare && self.value.is_none_or(|value| value.len() <= limits::VALUE_BYTES) {
            return Ok(());
        }
        self.check_parts()
    }

    fn check_parts(self) -> Result<()> {
        self.check_size("value", self.value.map_or(0, <[u8]>::len), limits::VALUE_BYTES)?;
        self.check_size("header list", self.headers.len(), limits::HEADER_BYTES)?;
        self.check_size("id", self.id.map_or(0, <[u8]>::len), limits::ID_BYTES)?;
        let mut headers = Reader::new(self.headers);
        while !headers.is_empty() {
            take_header(&mut headers).map_err(|error| {
                Error::bad_input(format!("a record's headers are malformed: {error}"))
            })?;
        }
        Ok(())
    }

    #[inline]
    fn check_size(&self, part: &str, len: usize, limit: usize) -> Result<()> {
        if len <= limit {
            return Ok(());
        }
        let key = String::from_utf8_lossy(self.key);
        Err(Error::bad_input(format!(
            "the {part} for {key} is {len} bytes; the limit is {limit} bytes"
        )))
    }

    /// The headers of a checked body, in order. A value may be null.
    pub fn headers(&self) -> impl Iterator<Item = (&'a str, Option<&'a [u8]>)> + use<'a> {
        let mut input = Reader::new(self.headers);
        std::iter::from_fn(
            move || if input.is_empty() { None } else { take_header(&mut input).ok() },
        )
    }
}

/// Appends one header to a list of them.
pub fn put_header(list: &mut Vec<u8>, name: &str, value: Option<&[u8]>) {
    list.put_sized(name.as_bytes());
    list.put_varint(value.map_or(0, |value| value.len() as u64 + 1));
    list.put(value.unwrap_or_default());
}

fn take_header<'a>(input: &mut Reader<'a>) -> Result<(&'a str, Option<&'a [u8]>)> {
    let name = input.text()?;
    let value = input.varint32()?.checked_sub(1).map(|len| input.take(len as usize));
    Ok((name, value.transpose()?))
}

/// The part of a record that its shard decides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    /// Its topic, which also fixes its tenant.
    pub topic: TopicId,
    /// Its place in the topic's share of the shard.
    pub offset: Offset,
    /// Its place in its key.
    pub version: Version,
    /// The broker's time.
    pub time: Timestamp,
    /// Where its key's previous record is.
    pub previous: Option<Offset>,
    /// The version of the topic's schema that it fits; 0 for none.
    pub schema: u32,
}

impl Stamp {
    /// The most bytes that [`Stamp::put_record`] adds to a body.
    pub const MAX_BYTES: usize = 5 + 5 + 3 * VARINT_BYTES + 8 + 5;

    /// Appends a stored record: its length, this stamp and the encoded `body`.
    pub fn put_record(&self, body: &[u8], out: &mut impl Put) {
        let mut start = [0; Self::MAX_BYTES];
        let len = self.write_before(body.len(), &mut start);
        out.put(&start[..len]);
        out.put(body);
    }

    /// Writes what a stored record has in front of a body of `body_len` bytes, and gives the
    /// length of that. It may change the rest of `out` too.
    #[inline(always)]
    pub fn write_before(&self, body_len: usize, out: &mut [u8; Self::MAX_BYTES]) -> usize {
        let back = self.previous.map_or(0, |previous| self.offset.0 - previous.0);
        let (topic, schema) = (Varint::of(self.topic.0.into()), Varint::of(self.schema.into()));
        let (offset, version, back) =
            (Varint::of(self.offset.0), Varint::of(self.version.0), Varint::of(back));
        let len = topic.len + offset.len + version.len + back.len + schema.len + 8 + body_len;
        let mut at = Varint::of(len as u64).write(out, 0);
        at = topic.write(out, at);
        at = offset.write(out, at);
        at = version.write(out, at);
        at = back.write(out, at);
        at = schema.write(out, at);
        out[at..at + 8].copy_from_slice(&self.time.0.to_le_bytes());
        at + 8
    }

    /// Takes a stamp off the bytes that follow a stored record's length.
    #[inline(always)]
    pub fn decode(input: &mut Reader<'_>) -> Result<Self> {
        let topic = TopicId(input.varint32()?);
        let offset = Offset(input.varint()?);
        let version = Version(input.varint()?);
        let previous = match input.varint()? {
            0 => None,
            back => Some(Offset(offset.0.checked_sub(back).ok_or_else(|| {
                Error::damaged("a record's previous one lies before the start of its topic")
            })?)),
        };
        let schema = input.varint32()?;
        Ok(Self { topic, offset, version, previous, schema, time: Timestamp(input.i64()?) })
    }
}

/// A stored record, read in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored<'a> {
    /// What the shard decided.
    pub stamp: Stamp,
    /// What the producer decided.
    pub body: Body<'a>,
    /// All of its bytes, the length included.
    pub bytes: &'a [u8],
}

impl<'a> Stored<'a> {
    /// Takes one stored record off `input`.
    #[inline(always)]
    pub fn decode(input: &mut Reader<'a>) -> Result<Self> {
        let start = input.rest();
        let mut fields = Reader::new(input.sized()?);
        let bytes = &start[..start.len() - input.rest().len()];
        Ok(Self { stamp: Stamp::decode(&mut fields)?, body: Body::decode(&mut fields)?, bytes })
    }

    /// The stored records that lie end to end in `bytes`. It stops after an error.
    #[inline]
    pub fn each(bytes: &'a [u8]) -> impl Iterator<Item = Result<Self>> {
        let mut input = Reader::new(bytes);
        std::iter::from_fn(move || {
            (!input.is_empty())
                .then(|| Self::decode(&mut input).inspect_err(|_| input = Reader::new(&[])))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, option, prelude::*};

    use super::*;

    proptest! {
        #[test]
        fn a_record_round_trips(
            value in option::of(vec(any::<u8>(), 0..300)),
            id in option::of(vec(any::<u8>(), 0..9)),
            event_time in any::<Option<i64>>(),
            headers in vec(("[ab]{0,2}", option::of(vec(any::<u8>(), 0..3))), 0..4),
            offset in 1..u64::MAX,
            first in any::<bool>(),
        ) {
            let mut list = Vec::new();
            for (name, value) in &headers {
                put_header(&mut list, name, value.as_deref());
            }
            let body = Body {
                key: b"t/k",
                event_time: event_time.map(Timestamp),
                id: id.as_deref(),
                headers: &list,
                value: value.as_deref(),
                is_snapshot: first,
            };
            let previous = (!first).then_some(Offset(offset / 2));
            let stamp = Stamp { offset: Offset(offset), previous, ..Stamp::default() };
            let (mut encoded, mut bytes) = (Vec::new(), Vec::new());
            body.encode(&mut encoded);
            stamp.put_record(&encoded, &mut bytes);

            let stored = Stored::decode(&mut Reader::new(&bytes)).unwrap();
            prop_assert_eq!(stored, Stored { stamp, body, bytes: &bytes });
            prop_assert_eq!(stored.body.check(), Ok(()));
            prop_assert!(body.headers().eq(headers.iter().map(|(n, v)| (n.as_str(), v.as_deref()))));
            for cut in 0..bytes.len() {
                prop_assert!(Stored::decode(&mut Reader::new(&bytes[..cut])).is_err());
            }
        }
    }

    #[test]
    fn a_body_has_one_encoding() {
        assert!(Body::decode(&mut Reader::new(b"\x00\x01t")).is_ok());
        for longer in [b"\x00\x81\x00t", b"\x04\x01t\x00"] {
            assert!(Body::decode(&mut Reader::new(longer)).is_err());
        }
    }

    #[test]
    fn an_oversized_value_is_refused_with_the_limit() {
        let value = vec![0; limits::VALUE_BYTES + 1];
        let body = |len| Body { key: b"t/k", value: Some(&value[..len]), ..Body::default() };
        assert_eq!(body(limits::VALUE_BYTES).check(), Ok(()));
        assert!(body(value.len()).check().unwrap_err().message().contains("limit is 8388608"));
    }
}
