//! The notice that records are missing.

use serde_json::json;
use strandlog_model::Gap;

use super::{Facts, time};

/// The gap in words, with the times that it lies between.
pub fn text(gap: &Gap) -> String {
    match (gap.since.map(time::text), gap.until.map(time::text)) {
        (Some(since), Some(until)) => format!("{gap}, between {since} and {until}"),
        (None, Some(until)) => format!("{gap}, up to {until}"),
        (_, None) => gap.to_string(),
    }
}

/// The gap as a line among records.
pub fn facts(gap: &Gap) -> Facts {
    let members = json!({
        "reason": gap.reason,
        "topic": gap.topic,
        "shard": gap.shard,
        "records": gap.records,
        "since": gap.since.map(time::text),
        "until": gap.until.map(time::text),
        "detail": text(gap),
    });
    Facts::default().with("gap", members)
}
