//! What the clients were told, and the one value that each record can have.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use strandlog_client::{NewRecord, Record};
use strandlog_model::KeyHash;

/// The topics that are followed. Nothing is ever sent twice to those that start with `once`.
pub const TOPICS: [&str; 5] = ["keyed", "total", "wide", "once", "once-total"];
/// Those that have a group, of the same name.
pub const CONSUMED: [&str; 2] = ["keyed", "total"];

/// What the killer's thread and the clients tell each other.
#[derive(Default)]
pub struct Pace {
    /// Counts the appends that were answered.
    pub answers: AtomicU64,
    /// Whether to send many records. Without them a segment is mostly padding, and gets packed.
    pub bulk: AtomicBool,
    pub over: AtomicBool,
}

/// How far each party has come in one key.
#[derive(Clone, Copy, Debug, Default)]
pub struct Versions {
    pub sent: u64,
    pub acknowledged: u64,
    pub followed: u64,
    /// A consumer has sent its ack.
    pub consumed: u64,
    /// The server has called that ack durable.
    pub confirmed: u64,
}

#[derive(Default)]
pub struct Model {
    pub keys: RefCell<HashMap<String, Versions>>,
    /// The keys of each atomic append that was not answered, and not sent again.
    pub in_doubt: RefCell<Vec<Vec<String>>>,
    /// The keys of the topic `total`, in the order in which they were sent.
    pub order: RefCell<Vec<String>>,
    pub pace: Arc<Pace>,
    records: Cell<u64>,
}

/// Mostly short, and now and then several blocks long.
fn value(key: &str, version: u64) -> Vec<u8> {
    let text = format!("{key}#{version};");
    let hash = KeyHash::of(text.as_bytes()).0 as usize;
    text.repeat(1 + hash / 256 % if hash.is_multiple_of(256) { 900 } else { 4 }).into_bytes()
}

impl Model {
    pub fn key<T>(&self, key: &str, change: impl FnOnce(&mut Versions) -> T) -> T {
        change(self.keys.borrow_mut().entry(key.to_owned()).or_default())
    }

    /// The key's next record, and the version that it must get.
    pub fn next(&self, key: &str) -> (NewRecord<'static>, u64) {
        let version = self.key(key, |versions| {
            versions.sent += 1;
            versions.sent
        });
        if key.starts_with("total/") {
            self.order.borrow_mut().push(key.to_owned());
        }
        (NewRecord::new(key.to_owned()).value(value(key, version)), version)
    }

    pub fn acknowledge(&self, key: &str, version: u64) {
        self.key(key, |versions| versions.acknowledged = versions.acknowledged.max(version));
        self.records.set(self.records.get() + 1);
        self.pace.answers.fetch_add(1, Relaxed);
    }

    /// The records that were acknowledged.
    pub fn records(&self) -> u64 {
        self.records.get()
    }

    pub fn is_over(&self) -> bool {
        self.pace.over.load(Relaxed)
    }

    /// Checks that a record is one that was sent, unchanged and in its place.
    pub fn check(&self, record: &Record) {
        let (key, version) = (record.key(), record.version().0);
        assert!(version <= self.key(key, |versions| versions.sent), "{record:?} was never sent");
        assert!(record.value() == Some(&value(key, version)), "{record:?} has another's value");
        if key.starts_with("total/") {
            assert_eq!(self.order.borrow()[record.seq().unwrap() as usize], key, "out of order");
        }
    }

    /// Waits until the followers and the consumers have had every record.
    pub async fn until_all_is_seen(&self) {
        let is_seen = |(key, versions): (&String, &Versions)| {
            let is_owed = CONSUMED.contains(&strandlog_model::topic_of(key));
            versions.followed == versions.acknowledged
                && (!is_owed || versions.consumed == versions.acknowledged)
        };
        while !self.keys.borrow().iter().all(is_seen) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        // After a failed check, the killer must not go on waiting for answers.
        self.pace.over.store(true, Relaxed);
    }
}
