//! A producer's connection to one shard. It numbers its batches, and resends as the protocol says.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use strandlog_engine::signal::Signal;
use strandlog_engine::{Batch, Sender, host::Runtime};
use strandlog_model::batch::{Item, Terms};
use strandlog_model::record::{Body, put_header};
use strandlog_model::{ErrorKind, KeyHash, Order, ProducerId, Result, TopicId, TopicInfo, Version};

use super::{Actor, any_key, topic_name};
use crate::server::{Accepted, Server};
use crate::world::TENANT;

#[derive(Clone)]
struct Unanswered {
    number: u64,
    topic: TopicId,
    records: Rc<[u8]>,
}

pub struct Producer {
    id: ProducerId,
    shard: usize,
    /// Oldest first. Their numbers follow `seen` with no gap.
    unanswered: RefCell<VecDeque<Unanswered>>,
    seen: Cell<u64>,
    incarnation: Cell<u32>,
    /// It has had a batch stored since the faults ended, and has nothing more to send.
    is_done: Cell<bool>,
    done: Signal,
}

impl Actor for Producer {
    fn name(&self) -> &'static str {
        "a producer"
    }

    fn act(self: Rc<Self>, server: Rc<Server>) -> LocalBoxFuture<'static, ()> {
        self.is_done.set(false);
        Box::pin(async move {
            while !self.is_done.get() && !server.is_stopping.get() {
                self.incarnation.update(|incarnation| incarnation + 1);
                self.connect(&server).await;
            }
            self.done.notify();
        })
    }

    fn settle(self: Rc<Self>, _: Rc<Server>) -> LocalBoxFuture<'static, ()> {
        Box::pin(async move { self.done.until(|| self.is_done.get()).await })
    }
}

impl Producer {
    pub fn new(number: usize, shard: usize) -> Self {
        let (unanswered, seen, incarnation, is_done, done) = Default::default();
        Self {
            id: ProducerId(number as u128 + 1),
            shard,
            unanswered,
            seen,
            incarnation,
            is_done,
            done,
        }
    }

    /// Sends and takes answers until the connection is lost.
    async fn connect(self: &Rc<Self>, server: &Rc<Server>) {
        // What the shard has made of the first so many unanswered batches.
        let mut results = VecDeque::new();
        while !self.is_done.get() && !server.is_stopping.get() {
            server.nap().await;
            let (sent, has_failed) = (results.len(), results.iter().any(Result::is_err));
            let is_due = sent >= server.plan.window || server.is_calm() || server.one_in(3);
            if sent > 0 && is_due {
                // As a client does, it takes all answers before it goes on from a failure.
                for result in
                    results.drain(..if has_failed { sent } else { 1 + server.below(sent) })
                {
                    self.take_answer(server, result).await;
                }
                continue;
            }
            if sent == self.unanswered.borrow().len() && !self.draft(server) {
                self.is_done.set(server.is_calm() && sent == 0);
                continue;
            }
            if server.misfortune(server.plan.reconnect_odds) {
                return self.abandon(server, sent);
            }
            let batch = self.unanswered.borrow()[sent].clone();
            results.push_back(self.send(server, self.sender(), &batch).await);
        }
    }

    fn sender(&self) -> Sender {
        let (seen, incarnation) = (self.seen.get(), self.incarnation.get());
        Sender { producer: self.id, seen, incarnation, ..Sender::default() }
    }

    async fn send(&self, server: &Server, sender: Sender, batch: &Unanswered) -> Result<Accepted> {
        let (sender, records) = (Some(Sender { number: batch.number, ..sender }), &*batch.records);
        server
            .append(self.shard, &Batch { tenant: TENANT, topic: batch.topic, sender, records })
            .await
    }

    /// Leaves the connection with a backlog, which the shard works through beside the resends.
    fn abandon(self: &Rc<Self>, server: &Rc<Server>, sent: usize) {
        server.trace.count("reconnections");
        let backlog: Vec<_> = self.unanswered.borrow().range(sent..).cloned().collect();
        let (producer, sender, own) = (self.clone(), self.sender(), server.clone());
        server.start(async move {
            for batch in backlog {
                own.nap().await;
                producer.send(&own, sender, &batch).await.ok();
            }
        });
    }

