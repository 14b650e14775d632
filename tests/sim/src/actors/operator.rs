//! Makes, changes and deletes topics and groups, and steps in where keys are stuck.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use strandlog_engine::{Group, catalog::Wish};
use strandlog_model::{
    Durability, ErrorKind, GroupChange, GroupInfo, Key, OnExhausted, Order, Result, Start,
    TopicChange,
};

use super::{Actor, DEAD, any_pattern, group_name, topic_name};
use crate::say;
use crate::server::Server;
use crate::world::TENANT;

pub struct Operator;

impl Actor for Operator {
    fn name(&self) -> &'static str {
        "a group"
    }

    fn act(self: Rc<Self>, server: Rc<Server>) -> LocalBoxFuture<'static, ()> {
        Box::pin(async move {
            while !server.is_calm() && !server.is_stopping.get() {
                provide(&server).await;
                for _ in 0..4 {
                    server.nap().await;
                }
                meddle(&server).await;
            }
        })
    }

    /// Waits until no group is owed anything.
    fn settle(self: Rc<Self>, server: Rc<Server>) -> LocalBoxFuture<'static, ()> {
        Box::pin(async move {
            let mut groups: Vec<_> =
                server.catalog.borrow().groups.after(TENANT, "").cloned().collect();
            groups.sort_by_key(|info| info.pattern.topic() == DEAD);
            for (info, at) in
                groups.iter().flat_map(|info| (0..server.sites.len()).map(move |at| (info, at)))
            {
                while !is_drained(&server, at, info)
                    .await
                    .inspect_err(|e| server.excuse(at, e))
                    .unwrap_or(false)
                {
                    server.back_off().await;
                }
            }
        })
    }
}

/// Makes the topics and groups that are missing, some of them late.
async fn provide(server: &Server) {
    let plan = &server.plan;
    for name in (0..plan.topics).map(topic_name) {
        if server.catalog.borrow().topics.find(TENANT, &name).is_none() && !server.one_in(8) {
            let settings = any_limits(server)
                .durability(any_durability(server))
                .order(if server.one_in(plan.total_odds) { Order::Total } else { Order::Key })
                .dedupe_window(Duration::from_secs(server.choose(&[2, 86_400])));
            server.wish(&name, Wish::CreateTopic { settings }).await;
        }
    }
    for name in (0..plan.groups).map(group_name) {
        if server.catalog.borrow().groups.find(TENANT, &name).is_none() && !server.one_in(3) {
            let (pattern, letter) = (any_pattern(server), OnExhausted::DeadLetter(DEAD.to_owned()));
            let policy =
                server.choose(&[OnExhausted::Block, OnExhausted::Skip, letter.clone(), letter]);
            let settings = GroupChange::new()
                .from(if server.one_in(4) { Start::Now } else { Start::Earliest })
                // Long enough that no delivery times out before its consumer has been polled.
                .ack_wait(server.choose(&[2000 * plan.tick, Duration::from_secs(1)]))
                .backoff(Duration::from_millis(server.choose(&[0, 1, 300])))
                .max_attempts(server.choose(&[0, 1, 2, 2, 3]))
                .on_exhausted(policy)
                .exclusive(server.one_in(5));
            server.wish(&name, Wish::CreateGroup { pattern, settings }).await;
        }
    }
}

fn any_limits(server: &Server) -> TopicChange {
    let plan = &server.plan.removal;
    if !plan.is_on {
        return TopicChange::new();
    }
    let [has_age, has_bytes, has_versions] = plan.limit_odds.map(|odds| server.one_in(odds));
    let span = |seconds: &[u64]| Duration::from_secs(server.choose(seconds));
    TopicChange::new()
        .retain_for(has_age.then(|| span(&[1, 4, 30])))
        .retain_bytes(has_bytes.then(|| server.choose(&[2_000, 30_000, 300_000])))
        .keep_last(has_versions.then(|| server.choose(&[1, 1, 2, 5])))
        .drop_unacked(server.one_in(plan.drop_odds))
        .forget_after((!server.one_in(4)).then(|| span(&[1, 1, 10])))
}

