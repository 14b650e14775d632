//! Keeps a node's open shards in step with the plan.
//!
//! Each round compares what is with what should be, so a lost answer or a missed change is put
//! right by the next. A shard is open only between the put of its key and the delete.

mod chores;
mod failures;
mod tails;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use strandlog_model::cluster::{NodeInfo, NodeState};
use strandlog_model::{ErrorKind, Result, ShardId};
use strandlog_server::{Handle, Health};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};

use self::chores::{Chore, Errand};
use self::failures::Failures;
use self::tails::Tails;
use crate::etcd::{LeaseId, Write};
use crate::plan::plan;
use crate::presence::{Presence, RETRY};
use crate::probe::Probe;
use crate::view::{Record, View, encode, node_key, revision_of};

/// How soon it notices what nothing announces: a lease that has ended, or a shard that has failed.
const ROUND: Duration = Duration::from_millis(100);
/// The shards that a draining node hands over at once. Otherwise it is one.
const HANDOVERS: usize = 4;
/// How often a start tries to enter a cluster that keeps changing.
const REGISTRATIONS: usize = 5;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Stage {
    Serving,
    HandingOver,
    Leaving,
}

/// Moves on to `stage`. It is done when nothing is left to do there.
pub(crate) struct Order {
    pub stage: Stage,
    pub done: oneshot::Sender<Result<()>>,
}

/// Where a shard stands on this node, unless it has nothing to do with it.
#[derive(Clone, Copy, PartialEq)]
enum Seat {
    Busy(Chore),
    Open,
    /// Closed for good. Its key goes even if the plan changes, since a delete may be on its way.
    Spent,
}

pub(crate) struct Steward {
    presence: Arc<Presence>,
    server: Handle,
    lease: LeaseId,
    renewing: JoinHandle<()>,
    stage: Stage,
    /// Since when it is on its way out.
    stopping_since: Option<Instant>,
    seats: BTreeMap<ShardId, Seat>,
    chores: JoinSet<(ShardId, Chore, Result<()>)>,
    /// The put of its record.
    publishing: JoinSet<Result<()>>,
    is_refused: bool,
    failures: Failures,
    tails: Tails,
    probe: Probe,
    has_store: bool,
    /// Since when others could use the store, and it could not.
    alone_since: Option<Instant>,
    is_drained: bool,
    /// How its shards have stopped, once it is on its way out.
    outcome: Result<()>,
}

