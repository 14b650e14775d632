//! The receiving side of a workload: a group, and the ledger of what it has acknowledged.

use std::time::Duration;

use strandlog_client::{Client, Consumer, Delivery, GroupChange, GroupStatus, Start};
use strandlog_model::Result;

use crate::Progress;
use crate::ledger::{Ledger, broken};

/// Longer than any run, so that what is held or put off never comes back by itself.
pub const HOUR: Duration = Duration::from_secs(3600);
/// The deliveries that are fetched ahead, enough to keep both cores busy.
pub const PREFETCH: usize = 4096;
/// The deliveries that are taken at a time.
const PULL: usize = 64;

/// A group on a workload's whole topic.
pub struct Group {
    /// Its name.
    pub name: String,
    /// Each key's last acknowledged version.
    pub acked: Ledger,
    progress: Progress,
}

impl Group {
    /// Creates one that is owed what comes after `acked`, which is where `from` must put it.
    pub async fn create(
        client: &Client,
        topic: &str,
        (from, acked): (Start, Ledger),
        progress: &Progress,
    ) -> Result<Self> {
        // A server that was not started for this run may have any groups.
        let name = format!("bench-{:016x}", fastrand::u64(..));
        let settings = GroupChange::new().from(from).ack_wait(HOUR);
        client.create_group(&name, format!("{topic}/**"), settings).await?;
        Ok(Self { name, acked, progress: progress.clone() })
    }

    /// Gives `work` a group that is owed what comes after `sent`, and deletes it afterwards.
    pub async fn from_now_during<T>(
        client: &Client,
        topic: &str,
        sent: Ledger,
        progress: &Progress,
        work: impl AsyncFnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let mut group = Self::create(client, topic, (Start::Now, sent), progress).await?;
        let outcome = work(&mut group).await;
        let deleted = client.delete_group(&group.name).await;
        outcome.and_then(|outcome| deleted.map(|()| outcome))
    }

    /// Adds a consumer.
    pub async fn join(&self, client: &Client) -> Result<Consumer> {
        client.consumer(&self.name).prefetch(PREFETCH).await
    }

    /// Checks `delivery`, and acknowledges it.
    #[inline]
    pub fn ack(&mut self, delivery: Delivery) -> Result<()> {
        self.progress.advance(delivery.records().len() as u64);
        self.acked.ack(delivery)
    }

    /// Checks and acknowledges each of `deliveries`.
    #[inline]
    pub fn ack_all(&mut self, deliveries: &mut Vec<Delivery>) -> Result<()> {
        deliveries.iter().for_each(|delivery| self.acked.prefetch_for(&delivery.records()[0]));
        deliveries.drain(..).try_for_each(|delivery| self.ack(delivery))
    }

    /// Checks that `delivery` starts with its key's next record. Gives the key's number.
    #[inline]
    pub fn expect(&mut self, delivery: &Delivery) -> Result<u32> {
        self.acked.expect(&delivery.records()[0])
    }

    /// Takes the next delivery, which must be the next records of `key`.
    pub async fn next_of(&mut self, consumer: &mut Consumer, key: u32) -> Result<Delivery> {
        let delivery = consumer.next().await?;
        if self.expect(&delivery)? != key {
            return Err(broken(format!("{} came while it was not its turn", delivery.key())));
        }
        Ok(delivery)
    }

    /// As [`Group::ack_until`] with a new consumer, at full speed. It calls `pulled` after each pull.
    pub async fn drain(
        &mut self,
        client: &Client,
        records: u64,
        mut pulled: impl FnMut(),
    ) -> Result<()> {
        let (mut consumer, mut deliveries) = (self.join(client).await?, Vec::with_capacity(PULL));
        while self.acked.records() < records {
            consumer.next_many(&mut deliveries, PULL).await?;
            self.ack_all(&mut deliveries)?;
            pulled();
        }
        flush(&consumer).await
    }

    /// Acknowledges all that comes until `records` are acknowledged in all, and durably.
    pub async fn ack_until(&mut self, consumer: &mut Consumer, records: u64) -> Result<()> {
        while self.acked.records() < records {
            self.ack(consumer.next().await?)?;
        }
        flush(consumer).await
    }

    /// Checks that it has acknowledged all that was `sent`, except of the keys that are `stuck`,
    /// and that the server takes it to be owed exactly the rest.
    pub async fn check(
        &self,
        client: &Client,
        sent: &Ledger,
        stuck: impl Fn(u32) -> bool,
    ) -> Result<GroupStatus> {
        self.acked.check_complete(sent, stuck)?;
        let status = client.group_status(&self.name).await?;
        let (owed, left) = (status.unacked + status.unread, sent.records() - self.acked.records());
        if owed != left {
            return Err(broken(format!("the group is owed {owed} records, where {left} are left")));
        }
        Ok(status)
    }
}

/// Waits until the answers of `consumer` are durable, and checks that each counted.
pub async fn flush(consumer: &Consumer) -> Result<()> {
    let flushed = consumer.flush().await?;
    if flushed.is_clean() {
        return Ok(());
    }
    Err(broken(format!(
        "{} answers came after their delivery was taken away, and {} were never confirmed",
        flushed.stale, flushed.unconfirmed
    )))
}
