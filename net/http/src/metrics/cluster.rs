//! The cluster, as one of its nodes sees it.

use std::sync::Arc;

use strandlog_model::cluster::{ClusterStatus, NodeState};

use super::page::{Kind, Page};

/// A node's place in its cluster.
pub(crate) struct Standing {
    pub status: Arc<ClusterStatus>,
    pub has_lease: bool,
}

pub(super) fn put(page: &mut Page, Standing { status, has_lease }: &Standing, is_lead: bool) {
    page.family("cluster_nodes", Kind::Gauge, "Nodes with a lease, as this one last heard.");
    for (label, state) in [
        ("serving", NodeState::Serving),
        ("draining", NodeState::Draining),
        ("no_store", NodeState::NoStore),
    ] {
        let count = status.nodes.iter().filter(|node| node.state == state).count();
        page.sample("", &[("state", label)], count);
    }
    // Without a lease, what it last heard of itself is no longer so.
    let own = status.nodes.iter().find(|node| node.address == status.node && *has_lease);
    let lease = status.lease.unwrap_or_default().as_secs() as usize;
    for (name, help, figure) in [
        ("shards", "Shards of the whole cluster.", status.shards.into()),
        ("shards_unowned", "Shards that no node has.", status.unowned().len()),
        ("shards_owned", "Shards of this node.", own.map_or(0, |it| it.shards.len())),
        (
            "shards_failing",
            "Shards that this node could not open.",
            own.map_or(0, |it| it.failures.len()),
        ),
        ("lead", "Whether this node writes the catalog and the tables.", is_lead.into()),
        ("lease_held", "Whether this node has its lease, and so serves.", (*has_lease).into()),
        ("lease_seconds", "How long a silent node keeps its shards.", lease),
        ("etcd_reachable", "Whether this node hears from etcd.", status.trouble.is_none().into()),
    ] {
        page.family(&format!("cluster_{name}"), Kind::Gauge, help);
        page.sample("", &[], figure);
    }
}
