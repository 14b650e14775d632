//! Producing and consuming: default settings, codecs, and every byte of a record.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::driver::{Library, numbered};
use super::proxy::Proxy;
use super::side_by_side;
use crate::harness::{PATIENCE, wait_until};
use crate::numbers::{append, natively, stored};
use crate::scene::Scene;

/// Probes have numbers from here on.
pub const PROBES: u32 = 1_000_000;

/// Appends probes to every partition while `wait` runs. A new group starts at the end by default,
/// and only a record tells that it has found that.
pub fn probing(scene: &Scene, topic: &str, wait: impl FnOnce()) {
    let (is_done, start) = (AtomicBool::new(false), Instant::now());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) && start.elapsed() < PATIENCE {
                append(scene, topic, PROBES..PROBES + 20);
                std::thread::sleep(Duration::from_millis(200));
            }
        });
        wait();
        is_done.store(true, Ordering::Relaxed);
    });
}

/// Checks that `numbers` are `wanted` but for probes, each once, and each key's in order.
#[track_caller]
pub fn check_numbers(mut numbers: Vec<u32>, wanted: std::ops::Range<u32>) {
    let mut wanted: Vec<_> = wanted.collect();
    numbers.retain(|&number| number < PROBES);
    [&mut numbers, &mut wanted].into_iter().for_each(|list| list.sort_by_key(|number| number % 20));
    assert_eq!(numbers, wanted);
}

#[test]
#[ignore = "needs Kafka clients"]
fn with_default_settings_each_produces_consumes_in_a_group_and_goes_on_from_its_commits() {
    let scene = Scene::start(&[]);
    side_by_side(Library::ALL, |library| {
        let name = library.name();
        let [mut producer, mut consumer] = [(); 2].map(|()| library.start(&[&scene.kafka]));
        producer.call(json!(["produce", name, numbered(0..100), {}]));
        consumer.begin(json!(["consume", name, name, {}]));
        probing(&scene, &name, || {
            consumer.until(|it| [0, 1].iter().all(|one| it.partitions.contains(one)))
        });

        let has = |count| {
            move |it: &super::driver::Driver| {
                it.numbers().iter().filter(|&&it| it < PROBES).count() >= count
            }
        };
        producer.call(json!(["produce", name, numbered(100..300), {}]));
        consumer.until(has(200));
        consumer.close();
        producer.call(json!(["produce", name, numbered(300..500), {}]));
        consumer.begin(json!(["consume", name, name, {}]));
        consumer.until(has(400));
        check_numbers(consumer.numbers(), 100..500);
    });
}

#[test]
#[ignore = "needs Kafka clients"]
fn each_codec_arrives_compressed_from_an_idempotent_producer() {
    let (proxy, scene) = Proxy::start();
    side_by_side(Library::ALL, |library| {
        let mut client = library.start(&[&proxy.address]);
        let codecs = ["gzip", "snappy", "lz4", "zstd"];
        for &codec in &codecs[..if library == Library::KafkaJs { 1 } else { 4 }] {
            let (topic, mut records) = (format!("{library:?}-{codec}"), numbered(0..400));
            // Clients send a batch as it is if it would not shrink, even a batch of one.
            records.iter_mut().for_each(|it| it["headers"] = json!([["padding", "-".repeat(500)]]));
            scene.run(&["topic", "create", &topic]).ok();
            client.call(json!(["produce", topic, records, {"codec": codec, "idempotent": true}]));
            assert_eq!(proxy.codecs(&topic), [codec].into());
            assert!(proxy.batches(&topic).iter().all(|it| it.identity.is_some()));
            assert_eq!(stored(&scene, &topic), Vec::from_iter(0..400));
        }
    });
}

/// Records that are awkward in some way. Their timestamps go back and forth.
fn awkward() -> Vec<Value> {
    let every_byte: String = (0..=u8::MAX).map(char::from).collect();
    let keys = [
        Some("plain"),
        None,
        Some(""),
        Some("a/b"),
        Some("/a//*/"),
        Some("%2F"),
        Some("\0\u{ff}\n"),
        Some(&every_byte),
    ];
    let values = [Some(&*every_byte), Some(""), Some(&*every_byte.repeat(300)), None];
    let headers = [
        json!([]),
        json!([["twice", "1"], ["twice", ""], ["é", every_byte]]),
        json!([["null", null]]),
    ];
    let record = |place: usize| {
        let timestamp = 1_777_689_383_201 + [0, 5000, -5000][place % 3] + place as i64;
        json!({"key": keys[place % 8], "value": values[place / 8], "headers": headers[place % 3], "timestamp": timestamp})
    };
    (0..32).map(record).collect()
}

#[test]
#[ignore = "needs Kafka clients"]
fn each_reads_every_byte_that_any_has_written_and_finds_offsets_by_time() {
    let (scene, mut records) = (Scene::start(&[]), Vec::new());
    scene.run(&["topic", "create", "all", "--order", "total"]).ok();
    let mut clients = Library::ALL.map(|library| (library, library.start(&[&scene.kafka])));
    for (library, client) in &mut clients {
        let mut own = awkward();
        // Only librdkafka sends a null header, and kafka-python wants a key or a value.
        own.retain(|it| *library == Library::Confluent || it["headers"][0][0] != "null");
        own.retain(|it| {
            *library != Library::KafkaPython || it["key"].is_string() || it["value"].is_string()
        });
        client.call(json!(["produce", "all", own, {}]));
        records.extend(own);
    }
    side_by_side(clients, |(library, mut client)| {
        let read = client.drain("all", &library.name(), records.len());
        read.iter().zip(&records).for_each(|(read, sent)| assert_eq!(read, sent));

        let time = |place: usize| records[place]["timestamp"].as_i64().unwrap();
        for wanted in [time(2), time(0) + 1, time(1) + 1, time(7)] {
            let first = (0..records.len()).find(|&place| time(place) >= wanted);
            assert_eq!(client.call(json!(["offset_at", "all", wanted])), json!(first));
        }
    });
}

#[test]
#[ignore = "needs Kafka clients"]
fn each_passes_over_records_that_are_gone() {
    let scene = Scene::start(&[]);
    side_by_side(Library::ALL, |library| {
        let name = library.name();
        let [mut admin, mut consumer] = [(); 2].map(|()| library.start(&[&scene.kafka]));
        scene.run(&["topic", "create", &name, "--keep-last", "1"]).ok();
        append(&scene, &name, 0..100);
        natively(&scene, async |client| {
            try_join_all((10..20).map(|key| client.delete(format!("{name}/{key}")))).await
        });
        // A read that their removal overtakes fails with a gap.
        wait_until("the replaced records are gone", || {
            let all = format!("{name}/**");
            let left = natively(&scene, async |client| {
                Ok(client.read(all.as_str()).await?.collect().await.map(|left| left.len()).ok())
            });
            left == Some(10)
        });

        consumer.begin(json!(["consume", name, name, {"earliest": true, "brisk": true}]));
        consumer.until(|it| it.records.len() == 10);
        assert!(consumer.numbers().iter().all(|number| (80..90).contains(number)));
        // KafkaJS commits only after a record.
        wait_until("it is past the deleted ones", || {
            admin.lag(&name).is_some_and(|lag| lag == 0 || library == Library::KafkaJs)
        });
        consumer.records.clear();
        append(&scene, &name, 100..120);
        consumer.until(|it| it.records.len() == 20);
        check_numbers(consumer.numbers(), 100..120);
    });
}
