//! A module for all three points, to see what a module is given and what becomes of a panic.

use std::sync::OnceLock;

use serde_json::json;
use strandlog_guest::{Record, Result, Verdict};

static INITIALIZED: OnceLock<()> = OnceLock::new();

strandlog_guest::export!(
    init = || _ = INITIALIZED.set(()),
    hook = |record| Ok(Verdict::Replace(describe(record)?)),
    filter = |record| Ok(record.is_snapshot),
    fold = |_, record| describe(record),
);

fn describe(record: &Record) -> Result<Option<Vec<u8>>> {
    assert!(record.header("panic").is_none(), "{} asked for it", record.key);
    let text = |bytes: Option<&[u8]>| bytes.map(|it| String::from_utf8_lossy(it).into_owned());
    let headers = record.headers.iter().map(|&(name, value)| (name, text(value)));
    let description = json!({
        "initialized": INITIALIZED.get().is_some(),
        "key": record.key,
        "value_bytes": record.value.map(<[u8]>::len),
        "headers": headers.collect::<Vec<_>>(),
        "id": text(record.id),
        "version": record.version,
        "time": record.time,
        "event_time": record.event_time,
    });
    Ok(Some(description.to_string().into()))
}
