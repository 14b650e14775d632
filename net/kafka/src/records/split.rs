//! Turning a Kafka batch into a native one for each shard that it has records for.
//!
//! All that can be known to fail is found here, before any part is sent.

use kafka_protocol::ResponseError;
use strandlog_client::ShardBatch;
use strandlog_model::extension::{AppendHook, Extension};
use strandlog_model::record::{Body, put_header};
use strandlog_model::{KeyHash, Order, Pattern, ShardId, TopicInfo, limits};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::decode::{Envelope, NO_TIME, Record};
use super::input::Input;
use super::{CULPRITS, Fault, invalid, keys, time_of, too_large};
use crate::codes::Refusal;

/// What all parts of a batch may take. Escapes, and the topic in every key, make them grow.
const SPLIT_BYTES: usize = 16 << 20;

/// What decides where a batch's records go, and whether they may.
#[derive(Clone, Copy)]
pub(crate) struct Rules<'a> {
    pub topic: &'a TopicInfo,
    pub shards: u16,
    /// The shard of the partition that the producer has asked for.
    pub picked: ShardId,
    /// The keys that the token may append to, unless that is all of the topic's.
    pub scope: Option<&'a [Pattern]>,
    pub schema: Option<&'a dyn Extension>,
}

/// A batch as the shards are to get it.
#[derive(Debug, Default)]
pub(crate) struct Split {
    /// For each shard.
    pub parts: Vec<Option<ShardBatch>>,
    /// The shard of each record.
    pub homes: Vec<ShardId>,
    /// Of all keys, values and headers, if its producer is idempotent. KafkaJS gives a retry new times.
    pub digest: u64,
    /// The same of its first record, whatever its producer.
    pub first_digest: u64,
}

struct Splitter<'a> {
    rules: &'a Rules<'a>,
    schema: Option<Box<dyn AppendHook>>,
    split: Split,
    bytes: usize,
    /// The topic and a slash, and then the rest of the last key.
    key: Vec<u8>,
    keyless: Option<Vec<u8>>,
    headers: Vec<u8>,
}

impl Rules<'_> {
    /// Whether a shard may refuse single records, or have them wait.
    pub fn is_ruled(topic: &TopicInfo) -> bool {
        let settings = &topic.settings;
        settings.schema.is_some() || settings.on_append.is_some() || settings.commit_group.is_some()
    }
}

impl Split {
    pub fn new(envelope: &Envelope<'_>, rules: &Rules<'_>) -> Result<Self, Fault> {
        let mut splitter = Splitter {
            rules,
            schema: rules.schema.map(Extension::hook).transpose().map_err(Refusal::from)?,
            split: Self { parts: vec![None; rules.shards.into()], ..Self::default() },
            bytes: 0,
            key: format!("{}/", rules.topic.name).into_bytes(),
            keyless: None,
            headers: Vec::new(),
        };
        let (is_idempotent, mut count, mut culprits) =
            (envelope.sequence().is_some(), 0, Vec::new());
        let read = envelope.each(|record, batch_bytes| {
            let split = &mut splitter.split;
            if is_idempotent || count == 0 {
                split.digest = xxh3_64_with_seed(record.content, split.digest);
            }
            if count == 0 {
                split.first_digest = split.digest;
            }
            if count as usize == limits::BATCH_RECORDS {
                return Err(too_large(format!("the batch has over {count} records")));
            }
            match splitter.add(record, batch_bytes) {
                Err(refusal) if culprits.len() == CULPRITS => return Err(refusal),
                Err(refusal) => culprits.push((count, refusal)),
                Ok(()) => {}
            }
            count += 1;
            Ok(())
        });
        Fault::of(culprits).map_or(Ok(()), Err)?;
        read?;
        if count == 0 {
            return Err(invalid("the batch has no record").into());
        }
        Ok(splitter.split)
    }
}

