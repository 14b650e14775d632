//! One record as one line. This is the hot path of `read` and `consume`.

use std::io::Write;

use base64::prelude::BASE64_STANDARD;
use base64::write::EncoderWriter;
use strandlog_client::{Delivery, Record};
use strandlog_model::record::{Body, put_header};
use strandlog_model::{Timestamp, Version};

use super::time::TimeWriter;
use super::{escape, headers};
use crate::json::put_string;

/// All that is printed of a record.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shown<'a> {
    /// What its producer decided.
    pub body: Body<'a>,
    /// Its place in its key.
    pub version: Version,
    /// The broker's time.
    pub time: Timestamp,
    /// Its place in a `total` topic.
    pub seq: Option<u64>,
    /// For a consumer, which delivery of it this is.
    pub attempt: Option<u32>,
    /// For an exclusive consumer, the number of its takeover.
    pub epoch: Option<u64>,
    /// The name and the version of the schema that it fits.
    pub schema: Option<(&'a str, u32)>,
}

impl<'a> Shown<'a> {
    /// `record` as a reader sees it. `headers` is a buffer to reuse.
    #[inline]
    pub fn of(record: &'a Record, headers: &'a mut Vec<u8>) -> Self {
        headers.clear();
        record.headers().for_each(|(name, value)| put_header(headers, name, value));
        let (key, event_time, value) = (record.key_bytes(), record.event_time(), record.value());
        Self {
            body: Body {
                key,
                event_time,
                id: None,
                headers,
                value,
                is_snapshot: record.is_snapshot(),
            },
            version: record.version(),
            time: record.time(),
            seq: record.seq(),
            attempt: None,
            epoch: None,
            schema: None,
        }
    }

    /// The record at `index` of `delivery`, as a consumer sees it.
    #[inline]
    pub fn delivered(delivery: &'a Delivery, index: usize, headers: &'a mut Vec<u8>) -> Self {
        let (attempt, epoch) = (Some(delivery.attempt_at(index)), delivery.epoch());
        Self { attempt, epoch, ..Self::of(&delivery.records()[index], headers) }
    }
}

/// The form of the lines.
#[derive(Clone, Copy, Debug)]
pub enum Form {
    /// For people.
    Plain,
    /// JSON Lines.
    Json,
    /// Values only.
    Raw,
}

impl Form {
    /// The form that `--raw` and `--json` ask for.
    pub fn chosen(raw: bool, json: bool) -> Self {
        match (raw, json) {
            (true, _) => Self::Raw,
            (false, true) => Self::Json,
            (false, false) => Self::Plain,
        }
    }
}

/// Writes records in one form.
pub struct RecordWriter {
    form: Form,
    terminal: bool,
    times: TimeWriter,
    event_times: TimeWriter,
}

impl RecordWriter {
    /// For a `terminal`, it escapes raw values too.
    pub fn new(form: Form, terminal: bool) -> Self {
        Self { form, terminal, times: TimeWriter::default(), event_times: TimeWriter::default() }
    }

    /// Appends the line of `record`.
    #[inline]
    pub fn put(&mut self, out: &mut Vec<u8>, record: &Shown<'_>) {
        let value = record.body.value.unwrap_or_default();
        match self.form {
            Form::Plain => self.put_plain(out, record),
            Form::Json => self.put_json(out, record),
            Form::Raw if self.terminal => escape::put(out, value),
            Form::Raw => out.extend_from_slice(value),
        }
        out.push(b'\n');
    }

