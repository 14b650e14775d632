//! One shard on the simulated host, with the calls that a server would make.

use std::rc::Rc;
use std::time::Duration;

use strandlog_engine::catalog::{Catalog, Wish};
use strandlog_engine::host::Runtime;
use strandlog_engine::{
    Batch, Budget, Consumer, Group, Handout, Options, Parcel, Receipt, Sender, Shard, Tiering,
};
use strandlog_model::batch::{Item, Terms};
use strandlog_model::record::{Body, Stored};
use strandlog_model::report::Stats;
use strandlog_model::{
    Error, GroupChange, Pattern, Position, Result, Selection, ShardId, TenantId, Timestamp,
    TopicChange,
};

use crate::host::{Mailbox, MemoryDisk, Thread};

pub const TENANT: TenantId = TenantId::DEFAULT;
pub const SECOND: Duration = Duration::from_secs(1);

/// A record to append: its key and its value.
pub type Draft = (String, Vec<u8>);

#[derive(Clone, PartialEq, Eq)]
pub struct Record {
    pub offset: usize,
    pub key: String,
    pub version: u64,
    pub time: Timestamp,
    pub value: Vec<u8>,
}

impl std::fmt::Debug for Record {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}#{}", self.offset, self.key, self.version)
    }
}

pub fn encode(drafts: &[Draft]) -> Vec<u8> {
    let mut records = Vec::new();
    for (key, value) in drafts {
        let body = Body { key: key.as_bytes(), value: Some(value), ..Body::default() };
        Item::encode(Terms::default(), &body, &mut records);
    }
    records
}

pub fn decode(bytes: &[u8]) -> Vec<Record> {
    let own = |Stored { stamp, body, .. }| Record {
        offset: stamp.offset.0 as usize,
        key: String::from_utf8(body.key.to_vec()).unwrap(),
        version: stamp.version.0,
        time: stamp.time,
        value: body.value.unwrap_or_default().to_vec(),
    };
    Stored::each(bytes).map(Result::unwrap).map(own).collect()
}

/// Adds `drafts` to a model of a topic, as the shard is to store them at `time`.
pub fn extend(log: &mut Vec<Record>, drafts: Vec<Draft>, time: Timestamp) {
    for (key, value) in drafts {
        let version = log.iter().rfind(|record| record.key == key).map_or(0, |r| r.version) + 1;
        log.push(Record { offset: log.len(), key, version, time, value });
    }
}

/// One record for each of the words in `keys`, whose value is `value`.
pub fn drafts(keys: &str, value: &str) -> Vec<Draft> {
    keys.split_whitespace().map(|key| (format!("t/{key}"), value.into())).collect()
}

/// Names records by key and version, as in `a1 a2 b1`.
pub fn names(records: &[Record]) -> String {
    let name = |record: &Record| format!("{}{}", &record.key[2..], record.version);
    records.iter().map(name).collect::<Vec<_>>().join(" ")
}

pub fn pattern(text: &str) -> Pattern {
    text.parse().unwrap()
}

/// A shard with the topic `t`.
pub struct Rig {
    pub thread: Rc<Thread>,
    pub disk: Rc<MemoryDisk>,
    pub mailbox: Mailbox,
    pub options: Options,
    pub catalog: Catalog,
    /// Its object store, from the next start on.
    pub tiering: Option<Tiering>,
    shard: Option<Rc<Shard>>,
    /// The counters of the shard's former lives.
    former: Stats,
}

impl Rig {
    pub fn new(seed: u64, topic: TopicChange) -> Self {
        // So little that every cache evicts, and all upkeep runs within a few hundred appends.
        Self::with_memory(seed, topic, 256 << 10)
    }

    pub fn with_memory(seed: u64, topic: TopicChange, bytes: usize) -> Self {
        let thread = Thread::new(seed);
        let options = Options {
            id: ShardId(0),
            shards: 1,
            budget: Budget::of(bytes),
            segment_bytes: 1 << 20,
            replay_bytes: 192 << 10,
        };
        let (disk, (mailbox, catalog, tiering, shard, former)) =
            (MemoryDisk::new(thread.clone()), Default::default());
        let mut rig = Self { thread, disk, mailbox, options, catalog, tiering, shard, former };
        rig.start().unwrap();
        rig.wish("t", &Wish::CreateTopic { settings: topic });
        rig
    }

    pub fn shard(&self) -> &Rc<Shard> {
        self.shard.as_ref().expect("the shard is running")
    }

    pub fn open(&self) -> impl Future<Output = Result<Rc<Shard>>> + use<> {
        let (options, catalog, tiering) =
            (self.options, self.catalog.clone(), self.tiering.clone());
        let (disk, thread, mailbox) =
            (self.disk.clone(), self.thread.clone(), self.mailbox.clone());
        async move {
            match tiering {
                Some(it) => {
                    Shard::open_tiered(options, (disk, thread), it, Rc::new(mailbox), &catalog)
                        .await
                }
                None => Shard::open(options, disk, thread, Rc::new(mailbox), &catalog).await,
            }
        }
    }

    /// Runs `future` to its end. Only with a store may it wait for the clock.
    #[track_caller]
    pub fn finish<T>(&self, future: impl Future<Output = T>) -> T {
        match self.tiering {
            Some(_) => self.thread.finish_in_time(future),
            None => self.thread.finish(future),
        }
    }

