//! Consumers and the deliveries that they hold.
//!
//! A delivery knows the record that follows it in its key, or is told when the
//! scan finds one. So settling it needs no I/O and no lookup.

use std::rc::Rc;
use std::time::Duration;

use slab::Slab;
use smallvec::SmallVec;
use strandlog_model::prefetch::prefetch_after;
use strandlog_model::wait::{Miss, Verdict};
use strandlog_model::{Error, Gap, Offset, Timestamp, limits};

use super::ledger::{Failure, Ledger};
use super::marks::{FAILED, HELD, UNACKED};
use super::sheet::Line;
use super::tails::OutRef;
use crate::cache::Map;
use crate::signal::Signal;

/// A run ends at about this size.
const RUN_BYTES: usize = 256 << 10;
/// The bits of a delivery's id that say where its holder keeps it.
const SLOT_BITS: u32 = limits::CONSUMER_DELIVERIES.ilog2();
/// The deliveries that are failed in one step, which bounds the delta that it makes.
const FAILURES: usize = 2048;

/// Records, each with the holder and the slot of a delivery.
pub(super) type Keepers = Map<Offset, (usize, usize)>;

/// A delivery as its consumer is told of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handout {
    /// Names it when it is settled.
    pub id: u64,
    /// The attempt at its first record, from 1.
    pub attempt: u32,
    /// How many records it holds.
    pub records: u32,
}

/// Deliveries that wait to be sent to one consumer.
#[derive(Debug, Default)]
pub struct Parcel {
    /// The deliveries.
    pub handouts: Vec<Handout>,
    /// Their stored records, in the same order.
    pub records: Vec<u8>,
    /// The gaps that the group has come to, which go before the deliveries.
    pub gaps: Vec<Gap>,
}

#[derive(Clone, Copy, Debug)]
struct Item {
    offset: Offset,
    /// The next unacknowledged record of its key; 0 for none yet.
    next: u64,
}

impl Item {
    fn next(self) -> Option<Offset> {
        (self.next != 0).then_some(Offset(self.next))
    }
}

/// A delivery that is out. Times are nanoseconds of uptime.
#[derive(Debug)]
struct Out {
    id: u64,
    items: SmallVec<[Item; 1]>,
    /// The items that its consumer has acknowledged.
    acked: u16,
    /// The items that are no longer owed: more, if one was skipped meanwhile.
    cleared: u16,
    undercut: bool,
    /// The failed attempts at its first record.
    attempts: u32,
    since: u64,
    renewed: u64,
}

impl Out {
    fn head(&self) -> Option<Offset> {
        self.items.get(usize::from(self.cleared)).map(|item| item.offset)
    }

    /// Whether it holds a record that `picks`, or is followed by one.
    fn touches(&self, picks: impl Fn(Offset) -> bool) -> bool {
        self.items.iter().any(|item| picks(item.offset) || item.next().is_some_and(&picks))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Active,
    /// It waits to take over an exclusive group; the lowest number is first.
    Standby(u64),
    /// It gets nothing more, and what it still holds is being failed for this reason.
    Dismissed(Error),
}

#[derive(Debug)]
pub(super) struct Holder {
    pub role: Role,
    /// When it last said anything.
    pub heard: Duration,
    /// Nobody refers to it any more, so it goes once it holds nothing.
    pub closed: bool,
    pub paused: bool,
    /// The size at which its tenant's rate has a parcel end; 0 while it is to get nothing.
    pub throttle: usize,
    pub parcel: Parcel,
    pub changed: Rc<Signal>,
    out: Slab<Out>,
    records_out: usize,
    /// No delivery of it was renewed before this.
    oldest: u64,
    deliveries: usize,
    bytes: i64,
}

/// What one consumer may have, as its share of the shard's memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct Allowance {
    pub records: usize,
    pub parcel_bytes: usize,
}

/// How records are made into deliveries.
pub(super) struct Deal<'a, L> {
    pub line: L,
    /// The failed attempts at a head that has failed.
    pub attempts: &'a dyn Fn(Offset) -> u32,
    pub allowance: Allowance,
    pub now: Duration,
}

impl Holder {
    pub fn new(role: Role, heard: Duration) -> Self {
        let (parcel, changed, out) = Default::default();
        Self {
            role,
            heard,
            closed: false,
            paused: false,
            throttle: usize::MAX,
            parcel,
            changed,
            out,
            records_out: 0,
            oldest: 0,
            deliveries: 0,
            bytes: 0,
        }
    }