    fn put_json(&mut self, out: &mut Vec<u8>, record: &Shown<'_>) {
        let body = &record.body;
        out.extend_from_slice(b"{\"key\":");
        put_string(out, &String::from_utf8_lossy(body.key));
        put_number(out, ",\"version\":", Some(record.version.0));
        if body.is_snapshot {
            out.extend_from_slice(b",\"snapshot\":true");
        }
        put_number(out, ",\"seq\":", record.seq);
        out.extend_from_slice(b",\"time\":\"");
        self.times.put(out, record.time);
        out.extend_from_slice(b"\",\"event_time\":");
        if let Some(time) = body.event_time {
            out.push(b'"');
            self.event_times.put(out, time);
            out.push(b'"');
        } else {
            out.extend_from_slice(b"null");
        }
        out.extend_from_slice(b",\"headers\":");
        if !headers::put_object(out, body) {
            out.extend_from_slice(b",\"header_order\":");
            headers::put_order(out, body);
        }
        if let Some((name, version)) = record.schema {
            out.extend_from_slice(b",\"schema\":");
            put_string(out, name);
            put_number(out, ",\"schema_version\":", Some(version.into()));
        }
        match body.value.map(|bytes| str::from_utf8(bytes).map_err(|_| bytes)) {
            None => out.extend_from_slice(b",\"value\":null"),
            Some(Ok(text)) => {
                out.extend_from_slice(b",\"value\":");
                put_string(out, text);
            }
            Some(Err(bytes)) => {
                out.extend_from_slice(b",\"value_base64\":\"");
                put_base64(out, bytes);
                out.push(b'"');
            }
        }
        put_number(out, ",\"attempt\":", record.attempt.map(u64::from));
        put_number(out, ",\"epoch\":", record.epoch);
        out.push(b'}');
    }

    fn put_plain(&mut self, out: &mut Vec<u8>, record: &Shown<'_>) {
        let body = &record.body;
        self.times.put(out, record.time);
        out.extend_from_slice(b"  ");
        escape::put(out, body.key);
        put_number(out, "  v", Some(record.version.0));
        if body.is_snapshot {
            out.extend_from_slice(b"  snapshot");
        }
        put_number(out, "  seq=", record.seq);
        put_number(out, "  attempt=", record.attempt.map(u64::from));
        put_number(out, "  epoch=", record.epoch);
        if let Some(time) = body.event_time {
            out.extend_from_slice(b"  event=");
            self.event_times.put(out, time);
        }
        for (name, value) in body.headers() {
            out.extend_from_slice(b"  [");
            escape::put(out, name.as_bytes());
            if let Some(value) = value {
                out.push(b'=');
                escape::put(out, value);
            }
            out.push(b']');
        }
        out.extend_from_slice(b"  ");
        escape::put(out, body.value.unwrap_or(b"(null)"));
    }
}

/// Appends `label` and `number`, if there is a number.
#[inline]
pub fn put_number(out: &mut Vec<u8>, label: &str, number: Option<u64>) {
    if let Some(number) = number {
        out.extend_from_slice(label.as_bytes());
        out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    }
}

/// Appends `bytes` in standard base64.
pub fn put_base64(out: &mut Vec<u8>, bytes: &[u8]) {
    let mut encoder = EncoderWriter::new(out, &BASE64_STANDARD);
    encoder.write_all(bytes).and_then(|()| encoder.finish()).expect("a vector takes any bytes");
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(form: Form, headers: &[(&str, Option<&[u8]>)], value: Option<&[u8]>) -> String {
        let (mut list, mut out) = (Vec::new(), Vec::new());
        headers.iter().for_each(|&(name, value)| put_header(&mut list, name, value));
        let body = Body { key: b"orders/bid/42", headers: &list, value, ..Body::default() };
        let time = Timestamp(1_777_689_383_201_000_000);
        let record = Shown { body, version: Version(3), time, ..Shown::default() };
        RecordWriter::new(form, false).put(&mut out, &record);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn a_json_line_has_the_fields_that_scripts_rely_on() {
        let expected = r#"{"key":"orders/bid/42","version":3,"time":"2026-05-02T02:36:23.201000000Z","event_time":null,"headers":{},"value":"text"}"#;
        assert_eq!(line(Form::Json, &[], Some(b"text")), format!("{expected}\n"));
    }

    #[test]
    fn json_keeps_binary_values_and_repeated_headers() {
        let headers = [("a", Some(&b"1"[..])), ("b", None), ("a", Some(b"\xff"))];
        let expected = r#""headers":{"a":["1",{"base64":"/w=="}],"b":null},"header_order":["a","b","a"],"value_base64":"/wA="}"#;
        assert!(line(Form::Json, &headers, Some(b"\xff\0")).trim_end().ends_with(expected));
    }

    #[test]
    fn a_plain_line_is_one_line() {
        assert_eq!(
            line(Form::Plain, &[("h\r", Some(b"\x07"))], Some(b"a\nb")),
            "2026-05-02T02:36:23.201000000Z  orders/bid/42  v3  [h\\r=\\x07]  a\\nb\n"
        );
    }
}
