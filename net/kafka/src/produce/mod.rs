//! Produce and InitProducerId.
//!
//! A batch is split by shard, and its parts are queued in the order of the requests. It is
//! answered once every shard has answered. Only the shards know what has been stored.

mod arrivals;
mod dispatch;
mod outcome;
mod runs;
mod targets;

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::TopicProduceResponse;
use kafka_protocol::messages::{
    InitProducerIdRequest, InitProducerIdResponse, ProduceRequest, ProduceResponse,
};

use self::arrivals::Arrivals;
use self::dispatch::Order;
use self::outcome::{Asker, Batch};
use self::runs::Runs;
pub use self::targets::SchemaLoader;
pub(crate) use self::targets::Schemas;
use self::targets::Targets;
use crate::call::Call;
use crate::codes::Refusal;
use crate::unsupported;

/// The records that a request has under way before it waits for them. Each takes memory until its
/// batch is settled, and a few compressed bytes can hold thousands.
const OPEN_RECORDS: usize = 65_536;
/// The first batches of a request, whose answers list their bad records.
const LISTING: usize = 1024;

/// A request's batches, each with its partition.
#[derive(Default)]
struct Batches {
    all: Vec<(i32, Batch)>,
    settled: usize,
    /// The records of those that are not settled.
    open_records: usize,
}

impl Batches {
    async fn push(&mut self, index: i32, mut batch: Batch) {
        if self.all.len() >= LISTING {
            batch.forget_culprits();
        }
        self.open_records += batch.records();
        self.all.push((index, batch));
        if self.open_records > OPEN_RECORDS {
            for (place, (_, batch)) in (self.settled..).zip(&mut self.all[self.settled..]) {
                batch.settle().await;
                if place >= LISTING {
                    batch.forget_culprits();
                }
            }
            (self.settled, self.open_records) = (self.all.len(), 0);
        }
    }
}

/// What a connection keeps for the batches that it has under way.
#[derive(Default)]
pub(crate) struct Producing {
    targets: Targets,
    runs: Runs,
    arrivals: Arrivals,
}

/// Queues the appends of `request`, and gives what waits for their end.
pub(crate) async fn produce(
    call: &Call,
    request: ProduceRequest,
) -> impl Future<Output = ProduceResponse> + Send + use<> {
    let verdict = match request.acks {
        _ if request.transactional_id.is_some() => Err(unsupported::transactions()),
        -1..=1 => Ok(()),
        _ => Err(Refusal::new(ResponseError::InvalidRequiredAcks, "acks must be all, 0 or 1")),
    };
    let patience = Duration::from_millis(request.timeout_ms.try_into().unwrap_or(0));
    let (mut topics, mut batches) = (Vec::new(), Batches::default());
    for topic in request.topic_data {
        let target = match verdict.clone() {
            Ok(()) => call.producing.targets.find(call, &topic.name).await,
            Err(refusal) => Err(refusal),
        };
        let count = topic.partition_data.len();
        for partition in topic.partition_data {
            let (index, records) = (partition.index, partition.records.unwrap_or_default());
            let order = Order { name: &topic.name, index, records, patience };
            batches.push(index, order.dispatch(call, &target).await).await;
        }
        topics.push((topic.name, count));
    }
    for (_, batch) in &batches.all {
        batch.hold_up_next().await;
    }
    let asker = Asker { version: call.version, counts_up: call.is_librdkafka() };
    async move {
        let (mut response, mut batches) = (ProduceResponse::default(), batches.all.into_iter());
        for (name, count) in topics {
            let mut topic = TopicProduceResponse::default().with_name(name);
            for (index, batch) in batches.by_ref().take(count) {
                topic.partition_responses.push(batch.answer(asker).await.with_index(index));
            }
            response.responses.push(topic);
        }
        response
    }
}

/// Draws a producer id. Nothing is stored, so a producer that asks for a new epoch gets a new id,
/// as it does from a broker.
pub(crate) async fn init_producer_id(
    _: &Call,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let response = InitProducerIdResponse::default();
    let code = match getrandom::u64() {
        _ if request.transactional_id.is_some() => unsupported::transactions().code,
        Ok(bits) => return response.with_producer_id((bits >> 1).cast_signed().into()),
        Err(_) => ResponseError::CoordinatorNotAvailable,
    };
    response.with_error_code(code.code()).with_producer_epoch(-1)
}
