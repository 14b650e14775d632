//! Rows for topics that have a schema: cells get their types, and values are checked or encoded.
//!
//! The outer error of a step ends the import. The inner one makes a bad row.

mod cell;
mod habits;
mod object;
#[cfg(test)]
mod tests;
mod topics;

use std::collections::HashMap;

use jiff::tz::TimeZone;
use strandlog_client::Client;
use strandlog_model::record::Body;
use strandlog_model::translation::Written;
use strandlog_model::{Error, Result, Version};

use self::cell::CellReader;
use self::habits::Habits;
use self::object::Mapping;
use self::topics::{Target, Topics};
use super::Args;
use super::plan::Plan;
use super::rows::{self, Sink, Stream};
use super::table::TableRow;

/// A survey reads this many rows, and goes on only while a cell is in doubt.
const SURVEYED_ROWS: u64 = 1000;

/// The schemas of one import. The default finds none.
#[derive(Default)]
pub struct Typing {
    topics: Topics,
    reader: CellReader,
    /// What the survey of each source has found.
    surveyed: HashMap<usize, Habits>,
    /// For the table at hand, by the number of its schema.
    mappings: HashMap<usize, Mapping>,
    /// The rows that a survey has seen, while one is under way.
    surveying: Option<u64>,
    drops_unknown: bool,
    json: Vec<u8>,
}

impl Typing {
    /// It will block to ask `client`, so it must not be used in a task.
    pub fn new(client: &Client, args: &Args, zone: &TimeZone) -> Result<Self> {
        Ok(Self {
            topics: Topics::of(client),
            reader: CellReader::new(args, zone),
            drops_unknown: args.drop_unknown,
            ..Self::default()
        })
    }

    /// Looks ahead in a table for how it writes numbers and dates, so that a cell like `1,234`
    /// is read by what the rest of its column shows.
    pub fn survey<'a>(
        &mut self,
        source: usize,
        plan: &Plan,
        open: impl FnOnce() -> Result<Stream<'a>>,
    ) {
        if plan.key.is_none() || self.topics.have_shown_no_schema() {
            return;
        }
        self.begin(source);
        (self.surveying, self.reader.habits) = (Some(0), Habits::survey());
        // Whatever is wrong with the file, the check will meet it too.
        _ = open().and_then(|stream| rows::read(stream, plan, self, &mut Nowhere));
        self.surveying = None;
        self.surveyed.insert(source, std::mem::take(&mut self.reader.habits).settled());
    }

    /// Starts on a source, in the same state in each pass.
    pub fn begin(&mut self, source: usize) {
        self.mappings.clear();
        self.reader.habits = self.surveyed.get(&source).cloned().unwrap_or_default();
    }

    /// The record of a JSON row.
    #[inline]
    pub fn json<'a>(&'a mut self, body: Body<'a>, written: Written) -> Result<Result<Body<'a>>> {
        if self.surveying.is_some() {
            return Err(surveyed());
        }
        Ok(match self.topics.find(body.key)? {
            None => Ok(body),
            Some(target) => self.topics.fit(target, body, written),
        })
    }

    /// The record of a table's row.
    #[inline]
    pub fn row<'a>(&'a mut self, body: Body<'a>, row: TableRow<'_>) -> Result<Result<Body<'a>>> {
        match (self.topics.find(body.key)?, self.surveying) {
            (None, None) => Ok(Ok(body)),
            (None, Some(_)) => Err(surveyed()),
            (Some(_), Some(SURVEYED_ROWS..)) if !self.reader.habits.has_doubts() => Err(surveyed()),
            (Some(target), _) => self.typed_row(target, body, row),
        }
    }

    fn typed_row<'a>(
        &'a mut self,
        target: Target,
        body: Body<'a>,
        row: TableRow<'_>,
    ) -> Result<Result<Body<'a>>> {
        let schema = self.topics.newest(target);
        let mapping = self
            .mappings
            .entry(target.schema)
            .or_insert_with(|| Mapping::new(schema, row.columns, self.drops_unknown));
        let typed = mapping.put(&mut self.json, row, &mut self.reader);
        if let Some(rows) = &mut self.surveying {
            *rows += 1;
            return Ok(Ok(body));
        }
        let body = Body { value: Some(&self.json), ..body };
        Ok(typed
            .and_then(|()| body.check())
            .and_then(|()| self.topics.fit(target, body, Written::Json))
            .map_err(|error| mapping.advise(error)))
    }
}

/// Ends the reading. No user sees it.
fn surveyed() -> Error {
    Error::bad_input("the survey is done")
}

struct Nowhere;

impl Sink for Nowhere {
    fn wants_values(&self) -> bool {
        false
    }

    fn record(&mut self, _: u64, _: Option<Version>, _: &Body<'_>) -> Result<()> {
        Ok(())
    }

    fn bad(&mut self, _: u64, _: Error, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn note(&mut self, _: String) {}
}
