//! Keeping a batch from overtaking a failed one that its producer will send again.
//!
//! A *run* is the batches of one producer for one partition, on one connection, up to a failure.
//! Those that follow the failure are not sent, until the failed one comes again and starts a new
//! run. A new connection needs nothing from the last, since a producer starts it with the oldest
//! batch that is unanswered.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use strandlog_client::{Client, Relay};
use strandlog_model::sync::lock;

use crate::records::Sequence;

/// How long a producer without idempotence has to send a failed batch again. It may never do so.
const RETRY_TIME: Duration = Duration::from_secs(1);
/// The failures that a connection remembers, with no batch of their run under way.
const FAILURES: usize = 4096;

/// What a batch is known by when it comes again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mark {
    Sequence(Sequence),
    /// The digest of its first record, if that was read. Its producer may regroup the others.
    Content(Option<u64>),
}

pub(super) struct Run {
    pub relay: tokio::sync::Mutex<Relay>,
    /// A batch was not sent, or not all of it. One before it may yet turn out to have failed too.
    is_broken: AtomicBool,
    failure: OnceLock<Failure>,
}

struct Failure {
    mark: Mark,
    code: ResponseError,
    at: Instant,
}

/// The topic, the partition, and any producer id and epoch.
type Source = (Box<str>, i32, Option<(i64, i16)>);

#[derive(Default)]
pub(super) struct Runs(Mutex<HashMap<Source, Arc<Run>>>);

impl Mark {
    /// Whether the failure of its batch with `code` has to hold up those that follow.
    fn holds_up(self, code: ResponseError) -> bool {
        match self {
            // librdkafka takes a later batch's success to mean that this one is stored.
            // One that is out of order is a stray copy, which its producer is done with.
            Self::Sequence(_) => code != ResponseError::OutOfOrderSequenceNumber,
            Self::Content(_) => code.is_retriable() && code != ResponseError::CorruptMessage,
        }
    }
}

impl Runs {
    /// The run that the batch with `mark` belongs to.
    pub fn join(&self, client: &Client, topic: &str, partition: i32, mark: Mark) -> Arc<Run> {
        let producer = match mark {
            Mark::Sequence(sequence) => Some((sequence.producer, sequence.epoch)),
            Mark::Content(_) => None,
        };
        let (source, mut all) = ((topic.into(), partition, producer), lock(&self.0));
        if let Some(run) = all.get(&source).filter(|run| run.takes(mark)) {
            return run.clone();
        }
        if all.len() == all.capacity() {
            let mut room = 0..FAILURES;
            all.retain(|_, run| run.is_busy() || (run.code().is_some() && room.next().is_some()));
            // Or the next one could set off another sweep.
            let len = all.len();
            all.reserve(len);
        }
        let (relay, (is_broken, failure)) = (client.relay().into(), Default::default());
        let run = Arc::new(Run { relay, is_broken, failure });
        all.insert(source, run.clone());
        run
    }
}

impl Run {
    fn is_busy(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > 1
    }

    fn takes(self: &Arc<Self>, mark: Mark) -> bool {
        let Some(failure) = self.failure.get() else { return self.is_busy() };
        match (failure.mark, mark) {
            (Mark::Sequence(failed), Mark::Sequence(next)) => next.is_after(failed),
            (failed, next) => failed != next && failure.at.elapsed() < RETRY_TIME,
        }
    }

    /// Whether its next batch may be sent.
    pub fn is_open(&self) -> bool {
        !self.is_broken.load(Ordering::Relaxed) && self.code().is_none()
    }

    /// Notes that the batch with `mark` is going to fail with `code`.
    pub fn foresee(&self, mark: Mark, code: ResponseError) {
        self.is_broken.fetch_or(mark.holds_up(code), Ordering::Relaxed);
    }

    /// Notes that the batch with `mark` is answered with `code`. Answers come in order.
    pub fn fail(&self, mark: Mark, code: ResponseError) {
        if mark.holds_up(code) {
            self.failure.get_or_init(|| Failure { mark, code, at: Instant::now() });
        }
    }

    /// The code that its failed batch was answered with.
    pub fn code(&self) -> Option<ResponseError> {
        self.failure.get().map(|failure| failure.code)
    }
}
