//! Named values about one thing, which are listed once and printed in either form.

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::{Out, table};
use crate::exit::Done;

/// Names and values, in the order in which they are printed.
#[derive(Default)]
pub struct Facts(Vec<(String, Value)>);

impl Facts {
    /// The same, and one more.
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.0.push((name.to_owned(), value.into()));
        self
    }

    /// Prints one object, or a line for each name.
    pub fn print(&self, json: bool) -> Done {
        let mut out = Out::open()?;
        if json {
            out.json(self);
        } else {
            table::put(
                &mut out,
                self.0.iter().map(|(name, value)| vec![name.clone(), cell(value)]),
            );
        }
        out.flush()
    }

    /// Prints a command's one result: the object, or else `sentence`.
    pub fn print_or(&self, json: bool, sentence: impl std::fmt::Display) -> Done {
        if json {
            return self.print(true);
        }
        let mut out = Out::open()?;
        out.line(sentence);
        out.flush()
    }

    /// Prints an object for each of `list`, or a table of the names in `columns`.
    pub fn print_list(list: &[Self], json: bool, columns: &[&str]) -> Done {
        let mut out = Out::open()?;
        if json {
            list.iter().for_each(|facts| out.json(facts));
        } else if !list.is_empty() {
            let titles = columns.iter().map(|name| name.to_uppercase()).collect();
            let rows =
                list.iter().map(|facts| columns.iter().map(|name| facts.cell(name)).collect());
            table::put(&mut out, std::iter::once(titles).chain(rows));
        }
        out.flush()
    }

    fn cell(&self, name: &str) -> String {
        cell(self.0.iter().find(|fact| fact.0 == name).map_or(&Value::Null, |fact| &fact.1))
    }
}

impl Serialize for Facts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
