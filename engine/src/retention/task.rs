//! The task that moves each topic's records on from stage to stage.

use std::time::Duration;

use futures_lite::future::or;
use strandlog_model::{Error, Result};

use super::Remains;
use crate::Shard;
use crate::topic::Topic;

const TICK: Duration = Duration::from_millis(500);
/// The longest sleep towards a time of the wall clock, which may jump.
const NAP: Duration = Duration::from_secs(60);

impl Shard {
    /// Runs until the shard stops. It sleeps while no topic has limits or records on their way out.
    pub(crate) async fn retain(&self) -> Result<()> {
        let (register, mut reported) = (&self.remains, None);
        while !self.stopping.get() {
            register.stirred.set(false);
            let mut wait = None::<Duration>;
            for (id, remains) in register.all() {
                let Some(topic) = self.topics.borrow().get(&id).cloned() else {
                    register.forget(id);
                    continue;
                };
                let (own, error) = self.tend(&topic, &remains).await;
                let error = error.filter(|_| !self.stopping.get() && !topic.deleted.get());
                if let Some(error) = error.filter(|error| Some(error) != reported.as_ref()) {
                    let name = &topic.info().name;
                    tracing::warn!("records stay in {name:?} for longer than they should: {error}");
                    reported = Some(error);
                }
                wait = wait.into_iter().chain(own).min();
                self.runtime().pause().await;
            }
            if self.is_thinning_due() {
                self.upkeep.changed.notify();
            }
            let rest = async {
                self.runtime().sleep(wait.map_or(TICK, |wait| wait.min(TICK))).await;
                let stirred = register.changed.until(|| register.stirred.get());
                match wait {
                    Some(wait) if wait <= TICK => {}
                    Some(wait) => or(stirred, self.runtime().sleep(wait - TICK)).await,
                    None => stirred.await,
                }
            };
            or(self.until_stopping(), rest).await;
        }
        Ok(())
    }

    /// Does a bounded piece of each stage. Gives the wait until the next, and the first error.
    async fn tend(&self, topic: &Topic, remains: &Remains) -> (Option<Duration>, Option<Error>) {
        let expired = self.expire(topic, remains).await;
        self.release(topic, remains).await;
        let stated = self.state(topic, remains).await.map(|()| false);
        self.free(remains);
        self.consider_purge(topic.id, remains);
        let forgotten = self.forget(topic, remains).await;
        let orphans = self.expire_snapshots(topic, remains).await;
        let outcomes = [expired, stated, forgotten];
        let error = outcomes.iter().chain([&orphans]).find_map(|it| it.clone().err());
        let is_busy = topic.info().settings.has_retention()
            || !remains.is_settled()
            || orphans != Ok(false)
            || self.has_thinning_ahead(remains);
        let wait = match () {
            () if outcomes.contains(&Ok(true)) => Some(Duration::ZERO),
            () if is_busy || error.is_some() => Some(TICK),
            () => remains.next_fading(topic).map(|due| due.since(self.now()).clamp(TICK, NAP)),
        };
        (wait, error)
    }
}
