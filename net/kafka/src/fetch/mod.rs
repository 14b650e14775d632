//! Fetch, and the questions about offsets that go with it.
//!
//! A partition's offsets are its shard's, and its leader epoch is that shard's epoch.

mod cursor;
mod offsets;
mod partition;
mod shelf;
mod times;

use std::collections::HashSet;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{join_all, select_all};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::FetchableTopicResponse;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use strandlog_client::Extent;
use strandlog_model::{Offset, ShardId};
use tokio::time::{Instant, sleep_until};

use self::cursor::Allowance;
pub(crate) use self::offsets::{list_offsets, offset_for_leader_epoch};
use self::partition::Partition;
pub(crate) use self::shelf::Shelf;
pub(crate) use self::times::Times;
use crate::call::Call;
use crate::codes::Refusal;
use crate::topics::Topic;

/// The records in one answer, unless its first is larger.
const ANSWER_BYTES: usize = 8 << 20;
/// How long an answer waits for records that are known to be there, whatever its `max_wait_ms`.
const READ_TIME: Duration = Duration::from_secs(1);
/// The lookups that one request has under way.
const LOOKUPS: usize = 64;

pub(crate) async fn fetch(call: &Call, request: FetchRequest) -> FetchResponse {
    let mut response = FetchResponse::default();
    // No session is ever made, so a client names all its partitions each time.
    if request.session_id != 0 || request.session_epoch > 0 {
        return response.with_error_code(ResponseError::FetchSessionIdNotFound.code());
    }
    let began = Instant::now();
    let topics = look_up(request.topics.iter().map(|it| call.topic(&it.topic)).collect()).await;
    // Every read takes in a whole record, so repeats could fill the memory with copies of one.
    let repeat = Err(Refusal::new(ResponseError::InvalidRequest, "the partition is named twice"));
    let (mut finds, mut named) = (Vec::new(), HashSet::new());
    for (asked, topic) in request.topics.iter().zip(&topics) {
        for partition in &asked.partitions {
            let is_new = named.insert((&asked.topic, partition.partition));
            finds.push((if is_new { topic } else { &repeat }, partition));
        }
    }
    let (mut partitions, mut spare_read) = (Vec::with_capacity(finds.len()), true);
    for finds in finds.chunks(LOOKUPS) {
        let places = finds.iter().map(|(topic, asked)| Partition::find(call, topic, asked));
        for (place, (_, asked)) in look_up(places.collect()).await.into_iter().zip(finds) {
            partitions.push(Partition::open(call, asked, place, &mut spare_read));
        }
    }

    let bytes = |number: i32| usize::try_from(number).unwrap_or(0);
    let mut allowance = Allowance::new(call, bytes(request.max_bytes).min(ANSWER_BYTES));
    let wait = Duration::from_millis(bytes(request.max_wait_ms) as u64);
    gather(&mut partitions, &mut allowance, bytes(request.min_bytes), (began, wait)).await;

    look_up(partitions.iter_mut().filter(|it| it.is_stale()).map(|it| it.update(call)).collect())
        .await;
    let mut partitions = partitions.into_iter();
    for asked in &request.topics {
        let own = partitions.by_ref().take(asked.partitions.len());
        let topic = FetchableTopicResponse::default().with_topic(asked.topic.clone());
        response.responses.push(topic.with_partitions(own.map(|it| it.answer(call)).collect()));
    }
    response
}

/// Takes in records until there are `least` bytes of them, or the wait is over.
async fn gather(
    partitions: &mut [Partition<'_>],
    allowance: &mut Allowance<'_>,
    least: usize,
    (began, wait): (Instant, Duration),
) {
    let mut timer = pin!(sleep_until(began));
    loop {
        partitions.iter_mut().for_each(|partition| partition.fill(allowance));
        let is_enough = partitions.iter().map(Partition::bytes).sum::<usize>() >= least
            || partitions.iter().any(Partition::is_over)
            || partitions.is_empty();
        let is_behind = partitions.iter().any(Partition::is_behind) && !allowance.is_spent();
        let deadline = began
            + match (is_enough, is_behind) {
                (true, false) => return,
                (true, true) => READ_TIME,
                (false, true) => wait.max(READ_TIME),
                (false, false) => wait,
            };
        if Instant::now() >= deadline {
            return;
        }
        timer.as_mut().reset(deadline);
        let reads: Vec<_> =
            partitions.iter().filter_map(Partition::changed).map(Box::pin).collect();
        if reads.is_empty() {
            timer.as_mut().await;
        } else {
            tokio::select! {
                _ = select_all(reads) => {}
                () = &mut timer => {}
            }
        }
    }
}

/// Gives the results of `lookups` in order.
async fn look_up<F: Future>(lookups: Vec<F>) -> Vec<F::Output> {
    let (mut results, mut lookups) = (Vec::with_capacity(lookups.len()), lookups.into_iter());
    while lookups.len() > 0 {
        results.extend(join_all(lookups.by_ref().take(LOOKUPS)).await);
    }
    results
}

/// A partition as its shard has it now.
#[derive(Clone, Copy)]
struct Place<'a> {
    topic: &'a Topic,
    shard: ShardId,
    extent: Extent,
}

/// Finds a partition for a client that takes it to be in `epoch`, or has no idea if that is negative.
async fn locate<'a>(
    call: &Call,
    topic: &'a Result<Topic, Refusal>,
    partition: i32,
    epoch: i32,
) -> Result<Place<'a>, ResponseError> {
    let topic = topic.as_ref().map_err(|refusal| refusal.code)?;
    let shard = topic.shard(partition).map_err(|refusal| refusal.code)?;
    let extent = call.client.extent(&topic.info.name, shard).await.map_err(code_of)?;
    // Each of these has the client look again, and after a restart check its position.
    match u32::try_from(epoch) {
        _ if extent.topic != topic.info.id => Err(ResponseError::NotLeaderOrFollower),
        Ok(epoch) if epoch < extent.epoch.0 => Err(ResponseError::FencedLeaderEpoch),
        Ok(epoch) if epoch > extent.epoch.0 => Err(ResponseError::UnknownLeaderEpoch),
        _ => Ok(Place { topic, shard, extent }),
    }
}

impl Place<'_> {
    /// Whether a consumer that stands at `from` has lost records to retention.
    ///
    /// `keep-last` takes records from the front as from anywhere. A consumer that was sent to the
    /// end for that would miss those that are left.
    fn has_expired(&self, from: Offset) -> bool {
        from < self.extent.first && self.topic.info.settings.keep_last.is_none()
    }
}

fn code_of(error: strandlog_model::Error) -> ResponseError {
    Refusal::from(error).code
}