fn any_durability(server: &Server) -> Durability {
    match () {
        () if server.one_in(server.plan.tier.store_topic_odds) => Durability::Store,
        () if server.one_in(server.plan.buffered_odds) => Durability::Buffered,
        () => Durability::Disk,
    }
}

async fn meddle(server: &Rc<Server>) {
    let (plan, at) = (&server.plan, server.below(server.sites.len()));
    let (topic, group) =
        (topic_name(server.below(plan.topics)), group_name(server.below(plan.groups.max(1))));
    let info = server.shard(at).catalog().groups.find(TENANT, &group).cloned();
    if server.misfortune(plan.deletion_odds) {
        server.trace.count("topic_deletions");
        server.wish(if server.one_in(6) { DEAD } else { &topic }, Wish::DeleteTopic).await;
    } else if server.misfortune(plan.change_odds) {
        let settings = any_limits(server).durability(any_durability(server));
        server.wish(&topic, Wish::SetTopic { settings }).await;
    } else if let Some(info) = info {
        if server.misfortune(plan.deletion_odds) {
            server.trace.count("group_deletions");
            server.wish(&group, Wish::DeleteGroup).await;
        } else if server.misfortune(3) {
            // By itself, so that the next deletion may overtake it.
            server.start(step_in(server.clone(), at, info));
        }
    }
}

async fn step_in(server: Rc<Server>, at: usize, info: Arc<GroupInfo>) {
    let is_gone = || server.shard(at).group_by_id(TENANT, info.id).is_err();
    let call = async |group: &Group| call(&server, at, &info, group).await;
    if !is_gone()
        && let Err(error) = server.shard(at).with_group(TENANT, &info.name, call).await
        && !(is_gone() && [ErrorKind::NotFound, ErrorKind::Moved].contains(&error.kind()))
    {
        server.excuse(at, &error);
    }
}

async fn call(server: &Server, at: usize, info: &GroupInfo, group: &Group) -> Result<()> {
    let Some((topic, _)) = server.topic(at, info.pattern.topic()) else { return Ok(()) };
    match server.below(4) {
        0 => is_drained(server, at, info).await.map(drop),
        1 => group.retry(&info.pattern).await.map(drop),
        2 => group.stuck(0.into(), Some(Duration::ZERO), 8).await.map(drop),
        _ => {
            let Some((owed, key, version)) = server.model(at).excuse_oldest(info.id, topic) else {
                return Ok(());
            };
            say!(server, "group {} is to skip version {version} of {key}", info.id);
            match group.skip(&Key::new(key).unwrap(), Some(version)).await {
                // It is not visible yet, or a consumer was quicker.
                Err(error) if error.kind() == ErrorKind::Conflict => Ok(()),
                skipped => skipped.map(|_| server.model(at).skipped(owed)),
            }
        }
    }
}

/// Whether a shard's part of a group is owed nothing, or waits for a repair.
/// Retries its keys if all that wait are blocked.
async fn is_drained(server: &Server, at: usize, info: &GroupInfo) -> Result<bool> {
    let Some((topic, end)) = server.topic(at, info.pattern.topic()) else { return Ok(true) };
    let group = server.shard(at).group_by_id(TENANT, info.id)?;
    let status = group.status().await?;
    say!(server, "group {} on shard {at}: {status:?}", info.id);
    if status.blocked_keys > 0 {
        server.model(at).blocks(info.id);
        if status.waiting_keys == 0 {
            group.retry(&info.pattern).await?;
        }
    }
    server.look(at);
    let model = server.model(at);
    Ok(model.is_held_back(info.id)
        || status.unacked + status.unread == 0 && model.drained(info.id, topic, end))
}