impl Splitter<'_> {
    #[inline]
    fn add(&mut self, record: &Record<'_>, batch_bytes: usize) -> Result<(), Refusal> {
        let Rules { topic, shards, picked, scope, .. } = *self.rules;
        let is_total = topic.settings.order == Order::Total;
        let (key, shard) = match record.key {
            Some(key) if key.len() >= limits::KEY_BYTES => return Err(long_key(key.len())),
            Some(key) => {
                self.key.truncate(topic.name.len() + 1);
                keys::put_native(key, &mut self.key, &mut self.headers);
                if self.key.len() > limits::KEY_BYTES {
                    return Err(long_key(self.key.len()));
                }
                (&self.key, topic.shard_of(KeyHash::of(&self.key), shards))
            }
            // They share a key, so each would replace the one before.
            None if topic.settings.keep_last.is_some() || topic.settings.fold.is_some() => {
                return Err(invalid("it has no key, and its topic is compacted"));
            }
            None => {
                let find = || keys::keyless(&topic.name, |it| topic.shard_of(it, shards), picked);
                (&*self.keyless.get_or_insert_with(find), picked)
            }
        };
        let event_time = match record.millis {
            NO_TIME => None,
            millis => Some(time_of(millis).ok_or_else(|| far_time(millis))?),
        };
        self.headers.clear();
        if !matches!(record.headers, [0]) {
            put_headers(Input(record.headers), &mut self.headers)?;
        }
        let (headers, value) = (&self.headers[..], record.value);
        let body = Body { key, event_time, headers, value, ..Body::default() };

        if scope.is_some_and(|scope| !scope.iter().any(|pattern| pattern.matches(key))) {
            let message = format!("this token may not append to {}", String::from_utf8_lossy(key));
            return Err(Refusal::new(ResponseError::TopicAuthorizationFailed, message));
        }
        self.bytes += key.len() + headers.len() + value.map_or(0, <[u8]>::len);
        if self.bytes > SPLIT_BYTES {
            return Err(too_large(format!("with its native keys it has over {SPLIT_BYTES} bytes")));
        }
        let part = self.split.parts[usize::from(shard.0)].get_or_insert_with(|| {
            let share = if is_total || record.key.is_none() { 1 } else { usize::from(shards) };
            let mut part = ShardBatch::with_capacity(batch_bytes * 5 / 4 / share);
            if is_total && Rules::is_ruled(topic) {
                part.set_atomic();
            }
            part
        });
        // Only a size can be wrong by now.
        part.push(&body).map_err(|error| too_large(error.message()))?;
        self.split.homes.push(shard);
        let Some(Err(misfit)) = self.schema.as_mut().map(|schema| schema.check(&body)) else {
            return Ok(());
        };
        let (key, schema) = (String::from_utf8_lossy(key), topic.settings.schema.as_deref());
        let schema = schema.unwrap_or_default();
        Err(invalid(format!("the value for {key} does not fit the schema {schema:?}: {misfit}")))
    }
}

fn put_headers(mut input: Input<'_>, list: &mut Vec<u8>) -> Result<(), Refusal> {
    let malformed = || invalid("its headers are malformed");
    for _ in 0..input.varint().filter(|&count| count >= 0).ok_or_else(malformed)? {
        let name = input.sized().flatten().ok_or_else(malformed)?;
        let name = str::from_utf8(name).map_err(|_| invalid("a header's name is not UTF-8"))?;
        put_header(list, name, input.sized().ok_or_else(malformed)?);
    }
    if input.0.is_empty() { Ok(()) } else { Err(malformed()) }
}

#[cold]
fn long_key(len: usize) -> Refusal {
    let most = limits::KEY_BYTES;
    invalid(format!(
        "its key is too long: {len} bytes, and with its topic and escapes it may have {most}"
    ))
}

#[cold]
fn far_time(millis: i64) -> Refusal {
    let message = format!("its timestamp of {millis} ms is not within the years 1678 to 2261");
    Refusal::new(ResponseError::InvalidTimestamp, message)
}
