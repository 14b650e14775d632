//! Producers, conditional writers, consumers and a follower that run beside a test.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use fastrand::Rng;
use strandlog_client::{Client, GroupChange, Order, ShardId, TopicChange};
use strandlog_model::KeyHash;
use tokio::task::JoinHandle;

use super::clients::{Recorder, Writer, consume, entry_of, follow};
use super::{Append, History, Moment, Outcome, WATCHED, is_watched};
use crate::fleet::{Fleet, block_on, runtime};
use crate::harness::PATIENCE;

const GROUP: &str = "all";
/// How long the impatient clients wait for a shard. Any failover takes longer.
const IMPATIENCE: Duration = Duration::from_millis(700);

/// A recorded load on every shard. Each client was given the address of one node.
pub struct Load {
    recorder: Arc<Recorder>,
    shards: u16,
    writers: Vec<JoinHandle<()>>,
    receivers: Vec<JoinHandle<()>>,
}

impl Load {
    /// Starts it on a settled fleet.
    pub fn start(fleet: &Fleet, seed: u64) -> Self {
        let (recorder, admin) = (Recorder::new(), fleet.client());
        let (shards, pattern) = (admin.shards(), format!("{WATCHED}/**"));
        let settings =
            GroupChange::new().ack_wait(10 * PATIENCE).backoff(Duration::from_millis(20));
        block_on(admin.create_group(GROUP, &pattern, settings)).unwrap();
        block_on(admin.create_topic("total", TopicChange::new().order(Order::Total))).unwrap();

        let (mut random, mut nodes) = (Rng::with_seed(seed), fleet.sound().into_iter().cycle());
        let mut connect = |is_patient| {
            let builder = fleet.builder().retry_for(if is_patient { PATIENCE } else { IMPATIENCE });
            block_on(builder.connect(fleet.nodes[nodes.next().unwrap()].address())).unwrap()
        };
        let mut receivers = Vec::new();
        let reader = block_on(connect(true).read(&pattern).follow().into_future()).unwrap();
        receivers.push(runtime().spawn(follow(Arc::clone(&recorder), reader)));
        for _ in 0..2 {
            let consumer = block_on(connect(true).consumer(GROUP).into_future()).unwrap();
            receivers.push(runtime().spawn(consume(Arc::clone(&recorder), consumer)));
        }

        let mut writer = |client, is_patient| Writer {
            recorder: Arc::clone(&recorder),
            client,
            is_patient,
            random: random.fork(),
        };
        let mut writers = Vec::new();
        for is_patient in [true, true, false] {
            let client: Client = connect(is_patient);
            let mut keys = keys_on_each_shard("plain", shards, 3);
            keys.extend(["total/a".into(), "total/b".into()]);
            writers.push(runtime().spawn(writer(connect(is_patient), is_patient).produce(keys)));
            for key in keys_on_each_shard("raced", shards, 1) {
                writers.push(runtime().spawn(writer(client.clone(), is_patient).race(key)));
            }
        }
        writers.push(runtime().spawn(writer(connect(true), true).open_topics()));
        Self { recorder, shards, writers, receivers }
    }

    /// The time since it began.
    pub fn now(&self) -> Duration {
        self.recorder.now()
    }

    /// Waits until, on every shard, records sent from now on have been stored, have won and lost a
    /// race, were followed and had their acks confirmed, and until a new topic has one.
    #[track_caller]
    pub fn wait_for_progress(&self) {
        let first = self.recorder.next_value.load(SeqCst);
        let (appends, handouts, followed) = {
            let history = self.recorder.history();
            (history.appends.len(), history.handouts.len(), history.followed.len())
        };
        self.wait_until_none_is("without progress", |history| {
            let steps = ["stored", "won", "lost a race", "followed", "confirmed"];
            let on_each = |step| (0..self.shards).map(move |shard| (step, Some(ShardId(shard))));
            let mut missing: BTreeSet<_> = steps.into_iter().flat_map(on_each).collect();
            missing.insert(("new topic", None));
            let mut note = |step, key: &str, value| {
                if value >= first {
                    missing.remove(&(step, is_watched(key).then(|| shard_of(key, self.shards))));
                }
            };
            for Append { key, value, expected, outcome, .. } in &history.appends[appends..] {
                match (outcome, expected) {
                    (Outcome::Stored(_), _) if key.starts_with("new-") => {
                        note("new topic", key, *value)
                    }
                    (Outcome::Stored(_), None) => note("stored", key, *value),
                    (Outcome::Stored(_), Some(_)) => note("won", key, *value),
                    (Outcome::Conflict(_), _) => note("lost a race", key, *value),
                    (Outcome::Refused(_) | Outcome::Unknown(_), _) => {}
                }
            }
            history.followed[followed..].iter().for_each(|it| note("followed", &it.key, it.value));
            let confirmed = history.handouts[handouts..].iter().filter(|it| it.confirmed.is_some());
            confirmed
                .flat_map(|it| &it.records)
                .for_each(|it| note("confirmed", &it.key, it.value));
            missing.into_iter().collect()
        });
    }

