//! A consumer's handle on one shard's part of a group.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use strandlog_model::wait::check_reply;
use strandlog_model::{Error, ErrorKind, Result};

use super::Group;
use super::holders::{Parcel, Role};
use super::ledger::Failure;
use crate::Ticket;
use crate::signal::Signal;

/// How a consumer goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leaving {
    /// It hands back what it holds, at no cost in attempts.
    Cleanly,
    /// It vanished, and one of the records that it holds may be why.
    Lost,
}

/// One consumer. Dropping it without [`Consumer::leave`] counts as [`Leaving::Lost`].
pub struct Consumer {
    group: Rc<Group>,
    index: usize,
    changed: Rc<Signal>,
}

fn adjust(count: &Cell<usize>, by: isize) -> usize {
    count.set(count.get().wrapping_add_signed(by));
    count.get()
}

impl Group {
    /// Adds a consumer with no credit. `epoch` is for an exclusive group, away from its home shard.
    pub fn join(self: &Rc<Self>, epoch: Option<u64>) -> Result<Consumer> {
        self.check_open()?;
        let (is_home, now) =
            (self.info().home == self.parts.options.id, self.parts.runtime().uptime());
        let index = self.change(|ledger| {
            ledger.join(is_home, epoch, now).inspect(|&index| self.brief(ledger, index))
        })?;
        adjust(&self.parts.shares.consumers, 1);
        if adjust(&self.handles, 1) == 1 {
            adjust(&self.parts.shares.groups, 1);
        }
        let changed = self.ledger.borrow().holders[index].changed.clone();
        Ok(Consumer { group: self.clone(), index, changed })
    }

    /// What to wait for before anybody is told of the changes up to `ticket`.
    pub(super) fn at_topics_level(&self, ticket: Ticket) -> Ticket {
        self.topic().map_or(ticket, |topic| self.parts.at_level(&topic, ticket))
    }
}

impl Consumer {
    /// Waits until it may consume. For an exclusive group, gives the epoch of
    /// its takeover, which is durable so that none is given out twice.
    pub async fn admitted(&self) -> Result<Option<u64>> {
        let epoch = self.changed.wait(|| {
            let ledger = self.group.ledger.borrow();
            match &ledger.holders[self.index].role {
                Role::Active => {
                    Some(Ok(ledger.settings.exclusive.then_some(ledger.progress.epoch)))
                }
                Role::Standby(_) => None,
                Role::Dismissed(reason) => Some(Err(reason.clone())),
            }
        });
        let epoch = epoch.await?;
        if epoch.is_some() {
            self.group.confirm().await?;
            // The next owner of a cluster's shard counts on from what the store has.
            let parts = &self.group.parts;
            if parts.files.is_shared() {
                parts.durable(parts.log.demand(parts.log.ticket())).await?;
            }
        }
        Ok(epoch)
    }

    /// Waits until it has deliveries or gaps to send, or has been dismissed.
    pub async fn ready(&self) {
        self.changed
            .until(|| {
                let holder = &self.group.ledger.borrow().holders[self.index];
                !holder.parcel.handouts.is_empty()
                    || !holder.parcel.gaps.is_empty()
                    || matches!(holder.role, Role::Dismissed(_))
            })
            .await;
    }

    /// Swaps the deliveries that wait to be sent for the empty `parcel`.
    pub fn take(&self, parcel: &mut Parcel) -> Result<()> {
        self.check()?;
        self.group.change(|ledger| {
            std::mem::swap(&mut ledger.holders[self.index].parcel, parcel);
            Group::told(ledger, &parcel.gaps);
        });
        Ok(())
    }

    /// The error that it was dismissed with, if it was.
    pub fn check(&self) -> Result<()> {
        match &self.group.ledger.borrow().holders[self.index].role {
            Role::Dismissed(reason) => Err(reason.clone()),
            _ => Ok(()),
        }
    }

    /// Its group.
    pub fn group(&self) -> &Rc<Group> {
        &self.group
    }

    /// The group's ack wait, and whether its topic's order is total.
    pub fn terms(&self) -> (Duration, bool) {
        (
            self.group.info().settings.ack_wait,
            self.group.topic().is_some_and(|topic| topic.is_total()),
        )
    }

