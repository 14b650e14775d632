//! A tenant has one bill, and `stats` one sum, however shards move.

use strandlog_client::TenantChange;

use super::{SHARDS, acme, append_everywhere, far_shard, start, while_shards_move};
use crate::fleet::block_on;

#[test]
#[ignore = "needs etcd"]
fn each_shard_and_each_read_counts_once_through_drains_stops_and_deletes() {
    let mut fleet = start(3);
    let (admin, (acme, _)) = (fleet.client(), acme(&fleet, TenantChange::new()));
    let usage = async || admin.tenant_usage("acme").await.unwrap();
    let read = async || acme.read("t/**").await.unwrap().collect().await.unwrap().len() as u64;
    let (mut appended, mut records_read) = (0, 0);
    while_shards_move(&fleet, 1, async || {
        append_everywhere(&acme, "t", b"v").await.unwrap();
        appended += u64::from(SHARDS);
        let usage = usage().await;
        assert_eq!((usage.traffic.records_in, usage.records_stored), (appended, appended));
    });

    // Nobody asks between a read and the end of the node that has served part of it.
    for is_lead in [false, true] {
        let node = fleet.owner(if is_lead { 0 } else { far_shard(&fleet) });
        records_read += block_on(read());
        fleet.nodes[node].stop();
        assert_eq!(block_on(usage()).traffic.records_out, records_read, "lead: {is_lead}");
        fleet.nodes[node].restart();
        fleet.settle();
    }
    records_read += block_on(read());
    block_on(acme.delete_topic("t")).unwrap();
    let last = block_on(admin.delete_tenant("acme")).unwrap();
    assert_eq!(
        (last.traffic.records_in, last.traffic.records_out, last.records_stored),
        (appended, records_read, 0)
    );
}

#[test]
#[ignore = "needs etcd"]
fn stats_has_each_process_once() {
    let fleet = start(2);
    let client = fleet.client();
    let shards = block_on(client.shard_stats()).unwrap();
    for (shard, stats) in (0..).zip(&shards) {
        assert_eq!(stats.node.as_deref(), Some(fleet.nodes[fleet.owner(shard)].address()));
        assert_eq!(stats.get("shards_in_memory"), Some(3));
    }
    assert_eq!(block_on(client.stats()).unwrap().get("shards_in_memory"), Some(6));
}
