//! Appends that do not wait for their result.

use std::sync::Arc;

use strandlog_model::Result;
use strandlog_model::sync::lock;

use super::admit::admit;
use super::pipeline::{Began, Offer, Pipeline, behind};
use super::tally::Tally;
use super::{NewRecord, Progress, Ticket};
use crate::Client;

/// With so many records unanswered, a producer whose records wait for groups waits too.
const WAITING_RECORDS: u64 = 8192;

/// Appends many records, in order and at full speed.
///
/// ```no_run
/// # use strandlog_client::{Client, NewRecord};
/// # async fn demo(client: Client) -> strandlog_client::Result<()> {
/// let mut producer = client.producer();
/// for price in ["101.5", "101.7", "101.2"] {
///     producer.push(NewRecord::new("prices/btc").value(price)).await?;
/// }
/// producer.flush().await?;
/// # Ok(()) }
/// ```
///
/// Dropping it does not take back what was pushed, but only a flush makes sure of it.
#[derive(Debug)]
pub struct Producer {
    client: Client,
    tally: Arc<Tally>,
    pushed: u64,
    /// A batch is full, and the task that sends it may be waiting for this thread.
    owes_turn: bool,
    /// The record that was pushed last waits for groups.
    is_waiting: bool,
}

impl Client {
    /// Makes a producer. It costs no connection and no round trip.
    pub fn producer(&self) -> Producer {
        self.producer_with(Tally::default())
    }

    /// Makes a producer for one of many callers who share this client, as in a gateway.
    ///
    /// A batch of its own that fails takes no other caller's records with it, nor theirs its.
    /// Its records stop waiting for groups once their tickets are dropped.
    pub fn independent_producer(&self) -> Producer {
        self.producer_with(Tally::independent())
    }

    fn producer_with(&self, tally: Tally) -> Producer {
        let (client, tally) = (self.clone(), Arc::new(tally));
        Producer { client, tally, pushed: 0, owes_turn: false, is_waiting: false }
    }
}

impl Producer {
    /// Copies `record` into a batch. It waits only for room, and on a topic's first use.
    ///
    /// A key's records, and a total topic's, are stored in the order of their pushes.
    /// While records wait for groups, there is room for 8,192 without a result.
    /// After an error, or if this is cancelled, the record was not pushed.
    ///
    /// Once a batch has failed as a whole, this fails with `EarlierBatchFailed`
    /// until [`flush`](Self::flush) has told of it, so that no key gets a hole
    /// unnoticed. One record's conflict stops nothing.
    #[inline]
    pub async fn push(&mut self, record: NewRecord<'_>) -> Result<Ticket> {
        if std::mem::take(&mut self.owes_turn) {
            tokio::task::yield_now().await;
        }
        if self.is_waiting {
            // Boxed, since it would make every push's future large.
            Box::pin(self.until_unanswered(WAITING_RECORDS - 1)).await;
        }
        let unit = record.unit()?;
        let hub = self.client.hub();
        let sender = Some((&self.tally, self.pushed));
        let check =
            |_: &Pipeline| self.tally.halted_by().map_or(Ok(()), |cause| Err(behind(&cause)));
        let offer = {
            let mut pipeline = lock(&hub.pipeline);
            check(&pipeline)?;
            pipeline.offer(&unit, sender)
        };
        let taken = match offer {
            Offer::Taken(taken) => taken,
            Offer::Wait | Offer::LookUp => admit(hub, &unit, sender, check).await?,
        };
        self.pushed += 1;
        self.is_waiting = taken.waits;
        if taken.began != Began::No {
            hub.link(taken.shard).kick();
            self.owes_turn = taken.began == Began::AfterFull;
        }
        Ok(taken.ticket)
    }

    /// Waits until every pushed record has its result.
    ///
    /// It fails with the error of the earliest record that failed since the last flush.
    pub async fn flush(&mut self) -> Result<()> {
        self.until_unanswered(0).await;
        self.tally.tell()
    }

    async fn until_unanswered(&self, most: u64) {
        loop {
            let changed = self.client.hub().pipeline_changed.notified();
            if self.progress().unanswered() <= most {
                return;
            }
            changed.await;
        }
    }

    /// How many records were pushed, stored and failed, and which failed first.
    pub fn progress(&self) -> Progress {
        self.tally.progress(self.pushed)
    }
}
