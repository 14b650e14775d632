//! Adding, listing, showing and deleting schemas.

use strandlog_model::{SchemaInfo, SchemaVersion};

use super::{Command, asyncapi, file};
use crate::args::Global;
use crate::exit::Done;
use crate::output::{self, Facts, Out, Print, time};

/// Runs the command.
pub async fn run(command: Command, global: &Global) -> Done {
    let json = global.json;
    match command {
        Command::Add { name, file, format, message } => {
            let source = file::read(&file, format, message)?;
            let added = global.connect().await?.add_schema(&name, source).await?;
            facts(&added)
                .print_or(json, format_args!("the schema {name} is at version {}", added.version))
        }
        Command::List => {
            let all: Vec<_> = global.connect().await?.schemas().await?.iter().map(facts).collect();
            Facts::print_list(&all, json, &["name", "version", "format", "created"])
        }
        Command::Show { name, version } => {
            let SchemaVersion { info, source } =
                global.connect().await?.schema(&name, version).await?;
            if json {
                return facts(&info)
                    .with("message", source.message)
                    .with("text", source.text)
                    .print(true);
            }
            let mut out = Out::open()?;
            // A tab is escaped like any control character, and the text is to stay a schema.
            source.text.lines().for_each(|line| out.line(line.replace('\t', "    ")));
            out.flush()
        }
        Command::Delete { name, yes } => {
            let client = global.connect().await?;
            if !yes {
                client.schema(&name, None).await?;
                let deed =
                    format!("delete the schema {name}, and leave its binary records as bytes");
                output::confirm(&deed, "nothing was deleted")?;
            }
            client.delete_schema(&name).await?;
            let done = Facts::default().with("name", &*name).with("deleted", true);
            done.print_or(json, format_args!("deleted the schema {name}"))
        }
        Command::Asyncapi => asyncapi::print(global).await,
    }
}

fn facts(schema: &SchemaInfo) -> Facts {
    Facts::default()
        .with("name", &*schema.name)
        .with("version", schema.version)
        .with("format", schema.format.to_string())
        .with("created", time::text(schema.created))
}
