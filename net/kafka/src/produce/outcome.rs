//! Making one answer out of what the shards have done with a batch's parts.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, PartitionProduceResponse,
};
use strandlog_client::{BatchTicket, Miss};
use strandlog_model::{Error, ErrorKind, Offset, ShardId};

use super::runs::{Mark, Run};
use super::targets::Target;
use crate::codes::Refusal;
use crate::records::Fault;

/// The version from which an answer has messages.
const MESSAGES: i16 = 8;
/// The version from which clients know `KafkaStorageError`.
const STORAGE_ERRORS: i16 = 4;

/// Who is to get an answer.
#[derive(Clone, Copy)]
pub(super) struct Asker {
    pub version: i16,
    /// It gives a batch's records the offsets from the base on, even if that is -1.
    pub counts_up: bool,
}

/// A batch that has yet to be answered.
pub(super) struct Batch {
    pub run: Arc<Run>,
    pub mark: Mark,
    pub state: State,
}

pub(super) enum State {
    /// None of it was sent, by its own fault.
    Refused(Fault),
    /// None of it was sent, since one before it has failed.
    Held,
    Sent(Sent),
}

pub(super) struct Sent {
    pub target: Arc<Target>,
    pub picked: ShardId,
    pub records: usize,
    /// The shard of each record.
    pub homes: Vec<ShardId>,
    pub tickets: Vec<(ShardId, BatchTicket)>,
    /// Why its later parts were not sent.
    pub cut_by: Option<Refusal>,
    /// Its result, once that has taken the place of `homes` and `tickets`.
    pub settled: Option<Result<Option<Offset>, Fault>>,
}

impl Batch {
    /// How many records it has sent.
    pub fn records(&self) -> usize {
        if let State::Sent(sent) = &self.state { sent.records } else { 0 }
    }

    /// Waits for its end, and lets go of what it keeps for each record.
    pub async fn settle(&mut self) {
        if let State::Sent(sent) = &mut self.state {
            sent.settled = Some(sent.result().await);
            (sent.homes, sent.tickets) = Default::default();
        }
    }

    /// Drops the list of the records that are known to be at fault. Its message names the first.
    pub fn forget_culprits(&mut self) {
        if let State::Refused(fault) | State::Sent(Sent { settled: Some(Err(fault)), .. }) =
            &mut self.state
        {
            fault.culprits = Vec::new();
        }
    }

    /// Waits for its end, if a shard is apt to refuse records that the gateway has let through.
    /// The next batch would be stored by then, and could be told neither that nor to try again.
    pub async fn hold_up_next(&self) {
        if let State::Sent(sent) = &self.state
            && sent.target.is_unforeseeable()
            && let Err(fault) = sent.result().await
        {
            self.run.foresee(self.mark, fault.refusal.code);
        }
    }

    /// Those of one run must be called in order.
    pub async fn answer(self, asker: Asker) -> PartitionProduceResponse {
        let response = PartitionProduceResponse::default().with_base_offset(-1);
        let Fault { refusal, culprits } = match self.result(asker).await {
            Ok(base) => return response.with_base_offset(base),
            Err(fault) => fault,
        };
        self.run.fail(self.mark, refusal.code);
        let response = response.with_error_code(match refusal.code {
            ResponseError::KafkaStorageError if asker.version < STORAGE_ERRORS => {
                ResponseError::NotLeaderOrFollower.code()
            }
            code => code.code(),
        });
        if asker.version < MESSAGES {
            return response;
        }
        // With these, the Java client reports an invalid record whatever the code.
        let culprits =
            culprits.iter().filter(|_| !refusal.code.is_retriable()).map(|(place, it)| {
                BatchIndexAndErrorMessage::default()
                    .with_batch_index(place.cast_signed())
                    .with_batch_index_error_message(it.text())
            });
        response.with_record_errors(culprits.collect()).with_error_message(refusal.text())
    }

