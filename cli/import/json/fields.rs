//! Takes the fields that the flags name out of a JSON object.

use strandlog_model::{Error, Result};
use strandlog_text::output::some_of;

use super::malformed;
use crate::import::template::same_name;
use crate::json;

/// The named fields of the latest row.
pub struct Fields<'a> {
    names: &'a [String],
    texts: Vec<String>,
    /// How often each was found.
    hits: Vec<usize>,
    buffer: String,
}

impl<'a> Fields<'a> {
    /// Looks for `names`.
    pub fn new(names: &'a [String]) -> Self {
        let (texts, hits) = (vec![String::new(); names.len()], vec![0; names.len()]);
        Self { names, texts, hits, buffer: String::new() }
    }

    /// The text of the field at `index` in the names.
    pub fn get(&self, index: usize) -> &str {
        &self.texts[index]
    }

    /// Checks that `row` is an object with each field once, as a string, number or boolean.
    pub fn read(&mut self, row: &str) -> Result<()> {
        self.hits.fill(0);
        let mut fault = Ok(());
        json::members(row, |name, value| {
            if let Some(index) = self.names.iter().position(|wanted| wanted == name) {
                fault = self.set(index, value).and(fault.clone());
            }
        })
        .map_err(|error| malformed(&error))?;
        fault?;
        for (index, name) in self.names.iter().enumerate() {
            if self.hits[index] == 0 {
                self.search(index, row, name)?;
            }
            match self.hits[index] {
                0 => return Err(missing(name, row)),
                1 => {}
                _ => return Err(Error::bad_input(format!("the row has the field {name:?} twice"))),
            }
        }
        Ok(())
    }

    /// The slower look: forgiving the spelling, and going down at each `.` of `path`.
    fn search(&mut self, index: usize, object: &str, path: &str) -> Result<()> {
        let mut fault = Ok(());
        _ = json::members(object, |name, value| {
            let found = match path.split_once('.') {
                _ if same_name(name, path) => self.set(index, value),
                Some((outer, inner)) if same_name(name, outer) => self.search(index, value, inner),
                _ => Ok(()),
            };
            fault = found.and(fault.clone());
        });
        fault
    }

    fn set(&mut self, index: usize, value: &str) -> Result<()> {
        self.hits[index] += 1;
        let what = match (value.as_bytes().first(), json::text(value, &mut self.buffer)) {
            (Some(b'n'), _) => "is null",
            (Some(b'['), _) => "is an array",
            (Some(b'{'), _) => "is an object; name a field in it, like {outer.inner}",
            (_, None) => "holds half of a surrogate pair",
            (_, Some(text)) => {
                text.clone_into(&mut self.texts[index]);
                return Ok(());
            }
        };
        Err(Error::bad_input(format!("the field {:?} {what}", self.names[index])))
    }
}

fn missing(field: &str, row: &str) -> Error {
    let (mut names, mut list) = (Vec::new(), None);
    _ = json::members(row, |name, value| {
        names.push(name.to_owned());
        if value.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with('{')) {
            list = Some(name.to_owned());
        }
    });
    let has = if names.is_empty() { "none".to_owned() } else { some_of(&names) };
    let hint = list.map_or_else(String::new, |list| {
        format!(
            ". If the rows are inside {list:?}, take them out first, like jq -c '.[{list:?}][]'"
        )
    });
    Error::bad_input(format!("the row has no field {field:?}; it has {has}{hint}"))
}
