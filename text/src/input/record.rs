//! Reads a whole record from a line as `read --json` prints it.

use std::collections::{HashMap, VecDeque};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::value::RawValue;
use strandlog_model::record::{Body, put_header};
use strandlog_model::translation::Written;
use strandlog_model::{Error, Result, Version};

use super::malformed;
use crate::json;
use crate::notation::time::TimeReader;
use crate::output::some_of;

/// The buffers that one line's record borrows.
pub struct RecordLine {
    times: TimeReader,
    advice: Advice,
    key: String,
    id: String,
    value: String,
    scratch: String,
    bytes: Vec<u8>,
    headers: Vec<u8>,
}

/// What to tell somebody whose rows are not records.
#[derive(Clone, Copy)]
pub struct Advice {
    /// About a row without a key.
    pub on_no_key: &'static str,
    /// About a row with fields that a record does not have.
    pub on_other_fields: &'static str,
}

/// A line's members, undecoded.
#[derive(Default)]
struct Members<'a> {
    key: Option<&'a str>,
    value: Option<&'a str>,
    value_base64: Option<&'a str>,
    event_time: Option<&'a str>,
    headers: Option<&'a str>,
    header_order: Option<&'a str>,
    id: Option<&'a str>,
    expect_version: Option<&'a str>,
    snapshot: Option<&'a str>,
    schema_version: Option<&'a str>,
    is_mark: bool,
    unknown: Vec<String>,
}

impl RecordLine {
    /// Reads event times with `times`.
    pub fn new(times: TimeReader, advice: Advice) -> Self {
        let [key, id, value, scratch] = Default::default();
        Self { times, advice, key, id, value, scratch, bytes: Vec::new(), headers: Vec::new() }
    }

    /// The expected version, the record and what its value is; `None` for a mark that `read` prints.
    pub fn read<'a>(
        &'a mut self,
        line: &'a str,
    ) -> Result<Option<(Option<Version>, Body<'a>, Written)>> {
        let members = Members::of(line)?;
        let key = match members.key {
            None if members.is_mark && members.unknown.is_empty() => return Ok(None),
            Some(key) if key.starts_with('"') => text("key", key, &mut self.key)?,
            _ => {
                let advice = self.advice.on_no_key;
                return Err(Error::bad_input(format!("the row has no \"key\" string; {advice}")));
            }
        };
        if !members.unknown.is_empty() {
            return Err(Error::bad_input(format!(
                "a record has no field {}; remove it, or {}",
                some_of(&members.unknown),
                self.advice.on_other_fields
            )));
        }
        let value = match (members.value, members.value_base64) {
            (None, None) => return Err(Error::bad_input("the row has no \"value\"")),
            (Some("null"), None) => None,
            (Some(value), None) => Some(text("value", value, &mut self.value)?.as_bytes()),
            (None | Some("null"), Some(value)) => {
                decode_base64(text("value_base64", value, &mut self.scratch)?, &mut self.bytes)?;
                Some(&self.bytes[..])
            }
            (Some(_), Some(_)) => {
                return Err(Error::bad_input("the row has both \"value\" and \"value_base64\""));
            }
        };
        self.headers.clear();
        if let Some(headers) = members.headers.filter(|&headers| headers != "{}") {
            put_headers(&mut self.headers, headers, &mut self.scratch)?;
        }
        if let Some(order) = members.header_order {
            self.headers = reorder(&self.headers, order)?;
        }
        let event_time = members
            .event_time
            .map(|time| self.times.read(text("event_time", time, &mut self.scratch)?));
        let id = members.id.map(|id| text("id", id, &mut self.id)).transpose()?;
        let expect = members.expect_version.map(|number| number.parse().map(Version)).transpose();
        let expect =
            expect.map_err(|_| Error::bad_input("\"expect_version\" is not a whole number"))?;
        let is_snapshot = match (members.snapshot, value) {
            (None | Some("false"), _) => false,
            (Some("true"), Some(_)) => true,
            (Some("true"), None) => return Err(Error::bad_input("a snapshot's value is null")),
            _ => return Err(Error::bad_input("\"snapshot\" is not true or false")),
        };
        let body = Body {
            key: key.as_bytes(),
            event_time: event_time.transpose()?,
            id: id.map(str::as_bytes),
            headers: &self.headers,
            value,
            is_snapshot,
        };
        let written = match members.value_base64 {
            Some(_) => Written::Bytes,
            None => Written::Text(members.schema_version.and_then(|it| it.parse().ok())),
        };
        Ok(Some((expect, body, written)))
    }
}

