//! A small shard with every kind of file and entry, written by the engine.

use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use strandlog_engine::catalog::{Catalog, Wish};
use strandlog_engine::host::PAGE;
use strandlog_engine::verify::{self, Report};
use strandlog_engine::{Batch, Budget, Options, Parcel, Receipt, Sender, Shard};
use strandlog_model::batch::{Item, Terms};
use strandlog_model::record::{Body, put_header};
use strandlog_model::{
    GroupChange, OnExhausted, Order, ProducerId, Result, ShardId, Start, TenantId, Timestamp,
    TopicChange,
};

use crate::host::{Contents, Host};
use crate::{input, seal, tour};

/// The tenant of everything.
pub const TENANT: TenantId = TenantId::DEFAULT;
/// Its topics. The second has total order.
pub const TOPICS: [&str; 2] = ["t", "u"];
/// Its groups. The second is exclusive.
pub const GROUPS: [&str; 2] = ["g", "h"];
/// The number of its producer's last batch.
pub const LAST_BATCH: u64 = 26;
/// In an input's first byte, above the number of its file.
pub const REPAIR: u8 = 0x40;

/// The sample, which is the same in every run.
pub static SAMPLE: LazyLock<Sample> = LazyLock::new(Sample::write);

/// A shard's directory after a kill, and its catalog.
pub struct Sample {
    /// Its topics and groups.
    pub catalog: Catalog,
    /// Its files.
    pub files: Contents,
}

/// A shard that runs. Dropping it kills it.
pub struct Running {
    /// Its directory and thread.
    pub host: Rc<Host>,
    /// The shard.
    pub shard: Rc<Shard>,
}

fn options(replay_bytes: u64) -> Options {
    let (id, budget) = (ShardId(0), Budget::of(4 << 20));
    Options { id, shards: 1, budget, segment_bytes: 128 << 10, replay_bytes }
}

/// Repairs the shard in `host`, which is not running. Gives what was wrong with it.
pub fn repair(host: &Rc<Host>, catalog: &Catalog) -> Result<Report> {
    let repair = verify::repair(options(u64::MAX), host.clone(), host.clone(), catalog);
    host.run(repair).expect("a repair never hangs")
}

impl Running {
    /// Opens a shard, which checkpoints after `replay_bytes` of log.
    pub fn open(host: Rc<Host>, catalog: &Catalog, replay_bytes: u64) -> Result<Self> {
        let options = options(replay_bytes);
        let open = Shard::open(options, host.clone(), host.clone(), host.clone(), catalog);
        let shard = host.run(open).expect("a start never hangs").inspect_err(|_| host.kill())?;
        Ok(Self { host, shard })
    }

    /// Runs a call, which may wait for a task that backs off, but not for ever.
    pub fn call<T>(&self, call: impl Future<Output = T>) -> T {
        let mut call = std::pin::pin!(call);
        for _ in 0..5 {
            match self.host.run(call.as_mut()) {
                Some(answer) => return answer,
                None => self.host.wait(Duration::from_secs(1)),
            }
        }
        panic!("a call hangs");
    }

    /// Appends encoded `records` as the producer's batch `number`.
    pub fn append(&self, topic: &str, number: u64, records: &[u8]) -> Result<Receipt> {
        let topic = self.shard.catalog().topics.get(TENANT, topic)?.id;
        let seen = number.saturating_sub(3);
        let sender = Some(Sender { producer: ProducerId(7), number, seen, ..Sender::default() });
        let receipt =
            self.call(self.shard.append(&Batch { tenant: TENANT, topic, sender, records }))?;
        self.call(self.shard.durable(receipt.ticket)).map(|()| receipt)
    }

    /// Takes what `group` delivers, and answers in turn with an ack, a nack and nothing.
    pub fn consume(&self, group: &str) -> Result<()> {
        let consumer = self.shard.group(TENANT, group)?.join(None)?;
        self.call(consumer.admitted())?;
        for round in 0..2 {
            consumer.grant(8, 1 << 20);
            self.host.wait(Duration::ZERO);
            let (mut parcel, stale) = (Parcel::default(), &mut Vec::new());
            consumer.take(&mut parcel)?;
            for (turn, handout) in (round..).zip(parcel.handouts) {
                match turn % 3 {
                    0 => {
                        consumer.ack([(handout.id, handout.records.div_ceil(2))].into_iter(), stale)
                    }
                    1 => consumer.nack(handout.id, None, "no", stale),
                    _ => {}
                }
            }
        }
        let ticket = self.call(consumer.commit())?;
        self.call(self.shard.durable(ticket))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.host.kill();
    }
}

