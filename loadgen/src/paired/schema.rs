//! `append-schema`: order events under a JSON Schema, against the schema's validator alone.
//!
//! The file is imported once and read back, so the values are those that `import` types. They are
//! then appended over and over from memory, in turns with the validator on the load's core.

use std::collections::{HashMap, VecDeque};
use std::hint::black_box;
use std::ops::Range;

use strandlog_client::{ErrorKind, NewRecord, SchemaFormat, SchemaSource, Ticket, TopicChange};
use strandlog_model::record::Body;
use strandlog_model::{Error, Result, Version};

use super::Run;
use crate::ledger::broken;
use crate::orders;
use crate::report::{Bound, Side, Verdict};
use crate::spent::Spent;

const TURNS: u64 = 5;
/// How often generated rows are appended.
const COPIES: u64 = 20;
/// The records that are pushed between two looks for answers.
const STRIDE: usize = 64;

pub async fn run(run: &mut Run<'_>) -> Result<()> {
    let (name, topic) = ("order", &run.options.topic);
    let source = SchemaSource::new(SchemaFormat::Json, orders::SCHEMA);
    let mut validator = (run.options.inside.validator)(&source)?;
    run.client.add_schema(name, source).await?;
    run.client.create_topic(topic, TopicChange::new().schema(Some(name.into()))).await?;
    let rows = Rows::import(run).await?;

    run.progress.begin("validating and appending, in turns", 2 * run.records);
    let (mut appending, mut alone) = (Spent::default(), Spent::default());
    for turn in 0..TURNS {
        let places = run.records * turn / TURNS..run.records * (turn + 1) / TURNS;
        let suspended = run.server.suspend()?;
        let validate = async {
            rows.at(places.clone()).try_for_each(|(key, value, _)| {
                let body = Body { key: key.as_bytes(), value: Some(value), ..Body::default() };
                validator.check(black_box(&body)).map(drop)
            })
        };
        alone.add(Spent::alone(validate).await?.0);
        drop(suspended);
        run.progress.advance(places.end - places.start);
        appending.add(Spent::on(&run.client, append(run, &rows, places)).await?.0);
    }
    let sides = [("appends under the schema", appending), ("the validator alone", alone)];
    let sides = sides.map(|(name, spent)| Side::new(name, run.records, spent));
    let (figure, speeds) = ("speed over the validator's", (sides[0].speed(), sides[1].speed()));
    run.verdicts.push(Verdict::ratio(figure, speeds, "records/s", Bound::AtLeast(0.7)));
    run.sides.extend(sides);
    run.size = rows.values.len() / rows.rows.len();

    // A server that checked nothing would be the fastest.
    let misfit = run.client.append(format!("{topic}/misfit"), "{}").await;
    if !misfit.is_err_and(|error| error.kind() == ErrorKind::BadInput) {
        return Err(broken("the server took a value that does not fit the schema".into()));
    }
    run.held.push("a value that does not fit was refused".into());
    Ok(())
}

/// Appends the rows at `places` as fast as the server takes them, and checks their versions.
async fn append(run: &Run<'_>, rows: &Rows, places: Range<u64>) -> Result<()> {
    let check = |key: &str, due: Version, came: Version| {
        run.progress.advance(1);
        let wrong = || broken(format!("{key} came back as version {came}, where {due} was due"));
        (came == due).then_some(()).ok_or_else(wrong)
    };
    let (mut producer, mut unanswered) = (run.client.producer(), VecDeque::<(Ticket, _, _)>::new());
    for (count, (key, value, due)) in rows.at(places).enumerate() {
        unanswered.push_back((producer.push(NewRecord::new(key).value(value)).await?, key, due));
        while count % STRIDE == 0
            && let Some((ticket, key, due)) = unanswered.front()
            && let Some(result) = ticket.try_result()
        {
            check(key, *due, result?.version)?;
            unanswered.pop_front();
        }
    }
    for (ticket, key, due) in unanswered {
        check(key, due, ticket.await?.version)?;
    }
    Ok(())
}

/// One copy of the file, as it was stored.
#[derive(Default)]
struct Rows {
    keys: String,
    values: Vec<u8>,
    rows: Vec<Row>,
}

struct Row {
    key: Range<usize>,
    value: Range<usize>,
    version: u64,
    /// The rows of its key.
    siblings: u64,
}

impl Rows {
    async fn import(run: &Run<'_>) -> Result<Self> {
        let file = orders::file(run.options, run.server.scratch(), run.records.div_ceil(COPIES))?;
        run.server.import(&format!("{}/{}", run.options.topic, orders::KEY), &[&file]).await?;
        let (mut all, mut reader) = (Self::default(), run.client.read(run.pattern()).await?);
        while let Some(record) = reader.next().await? {
            let starts = (all.keys.len(), all.values.len());
            all.keys.push_str(record.key());
            all.values.extend_from_slice(record.value().unwrap_or_default());
            let (key, value) = (starts.0..all.keys.len(), starts.1..all.values.len());
            all.rows.push(Row { key, value, version: record.version().0, siblings: 0 });
        }
        if all.rows.is_empty() {
            return Err(Error::bad_input(format!("{} has no rows", file.display())));
        }
        let mut last_versions = HashMap::new();
        for row in all.rows.iter_mut().rev() {
            row.siblings = *last_versions.entry(&all.keys[row.key.clone()]).or_insert(row.version);
        }
        Ok(all)
    }

    /// The key, the value and the due version at each of `places` in the copies that follow.
    fn at(&self, places: Range<u64>) -> impl Iterator<Item = (&str, &[u8], Version)> {
        let count = self.rows.len() as u64;
        let copies = (places.start / count + 1..).flat_map(move |copy| {
            self.rows.iter().map(move |row| {
                let version = Version(copy * row.siblings + row.version);
                (&self.keys[row.key.clone()], &self.values[row.value.clone()], version)
            })
        });
        copies.skip((places.start % count) as usize).take((places.end - places.start) as usize)
    }
}
