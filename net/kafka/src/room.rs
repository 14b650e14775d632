//! The memory that all connections share.
//!
//! A request takes from the pools in the order of their fields, and never waits for a pool
//! of which it holds some. So no two requests can wait for each other. A tenant may have half of
//! each, since one that waits for its rate holds its part for long.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use strandlog_model::TenantId;
use strandlog_model::sync::lock;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::api::{self, Manner};
use crate::codec::Head;

/// The bytes of each pool that one tenant may hold.
pub(crate) const WORK_SHARE: usize = 64 << 20;
const POOL_BYTES: usize = 2 * WORK_SHARE;

/// The pools of a gateway.
#[derive(Default)]
pub(crate) struct Pools {
    prompt: [Pool; 2],
    parked: [Pool; 2],
    work: Pool,
    reads: Pool,
}

/// One tenant's part of each pool.
pub(crate) struct Room {
    prompt: Intake,
    /// Apart, since these hold their part for as long as their peers like.
    parked: Intake,
    /// For decompressed records, and answers.
    pub work: Share,
    /// For the records that open reads fetch ahead. Nobody waits for it.
    pub reads: Share,
}

/// The room for requests of one manner.
pub(crate) struct Intake {
    /// For requests as they came.
    pub frames: Share,
    /// For what they are decoded into.
    pub fields: Share,
}

struct Pool {
    all: Arc<Semaphore>,
    tenants: Mutex<HashMap<TenantId, Weak<Semaphore>>>,
}

/// One tenant's part of a pool.
pub(crate) struct Share {
    own: Arc<Semaphore>,
    all: Arc<Semaphore>,
}

/// Bytes of a pool, which go back when it is dropped.
#[derive(Default)]
pub(crate) struct Held(Option<[OwnedSemaphorePermit; 2]>);

impl Pools {
    pub fn room_of(&self, tenant: TenantId) -> Room {
        let [prompt, parked] = [&self.prompt, &self.parked].map(|[frames, fields]| Intake {
            frames: frames.share_of(tenant),
            fields: fields.share_of(tenant),
        });
        let [work, reads] = [&self.work, &self.reads].map(|pool| pool.share_of(tenant));
        Room { prompt, parked, work, reads }
    }
}

impl Room {
    /// Where the request that starts with `head` takes its memory from.
    pub fn intake(&self, head: Head) -> &Intake {
        if api::manner(head) == Ok(Manner::Parks) { &self.parked } else { &self.prompt }
    }
}

impl Default for Pool {
    fn default() -> Self {
        Self { all: Arc::new(Semaphore::new(POOL_BYTES)), tenants: Mutex::default() }
    }
}

impl Pool {
    fn share_of(&self, tenant: TenantId) -> Share {
        let mut tenants = lock(&self.tenants);
        let own = tenants.get(&tenant).and_then(Weak::upgrade).unwrap_or_else(|| {
            let own = Arc::new(Semaphore::new(WORK_SHARE));
            tenants.retain(|_, share| share.strong_count() > 0);
            tenants.insert(tenant, Arc::downgrade(&own));
            own
        });
        Share { own, all: self.all.clone() }
    }
}

impl Share {
    /// Waits its turn for `bytes`, or for the whole share if that is less.
    pub async fn take(&self, bytes: usize) -> Held {
        let bytes = bytes.min(WORK_SHARE) as u32;
        let own = self.own.clone().acquire_many_owned(bytes).await;
        let all = self.all.clone().acquire_many_owned(bytes).await;
        Held(Some([own, all].map(|permit| permit.expect("nothing closes a pool"))))
    }

    pub fn try_take(&self, bytes: usize) -> Option<Held> {
        let take = |from: &Arc<Semaphore>| {
            from.clone().try_acquire_many_owned(bytes.try_into().ok()?).ok()
        };
        Some(Held(Some([take(&self.own)?, take(&self.all)?])))
    }
}

impl Held {
    pub fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |[own, _]| own.num_permits())
    }

    /// Takes in `more` of the same share.
    pub fn add(&mut self, more: Self) {
        match (&mut self.0, more.0) {
            (Some(permits), Some(more)) => {
                permits.iter_mut().zip(more).for_each(|(permit, more)| permit.merge(more));
            }
            (None, more) => self.0 = more,
            (_, None) => {}
        }
    }

    /// Gives back what it has beyond `bytes`.
    pub fn trim(&mut self, bytes: usize) {
        let spare = self.bytes().saturating_sub(bytes);
        self.0.iter_mut().flatten().for_each(|permit| drop(permit.split(spare)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_tenant_that_holds_all_it_may_leaves_room_for_another() {
        let pools = Pools::default();
        let [loud, same, quiet, third] = [1, 1, 2, 3].map(|id| pools.room_of(TenantId(id)).work);
        let mut held = loud.take(usize::MAX).await;
        assert!(same.try_take(1).is_none());
        let _other_half = quiet.try_take(WORK_SHARE).unwrap();
        assert!(third.try_take(1).is_none());

        held.trim(WORK_SHARE - 10);
        held.add(same.try_take(4).unwrap());
        assert_eq!(held.bytes(), WORK_SHARE - 6);
        assert!(third.try_take(7).is_none() && third.try_take(6).is_some());
        drop(held);
        assert!(same.try_take(WORK_SHARE).is_some());
    }
}
