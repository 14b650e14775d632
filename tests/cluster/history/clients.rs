//! The clients of a run. Each writes down what it asks and what it is told, and judges nothing.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use fastrand::Rng;
use strandlog_client::{Appended, Client, Consumer, ErrorKind, NewRecord, Reader, Record, Result};
use tokio::time::{sleep, timeout};

use super::{Append, Entry, Handout, History, Moment, Outcome};

/// The records between two flushes of a producer. They go in bursts, so several batches are out.
const PIPELINE: usize = 64;
const BURST: usize = 4;
/// What a writer leaves between two steps, so that the nodes keep up on a small machine.
const PAUSE: Duration = Duration::from_millis(25);
/// How long a consumer acknowledges before it asks whether that has counted.
const ACKING: Duration = Duration::from_millis(400);
/// How often a receiver with nothing to take looks up.
const GLANCE: Duration = Duration::from_millis(50);

/// What the clients of a run share.
pub struct Recorder {
    history: Mutex<History>,
    start: Instant,
    pub next_value: AtomicU64,
    pub is_writing: AtomicBool,
    pub is_receiving: AtomicBool,
}

impl Recorder {
    pub fn new() -> Arc<Self> {
        let (history, next_value) = Default::default();
        let (is_writing, is_receiving) = (true.into(), true.into());
        Arc::new(Self { history, start: Instant::now(), next_value, is_writing, is_receiving })
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap()
    }

    pub fn now(&self) -> Moment {
        self.start.elapsed()
    }
}

/// A client that appends.
pub struct Writer {
    pub recorder: Arc<Recorder>,
    pub client: Client,
    pub is_patient: bool,
    pub random: Rng,
}

impl Writer {
    /// Pushes records to `keys` without waiting for their answers.
    pub async fn produce(mut self, keys: Vec<String>) {
        let mut producer = self.client.producer();
        while self.recorder.is_writing.load(SeqCst) {
            let (mut pushed, mut pipeline) = (Vec::new(), None);
            for count in 1..=PIPELINE {
                let key = &keys[self.random.usize(..keys.len())];
                let (mut append, record) = self.begin(key, None);
                append.pipeline = *pipeline.get_or_insert(append.value);
                match producer.push(record).await {
                    Ok(ticket) => pushed.push((append, ticket)),
                    Err(error) => {
                        self.end(append, Err(error));
                        break;
                    }
                }
                if count % BURST == 0 {
                    sleep(PAUSE).await;
                }
            }
            for (append, ticket) in pushed {
                self.end(append, ticket.await);
            }
            // The tickets have told of each failure.
            if producer.flush().await.is_err() {
                sleep(PAUSE).await;
            }
        }
    }

    /// Appends to `key` at the version that it last heard of, as its rivals do.
    pub async fn race(self, key: String) {
        let mut known = 0;
        while self.recorder.is_writing.load(SeqCst) {
            let (append, record) = self.begin(&key, Some(known));
            match self.end(append, self.client.send(record).await) {
                Outcome::Stored(version) | Outcome::Conflict(version) => known = version,
                Outcome::Refused(_) | Outcome::Unknown(_) => {}
            }
            sleep(4 * PAUSE).await;
        }
    }

    /// Appends to one new topic after another, so that the catalog changes during faults too.
    pub async fn open_topics(self) {
        for number in (0..).take_while(|_| self.recorder.is_writing.load(SeqCst)) {
            let (append, record) = self.begin(&format!("new-{number}/key"), None);
            self.end(append, self.client.send(record).await);
            sleep(20 * PAUSE).await;
        }
    }

    fn begin(&self, key: &str, expected: Option<u64>) -> (Append, NewRecord<'static>) {
        let (value, began) = (self.recorder.next_value.fetch_add(1, SeqCst), self.recorder.now());
        let record = NewRecord::new(key.to_owned()).value(bytes_of(value));
        let append = Append {
            key: key.to_owned(),
            value,
            pipeline: value,
            expected,
            is_patient: self.is_patient,
            began,
            ended: began,
            outcome: Outcome::Unknown(String::new()),
        };
        (append, expected.into_iter().fold(record, NewRecord::expect_version))
    }

    fn end(&self, append: Append, result: Result<Appended>) -> Outcome {
        let outcome = match result {
            Ok(appended) => Outcome::Stored(appended.version.0),
            Err(error) => match (error.kind(), error.current_version()) {
                (ErrorKind::Conflict, Some(current)) => Outcome::Conflict(current.0),
                (ErrorKind::OutcomeUnknown, _) => Outcome::Unknown(error.to_string()),
                (kind, _) => Outcome::Refused(format!("{kind:?}: {error}")),
            },
        };
        let append = Append { ended: self.recorder.now(), outcome: outcome.clone(), ..append };
        self.recorder.history().appends.push(append);
        outcome
    }
}

/// Acknowledges all that comes, and notes which acks were confirmed.
pub async fn consume(recorder: Arc<Recorder>, mut consumer: Consumer) {
    while recorder.is_receiving.load(SeqCst) {
        let (start, mut handouts) = (recorder.now(), Vec::new());
        while recorder.now() < start + ACKING {
            let asked = recorder.now();
            let Ok(pulled) = timeout(GLANCE, consumer.next()).await else { continue };
            let (delivery, taken) = (pulled.expect("a consumer carries on"), recorder.now());
            let records = delivery.records().iter().map(entry_of).collect();
            handouts.push(Handout { records, asked, taken, confirmed: None });
            delivery.ack();
        }
        if consumer.flush().await.is_ok_and(|flushed| flushed.is_clean()) {
            handouts.iter_mut().for_each(|handout| handout.confirmed = Some(recorder.now()));
        }
        recorder.history().handouts.extend(handouts);
    }
}

/// Notes all that comes.
pub async fn follow(recorder: Arc<Recorder>, mut reader: Reader) {
    while recorder.is_receiving.load(SeqCst) {
        if let Ok(next) = timeout(GLANCE, reader.next()).await {
            let record = next.expect("a follower carries on by itself").expect("it never ends");
            let entry = entry_of(&record);
            recorder.history().followed.push(entry);
        }
    }
}

/// The number, and up to 2 KiB that follow from it and do not compress.
fn bytes_of(value: u64) -> Vec<u8> {
    let mut random = Rng::with_seed(value);
    let mut bytes = vec![0; random.usize(8..2048)];
    random.fill(&mut bytes);
    bytes[..8].copy_from_slice(&value.to_le_bytes());
    bytes
}

pub fn entry_of(record: &Record) -> Entry {
    let (key, version) = (record.key().to_owned(), record.version().0);
    let bytes = record.value().unwrap_or_default();
    let value = bytes.first_chunk().map_or(0, |&number| u64::from_le_bytes(number));
    assert!(bytes == bytes_of(value), "{key} has a changed value at version {version}");
    Entry { key, version, value }
}
