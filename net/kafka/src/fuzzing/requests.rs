//! Valid requests of every API and version, made up as their decoder asks for each field.

use bytes::{Buf, BufMut, Bytes, TryGetError};
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::ByteBuf;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::api::{self, Visitor};
use crate::codec::produce::FIRST_KNOWN;

/// Input without end, whose numbers are small enough to serve as lengths and whose strings are `t`s.
struct Inventor {
    version: i16,
    state: u64,
    said: Vec<u8>,
}

/// One request for each version of each API, as it comes after its size. Its correlation id is 7.
pub fn requests(seed: u64) -> Vec<Vec<u8>> {
    let versions = api::all().flat_map(|api| api.versions.clone().map(|it| (api.key, it)));
    let request = |(key, version): (ApiKey, i16)| {
        let known = if key == ApiKey::Produce { version.max(FIRST_KNOWN) } else { version };
        let state = xxh3_64_with_seed(&[key as u8, version as u8], seed);
        let mut body = &api::visit(key, Inventor { version: known, state, said: Vec::new() })[..];
        if known != version {
            let transactional_id = body.get_i16().max(0);
            body.advance(transactional_id as usize);
        }
        let mut out = Vec::new();
        out.put_i16(key as i16);
        out.put_i16(version);
        out.put_i32(7);
        out.put_slice(b"\0\x04test");
        out.put_bytes(0, usize::from(key.request_header_version(version) >= 2));
        out.put_slice(body);
        out
    };
    versions.map(request).collect()
}

impl Visitor for Inventor {
    type Outcome = Vec<u8>;

    fn visit<T: Decodable + PartialEq>(mut self) -> Vec<u8> {
        let version = self.version;
        // A try fails on a null or a tag where the version has none.
        for _ in 0..100_000 {
            self.said.clear();
            if T::decode(&mut self, version).is_ok() {
                return self.said;
            }
        }
        panic!("{} has no version {version}", std::any::type_name::<T>())
    }
}

impl Inventor {
    /// Says one of `choices` in `bytes` bytes.
    fn say(&mut self, bytes: usize, choices: &[i8]) -> i8 {
        self.state = xxh3_64_with_seed(&[], self.state);
        let number = choices[self.state as usize % choices.len()];
        self.said.put_int(number.into(), bytes);
        number
    }
}

impl Buf for Inventor {
    fn remaining(&self) -> usize {
        self.chunk().len()
    }

    fn chunk(&self) -> &[u8] {
        &[0; 16]
    }

    fn advance(&mut self, bytes: usize) {
        self.said.put_bytes(0, bytes);
    }

    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        Ok(self.say(1, &[0, 1, 2, 2, 2, 3]) as u8)
    }

    fn try_get_i8(&mut self) -> Result<i8, TryGetError> {
        Ok(self.say(1, &[0, 0, 1, 2, 2, 4]))
    }

    fn try_get_i16(&mut self) -> Result<i16, TryGetError> {
        Ok(self.say(2, &[-1, 0, 1, 1, 1, 2]).into())
    }

    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        Ok(self.say(4, &[-1, 0, 1, 1, 1, 2]).into())
    }
}

impl ByteBuf for Inventor {
    fn peek_bytes(&mut self, range: std::ops::Range<usize>) -> Bytes {
        vec![b't'; range.len()].into()
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.said.put_bytes(b't', size);
        self.peek_bytes(0..size)
    }
}
