//! The commands, and the flags that they all take.

use jiff::tz::TimeZone;
use strandlog_client::{Client, DEFAULT_SERVER};
use strandlog_model::{Result, Timestamp, check_name};

use crate::notation::time;
use crate::{
    append, bench, consume, delete, group, import, keys, read, serve, snapshot, stats, topic,
    verify,
};

const EPILOGUE: &str = "\
A first stream:
  strandlog serve
  strandlog append orders/bid/42 created
  strandlog read 'orders/**'

Exit codes: 0 done, 1 failed, 2 bad input, 3 version conflict.";

/// A durable broker of keyed streams, where a stuck record blocks only its key
#[derive(clap::Parser)]
#[command(name = "strandlog", version, after_help = EPILOGUE, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

/// The flags that work before or after any command.
#[derive(clap::Args)]
#[command(next_help_heading = "Everywhere")]
pub struct Global {
    /// The server, or several addresses to try in turn [default: 127.0.0.1:7420]
    #[arg(long, global = true, env = "STRANDLOG_SERVER", value_name = "ADDR[,ADDR…]")]
    pub server: Option<String>,
    /// Print JSON Lines
    #[arg(long, global = true)]
    pub json: bool,
    /// The zone of times that name no offset, like Europe/Berlin, +05:30 or local
    #[arg(long, global = true, value_name = "ZONE", default_value = "UTC")]
    #[arg(value_parser = time::zone, allow_hyphen_values = true)]
    pub tz: TimeZone,
}

/// What to do.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a server
    Serve(serve::Args),
    /// Append one record to a key
    Append(append::Args),
    /// Append the rows of CSV or JSON files
    Import(import::Args),
    /// Replace a key's history up to a version with one value
    Snapshot(snapshot::Args),
    /// Remove all records of a key
    Delete(delete::Args),
    /// Print the records of a key or a pattern, and follow them live
    Read(read::Args),
    /// List or count keys
    Keys(keys::Args),
    /// Create, inspect and repair groups
    #[command(subcommand)]
    Group(group::Command),
    /// Take a group's records and acknowledge them
    Consume(consume::Args),
    /// Create, change, inspect and delete topics
    #[command(subcommand)]
    Topic(topic::Command),
    /// Wait until all that was acknowledged so far is in the object store
    Flush,
    /// Print the server's counters
    Stats(stats::Args),
    /// Check a stopped server's files, and repair them
    Verify(verify::Args),
    /// Run a workload and measure it
    Bench(bench::Args),
}

impl Global {
    /// Connects to the server.
    pub async fn connect(&self) -> Result<Client> {
        Client::connect(self.server.as_deref().unwrap_or(DEFAULT_SERVER)).await
    }

    /// Reads the time given to `flag`, if one was. Clap cannot, since it depends on `--tz`.
    pub fn time(&self, flag: &str, text: Option<&str>) -> Result<Option<Timestamp>> {
        text.map(|text| time::argument(flag, text, &self.tz)).transpose()
    }
}

/// Checks the name of a topic or a group before any server is asked.
pub fn name_of(what: &'static str) -> impl Fn(&str) -> Result<String> + Clone {
    move |name| check_name(what, name).map(|()| name.to_owned())
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn no_two_flags_clash() {
        super::Cli::command().debug_assert();
    }
}
