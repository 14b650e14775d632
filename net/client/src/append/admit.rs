//! The waits on the way into the pipeline: for room, and for a topic's route.

use std::sync::Arc;

use strandlog_model::sync::lock;
use strandlog_model::{Error, ErrorKind, Order, Result, TopicInfo};
use strandlog_wire::call::Request;

use super::batch::{Sender, Unit};
use super::pipeline::{Offer, Pipeline, Taken, not_total};
use crate::hub::Hub;

/// Offers `unit` until it is taken. `check` may refuse it, under the pipeline's lock.
///
/// If this is cancelled, the unit was not taken.
pub(super) async fn admit(
    hub: &Arc<Hub>,
    unit: &Unit<'_>,
    sender: Sender<'_>,
    check: impl Fn(&Pipeline) -> Result<()>,
) -> Result<Taken> {
    loop {
        let changed = hub.pipeline_changed.notified();
        let offer = {
            let mut pipeline = lock(&hub.pipeline);
            check(&pipeline)?;
            pipeline.offer(unit, sender)
        };
        match offer {
            Offer::Taken(taken) => return Ok(taken),
            Offer::Wait => changed.await,
            // Boxed, since it is rare and would make every push's future large.
            Offer::LookUp => Box::pin(look_up(hub, unit)).await?,
        }
    }
}

async fn look_up(hub: &Arc<Hub>, unit: &Unit<'_>) -> Result<()> {
    let name = unit.topic.to_owned();
    let found = if unit.manner.is_some_and(|manner| manner.snapshot.is_some()) {
        // There is nothing to take a snapshot of in a topic made on first use, so none is made.
        find(hub, Request::GetTopic { name }).await.map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::bad_input(format!(
                "the topic {:?} has no records for a snapshot to stand for",
                unit.topic
            )),
            _ => error,
        })
    } else if unit.key.is_some() {
        find(hub, Request::UseTopic { name }).await
    } else {
        // A topic made on first use would have the wrong order, so none is made.
        match find(hub, Request::GetTopic { name }).await {
            Ok(info) if info.settings.order != Order::Total => Err(not_total(unit.topic)),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(not_total(unit.topic)),
            found => found,
        }
    };
    hub.change_pipeline(|pipeline| {
        let info = found.inspect_err(|error| pipeline.lookup_failed(error))?;
        pipeline.learn(unit.topic, info);
        Ok(())
    })
}

async fn find(hub: &Arc<Hub>, request: Request) -> Result<TopicInfo> {
    let info: TopicInfo = hub.ask_catalog(request).await?;
    hub.check_shard(info.home)?;
    Ok(info)
}

/// Looks up a topic that moved, and sends its records on.
pub(crate) async fn reroute(hub: Arc<Hub>, topic: Arc<str>) {
    // A batch that is still out may come back, and must not be overtaken.
    loop {
        let changed = hub.pipeline_changed.notified();
        if !lock(&hub.pipeline).has_sent(&topic) {
            break;
        }
        changed.await;
    }
    let found = find(&hub, Request::UseTopic { name: topic.to_string() }).await;
    let busy: Vec<_> = hub.change_pipeline(|pipeline| {
        pipeline.finish_move(&topic, found);
        hub.shards().filter(|&shard| pipeline.has_work(shard)).collect()
    });
    busy.into_iter().for_each(|shard| hub.link(shard).kick());
}
