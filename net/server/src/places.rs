//! Which shards this process has, and on which core.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use strandlog_model::sync::lock;
use strandlog_model::{Error, ErrorKind, Result, ShardId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Opening,
    Open,
    /// It takes no more connections.
    Leaving,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub core: usize,
    pub phase: Phase,
}

/// A shard is listed from before its directory is opened until its last I/O has ended.
pub(crate) struct Places {
    cores: usize,
    most: usize,
    taken: Mutex<BTreeMap<ShardId, Place>>,
}

impl Places {
    /// Room for at `most` so many shards.
    pub fn empty(cores: usize, most: u16) -> Self {
        Self { cores, most: most.into(), taken: Mutex::default() }
    }

    /// All `shards`, for good.
    pub fn fixed(cores: usize, shards: u16) -> Self {
        let place = |shard| Place { core: usize::from(shard) % cores, phase: Phase::Open };
        let taken = (0..shards).map(|shard| (ShardId(shard), place(shard))).collect();
        Self { cores, most: shards.into(), taken: Mutex::new(taken) }
    }

    pub fn find(&self, shard: ShardId) -> Option<Place> {
        self.lock().get(&shard).copied()
    }

    pub fn shards(&self) -> Vec<ShardId> {
        self.lock().keys().copied().collect()
    }

    /// Does `work` while the shard can neither come nor go.
    pub fn with<T>(&self, shard: ShardId, work: impl FnOnce(Option<Place>) -> T) -> T {
        let taken = self.lock();
        work(taken.get(&shard).copied())
    }

    /// Gives `shard` a place on the core with the fewest, which `tell` hears before anybody else
    /// can. Says whether it did: the shard may be open already.
    pub fn take(&self, shard: ShardId, tell: impl FnOnce(usize)) -> Result<bool> {
        let mut taken = self.lock();
        match taken.get(&shard) {
            Some(Place { phase: Phase::Open, .. }) => return Ok(false),
            Some(_) => {
                let message = format!("shard {shard} is still being opened or closed");
                return Err(Error::unavailable(message));
            }
            None if taken.len() >= self.most => {
                let message = format!("this node has {} shards, its --max-shards", self.most);
                return Err(Error::new(ErrorKind::Limit, message));
            }
            None => {}
        }
        let load = |core: &usize| taken.values().filter(|place| place.core == *core).count();
        // The first core also greets every socket, so it comes last.
        let core = (0..self.cores).rev().min_by_key(load).unwrap_or(0);
        taken.insert(shard, Place { core, phase: Phase::Opening });
        tell(core);
        Ok(true)
    }

    pub fn enter(&self, shard: ShardId, phase: Phase) {
        self.lock().entry(shard).and_modify(|place| place.phase = phase);
    }

    pub fn vacate(&self, shard: ShardId) {
        self.lock().remove(&shard);
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<ShardId, Place>> {
        lock(&self.taken)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_of_one_residue_are_spread_over_the_cores_up_to_the_limit() {
        let places = Places::empty(2, 4);
        let take = |shard| {
            let mut core = None;
            places.take(ShardId(shard), |it| core = Some(it)).map(|_| core).map_err(|it| it.kind())
        };
        assert_eq!([0, 2, 4, 6].map(take), [1, 0, 1, 0].map(|core| Ok(Some(core))));
        assert_eq!([8, 2].map(take), [Err(ErrorKind::Limit), Err(ErrorKind::Unavailable)]);
        places.enter(ShardId(2), Phase::Open);
        places.vacate(ShardId(6));
        assert_eq!([2, 8].map(take), [Ok(None), Ok(Some(0))]);
    }
}