    /// Holds its deliveries back, or lets them flow again. It keeps its credit.
    pub fn pause(&self, paused: bool) {
        self.group.change(|ledger| ledger.holders[self.index].paused = paused);
    }

    /// Has its parcels end at about `bytes`, whatever its credit. With 0 it gets none.
    pub fn throttle(&self, bytes: usize) {
        if self.group.ledger.borrow().holders[self.index].throttle != bytes {
            self.group.change(|ledger| ledger.holders[self.index].throttle = bytes);
        }
    }

    /// Gives it room for more deliveries and bytes, and takes that as a sign of life.
    pub fn grant(&self, deliveries: u32, bytes: u32) {
        let now = self.group.parts.runtime().uptime();
        self.group.change(|ledger| {
            let holder = &mut ledger.holders[self.index];
            holder.grant(deliveries, bytes);
            holder.heard = now;
        });
    }

    /// Acknowledges the first so many records of each delivery. Like the other
    /// answers, it adds the deliveries that it no longer holds to `stale`.
    pub fn ack(&self, acks: impl Iterator<Item = (u64, u32)>, stale: &mut Vec<u64>) {
        let now = self.group.parts.runtime().uptime();
        self.group.change(|ledger| {
            stale.extend(
                acks.filter(|&(id, records)| !ledger.ack(self.index, id, records, now))
                    .map(|(id, _)| id),
            );
        });
    }

    /// Acknowledges the first `records` of a delivery, with a reply for the appends that wait
    /// for the last of them. It fails, and does nothing, if the reply is over the limit.
    pub fn reply(&self, id: u64, records: u32, reply: &[u8], stale: &mut Vec<u64>) -> Result<()> {
        check_reply(reply)?;
        let now = self.group.parts.runtime().uptime();
        if !self.group.change(|ledger| ledger.reply(self.index, (id, records), reply, now)) {
            stale.push(id);
        }
        Ok(())
    }

    /// Gives each delivery another ack wait.
    pub fn extend(&self, ids: impl Iterator<Item = u64>, stale: &mut Vec<u64>) {
        let now = self.group.parts.runtime().uptime();
        self.group
            .change(|ledger| stale.extend(ids.filter(|&id| !ledger.extend(self.index, id, now))));
    }

    /// Fails a delivery's first unacknowledged record, and takes back the rest.
    pub fn nack(&self, id: u64, delay: Option<Duration>, reason: &str, stale: &mut Vec<u64>) {
        let failure = Failure { reason, delay, now: self.group.parts.runtime().now() };
        if !self.group.change(|ledger| ledger.nack(self.index, id, failure)) {
            stale.push(id);
        }
    }

    /// Takes back each delivery, at no cost in attempts.
    pub fn release(&self, ids: impl Iterator<Item = u64>, stale: &mut Vec<u64>) {
        self.group.change(|ledger| stale.extend(ids.filter(|&id| !ledger.release(self.index, id))));
    }

    /// Logs its answers if that takes no waiting. The ticket is what its topic asks to wait for.
    pub fn try_commit(&self) -> Option<Ticket> {
        self.group.try_commit().map(|ticket| self.group.at_topics_level(ticket))
    }

    /// Logs its answers. The future must run to its end.
    pub async fn commit(&self) -> Result<Ticket> {
        self.group.commit().await.map(|ticket| self.group.at_topics_level(ticket))
    }

    /// Ends it.
    pub fn leave(&self, leaving: Leaving) {
        let reason = match leaving {
            Leaving::Cleanly => "the consumer has left",
            Leaving::Lost => "its consumer's connection was lost",
        };
        let reason = Error::new(ErrorKind::Fenced, reason);
        self.group
            .change(|ledger| ledger.dismiss(self.index, &reason, leaving == Leaving::Cleanly));
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.leave(Leaving::Lost);
        self.group.change(|ledger| ledger.holders[self.index].closed = true);
        let shares = &self.group.parts.shares;
        adjust(&shares.consumers, -1);
        if adjust(&self.group.handles, -1) == 0 {
            adjust(&shares.groups, -1);
        }
    }
}
