//! The JSON that answers an append, a snapshot, a delete and a listing of keys.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value, json};
use strandlog_client::{Deletion, KeyInfo, Replied};

use super::Facts;
use super::record::put_number;
use super::time::TimeWriter;
use crate::json::put_string;

/// A record of `key` that is stored, and what its groups replied.
pub fn appended(key: &str, replied: &Replied) -> Facts {
    let Replied { appended, replies, .. } = replied;
    let mut facts = Facts::default()
        .with("key", key)
        .with("version", appended.version.0)
        .with("duplicate", appended.duplicate);
    match (replied.text(), replied.value()) {
        (Some(text), _) => facts = facts.with("reply", text),
        (None, Some(bytes)) => facts = facts.with("reply_base64", BASE64_STANDARD.encode(bytes)),
        (None, None) => {}
    }
    if replies.len() > 1 {
        let each =
            replies.iter().map(|it| (it.group.clone(), it.value.as_deref().map(shown).into()));
        facts = facts.with("replies", each.collect::<Map<_, _>>());
    }
    facts
}

/// A reply in the form of a header's value.
fn shown(reply: &[u8]) -> Value {
    str::from_utf8(reply)
        .map_or_else(|_| json!({"base64": BASE64_STANDARD.encode(reply)}), Value::from)
}

/// A snapshot of `key` that is stored.
pub fn snapshot(key: &str, through: u64) -> Facts {
    Facts::default().with("key", key).with("version", through).with("snapshot", true)
}

/// What a delete of `key` has removed.
pub fn deleted(key: &str, deletion: &Deletion) -> Facts {
    let facts = Facts::default().with("key", key).with("version", deletion.version.0);
    facts.with("records", deletion.records)
}

/// Appends the object of a listed key.
#[inline]
pub fn put_key(out: &mut Vec<u8>, key: &KeyInfo, times: &mut TimeWriter) {
    out.extend_from_slice(b"{\"key\":");
    put_string(out, &key.key);
    put_number(out, ",\"version\":", Some(key.version.0));
    out.extend_from_slice(b",\"time\":\"");
    times.put(out, key.time);
    out.extend_from_slice(b"\"}");
}
