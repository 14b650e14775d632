//! Record batches as a test writes and reads them, and the requests that carry them.

use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{FetchRequest, ProduceRequest};
use strandlog_model::KeyHash;

use super::peer::{Peer, topic};
use crate::harness::Server;

/// The version of Produce that tests use.
pub const PRODUCE: i16 = 9;
/// The version of Fetch that tests use.
pub const FETCH: i16 = 12;

/// One record.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// `None` is null, here and below.
    pub key: Option<Vec<u8>>,
    /// Its value.
    pub value: Option<Vec<u8>>,
    /// Names may repeat.
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    /// Its timestamp.
    pub millis: i64,
}

/// A record with no headers, at the time 1,000.
pub fn record(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Record {
    let (key, value) = (Some(key.as_ref().into()), Some(value.as_ref().into()));
    Record { key, value, headers: Vec::new(), millis: 1000 }
}

/// A key of the topic `t` that belongs to the partition `shard` of two.
pub fn key_on(shard: u16) -> String {
    let mut keys = (0..).map(|number| format!("k{number}"));
    keys.find(|key| KeyHash::of(format!("t/{key}").as_bytes()).shard(2).0 == shard).unwrap()
}

/// Records of the topic `t` in a short notation: `0a 1b` is `a` for partition 0, and `b` for 1.
pub fn records(notation: &str) -> Vec<Record> {
    let each = notation.split(' ').map(|word| word.split_at(1));
    each.map(|(shard, value)| record(key_on(shard.parse().unwrap()), value)).collect()
}

/// What a native client reads of the topic `t`, in that notation and by partition.
pub fn stored(server: &Server, token: &[&str]) -> String {
    let mut all = Vec::new();
    for shard in 0..2 {
        let lines = server.json(&[token, &["read", &format!("t/{}", key_on(shard))]].concat());
        all.extend(lines.iter().map(|it| format!("{shard}{}", it["value"].as_str().unwrap())));
    }
    all.join(" ")
}

fn put_number(number: i64, out: &mut Vec<u8>) {
    strandlog_model::bytes::Put::put_varint(out, (number << 1 ^ number >> 63) as u64);
}

fn put_bytes(bytes: Option<&[u8]>, out: &mut Vec<u8>) {
    put_number(bytes.map_or(-1, |bytes| bytes.len() as i64), out);
    out.extend(bytes.unwrap_or_default());
}

fn take_number(input: &mut Bytes) -> i64 {
    let mut reader = strandlog_model::bytes::Reader::new(input);
    let bits = reader.varint().unwrap();
    input.advance(input.len() - reader.rest().len());
    (bits >> 1) as i64 ^ -((bits & 1) as i64)
}

fn take_bytes(input: &mut Bytes) -> Option<Vec<u8>> {
    usize::try_from(take_number(input)).ok().map(|len| input.split_to(len).into())
}

/// A batch of a producer without idempotence.
pub fn batch(records: &[Record]) -> Vec<u8> {
    numbered((-1, -1, -1), records)
}

/// A batch with a producer's id and epoch, and a sequence.
pub fn numbered((producer, epoch, sequence): (i64, i16, i32), records: &[Record]) -> Vec<u8> {
    let (count, time) = (records.len() as i32, records.first().map_or(0, |it| it.millis));
    let mut out = [&[0; 16][..], &[2], &[0; 6], &(count - 1).to_be_bytes()].concat();
    out.extend([time, time, producer].map(i64::to_be_bytes).concat());
    out.extend(epoch.to_be_bytes());
    out.extend([sequence, count].map(i32::to_be_bytes).concat());
    for (place, record) in (0..).zip(records) {
        let mut fields = vec![0];
        [record.millis - time, place].into_iter().for_each(|it| put_number(it, &mut fields));
        [&record.key, &record.value]
            .into_iter()
            .for_each(|it| put_bytes(it.as_deref(), &mut fields));
        put_number(record.headers.len() as i64, &mut fields);
        for (name, value) in &record.headers {
            put_bytes(Some(name), &mut fields);
            put_bytes(value.as_deref(), &mut fields);
        }
        put_bytes(Some(&fields), &mut out);
    }
    seal(out)
}

/// Gives a batch its length and its checksum.
pub fn seal(mut batch: Vec<u8>) -> Vec<u8> {
    let (len, checksum) = (batch.len() as u32 - 12, crc_fast::crc32_iscsi(&batch[21..]));
    batch[8..12].copy_from_slice(&len.to_be_bytes());
    batch[17..21].copy_from_slice(&checksum.to_be_bytes());
    batch
}

/// The records of an answer with their offsets, without control records, and the offset after all.
pub fn unpack(data: &PartitionData) -> (Vec<(i64, Record)>, Option<i64>) {
    let (mut input, mut all, mut next) =
        (data.records.clone().unwrap_or_default(), Vec::new(), None);
    while !input.is_empty() {
        let mut batch = input.split_to(12 + (&input[8..]).get_u32() as usize);
        assert_eq!(seal(batch.to_vec()), batch);
        let (first, is_control) = ((&batch[..]).get_i64(), batch[22] & 0x20 != 0);
        let (last, time) = ((&batch[23..]).get_i32(), (&batch[27..]).get_i64());
        next = Some(first + i64::from(last) + 1);
        batch.advance(57);
        for _ in 0..batch.get_i32() {
            let fields = &mut Bytes::from(take_bytes(&mut batch).unwrap()).slice(1..);
            let (millis, offset) = (time + take_number(fields), first + take_number(fields));
            let (key, value) = (take_bytes(fields), take_bytes(fields));
            let count = take_number(fields);
            let headers = (0..count).map(|_| (take_bytes(fields).unwrap(), take_bytes(fields)));
            let record = Record { key, value, headers: headers.collect(), millis };
            all.extend((!is_control).then_some((offset, record)));
        }
        assert!(batch.is_empty());
    }
    (all, next)
}

/// A Produce of one batch, which waits for its answer.
pub fn produce(name: &str, partition: i32, batch: Vec<u8>) -> ProduceRequest {
    let data = PartitionProduceData::default().with_index(partition);
    let data = vec![data.with_records(Some(batch.into()))];
    let topic = TopicProduceData::default().with_name(topic(name)).with_partition_data(data);
    ProduceRequest::default().with_acks(-1).with_timeout_ms(120_000).with_topic_data(vec![topic])
}

/// A Fetch from each of `places`, a partition and an offset, that does not wait.
pub fn fetch(name: &str, places: &[(i32, i64)]) -> FetchRequest {
    let partitions = places.iter().map(|&(partition, offset)| {
        let asked = FetchPartition::default().with_partition(partition).with_fetch_offset(offset);
        asked.with_partition_max_bytes(1 << 20)
    });
    let topic = FetchTopic::default().with_topic(topic(name)).with_partitions(partitions.collect());
    FetchRequest::default().with_min_bytes(1).with_topics(vec![topic])
}

/// The base offset of an answer, or its error.
pub fn base(answer: &PartitionProduceResponse) -> Result<i64, ResponseError> {
    ResponseError::try_from_code(answer.error_code).map_or(Ok(answer.base_offset), Err)
}

impl Peer {
    /// Produces one batch, and gives its answer.
    #[track_caller]
    pub fn produce(
        &mut self,
        name: &str,
        partition: i32,
        batch: Vec<u8>,
    ) -> PartitionProduceResponse {
        self.send(PRODUCE, &produce(name, partition, batch));
        self.produced()
    }

    /// Waits for the answer to a Produce of one batch.
    #[track_caller]
    pub fn produced(&mut self) -> PartitionProduceResponse {
        self.receive::<ProduceRequest>(PRODUCE).responses.remove(0).partition_responses.remove(0)
    }

    /// Waits for the answer to a Fetch from one topic.
    #[track_caller]
    pub fn fetched(&mut self) -> Vec<PartitionData> {
        self.receive::<FetchRequest>(FETCH).responses.remove(0).partitions
    }

    /// Fetches from one partition, until the answer has something or there is nothing to have.
    #[track_caller]
    pub fn fetch(&mut self, name: &str, partition: i32, offset: i64) -> PartitionData {
        loop {
            self.send(FETCH, &fetch(name, &[(partition, offset)]));
            let data = self.fetched().remove(0);
            if data.error_code != 0 || unpack(&data).1.is_some() || data.high_watermark <= offset {
                return data;
            }
        }
    }

    /// Consumes a partition from `offset` to its end.
    #[track_caller]
    pub fn consume(&mut self, name: &str, partition: i32, mut offset: i64) -> Vec<(i64, Record)> {
        let mut all = Vec::new();
        loop {
            let data = self.fetch(name, partition, offset);
            assert_eq!(ResponseError::try_from_code(data.error_code), None);
            let (records, next) = unpack(&data);
            all.extend(records);
            offset = next.unwrap_or(offset);
            if offset == data.high_watermark {
                return all;
            }
        }
    }
}