    /// The errors of the patient clients' appends that ended after `since`, and how often each came.
    pub fn failures_since(&self, since: Moment) -> BTreeMap<String, usize> {
        let mut failures = BTreeMap::new();
        let history = self.recorder.history();
        for append in history.appends.iter().filter(|it| it.is_patient && it.ended >= since) {
            if let Outcome::Refused(error) | Outcome::Unknown(error) = &append.outcome {
                *failures.entry(error.clone()).or_default() += 1;
            }
        }
        failures
    }

    /// Ends the writers, lets the receivers catch up, reads all that is stored, and checks the history.
    #[track_caller]
    pub fn finish(mut self, fleet: &Fleet) {
        self.recorder.is_writing.store(false, SeqCst);
        self.writers.drain(..).for_each(|writer| block_on(writer).unwrap());
        let admin = fleet.client();
        let is_owed = || {
            let status = block_on(admin.group_status(GROUP)).unwrap();
            assert_eq!((status.dropped, status.gaps), (0, 0));
            status.unacked + status.unread > 0
        };
        let start = Instant::now();
        while is_owed() && start.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(50));
        }
        let mut stored = Vec::new();
        for topic in block_on(admin.topics()).unwrap() {
            let read = async { admin.read(format!("{}/**", topic.name)).await?.collect().await };
            stored.extend(block_on(read).unwrap().iter().map(entry_of));
        }
        // If the follower never gets there, the checker says what it lacks.
        let watched = stored.iter().filter(|entry| is_watched(&entry.key)).count();
        while self.recorder.history().followed.len() < watched && start.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(50));
        }
        self.recorder.is_receiving.store(false, SeqCst);
        self.receivers.drain(..).for_each(|receiver| block_on(receiver).unwrap());

        let history = History { stored, ..std::mem::take(&mut self.recorder.history()) };
        println!("{}", summary(&history));
        if let Err(finding) = history.check() {
            panic!("{finding}");
        }
        assert!(!is_owed(), "the group is still owed records");
    }

    #[track_caller]
    fn wait_until_none_is<T: std::fmt::Debug>(
        &self,
        what: &str,
        find: impl Fn(&History) -> Vec<T>,
    ) {
        let start = Instant::now();
        loop {
            let mut clients = self.writers.iter().chain(&self.receivers);
            assert!(!clients.any(JoinHandle::is_finished), "a client has given up");
            let found = find(&self.recorder.history());
            if found.is_empty() {
                return;
            }
            assert!(start.elapsed() < PATIENCE, "{what}: {found:?}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.writers.iter().chain(&self.receivers).for_each(JoinHandle::abort);
    }
}

fn shard_of(key: &str, shards: u16) -> ShardId {
    KeyHash::of(key.as_bytes()).shard(shards)
}

fn keys_on_each_shard(name: &str, shards: u16, each: usize) -> Vec<String> {
    let on = |shard| {
        let keys = (0..).map(|number| format!("{WATCHED}/{name}/{number}"));
        keys.filter(move |key| shard_of(key, shards) == ShardId(shard)).take(each)
    };
    (0..shards).flat_map(on).collect()
}

fn summary(history: &History) -> String {
    let stored: HashSet<_> = history.stored.iter().map(|entry| entry.value).collect();
    let mut counts = BTreeMap::<_, usize>::new();
    for append in &history.appends {
        let name = match append.outcome {
            Outcome::Stored(_) => "acknowledged",
            Outcome::Conflict(_) => "conflicts",
            Outcome::Refused(_) => "refused",
            Outcome::Unknown(_) if stored.contains(&append.value) => "unknown and stored",
            Outcome::Unknown(_) => "unknown and not stored",
        };
        *counts.entry(name).or_default() += 1;
    }
    for handout in &history.handouts {
        let name = if handout.confirmed.is_some() { "acks confirmed" } else { "acks unconfirmed" };
        *counts.entry(name).or_default() += handout.records.len();
    }
    format!("{counts:?}")
}
