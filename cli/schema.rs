//! `schema`: adding, listing and showing.

use std::path::PathBuf;

use strandlog_model::{Error, SchemaFormat, SchemaSource};

use crate::args::Global;
use crate::exit::Done;
use crate::output::Facts;

/// What to do with schemas.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a JSON Schema, or its next version
    Add { name: String, file: PathBuf },
}

/// Runs the command.
pub async fn run(Command::Add { name, file }: Command, global: &Global) -> Done {
    let text = std::fs::read_to_string(file).map_err(|error| Error::io("read", &error))?;
    let source = SchemaSource::new(SchemaFormat::Json, text);
    let added = global.connect().await?.add_schema(&name, source).await?;
    Facts::default().with("name", name).with("version", added.version).print(global.json)
}
