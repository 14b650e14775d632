//! What the gateway has only so much of. No token gets more than half of anything.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use strandlog_model::sync::lock;
use strandlog_model::{Error, Result, TokenId};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

/// The bytes of bodies that are in memory, beyond a little for each request.
pub(super) const BODY_BYTES: usize = 256 << 20;
const CONSUMERS: usize = 1024;
/// The bytes of records that are out with consumers, beyond a little for each.
const DELIVERED_BYTES: usize = 256 << 20;
const FAST_READS: usize = 128;
/// How long a request waits for room.
const PATIENCE: Duration = Duration::from_secs(30);
/// With so many tokens on record, those that hold nothing are forgotten. Fewer can hold anything.
const TOKENS: usize = 16_384;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Requests,
    BodyBytes,
    Consumers,
    DeliveredBytes,
    FastReads,
}

/// What is left of each [`Kind`].
type Stock = [Semaphore; 5];

pub(super) struct Room {
    sizes: [usize; 5],
    all: Arc<Stock>,
    shares: Mutex<HashMap<u64, Weak<Stock>>>,
}

/// Some amount of one kind, which goes back when this is dropped.
pub(super) struct Hold {
    kind: Kind,
    /// Its token's share, if it has a token, and then the whole.
    stocks: Vec<Arc<Stock>>,
    amount: usize,
}

impl Room {
    /// An eighth of the `connections` is never taken by requests, so that a probe finds one.
    pub fn new(connections: usize) -> Self {
        let requests = connections - connections / 8;
        let sizes = [requests, BODY_BYTES, CONSUMERS, DELIVERED_BYTES, FAST_READS];
        Self { sizes, all: Arc::new(sizes.map(Semaphore::new)), shares: Mutex::default() }
    }

    pub fn hold(&self, token: Option<TokenId>, kind: Kind) -> Hold {
        let share = token.map(|token| {
            let mut shares = lock(&self.shares);
            if shares.len() >= TOKENS {
                shares.retain(|_, share| share.strong_count() > 0);
            }
            let known = shares.entry(token.0).or_default();
            known.upgrade().unwrap_or_else(|| {
                let share = Arc::new(self.sizes.map(|size| Semaphore::new(size / 2)));
                *known = Arc::downgrade(&share);
                share
            })
        });
        Hold { kind, stocks: share.into_iter().chain([self.all.clone()]).collect(), amount: 0 }
    }

    /// Waits until there is no request and no consumer.
    pub async fn emptied(&self) {
        for kind in [Kind::Requests as usize, Kind::Consumers as usize] {
            _ = self.all[kind].acquire_many(self.sizes[kind] as u32).await;
        }
    }
}

impl Hold {
    pub fn amount(&self) -> usize {
        self.amount
    }

    /// Holds `amount` from now on, if that takes no waiting.
    pub fn try_set(&mut self, amount: usize) -> Result<()> {
        let more = self.give_back_to(amount);
        if more > 0 {
            let taken = self.semaphores().map(|it| it.try_acquire_many(more).ok());
            let taken: Vec<_> = taken.collect::<Option<_>>().ok_or_else(|| self.kind.lack())?;
            taken.into_iter().for_each(SemaphorePermit::forget);
            self.amount = amount;
        }
        Ok(())
    }

    /// Holds `amount` from now on, and waits a while for that. It is cancel-safe.
    pub async fn set(&mut self, amount: usize) -> Result<()> {
        let more = self.give_back_to(amount);
        if more > 0 {
            let mut taken = Vec::new();
            for stock in &self.stocks {
                let permit = timeout(PATIENCE, stock[self.kind as usize].acquire_many(more)).await;
                taken.push(permit.ok().and_then(Result::ok).ok_or_else(|| self.kind.lack())?);
            }
            taken.into_iter().for_each(SemaphorePermit::forget);
            self.amount = amount;
        }
        Ok(())
    }

    /// Gives back what it holds beyond `amount`, and tells how much it lacks of that.
    fn give_back_to(&mut self, amount: usize) -> u32 {
        if self.amount > amount {
            self.semaphores().for_each(|it| it.add_permits(self.amount - amount));
            self.amount = amount;
        }
        u32::try_from(amount - self.amount).unwrap_or(u32::MAX)
    }

    fn semaphores(&self) -> impl Iterator<Item = &Semaphore> {
        self.stocks.iter().map(|stock| &stock[self.kind as usize])
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.give_back_to(0);
    }
}

impl Kind {
    fn lack(self) -> Error {
        let what = match self {
            Self::Requests => "requests under way",
            Self::BodyBytes => "bodies in memory",
            Self::Consumers => "consumers",
            Self::DeliveredBytes => "records that await an answer",
            Self::FastReads => "reads at full speed",
        };
        let message =
            format!("the HTTP port, or this token, is at its limit of {what}; try again later");
        Error::passing_limit(message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_gets_half_and_a_refusal_takes_nothing() {
        let room = Room::new(64);
        let [mut a, mut b, mut c] =
            [1, 2, 3].map(|token| room.hold(Some(TokenId(token)), Kind::Requests));
        assert!(a.try_set(29).is_err() && a.try_set(28).is_ok() && b.try_set(28).is_ok());
        assert!(room.hold(Some(TokenId(1)), Kind::Requests).try_set(1).is_err());
        assert!(c.try_set(1).is_err());
        drop(a);
        assert!(c.try_set(28).is_ok());
    }
}
