//! Batches that the caller has built for one shard, as a gateway does for another protocol's producer.
//!
//! They travel as any batch does, under the client's own producer and number, which keeps them in
//! order across lost connections. An [`Origin`] is a second name, by which a shard knows a batch
//! that comes again through another client.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use strandlog_model::batch::{Item, Origin, Terms};
use strandlog_model::record::Body;
use strandlog_model::sync::lock;
use strandlog_model::{Error, ErrorKind, Offset, Result, ShardId, TopicInfo, limits};

use super::batch::{Batch, Target};
use super::manner::Manner;
use super::pipeline::behind;
use super::ticket::{Answer, Fate, Receipt};
use crate::Client;

/// Records of one topic for one shard, encoded as they are pushed.
#[derive(Clone, Debug, Default)]
pub struct ShardBatch {
    items: Vec<u8>,
    records: u32,
    is_atomic: bool,
    origin: Option<Origin>,
    wait_timeout: Option<Duration>,
}

impl ShardBatch {
    /// An empty one, with room for `bytes` of records.
    pub fn with_capacity(bytes: usize) -> Self {
        Self { items: Vec::with_capacity(bytes), ..Self::default() }
    }

    /// Has all records share one fate, which needs one key or a topic whose order is total.
    /// It applies to those that are pushed from now on.
    pub fn set_atomic(&mut self) {
        self.is_atomic = true;
    }

    /// Has the shard store it only if it has stored no batch of this `origin`, and otherwise
    /// give that one's answer. The shard knows a producer's last [`limits::RELAYED_BATCHES`], for
    /// [`limits::PRODUCER_MEMORY`]. A batch from before all of those fails with `Fenced`.
    ///
    /// Such a batch may be empty: it then only shows the shard how far the numbers have come.
    pub fn set_origin(&mut self, origin: Origin) {
        self.origin = Some(origin);
    }

    /// Limits its wait for the topic's commit group, if there is one.
    pub fn set_wait_timeout(&mut self, timeout: Duration) {
        self.wait_timeout = Some(timeout.min(limits::DURATION));
    }

    /// Adds a record. It is `BadInput` if that breaks a rule, and `Limit` if the batch is full.
    #[inline]
    pub fn push(&mut self, body: &Body<'_>) -> Result<()> {
        body.check()?;
        let (start, joined) = (self.items.len(), self.is_atomic && self.records > 0);
        Item::encode(Terms { joined, expect: None }, body, &mut self.items);
        if self.records as usize == limits::BATCH_RECORDS || self.items.len() > limits::BATCH_BYTES
        {
            self.items.truncate(start);
            return Err(too_large());
        }
        self.records += 1;
        Ok(())
    }

    /// Whether it has no record.
    pub fn is_empty(&self) -> bool {
        self.records == 0
    }
}

#[cold]
fn too_large() -> Error {
    let (records, bytes) = (limits::BATCH_RECORDS, limits::BATCH_BYTES);
    Error::new(ErrorKind::Limit, format!("a batch may hold {records} records and {bytes} bytes"))
}

/// Sends [`ShardBatch`]es in order, without waiting for their answers.
///
/// Once one has failed as a whole, none of its topic that follows it is stored on that shard, and
/// the relay takes no more. To try again, start with the failed batch on a new relay. The
/// client's other appends go on.
#[derive(Debug)]
pub struct Relay {
    client: Client,
    halted_by: Arc<OnceLock<Error>>,
}

/// What makes a batch a relayed one.
#[derive(Debug)]
pub(super) struct Relaying {
    pub origin: Option<Origin>,
    /// Set under the pipeline's lock, so that no batch slips in behind a failed one.
    pub halted_by: Arc<OnceLock<Error>>,
}

impl Client {
    /// Starts a [`Relay`]. It is cheap, and the shards keep nothing for it.
    pub fn relay(&self) -> Relay {
        Relay { client: self.clone(), halted_by: Arc::default() }
    }
}

impl Relay {
    /// Queues `batch` for `shard`, and waits only for room. If this is cancelled, it is not sent.
    ///
    /// Unlike other appends it is never routed again. Its answer is `Moved` if `topic` is out of
    /// date, or if a key belongs to another shard.
    pub async fn send(
        &mut self,
        topic: &TopicInfo,
        shard: ShardId,
        batch: ShardBatch,
    ) -> Result<BatchTicket> {
        let (hub, shard) = (self.client.hub(), self.client.known_shard(shard)?);
        let ShardBatch { items, records, origin, wait_timeout: timeout, .. } = batch;
        if records == 0 && origin.is_none() {
            return Err(Error::bad_input("a batch needs a record or an origin"));
        }
        let (name, id) = (topic.name.as_str().into(), topic.id);
        let target = Target { name, id, total: false, has_commit_group: false };
        let manner = Manner { groups: (records == 0).then(Vec::new), timeout, snapshot: None };
        let relaying = Relaying { origin, halted_by: self.halted_by.clone() };
        let (batch, receipt) = Batch::relayed(target, (items, records), manner, relaying);

        let turn = hub.turnstile.lock().await;
        loop {
            let changed = hub.pipeline_changed.notified();
            {
                let mut pipeline = lock(&hub.pipeline);
                self.halted_by.get().map_or(Ok(()), |cause| Err(behind(cause)))?;
                if pipeline.has_room() {
                    pipeline.relay(shard, batch);
                    break;
                }
            }
            changed.await;
        }
        drop(turn);
        hub.link(shard).write_appends();
        Ok(BatchTicket(receipt))
    }
}

/// The answer to a relayed batch. Dropping it does not take the batch back.
#[derive(Debug)]
pub struct BatchTicket(Arc<Receipt>);

/// What a shard has done with a batch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placed {
    /// The offset of the first record that did not fail. Those stored after it have the next ones.
    pub first_offset: Option<Offset>,
    /// The records that were refused or, with `Unacknowledged`, are stored and have waited in
    /// vain. Each has its place in the batch.
    pub failures: Vec<(u32, Error)>,
}

impl BatchTicket {
    /// Waits until the batch is as durable as its topic asks, and for the topic's commit group.
    /// After an error none of it is stored, unless that is `OutcomeUnknown`.
    pub async fn placed(&self) -> Result<Placed> {
        let mut placed = Placed::default();
        match self.0.answer().await {
            Answer::Failed(error) => return Err(error.clone()),
            Answer::Each(fates) => {
                for (place, fate) in (0..).zip(&fates.each) {
                    if let Fate::Failed(error) = *fate {
                        placed.failures.push((place, fates.errors[error as usize].clone()));
                    }
                }
                let is_stored = fates.each.iter().any(|it| matches!(it, Fate::Stored { .. }));
                placed.first_offset = fates.first_seq.filter(|_| is_stored).map(Offset);
            }
            Answer::Forwarded(tickets) => {
                for (place, ticket) in (0..).zip(tickets) {
                    match ticket.further(0).await {
                        Ok(it) => placed.first_offset = placed.first_offset.or(it.seq.map(Offset)),
                        Err(error) => placed.failures.push((place, error)),
                    }
                }
            }
            Answer::Acked(..) => unreachable!("only a single record's receipt has that"),
        }
        Ok(placed)
    }
}
