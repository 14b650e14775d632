//! Appends that wait for their result.

use std::borrow::Borrow;

use strandlog_model::batch::{Item, Terms};
use strandlog_model::sync::lock;
use strandlog_model::{Error, Result, limits, topic_of};
use tokio::task::coop::unconstrained;

use super::admit::admit;
use super::batch::{Content, Unit};
use super::manner::Manner;
use super::pipeline::{Began, Pipeline};
use super::{Appended, IntoBytes, IntoKey, NewRecord, Replied, Ticket};
use crate::Client;

impl Client {
    /// Appends `value` to `key`, as [`Client::send`] does.
    pub async fn append<'a>(
        &self,
        key: impl IntoKey<'a>,
        value: impl IntoBytes<'a>,
    ) -> Result<Appended> {
        self.send(NewRecord::new(key).value(value)).await
    }

    /// Appends a record, and waits until it is as durable as its topic asks, and until
    /// the groups that it waits for have acknowledged it.
    ///
    /// Concurrent appends share batches. Those to one key, or to one total
    /// topic, are stored in the order in which their futures were first polled.
    /// Dropping the future after that may or may not keep the record from being stored.
    pub async fn send(&self, record: NewRecord<'_>) -> Result<Appended> {
        self.enqueue(&record.unit()?).await?.await
    }

    /// Like [`Client::send`], and also gives what the consumers replied.
    ///
    /// ```no_run
    /// # use strandlog_client::{Client, NewRecord};
    /// # async fn demo(client: Client) -> strandlog_client::Result<()> {
    /// let deposit = NewRecord::new("accounts/ada").value("+20").wait_for("balances");
    /// println!("{:?}", client.request(deposit).await?.text());
    /// # Ok(()) }
    /// ```
    pub async fn request(&self, record: NewRecord<'_>) -> Result<Replied> {
        self.enqueue(&record.unit()?).await?.replied().await
    }

    /// Appends all of `records` or none, and gives a result for each.
    ///
    /// They must have one key, or any keys of one topic whose order is total.
    /// Only the first may have an id or an expected version, which decides for all.
    /// So does what it waits for: each record waits for those groups.
    pub async fn append_all<'a>(
        &self,
        records: impl IntoIterator<Item = impl Borrow<NewRecord<'a>>>,
    ) -> Result<Vec<Appended>> {
        let Some(Joined { key, one_key, records, items, manner }) = join(records)? else {
            return Ok(Vec::new());
        };
        let unit = Unit {
            topic: topic_of(&key),
            key: one_key.then_some(key.as_bytes()),
            records,
            manner: manner.as_deref(),
            content: Content::Items(&items),
        };
        let first = self.enqueue(&unit).await?;
        drop(items);
        let mut results = Vec::with_capacity(records as usize);
        for places in 0..records {
            results.push(first.further(places).await?);
        }
        Ok(results)
    }

    pub(super) async fn enqueue(&self, unit: &Unit<'_>) -> Result<Ticket> {
        let hub = self.hub();
        let failures = lock(&hub.pipeline).failures();
        // Tokio's budget could turn this poll away before it has its place in the line.
        let turn = unconstrained(hub.turnstile.lock()).await;
        let check = |pipeline: &Pipeline| pipeline.check_since(failures, unit.topic);
        let taken = admit(hub, unit, None, check).await?;
        drop(turn);
        match taken.began {
            Began::No => {}
            Began::Alone => hub.link(taken.shard).write_appends(),
            Began::Behind | Began::AfterFull => hub.link(taken.shard).kick(),
        }
        Ok(taken.ticket)
    }
}

/// The checked and encoded records of an atomic append.
struct Joined {
    /// The first record's key.
    key: String,
    one_key: bool,
    records: u32,
    items: Vec<u8>,
    manner: Option<Box<Manner>>,
}

fn join<'a>(
    records: impl IntoIterator<Item = impl Borrow<NewRecord<'a>>>,
) -> Result<Option<Joined>> {
    let mut all: Option<Joined> = None;
    for record in records {
        let record = record.borrow();
        let body = record.body();
        record.check()?;
        let terms = Terms { joined: all.is_some(), ..record.terms() };
        let all = all.get_or_insert_with(|| Joined {
            key: record.key().to_owned(),
            one_key: true,
            records: 0,
            items: Vec::new(),
            manner: record.manner.clone(),
        });
        if record.manner.is_some() && record.manner != all.manner {
            return Err(Error::bad_input(
                "the first record of an atomic append says what all wait for, and a later one differs",
            ));
        }
        if terms.joined && (terms.expect.is_some() || body.id.is_some()) {
            return Err(Error::bad_input(
                "only the first record of an atomic append may have an id or an expected version",
            ));
        }
        let (topic, other) = (topic_of(&all.key), topic_of(record.key()));
        if topic != other {
            return Err(Error::bad_input(format!(
                "an atomic append stays within one topic, but this has both {topic} and {other}"
            )));
        }
        all.one_key &= all.key == record.key();
        all.records += 1;
        Item::encode(terms, &body, &mut all.items);
        if all.records as usize > limits::BATCH_RECORDS || all.items.len() > limits::BATCH_BYTES {
            return Err(Error::bad_input(format!(
                "an atomic append may hold {} records and {} bytes; split this one",
                limits::BATCH_RECORDS,
                limits::BATCH_BYTES
            )));
        }
    }
    Ok(all)
}
