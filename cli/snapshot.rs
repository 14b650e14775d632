//! `snapshot`: one value in place of a key's history.

use std::ffi::OsString;

use strandlog_model::Key;

use crate::args::Global;
use crate::exit::Done;
use crate::output::{Print, results};
use crate::value;

/// The flags of `snapshot`.
#[derive(clap::Args)]
pub struct Args {
    /// The key
    key: Key,
    /// The value; without it, all of stdin
    #[arg(allow_negative_numbers = true)]
    value: Option<OsString>,
    /// The last version that the value stands for
    #[arg(long, value_name = "VERSION", value_parser = clap::value_parser!(u64).range(1..))]
    through: u64,
}

/// Runs the command.
pub async fn run(Args { key, value, through }: Args, global: &Global) -> Done {
    let value = value::take(value, "compress it, or split the state over several keys")?;
    global.connect().await?.snapshot(&key, through, value).await?;
    results::snapshot(key.as_str(), through)
        .print_or(global.json, format_args!("{key} has a snapshot through version {through}"))
}