    /// Takes the answer to the oldest batch.
    async fn take_answer(&self, server: &Server, result: Result<Accepted>) {
        let answer = async {
            let accepted = result?;
            server.shard(self.shard).durable(accepted.receipt.ticket).await.map(|()| accepted)
        };
        let answer = answer.await;
        let Unanswered { number, topic, .. } = self.unanswered.borrow()[0];
        let is_last = self.unanswered.borrow().len() == 1;
        match &answer {
            Ok(accepted) => {
                let mut model = server.model(self.shard);
                model.answered(self.id, number, accepted.vouches);
                model.vouch_stored(if accepted.is_stored { accepted.vouches } else { 0 });
                server.trace.add("store_appends", accepted.is_stored.into());
            }
            // A server that stops closes the connection in place of refusing.
            Err(_) if server.is_stopping.get() => return std::future::pending().await,
            Err(error) => {
                match error.kind() {
                    ErrorKind::EarlierBatchFailed => {}
                    ErrorKind::Moved => {
                        assert_eq!(server.durability(self.shard, topic), None, "{error}")
                    }
                    // A deleted topic's answers leave the log, so a repair cannot derive them.
                    ErrorKind::OutcomeUnknown
                        if server.durability(self.shard, topic).is_none()
                            && server.model(self.shard).is_scarred => {}
                    _ => server.excuse(self.shard, error),
                }
                if error.kind() != ErrorKind::OutcomeUnknown {
                    server.model(self.shard).refused(self.id, number);
                }
            }
        }
        self.unanswered.borrow_mut().pop_front();
        self.seen.set(number);
        self.is_done.set(is_last && answer.is_ok() && server.is_calm());
        if is_last && answer.is_err() {
            server.back_off().await;
        }
    }

    /// Makes up a batch for some topic. Says whether it found one with keys on this shard.
    fn draft(&self, server: &Server) -> bool {
        let name = topic_name(server.below(server.plan.topics));
        let Some(topic) = server.shard(self.shard).catalog().topics.find(TENANT, &name).cloned()
        else {
            return false;
        };
        let (plan, mut records) = (&server.plan, Vec::new());
        let mut left = 1 + server.up_to(plan.batch_records);
        while left > 0
            && let Some(mut key) = self.own_key(server, &topic)
        {
            let run = if server.one_in(plan.atomic_odds) { 2 + server.below(4) } else { 1 };
            for joined in (0..run).map(|at| at > 0) {
                if joined && topic.settings.order == Order::Total {
                    key = any_key(server, &name);
                }
                self.put_record(server, &topic, &key, joined, &mut records);
            }
            left = left.saturating_sub(run);
        }
        let mut unanswered = self.unanswered.borrow_mut();
        let (number, is_some) =
            (self.seen.get() + 1 + unanswered.len() as u64, !records.is_empty());
        unanswered.extend(is_some.then(|| Unanswered {
            number,
            topic: topic.id,
            records: records.into(),
        }));
        is_some
    }

    fn own_key(&self, server: &Server, topic: &TopicInfo) -> Option<String> {
        let owner = |key: &String| topic.shard_of(KeyHash::of(key.as_bytes()), server.plan.shards);
        (0..6)
            .map(|_| any_key(server, &topic.name))
            .find(|key| usize::from(owner(key).0) == self.shard)
    }

    fn put_record(
        &self,
        server: &Server,
        topic: &TopicInfo,
        key: &str,
        joined: bool,
        out: &mut Vec<u8>,
    ) {
        let plan = &server.plan;
        // No two values are alike, so one record cannot pass for another.
        let value = server.random().to_le_bytes().repeat(1 + server.up_to(plan.value_bytes / 8));
        let mut headers = Vec::new();
        if server.one_in(8) {
            put_header(&mut headers, "trace", Some(&value[..8]));
        }
        let id = (!joined && server.one_in(plan.id_odds)).then(|| [server.up_to(30) as u8]);
        let expect = (!joined && server.one_in(plan.condition_odds)).then(|| {
            let head = server.model(self.shard).version(topic.id, key);
            server.choose(&[head, head, head.next(), Version(0)])
        });
        let body = Body {
            key: key.as_bytes(),
            event_time: server.one_in(8).then(|| server.now()),
            id: id.as_ref().map(|id| &id[..]),
            headers: &headers,
            value: (!server.one_in(30)).then_some(&value),
            is_snapshot: false,
        };
        Item::encode(Terms { joined, expect }, &body, out);
    }
}
