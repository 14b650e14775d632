//! The open connections, and which of them has to go when one more comes.
//!
//! That is the one that has been idle for longest, so silent peers keep nobody out. A connection
//! with a gateway's request under way stays. Those are limited to fewer than all, so there is
//! always one that can go, and a probe always gets in.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rustix::process::{Resource, getrlimit};
use strandlog_model::sync::lock;
use tokio::sync::{Notify, Semaphore, watch};

use super::CONNECTIONS;

pub(crate) struct Crowd {
    /// How many connections it may have.
    pub size: usize,
    places: Semaphore,
    idle: Mutex<Idle>,
    is_dismissed: watch::Sender<bool>,
}

/// What evicts each idle connection, in the order in which they became so.
#[derive(Default)]
struct Idle {
    by_turn: BTreeMap<u64, Arc<Notify>>,
    last_turn: u64,
}

/// One connection's place in the crowd.
pub(crate) struct Link {
    crowd: Arc<Crowd>,
    eviction: Arc<Notify>,
    turn: AtomicU64,
    has_asked: AtomicBool,
}

impl Crowd {
    pub fn new() -> Self {
        let files = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
        let size = (files / 8).clamp(*CONNECTIONS.start(), *CONNECTIONS.end());
        let (places, is_dismissed) = (Semaphore::new(size), watch::Sender::new(false));
        Self { size, places, idle: Mutex::default(), is_dismissed }
    }

    /// Gives a new connection its place, once another has made room if it has to.
    pub async fn admit(self: &Arc<Self>) -> Arc<Link> {
        if self.places.available_permits() == 0
            && let Some((_, eviction)) = lock(&self.idle).by_turn.pop_first()
        {
            eviction.notify_one();
        }
        if let Ok(place) = self.places.acquire().await {
            place.forget();
        }
        let (eviction, turn, has_asked) = Default::default();
        let link = Link { crowd: self.clone(), eviction, turn, has_asked };
        link.rest();
        Arc::new(link)
    }

    /// Has each connection close after the answer that it is giving, and waits for them all.
    pub async fn dismiss(&self) {
        self.is_dismissed.send_replace(true);
        _ = self.places.acquire_many(self.size as u32).await;
    }
}

impl Link {
    /// Keeps it from being evicted, until it rests again.
    pub fn work(&self) {
        lock(&self.crowd.idle).by_turn.remove(&self.turn.load(Relaxed));
    }

    /// Makes it the last in line to be evicted.
    pub fn rest(&self) {
        let Idle { by_turn, last_turn } = &mut *lock(&self.crowd.idle);
        *last_turn += 1;
        by_turn.remove(&self.turn.swap(*last_turn, Relaxed));
        by_turn.insert(*last_turn, self.eviction.clone());
    }

    pub fn note_request(&self) {
        self.has_asked.store(true, Relaxed);
        self.rest();
    }

    pub fn has_asked(&self) -> bool {
        self.has_asked.load(Relaxed)
    }

    pub async fn evicted(&self) {
        self.eviction.notified().await;
    }

    pub async fn dismissed(&self) {
        _ = self.crowd.is_dismissed.subscribe().wait_for(|&is_dismissed| is_dismissed).await;
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.work();
        self.crowd.places.add_permits(1);
    }
}
