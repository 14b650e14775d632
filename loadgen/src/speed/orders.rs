//! Rows like an exchange's order events, for `import` when it is given no file.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

/// What makes a row's key, below the topic.
pub const KEY: &str = "{direction}/{id}";
/// About how many orders are open at once.
const BOOK: usize = 1000;

/// Writes `rows` events as CSV, the same in every run. An order is created, and later deleted.
pub fn write(path: &Path, rows: u64) -> io::Result<()> {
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
