//! Decodes a peer's bytes in bounded memory, whatever they claim.
//!
//! `kafka-protocol` allocates an array as soon as it has read its length, and checks that length
//! only against the bytes that remain. An element of one byte can take a hundred in memory, so a
//! request could ask for gigabytes. Here the decoder is told that no more bytes remain than it may
//! still read fields. That bounds the length of each array, and since every element has a field,
//! also the elements of all. No request's shape has to be known for it.

use bytes::{Buf, Bytes};
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};
use strandlog_model::Result;

use super::broken;

/// The numbers, lengths and strings that one message may have. Each byte of a varint counts.
const FIELDS: usize = 1 << 18;

/// A decoded message.
pub(crate) struct Counted<T> {
    pub value: T,
    /// How many fields it had.
    pub fields: usize,
}

struct Metered<'a> {
    bytes: &'a mut Bytes,
    fields_left: usize,
}

/// Takes a `T` off the front of `bytes`. Its strings and bytes are slices of them.
pub(crate) fn decode<T: Decodable>(bytes: &mut Bytes, version: i16) -> Result<T> {
    count(bytes, version).map(|counted| counted.value)
}

pub(super) fn count<T: Decodable>(bytes: &mut Bytes, version: i16) -> Result<Counted<T>> {
    let mut input = Metered { bytes, fields_left: FIELDS };
    match T::decode(&mut input, version) {
        Ok(value) => Ok(Counted { value, fields: FIELDS - input.fields_left }),
        Err(_) if input.fields_left < input.bytes.len() => {
            Err(broken(format!("it is malformed, or has more than {FIELDS} fields")))
        }
        Err(error) => Err(broken(format!("it is malformed: {}", error.to_string().trim_end()))),
    }
}

impl Buf for Metered<'_> {
    fn remaining(&self) -> usize {
        self.bytes.len().min(self.fields_left)
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes[..self.remaining()]
    }

    fn advance(&mut self, bytes: usize) {
        self.fields_left = self.fields_left.saturating_sub(1);
        self.bytes.advance(bytes);
    }
}

/// A string or a batch is one field however long it is, since it is not copied.
impl ByteBuf for Metered<'_> {
    fn peek_bytes(&mut self, range: std::ops::Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.fields_left = self.fields_left.saturating_sub(1);
        self.bytes.split_to(size)
    }

    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        (size <= self.bytes.len()).then(|| self.get_bytes(size)).ok_or(NotEnoughBytesError)
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::{DeleteTopicsRequest, SaslAuthenticateRequest, TopicName};
    use kafka_protocol::protocol::Encodable;

    use super::*;

    fn again<T: Encodable + Decodable>(message: &T, version: i16) -> Result<T> {
        let mut bytes = Vec::new();
        message.encode(&mut bytes, version).unwrap();
        decode(&mut bytes.into(), version)
    }

    #[test]
    fn fields_are_limited_and_their_bytes_are_not() {
        let long = SaslAuthenticateRequest::default().with_auth_bytes(vec![7; 4 * FIELDS].into());
        assert_eq!(again(&long, 2).unwrap(), long);

        let naming =
            |n| DeleteTopicsRequest::default().with_topic_names(vec![TopicName::default(); n]);
        for version in [1, 4] {
            let most = naming(FIELDS / 2 - 8);
            assert_eq!(again(&most, version).unwrap(), most);
            for too_many in [FIELDS / 2 + 8, 2 * FIELDS] {
                let error = again(&naming(too_many), version).unwrap_err();
                assert!(error.message().contains("262144 fields"), "{error}");
            }
        }
    }
}
