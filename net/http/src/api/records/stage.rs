//! Makes checked records of lines, and keeps them until they are sent.

use std::collections::HashMap;

use strandlog_client::Client;
use strandlog_model::bytes::Reader;
use strandlog_model::record::Body;
use strandlog_model::{Error, Result, Version, topic_of};
use strandlog_text::input::record::{Advice, RecordLine};
use strandlog_text::notation::time::{TimeReader, TimeZone};
use strandlog_text::schema::{Fitting, Schemas};

use crate::api::intake::FREE_BYTES;
use crate::api::lines::advise;

/// The topics whose schemas one request remembers.
const TOPICS: usize = 1024;
const ADVICE: Advice = Advice {
    on_no_key: r#"a record is like {"key":"orders/42","value":"text"}"#,
    on_other_fields: "put it in \"value\"",
};

pub(super) struct Stage {
    zone: TimeZone,
    parser: RecordLine,
    topics: Topics,
    /// Each record's line, and the version that its key must be at.
    places: Vec<(u64, Option<Version>)>,
    bodies: Vec<u8>,
    /// The longest row that the parser's buffers have had to hold.
    longest: usize,
}

/// What the topics that were met ask of their values.
#[derive(Default)]
struct Topics {
    places: HashMap<String, usize>,
    fittings: Vec<Option<Fitting>>,
    /// The last record's topic, which the next one's mostly is, and its place.
    last: (String, usize),
}

impl Stage {
    /// Takes event times without an offset to be in `zone`.
    pub fn new(zone: TimeZone) -> Self {
        let parser = RecordLine::new(TimeReader::new(zone.clone(), None), ADVICE);
        let (topics, places, bodies, longest) = Default::default();
        Self { zone, parser, topics, places, bodies, longest }
    }

    /// The memory that its records take.
    pub fn bytes(&self) -> usize {
        self.bodies.len() + size_of_val(&self.places[..])
    }

    /// Adds the record of `row`, unless that is a mark of a read.
    #[inline]
    pub async fn add(
        &mut self,
        line: u64,
        row: &[u8],
        schemas: &Schemas,
        client: &Client,
    ) -> Result<()> {
        self.longest = self.longest.max(row.len());
        let text = str::from_utf8(row).map_err(|_| Error::bad_input("the row is not UTF-8"))?;
        let read = self.parser.read(text).map_err(|error| advise(error, row))?;
        let Some((expect, mut body, written)) = read else { return Ok(()) };
        body.check()?;
        let (last, key) = (self.topics.last.0.as_bytes(), body.key);
        if !matches!(key.strip_prefix(last), Some([] | [b'/', ..])) {
            // Boxed, since it is rare and would make every line's future large.
            Box::pin(self.topics.turn_to(key, schemas, client)).await?;
        }
        if let Some(fitting) = &mut self.topics.fittings[self.topics.last.1] {
            body = fitting.fit(body, written)?;
        }
        body.encode(&mut self.bodies);
        self.places.push((line, expect));
        Ok(())
    }

    /// Its records in order, each with its line and the version that it expects.
    pub fn records(&self) -> impl Iterator<Item = (u64, Option<Version>, Body<'_>)> {
        let mut bodies = Reader::new(&self.bodies);
        self.places.iter().map(move |&(line, expect)| {
            (line, expect, Body::decode(&mut bodies).expect("it was encoded here"))
        })
    }

    /// Forgets its records, and lets go of the memory that large ones took.
    pub fn clear(&mut self) {
        self.places.clear();
        self.bodies.clear();
        self.places.shrink_to(FREE_BYTES / 64);
        self.bodies.shrink_to(FREE_BYTES / 2);
        if std::mem::take(&mut self.longest) > FREE_BYTES / 2 {
            self.parser = Self::new(self.zone.clone()).parser;
        }
    }
}

impl Topics {
    /// Makes the topic of a checked `key` the last one.
    async fn turn_to(&mut self, key: &[u8], schemas: &Schemas, client: &Client) -> Result<()> {
        let topic = topic_of(str::from_utf8(key).unwrap_or_default());
        if !self.places.contains_key(topic) {
            let fitting = schemas.fitting(client, topic).await?;
            if self.fittings.len() == TOPICS {
                *self = Self::default();
            }
            self.places.insert(topic.to_owned(), self.fittings.len());
            self.fittings.push(fitting);
        }
        topic.clone_into(&mut self.last.0);
        self.last.1 = self.places[topic];
        Ok(())
    }
}
