//! `table`: Iceberg tables of patterns.

use std::time::Duration;

use strandlog_client::Client;
use strandlog_model::{Error, Pattern, Result, TableInfo, TableSettings, TableStatus};

use crate::args::Global;
use crate::exit::Done;
use crate::notation::duration;
use crate::output::{Facts, Print, count, tell};

/// How often, and how far apart, it asks again about tables that the server has yet to open.
const LOOKS: (u32, Duration) = (150, Duration::from_millis(20));

/// What to do with tables.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Have the server keep a table of all records that match a pattern
    Create(Create),
    /// Commit all that is acknowledged, and print the table's `metadata_location`
    Sync {
        /// The table's name
        name: String,
    },
    /// Show a table's settings, how far it has got, and what holds it up
    Show {
        /// The table's name
        name: String,
    },
    /// List the tables
    List,
    /// Stop keeping a table up to date; its files stay
    Delete {
        /// The table's name
        name: String,
        /// Accepted as other deletes take it; this one asks nothing
        #[arg(long, hide = true)]
        yes: bool,
    },
}

/// A new table.
#[derive(clap::Args)]
pub struct Create {
    /// The table's name; in a catalog, NAME or NAMESPACE.NAME
    name: String,
    /// The keys whose records it gets, such as 'orders/**'
    pattern: String,
    /// Where its files go: a directory of the server's machine, file:///PATH or s3://BUCKET/PREFIX
    #[arg(long, value_name = "URL")]
    warehouse: String,
    /// An Iceberg REST catalog [default: none; readers take the table's directory]
    #[arg(long, value_name = "URL")]
    catalog: Option<String>,
    /// How long a record may wait for its commit [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    commit_after: Option<Duration>,
    /// Whose records it gets [default: the token's tenant]
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
}

impl Create {
    fn settings(&self) -> Result<TableSettings> {
        let mut warehouse = self.warehouse.clone();
        // The server has another working directory. What has a colon is more likely a URL.
        if !warehouse.starts_with('/') && !warehouse.contains(':') {
            warehouse = absolute(&warehouse).ok_or_else(|| {
                Error::bad_input(format!("--warehouse {warehouse:?} is neither a path nor a URL"))
            })?;
        }
        let settings = TableSettings::new(Pattern::new(&self.pattern)?, "iceberg");
        let mut settings = settings.with("warehouse", warehouse);
        settings.options.extend(self.catalog.clone().map(|url| ("catalog".to_owned(), url)));
        settings.commit_after = self.commit_after;
        Ok(settings)
    }
}

fn absolute(relative: &str) -> Option<String> {
    let mut path = std::env::current_dir().ok().filter(|_| !relative.is_empty())?;
    for part in relative.split('/') {
        match part {
            "" | "." => {}
            ".." => _ = path.pop(),
            name => path.push(name),
        }
    }
    path.into_os_string().into_string().ok()
}

/// Runs the command.
pub async fn run(command: Command, global: &Global) -> Done {
    let (client, json) = (global.connect().await?, global.json);
    match command {
        Command::Create(create) => {
            client.create_table(&create.name, create.tenant.as_deref(), create.settings()?).await?;
            show(&client, &create.name).await?.print(json)
        }
        Command::Sync { name } => {
            let status = client.sync_table(&name).await?;
            if let Some(last) = &status.last_gap {
                let gaps = count(status.gaps, "gap");
                tell("gap", format_args!("the table {name} has {gaps}; the last: {last}"));
            }
            with_status(Facts::default().with("name", name), status).print(json)
        }
        Command::Show { name } => show(&client, &name).await?.print(json),
        Command::List => {
            let tables = once_open(async || client.tables().await).await?;
            let tables: Vec<_> = tables.into_iter().map(facts).collect();
            Facts::print_list(&tables, json, &["name", "pattern", "records", "gaps", "error"])
        }
        Command::Delete { name, yes: _ } => {
            client.delete_table(&name).await?;
            let done = Facts::default().with("name", &*name).with("deleted", true);
            done.print_or(json, format_args!("deleted the table {name}; its files stay"))
        }
    }
}

type Table = (TableInfo, TableStatus);

async fn show(client: &Client, name: &str) -> Result<Facts> {
    let mut one = once_open(async || Ok(vec![client.table(name).await?])).await?;
    Ok(facts(one.remove(0)))
}

async fn once_open(ask: impl AsyncFn() -> Result<Vec<Table>>) -> Result<Vec<Table>> {
    for _ in 1..LOOKS.0 {
        match ask().await? {
            tables if tables.iter().any(|it| it.1.is_opening) => tokio::time::sleep(LOOKS.1).await,
            tables => return Ok(tables),
        }
    }
    ask().await
}

fn facts((TableInfo { name, settings, .. }, status): Table) -> Facts {
    let commit_after = settings.commit_after.unwrap_or(TableSettings::COMMIT_AFTER);
    let facts = Facts::default().with("name", name).with("pattern", settings.pattern.as_str());
    let facts = facts.with("sink", settings.sink);
    let facts = settings.options.into_iter().fold(facts, |all, (name, it)| all.with(&name, it));
    with_status(facts.with("commit_after", duration::exact(commit_after)), status)
}

fn with_status(facts: Facts, status: TableStatus) -> Facts {
    // Until a table could be opened, nobody knows what it has.
    let is_known = !status.is_opening && (status.error.is_none() || !status.facts.is_empty());
    let known = |figure: u64| is_known.then_some(figure);
    let facts = status.facts.into_iter().fold(facts, |all, (name, it)| all.with(&name, it));
    facts
        .with("records", known(status.records))
        .with("gaps", known(status.gaps))
        .with("missed", known(status.missed))
        .with("last_gap", status.last_gap)
        .with("error", status.error)
}
