//! The thread that keeps the store's copy of the catalog, and looks out for another owner.
//!
//! It uploads the whole catalog when a shard is about to need it there, or else once a change is old.

use std::collections::BTreeSet;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use futures_channel::oneshot;
use futures_lite::future::block_on;
use strandlog_engine::catalog::{Catalog, Change};
use strandlog_model::codec::Scheme;
use strandlog_model::sync::lock;
use strandlog_model::{Error, ErrorKind, Result, limits};
use strandlog_tier::{Chain, Head, Mark};

use super::root::{Contents, Served};
use crate::directory::Identity;

/// How often it looks for another owner while shards upload. Safety does not rest on that: it
/// only has them stop, since a new owner might never get a claim in between their links.
const WATCH: Duration = Duration::from_secs(10);
/// The least wait before an upload that has failed, and that nobody waits for, is tried again.
const RETRY: Duration = Duration::from_secs(1);

/// How long the store may lack a change that no shard acts on.
const LEISURE: Duration = Duration::from_secs(300);

#[derive(Default)]
struct State {
    identity: Option<Identity>,
    served: Served,
    schemes: BTreeSet<Scheme>,
    catalog: Catalog,
    upload_after: Duration,
    /// Counts the catalog's changes, and says how many of them the store has.
    version: u64,
    stored: u64,
    /// When to upload, though nobody waits.
    due: Option<Instant>,
    /// When the changes that `version` does not count yet are to be counted.
    late: Option<Instant>,
    waiting: Vec<oneshot::Sender<Result<()>>>,
    /// When it last looked for another owner, and whether it is to look now.
    watched: Option<Instant>,
    must_watch: bool,
    fenced: Option<Error>,
    is_closed: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

/// Dropping it ends the thread, once that has its last answer from the store.
pub(super) struct Keeper(Arc<Shared>);

impl Keeper {
    /// Starts the thread with the chain that `claim` gives it.
    pub fn spawn(
        claim: impl AsyncFnOnce() -> Result<Chain> + Send + 'static,
    ) -> Result<(Self, Head)> {
        let (shared, (claimed, outcome)) = (Arc::<Shared>::default(), mpsc::channel());
        let keeper = Self(shared.clone());
        let run = move || {
            let chain = block_on(claim());
            claimed.send(chain.as_ref().map(Chain::head).map_err(Error::clone)).ok();
            chain.into_iter().for_each(|chain| shared.run(&chain));
        };
        let spawned = std::thread::Builder::new().name("catalog-copy".to_owned()).spawn(run);
        spawned.map_err(|error| Error::io("start a thread", &error))?;
        Ok((keeper, outcome.recv().map_err(|_| ended())??))
    }

    /// Gives it what it is to keep, which the store may lack.
    pub fn begin(
        &self,
        identity: Identity,
        (served, schemes): (Served, BTreeSet<Scheme>),
        catalog: Catalog,
        upload_after: Duration,
    ) {
        let state = &mut *self.0.lock();
        (state.identity, state.schemes, state.catalog) = (Some(identity), schemes, catalog);
        (state.served, state.upload_after, state.version) = (served, upload_after, 1);
    }

    pub fn note_served(&self, served: Served) {
        self.0.lock().served = served;
        self.follow(&[]);
    }

    /// Takes in changes that are durable on the local disk.
    pub fn follow(&self, changes: &[Change]) {
        let state = &mut *self.0.lock();
        changes.iter().for_each(|change| state.catalog.apply(change));
        (state.version, state.late) = (state.version + 1, None);
        state.due = state.due.or(Some(Instant::now() + state.upload_after));
        self.0.changed.notify_one();
    }

    /// The same for changes that no upload of a shard has to wait for.
    pub fn follow_at_leisure(&self, changes: &[Change]) {
        let state = &mut *self.0.lock();
        changes.iter().for_each(|change| state.catalog.apply(change));
        state.late = state.late.or(Some(Instant::now() + LEISURE));
        self.0.changed.notify_one();
    }

    /// Waits until the store has every change so far, or an attempt at that has failed.
    pub fn stored(&self) -> impl Future<Output = Result<()>> + use<> {
        let (state, (done, outcome)) = (&mut *self.0.lock(), oneshot::channel());
        state.must_watch |= state.watched.is_some_and(|watched| watched.elapsed() > WATCH);
        match &state.fenced {
            Some(fenced) => _ = done.send(Err(fenced.clone())),
            None if state.stored == state.version => _ = done.send(Ok(())),
            None => state.waiting.push(done),
        }
        if state.must_watch || !state.waiting.is_empty() {
            self.0.changed.notify_one();
        }
        async { outcome.await.map_err(|_| ended())? }
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.0.lock().is_closed = true;
        self.0.changed.notify_one();
    }
}

fn ended() -> Error {
    Error::unavailable("the server is stopping")
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Waits until there is something to do; `None` once the server has stopped.
    fn next_job(&self) -> Option<MutexGuard<'_, State>> {
        let mut state = self.lock();
        while !state.is_closed {
            let now = Instant::now();
            if state.late.take_if(|late| *late <= now).is_some() {
                (state.version, state.due) = (state.version + 1, Some(now));
            }
            let next = state.due.into_iter().chain(state.late).min();
            let wait = next.map(|next| next.saturating_duration_since(now));
            if state.must_watch || !state.waiting.is_empty() || wait == Some(Duration::ZERO) {
                return Some(state);
            }
            let woken = self.changed.wait_timeout(state, wait.unwrap_or(limits::DURATION));
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        None
    }

    fn run(&self, chain: &Chain) {
        while let Some(mut state) = self.next_job() {
            let (version, waiting) = (state.version, std::mem::take(&mut state.waiting));
            (state.due, state.must_watch, state.watched) = (None, false, Some(Instant::now()));
            let identity = state.identity.clone().filter(|_| version > state.stored);
            let contents = identity.map(|identity| Contents {
                identity,
                served: Some(state.served),
                cluster: None,
                schemes: state.schemes.clone(),
                changes: state.catalog.changes().collect(),
            });
            drop(state);
            let before = chain.head().manifest;
            let outcome = block_on(upload(chain, contents.as_ref()));
            let mut state = self.lock();
            match &outcome {
                Ok(()) => state.stored = version,
                Err(error) if error.kind() == ErrorKind::Fenced => {
                    state.fenced = Some(error.clone())
                }
                Err(_) if version > state.stored => {
                    state.due = Some(Instant::now() + state.upload_after.max(RETRY));
                }
                Err(_) => {}
            }
            drop(state);
            waiting.into_iter().for_each(|done| _ = done.send(outcome.clone()));
            if outcome.is_ok() && contents.is_some() {
                // The one before stays, for whoever has just listed it. A failure leaves them to the next time.
                block_on(chain.prune(before)).ok();
            }
        }
    }
}

async fn upload(chain: &Chain, contents: Option<&Contents>) -> Result<()> {
    // A link whose put has failed may be there, so it goes first.
    chain.commit().await?;
    let Some(contents) = contents else { return chain.check().await };
    chain.stage(Mark::default(), &contents.encode());
    chain.commit().await
}
