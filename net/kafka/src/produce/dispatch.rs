//! Splitting one partition's batch, and queueing its parts.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use strandlog_client::{Origin, ShardBatch};
use strandlog_model::{ProducerId, ShardId, TopicId, limits};
use tokio::task;
use xxhash_rust::xxh3::xxh3_128;

use super::outcome::{Batch, Sent, State, refusal_of};
use super::runs::{Mark, Run};
use super::targets::Target;
use crate::call::Call;
use crate::codes::Refusal;
use crate::records::{Envelope, Fault, PLAIN_BYTES, Sequence, Split};

/// Every shard hears from a producer once in this many of its records. A shard that saw none for
/// a whole turn of the sequence could take a new batch for an old one.
const BEACON: u32 = 1 << 26;
/// The version from which a batch may be turned away for [`super::arrivals`]. KafkaJS stops short
/// of it, and may drop a batch that it has to send again while leaders change.
const WATCHED: i16 = 8;
/// After a batch of this size, other connections get a turn.
const TURN_BYTES: usize = 64 << 10;

/// What a request has for one partition.
pub(super) struct Order<'a> {
    pub name: &'a str,
    pub index: i32,
    pub records: Bytes,
    /// How long it may wait for its topic's commit group.
    pub patience: Duration,
}

impl Order<'_> {
    pub async fn dispatch(self, call: &Call, target: &Result<Arc<Target>, Refusal>) -> Batch {
        let sequence = Envelope::open(&self.records).ok().and_then(|it| it.sequence());
        let split = match target {
            Ok(target) => self.split(call, target).await.map(|split| (target, split)),
            Err(refusal) => Err(refusal.clone().into()),
        };
        let content = Mark::Content(split.as_ref().ok().map(|(_, (_, split))| split.first_digest));
        let mark = sequence.map_or(content, Mark::Sequence);
        // A name that is no topic's may be of any length.
        let name = &self.name[..self.name.floor_char_boundary(limits::NAME_BYTES)];
        let run = call.producing.runs.join(&call.client, name, self.index, mark);
        let state = match split {
            Err(fault) => {
                run.foresee(mark, fault.refusal.code);
                State::Refused(fault)
            }
            Ok(_) if !run.is_open() => State::Held,
            Ok((target, (_, split))) if self.may_overtake(call, target, sequence, &split) => {
                let message =
                    "an earlier batch may be under way at another broker; send this again";
                let refusal = Refusal::new(ResponseError::NotLeaderOrFollower, message);
                run.foresee(mark, refusal.code);
                State::Refused(refusal.into())
            }
            Ok((target, split)) => self.send(&run, mark, target, split).await,
        };
        // The parts now count against the client's buffer.
        call.reserve(0).await;
        task::coop::consume_budget().await;
        Batch { run, mark, state }
    }

    fn may_overtake(
        &self,
        call: &Call,
        target: &Target,
        sequence: Option<Sequence>,
        split: &Split,
    ) -> bool {
        // librdkafka waits for the old leader's answers by itself.
        let is_watched = call.is_in_cluster() && call.version >= WATCHED && !call.is_librdkafka();
        sequence.filter(|_| is_watched).is_some_and(|it| {
            let origin = origin_of(it, (target.topic.info.id, self.index), split.digest);
            let next = Sequence { first: it.first.wrapping_add(split.homes.len() as u32), ..it };
            call.producing.arrivals.skips_ahead(&origin, next.number())
        })
    }

    async fn split(&self, call: &Call, target: &Arc<Target>) -> Result<(ShardId, Split), Fault> {
        let picked = target.topic.shard(self.index)?;
        let is_packed = Envelope::open(&self.records)?.may_be_compressed();
        call.reserve_for(2, if is_packed { PLAIN_BYTES } else { self.records.len() }).await;
        let is_slow = is_packed || target.schema.is_some();
        let (records, target) = (self.records.clone(), target.clone());
        let split = move || Split::new(&Envelope::open(&records)?, &target.rules(picked));
        let split = if is_slow {
            let stopped = |_| Refusal::new(ResponseError::NotLeaderOrFollower, "the server stops");
            task::spawn_blocking(split).await.map_err(stopped)?
        } else {
            if self.records.len() >= TURN_BYTES {
                task::yield_now().await;
            }
            split()
        };
        Ok((picked, split?))
    }

    async fn send(
        &self,
        run: &Run,
        mark: Mark,
        target: &Arc<Target>,
        (picked, Split { mut parts, homes, digest, .. }): (ShardId, Split),
    ) -> State {
        let (topic, mut origin) = (&target.topic, None);
        if let Mark::Sequence(sequence) = mark {
            origin = Some(origin_of(sequence, (topic.info.id, self.index), digest));
            if sequence.first % BEACON + homes.len() as u32 >= BEACON {
                for shard in (0..topic.partitions()).flat_map(|index| topic.shard(index)) {
                    parts[usize::from(shard.0)].get_or_insert_with(ShardBatch::default);
                }
            }
        }
        let mut relay = run.relay.lock().await;
        let (mut tickets, mut cut_by) = (Vec::new(), None);
        for (shard, part) in (0..).map(ShardId).zip(parts) {
            let Some(mut part) = part else { continue };
            origin.into_iter().for_each(|origin| part.set_origin(origin));
            part.set_wait_timeout(self.patience);
            match relay.send(&topic.info, shard, part).await {
                Ok(ticket) => tickets.push((shard, ticket)),
                Err(_) if tickets.is_empty() => return State::Held,
                Err(error) => {
                    cut_by = Some(refusal_of(&error));
                    break;
                }
            }
        }
        let (target, records) = (target.clone(), homes.len());
        State::Sent(Sent { target, picked, records, homes, tickets, cut_by, settled: None })
    }
}

/// The name under which the shards know a batch.
fn origin_of(sequence: Sequence, (topic, partition): (TopicId, i32), digest: u64) -> Origin {
    let name: [&[u8]; 4] = [
        &sequence.producer.to_be_bytes(),
        &sequence.epoch.to_be_bytes(),
        &topic.0.to_be_bytes(),
        &partition.to_be_bytes(),
    ];
    Origin { producer: ProducerId(xxh3_128(&name.concat())), number: sequence.number(), digest }
}
