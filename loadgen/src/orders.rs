//! Rows like an exchange's order events, for a workload that is given no file.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use strandlog_model::{Error, Result};

use crate::Options;

/// What makes a row's key, below the topic.
pub const KEY: &str = "{direction}/{id}";
/// What a row is, as a JSON Schema.
pub const SCHEMA: &str = r#"{
  "type": "object",
  "properties": {
    "id": {"type": "integer", "minimum": 0},
    "timestamp": {"type": "integer"},
    "exchange_timestamp": {"type": "integer"},
    "price": {"type": "number", "minimum": 0},
    "volume": {"type": "number", "minimum": 0},
    "action": {"enum": ["created", "changed", "deleted"]},
    "direction": {"enum": ["bid", "ask"]}
  },
  "required": ["id", "timestamp", "exchange_timestamp", "price", "volume", "action", "direction"],
  "additionalProperties": false
}"#;
/// About how many orders are open at once.
const BOOK: usize = 1000;

/// The user's file, or else one of so many `rows` that it writes under `scratch`.
pub fn file(options: &Options, scratch: &Path, rows: u64) -> Result<PathBuf> {
    match &options.file {
        Some(file) if file.is_file() => Ok(file.clone()),
        Some(file) => Err(Error::bad_input(format!("--file {} is not a file", file.display()))),
        None => {
            let file = scratch.join("orders.csv");
            write(&file, rows).map_err(|error| Error::io("write the rows to import", &error))?;
            Ok(file)
        }
    }
}

/// Writes `rows` events as CSV, the same in every run. An order is created, and later deleted.
fn write(path: &Path, rows: u64) -> io::Result<()> {
    let mut file = BufWriter::new(File::create_new(path)?);
    writeln!(file, "id,timestamp,exchange_timestamp,price,volume,action,direction")?;
    let (mut random, mut open) = (fastrand::Rng::with_seed(rows), Vec::new());
    let (mut last_id, mut millis) = (1_000_000_000_000_000_u64, 1_700_000_000_000_u64);
    for _ in 0..rows {
        let place = random.usize(..2 * BOOK);
        let (action, (id, price, volume, direction)) = if place < open.len() {
            ("deleted", open.swap_remove(place))
        } else {
            last_id += random.u64(1..50_000);
            let direction = if random.bool() { "bid" } else { "ask" };
            let order = (last_id, random.u32(60_000..62_000), random.f64(), direction);
            open.push(order);
            ("created", order)
        };
        millis += random.u64(..12);
        let at_exchange = millis - random.u64(20..100);
        writeln!(file, "{id},{millis},{at_exchange},{price}.0,{volume:.8},{action},{direction}")?;
    }
    file.flush()
}
