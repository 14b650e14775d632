//! Where a client should go for a shard, and why this node does not serve it.

use std::time::{Duration, Instant};

use glommio::timer::sleep;
use strandlog_model::cluster::{ClusterStatus, LOBBY, Membership, NodeInfo, NodeState, Redirect};
use strandlog_model::{Error, Result, ShardId};

use crate::catalog::LEAD;
use crate::core::FIRST;
use crate::mail::Post;
use crate::places::{Phase, Place};
use crate::stopping;

/// How long a new socket may wait for a shard that is coming or going. It would only come back.
const TRANSIT: Duration = Duration::from_millis(500);

fn addresses(status: &ClusterStatus) -> Vec<String> {
    status.nodes.iter().map(|node| node.address.clone()).collect()
}

impl Post {
    pub fn membership(&self) -> Option<Membership> {
        let status = self.cluster.as_ref()?.status();
        let (node, lease) = (status.node.clone(), status.lease.unwrap_or_default());
        Some(Membership { node, nodes: addresses(&status), lease })
    }

    /// Fails if another node may have been given this one's shards.
    #[inline]
    pub fn check_lease(&self) -> Result<()> {
        let Some(cluster) = &self.cluster else { return Ok(()) };
        cluster.check_lease().map_err(|error| self.redirect(None, false, error.message()))
    }

    /// The core for a socket that asks for `shard`.
    pub fn route(&self, shard: ShardId) -> Result<usize> {
        if shard == LOBBY {
            return Ok(FIRST);
        }
        self.check_shard(shard).and_then(|()| self.check_lease())?;
        match self.places.find(shard) {
            Some(Place { core, phase: Phase::Open }) => Ok(core),
            _ => Err(self.elsewhere(shard)),
        }
    }

    /// The same, after a short wait if the shard is about to open or to have its next owner.
    pub async fn route_patiently(&self, shard: ShardId) -> Result<usize> {
        let is_in_transit = || {
            let status = self.cluster.as_ref().map(|cluster| cluster.status());
            status.is_some_and(|it| it.owner(shard).is_some_and(|owner| owner.address == it.node))
        };
        let since = Instant::now();
        loop {
            let is_worth_waiting = since.elapsed() < TRANSIT && is_in_transit();
            match self.route(shard) {
                Err(error)
                    if is_worth_waiting && error.redirect().is_some_and(|it| !it.is_stale) =>
                {
                    sleep(Duration::from_millis(5)).await
                }
                outcome => return outcome,
            }
        }
    }

    /// For a client that asks for `shard`, which this node does not serve.
    pub fn elsewhere(&self, shard: ShardId) -> Error {
        let Some(cluster) = &self.cluster else { return stopping() };
        let phase = self.places.find(shard).map(|place| place.phase);
        // Whoever asks has yet to show a token.
        let message = whereabouts(&cluster.status(), shard, phase, !self.settings.auth);
        self.redirect(Some(shard), false, &message)
    }

    /// The farewell of a connection that has answered all that it began.
    pub fn handed_over(&self, shard: ShardId) -> Error {
        self.redirect(Some(shard), true, &format!("shard {shard} is moving to another node"))
    }

    /// The farewell of one that has not, because of `cause`.
    pub fn given_up(&self, shard: ShardId, cause: &Error) -> Error {
        self.redirect(Some(shard), false, &format!("shard {shard} cannot go on here: {cause}"))
    }

    /// For a call that needs the lead, and has had no effect.
    pub fn leaderless(&self) -> Error {
        let message =
            format!("the catalog is moving to another node, with shard {LEAD}; try again");
        self.redirect(None, true, &message)
    }

    fn redirect(&self, shard: Option<ShardId>, is_orderly: bool, message: &str) -> Error {
        let Some(cluster) = &self.cluster else { return stopping() };
        let (status, is_stale) = (cluster.status(), cluster.check_lease().is_err());
        let owner = shard.and_then(|shard| status.owner(shard)).map(|it| it.address.clone());
        let owner = owner.filter(|owner| *owner != status.node && !is_stale);
        let (nodes, lease) = (addresses(&status), status.lease);
        Error::elsewhere(Redirect { owner, nodes, is_orderly, is_stale, lease }, message)
    }
}

/// Says where `shard` is. With `is_frank`, that includes why a node could not open it.
fn whereabouts(
    status: &ClusterStatus,
    shard: ShardId,
    phase: Option<Phase>,
    is_frank: bool,
) -> String {
    match (status.owner(shard), phase) {
        (Some(owner), _) if owner.address != status.node => {
            format!("shard {shard} is on the node {}", owner.address)
        }
        (_, Some(Phase::Leaving)) => format!("shard {shard} is moving to another node"),
        (Some(_), _) | (_, Some(_)) => format!("shard {shard} is being opened on {}", status.node),
        (None, None) => format!("no node has shard {shard}: {}", obstacle(status, shard, is_frank)),
    }
}

/// Why no node has `shard`.
fn obstacle(status: &ClusterStatus, shard: ShardId, is_frank: bool) -> String {
    let in_state = |state| status.nodes.iter().filter(move |node| node.state == state);
    let has_room = |node: &NodeInfo| node.shards.len() < node.max_shards.into();
    let failure =
        status.nodes.iter().find_map(|it| Some((&it.address, it.failures.get(&shard.0)?)));
    match (&status.trouble, failure) {
        (Some(trouble), _) => trouble.clone(),
        (_, Some((node, why))) if is_frank => format!("{node} cannot open it: {why}"),
        (_, Some((node, _))) => {
            format!("{node} cannot open it; `strandlog cluster status` says why")
        }
        _ if in_state(NodeState::Serving).any(has_room) => "one is about to take it".to_owned(),
        _ if in_state(NodeState::NoStore).any(has_room) => {
            "those with room for it cannot reach the store".to_owned()
        }
        _ if in_state(NodeState::Draining).any(has_room) => {
            "those with room for it are drained; resume one, or add a node".to_owned()
        }
        _ => "none has room for it; add a node, or raise --max-shards".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_is_told_why_a_shard_has_no_owner() {
        let told = |change: fn(&mut ClusterStatus), is_frank| {
            let (address, shards) = ("a:1".to_owned(), vec![ShardId(0)]);
            let nodes = vec![NodeInfo { address, shards, max_shards: 2, ..NodeInfo::default() }];
            let mut status =
                ClusterStatus { node: "b:1".into(), nodes, ..ClusterStatus::default() };
            change(&mut status);
            whereabouts(&status, ShardId(1), None, is_frank)
        };
        let fail: fn(&mut ClusterStatus) = |it| _ = it.nodes[0].failures.insert(1, "rot".into());
        for (words, expected) in [
            (told(|_| (), true), "about to take it"),
            (told(|it| it.nodes[0].shards.push(ShardId(1)), true), "is on the node a:1"),
            (told(|it| it.nodes[0].max_shards = 1, true), "raise --max-shards"),
            (told(|it| it.nodes[0].state = NodeState::Draining, true), "are drained"),
            (told(|it| it.nodes[0].state = NodeState::NoStore, true), "cannot reach the store"),
            (told(|it| it.trouble = Some("no etcd".into()), true), "no etcd"),
            (told(fail, true), "a:1 cannot open it: rot"),
            (told(fail, false), "a:1 cannot open it; `strandlog cluster status`"),
        ] {
            assert!(words.contains(expected), "{words}");
        }
    }
}