    pub fn grant(&mut self, deliveries: u32, bytes: u32) {
        self.deliveries = self.deliveries.saturating_add(deliveries as usize);
        self.bytes = self.bytes.saturating_add(bytes.into());
    }

    /// The deliveries that it has room for.
    #[inline]
    fn room(&self, allowance: Allowance) -> usize {
        if !matches!(self.role, Role::Active)
            || self.paused
            || self.bytes <= 0
            || self.parcel.records.len() >= allowance.parcel_bytes.min(self.throttle)
        {
            return 0;
        }
        let records = allowance.records.saturating_sub(self.records_out);
        self.deliveries.min(records).min(limits::CONSUMER_DELIVERIES - self.out.len())
    }

    fn slot(&self, id: u64) -> Option<usize> {
        let slot = (id & ((1 << SLOT_BITS) - 1)) as usize;
        let held =
            matches!(self.role, Role::Active) && self.out.get(slot).is_some_and(|out| out.id == id);
        held.then_some(slot)
    }
}

fn nanos(uptime: Duration) -> u64 {
    uptime.as_nanos() as u64
}

impl Ledger {
    /// The deliveries that all consumers together have room for.
    pub fn room(&self, allowance: Allowance) -> usize {
        self.holders.iter().map(|(_, holder)| holder.room(allowance)).sum()
    }

    pub fn records_out(&self) -> usize {
        self.holders.iter().map(|(_, holder)| holder.records_out).sum()
    }

    pub fn has_deliveries_out(&self) -> bool {
        self.holders.iter().any(|(_, holder)| !holder.out.is_empty())
    }

    /// The first owed record of each delivery, with how long the delivery has been out.
    pub fn heads_out(&self, now: Duration) -> impl Iterator<Item = (Offset, Duration)> {
        let all = self.holders.iter().flat_map(|(_, holder)| &holder.out);
        all.filter_map(move |(_, out)| {
            Some((out.head()?, now.saturating_sub(Duration::from_nanos(out.since))))
        })
    }

