//! A fold: adds up an account's entries, such as `{"cents":-250}`.
//!
//! The state has the shape of an entry, so a reader can add a snapshot like any other record.

use serde::{Deserialize, Serialize};
use strandlog_guest::{Record, Result};

strandlog_guest::export!(fold = add);

#[derive(Deserialize, Serialize)]
struct Entry {
    cents: i64,
}

fn add(state: Option<&[u8]>, record: &Record) -> Result<Option<Vec<u8>>> {
    let cents = cents(state)?.checked_add(cents(record.value)?).ok_or("the balance overflows")?;
    Ok(Some(serde_json::to_vec(&Entry { cents })?))
}

fn cents(entry: Option<&[u8]>) -> Result<i64> {
    let Some(entry) = entry else { return Ok(0) };
    Ok(serde_json::from_slice::<Entry>(entry)?.cents)
}
