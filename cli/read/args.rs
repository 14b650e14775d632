//! The flags of `read`.

use std::path::PathBuf;
use std::time::Duration;

use strandlog_client::{Client, Cursor, ReadBuilder};
use strandlog_model::{Clock, Pattern, Result};

use crate::args::Global;
use crate::notation::duration;

/// Which records to read, and how to print them.
#[derive(clap::Args)]
pub struct Args {
    /// A key, or a pattern like 'orders/*/42' or 'orders/**'
    pattern: Pattern,
    /// Leave out each key's earlier versions
    #[arg(long, value_name = "N")]
    from_version: Option<u64>,
    /// Leave out records before this time, which may be a duration ago
    #[arg(long, value_name = "TIME", allow_negative_numbers = true)]
    since: Option<String>,
    /// Leave out records at this time or later
    #[arg(long, value_name = "TIME", allow_negative_numbers = true)]
    until: Option<String>,
    /// The time that --since, --until and --pace go by
    #[arg(long, value_name = "broker|event", default_value = "broker", value_parser = clock)]
    clock: Clock,
    /// Print only JSON values that pass, like 'price >= 78000'; repeatable, and all must hold
    #[arg(long = "where", value_name = "TEST")]
    tests: Vec<String>,
    /// Print only the records that this extension keeps
    #[arg(long, value_name = "EXTENSION")]
    filter: Option<String>,
    /// Replay N times as fast as it happened
    #[arg(long, value_name = "N")]
    pub pace: Option<f64>,
    /// Of history, print only each key's newest record
    #[arg(long)]
    last: bool,
    /// End after this many records
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Go on with live records
    #[arg(long, short)]
    pub follow: bool,
    /// When falling behind, skip to each key's newest record
    #[arg(long, requires = "follow")]
    conflate: bool,
    /// Print {"caught_up":true} between history and live records
    #[arg(long)]
    pub mark_caught_up: bool,
    /// Resume from the position in this file, and keep it up to date
    #[arg(long, value_name = "FILE")]
    pub cursor: Option<PathBuf>,
    /// Print {"cursor":C} this often, and at the end
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    pub mark_cursor: Option<Duration>,
    /// Resume from a printed cursor
    #[arg(long, value_name = "CURSOR", conflicts_with = "cursor", allow_hyphen_values = true)]
    pub after: Option<Cursor>,
    /// Print values only, one a line
    #[arg(long)]
    pub raw: bool,
    /// Print CSV, with a column for each field of JSON values
    #[arg(long, conflicts_with_all = ["raw", "mark_caught_up", "mark_cursor"])]
    pub csv: bool,
}

impl Args {
    /// The read that the flags describe, from its start.
    pub fn describe(&self, client: &Client, global: &Global) -> Result<ReadBuilder> {
        let mut read = client.read(&self.pattern).clock(self.clock);
        if let Some(version) = self.from_version {
            read = read.from_version(version);
        }
        if let Some(time) = global.time("--since", self.since.as_deref())? {
            read = read.since(time);
        }
        if let Some(time) = global.time("--until", self.until.as_deref())? {
            read = read.until(time);
        }
        read = self.tests.iter().fold(read, ReadBuilder::matching);
        if let Some(extension) = &self.filter {
            read = read.filter(extension);
        }
        if let Some(factor) = self.pace {
            read = read.pace(factor);
        }
        if let Some(records) = self.limit {
            read = read.limit(records);
        }
        if self.last {
            read = read.last();
        }
        if self.follow {
            read = read.follow();
        }
        Ok(if self.conflate { read.conflate() } else { read })
    }
}

fn clock(text: &str) -> Result<Clock, &'static str> {
    match text {
        "broker" => Ok(Clock::Broker),
        "event" => Ok(Clock::Event),
        _ => Err("use broker or event"),
    }
}
