//! Keeps a batch's wait going: across lost connections, and until its time is up.
//!
//! Verdicts are taken in as their frames are read. The task does only the rest.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use strandlog_model::bytes::Reader;
use strandlog_model::sync::lock;
use strandlog_model::wait::Told;
use strandlog_model::{Result, ShardId};
use strandlog_wire::call::Request;
use strandlog_wire::message::Verdicts;
use strandlog_wire::{Frame, Kind};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::waiting::Waiting;
use crate::hub::{Hub, broken};
use crate::link::{End, Flow, Listener, runtime_gone};

/// How often it looks whether anybody still cares.
const LOOK: Duration = Duration::from_secs(1);

struct Watch {
    hub: Arc<Hub>,
    waiting: Mutex<Waiting>,
    /// The places of the records that no stream covers.
    unasked: Mutex<Vec<usize>>,
    changed: Notify,
}

/// Hears the stream of verdicts on the records at `places`.
struct Stream {
    watch: Arc<Watch>,
    places: Vec<usize>,
    left: usize,
}

/// The task. However it ends, no ticket is left without a result.
struct Task {
    watch: Arc<Watch>,
    shard: ShardId,
    streams: Vec<u64>,
}

/// Takes over a stored batch. `stream` is where the verdicts on what it stored come unasked.
pub(crate) fn watch(hub: &Arc<Hub>, shard: ShardId, waiting: Waiting, stream: Option<u64>) {
    let (mut stored, mut unasked) = waiting.places();
    if stream.is_none() {
        unasked.append(&mut stored);
    }
    let (waiting, unasked) = (Mutex::new(waiting), Mutex::new(unasked));
    let watch = Arc::new(Watch { hub: hub.clone(), waiting, unasked, changed: Notify::new() });
    if let Some(id) = stream {
        hub.link(shard).listen(id, watch.stream(stored));
    }
    hub.runtime.spawn(Task { watch, shard, streams: stream.into_iter().collect() }.run());
}

impl Watch {
    fn stream(self: &Arc<Self>, places: Vec<usize>) -> Box<dyn Listener> {
        let left = places.len() * lock(&self.waiting).groups.len();
        Box::new(Stream { watch: self.clone(), places, left })
    }

    fn change<T>(&self, change: impl FnOnce(&mut Waiting) -> T) -> T {
        let mut waiting = lock(&self.waiting);
        let result = change(&mut waiting);
        if waiting.is_done() {
            self.changed.notify_one();
        }
        // For a producer that flushes, or waits for room.
        if waiting.tally.is_some() {
            self.hub.pipeline_changed.notify_waiters();
        }
        result
    }
}

impl Task {
    async fn run(mut self) {
        let (watch, hub) = (self.watch.clone(), self.watch.hub.clone());
        let deadline = lock(&watch.waiting).deadline;
        while !lock(&watch.waiting).is_done() {
            let unasked = std::mem::take(&mut *lock(&watch.unasked));
            let calls = lock(&watch.waiting).calls(&unasked);
            let (link, now) = (hub.link(self.shard), Instant::now());
            if !calls.is_empty() {
                link.retain_open(&mut self.streams);
            }
            for (wait, places) in calls {
                let patience = Some(now + hub.dialer.retry_for());
                self.streams.push(link.open(
                    Request::Wait { wait },
                    patience,
                    watch.stream(places),
                ));
            }
            let next_look = deadline.map_or(now + LOOK, |deadline| deadline.min(now + LOOK));
            if timeout_at(next_look, watch.changed.notified()).await.is_ok() {
                continue;
            }
            watch.change(|waiting| {
                let is_counted = waiting.tally.as_ref().is_some_and(|tally| !tally.is_independent)
                    && !hub.is_closed();
                if deadline == Some(next_look) || (!is_counted && waiting.is_unwatched()) {
                    waiting.time_out();
                }
            });
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        let Watch { hub, .. } = &*self.watch;
        self.watch.change(|waiting| {
            if !waiting.is_done() {
                waiting.interrupt(0..waiting.entries.len(), &runtime_gone());
            }
        });
        let link = hub.link(self.shard);
        link.retain_open(&mut self.streams);
        self.streams.iter().for_each(|&stream| link.cancel(stream));
        hub.change_pipeline(|pipeline| pipeline.wait_ended());
    }
}

impl Listener for Stream {
    fn frame(&mut self, frame: &Frame<'_>) -> Result<Flow> {
        if frame.kind != Kind::Verdicts {
            return Err(broken(format!("the server sent a waiting append {:?}", frame.kind)));
        }
        let mut input = Reader::new(&frame.open::<Verdicts>()?.told);
        self.watch.change(|waiting| {
            while !input.is_empty() {
                let told = Told::decode(&mut input)
                    .map_err(|error| broken(format!("a verdict is malformed: {error}")))?;
                waiting.hear(&self.places, told)?;
                self.left = self.left.saturating_sub(1);
            }
            Ok(if self.left == 0 { Flow::Done } else { Flow::More })
        })
    }

    fn end(self: Box<Self>, end: End) {
        let Self { watch, places, .. } = *self;
        match end {
            End::Lost(_) => {
                lock(&watch.unasked).extend(places);
                watch.changed.notify_one();
            }
            End::Failed(error) => watch.change(|it| it.interrupt(places.into_iter(), &error)),
        }
    }
}
