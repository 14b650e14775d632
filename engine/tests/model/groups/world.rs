//! A shard and its model side by side, and what producers and consumers do to both.
//!
//! Time moves in whole seconds and only while the shard is at rest, so the model knows
//! when each timer fires. Everything else happens while the shard's tasks are under way.

use std::collections::BTreeSet;
use std::iter::once;
use std::time::Duration;

use strandlog_engine::{Consumer, Leaving, Parcel, Ticket};
use strandlog_model::{
    Durability, GroupChange, GroupSettings, Order, Timestamp, TopicChange, limits,
};

use super::model::{Delivery, History, Model, Standing};
use crate::rig::{self, Rig, SECOND, pattern};

pub struct Member {
    pub name: u32,
    pub consumer: Consumer,
    pub is_active: bool,
    pub is_paused: bool,
    pub credit: u32,
    pub heard: Timestamp,
}

/// What holds once a ticket is durable.
pub enum Promise {
    Records(usize),
    Standing(String, usize),
}

pub struct World {
    pub members: Vec<Member>,
    pub rig: Rig,
    pub model: Model,
    pub keys: Vec<String>,
    pub promises: Vec<(Ticket, Promise)>,
    /// The records that must survive a crash.
    pub stored: usize,
    /// The records that were delivered since the shard started, and those from before.
    pub delivered: [BTreeSet<usize>; 2],
    /// The epoch of the last takeover that a consumer was told of.
    epoch: u64,
    joins: u32,
    /// The ids of all deliveries lately, whether or not they are still out.
    ids: Vec<u64>,
    is_buffered: bool,
    has_large_values: bool,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let (is_total, is_buffered) = (seed % 2 == 1, seed % 5 == 4);
        let topic = TopicChange::new()
            .order(if is_total { Order::Total } else { Order::Key })
            .durability(if is_buffered { Durability::Buffered } else { Durability::Disk });
        let mut rig = Rig::new(seed, topic);
        let matching = ["t/**", "t/a/*"][rig.thread.below(2)];
        let change = GroupChange::new().ack_wait(8 * SECOND).exclusive(seed % 4 >= 2);
        let settings = GroupSettings::default().with(&change).unwrap();
        rig.create_group(matching, change);
        let keys: Vec<_> = (0..[2, 6, 18][rig.thread.below(3)])
            .map(|number| format!("t/{}/{number}", ["a", "a", "b"][number % 3]))
            .collect();
        let fresh = || History { standings: vec![Standing::default()], confirmed: 0 };
        let own = keys.iter().filter(|key| pattern(matching).matches(key));
        let model = Model {
            pattern: pattern(matching),
            settings,
            is_total,
            log: Vec::new(),
            keys: own.map(|key| (key.clone(), fresh())).collect(),
            out: Vec::new(),
            since: Timestamp(0),
            dropped: 0,
            dead_lettered: 0,
            seen: Default::default(),
        };
        let (members, promises, stored, delivered, epoch, joins, ids) = Default::default();
        let has_large_values = rig.thread.below(4) == 0;
        let mut world = Self {
            members,
            rig,
            model,
            keys,
            promises,
            stored,
            delivered,
            epoch,
            joins,
            ids,
            is_buffered,
            has_large_values,
        };
        world.change_settings();
        world
    }

    pub fn below(&self, limit: usize) -> usize {
        self.rig.thread.below(limit)
    }

    pub fn step(&mut self) {
        match self.below(200) {
            0..40 => self.append(),
            40..120 => self.answer(),
            120..124 => self.answer_wrongly(),
            124..126 => self.pause(),
            126..150 if !self.members.is_empty() => {
                self.grant(self.below(self.members.len()), 1 + self.below(6) as u32);
            }
            126..155 if self.members.len() < 4 => self.join(),
            126..159 => self.leave(),
            159..174 => (0..[1, 1, 1, 5][self.below(4)]).for_each(|_| self.tick()),
            174..184 => self.skip(),
            184..188 => self.retry(),
            188..190 => self.reset(),
            190..192 => self.change_settings(),
            192..197 => self.inspect(),
            197 => self.restart(),
            _ => self.crash(),
        }
        self.rig.thread.run(1 << self.below(7) >> 1);
        self.collect();
    }

    /// Shows the model what the shard has sent. Says whether there was anything.
    pub fn collect(&mut self) -> bool {
        let letters = self.rig.mailbox.take();
        letters.iter().for_each(|letter| self.model.posted(letter));
        let (shard, before) = (self.rig.shard(), self.model.out.len());
        for (_, promise) in self.promises.extract_if(.., |p| shard.outcome(p.0) == Some(Ok(()))) {
            match promise {
                Promise::Records(count) => self.stored = self.stored.max(count),
                Promise::Standing(key, at) => {
                    let history = self.model.keys.get_mut(&key).unwrap();
                    history.confirmed = history.confirmed.max(at);
                }
            }
        }
        for member in &mut self.members {
            let mut parcel = Parcel::default();
            member.consumer.take(&mut parcel).expect("a consumer was dismissed for no cause");
            let mut records = rig::decode(&parcel.records).into_iter();
            for handout in parcel.handouts {
                assert!(member.is_active && !member.is_paused, "a delivery is not wanted");
                member.credit = member.credit.checked_sub(1).expect("a delivery without credit");
                let run: Vec<_> = records.by_ref().take(handout.records as usize).collect();
                let offsets: Vec<_> = run.iter().map(|record| record.offset).collect();
                if self.delivered[0].insert(offsets[0]) && self.delivered[1].contains(&offsets[0]) {
                    self.model.saw("cold_deliveries");
                }
                let (consumer, id, renewed) = (member.name, handout.id, self.rig.now());
                let delivery = Delivery { consumer, id, offsets, acked: 0, renewed };
                self.model.deliver(delivery, handout.attempt, &run);
                self.ids.push(id);
            }
            assert_eq!(records.next(), None);
        }
        self.model.out.len() > before
    }

    /// Lets the shard come to rest, which it may not do while it could deliver.
    pub fn settle(&mut self) {
        self.rig.thread.settle();
        while self.collect() {
            self.rig.thread.settle();
        }
        let has_room = |member: &Member| {
            let held = self.model.out.iter().filter(|out| out.consumer == member.name);
            let records: usize = held.map(|out| out.offsets.len()).sum();
            let is_willing = member.is_active && !member.is_paused;
            is_willing && member.credit > 0 && records < limits::DELIVERY_RECORDS
        };
        if self.members.iter().any(has_room) {
            assert_eq!(self.model.deliverable(self.rig.now()), None, "a consumer is left waiting");
        }
    }

    fn append(&mut self) {
        let draft = |number: usize| {
            let key = &self.keys[self.below(self.keys.len()).min(self.below(self.keys.len()))];
            let is_large = self.has_large_values && self.below(40) == 0;
            let mut value = vec![number as u8; self.below(if is_large { 300 << 10 } else { 40 })];
            value.extend(self.below(1 << 30).to_le_bytes());
            (key.clone(), value)
        };
        let drafts: Vec<_> = (0..[1, 1, 2, 6][self.below(4)]).map(draft).collect();
        let (receipt, start) = (self.rig.send(None, &drafts).unwrap(), self.model.log.len());
        rig::extend(&mut self.model.log, drafts, self.rig.now());
        self.model.appended(start);
        self.promises.push((self.on_disk(receipt.ticket), Promise::Records(self.model.log.len())));
    }

    /// A `buffered` topic promises nothing, but what has reached the disk stays there too.
    fn on_disk(&self, ticket: Ticket) -> Ticket {
        if self.is_buffered { self.rig.shard().ticket() } else { ticket }
    }

    fn answer(&mut self) {
        if self.model.out.is_empty() {
            return;
        }
        let (at, now, mut stale) = (self.below(self.model.out.len()), self.rig.now(), Vec::new());
        let Delivery { consumer, id, offsets, .. } = self.model.out[at].clone();
        let member = self.members.iter().position(|member| member.name == consumer).unwrap();
        let consumer = &self.members[member].consumer;
        match self.below(16) {
            choice @ 0..9 => {
                let records = if choice < 6 { offsets.len() } else { self.below(offsets.len()) };
                consumer.ack(once((id, records as u32)), &mut stale);
                self.model.ack(at, records, now);
            }
            9..14 => {
                let delay = [None, None, Some(0), Some(3), Some(60)][self.below(5)];
                let (delay, reason) = (delay.map(|n| n * SECOND), format!("nack {id}"));
                consumer.nack(id, delay, &reason, &mut stale);
                self.model.fail(at, &reason, delay, now);
            }
            14 => {
                consumer.extend(once(id), &mut stale);
                self.model.ack(at, 0, now);
            }
            _ => {
                consumer.release(once(id), &mut stale);
                self.model.out.remove(at);
            }
        }
        assert_eq!(stale, [0; 0], "a delivery that is out was called stale");
        if self.below(4) > 0 {
            let commit = || self.rig.thread.finish(consumer.commit()).unwrap();
            let ticket = self.on_disk(consumer.try_commit().unwrap_or_else(commit));
            for key in offsets.iter().map(|&offset| &self.model.log[offset].key) {
                let latest = self.model.keys[key].standings.len() - 1;
                self.promises.push((ticket, Promise::Standing(key.clone(), latest)));
            }
        }
        if self.below(3) == 0 {
            self.grant(member, 1);
        }
    }

    /// Gives an answer that is late, repeated, another's or made up. The model does not change.
    fn answer_wrongly(&mut self) {
        let Some(member) = self.members.get(self.below(self.members.len().max(1))) else { return };
        let lately = self.ids.iter().rev().nth(self.below(12));
        let id = lately.copied().unwrap_or(self.below(usize::MAX) as u64);
        let held = self.model.out.iter().find(|out| (out.consumer, out.id) == (member.name, id));
        let (consumer, mut stale) = (&member.consumer, Vec::new());
        match (held, self.below(4)) {
            (Some(out), _) => consumer.ack(once((id, out.offsets.len() as u32 + 1)), &mut stale),
            (None, 0) => consumer.ack(once((id, 1)), &mut stale),
            (None, 1) => consumer.nack(id, None, "too late", &mut stale),
            (None, 2) => consumer.extend(once(id), &mut stale),
            (None, _) => consumer.release(once(id), &mut stale),
        }
        assert_eq!(stale, [id]);
        self.model.saw("stale_answers");
    }

    fn grant(&mut self, member: usize, deliveries: u32) {
        let member = &mut self.members[member];
        member.consumer.grant(deliveries, u32::MAX);
        (member.credit, member.heard) = (member.credit + deliveries, self.rig.now());
    }

    fn pause(&mut self) {
        for member in &mut self.members {
            member.is_paused = self.rig.thread.below(4) == 0;
            member.consumer.pause(member.is_paused);
        }
    }

    fn join(&mut self) {
        self.joins += 1;
        let (consumer, heard) = (self.rig.group().join(None).unwrap(), self.rig.now());
        let is_active = !self.model.settings.exclusive;
        self.members.push(Member {
            name: self.joins,
            consumer,
            is_active,
            is_paused: false,
            credit: 0,
            heard,
        });
        self.elect();
    }

    fn leave(&mut self) {
        if self.members.is_empty() {
            return;
        }
        let member = self.members.remove(self.below(self.members.len()));
        if self.below(2) == 0 {
            member.consumer.leave(Leaving::Cleanly);
            self.model.out.retain(|out| out.consumer != member.name);
        }
        self.fail_all_of(member.name, "connection was lost");
        drop(member);
        self.elect();
    }

    fn fail_all_of(&mut self, consumer: u32, reason: &str) {
        let delay = self.model.settings.exclusive.then_some(Duration::ZERO);
        while let Some(at) = self.model.out.iter().position(|out| out.consumer == consumer) {
            self.model.fail(at, reason, delay, self.rig.now());
        }
    }

    /// Expects the first standby to take over, if the consumer is gone or silent.
    fn elect(&mut self) {
        let limit = self.rig.now().before(self.model.settings.ack_wait);
        let is_wanted = self.members.iter().any(|member| !member.is_active)
            && !self.members.iter().any(|member| member.is_active && member.heard > limit);
        if !is_wanted {
            return;
        }
        let former = self.members[0].is_active.then(|| self.members.remove(0));
        former.iter().for_each(|former| self.fail_all_of(former.name, "took over"));
        let heir = &mut self.members[0];
        (heir.is_active, heir.heard) = (true, self.rig.now());
        let epoch = self.rig.thread.finish(heir.consumer.admitted()).unwrap().unwrap();
        assert!(epoch > std::mem::replace(&mut self.epoch, epoch), "an epoch came twice");
        assert!(former.is_none_or(|former| former.consumer.check().is_err()));
        self.model.saw("takeovers");
    }

    pub fn tick(&mut self) {
        self.settle();
        self.rig.thread.advance(SECOND);
        self.elect();
        let (now, wait) = (self.rig.now(), self.model.settings.ack_wait);
        while let Some(at) = self.model.out.iter().position(|out| out.renewed.after(wait) <= now) {
            self.model.fail(at, "ack wait", None, now);
            self.model.saw("timeouts");
        }
        self.settle();
    }

    /// Has one healthy consumer take all that is owed.
    pub fn drain(&mut self) {
        while !self.members.is_empty() {
            self.leave();
            self.settle();
        }
        self.retry_keys("t/**");
        self.join();
        while self.model.owed().next().is_some() {
            self.grant(0, 8);
            self.settle();
            assert!(!self.model.out.is_empty(), "{:?} never comes", self.model.owed().next());
            while let Some(out) = self.model.out.first() {
                let ack = (out.id, out.offsets.len() as u32);
                self.members[0].consumer.ack(once(ack), &mut Vec::new());
                self.model.ack(0, ack.1 as usize, self.rig.now());
            }
        }
        self.restart();
    }
}