fn record(presence: &Presence, state: NodeState, failures: BTreeMap<u16, String>) -> Record {
    let settings = &presence.settings;
    let node = NodeInfo {
        address: settings.address.clone(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        state,
        shards: Vec::new(),
        max_shards: settings.max_shards,
        failures,
        http: settings.http.clone(),
        kafka: settings.kafka.clone(),
    };
    Record { node, auth: settings.auth, tls: settings.peering.tls_ca.is_some() }
}

impl Steward {
    pub async fn start(presence: Arc<Presence>, server: Handle) -> Result<Self> {
        let (record, mut tries) = (record(&presence, NodeState::Serving, BTreeMap::new()), 1);
        let lease = loop {
            match presence.register(&record, true, false).await {
                Err(error) if error.kind() == ErrorKind::Unavailable && tries < REGISTRATIONS => {
                    tries += 1
                }
                outcome => break outcome?,
            }
        };
        // From here on, a change of the catalog is brought to it.
        if let Err(error) = server.catch_up().await {
            presence.gateway.revoke(lease).await;
            return Err(error);
        }
        Ok(Self {
            renewing: tokio::spawn(presence.clone().renew(lease)),
            probe: Probe::new(presence.settings.probe.clone(), presence.settings.lease / 2),
            tails: Tails::new(presence.settings.lease),
            presence,
            server,
            lease,
            stage: Stage::Serving,
            stopping_since: None,
            seats: BTreeMap::new(),
            chores: JoinSet::new(),
            publishing: JoinSet::new(),
            is_refused: false,
            failures: Failures::default(),
            has_store: true,
            alone_since: None,
            is_drained: false,
            outcome: Ok(()),
        })
    }

    pub async fn run(mut self, mut orders: mpsc::UnboundedReceiver<Order>) {
        let (mut views, mut waiting) = (self.presence.view.subscribe(), None::<Order>);
        loop {
            let is_settled = self.round().await;
            if let Some(Order { stage, done }) = waiting.take_if(|_| is_settled) {
                if stage == Stage::Leaving {
                    self.renewing.abort();
                    self.presence.lease.give_up();
                    self.presence.gateway.revoke(self.lease).await;
                    done.send(self.outcome.and(self.tails.check())).ok();
                    return;
                }
                done.send(Ok(())).ok();
            }
            tokio::select! {
                Some(order) = orders.recv(), if waiting.is_none() => {
                    self.stage = waiting.insert(order).stage;
                    if self.stage != Stage::Serving {
                        self.stopping_since.get_or_insert_with(Instant::now);
                    }
                }
                Some(Ok(ended)) = self.chores.join_next() => self.note(ended),
                _ = views.changed() => {}
                () = sleep(ROUND) => {}
            }
        }
    }

    /// Starts what is due, and says whether all is as it should be.
    async fn round(&mut self) -> bool {
        while let Some(Ok(ended)) = self.chores.try_join_next() {
            self.note(ended);
        }
        // A core that is stuck must not keep the others' shards from moving.
        let health = timeout(ROUND, self.server.health()).await.ok().and_then(Result::ok);
        health.into_iter().for_each(|health| self.take_in(health));

        let view = self.presence.view();
        match view.nodes.get(&self.presence.settings.address) {
            Some(own) if own.lease == self.lease => {
                self.is_drained = view.drained.contains(&self.lease.0)
            }
            _ => self.presence.lease.give_up(),
        }
        if !self.presence.lease.is_held() {
            return self.round_without_lease().await;
        }
        if self.presence.lease.is_running_out() {
            self.tails.flush(&self.server, self.open_shards());
        }
        let is_published = self.publish(&view);
        self.follow_plan(&view);
        (is_published && self.chores.is_empty()) || self.has_given_up_on_etcd()
    }

    /// A full etcd renews leases and refuses writes. A stop waits one lease for those.
    fn has_given_up_on_etcd(&self) -> bool {
        let needs_only_etcd = |seat: &Seat| match seat {
            Seat::Busy(chore) => matches!(chore, Chore::Take | Chore::Release),
            Seat::Open | Seat::Spent => true,
        };
        self.stopping_since.is_some_and(|since| since.elapsed() > self.presence.settings.lease)
            && self.seats.values().all(needs_only_etcd)
    }

    fn take_in(&mut self, health: Vec<Health>) {
        let trouble = self.probe.trouble(health.iter().any(|it| it.is_stalled));
        match (trouble, std::mem::replace(&mut self.has_store, trouble.is_none())) {
            (Some(cause), true) => tracing::warn!("this node cannot use the store: {cause}"),
            (None, false) => {
                tracing::info!("can use the store again");
                self.failures.forget_all();
            }
            _ => {}
        }
        for Health { shard, failure, .. } in health {
            let Some(error) = failure.filter(|_| self.seats.get(&shard) == Some(&Seat::Open))
            else {
                continue;
            };
            tracing::warn!(%shard, "closing a shard: {error}");
            // A former owner may have claimed it late. If it is more than that, the open will say.
            if error.kind() != ErrorKind::Fenced {
                self.failures.note(shard, &error);
            }
            self.begin(shard, Chore::Abandon);
        }
    }

    fn open_shards(&self) -> Vec<ShardId> {
        let open = self.seats.iter().filter(|(_, seat)| **seat == Seat::Open);
        open.map(|(&shard, _)| shard).collect()
    }

    async fn round_without_lease(&mut self) -> bool {
        let open = self.open_shards();
        if !open.is_empty()
            && let Err(error) = self.presence.check_lease()
        {
            tracing::error!("closing its shards, since {error}");
        }
        // At a stop, the store should have all that it still takes.
        let chore = if self.stage == Stage::Serving { Chore::Abandon } else { Chore::Flush };
        open.into_iter().for_each(|shard| self.begin(shard, chore));
        if self.chores.is_empty() && self.presence.lease.is_gone() && self.stage == Stage::Serving {
            self.rejoin().await;
        }
        self.chores.is_empty()
    }

    async fn rejoin(&mut self) {
        self.renewing.abort();
        self.seats.clear();
        self.tails.start_over();
        match self.presence.register(&self.record(), false, self.is_drained).await {
            Ok(lease) => {
                tracing::info!("joined the cluster again");
                (self.lease, self.renewing) =
                    (lease, tokio::spawn(self.presence.clone().renew(lease)));
                // It has missed changes, such as a token's end. Each open catches up in any case.
                let server = self.server.clone();
                tokio::spawn(async move { server.catch_up().await });
            }
            Err(error) => {
                if self.presence.lease.note_trouble(&error) {
                    tracing::error!("cannot join the cluster again for now: {error}");
                }
                sleep(RETRY).await;
            }
        }
    }

    fn record(&self) -> Record {
        let state = match (self.stage, self.has_store) {
            (Stage::Serving, true) => NodeState::Serving,
            (Stage::Serving, false) => NodeState::NoStore,
            _ => NodeState::Draining,
        };
        record(&self.presence, state, self.failures.recent())
    }

    /// Brings its record in etcd up to date, and says whether it was.
    fn publish(&mut self, view: &View) -> bool {
        let (record, seen) = (self.record(), view.nodes.get(&self.presence.settings.address));
        let is_published = seen.is_some_and(|it| it.value == record);
        if let Some(Ok(outcome)) = self.publishing.try_join_next() {
            let was_refused = std::mem::replace(&mut self.is_refused, outcome.is_err());
            if let (Err(error), false) = (outcome, was_refused) {
                tracing::warn!("cannot tell the other nodes of this one's state: {error}");
            }
        }
        if !is_published && self.publishing.is_empty() {
            let (presence, lease, revision) =
                (self.presence.clone(), self.lease, revision_of(seen));
            self.publishing.spawn(async move {
                let key = node_key(&presence.settings.address);
                let put = [Write::Put(&key, encode(&record), lease)];
                let written = presence.gateway.write(&[(&key, revision)], &put).await;
                presence.look().await.ok();
                written.map(drop)
            });
        }
        is_published
    }

    fn follow_plan(&mut self, view: &View) {
        let (mut nodes, presence) = (view.nodes(), self.presence.clone());
        let Some(place) = nodes.iter().position(|it| it.address == presence.settings.address)
        else {
            return;
        };
        // It does not wait for etcd to hear what it knows itself.
        let NodeInfo { state, failures, .. } = self.record().node;
        nodes[place].state = if self.is_drained { NodeState::Draining } else { state };
        nodes[place].failures = failures;
        let is_serving = nodes[place].state == NodeState::Serving;
        let may_go = self.may_hand_over(&nodes);
        for (shard, target) in (0..).map(ShardId).zip(plan(&nodes, presence.charter.shards)) {
            let key = view.shards.get(&shard);
            let is_own = key.is_some_and(|it| it.lease == self.lease);
            // A key with its address and another lease is from before its restart.
            let is_free = key.is_none_or(|it| it.value.node == presence.settings.address);
            // What is lost from the start of a stop on is that stop's to report.
            if !is_free && self.stage == Stage::Serving {
                self.tails.note_taken(shard);
            }
            let is_wanted = self.stage == Stage::Serving
                && match target {
                    Some(target) => target == place,
                    None => is_serving && self.failures.is_due(shard),
                };
            let is_wanted_elsewhere = target.is_some_and(|target| target != place);
            let chore = match self.seats.get(&shard) {
                Some(Seat::Busy(_)) => continue,
                Some(Seat::Open) if !is_own => Chore::Abandon,
                Some(Seat::Open) if self.stage == Stage::Leaving => Chore::Flush,
                Some(Seat::Open) if is_wanted_elsewhere && may_go && self.has_turn(is_serving) => {
                    if self.has_store {
                        Chore::HandOver
                    } else {
                        Chore::Escape
                    }
                }
                Some(Seat::Open) => continue,
                Some(Seat::Spent) if is_own => Chore::Release,
                Some(Seat::Spent) => {
                    self.seats.remove(&shard);
                    continue;
                }
                None if is_own
                    && self.stage == Stage::Serving
                    && self.tails.waits(shard, !may_go) =>
                {
                    continue;
                }
                // Even for a moment, since only this disk may have the tail of a weaker topic.
                None if is_own && !self.failures.blocks(shard) && self.stage != Stage::Leaving => {
                    Chore::Open
                }
                None if is_own => Chore::Release,
                None if is_free && (is_wanted || key.is_some()) && self.has_room() => Chore::Take,
                None => continue,
            };
            self.begin(shard, chore);
        }
    }

    /// In an outage of the store itself nothing should move, and the nodes notice that in turn.
    fn may_hand_over(&mut self, nodes: &[NodeInfo]) -> bool {
        let is_alone = !self.has_store && nodes.iter().any(|it| it.state == NodeState::Serving);
        self.alone_since = self.alone_since.or(Some(Instant::now())).filter(|_| is_alone);
        let is_sure = |since: Instant| since.elapsed() > self.presence.settings.lease / 2;
        self.has_store || self.alone_since.is_some_and(is_sure)
    }

    fn has_turn(&self, is_serving: bool) -> bool {
        let handovers = self.seats.values().filter(|it| **it == Seat::Busy(Chore::HandOver));
        handovers.count() < if is_serving { 1 } else { HANDOVERS }
    }

    fn has_room(&self) -> bool {
        self.stage != Stage::Leaving && self.seats.len() < self.presence.settings.max_shards.into()
    }

    fn begin(&mut self, shard: ShardId, chore: Chore) {
        self.seats.insert(shard, Seat::Busy(chore));
        let (presence, server, lease) = (self.presence.clone(), self.server.clone(), self.lease);
        let errand = Errand { presence, server, lease, shard };
        self.chores.spawn(async move { (shard, chore, errand.run(chore).await) });
    }

    fn note(&mut self, (shard, chore, outcome): (ShardId, Chore, Result<()>)) {
        let seat = match (chore, outcome) {
            (Chore::Open, Ok(())) => {
                self.failures.mend(shard);
                self.tails.note_opened(shard);
                Some(Seat::Open)
            }
            (Chore::Open, Err(error))
                if self.stage == Stage::Serving && self.tails.keeps(shard) =>
            {
                tracing::warn!(%shard, "cannot open a shard again for now: {error}");
                None
            }
            (Chore::Open, Err(error)) if self.presence.lease.is_held() => {
                tracing::error!(%shard, "cannot open a shard: {error}");
                self.failures.note(shard, &error);
                Some(Seat::Spent)
            }
            (Chore::HandOver, Err(error)) if self.stage == Stage::Serving => {
                tracing::warn!(%shard, "cannot hand a shard over for now: {error}");
                self.tails.strand(shard, error);
                None
            }
            (Chore::HandOver | Chore::Flush, Err(error)) => {
                self.outcome = self.outcome.clone().and(Err(error));
                Some(Seat::Spent)
            }
            (Chore::Escape | Chore::Abandon, Err(error)) if error.kind() != ErrorKind::Fenced => {
                self.tails.note_unsaved(shard, error);
                (chore == Chore::Escape).then_some(Seat::Spent)
            }
            (Chore::HandOver | Chore::Flush | Chore::Escape | Chore::Release, _) => {
                Some(Seat::Spent)
            }
            (Chore::Take | Chore::Open | Chore::Abandon, _) => None,
        };
        match seat {
            Some(seat) => self.seats.insert(shard, seat),
            None => self.seats.remove(&shard),
        };
    }
}
