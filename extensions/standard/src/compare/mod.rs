//! The filter behind `--where`: tests on the fields of JSON values.
//!
//! One pass over a value finds the fields of all tests.

mod decimal;
mod syntax;
mod test;

use std::ops::Range;
use std::sync::Arc;

use strandlog_model::extension::{Extension, Filter, Point};
use strandlog_model::limits::{TEST_BYTES, TESTS};
use strandlog_model::record::Stored;
use strandlog_model::{Error, Result};

use self::test::{Step, Test};
use crate::json::{self, Cursor};

/// Some of the tests, a bit for each.
type Set = u32;

const _: () = assert!(TESTS < Set::BITS as usize);

/// A filter that keeps a record if its value is JSON and all of some tests hold for it.
///
/// A test is a field, one of `= != < <= > >=`, and a value: `price >= 78000`. Numbers compare as
/// exact decimals, also in strings. A field that is missing or null passes only `= null`.
#[derive(Clone, Debug)]
pub struct Tests(Arc<[Test]>);

impl Tests {
    /// Reads each of `tests`. With none, the filter keeps every record.
    pub fn parse(tests: &[String]) -> Result<Self> {
        if tests.len() > TESTS {
            let count = tests.len();
            return Err(Error::bad_input(format!("there are {count} tests; the limit is {TESTS}")));
        }
        let parse = |text: &String| match text.len() {
            ..=TEST_BYTES => syntax::parse(text)
                .map_err(|problem| Error::bad_input(format!("the test `{text}` {problem}"))),
            len => Err(Error::bad_input(format!(
                "a test is {len} bytes; the limit is {TEST_BYTES} bytes"
            ))),
        };
        tests.iter().map(parse).collect::<Result<_>>().map(Self)
    }
}

impl Extension for Tests {
    fn points(&self) -> &[Point] {
        &[Point::Filter]
    }

    fn filter(&self) -> Result<Box<dyn Filter>> {
        Ok(Box::new(Search { tests: self.0.clone(), fields: vec![0..0; self.0.len()] }))
    }
}

struct Search {
    tests: Arc<[Test]>,
    /// For each test, where its field is in the value at hand.
    fields: Vec<Range<usize>>,
}

impl Filter for Search {
    fn keeps(&mut self, record: &Stored<'_>) -> Result<bool> {
        if self.tests.is_empty() {
            return Ok(true);
        }
        let text = json::unmarked(record.body.value.unwrap_or_default());
        // Users see such a value as JSON, so passing over it would drop what they have asked for.
        let is_binary = || !matches!(text, [b'{', .., b'}']) && json::check(text).is_err();
        if record.stamp.schema != 0 && is_binary() {
            return Err(Error::bad_input(
                "its value is Avro or Protobuf, and tests need JSON; use --filter with a module",
            ));
        }
        self.visit(&mut Cursor::new(text), (1 << self.tests.len()) - 1, 0);
        let mut tests = self.tests.iter().zip(&self.fields);
        // Only a value that would be kept needs to be checked.
        Ok(tests.all(|(test, field)| test.holds(&text[field.clone()])) && json::check(text).is_ok())
    }
}

impl Search {
    /// Passes one value, to which the first `depth` steps of the tests in `set` lead.
    fn visit(&mut self, cursor: &mut Cursor<'_>, set: Set, depth: usize) {
        if set == 0 {
            cursor.value();
            return;
        }
        // Of two members with one name, the last counts.
        members(set).for_each(|test| self.fields[test] = 0..0);
        let deeper = self.going_on(set, depth, |_| true);
        cursor.peek();
        let start = cursor.at();
        if deeper != 0 && cursor.take(b'{') {
            while let Some(name) = cursor.next_member() {
                let name = json::unquote(name);
                let is_it = |step: &Step| name.as_deref() == Some(step.name.as_bytes());
                self.visit(cursor, self.going_on(deeper, depth, is_it), depth + 1);
            }
        } else if deeper != 0 && cursor.take(b'[') {
            let mut index = 0;
            while cursor.next_item() {
                let is_it = |step: &Step| step.index == Some(index);
                self.visit(cursor, self.going_on(deeper, depth, is_it), depth + 1);
                index += 1;
            }
        } else {
            cursor.value();
        }
        members(set & !deeper).for_each(|test| self.fields[test] = start..cursor.at());
    }

    /// Those of `set` that have a step at `depth`, for which `is_it` holds.
    fn going_on(&self, set: Set, depth: usize, is_it: impl Fn(&Step) -> bool) -> Set {
        members(set)
            .filter(|&test| self.tests[test].path.get(depth).is_some_and(&is_it))
            .fold(0, |set, test| set | 1 << test)
    }
}

fn members(mut set: Set) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let first = set.trailing_zeros() as usize;
        set &= set.checked_sub(1)?;
        Some(first)
    })
}
