//! The commands, and the flags that they all take.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use jiff::tz::TimeZone;
use strandlog_client::{Client, ClientBuilder, DEFAULT_SERVER};
use strandlog_model::{Error, Result, Timestamp, check_name};

use crate::notation::time;
use crate::output::trouble;
use crate::{
    append, bench, cluster, consume, delete, doctor, encryption, extension, group, import, keys,
    read, schema, serve, snapshot, stats, table, tenant, token, top, topic, verify,
};

const EPILOGUE: &str = "\
A first stream:
  strandlog serve
  strandlog append orders/bid/42 created
  strandlog read 'orders/**'

Exit codes: 0 done, 1 failed, 2 bad input, 3 version conflict.";

/// More than all the authorities that a system trusts.
const CA_BYTES: u64 = 16 << 20;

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
    /// The server or any node of a cluster, or several addresses to try in turn [default: 127.0.0.1:7420]
    #[arg(long, global = true, env = "STRANDLOG_SERVER", value_name = "ADDR[,ADDR…]")]
    pub server: Option<String>,
    /// The token, for a server that has --auth; other users can see a flag, but not the variable
    #[arg(long, global = true, env = "STRANDLOG_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Use TLS, and trust the certificates in this PEM file
    #[arg(long, global = true, env = "STRANDLOG_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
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
    Serve(Box<serve::Args>),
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
    /// Add, list and show schemas, and describe topics in AsyncAPI
    #[command(subcommand)]
    Schema(schema::Command),
    /// Add, list and remove WASM hooks, filters and folds
    #[command(subcommand)]
    Extension(extension::Command),
    /// Keep Apache Iceberg tables of patterns up to date
    #[command(subcommand)]
    Table(table::Command),
    /// Create, limit, meter and delete tenants
    #[command(subcommand)]
    Tenant(tenant::Command),
    /// Create, list and revoke tokens
    #[command(subcommand)]
    Token(token::Command),
    /// Show the nodes of a cluster, and drain one
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Wait until all that was acknowledged so far is in the object store
    Flush,
    /// Print the server's counters
    Stats(stats::Args),
    /// Watch rates, latencies and the groups that are behind
    Top(top::Args),
    /// Check this machine's kernel, limits and disk
    Doctor(doctor::Args),
    /// Check a stopped server's files, and repair them
    Verify(verify::Args),
    /// Make keys for encryption at rest, and see which are still needed
    #[command(subcommand)]
    Encryption(encryption::Command),
    /// Run a workload and measure it
    Bench(bench::Args),
    /// Print a shell's script that completes commands and flags
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command into a directory
    #[command(hide = true)]
    Man { directory: PathBuf },
}

impl Global {
    /// Connects to the server.
    pub async fn connect(&self) -> Result<Client> {
        self.client()?.connect(self.addresses()).await
    }

    /// The server's addresses.
    pub fn addresses(&self) -> &str {
        self.server.as_deref().unwrap_or(DEFAULT_SERVER)
    }

    /// A client with the token and the trust that were given.
    pub fn client(&self) -> Result<ClientBuilder> {
        let mut client = Client::builder().on_trouble(trouble::hear);
        if let Some(token) = self.token.as_ref().filter(|token| !token.trim().is_empty()) {
            client = client.token(token);
        }
        let Some(path) = &self.tls_ca else { return Ok(client) };
        let mut pem = Vec::new();
        match File::open(path).and_then(|file| file.take(CA_BYTES).read_to_end(&mut pem)) {
            Ok(_) => Ok(client.tls_ca(pem)),
            Err(error) => {
                Err(Error::bad_input(format!("cannot read --tls-ca {}: {error}", path.display())))
            }
        }
    }

    /// Reads the time given to `flag`, if one was. Clap cannot, since it depends on `--tz`.
    pub fn time(&self, flag: &str, text: Option<&str>) -> Result<Option<Timestamp>> {
        text.map(|text| time::argument(flag, text, &self.tz)).transpose()
    }
}

/// Checks the name of a topic, a group or a tenant before any server is asked.
pub fn name_of(what: &'static str) -> impl Fn(&str) -> Result<String> + Clone {
    move |name| check_name(what, name).map(|()| name.to_owned())
}

/// The name that a flag gives, unless it lifts its setting.
pub fn name_or_none(text: &str) -> Option<String> {
    (!["", "none"].contains(&text)).then(|| text.to_owned())
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn no_two_flags_clash() {
        super::Cli::command().debug_assert();
    }
}
