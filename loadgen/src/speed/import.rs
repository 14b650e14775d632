//! `import`: `strandlog import` of one file 20 times over, against parsing and encoding it alone.
//!
//! The two take turns on the load's core. The baseline reads each copy once, though an
//! import also checks a file before it appends any of it.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::time::{Duration, Instant};

use strandlog_client::Client;
use strandlog_model::batch::{Item, Terms};
use strandlog_model::record::Body;
use strandlog_model::{Error, Result};

use super::{Run, Spent};
use crate::ledger::broken;
use crate::machine::children_cpu_time;
use crate::orders;
use crate::report::{Bound, Latencies, Speed, Verdict};
use crate::server::Server;

const TURNS: u64 = 4;
/// The copies that one command imports, so that its start and end weigh little.
const COPIES_A_TURN: u64 = 5;
const COPIES: u64 = TURNS * COPIES_A_TURN;
/// The baseline starts over at the size at which the client ends a batch.
const BATCH_BYTES: usize = 256 << 10;
const LOOK_EVERY: Duration = Duration::from_millis(500);

pub async fn run(run: &Run<'_>, server: &mut Server) -> Result<Speed> {
    let file = &orders::file(run.options, server.scratch(), run.records.div_ceil(COPIES))?;
    let below_topic = run.options.key.as_deref().unwrap_or(orders::KEY);
    let job = Job { run, file, key: format!("{}/{below_topic}", run.options.topic) };
    let (mut expected, client) = (Expected::of(&job)?, server.connect().await?);
    let records = COPIES * expected.rows;

    // A record counts once as it is parsed alone, and once as it is stored.
    run.progress.begin("parsing and importing, in turns", 2 * records);
    let (mut spent, mut parsing) = (Spent::default(), Duration::ZERO);
    let mut commands = Latencies::default();
    for _ in 0..TURNS {
        for _ in 0..COPIES_A_TURN {
            parsing += job.parse_and_encode()?;
            run.progress.advance(expected.rows);
            tokio::task::yield_now().await;
        }
        let cpu_before = children_cpu_time()?;
        let (turn, ()) = Spent::on(&client, job.import(server, &client)).await?;
        spent.add(Spent { load_cpu: children_cpu_time()? - cpu_before, ..turn });
        commands.record(turn.elapsed);
    }
    run.progress.begin("reading back", records);
    expected.check(run, &client).await?;

    let speed = run.report(records, spent, &commands);
    let speeds = (speed.records_per_second, records as f64 / parsing.as_secs_f64());
    let figure = "its speed over that of parsing and encoding alone";
    let size = expected.value_bytes as f64 / expected.rows as f64;
    Ok(Speed {
        size: size.round() as usize,
        keys: expected.keys.len() as u32,
        value_bytes_per_second: speed.records_per_second * size,
        also: vec![Verdict::ratio(figure, speeds, "records/s", Bound::AtLeast(0.7))],
        ..speed
    })
}

struct Job<'a> {
    run: &'a Run<'a>,
    file: &'a Path,
    /// The template of the keys.
    key: String,
}

impl Job<'_> {
    fn parse(&self, mut each: impl FnMut(&Body<'_>)) -> Result<()> {
        (self.run.options.inside.parse)(self.file, &self.key, &mut each)
    }

    fn parse_and_encode(&self) -> Result<Duration> {
        let (start, mut batch) = (Instant::now(), Vec::new());
        self.parse(|body| {
            if batch.len() >= BATCH_BYTES {
                std::hint::black_box(&mut batch).clear();
            }
            Item::encode(Terms::default(), body, &mut batch);
        })?;
        Ok(start.elapsed())
    }

    /// Runs one turn's command, which inherits the load's core.
    async fn import(&self, server: &Server, client: &Client) -> Result<()> {
        let files = [self.file; COPIES_A_TURN as usize];
        tokio::select! {
            outcome = server.import(&self.key, &files) => outcome,
            failure = self.follow(client) => failure,
        }
    }

    /// Shows the records that the server has stored. It ends only with an error.
    async fn follow(&self, client: &Client) -> Result<()> {
        let stored = async || Ok::<_, Error>(client.stats().await?.get("records").unwrap_or(0));
        let mut last = stored().await?;
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let now = stored().await?;
            self.run.progress.advance(now - std::mem::replace(&mut last, now));
        }
    }
}

/// What one copy of the file holds.
#[derive(Default)]
struct Expected {
    keys: HashMap<Box<[u8]>, History>,
    rows: u64,
    value_bytes: u64,
}

#[derive(Default)]
struct History {
    /// A digest of each value of the key, in order.
    digests: Vec<u64>,
    received: u64,
}

impl Expected {
    fn of(job: &Job<'_>) -> Result<Self> {
        let mut expected = Self::default();
        job.parse(|body| {
            expected.keys.entry(body.key.into()).or_default().digests.push(digest(body.value));
            expected.rows += 1;
            expected.value_bytes += body.value.map_or(0, <[u8]>::len) as u64;
        })?;
        if expected.rows == 0 {
            return Err(Error::bad_input(format!("{} has no rows", job.file.display())));
        }
        Ok(expected)
    }

    /// Checks that each key holds its rows of every copy, in order, and nothing else.
    async fn check(&mut self, run: &Run<'_>, client: &Client) -> Result<()> {
        let mut reader = client.read(format!("{}/**", run.options.topic)).await?;
        while let Some(record) = reader.next().await? {
            let is_due = self.keys.get_mut(record.key_bytes()).is_some_and(|history| {
                let due = history.digests[history.received as usize % history.digests.len()];
                history.received += 1;
                (record.version().0, digest(record.value())) == (history.received, due)
            });
            if !is_due {
                let (key, version) = (record.key(), record.version());
                return Err(broken(format!("{key} version {version} is not the row that was due")));
            }
            run.progress.advance(1);
        }
        self.keys.iter().try_for_each(|(key, History { digests, received })| {
            let (key, sent) = (key.escape_ascii(), COPIES * digests.len() as u64);
            if *received == sent {
                return Ok(());
            }
            Err(broken(format!("{key} has {received} records, where {sent} were imported")))
        })
    }
}

fn digest(value: Option<&[u8]>) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
