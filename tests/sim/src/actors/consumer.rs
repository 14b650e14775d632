//! A consumer of one shard's part of a group. Until the faults end it also fails, stalls and leaves.

use std::iter::once;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::or;
use futures_util::future::LocalBoxFuture;
use strandlog_engine::{Leaving, Parcel};
use strandlog_model::record::Stored;
use strandlog_model::{Durability, ErrorKind, GroupInfo, Result};

use super::Actor;
use crate::model::Owed;
use crate::say;
use crate::server::Server;
use crate::world::TENANT;

pub struct Consumer {
    pub group: String,
    pub shard: usize,
    /// It is the one that stays once the faults have ended.
    pub is_first: bool,
}

struct Held {
    id: u64,
    records: Vec<Owed>,
    acked: usize,
}

impl Actor for Consumer {
    fn name(&self) -> &'static str {
        "a consumer"
    }

    fn act(self: Rc<Self>, server: Rc<Server>) -> LocalBoxFuture<'static, ()> {
        Box::pin(async move {
            let is_absent = server.misfortune(server.plan.absence_odds);
            while is_absent && !server.is_calm() {
                server.back_off().await;
            }
            while (self.is_first || !server.is_calm()) && !server.is_stopping.get() {
                let info =
                    server.shard(self.shard).catalog().groups.find(TENANT, &self.group).cloned();
                if let Some(info) = info
                    && let Err(error) = self.consume(&server, &info).await
                {
                    let is_gone = server.shard(self.shard).group_by_id(TENANT, info.id).is_err();
                    match error.kind() {
                        ErrorKind::Fenced if info.settings.exclusive => {}
                        ErrorKind::NotFound | ErrorKind::Moved if is_gone => {}
                        _ => server.excuse(self.shard, &error),
                    }
                }
                server.back_off().await;
            }
        })
    }
}

impl Consumer {
    /// Joins the group, and consumes until it leaves or is dismissed.
    async fn consume(&self, server: &Rc<Server>, info: &Arc<GroupInfo>) -> Result<()> {
        let home = usize::from(info.home.0);
        let mut epoch = None;
        if info.settings.exclusive && home != self.shard {
            epoch = server.model(home).epoch(info.id).filter(|_| self.is_first);
            if epoch.is_none() {
                return Ok(());
            }
        }
        let consumer = Rc::new(server.shard(self.shard).group_by_id(TENANT, info.id)?.join(epoch)?);
        if let Some(epoch) = consumer.admitted().await?.filter(|_| home == self.shard) {
            server.model(home).took_over(info.id, epoch);
        }
        let seat = Seat { server: server.clone(), shard: self.shard, info: info.clone(), consumer };
        seat.consumer
            .grant(if server.is_calm() { 64 } else { 1 + server.up_to(30) as u32 }, u32::MAX);
        let mut held = Vec::new();
        while self.is_first || !server.is_calm() {
            let work = async {
                if held.is_empty() {
                    std::future::pending::<()>().await;
                }
                server.nap().await;
                true
            };
            let delivery = async {
                seat.consumer.ready().await;
                false
            };
            if !or(delivery, work).await {
                seat.take(&mut held)?;
            } else if server.misfortune(4 * server.plan.silence_odds) {
                break;
            } else {
                seat.consumer.check()?;
                seat.answer(&mut held);
            }
        }
        seat.consumer.leave(server.choose(&[Leaving::Cleanly, Leaving::Lost]));
        Ok(())
    }
}

/// A consumer that has been admitted.
#[derive(Clone)]
struct Seat {
    server: Rc<Server>,
    shard: usize,
    info: Arc<GroupInfo>,
    consumer: Rc<strandlog_engine::Consumer>,
}

impl Seat {
    fn take(&self, held: &mut Vec<Held>) -> Result<()> {
        let mut parcel = Parcel::default();
        self.consumer.take(&mut parcel)?;
        self.server.look(self.shard);
        for gap in &parcel.gaps {
            self.server.excuse_gap(self.shard, gap);
            let (topic, _) = self.server.topic(self.shard, &gap.topic).unwrap();
            self.server.model(self.shard).told(self.info.id, topic, gap);
        }
        let mut records = Stored::each(&parcel.records).map(Result::unwrap);
        for handout in &parcel.handouts {
            let run: Vec<_> = records.by_ref().take(handout.records as usize).collect();
            let records =
                self.server.model(self.shard).delivered(self.info.id, handout.attempt, &run);
            held.push(Held { id: handout.id, records, acked: 0 });
        }
        assert_eq!(records.count(), 0, "a parcel has records that no delivery names");
        Ok(())
    }

    /// Answers some of what it holds, as one frame would.
    fn answer(&self, held: &mut Vec<Held>) {
        let (server, consumer, plan) = (&self.server, &self.consumer, &self.server.plan);
        let (mut acked, mut stale, before) = (Vec::new(), Vec::new(), held.len());
        for _ in 0..if server.is_calm() { before } else { 1 + server.below(before) } {
            let mut delivery = held.swap_remove(server.below(held.len()));
            let (id, len) = (delivery.id, delivery.records.len());
            if server.misfortune(plan.nack_odds) {
                let delay = server.one_in(2).then(|| server.span(Duration::from_secs(3)));
                consumer.nack(id, delay, "it fails", &mut stale);
            } else if server.misfortune(plan.silence_odds) {
                // Otherwise it is left to time out.
                if server.one_in(3) {
                    consumer.release(once(id), &mut stale);
                }
            } else {
                let through =
                    delivery.acked.max(if server.misfortune(4) { server.below(len) } else { len });
                if plan.has_waits && through > delivery.acked && server.one_in(2) {
                    let reply = delivery.records[through - 1].reply();
                    consumer.reply(id, through as u32, &reply, &mut stale).unwrap();
                } else {
                    consumer.ack(once((id, through as u32)), &mut stale);
                }
                if !stale.contains(&id) {
                    acked.extend_from_slice(&delivery.records[delivery.acked..through]);
                    delivery.acked = through;
                    held.extend((through < len).then_some(delivery));
                }
            }
        }
        say!(server, "shard {} takes the acks {acked:?}", self.shard);
        server.trace.add("stale_answers", stale.len() as u64);
        server.model(self.shard).acked(&acked);
        consumer.grant((before - held.len()) as u32, 0);
        server.start(self.clone().confirm(acked));
    }

    async fn confirm(self, acked: Vec<Owed>) {
        let (server, shard) = (&self.server, self.server.shard(self.shard));
        let confirmed = async {
            let ticket = self.consumer.commit().await?;
            server.model(self.shard).logged(&acked);
            let topic = shard.catalog().topics.find(TENANT, self.info.pattern.topic()).cloned();
            shard.durable(ticket).await.map(|()| topic.map(|topic| topic.settings.durability))
        };
        match confirmed.await {
            Ok(Some(Durability::Disk)) => server.model(self.shard).confirmed(&acked),
            Ok(Some(Durability::Store)) => server.model(self.shard).stored(&acked),
            Ok(_) => {}
            Err(error) => server.excuse(self.shard, &error),
        }
    }
}
