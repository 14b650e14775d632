//! `delete`: all records of one key.

use strandlog_client::Deletion;
use strandlog_model::Key;

use crate::args::Global;
use crate::exit::Done;
use crate::output::{Facts, count};

/// The flags of `delete`.
#[derive(clap::Args)]
pub struct Args {
    /// One key; a pattern is refused
    key: Key,
}

/// Runs the command.
pub async fn run(Args { key }: Args, global: &Global) -> Done {
    let Deletion { version, records, .. } = global.connect().await?.delete(&key).await?;
    let sentence = match records {
        0 => format!("{key} had no records to read"),
        _ => format!("deleted {} of {key}, through version {version}", count(records, "record")),
    };
    let done = Facts::default().with("key", key.as_str()).with("version", version.0);
    done.with("records", records).print_or(global.json, sentence)
}
