//! `table`: Iceberg tables of patterns.

use crate::args::Global;
use crate::exit::Done;
use crate::output::Facts;

/// What to do with tables.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Commit what is there
    Sync { name: String },
}

/// Runs the command.
pub async fn run(Command::Sync { name }: Command, global: &Global) -> Done {
    let status = global.connect().await?.sync_table(&name).await?;
    Facts::default().with("records", status.records).print(global.json)
}