impl<'a> Members<'a> {
    fn of(line: &'a str) -> Result<Self> {
        let mut members = Self::default();
        json::members(line, |name, value| {
            let given = Some(value).filter(|&value| value != "null");
            match name {
                "key" => members.key = given,
                "value" => members.value = Some(value),
                "value_base64" => members.value_base64 = given,
                "event_time" => members.event_time = given,
                "headers" => members.headers = given,
                "header_order" => members.header_order = given,
                "snapshot" => members.snapshot = given,
                "id" => members.id = given,
                "expect_version" => members.expect_version = given,
                "schema_version" => members.schema_version = given,
                // The server that stores the copy decides these.
                "version" | "time" | "seq" | "attempt" | "epoch" | "schema" => {}
                "caught_up" | "cursor" => members.is_mark = true,
                // An error names only the first few.
                _ if members.unknown.len() > 20 => {}
                _ => members.unknown.push(name.to_owned()),
            }
        })
        .map_err(|error| malformed(&error))?;
        Ok(members)
    }
}

fn text<'a>(name: &str, value: &'a str, buffer: &'a mut String) -> Result<&'a str> {
    json::text(value, buffer)
        .ok_or_else(|| Error::bad_input(format!("{name:?} holds half of a surrogate pair")))
}

fn decode_base64(text: &str, out: &mut Vec<u8>) -> Result<()> {
    out.clear();
    let decoded = BASE64_STANDARD.decode_vec(text, out);
    decoded.map_err(|error| Error::bad_input(format!("the base64 is malformed: {error}")))
}

fn put_headers(list: &mut Vec<u8>, object: &str, buffer: &mut String) -> Result<()> {
    let mut fault = Ok(());
    json::members(object, |name, value| {
        let put =
            match value.starts_with('[').then(|| serde_json::from_str::<Vec<&RawValue>>(value)) {
                Some(Ok(values)) => {
                    values.iter().try_for_each(|it| put_one(list, name, it.get(), buffer))
                }
                _ => put_one(list, name, value, buffer),
            };
        fault = put.and(fault.clone());
    })
    .map_err(|_| Error::bad_input("\"headers\" is not an object of names and values"))?;
    fault
}

fn put_one(list: &mut Vec<u8>, name: &str, value: &str, buffer: &mut String) -> Result<()> {
    #[derive(serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Binary {
        base64: String,
    }
    match value.as_bytes().first() {
        Some(b'n') => put_header(list, name, None),
        Some(b'{' | b'[') => {
            let binary: Binary = serde_json::from_str(value).map_err(|_| {
                Error::bad_input(format!(
                    "the header {name:?} is not text, null or {{\"base64\":…}}"
                ))
            })?;
            let mut bytes = Vec::new();
            decode_base64(&binary.base64, &mut bytes)?;
            put_header(list, name, Some(&bytes));
        }
        _ => put_header(list, name, Some(text(name, value, buffer)?.as_bytes())),
    }
    Ok(())
}

/// Puts headers that were grouped by name back in the order of the names in `order`.
fn reorder(headers: &[u8], order: &str) -> Result<Vec<u8>> {
    let misfit = || Error::bad_input("\"header_order\" does not list the headers; remove it");
    let mut values = HashMap::<_, VecDeque<_>>::new();
    for (name, value) in (Body { headers, ..Body::default() }).headers() {
        values.entry(name).or_default().push_back(value);
    }
    let mut list = Vec::new();
    for name in serde_json::from_str::<Vec<String>>(order).map_err(|_| misfit())? {
        let value = values.get_mut(name.as_str()).and_then(VecDeque::pop_front);
        put_header(&mut list, &name, value.ok_or_else(misfit)?);
    }
    if list.len() == headers.len() { Ok(list) } else { Err(misfit()) }
}
