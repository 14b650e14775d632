//! A quota holds over all nodes together.

use futures_util::future::join_all;
use strandlog_client::TenantChange;

use super::{SHARDS, acme, far_shard, key_on, start};
use crate::fleet::block_on;

#[test]
#[ignore = "needs etcd"]
fn stored_bytes_stop_near_the_quota_and_one_node_may_have_all_of_it() {
    const QUOTA: u64 = 1_000_000;
    const BATCH: u64 = 20_000;
    let fleet = start(3);
    let (admin, (acme, _)) =
        (fleet.client(), acme(&fleet, TenantChange::new().max_bytes(Some(QUOTA))));
    let fill = async |shard| loop {
        if let Err(error) = acme.append(&*key_on("t", shard), &[7; BATCH as usize][..]).await {
            assert!(error.message().contains("max-bytes"), "{error}");
            return;
        }
    };
    let stored = || block_on(admin.tenant_usage("acme")).unwrap().bytes_stored;

    block_on(join_all((0..SHARDS).map(&fill)));
    assert!(
        (QUOTA - 2 * BATCH..QUOTA + u64::from(SHARDS) * BATCH).contains(&stored()),
        "{}",
        stored()
    );
    block_on(acme.delete_topic("t")).unwrap();
    block_on(fill(far_shard(&fleet)));
    assert!((QUOTA - 2 * BATCH..=QUOTA).contains(&stored()), "{}", stored());
    // The others have heard of that, and do not go by their last count.
    block_on(join_all((0..SHARDS).map(&fill)));
    assert!(stored() <= QUOTA + 2 * BATCH, "{}", stored());
}

/// A busy machine only makes these take longer. Each node by itself would take a third of the time.
#[test]
#[ignore = "needs etcd"]
#[cfg(feature = "standard")]
fn the_nodes_share_a_tenants_rates() {
    use std::time::{Duration, Instant};

    let fleet = start(3);
    let quotas = TenantChange::new().append_rate(Some(1_000_000)).read_rate(Some(1_000_000));
    let (acme, _) = acme(&fleet, quotas);
    let began = Instant::now();
    for _ in 0..10 {
        block_on(super::append_everywhere(&acme, "t", &[7; 50_000])).unwrap();
    }
    let appended = began.elapsed();
    let records = block_on(async { acme.read("t/**").await?.collect().await }).unwrap();
    assert_eq!(records.len(), 60);
    for took in [appended, began.elapsed() - appended] {
        assert!(took > Duration::from_millis(1700), "{took:?}");
    }
}
