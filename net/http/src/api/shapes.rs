//! The shapes of the lines and the answers that are about records.

use serde_json::Value;

use crate::openapi;
use crate::shape::{
    any, count, duration, either, flag, list, loose, map, named, nullable, object, text, time,
    words,
};

pub(super) const BYTES: &str = "application/octet-stream";
pub(super) const KEY: &str = "A key, like orders/bid/42. Its slashes may be written %2F";
pub(super) const PATTERN: &str = "A key, or a pattern like orders/*/42 or orders/**";
pub(super) const ZONE: &str = "The zone of times without an offset; UTC by default";

/// A header's value, or a reply.
fn bytes() -> Value {
    nullable(either([text(), object([("base64", text())])]))
}

fn headers() -> Value {
    named("Headers", map(either([bytes(), list(bytes())])))
}

/// A record as it is read or delivered.
pub(crate) fn record() -> Value {
    let members = object([
        ("key", text()),
        ("version", count()),
        ("snapshot?", flag()),
        ("seq?", count()),
        ("time", time()),
        ("event_time", nullable(time())),
        ("headers", headers()),
        ("header_order?", list(text())),
        ("schema?", text()),
        ("schema_version?", count()),
        ("value?", nullable(text())),
        ("value_base64?", text()),
        ("attempt?", count()),
        ("epoch?", count()),
    ]);
    named("Record", members)
}

/// A record as it is appended. The other members of a [`record`] are passed over.
pub(super) fn new_record() -> Value {
    let members = object([
        ("key", text()),
        ("value?", any()),
        ("value_base64?", nullable(text())),
        ("event_time?", any()),
        ("headers?", headers()),
        ("id?", any()),
        ("expect_version?", count()),
    ]);
    named("NewRecord", loose(members))
}

/// The line that stands where records are missing.
pub(crate) fn gap() -> Value {
    let gap = object([
        ("reason", words(["lost", "damaged", "removed", "other"])),
        ("topic", text()),
        ("shard", count()),
        ("records", nullable(count())),
        ("since", nullable(time())),
        ("until", nullable(time())),
        ("detail", text()),
    ]);
    named("Gap", object([("gap", gap)]))
}

/// The last line of a stream that has failed.
pub(crate) fn error() -> Value {
    named("Error", object([("error", openapi::problem())]))
}

pub(super) fn appended() -> Value {
    let members = object([
        ("key", text()),
        ("version", count()),
        ("duplicate", flag()),
        ("reply?", text()),
        ("reply_base64?", text()),
        ("replies?", map(bytes())),
    ]);
    named("Appended", members)
}

/// What a consumer says about one record.
pub(super) fn answer() -> Value {
    let members = object([
        ("op?", words(["ack", "nack", "extend"])),
        ("key", text()),
        ("version", count()),
        ("epoch?", count()),
        ("delay?", duration()),
        ("reason?", text()),
        ("reply?", any()),
        ("reply_base64?", text()),
    ]);
    named("Answer", loose(members))
}
