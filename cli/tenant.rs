//! `tenant`: quotas, usage and deletion.

use strandlog_model::{Error, Result, TenantChange, TenantInfo, TenantUsage};

use crate::args::{Global, name_of};
use crate::exit::Done;
use crate::notation::limit::{Liftable, number, unless_none};
use crate::notation::size;
use crate::output::{Facts, Print, confirm, count};

const QUOTAS: [&str; 7] = [
    "name",
    "max_bytes",
    "append_rate",
    "read_rate",
    "max_connections",
    "max_topics",
    "max_groups",
];
const USAGE: [&str; 8] = [
    "name",
    "bytes_in",
    "bytes_out",
    "bytes_stored",
    "records_in",
    "records_out",
    "records_stored",
    "requests",
];

/// What to do with tenants.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a tenant
    Create(Quotas),
    /// Change the quotas that are named
    Set(Quotas),
    /// Print a tenant's quotas
    Show {
        #[arg(value_parser = name_of("tenant"))]
        name: String,
    },
    /// List the tenants
    List,
    /// Print what one tenant, or each, has used since it was made
    Usage {
        #[arg(value_parser = name_of("tenant"))]
        name: Option<String>,
    },
    /// Delete a tenant with its tokens, topics and groups, and print its last usage
    Delete {
        #[arg(value_parser = name_of("tenant"))]
        name: String,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

/// A tenant, and some of its quotas.
#[derive(clap::Args)]
pub struct Quotas {
    #[arg(value_parser = name_of("tenant"))]
    name: String,
    /// Refuse appends beyond this many stored bytes [default: none]
    #[arg(long, value_name = "SIZE|none", value_parser = unless_none(size::parse))]
    max_bytes: Option<Liftable<u64>>,
    /// Slow its appends to this many bytes a second [default: none]
    #[arg(long, value_name = "SIZE|none", value_parser = unless_none(rate))]
    append_rate: Option<Liftable<u64>>,
    /// Slow its readers and consumers to this many bytes a second [default: none]
    #[arg(long, value_name = "SIZE|none", value_parser = unless_none(rate))]
    read_rate: Option<Liftable<u64>>,
    /// Refuse more clients at once than this [default: none]
    #[arg(long, value_name = "N|none", value_parser = unless_none(number))]
    max_connections: Option<Liftable<u64>>,
    /// Refuse more topics than this [default: none]
    #[arg(long, value_name = "N|none", value_parser = unless_none(number))]
    max_topics: Option<Liftable<u64>>,
    /// Refuse more groups than this [default: none]
    #[arg(long, value_name = "N|none", value_parser = unless_none(number))]
    max_groups: Option<Liftable<u64>>,
}

fn rate(text: &str) -> Result<u64> {
    size::parse(text.trim().strip_suffix("/s").unwrap_or(text))
}

impl Quotas {
    fn change(&self) -> TenantChange {
        let mut change = TenantChange::new();
        change.max_bytes = self.max_bytes;
        change.append_rate = self.append_rate;
        change.read_rate = self.read_rate;
        change.max_connections = self.max_connections;
        change.max_topics = self.max_topics;
        change.max_groups = self.max_groups;
        change
    }
}

/// Runs the command.
pub async fn run(command: Command, global: &Global) -> Done {
    let (client, json) = (global.connect().await?, global.json);
    match command {
        Command::Create(it) => {
            quotas(&client.create_tenant(&it.name, it.change()).await?).print(json)
        }
        Command::Set(it) if it.change() == TenantChange::new() => {
            Err(Error::bad_input("name a quota; `strandlog tenant set --help` lists them").into())
        }
        Command::Set(it) => quotas(&client.set_tenant(&it.name, it.change()).await?).print(json),
        Command::Show { name } => quotas(&client.tenant(&name).await?).print(json),
        Command::List => {
            let tenants: Vec<_> = client.tenants().await?.iter().map(quotas).collect();
            Facts::print_list(&tenants, json, &QUOTAS)
        }
        Command::Usage { name: Some(name) } => {
            usage(&client.tenant_usage(&name).await?).print(json)
        }
        Command::Usage { name: None } => {
            let tenants: Vec<_> = client.usage().await?.iter().map(usage).collect();
            Facts::print_list(&tenants, json, &USAGE)
        }
        Command::Delete { name, yes } => {
            if !yes {
                let TenantUsage { topics, records_stored, .. } = client.tenant_usage(&name).await?;
                let (topics, records) = (count(topics, "topic"), count(records_stored, "record"));
                let deed = format!("delete the tenant {name}, with {topics} and {records}");
                confirm(&deed, "nothing was deleted")?;
            }
            usage(&client.delete_tenant(&name).await?).with("deleted", true).print(json)
        }
    }
}

fn quotas(TenantInfo { name, quotas, .. }: &TenantInfo) -> Facts {
    Facts::default()
        .with("name", &**name)
        .with("max_bytes", quotas.max_bytes)
        .with("append_rate", quotas.append_rate)
        .with("read_rate", quotas.read_rate)
        .with("max_connections", quotas.max_connections)
        .with("max_topics", quotas.max_topics)
        .with("max_groups", quotas.max_groups)
}

fn usage(usage: &TenantUsage) -> Facts {
    Facts::default()
        .with("name", &*usage.name)
        .with("bytes_in", usage.traffic.bytes_in)
        .with("bytes_out", usage.traffic.bytes_out)
        .with("bytes_stored", usage.bytes_stored)
        .with("records_in", usage.traffic.records_in)
        .with("records_out", usage.traffic.records_out)
        .with("records_stored", usage.records_stored)
        .with("requests", usage.traffic.requests)
        .with("topics", usage.topics)
        .with("groups", usage.groups)
        .with("connections", usage.connections)
}