/// A batch for `topic` with every part that a record can have. `number` varies its keys and id.
pub fn batch(topic: &str, number: u64) -> Vec<u8> {
    let (mut headers, mut records) = (Vec::new(), Vec::new());
    put_header(&mut headers, "a", Some(b"b"));
    put_header(&mut headers, "a", None);
    let (key, id) = (format!("{topic}/k/{}", number % 4), number.to_string());
    let plain = Body { key: key.as_bytes(), ..Body::default() };
    let (event_time, id) = (Some(Timestamp(-1)), Some(id.as_bytes()));
    let full = Body { event_time, id, headers: &headers, value: Some(b"value"), ..plain };
    Item::encode(Terms::default(), &full, &mut records);
    Item::encode(Terms { joined: true, expect: None }, &plain, &mut records);
    Item::encode(Terms { joined: false, expect: Some(0.into()) }, &plain, &mut records);
    records
}

fn catalog() -> Catalog {
    let group =
        |pattern: &str, settings| Wish::CreateGroup { pattern: pattern.parse().unwrap(), settings };
    let exhausted =
        GroupChange::new().max_attempts(3).on_exhausted(OnExhausted::DeadLetter("d".into()));
    let mut catalog = Catalog::default();
    for (name, wish) in [
        ("t", Wish::CreateTopic { settings: TopicChange::new() }),
        ("u", Wish::CreateTopic { settings: TopicChange::new().order(Order::Total) }),
        ("g", group("t/k/*", exhausted)),
        ("h", group("u/**", GroupChange::new().exclusive(true).from(Start::At(Timestamp(1))))),
    ] {
        let changes = catalog.decide(TENANT, name, &wish, 1, Timestamp(0)).unwrap();
        changes.iter().for_each(|change| catalog.apply(change));
    }
    catalog
}

impl Sample {
    fn write() -> Self {
        let (catalog, host, mut numbers) = (catalog(), Host::new(Contents::new(), 0), 1..);
        // Each start begins a segment. The third checkpoints, and packs what is mostly padding.
        for (life, lone, replay_bytes) in
            [(1, 10, u64::MAX), (2, 0, u64::MAX), (3, 0, 16 << 10), (4, 0, u64::MAX)]
        {
            if life == 3 {
                // So that there is a gap, and a repair's notes.
                host.flip("0000000001.log", 2 * PAGE + 40);
                assert!(!repair(&host, &catalog).unwrap().losses.is_empty());
            }
            let running = Running::open(host.clone(), &catalog, replay_bytes).unwrap();
            for number in numbers.by_ref().take(lone) {
                let mut record = Vec::new();
                Item::encode(Terms::default(), &Body { key: b"t", ..Body::default() }, &mut record);
                running.append("t", number, &record).unwrap();
            }
            for (topic, number) in ["t", "u", "t", "t"].into_iter().zip(numbers.by_ref()) {
                running.append(topic, number, &batch(topic, number)).unwrap();
            }
            GROUPS.into_iter().for_each(|group| running.consume(group).unwrap());
            host.wait(Duration::from_millis(200));
        }
        let mut files = host.contents();
        files.retain(|name, _| name == "checkpoint" || name.matches('.').count() == 1);
        for ending in ["checkpoint", ".table", ".map", ".packed", ".log"] {
            assert!(files.keys().any(|name| name.ends_with(ending)), "no {ending} in the sample");
        }
        Self { catalog, files }
    }

    /// The names of the files that end in one of `endings`.
    pub fn names(&self, endings: &[&str]) -> Vec<&str> {
        let names = self.files.keys().map(String::as_str);
        names.filter(|name| endings.iter().any(|ending| name.ends_with(ending))).collect()
    }

    /// A copy with `file` in the place of the one called `name`.
    pub fn with(&self, name: &str, file: Vec<u8>) -> Rc<Host> {
        let mut files = self.files.clone();
        files.insert(name.to_owned(), Arc::new(file));
        Host::new(files, 1000)
    }

    /// A copy with other contents in the file `name`, under valid checksums.
    pub fn with_sealed(&self, name: &str, pieces: &[u8]) -> Rc<Host> {
        self.with(name, seal::seal(&self.files[name], &input::split(pieces)))
    }

    /// Starts a shard on a copy.
    pub fn open(&self, host: Rc<Host>) -> Result<Running> {
        Running::open(host, &self.catalog, 32 << 10)
    }

    /// Tours a copy that holds an input, after a repair if `case` has the bit [`REPAIR`].
    pub fn try_sealed(&self, case: u8, name: &str, pieces: &[u8]) {
        let host = self.with_sealed(name, pieces);
        if case & REPAIR != 0 {
            repair(&host, &self.catalog).ok();
        }
        self.open(host).iter().for_each(|running| _ = tour::all(running));
    }

    /// The input that stands for the file `name` as it is. Fails if [`seal`] has fallen
    /// behind the format, since the fuzzer would then be left in front of the checksums.
    pub fn seed(&self, case: usize, name: &str) -> Vec<u8> {
        let seed = input::join(case as u8, &seal::unseal(&self.files[name]));
        let original = self.open(self.with(name, self.files[name].to_vec())).unwrap();
        let resealed = self.open(self.with_sealed(name, &seed[1..])).unwrap();
        assert_eq!(tour::records(&resealed, "t/**"), tour::records(&original, "t/**"), "{name}");
        assert_eq!(tour::all(&resealed), Vec::new(), "{name}");
        seed
    }
}
