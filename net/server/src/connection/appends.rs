//! A connection's batches, which are applied in the order they came.
//!
//! Most are applied straight from the receive buffer. One that has to wait is
//! copied to a queue, which credit bounds, and so are those behind it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use strandlog_engine::{Batch, Receipt, Sender};
use strandlog_model::{Error, ProducerId, Result, TopicId};
use strandlog_wire::call;
use strandlog_wire::message::ArchivedAppend;

use super::Connection;
use super::outbox::Promise;
use super::waits::Asked;

struct Queued {
    id: u64,
    cost: usize,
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

impl Connection {
    pub(super) fn append(
        self: &Rc<Self>,
        id: u64,
        cost: usize,
        append: &ArchivedAppend<'_>,
        asked: Option<Asked>,
    ) -> Result<()> {
        self.spend(cost)?;
        let sender = Sender {
            producer: ProducerId(u128::from_le_bytes(append.producer)),
            number: append.number.into(),
            seen: append.seen.into(),
            incarnation: append.incarnation.into(),
            age: Duration::from_secs(append.age_secs.to_native().into()),
        };
        let (topic, records) = (TopicId(append.topic.into()), &*append.records);
        let batch = Batch { tenant: self.tenant, topic, sender: Some(sender), records };
        let done = match &asked {
            _ if self.appends.busy.get() => None,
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
        while let Some(Queued { id, cost, topic, sender, records, asked }) = next() {
            let batch =
                Batch { tenant: self.tenant, topic, sender: Some(sender), records: &records };
            match asked {
                None => self.answer_append(id, cost, self.shard().append(&batch).await),
                Some(asked) => {
                    let result = self.shard().append_waiting(&batch, asked.wait_for()).await;
                    self.answer_waiting(id, cost, &asked, result);
                }
            }
            self.pause().await;
        }
        self.appends.busy.set(false);
    }

    pub(super) fn answer_append(self: &Rc<Self>, id: u64, cost: usize, result: Result<Receipt>) {
        match result {
            Ok(receipt) => self.promise(receipt.ticket, id, Promise::Appended(receipt, cost)),
            // A refusal would end the append for good, and it is only the server that is stopping.
            Err(_) if self.closed.get() => {}
            Err(error) => self.refuse_append(id, cost, &error),
        }
    }

    pub(super) fn refuse_append(&self, id: u64, cost: usize, error: &Error) {
        let credit = self.refund(cost);
        self.send(|out| call::put_failed(out, id, credit, &error.clone().with_advice()));
    }
}
