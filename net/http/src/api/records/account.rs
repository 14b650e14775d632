//! What became of each line of a body, and the answer that says so.
//!
//! Shards answer apart, so lines after one that has failed may be stored. The answer lists the
//! exceptions, which what may be unanswered at once keeps few enough.

use serde_json::{Value, json};
use strandlog_client::Appended;
use strandlog_model::{Error, ErrorKind, Result};
use strandlog_text::output::{Facts, count};

use crate::call;
use crate::problem::Problem;
use crate::route::Answer;
use crate::shape;

/// The bad lines that may be skipped, and those of them whose cause is told.
const SKIPPED: usize = 65_536;
const EXPLAINED: usize = 100;

#[derive(Default)]
pub(super) struct Account {
    skips_bad: bool,
    records: u64,
    /// `None` if no record had an id.
    duplicates: Option<u64>,
    /// The last line that was sent.
    through: u64,
    not_stored: Vec<u64>,
    in_doubt: Vec<u64>,
    causes: Vec<Value>,
    /// What ends the upload, and its line.
    failure: Option<(u64, Error)>,
}

impl Account {
    pub fn new(skips_bad: bool) -> Self {
        Self { skips_bad, ..Self::default() }
    }

    pub fn shape() -> Value {
        let cause = shape::object([("line", shape::count()), ("detail", shape::text())]);
        let members = shape::object([
            ("records", shape::count()),
            ("rejected", shape::count()),
            ("duplicates?", shape::count()),
            ("not_stored?", shape::list(shape::count())),
            ("causes?", shape::list(cause)),
        ]);
        shape::named("Imported", members)
    }

    #[inline]
    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Notes that the record of `line` has been sent, or has failed to be.
    #[inline]
    pub fn pass(&mut self, line: u64, has_id: bool) {
        self.through = line;
        if has_id {
            self.duplicates.get_or_insert(0);
        }
    }

    #[inline]
    pub fn count(&mut self, line: u64, result: Result<Appended>) {
        match result {
            Ok(appended) => self.count_stored(appended.duplicate),
            Err(error) => self.count_error(line, error),
        }
    }

    /// Ends the upload at a line whose record is stored, but could not be made a snapshot.
    pub fn count_unmade_snapshot(&mut self, line: u64, stored: Appended, error: Error) {
        self.count_stored(stored.duplicate);
        self.fail(line, error.at("its record is stored, but could not be made a snapshot"));
    }

    #[inline]
    fn count_stored(&mut self, is_duplicate: bool) {
        *if is_duplicate { self.duplicates.get_or_insert(0) } else { &mut self.records } += 1;
    }

    #[cold]
    fn count_error(&mut self, line: u64, mut error: Error) {
        match (error.unacknowledged(), error.kind()) {
            (Some(record), _) => self.count_stored(record.duplicate),
            (None, ErrorKind::OutcomeUnknown) => self.in_doubt.push(line),
            (None, _) => self.not_stored.push(line),
        }
        if self.skips_bad && matches!(error.kind(), ErrorKind::BadInput | ErrorKind::Conflict) {
            if self.causes.len() < EXPLAINED {
                self.causes.push(json!({"line": line, "detail": error.message()}));
            }
            if self.not_stored.len() <= SKIPPED {
                return;
            }
            error = error.at(format_args!("more than {SKIPPED} lines are bad"));
        }
        self.fail(line, error);
    }

    fn fail(&mut self, line: u64, error: Error) {
        // A line that only stood behind a failed one is no cause, even if it came first.
        let rank = |line, error: &Error| (error.kind() == ErrorKind::EarlierBatchFailed, line);
        if self.failure.as_ref().is_none_or(|first| rank(line, &error) < rank(first.0, &first.1)) {
            self.failure = Some((line, error));
        }
    }

    /// The answer, once every result is counted. `broken` is why the body was not read to its end.
    pub fn close(mut self, broken: Option<Problem>) -> Answer {
        self.not_stored.sort_unstable();
        let failure = self.failure.take().map(|(line, error)| {
            Problem::from(error.at(format_args!("line {line}"))).with("line", line)
        });
        let Some(mut problem) = failure.or(broken) else { return call::json(&self.success()) };
        self.not_stored.retain(|&line| line <= self.through);
        self.in_doubt.sort_unstable();
        problem.detail += &match (self.records, self.in_doubt.is_empty()) {
            (0, true) => ". Nothing was stored".to_owned(),
            (records, true) => format!(". It stored {}", count(records, "record")),
            (records, false) => format!(". It stored at least {}", count(records, "record")),
        };
        Err(problem
            .with("records", self.records)
            .with("duplicates", self.duplicates.unwrap_or(0))
            .with("through_line", self.through)
            .with("not_stored", self.not_stored)
            .with("in_doubt", self.in_doubt))
    }

    fn success(mut self) -> Facts {
        let rejected = self.not_stored.len();
        let mut facts = Facts::default().with("records", self.records).with("rejected", rejected);
        if let Some(duplicates) = self.duplicates {
            facts = facts.with("duplicates", duplicates);
        }
        if rejected > 0 {
            self.causes.sort_by_key(|cause| cause["line"].as_u64());
            facts = facts.with("not_stored", self.not_stored).with("causes", self.causes);
        }
        facts
    }
}
