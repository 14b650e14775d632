//! This crate's parsers and samples of what they take, for the fuzz target and the tests. It is no
//! part of the API.

mod batches;
mod requests;

use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Decodable;

pub use self::batches::{batches, seal};
pub use self::requests::requests;
use crate::api::{self, Visitor};
use crate::codec::{self, Frame, Head};

/// Decodes a request that comes after its size, and says whether it is valid.
pub fn request(bytes: Vec<u8>) -> bool {
    frame(bytes).is_some_and(|frame| match frame.head.key {
        ApiKey::Produce => codec::produce::request(&frame).is_ok(),
        key => api::visit(key, Decodes(&frame)),
    })
}

/// Does to a partition's records all that Produce does before it appends them, and says whether
/// they are valid.
pub fn records(bytes: Vec<u8>) -> bool {
    crate::records::fuzz(&bytes)
}

fn frame(bytes: Vec<u8>) -> Option<Frame> {
    let head = Head::parse(*bytes.first_chunk()?).ok()?;
    api::manner(head).and_then(|_| Frame::parse(head, bytes.into())).ok()
}

struct Decodes<'a>(&'a Frame);

impl Visitor for Decodes<'_> {
    type Outcome = bool;

    fn visit<T: Decodable + PartialEq>(self) -> bool {
        self.0.request::<T>().is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Agrees(Frame);

    impl Visitor for Agrees {
        type Outcome = bool;

        fn visit<T: Decodable + PartialEq>(self) -> bool {
            let unguarded = T::decode(&mut self.0.body.clone(), self.0.head.version).unwrap();
            self.0.request::<T>().unwrap().value == unguarded
        }
    }

    fn mutate(random: &mut fastrand::Rng, bytes: &mut Vec<u8>) {
        let at = random.usize(..bytes.len());
        match random.u8(..4) {
            0 => bytes[at] = random.u8(..),
            1 => bytes[at] = [0, 0x7f, 0x80, 0xff][random.usize(..4)],
            2 => drop(bytes.splice(at..at, [0xff, 0xff, 0xff, 0xff, 0x07])),
            _ => bytes.truncate(at + 1),
        }
    }

    #[test]
    fn the_guard_changes_no_valid_request_of_any_version() {
        for bytes in (0..8).flat_map(requests) {
            let frame = frame(bytes.clone()).unwrap();
            let head = frame.head;
            assert!(request(bytes), "{head:?}");
            if head.key != ApiKey::Produce || head.version >= codec::produce::FIRST_KNOWN {
                assert!(api::visit(head.key, Agrees(frame)), "{head:?}");
            }
        }
    }

    #[test]
    fn each_sample_of_records_is_valid_and_its_mutations_get_past_the_checksum() {
        let (mut random, mut verdicts) = (fastrand::Rng::with_seed(1), [0; 2]);
        for sample in batches() {
            assert!(records(sample.clone()), "{sample:?}");
            for _ in 0..100 {
                let mut bytes = sample.clone();
                mutate(&mut random, &mut bytes);
                seal(&mut bytes);
                verdicts[usize::from(records(bytes))] += 1;
            }
        }
        assert!(verdicts.iter().all(|&count| count > 100), "{verdicts:?}");
    }

    #[test]
    fn a_mutated_request_is_taken_or_refused_and_never_panics() {
        let (mut random, mut verdicts) = (fastrand::Rng::with_seed(1), [0; 2]);
        for sample in requests(0) {
            for _ in 0..100 {
                let mut bytes = sample.clone();
                (0..random.u8(1..4)).for_each(|_| mutate(&mut random, &mut bytes));
                verdicts[usize::from(request(bytes))] += 1;
            }
        }
        assert!(verdicts.iter().all(|&count| count > 1000), "{verdicts:?}");
    }
}
