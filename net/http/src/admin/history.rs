//! A page of one key's history, newest first.
//!
//! Versions have no holes, so a page is a range of them, and is read without the rest.

use std::collections::VecDeque;
use std::slice;

use axum::http::header;
use axum::response::IntoResponse;
use serde_json::json;
use strandlog_client::{Event, Record};
use strandlog_model::record::Body;
use strandlog_model::{Gap, Version};
use strandlog_text::output::gap;
use strandlog_text::output::record::{Form, RecordWriter, Shown};
use strandlog_text::schema::Decoder;

use crate::api::shapes;
use crate::call::Call;
use crate::problem::Problem;
use crate::route::{Answer, JSON, Route};
use crate::shape::{count, list, nullable, object, text};

const USUAL_RECORDS: u64 = 50;
const MOST_RECORDS: u64 = 1000;
/// What is given of each value.
const VALUE_BYTES: usize = 16 << 10;
/// A page that would have more text ends early.
const PAGE_BYTES: usize = 1 << 20;

pub(super) fn route() -> Route {
    let mut record = shapes::record();
    record["title"] = "CutRecord".into();
    record["properties"]["value_bytes"] = count();
    let page = object([
        ("version", count()),
        ("removed", count()),
        ("next", nullable(count())),
        ("gaps", list(shapes::gap())),
        ("records", list(record)),
    ]);
    Route::get("/v1/history", "showHistory", page_of)
        .summary("A page of a key's records, newest first")
        .about(
            "`version` is the key's last, and those up to `removed` are gone. `next` is the \
             `before` of the next page. A value of over 16 KiB is cut, and `value_bytes` then \
             gives its size.",
        )
        .query("key", text(), "The key")
        .required()
        .query("before", count(), "Only versions below this")
        .query("limit", count(), "From 1 to 1,000 records; 50 by default")
        .gives(JSON, page)
}

async fn page_of(call: Call) -> Answer {
    let client = call.client().await?;
    let key = call.query.text("key").unwrap_or_default();
    let limit = call.query.count("limit")?.unwrap_or(USUAL_RECORDS);
    if !(1..=MOST_RECORDS).contains(&limit) {
        return Err(Problem::bad_input(format!("limit: use 1 to {MOST_RECORDS}")));
    }
    let (before, start) = (call.query.count("before")?, client.key_start(key).await?);
    let end = before.unwrap_or(u64::MAX).min(start.version.0 + 1);
    let oldest = start.removed.0 + 1;
    let mut page = Page { first: end.saturating_sub(limit).max(oldest), ..Page::default() };

    let decoder = call.shared.gateway.schemas.decoder(&client, false);
    let wanted = end.saturating_sub(page.first);
    let mut reader = client.read(key).from_version(Version(page.first)).limit(wanted).await?;
    while let Some(event) = reader.next_event().await? {
        match event {
            Event::Record(record) if record.version().0 >= end => break,
            Event::Record(record) => {
                decoder.learn(slice::from_ref(&record)).await?;
                page.add(&record, &decoder);
            }
            Event::Gap(gap) if page.gaps.len() < MOST_RECORDS as usize => page.gaps.push(gap),
            _ => {}
        }
    }
    let next = json!(Some(page.first).filter(|&first| first > oldest));
    let gaps = json!(page.gaps.iter().map(gap::facts).collect::<Vec<_>>());
    let (version, removed) = (start.version, start.removed);
    let head = format!(
        r#"{{"version":{version},"removed":{removed},"next":{next},"gaps":{gaps},"records":["#
    );
    let records = Vec::from_iter(page.records.into_iter().map(|record| record.1)).join(&b',');
    let body = [head.as_bytes(), &records, b"]}\n"].concat();
    Ok(([(header::CONTENT_TYPE, JSON)], body).into_response())
}

#[derive(Default)]
struct Page {
    /// The lowest version that it covers.
    first: u64,
    /// Each one's version and JSON, newest first.
    records: VecDeque<(Version, Vec<u8>)>,
    bytes: usize,
    gaps: Vec<Gap>,
}

impl Page {
    /// Adds a newer record, and leaves older ones to the next page if there is no room.
    fn add(&mut self, record: &Record, decoder: &Decoder) {
        let json = decoder.show(record, Shown::of(record, &mut Vec::new()), cut);
        self.bytes += json.len();
        while self.bytes > PAGE_BYTES
            && let Some((version, oldest)) = self.records.pop_back()
        {
            (self.first, self.bytes) = (version.0 + 1, self.bytes - oldest.len());
        }
        self.records.push_front((record.version(), json));
    }
}

/// The JSON of `record`, with the start of its value.
fn cut(record: &Shown<'_>) -> Vec<u8> {
    let whole = record.body.value.filter(|value| value.len() > VALUE_BYTES);
    // Text that was cut within a character would pass for binary.
    let start = whole.map(|value| match str::from_utf8(value) {
        Ok(text) => &value[..text.floor_char_boundary(VALUE_BYTES)],
        Err(_) => &value[..VALUE_BYTES],
    });
    let (body, mut json) = (Body { value: start.or(record.body.value), ..record.body }, Vec::new());
    RecordWriter::new(Form::Json, false).put(&mut json, &Shown { body, ..*record });
    json.truncate(json.len() - "}\n".len());
    json.extend(whole.iter().flat_map(|it| format!(r#","value_bytes":{}"#, it.len()).into_bytes()));
    json.push(b'}');
    json
}
