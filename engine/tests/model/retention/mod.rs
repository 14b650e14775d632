//! How records leave: by limits, deletions and snapshots; and how their space comes back.

mod keys;
mod limits;
mod space;

use std::time::Duration;

use strandlog_engine::Parcel;
use strandlog_engine::catalog::Wish;
use strandlog_model::record::Stored;
use strandlog_model::report::{Deletion, GroupStatus, TopicUsage};
use strandlog_model::{Gap, Key, Position, Result, Selection, TopicChange, Version};

use crate::rig::{Rig, SECOND, TENANT, decode, drafts, names, pattern};

/// What a read gave: its records as in `a1 b2`, with a snapshot as `a3=VALUE`; its gaps; and its end.
struct Got(String, Vec<Gap>, Position);

impl Rig {
    fn put(&self, keys: &str) {
        self.append(None, &drafts(keys, "value")).unwrap();
    }

    /// Lets `seconds` go by, with the shard at work throughout.
    fn pass(&self, seconds: u64) {
        (0..4 * seconds).for_each(|_| self.wait(SECOND / 4));
    }

    fn set(&mut self, settings: TopicChange) {
        self.wish("t", &Wish::SetTopic { settings });
    }

    fn get(&self, what: &Selection, resume: Option<Position>) -> Got {
        self.finish(async {
            let mut read = self.shard().read(TENANT, what.clone(), resume).await.unwrap();
            let (mut records, mut gaps) = (Vec::new(), Vec::new());
            loop {
                let Some(page) = read.next(1 << 20).await.unwrap() else { continue };
                for record in Stored::each(&page.records).map(Result::unwrap) {
                    let value = String::from_utf8_lossy(record.body.value.unwrap_or_default());
                    let value =
                        if record.body.is_snapshot { format!("={value}") } else { "".into() };
                    records.push(names(&decode(record.bytes)) + &value);
                }
                gaps.extend(page.gap);
                if page.end {
                    return Got(records.join(" "), gaps, page.position);
                }
            }
        })
    }

    /// What a fresh read of `keys` gives, which tells of no gap.
    fn shows(&self, keys: &str) -> String {
        let Got(records, gaps, _) = self.get(&Selection::new(pattern(keys)), None);
        assert_eq!(gaps, []);
        records
    }

    fn usage(&self) -> TopicUsage {
        self.shard().usage(TENANT, "t").unwrap()
    }

    fn status(&self) -> GroupStatus {
        self.finish(self.group().status()).unwrap()
    }

    fn delete(&self, key: &str) -> Deletion {
        self.finish(self.shard().delete(TENANT, &Key::new(format!("t/{key}")).unwrap())).unwrap()
    }

    fn snapshot(&self, key: &str, through: u64, value: &str) -> Result<()> {
        let key = Key::new(format!("t/{key}")).unwrap();
        self.finish(self.shard().snapshot(TENANT, &key, Version(through), Some(value.as_bytes())))
    }

    /// Has the group `g` deliver all that it will. The records that `holds` fail for a day, and the rest are acknowledged.
    fn drain_but(&self, holds: impl Fn(&crate::rig::Record) -> bool) -> Vec<crate::rig::Record> {
        let (consumer, mut all) = (self.group().join(None).unwrap(), Vec::new());
        loop {
            consumer.grant(4096, u32::MAX);
            self.thread.settle();
            let mut parcel = Parcel::default();
            consumer.take(&mut parcel).unwrap();
            let mut records = decode(&parcel.records).into_iter();
            for handout in &parcel.handouts {
                let run: Vec<_> = records.by_ref().take(handout.records as usize).collect();
                let acked = run.iter().take_while(|record| !holds(record)).count();
                consumer.ack(std::iter::once((handout.id, acked as u32)), &mut Vec::new());
                if acked < run.len() {
                    consumer.nack(handout.id, Some(DAY), "held", &mut Vec::new());
                }
                all.extend(run.into_iter().take(acked + 1));
            }
            self.finish(async { self.shard().durable(consumer.commit().await?).await }).unwrap();
            if parcel.handouts.is_empty() {
                all.sort_by_key(|record| record.offset);
                return all;
            }
        }
    }

    fn drain(&self) -> String {
        names(&self.drain_but(|_| false))
    }
}

const DAY: Duration = Duration::from_secs(24 * 3600);

fn for_seconds(seconds: u32) -> TopicChange {
    TopicChange::new().retain_for(Some(seconds * SECOND))
}
