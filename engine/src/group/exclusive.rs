//! Who consumes an exclusive group.
//!
//! Its home shard picks one consumer and numbers each takeover. The other shards
//! serve the highest number that they have been shown, so no shard asks another.

use std::time::Duration;

use strandlog_model::{Error, ErrorKind, Result};

use super::holders::{Holder, Role};
use super::ledger::Ledger;

fn fenced() -> Error {
    Error::new(ErrorKind::Fenced, "another consumer took over the exclusive group")
}

impl Ledger {
    /// Adds a consumer. `epoch` is what the home shard gave it, if this is not the home shard.
    pub fn join(&mut self, is_home: bool, epoch: Option<u64>, now: Duration) -> Result<usize> {
        let role = match (self.settings.exclusive, is_home, epoch) {
            (false, _, None) => Role::Active,
            (true, true, None) => {
                self.serial += 1;
                Role::Standby(self.serial)
            }
            (true, false, Some(epoch)) if epoch < self.progress.epoch => return Err(fenced()),
            (true, false, Some(epoch)) => {
                self.take_over(epoch);
                Role::Active
            }
            _ => {
                let message = "the group has changed whether it is exclusive; look it up again";
                return Err(Error::new(ErrorKind::Moved, message));
            }
        };
        Ok(self.holders.insert(Holder::new(role, now)))
    }

    fn leader(&self) -> Option<(usize, &Holder)> {
        self.holders.iter().find(|(_, holder)| holder.role == Role::Active)
    }

    fn first_standby(&self) -> Option<usize> {
        let standbys = self.holders.iter().filter_map(|(index, holder)| match holder.role {
            Role::Standby(number) => Some((number, index)),
            _ => None,
        });
        standbys.min().map(|(_, index)| index)
    }

    fn take_over(&mut self, epoch: u64) {
        self.progress.epoch = epoch;
        if let Some((leader, _)) = self.leader() {
            self.dismiss(leader, &fenced(), false);
        }
    }

    /// When [`Ledger::elect`] next has something to do.
    pub fn next_election(&self) -> Option<Duration> {
        self.settings.exclusive.then(|| self.first_standby())??;
        Some(
            self.leader()
                .map_or(Duration::ZERO, |(_, leader)| leader.heard + self.settings.ack_wait),
        )
    }

    /// Has the first standby take over, if the consumer is gone or silent. Its epoch is above `used`.
    pub fn elect(&mut self, now: Duration, used: u64) {
        if self.next_election().is_some_and(|due| due <= now)
            && let Some(index) = self.first_standby()
        {
            self.take_over(self.progress.epoch.max(used).saturating_add(1));
            let holder = &mut self.holders[index];
            (holder.role, holder.heard) = (Role::Active, now);
            holder.changed.notify();
        }
    }
}
