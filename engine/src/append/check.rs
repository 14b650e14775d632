//! Checking a batch's records in place, and noting where each lies.

use std::ops::Range;
use std::sync::Arc;

use strandlog_model::batch::{Item, Outcome};
use strandlog_model::bytes::Reader;
use strandlog_model::prefetch::prefetch_after;
use strandlog_model::{Error, KeyHash, Result, TopicInfo, limits};

use super::{Batch, moved};
use crate::Options;
use crate::topic::Topic;

/// A batch whose records have all passed.
pub(super) struct Checked<'a> {
    /// The topic as it was then.
    pub info: Arc<TopicInfo>,
    pub has_ids: bool,
    records: &'a [u8],
    places: Vec<Place>,
}

/// So few bytes that a batch's places stay in the processor's cache.
#[derive(Clone, Copy)]
struct Place {
    hash: KeyHash,
    body: u32,
    end: u32,
    key: u32,
    key_len: u16,
    /// The bytes of its terms, which lie before its body; 0 if it has neither terms nor an id.
    terms_len: u8,
}

/// One record of a checked batch.
#[derive(Clone, Copy)]
pub(super) struct Record<'a> {
    records: &'a [u8],
    place: &'a Place,
}

impl<'a> Record<'a> {
    /// Its body, encoded.
    #[inline]
    pub fn body(self) -> &'a [u8] {
        &self.records[self.place.body as usize..self.place.end as usize]
    }

    #[inline]
    pub fn key(self) -> &'a [u8] {
        self.place.key(self.records)
    }

    #[inline]
    pub fn hash(self) -> KeyHash {
        self.place.hash
    }

    /// All of it, unless it is to be stored whatever happens.
    #[inline]
    pub fn conditional(self) -> Option<Item<'a>> {
        (self.place.terms_len > 0).then(|| self.place.item(self.records))
    }
}

impl Place {
    #[inline]
    fn key<'a>(&self, records: &'a [u8]) -> &'a [u8] {
        &records[self.key as usize..][..self.key_len.into()]
    }

    #[inline(never)]
    fn item<'a>(&self, records: &'a [u8]) -> Item<'a> {
        let start = self.body as usize - usize::from(self.terms_len);
        Item::decode(&mut Reader::new(&records[start..])).expect("it was decoded before")
    }
}

impl<'a> Checked<'a> {
    /// Checks that each record of `batch` is well formed, and belongs to `topic` on this shard.
    pub fn new(options: &Options, topic: &Topic, batch: &Batch<'a>) -> Result<Self> {
        let records = batch.records;
        if (records.is_empty() && batch.origin().is_none()) || records.len() > limits::BATCH_BYTES {
            let (len, limit) = (records.len(), limits::BATCH_BYTES);
            return Err(Error::bad_input(format!(
                "a batch has {len} bytes; it must have 1 to {limit}"
            )));
        }
        let (info, mut input, mut has_ids) = (topic.info().clone(), Reader::new(records), false);
        let mut places: Vec<Place> = Vec::with_capacity((records.len() / 96).min(4096) + 1);
        let at = |part: &[u8]| (part.as_ptr().addr() - records.as_ptr().addr()) as u32;
        while !input.is_empty() {
            let start = at(input.rest());
            let item = Item::decode(&mut input)
                .map_err(|error| Error::bad_input(format!("a batch is malformed: {error}")))?;
            prefetch_after(item.encoded);
            let key = item.body.key;
            item.body.check()?;
            if item.body.is_snapshot {
                return Err(Error::bad_input("a batch has a snapshot, which cannot be appended"));
            }
            if places.len() == limits::BATCH_RECORDS {
                let limit = limits::BATCH_RECORDS;
                return Err(Error::bad_input(format!("a batch has over {limit} records")));
            }
            if !is_in_topic(key, info.name.as_bytes()) {
                // Its sender may have no right to know that topic's name.
                let key = String::from_utf8_lossy(key);
                return Err(Error::bad_input(format!("{key} is in a batch for another topic")));
            }
            if item.terms.joined {
                let last_key = places.last().map(|last| last.key(records));
                check_joined(&item, last_key, topic.is_total())?;
            }
            let hash = KeyHash::of(key);
            if info.shard_of(hash, options.shards) != options.id {
                return Err(moved("a key of the batch belongs to another shard"));
            }
            has_ids |= item.body.id.is_some();
            let is_conditional = item.terms != Default::default() || item.body.id.is_some();
            let body = at(item.encoded);
            places.push(Place {
                hash,
                body,
                end: body + item.encoded.len() as u32,
                key: at(key),
                key_len: key.len() as u16,
                terms_len: if is_conditional { (body - start) as u8 } else { 0 },
            });
        }
        Ok(Self { info, has_ids, records, places })
    }

    #[inline]
    pub fn each(&self) -> impl ExactSizeIterator<Item = Record<'_>> + Clone {
        self.places.iter().map(|place| Record { records: self.records, place })
    }

    /// The numbers of the records of each atomic append.
    pub fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        let is_joined =
            |place: &Place| place.terms_len > 0 && place.item(self.records).terms.joined;
        self.places.chunk_by(move |_, next| is_joined(next)).scan(0, |start, run| {
            *start += run.len();
            Some(*start - run.len()..*start)
        })
    }

    /// The same batch without the rising `runs`.
    pub fn without(&self, runs: impl Iterator<Item = Range<usize>>) -> Self {
        let (mut places, mut done) = (Vec::new(), 0);
        for run in runs {
            places.extend_from_slice(&self.places[done..run.start]);
            done = run.end;
        }
        places.extend_from_slice(&self.places[done..]);
        Self { info: self.info.clone(), places, ..*self }
    }

    /// The size of the batch as it came.
    pub fn bytes(&self) -> usize {
        self.records.len()
    }

    /// The key of the record with `number`, for as long as the batch lasts.
    pub fn key(&self, number: usize) -> &'a [u8] {
        self.places[number].key(self.records)
    }
}

/// Checks that `outcomes`, which a batch of the same origin got, can answer `records`.
pub(super) fn check_resend(records: &[u8], outcomes: &[u8]) -> Result<()> {
    let (mut records, mut outcomes) = (Reader::new(records), Reader::new(outcomes));
    loop {
        match (Item::decode(&mut records), Outcome::decode(&mut outcomes)) {
            (Ok(_), Ok(_)) => {}
            (Err(_), Err(_)) => return Ok(()),
            _ => return Err(Error::bad_input("another batch has had this number and digest")),
        }
    }
}

/// A topic's name is too short for a call of `memcmp` to pay.
#[inline]
fn is_in_topic(key: &[u8], name: &[u8]) -> bool {
    matches!(key.get(name.len()..), Some([] | [b'/', ..]))
        && key.iter().zip(name).all(|(a, b)| a == b)
}

fn check_joined(item: &Item<'_>, last_key: Option<&[u8]>, total: bool) -> Result<()> {
    let fault = match last_key {
        None => "starts in the middle of an atomic append",
        Some(key) if key != item.body.key && !total => {
            "has an atomic append to several keys, which needs a topic with total order"
        }
        Some(_) if item.terms.expect.is_some() || item.body.id.is_some() => {
            "has an expected version or an id past the first record of an atomic append"
        }
        Some(_) => return Ok(()),
    };
    Err(Error::bad_input(format!("a batch {fault}")))
}