    /// Delivers a run for each of the rising, ready `heads` in turn, while there is room.
    pub fn deal<'a>(
        &mut self,
        heads: &[Offset],
        deal: &Deal<'_, impl Fn(Offset) -> Option<Line<'a>>>,
    ) {
        let takers = self.holders.iter().filter(|(_, holder)| holder.room(deal.allowance) > 0);
        let mut takers: SmallVec<[usize; 8]> = takers.map(|(holder, _)| holder).collect();
        let (each, first) = (heads.len() / takers.len().max(1), heads.first());
        let typical = first.and_then(|&head| (deal.line)(head)).map_or(0, |line| line.bytes.len());
        for &holder in &takers {
            let Holder { parcel, changed, deliveries, .. } = &mut self.holders[holder];
            // Growing by steps would copy the records over and over.
            let wanted = each.min(*deliveries) * (typical + typical / 8);
            let most = deal.allowance.parcel_bytes.saturating_sub(parcel.records.len());
            parcel.records.reserve(wanted.min(most + typical.min(most)));
            parcel.handouts.reserve(each.min(*deliveries));
            changed.notify();
        }
        let (mut turn, mut dealt) = (self.serial as usize % takers.len().max(1), 0);
        while let (Some(&head), Some(&holder)) = (heads.get(dealt), takers.get(turn)) {
            // A record that has failed goes alone: it is likely to fail again.
            let alone = self.has_failed(head);
            if !self.deliver(holder, head, deal, |_, line| line.next.filter(|_| !alone)) {
                break;
            }
            dealt += 1;
            if self.holders[holder].room(deal.allowance) == 0 {
                takers.remove(turn);
            } else {
                turn += 1;
            }
            if turn >= takers.len() {
                turn = 0;
            }
        }
        self.ready.remove_all(&heads[..dealt]);
    }

    /// Delivers the start of `run`, the oldest records that are owed, as one delivery of any keys.
    pub fn deal_in_order<'a>(
        &mut self,
        run: &[Offset],
        deal: &Deal<'_, impl Fn(Offset) -> Option<Line<'a>>>,
    ) {
        let taker = self.holders.iter().find(|(_, holder)| holder.room(deal.allowance) > 0);
        let (Some((holder, _)), Some(&first)) = (taker, run.first()) else { return };
        if self.deliver(holder, first, deal, |count, _| run.get(count).copied()) {
            let holder = &self.holders[holder];
            let count = holder.parcel.handouts.last().map_or(1, |handout| handout.records as usize);
            self.ready.remove_range(first..run[count - 1].next());
            holder.changed.notify();
        }
    }

    #[inline]
    fn has_failed(&self, head: Offset) -> bool {
        self.marks.count(FAILED) > 0 && self.marks.has(head, FAILED)
    }

    /// Makes a delivery that starts at `head`, if that record is at hand.
    #[inline(always)]
    fn deliver<'a>(
        &mut self,
        index: usize,
        head: Offset,
        deal: &Deal<'_, impl Fn(Offset) -> Option<Line<'a>>>,
        follow: impl Fn(usize, &Line<'a>) -> Option<Offset>,
    ) -> bool {
        let has_failed = self.has_failed(head);
        let holder = &mut self.holders[index];
        let (slot, start) = (holder.out.vacant_key(), holder.parcel.records.len());
        let room = RUN_BYTES
            .min(holder.bytes as usize)
            .min(deal.allowance.parcel_bytes)
            .min(holder.throttle);
        let (mut items, mut wanted) = (SmallVec::new(), Some(head));
        while let Some(offset) = wanted
            && let Some(line) = (deal.line)(offset)
            && (items.is_empty() || holder.parcel.records.len() - start + line.bytes.len() <= room)
        {
            holder.parcel.records.extend_from_slice(line.bytes);
            prefetch_after(
                &holder.parcel.records[holder.parcel.records.len() - line.bytes.len()..],
            );
            items.push(Item { offset, next: line.next.map_or(0, |next| next.0) });
            if line.next.is_none() {
                self.tails.insert(offset, OutRef { holder: index as u32, slot: slot as u32 });
            }
            wanted = follow(items.len(), &line).filter(|_| items.len() < limits::DELIVERY_RECORDS);
        }
        if items.is_empty() {
            return false;
        }
        self.serial += 1;
        self.tally.delivered += items.len();
        let (id, now) = (self.serial << SLOT_BITS | slot as u64, nanos(deal.now));
        let attempts = if has_failed { (deal.attempts)(head) } else { 0 };
        holder.parcel.handouts.push(Handout {
            id,
            attempt: attempts.saturating_add(1),
            records: items.len() as u32,
        });
        holder.deliveries -= 1;
        holder.bytes -= (holder.parcel.records.len() - start) as i64;
        holder.records_out += items.len();
        if holder.out.is_empty() {
            holder.oldest = now;
        }
        holder.out.insert(Out {
            id,
            items,
            acked: 0,
            cleared: 0,
            undercut: false,
            attempts,
            since: now,
            renewed: now,
        });
        true
    }

    /// Tells the delivery that ends its key with `previous`, if one does, that `next` follows.
    pub fn link_out(&mut self, previous: Offset, next: Offset) -> bool {
        let Some(OutRef { holder, slot }) = self.tails.remove(previous) else { return false };
        let items = &mut self.holders[holder as usize].out[slot as usize].items;
        if let Ok(at) = items.binary_search_by_key(&previous, |item| item.offset) {
            items[at].next = next.0;
        }
        true
    }

    /// Acknowledges a delivery's first `records`. Like the other answers, it
    /// says whether the consumer still held the delivery.
    #[inline]
    pub fn ack(&mut self, holder: usize, id: u64, records: u32, now: Duration) -> bool {
        let Some(slot) = self.holders[holder].slot(id) else { return false };
        let out = &mut self.holders[holder].out[slot];
        if records as usize > out.items.len() {
            return false;
        }
        let (before, records) = (out.cleared, records as u16);
        self.tally.acked += usize::from(records.saturating_sub(before));
        if usize::from(records) < out.items.len() {
            (out.acked, out.renewed) = (out.acked.max(records), nanos(now));
            self.clear_items(holder, slot, records, Self::clear_acked);
        } else {
            let out = self.end_delivery(holder, slot);
            out.items[before.into()..]
                .iter()
                .for_each(|item| self.clear_acked(item.offset, item.next()));
            self.free_heads(&out, records.into());
        }
        true
    }

    /// Like [`Ledger::ack`], with a reply for whoever waits for the last of those records.
    pub fn reply(
        &mut self,
        holder: usize,
        (id, records): (u64, u32),
        reply: &[u8],
        now: Duration,
    ) -> bool {
        if let Some(slot) = self.holders[holder].slot(id)
            && let out = &self.holders[holder].out[slot]
            && records > out.cleared.into()
            && let Some(item) = out.items.get(records as usize - 1)
            && self.marks.has(item.offset, UNACKED)
        {
            self.endings.keep(item.offset, Verdict::Acked(Some(reply.into())));
        }
        self.ack(holder, id, records, now)
    }

    /// Gives a delivery another ack wait.
    pub fn extend(&mut self, holder: usize, id: u64, now: Duration) -> bool {
        self.ack(holder, id, 0, now)
    }

    pub fn nack(&mut self, holder: usize, id: u64, failure: Failure<'_>) -> bool {
        self.holders[holder]
            .slot(id)
            .map(|slot| self.fail_delivery(holder, slot, failure))
            .is_some()
    }

    pub fn release(&mut self, holder: usize, id: u64) -> bool {
        self.holders[holder].slot(id).map(|slot| self.take_back(holder, slot)).is_some()
    }

    #[inline]
    fn clear_items(
        &mut self,
        holder: usize,
        slot: usize,
        through: u16,
        clear: impl Fn(&mut Self, Offset, Option<Offset>),
    ) {
        for at in self.holders[holder].out[slot].cleared..through {
            let Holder { out, records_out, .. } = &mut self.holders[holder];
            let item = out[slot].items[usize::from(at)];
            (out[slot].cleared, *records_out) = (at + 1, *records_out - 1);
            clear(self, item.offset, item.next());
        }
    }

    /// Ends a delivery, and makes ready the heads that it kept back.
    fn take_back(&mut self, holder: usize, slot: usize) {
        let out = self.end_delivery(holder, slot);
        self.free_heads(&out, out.cleared.into());
    }

    #[inline(always)]
    fn end_delivery(&mut self, holder: usize, slot: usize) -> Out {
        let holder = &mut self.holders[holder];
        let out = holder.out.remove(slot);
        holder.records_out -= out.items.len() - usize::from(out.cleared);
        self.undercut -= usize::from(out.undercut);
        out
    }

    /// Makes ready the heads that `out` kept back, of whose records the first `cleared` are not owed.
    #[inline(always)]
    fn free_heads(&mut self, out: &Out, cleared: usize) {
        let last = out.items[out.items.len() - 1].offset;
        for (at, item) in out.items.iter().enumerate() {
            match item.next() {
                None => _ = self.tails.remove(item.offset),
                Some(next) if (at < cleared || out.undercut) && next > last => self.offer(next),
                Some(_) => {}
            }
            if at >= cleared {
                self.offer(item.offset);
            }
        }
    }

    fn fail_delivery(&mut self, holder: usize, slot: usize, failure: Failure<'_>) {
        let out = &self.holders[holder].out[slot];
        // If the record that the consumer was at has been skipped, the next is not to blame.
        let is_to_blame =
            |&head: &Offset| out.acked == out.cleared && self.marks.has(head, UNACKED);
        if let Some(head) = out.head().filter(is_to_blame) {
            let (at, before) = (out.cleared, if out.acked == 0 { out.attempts } else { 0 });
            if self.fail(head, before.saturating_add(1), failure) {
                self.progress.dropped = self.progress.dropped.saturating_add(1);
                self.endings.keep(head, Verdict::Missed(Miss::Skipped));
                self.clear_items(holder, slot, at + 1, Self::clear);
            }
        }
        self.take_back(holder, slot);
    }

    /// The delivery that holds or keeps back each record that `picks`.
    pub fn keepers(&self, picks: impl Fn(Offset) -> bool) -> Keepers {
        let mut keepers = Keepers::default();
        for (holder, slot) in self.find(|out| out.touches(&picks)) {
            let items = self.holders[holder].out[slot].items.iter();
            for offset in items.flat_map(|item| [Some(item.offset), item.next()]).flatten() {
                keepers.entry(offset).or_insert((holder, slot));
            }
        }
        keepers
    }

    /// Clears the head at `offset`, which a delivery keeps back, whether it holds that record
    /// or only earlier ones. The key stays out with that consumer, and `next` waits for it.
    pub fn undercut_delivery(
        &mut self,
        (holder, slot): (usize, usize),
        offset: Offset,
        next: Option<Offset>,
    ) -> bool {
        debug_assert!(!self.marks.has(offset, HELD));
        let out = &mut self.holders[holder].out[slot];
        self.undercut += usize::from(!std::mem::replace(&mut out.undercut, true));
        if out.head() == Some(offset) {
            let through = out.cleared + 1;
            self.clear_items(holder, slot, through, Self::clear);
            return true;
        }
        let last = out.items.len() - 1;
        if out.items.iter().all(|item| item.offset != offset) {
            // A delivery of several keys keeps back every other, so it need not track this one.
            if out.items[..last].iter().any(|item| item.next > out.items[last].offset.0) {
                return false;
            }
            out.items[last] = Item { offset, next: next.map_or(0, |next| next.0) };
            if next.is_none() {
                self.tails.insert(offset, OutRef { holder: holder as u32, slot: slot as u32 });
            }
        }
        self.clear(offset, next);
        true
    }

    /// Takes back, at no cost in attempts, each delivery that holds or keeps back a record that `picks`.
    pub fn revoke(&mut self, picks: impl Fn(Offset) -> bool) {
        for (holder, slot) in self.find(|out| out.touches(&picks)) {
            self.take_back(holder, slot);
        }
    }

    fn find(&self, picks: impl Fn(&Out) -> bool) -> Vec<(usize, usize)> {
        let all = self
            .holders
            .iter()
            .flat_map(|(index, holder)| holder.out.iter().map(move |out| (index, out)));
        all.filter(|(_, (_, out))| picks(out)).map(|(holder, (slot, _))| (holder, slot)).collect()
    }

    /// Ends a consumer. What it holds is failed by [`Ledger::expire`], unless it is `blameless`.
    pub fn dismiss(&mut self, index: usize, reason: &Error, blameless: bool) {
        let holder = &mut self.holders[index];
        if matches!(holder.role, Role::Dismissed(_)) {
            return;
        }
        holder.role = Role::Dismissed(reason.clone());
        holder.changed.notify();
        let unsent = std::mem::take(&mut holder.parcel).handouts;
        let slots: Vec<_> = if blameless {
            holder.out.iter().map(|(slot, _)| slot).collect()
        } else {
            let held = holder
                .out
                .iter()
                .filter(|(_, out)| unsent.first().is_some_and(|first| out.id >= first.id));
            held.map(|(slot, _)| slot).collect()
        };
        slots.into_iter().for_each(|slot| self.take_back(index, slot));
    }

    pub fn dismiss_all(&mut self, reason: &Error) {
        let all: Vec<_> = self.holders.iter().map(|(index, _)| index).collect();
        all.into_iter().for_each(|index| self.dismiss(index, reason, true));
    }

    /// When [`Ledger::expire`] next has something to do.
    pub fn next_expiry(&self) -> Option<Duration> {
        let due = |holder: &Holder| match holder.role {
            Role::Dismissed(_) if holder.closed || !holder.out.is_empty() => Some(Duration::ZERO),
            _ if holder.out.is_empty() => None,
            _ => Some(Duration::from_nanos(holder.oldest) + self.settings.ack_wait),
        };
        self.holders.iter().filter_map(|(_, holder)| due(holder)).min()
    }

    /// Fails some of the deliveries that are past their ack wait, or whose consumer is gone.
    pub fn expire(&mut self, uptime: Duration, now: Timestamp) {
        let wait = self.settings.ack_wait;
        let limit = uptime.checked_sub(wait).map(nanos);
        let late = format!("no answer came within the ack wait of {wait:?}");
        let mut budget = FAILURES;
        for index in self.holders.iter().map(|(index, _)| index).collect::<Vec<_>>() {
            let holder = &mut self.holders[index];
            let (reason, limit) = match (&holder.role, limit) {
                (Role::Dismissed(reason), _) => (reason.to_string(), u64::MAX),
                (_, Some(limit)) if holder.oldest <= limit => (late.clone(), limit),
                _ => continue,
            };
            let overdue = holder.out.iter().filter(|(_, out)| out.renewed <= limit);
            let slots: Vec<_> = overdue.map(|(slot, _)| slot).take(budget).collect();
            budget -= slots.len();
            // A standby is there to carry on at once.
            let delay = (limit == u64::MAX && self.settings.exclusive).then_some(Duration::ZERO);
            for slot in slots {
                self.fail_delivery(index, slot, Failure { reason: &reason, delay, now });
            }
            let holder = &mut self.holders[index];
            if holder.closed && holder.out.is_empty() {
                self.holders.remove(index);
            } else if budget > 0 {
                // Looking at most sixteen times an ack wait keeps the cost per delivery constant.
                let oldest = holder.out.iter().map(|(_, out)| out.renewed).min().unwrap_or(0);
                holder.oldest = oldest.max(limit.saturating_add(nanos(wait / 16)));
            }
        }
        if self.holders.is_empty() {
            (self.holders, self.tails) = Default::default();
        }
    }
}
