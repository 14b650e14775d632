//! Prints named values in either form.

use std::fmt::Display;

use serde_json::Value;

use super::{Facts, Out, table};
use crate::exit::Done;

/// What a command does with its [`Facts`].
pub trait Print: Sized {
    /// Prints one object, or a line for each name.
    fn print(&self, json: bool) -> Done;

    /// Prints a command's one result: the object, or else `sentence`.
    fn print_or(&self, json: bool, sentence: impl Display) -> Done;

    /// Prints an object for each of `list`, or a table of the names in `columns`.
    fn print_list(list: &[Self], json: bool, columns: &[&str]) -> Done;
}

impl Print for Facts {
    fn print(&self, json: bool) -> Done {
        let mut out = Out::open()?;
        if json {
            out.json(self);
        } else {
            let rows = self.each().map(|(name, value)| vec![name.to_owned(), cell(value)]);
            table::put(&mut out, rows);
        }
        out.flush()
    }

    fn print_or(&self, json: bool, sentence: impl Display) -> Done {
        if json {
            return self.print(true);
        }
        let mut out = Out::open()?;
        out.line(sentence);
        out.flush()
    }

    fn print_list(list: &[Self], json: bool, columns: &[&str]) -> Done {
        let mut out = Out::open()?;
        if json {
            list.iter().for_each(|facts| out.json(facts));
        } else if !list.is_empty() {
            let titles = columns.iter().map(|name| name.to_uppercase()).collect();
            let rows =
                list.iter().map(|facts| columns.iter().map(|name| column(facts, name)).collect());
            table::put(&mut out, std::iter::once(titles).chain(rows));
        }
        out.flush()
    }
}

fn column(facts: &Facts, name: &str) -> String {
    cell(facts.each().find(|fact| fact.0 == name).map_or(&Value::Null, |fact| fact.1))
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
