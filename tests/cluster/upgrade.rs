//! Each node in turn is stopped and started under load, and no request fails.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use crate::fleet::{Fleet, block_on};
use crate::history::Load;

/// Clears its flag also when a test fails, so that the threads of its scope end.
struct Rolling<'a>(&'a AtomicBool);

impl Drop for Rolling<'_> {
    fn drop(&mut self) {
        self.0.store(false, SeqCst);
    }
}

fn roll(prepare: impl Fn(&Fleet, usize)) {
    // So long that a shard which is left to its lease fails the requests below.
    let mut fleet = Fleet::plan().flags(&["--lease", "60s"]).start();
    let (load, client, is_rolling) = (Load::start(&fleet, 1), fleet.client(), true.into());
    load.wait_for_progress();
    std::thread::scope(|scope| {
        let _rolling = Rolling(&is_rolling);
        // Calls and plain reads, with a delete for those that are never sent twice.
        scope.spawn(|| {
            for version in (1..).take_while(|_| is_rolling.load(SeqCst)) {
                block_on(async {
                    assert_eq!(client.append("calls/key", "x").await?.version.0, version);
                    assert_eq!(
                        client.read("calls/**").await?.collect().await?.len() as u64,
                        version
                    );
                    client.create_group("passing", "calls/**", Default::default()).await?;
                    client.group_status("passing").await?;
                    client.delete_group("passing").await
                })
                .unwrap();
            }
        });
        for index in 0..fleet.nodes.len() {
            prepare(&fleet, index);
            fleet.nodes[index].stop();
            load.wait_for_progress();
            fleet.nodes[index].restart();
            fleet.settle();
            assert_eq!(fleet.shards_of(index).len(), 2);
            load.wait_for_progress();
        }
    });
    assert_eq!(load.failures_since(Duration::ZERO), [].into());
    block_on(fleet.client().delete_topic("calls")).unwrap();
    load.finish(&fleet);
}

#[test]
#[ignore = "needs etcd"]
fn a_rolling_upgrade_with_drains_fails_no_request() {
    roll(|fleet, index| {
        let (node, next) = (&fleet.nodes[index], &fleet.nodes[(index + 1) % fleet.nodes.len()]);
        next.run(&["cluster", "drain", node.address()]).ok();
        fleet.settle();
        assert_eq!(fleet.shards_of(index), []);
    });
}

#[test]
#[ignore = "needs etcd"]
fn a_rolling_upgrade_by_sigterm_alone_fails_no_request() {
    roll(|_, _| {});
}
