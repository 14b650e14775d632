//! Which of a cluster's gateways keeps what only one of them may.

use strandlog_model::cluster::{NodeInfo, NodeState};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// The one of `nodes` that `name` falls to. A drained node gets a name only if all are drained.
///
/// A node that comes or goes moves no names but its own. Nodes of different releases have to
/// agree, so the choice must never change.
pub fn home_of<'a>(
    name: &[u8],
    nodes: impl IntoIterator<Item = &'a NodeInfo>,
) -> Option<&'a NodeInfo> {
    let seed = xxh3_64(name);
    nodes.into_iter().max_by_key(|node| {
        (node.state != NodeState::Draining, xxh3_64_with_seed(node.address.as_bytes(), seed))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_spread_evenly_and_only_those_of_a_drained_node_move() {
        let node = |port| NodeInfo { address: format!("a:{port}"), ..NodeInfo::default() };
        let mut nodes: Vec<_> = (0..4).map(node).collect();
        let homes = |nodes: &[NodeInfo]| -> Vec<String> {
            let home = |name: u32| home_of(&name.to_le_bytes(), nodes).unwrap().address.clone();
            (0..4000).map(home).collect()
        };
        let before = homes(&nodes);
        for node in &nodes {
            let share = before.iter().filter(|&it| *it == node.address).count();
            assert!((850..1150).contains(&share), "{share}");
        }
        nodes[3].state = NodeState::Draining;
        assert_eq!(homes(&nodes), homes(&nodes[..3]));
        assert!(before.iter().zip(homes(&nodes)).all(|(old, new)| *old == new || old == "a:3"));
        assert_eq!(home_of(b"g", &nodes[3..]), Some(&nodes[3]));
    }
}