    pub fn start(&mut self) -> Result<()> {
        self.shard = Some(self.finish(self.open())?);
        Ok(())
    }

    /// Ends the process. What it wrote stays in the device's cache.
    pub fn kill(&mut self) {
        self.shard.take().inspect(|shard| self.former.add(&shard.stats()));
        self.thread.kill();
        self.disk.faults.stalled.set(false);
    }

    pub fn stop(&mut self) {
        self.finish(self.shard().stop()).unwrap();
        self.kill();
        self.disk.lose_power();
    }

    pub fn restart(&mut self) {
        self.stop();
        self.start().unwrap();
    }

    /// Kills the shard or cuts its power, perhaps again while it recovers, and starts it.
    pub fn crash(&mut self) {
        loop {
            self.kill();
            if self.thread.below(4) > 0 {
                self.disk.lose_power();
            }
            if self.thread.below(4) > 0 {
                return self.start().unwrap();
            }
            let open = self.open();
            self.spawn(async { drop(open.await.unwrap()) });
            self.thread.run(self.thread.below(200));
        }
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.thread.spawn(strandlog_engine::host::Priority::Foreground, Box::pin(task));
    }

    /// Lets `span` go by, and the shard do what it then has to.
    pub fn wait(&self, span: Duration) {
        self.thread.settle();
        self.thread.advance(span);
        self.thread.settle();
    }

    pub fn now(&self) -> Timestamp {
        self.thread.now()
    }

    /// The counters, over all of the shard's lives.
    pub fn stats(&self) -> Stats {
        let mut stats = self.shard().stats();
        stats.add(&self.former);
        stats
    }

    pub fn count(&self, name: &str) -> u64 {
        self.stats().get(name).unwrap()
    }

    pub fn wish(&mut self, name: &str, wish: &Wish) {
        let changes = self.catalog.decide(TENANT, name, wish, 1, self.now()).unwrap();
        changes.iter().for_each(|change| self.catalog.apply(change));
        self.shard().apply(&changes);
    }

    /// Makes the group `g`.
    pub fn create_group(&mut self, keys: &str, settings: GroupChange) {
        self.wish("g", &Wish::CreateGroup { pattern: pattern(keys), settings });
    }

    pub fn group(&self) -> Rc<Group> {
        self.shard().group(TENANT, "g").unwrap()
    }

    /// Has the shard accept a batch, which is not yet durable.
    pub fn send(&self, sender: Option<Sender>, drafts: &[Draft]) -> Result<Receipt> {
        self.send_encoded(sender, &encode(drafts))
    }

    /// Has the shard accept a batch if it can without waiting, and says whether it did.
    pub fn try_send(&self, drafts: &[Draft]) -> bool {
        let topic = self.catalog.topics.get(TENANT, "t").unwrap().id;
        let batch = Batch { tenant: TENANT, topic, sender: None, records: &encode(drafts) };
        self.shard().try_append(&batch).transpose().unwrap().is_some()
    }

    pub fn send_encoded(&self, sender: Option<Sender>, records: &[u8]) -> Result<Receipt> {
        let topic = self.catalog.topics.get(TENANT, "t")?.id;
        let batch = Batch { tenant: TENANT, topic, sender, records };
        let shard = self.shard();
        shard.try_append(&batch).unwrap_or_else(|| self.finish(shard.append(&batch)))
    }

    /// Appends a batch and waits for its answer.
    pub fn append(&self, sender: Option<Sender>, drafts: &[Draft]) -> Result<Receipt> {
        let receipt = self.send(sender, drafts)?;
        self.finish(self.shard().durable(receipt.ticket)).map(|()| receipt)
    }

    /// Appends `drafts`, and adds them to the model `log`.
    pub fn store(&self, log: &mut Vec<Record>, drafts: Vec<Draft>) {
        self.append(None, &drafts).unwrap();
        extend(log, drafts, self.now());
    }

    /// Has a consumer take what the group will give it now.
    pub fn pull(&self, consumer: &Consumer, deliveries: u32) -> (Vec<Handout>, String) {
        consumer.grant(deliveries, u32::MAX);
        self.thread.settle();
        let mut parcel = Parcel::default();
        consumer.take(&mut parcel).unwrap();
        (parcel.handouts, names(&decode(&parcel.records)))
    }

    /// Reads to the end, and gives the position there too. It fails at a gap.
    pub fn read(
        &self,
        what: &Selection,
        resume: Option<Position>,
    ) -> Result<(Vec<Record>, Position)> {
        self.finish(async {
            let mut read = self.shard().read(TENANT, what.clone(), resume).await?;
            let mut records = Vec::new();
            loop {
                read.ready().await;
                let Some(page) = read.next(1 << self.thread.below(20)).await? else { continue };
                if let Some(gap) = page.gap {
                    return Err(Error::damaged(gap.to_string()));
                }
                records.extend(decode(&page.records));
                if page.end {
                    return Ok((records, page.position));
                }
            }
        })
    }

    /// All that the topic holds.
    pub fn records(&self) -> Vec<Record> {
        self.read(&Selection::new(pattern("t/**")), None).unwrap().0
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        // The tasks and the thread hold each other. After a failure they may be in no state to drop.
        if !std::thread::panicking() {
            self.thread.kill();
        }
    }
}
