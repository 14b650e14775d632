//! Which node should have which shard. Every node works this out alike, and does its own part.
//!
//! Shares differ by at most one, within each node's limit, and as few shards move as that allows.

use std::cmp::Reverse;

use strandlog_model::ShardId;
use strandlog_model::cluster::{NodeInfo, NodeState};

/// For each of `shards` shards, its node's place in `nodes`, if any can have it.
pub(crate) fn plan(nodes: &[NodeInfo], shards: u16) -> Vec<Option<usize>> {
    let shares = shares(nodes, shards);
    let can_open = |node: usize, shard: u16| !nodes[node].failures.contains_key(&shard);
    let (mut plan, mut owners) = (vec![None; shards.into()], vec![None; shards.into()]);
    let mut counts = vec![0; nodes.len()];
    for (node, info) in nodes.iter().enumerate() {
        // It keeps its lowest, so shard 0 and with it the catalog's writer move least.
        for &ShardId(shard) in info.shards.iter().filter(|it| it.0 < shards && can_open(node, it.0))
        {
            owners[usize::from(shard)] = Some(node);
            if counts[node] < shares[node] {
                plan[usize::from(shard)] = Some(node);
                counts[node] += 1;
            }
        }
    }
    // Those that nobody serves get the first pick of the room.
    let mut rest: Vec<_> =
        (0..shards).filter(|&shard| plan[usize::from(shard)].is_none()).collect();
    rest.sort_by_key(|&shard| owners[usize::from(shard)].is_some());
    for shard in rest {
        let emptiest = |limit: &dyn Fn(usize) -> u16| {
            let has_room = |&node: &usize| counts[node] < limit(node) && can_open(node, shard);
            (0..nodes.len()).filter(has_room).min_by_key(|&node| counts[node])
        };
        let owner = owners[usize::from(shard)];
        let node = emptiest(&|node| shares[node])
            .or(owner.filter(|&node| nodes[node].state == NodeState::Serving))
            .or_else(|| emptiest(&|node| room(&nodes[node])))
            .or(owner);
        node.into_iter().for_each(|node| counts[node] += 1);
        plan[usize::from(shard)] = node;
    }
    plan
}

/// The most shards that `node` may be given.
pub(crate) fn room(node: &NodeInfo) -> u16 {
    if node.state == NodeState::Serving { node.max_shards } else { 0 }
}

/// How many shards each node should have. An odd one stays with a node that has many.
fn shares(nodes: &[NodeInfo], shards: u16) -> Vec<u16> {
    let mut order: Vec<_> = (0..nodes.len()).collect();
    order.sort_by_key(|&node| Reverse(nodes[node].shards.len()));
    let mut shares = vec![0; nodes.len()];
    let rounds =
        (0..shards).flat_map(|round| order.iter().filter(move |&&it| round < room(&nodes[it])));
    rounds.take(shards.into()).for_each(|&node| shares[node] += 1);
    shares
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn node(max_shards: u16, shards: &[u16]) -> NodeInfo {
        let shards = shards.iter().copied().map(ShardId).collect();
        NodeInfo { max_shards, shards, ..NodeInfo::default() }
    }

    /// Has nodes do their parts in any order, a step at a time. Gives how many shards were let go.
    fn settle(nodes: &mut [NodeInfo], shards: u16, rng: &mut Rng) -> usize {
        let mut handovers = 0;
        for _ in 0..=4 * shards {
            let plan = plan(nodes, shards);
            let owner = |shard| nodes.iter().position(|it| it.shards.contains(&ShardId(shard)));
            let due: Vec<_> =
                (0..shards).filter(|&it| owner(it) != plan[usize::from(it)]).collect();
            let Some(shard) = rng.choice(due) else { return handovers };
            if let Some(owner) = owner(shard) {
                nodes[owner].shards.retain(|it| it.0 != shard);
                handovers += 1;
            } else {
                let taker = &mut nodes[plan[usize::from(shard)].unwrap()];
                taker.shards.push(ShardId(shard));
                taker.shards.sort();
            }
        }
        panic!("it does not settle: {nodes:?}");
    }

    fn any_cluster(rng: &mut Rng, is_limited: bool) -> (Vec<NodeInfo>, u16) {
        let shards = rng.u16(1..30);
        let limit = |rng: &mut Rng| if is_limited { rng.u16(1..=shards) } else { shards };
        let mut nodes: Vec<_> = (0..rng.usize(1..8)).map(|_| node(limit(rng), &[])).collect();
        for shard in 0..shards {
            let place = rng.usize(..=nodes.len());
            let owner = nodes.get_mut(place).filter(|it| it.shards.len() < it.max_shards.into());
            owner.into_iter().for_each(|it| it.shards.push(ShardId(shard)));
        }
        (nodes, shards)
    }

    #[test]
    fn shares_end_up_even_by_the_fewest_handovers() {
        for seed in 0..2000 {
            let rng = &mut Rng::with_seed(seed);
            let (mut nodes, shards) = any_cluster(rng, false);
            let (least, odd) =
                (usize::from(shards) / nodes.len(), usize::from(shards) % nodes.len());
            let excess = nodes.iter().map(|it| it.shards.len().saturating_sub(least));
            let fewest =
                excess.clone().sum::<usize>() - odd.min(excess.filter(|&it| it > 0).count());
            assert_eq!(settle(&mut nodes, shards, rng), fewest, "seed {seed}");
            assert_eq!(nodes.iter().map(|it| it.shards.len()).sum::<usize>(), usize::from(shards));
            assert!(nodes.iter().all(|it| (least..=least + 1).contains(&it.shards.len())));
        }
    }

    #[test]
    fn a_shard_stays_unowned_only_if_no_node_can_have_it() {
        for seed in 0..5000 {
            let rng = &mut Rng::with_seed(seed);
            let (mut nodes, shards) = any_cluster(rng, true);
            for node in &mut nodes {
                node.state =
                    if rng.u8(..4) == 0 { NodeState::Draining } else { NodeState::Serving };
                node.failures.extend((0..rng.u8(..3)).map(|_| (rng.u16(..shards), String::new())));
            }
            settle(&mut nodes, shards, rng);
            assert!(nodes.iter().all(|it| it.shards.len() <= it.max_shards.into()), "seed {seed}");
            for shard in 0..shards {
                let owner = nodes.iter().find(|it| it.shards.contains(&ShardId(shard)));
                let could = |it: &NodeInfo| {
                    it.shards.len() < room(it).into() && !it.failures.contains_key(&shard)
                };
                let is_settled = owner.is_some_and(|it| it.state == NodeState::Serving);
                assert!(is_settled || !nodes.iter().any(could), "seed {seed}");
            }
        }
    }

    #[test]
    fn a_node_keeps_its_shards_while_no_other_can_take_them() {
        let mut nodes = [node(3, &[0, 1, 2]), node(1, &[])];
        nodes[0].state = NodeState::NoStore;
        assert_eq!(plan(&nodes, 3), [Some(1), Some(0), Some(0)]);
    }
}
