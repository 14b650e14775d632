//! While etcd is out of reach, nodes serve nothing, say why, and lose nothing.

use std::time::Duration;

use strandlog_client::{ErrorKind, ShardId};

use crate::fleet::{Cut, Fleet, Node, block_on};
use crate::harness::wait_until;

#[test]
#[ignore = "needs etcd"]
fn without_etcd_the_error_names_it_and_the_data_is_safe() {
    let mut fleet = Fleet::plan().nodes(2).start();
    let (client, keys) = (fleet.client(), || (0..24).map(|number| format!("t/{number}")));
    keys().for_each(|key| _ = block_on(client.append(&key, "before")).unwrap());
    let hasty = fleet.builder().retry_for(Duration::from_millis(500));
    let hasty = block_on(hasty.connect(fleet.addresses())).unwrap();

    fleet.nodes[0].etcd().cut(Cut::BlackHole);
    fleet.nodes[1].etcd().cut(Cut::Refuse);
    for shard in 0..hasty.shards() {
        let extent = || block_on(hasty.extent("t", ShardId(shard)));
        wait_until("the lease has run out", || {
            extent().is_err_and(|it| it.message().contains("etcd"))
        });
    }
    for key in keys().take(3) {
        let error = block_on(hasty.append(&key, "refused")).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
        let names = |node: &Node| error.message().contains(node.etcd().address());
        assert!(error.message().contains("etcd") && fleet.nodes.iter().any(names), "{error}");
    }
    for (index, node) in fleet.nodes.iter().enumerate() {
        let trouble = fleet.status_at(index).unwrap().trouble.expect("it knows of its trouble");
        assert!(trouble.contains(node.etcd().address()), "{trouble}");
    }

    // A node cannot join now, and says so.
    fleet.nodes[1].wipe();
    fleet.nodes[1].launch().wait().fails(1, "etcd");

    fleet.nodes.iter().for_each(|node| node.etcd().mend());
    fleet.settle();
    for key in keys() {
        assert_eq!(block_on(client.append(&key, "after")).unwrap().version.0, 2);
        let records = block_on(async { client.read(&key).await?.collect().await }).unwrap();
        let values: Vec<_> = records.iter().map(|record| record.text().unwrap()).collect();
        assert_eq!(values, ["before", "after"]);
    }
}
