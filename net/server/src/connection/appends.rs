//! A connection's batches, which are applied in the order they came.
//!
//! Most are applied straight from the receive buffer. One that has to wait is
//! copied to a queue, which credit bounds, and so are those behind it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_lite::future::or;
use strandlog_engine::{Batch, Receipt, Sender};
use strandlog_model::batch::Origin;
use strandlog_model::{Error, ErrorKind, ProducerId, Result, TopicId};
use strandlog_wire::call;
use strandlog_wire::message::{ArchivedAppend, ArchivedRelayed};

use super::Connection;
use super::credit::Cost;
use super::outbox::Promise;
use super::waits::Asked;
use crate::tenant::Coming;

struct Queued {
    id: u64,
    cost: Cost,
    /// There if its scope and its tenant's quotas have let it through.
    cleared: Option<Coming>,
    topic: TopicId,
    sender: Sender,
    records: Vec<u8>,
    asked: Option<Asked>,
}

#[derive(Default)]
pub(super) struct Queue {
    batches: RefCell<VecDeque<Queued>>,
    /// A task is working through it.
    busy: Cell<bool>,
}

impl Queue {
    pub fn is_busy(&self) -> bool {
        self.busy.get()
    }
}

impl Connection {
    pub(super) fn relayed(
        self: &Rc<Self>,
        id: u64,
        size: usize,
        relayed: &ArchivedRelayed<'_>,
    ) -> Result<()> {
        let origin = Origin {
            producer: ProducerId(u128::from_le_bytes(relayed.producer)),
            number: relayed.number.into(),
            digest: relayed.digest.into(),
        };
        let batch = &relayed.batch;
        self.append(id, size, &batch.append, Some(Asked::of(batch)?), Some(origin))
    }

    pub(super) fn append(
        self: &Rc<Self>,
        id: u64,
        size: usize,
        append: &ArchivedAppend<'_>,
        asked: Option<Asked>,
        origin: Option<Origin>,
    ) -> Result<()> {
        let cost = self.pay_for_frame(size)?;
        let sender = Sender {
            producer: ProducerId(u128::from_le_bytes(append.producer)),
            number: append.number.into(),
            seen: append.seen.into(),
            incarnation: append.incarnation.into(),
            age: Duration::from_secs(append.age_secs.to_native().into()),
            origin,
        };
        let (topic, records) = (TopicId(append.topic.into()), &*append.records);
        let batch = Batch { tenant: self.tenant(), topic, sender: Some(sender), records };
        let is_cleared = !self.appends.busy.get()
            && self.pass()?.check_batch(records).is_ok()
            && self.try_clear(records.len());
        let done = match &asked {
            _ if !is_cleared => None,
            None => self.shard().try_append(&batch).map(|it| self.answer_append(id, cost, it)),
            Some(asked) => (self.shard().try_append_waiting(&batch, asked.wait_for()))
                .map(|result| self.answer_waiting(id, cost, asked, result)),
        };
        if done.is_some() {
            return Ok(());
        }
        self.appends.batches.borrow_mut().push_back(Queued {
            id,
            cost,
            cleared: is_cleared.then(|| self.account().expect(records.len())),
            topic,
            sender,
            records: records.to_vec(),
            asked,
        });
        if !self.appends.busy.replace(true) {
            self.spawn(async |connection| connection.work_through_appends().await);
        }
        Ok(())
    }

    async fn work_through_appends(self: &Rc<Self>) {
        // Once the connection has closed, its client resends whatever it has no answer to.
        let next = || self.appends.batches.borrow_mut().pop_front().filter(|_| !self.closed.get());
        while let Some(Queued { id, mut cost, cleared, topic, sender, records, asked }) = next() {
            let batch =
                Batch { tenant: self.tenant(), topic, sender: Some(sender), records: &records };
            let cleared = match cleared {
                Some(coming) => Ok(coming),
                None => {
                    async {
                        self.pass()?.check_batch(&records)?;
                        self.clear(records.len(), &mut cost).await
                    }
                    .await
                }
            };
            let (shard, wait_for) = (self.shard(), asked.as_ref().map(Asked::wait_for));
            let result = match (cleared, wait_for) {
                (Err(_), _) if self.closed.get() => break,
                (Err(refusal), _) => shard.refuse(&batch, wait_for, refusal).await,
                (Ok(_coming), Some(wait_for)) => shard.append_waiting(&batch, wait_for).await,
                (Ok(_coming), None) => shard.append(&batch).await.map(|receipt| (receipt, None)),
            };
            match &asked {
                Some(asked) => self.answer_waiting(id, cost, asked, result),
                None => self.answer_append(id, cost, result.map(|(receipt, _)| receipt)),
            }
            self.pause().await;
        }
        self.appends.busy.set(false);
        if self.closed.get() {
            self.note_finished();
        }
    }

    /// Lets `bytes` past its tenant's quotas, if that takes no waiting.
    #[inline]
    fn try_clear(&self, bytes: usize) -> bool {
        let account = self.account();
        let is_cleared = account.is_clear(&account.appends) && account.try_take_room(bytes);
        if is_cleared {
            account.pay(&account.appends, bytes);
        }
        is_cleared
    }

    /// Waits for its tenant's rate, and fails if that has no room for `bytes`.
    /// That wait is its own doing, so it does not count as the server's latency.
    pub(super) async fn clear(&self, bytes: usize, cost: &mut Cost) -> Result<Coming> {
        let (account, arrived) = (self.account(), cost.since);
        let cleared = async {
            if !account.is_clear(&account.appends) {
                self.seat.figures.borrow_mut().batches_slowed += 1;
            }
            let _turn = account.until_clear(&account.appends).await;
            let room = account.take_room(bytes, arrived).await;
            room.inspect_err(|_| self.seat.figures.borrow_mut().batches_over_quota += 1)?;
            account.pay(&account.appends, bytes);
            cost.since = Instant::now();
            Ok(account.expect(bytes))
        };
        let closed = async {
            self.until_closed().await;
            Err(Error::unavailable("the connection has closed"))
        };
        or(closed, cleared).await
    }

    pub(super) fn answer_append(self: &Rc<Self>, id: u64, cost: Cost, result: Result<Receipt>) {
        match result {
            Ok(receipt) => self.promise(receipt.ticket, id, Promise::Appended(receipt, cost)),
            // A refusal would end the append for good, and it is only the server that is stopping.
            Err(_) if self.closed.get() => {}
            Err(error) => self.refuse_append(id, cost, &error),
        }
    }

    pub(super) fn refuse_append(&self, id: u64, cost: Cost, error: &Error) {
        if self.leaves_to_next_owner(error) {
            return;
        }
        self.seat.figures.borrow_mut().requests_denied +=
            u64::from(error.kind() == ErrorKind::Denied);
        let credit = self.refund(cost);
        self.send(|out| call::put_failed(out, id, credit, &error.clone().with_advice()));
    }
}
