//! Consumers and servers that are killed.

use std::collections::BTreeSet;
use std::ops::Range;

use serde_json::json;

use super::driver::{Driver, Library, numbered};
use super::proxy::Proxy;
use super::side_by_side;
use crate::harness::wait_until;
use crate::numbers::{append, stored};
use crate::scene::Scene;

/// Whether `consumer` has had all of `numbers`, but for those that `others` have.
fn has_all(consumer: &Driver, others: &[u32], mut numbers: Range<u32>) -> bool {
    let had: BTreeSet<_> = consumer.numbers().into_iter().chain(others.iter().copied()).collect();
    numbers.all(|number| had.contains(&number))
}

#[test]
#[ignore = "needs Kafka clients"]
fn two_consumers_rebalance_one_is_killed_the_server_too_and_no_record_is_missed() {
    let eager = Library::ALL.map(|library| (library, false));
    side_by_side(
        eager.into_iter().chain([(Library::Confluent, true)]),
        |(library, cooperative)| {
            let mut scene = Scene::start(&[]);
            let [mut first, mut second, mut admin] =
                [(); 3].map(|()| library.start(&[&scene.kafka]));
            let options = json!({"earliest": true, "brisk": true, "cooperative": cooperative});
            append(&scene, "t", 0..100);
            first.begin(json!(["consume", "t", "g", options]));
            first.until(|it| it.records.len() == 100);
            wait_until("it has committed", || admin.lag("g") == Some(0));

            second.begin(json!(["consume", "t", "g", options]));
            [&mut first, &mut second]
                .into_iter()
                .for_each(|it| it.until(|it| it.assigned.len() == 1));
            assert_ne!(first.assigned, second.assigned);
            append(&scene, "t", 100..300);
            second.until(|it| it.records.len() >= 10);
            let by_second = second.kill();
            append(&scene, "t", 300..400);
            first.until(|it| it.assigned.len() == 2 && has_all(it, &by_second, 0..400));

            append(&scene, "t", 400..500);
            scene.server.kill();
            scene.restart();
            append(&scene, "t", 500..600);
            wait_until("it is a member again", || {
                admin.call(json!(["describe_group", "g"]))["state"] == "Stable"
            });
            append(&scene, "t", 600..700);
            first.until(|it| has_all(it, &by_second, 0..700));
            first.close();
            assert_eq!(admin.lag("g"), Some(0));

            let committed_early =
                first.numbers().into_iter().chain(by_second).filter(|&it| it < 100);
            assert_eq!(committed_early.count(), 100, "records came again in spite of their commit");
        },
    );
}

#[test]
#[ignore = "needs Kafka clients"]
fn a_retry_across_a_restart_is_stored_once() {
    side_by_side(Library::ALL, |library| {
        let (proxy, mut scene) = Proxy::start();
        let mut producer = library.start(&[&proxy.address]);
        proxy.swallow(true);
        producer.begin(json!(["produce", "t", numbered(0..500), {"idempotent": true}]));
        wait_until("an answer is lost", || !proxy.swallowed().is_empty());
        assert!(!stored(&scene, "t").is_empty());
        scene.server.kill();
        proxy.swallow(false);
        scene.restart();

        producer.end().unwrap();
        for lost in proxy.swallowed() {
            let sent = proxy.batches("t").iter().filter(|&it| *it == lost).count();
            assert!(lost.identity.is_some() && sent > 1, "{lost:?} was not sent again");
        }
        assert_eq!(stored(&scene, "t"), Vec::from_iter(0..500));
    });
}
