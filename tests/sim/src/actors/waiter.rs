//! Appends to one shard that wait for a group. A wait is taken up again until it has its verdict.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use futures_lite::future::or;
use futures_util::future::LocalBoxFuture;
use strandlog_engine::catalog::Wish;
use strandlog_engine::host::Runtime;
use strandlog_engine::{Batch, Pending, Wait, WaitFor};
use strandlog_model::batch::{Item, Outcome, Terms};
use strandlog_model::bytes::Reader;
use strandlog_model::record::Body;
use strandlog_model::wait::{Awaited, Miss, Resumption, Verdict};
use strandlog_model::{ErrorKind, KeyHash, Result, TopicChange};

use super::{Actor, any_key, group_name};
use crate::model::Serial;
use crate::say;
use crate::server::Server;
use crate::world::TENANT;

const MOST_OPEN: usize = 8;

/// A wait with no verdict yet, and the batch that has its record.
type Open = (Resumption, Serial);

pub struct Waiter {
    shard: usize,
    open: RefCell<VecDeque<Open>>,
}

impl Actor for Waiter {
    fn name(&self) -> &'static str {
        "an append that waits"
    }

    fn act(self: Rc<Self>, server: Rc<Server>) -> LocalBoxFuture<'static, ()> {
        Box::pin(async move {
            while !server.is_stopping.get() {
                let open = self.open.borrow().len();
                let step = match open < MOST_OPEN && server.misfortune(2) {
                    true => self.append(&server).await,
                    false if open == 0 && server.is_calm() => return,
                    false => self.resume(&server).await,
                };
                if let Err(error) = step {
                    server.excuse(self.shard, &error);
                    server.back_off().await;
                }
                server.nap().await;
            }
        })
    }

    fn settle(self: Rc<Self>, server: Rc<Server>) -> LocalBoxFuture<'static, ()> {
        let is_held_back = |server: &Server, shard, (asked, _): &Open| {
            server.model(shard).may_wait_for_a_repair(asked.groups[0])
        };
        Box::pin(async move {
            while !self.open.borrow().iter().all(|open| is_held_back(&server, self.shard, open)) {
                server.back_off().await;
            }
        })
    }
}

impl Waiter {
    pub fn new(shard: usize) -> Self {
        Self { shard, open: RefCell::default() }
    }

    async fn append(&self, server: &Server) -> Result<()> {
        let (at, shard) = (self.shard, server.shard(self.shard));
        let names = [group_name(server.below(server.plan.groups))];
        let Some(group) = shard.catalog().groups.find(TENANT, &names[0]).cloned() else {
            return Ok(());
        };
        let topic = shard.catalog().topics.find(TENANT, group.pattern.topic()).cloned();
        let key = any_key(server, group.pattern.topic());
        let hash = KeyHash::of(key.as_bytes());
        let Some(topic) =
            topic.filter(|it| it.shard_of(hash, server.plan.shards) == shard.options().id)
        else {
            return Ok(());
        };
        let mut wait_for = WaitFor::Groups(&names);
        if topic.settings.commit_group.as_ref() == Some(&names[0]) {
            wait_for = WaitFor::CommitGroup;
            server.trace.count("waits_by_default");
        } else if names[0] == group_name(0) && server.one_in(6) {
            let settings = TopicChange::new().commit_group(Some(names[0].clone()));
            server.wish(&topic.name, Wish::SetTopic { settings }).await;
        }
        let (value, mut records) = (server.random().to_le_bytes(), Vec::new());
        let body = Body { key: key.as_bytes(), value: Some(&value), ..Body::default() };
        Item::encode(Terms::default(), &body, &mut records);
        let batch = Batch { tenant: TENANT, topic: topic.id, sender: None, records: &records };
        let (receipt, pending) = match shard.append_waiting(&batch, wait_for).await {
            Err(_) if server.durability(at, topic.id).is_none() => return Ok(()),
            answer => answer?,
        };
        server.look(at);
        // The group may have given its name to another meanwhile.
        let now = shard.catalog().groups.find(TENANT, &names[0]).cloned();
        let matches = now.is_some_and(|group| group.pattern.matches(key.as_bytes()));
        if let Outcome::Refused(error) = Outcome::decode(&mut Reader::new(&receipt.outcomes))? {
            let is_early = error.message().contains("starts in the future");
            assert!(!matches || is_early, "{key} may not wait for its group: {error}");
            // The model would find a record of it at the next batch's offset.
            server.trace.count("waits_refused");
            return Ok(());
        }
        assert!(matches, "{key} waits for a group that will never get it");
        let serial = server.model(at).accepted(&batch, &receipt);
        let Pending { groups, epoch, wait } = pending.expect("a stored record waits");
        shard.durable(receipt.ticket).await?;
        let (end, records) = (receipt.first_offset.next(), vec![Awaited::At(receipt.first_offset)]);
        let asked = Resumption { topic: topic.id, epoch, end, groups: vec![groups[0].0], records };
        self.open.borrow_mut().push_front((asked, serial));
        self.hear(server, wait.expect("a new record has a wait")).await
    }

    async fn resume(&self, server: &Server) -> Result<()> {
        let Some(oldest) = self.open.borrow_mut().pop_back() else { return Ok(()) };
        self.open.borrow_mut().push_front(oldest.clone());
        let (asked, serial) = oldest;
        let resumed = server.shard(self.shard).resume_wait(TENANT, &asked).await;
        let is_there = server.model(self.shard).has_batch(&asked, serial);
        let exists = server.durability(self.shard, asked.topic).is_some();
        match resumed {
            Err(error) if error.kind() == ErrorKind::CursorLost => {
                assert_ne!(is_there, Some(true), "a wait is told that its record is lost");
                self.open.borrow_mut().pop_front();
                server.trace.count("waits_lost");
                Ok(())
            }
            resumed => {
                let wait = resumed?;
                assert!(!exists || is_there != Some(false), "a wait goes on for a lost record");
                server.trace.count("waits_resumed");
                self.hear(server, wait).await
            }
        }
    }

    /// Gives the first of the open waits some time for its verdict.
    async fn hear(&self, server: &Server, wait: Wait) -> Result<()> {
        let time_out = async {
            server.back_off().await;
            wait.cancel();
            std::future::pending().await
        };
        let Some(told) = or(wait.next(), time_out).await? else { return Ok(()) };
        let (at, (asked, serial)) = (self.shard, self.open.borrow()[0].clone());
        let [told] = &told[..] else { panic!("one record has the verdicts {told:?}") };
        say!(server, "the wait {asked:?} ends with {told:?}");
        let has_group = server.shard(at).group_by_id(TENANT, asked.groups[0]).is_ok();
        match (&told.verdict, server.durability(at, asked.topic)) {
            (Verdict::Missed(Miss::Interrupted), _) => return Ok(()),
            (_, None) => {}
            (Verdict::Missed(Miss::TopicDeleted), _) => panic!("a wait's topic is not deleted"),
            (Verdict::Missed(Miss::GroupDeleted), _) => assert!(!has_group, "nor is its group"),
            _ if !has_group => {}
            (verdict, Some(_)) => {
                server.look(at);
                server.model(at).heard(&asked, serial, verdict);
            }
        }
        self.open.borrow_mut().pop_front();
        Ok(())
    }
}
