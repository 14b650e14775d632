//! A body of settings: a JSON object whose members read as the flags of their names.

use axum::http::header;
use serde_json::{Map, Value};
use strandlog_model::{Error, Result};
use strandlog_text::output::some_of;

use crate::call::Call;
use crate::problem::Problem;
use crate::shape::object;

pub(super) struct Settings(Map<String, Value>);

/// The shape of a body that may have any of `members`.
pub(super) fn shape(members: impl IntoIterator<Item = (&'static str, Value)>) -> Value {
    let mut shape = object(members);
    shape["required"] = Value::Array(Vec::new());
    shape
}

pub(super) fn has_body(call: &Call) -> bool {
    call.headers.contains_key(header::TRANSFER_ENCODING)
        || call.headers.get(header::CONTENT_LENGTH).is_some_and(|length| length != "0")
}

impl Settings {
    /// Reads the body of `call`, which may be absent and has only the members of `shape`.
    pub async fn read(call: &Call, shape: &Value) -> Result<Self, Problem> {
        let given: Map<String, Value> =
            if has_body(call) { call.json().await? } else { Map::new() };
        let known = shape["properties"].as_object().cloned().unwrap_or_default();
        match given.keys().find(|&name| !known.contains_key(name)) {
            None => Ok(Self(given)),
            Some(name) => Err(Problem::bad_input(format!(
                "there is no setting {}; use {}",
                some_of([name]),
                some_of(known.keys())
            ))),
        }
    }

    /// Fails unless it names something.
    pub fn some(self) -> Result<Self> {
        match self.0.is_empty() {
            true => Err(Error::bad_input("name a setting in the body, as a JSON object")),
            false => Ok(self),
        }
    }

    /// What `parse` makes of a setting, with `null` for the word `none`.
    pub fn get<T>(&self, name: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
        let read = |value: &Value| match value {
            Value::Null => parse("none"),
            Value::String(text) => parse(text),
            Value::Bool(_) | Value::Number(_) => parse(&value.to_string()),
            _ => Err(Error::bad_input("give one value")),
        };
        self.0.get(name).map(|value| read(value).map_err(|error| error.at(name))).transpose()
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>> {
        self.get(name, |text| text.parse().map_err(|_| Error::bad_input("use true or false")))
    }

    /// A setting that names something else, or nothing.
    pub fn name(&self, name: &str) -> Result<Option<Option<String>>> {
        self.get(name, |text| Ok((!["", "none"].contains(&text)).then(|| text.to_owned())))
    }

    pub fn texts(&self, name: &str) -> Result<Option<Vec<String>>> {
        let read = |value: &Value| serde_json::from_value::<Option<_>>(value.clone());
        let texts = self.0.get(name).map(|value| read(value).map(Option::unwrap_or_default));
        texts.transpose().map_err(|_| Error::bad_input("give a list of strings, or null").at(name))
    }
}
