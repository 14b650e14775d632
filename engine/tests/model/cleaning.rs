//! A deleted topic leaves the log, whenever the power fails, and takes nothing else with it.

use strandlog_engine::Batch;
use strandlog_engine::catalog::Wish;
use strandlog_model::batch::{Item, Terms};
use strandlog_model::record::Body;
use strandlog_model::{GroupChange, TopicChange};

use crate::rig::{Rig, SECOND, TENANT, drafts};
use crate::seeds;

const DOOMED: [&str; 2] = ["first-to-go", "second-to-go"];

fn append_to(rig: &Rig, topic: &str, copies: usize) {
    let (mut records, value) = (Vec::new(), topic.repeat(copies));
    let body = Body { key: topic.as_bytes(), value: Some(value.as_bytes()), ..Body::default() };
    Item::encode(Terms::default(), &body, &mut records);
    let topic = rig.shard().catalog().topics.get(TENANT, topic).unwrap().id;
    let batch = Batch { tenant: TENANT, topic, sender: None, records: &records };
    let receipt = rig.thread.finish(rig.shard().append(&batch)).unwrap();
    rig.thread.finish(rig.shard().durable(receipt.ticket)).unwrap();
}

/// The segments, with all their files, that hold a value of `topic`.
fn files_with(rig: &Rig, topic: &str) -> Vec<String> {
    let value = topic.repeat(2);
    let mut files = rig.disk.contents();
    files.retain(|name, bytes| {
        name != "spare" && memchr::memmem::find(bytes, value.as_bytes()).is_some()
    });
    files.into_keys().collect()
}

#[test]
fn deleted_topics_leave_the_log_and_all_else_stays() {
    seeds::each(12, |seed| {
        let (mut rig, mut log) = (Rig::new(seed, TopicChange::new()), Vec::new());
        rig.create_group("t/**", GroupChange::new());
        DOOMED
            .iter()
            .for_each(|topic| rig.wish(topic, &Wish::CreateTopic { settings: TopicChange::new() }));
        for round in 0..20 {
            rig.store(&mut log, drafts("a b", &format!("{round:2000}")));
            DOOMED.iter().for_each(|topic| append_to(&rig, topic, 4000));
        }
        let consumer = rig.group().join(None).unwrap();
        let handout = rig.pull(&consumer, 1).0[0];
        consumer.ack(std::iter::once((handout.id, handout.records)), &mut Vec::new());
        rig.thread.finish(async { rig.shard().durable(consumer.commit().await?).await }).unwrap();
        drop(consumer);

        // The second finds the segments packed already.
        for topic in DOOMED {
            assert!(files_with(&rig, topic).len() > 1);
            rig.wish(topic, &Wish::DeleteTopic);
            for _ in 0..4 {
                rig.thread.run(rig.thread.below(400));
                assert_eq!(rig.records(), log);
                rig.thread.run(rig.thread.below(400));
                rig.crash();
            }
            rig.wait(SECOND);
            assert_eq!(files_with(&rig, topic), [""; 0]);
            assert!(!rig.disk.contents().keys().any(|name| name.ends_with(".repacked")));
            assert_eq!(rig.records(), log);
        }
        let status = rig.thread.finish(rig.group().status()).unwrap();
        assert_eq!(status.unacked + status.unread, log.len() as u64 - u64::from(handout.records));
    });
}
