//! `delete`: all records of one key.

use strandlog_client::Deletion;
use strandlog_model::Key;

use crate::args::Global;
use crate::exit::Done;
use crate::output::{Print, count, results};

/// The flags of `delete`.
#[derive(clap::Args)]
pub struct Args {
    /// One key; a pattern is refused
    key: Key,
}

/// Runs the command.
pub async fn run(Args { key }: Args, global: &Global) -> Done {
    let deletion = global.connect().await?.delete(&key).await?;
    let Deletion { version, records, .. } = deletion;
    let sentence = match records {
        0 => format!("{key} had no records to read"),
        _ => format!("deleted {} of {key}, through version {version}", count(records, "record")),
    };
    results::deleted(key.as_str(), &deletion).print_or(global.json, sentence)
}
