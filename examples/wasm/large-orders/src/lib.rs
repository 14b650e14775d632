//! A filter: keeps the orders that are worth 10,000 or more, which takes two fields to tell.

use serde::Deserialize;
use strandlog_guest::{Record, Result};

strandlog_guest::export!(filter = is_large);

#[derive(Deserialize)]
struct Order {
    price: f64,
    volume: f64,
}

fn is_large(record: &Record) -> Result<bool> {
    // A value that is no order is an error, so that it is not dropped in silence.
    let order: Order = serde_json::from_slice(record.value.ok_or("the value is null")?)?;
    Ok(order.price * order.volume >= 10_000.0)
}