    /// Its base offset.
    async fn result(&self, asker: Asker) -> Result<i64, Fault> {
        let is_idempotent = matches!(self.mark, Mark::Sequence(_));
        let (code, fate) = match (&self.state, self.run.code()) {
            (State::Refused(fault), _) => return Err(fault.clone()),
            // A producer sends this again under a new epoch, which only an unsent batch can bear.
            (State::Held, Some(code)) if !code.is_retriable() => {
                (ResponseError::OutOfOrderSequenceNumber, "it is not stored")
            }
            (State::Held, code) => {
                (code.unwrap_or(ResponseError::RequestTimedOut), "it is not stored")
            }
            (State::Sent(sent), Some(code)) if is_idempotent => {
                sent.result().await.ok();
                (code, "it may be stored")
            }
            (State::Sent(sent), _) => {
                // Counting up from there, a client never comes to what could be an offset.
                let unknown = if asker.counts_up { -(sent.records as i64) } else { -1 };
                return Ok(sent.result().await?.map_or(unknown, |first| first.0.cast_signed()));
            }
        };
        Err(Refusal::new(code, format!("an earlier batch has failed; {fate}")).into())
    }
}

impl Sent {
    /// Waits for every shard. It gives the first offset, if all records are where they were sent.
    async fn result(&self) -> Result<Option<Offset>, Fault> {
        if let Some(result) = &self.settled {
            return result.clone();
        }
        let (mut first, mut is_any_stored) = (None, false);
        let (mut refusals, mut culprits) = (Vec::from_iter(self.cut_by.clone()), Vec::new());
        for (shard, ticket) in &self.tickets {
            let placed = match ticket.placed().await {
                Ok(placed) => placed,
                Err(error) => {
                    refusals.push(refusal_of(&error));
                    continue;
                }
            };
            is_any_stored |= placed.first_offset.is_some();
            first = first.or(placed.first_offset.filter(|_| *shard == self.picked));
            let mut places = (0..).zip((0..).zip(&self.homes).filter(|it| it.1 == shard));
            for (nth, error) in placed.failures {
                let found = places.find(|(within, _)| *within == nth);
                culprits.extend(found.map(|(_, (place, _))| (place, error)));
            }
        }
        culprits.sort_by_key(|&(place, _)| place);
        let of_records = Fault::of(culprits.iter().map(|(place, it)| (*place, blame(it))));
        // One that is final goes first: no retry could make the batch whole.
        let faults = of_records.into_iter().chain(refusals.into_iter().map(Fault::from));
        let Some(mut fault) = faults.min_by_key(|fault| fault.refusal.code.is_retriable()) else {
            return Ok(first.filter(|_| self.homes.iter().all(|&home| home == self.picked)));
        };
        if is_any_stored {
            fault.refusal.message += "; other records of the batch are stored";
        }
        Err(fault)
    }
}

/// For the failure of a whole part.
pub(super) fn refusal_of(error: &Error) -> Refusal {
    let code = match error.kind() {
        ErrorKind::BadInput => ResponseError::InvalidRecord,
        ErrorKind::Fenced => ResponseError::OutOfOrderSequenceNumber,
        ErrorKind::EarlierBatchFailed => ResponseError::RequestTimedOut,
        ErrorKind::Failed => ResponseError::KafkaStorageError,
        _ => return error.clone().into(),
    };
    Refusal::new(code, error.message())
}

/// For the failure of one record.
fn blame(error: &Error) -> Refusal {
    let code = match (error.kind(), error.unacknowledged().map(|it| it.miss)) {
        (ErrorKind::BadInput | ErrorKind::Denied, _) => ResponseError::InvalidRecord,
        (_, Some(Miss::TimedOut | Miss::Interrupted)) => ResponseError::RequestTimedOut,
        _ => ResponseError::PolicyViolation,
    };
    Refusal::new(code, error.message())
}
