//! `topic`: settings, size and deletion.

use std::time::Duration;

use strandlog_model::{Durability, Error, Order, TopicChange, TopicInfo};

use crate::args::{Global, name_of};
use crate::exit::Done;
use crate::notation::duration;
use crate::output::{Facts, confirm, count};

/// What to do with topics.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a topic; one with default settings also appears on first use
    Create(Settings),
    /// Change the settings that are named
    Set(Settings),
    /// Print a topic's settings and size
    Show {
        #[arg(value_parser = name_of("topic"))]
        name: String,
    },
    /// List the topics
    List,
    /// Delete a topic and all its records
    Delete {
        #[arg(value_parser = name_of("topic"))]
        name: String,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

/// A topic, and some of its settings.
#[derive(clap::Args)]
pub struct Settings {
    #[arg(value_parser = name_of("topic"))]
    name: String,
    /// Order each key, or the whole topic; fixed once it has records [default: key]
    #[arg(long, value_name = "key|total")]
    order: Option<Order>,
    /// Acknowledge appends from memory, from the device or from the object store [default: disk]
    #[arg(long, value_name = "buffered|disk|store")]
    durability: Option<Durability>,
    /// How long append ids are remembered [default: 1d]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    dedupe_window: Option<Duration>,
}

impl Settings {
    fn change(&self) -> TopicChange {
        let mut change = TopicChange::new();
        change.order = self.order;
        change.durability = self.durability;
        change.dedupe_window = self.dedupe_window;
        change
    }
}

/// Runs the command.
pub async fn run(command: Command, global: &Global) -> Done {
    let (client, json) = (global.connect().await?, global.json);
    match command {
        Command::Create(settings) => {
            facts(&client.create_topic(&settings.name, settings.change()).await?).print(json)
        }
        Command::Set(settings) if settings.change() == TopicChange::new() => {
            Err(Error::bad_input("name a setting: --order, --durability or --dedupe-window").into())
        }
        Command::Set(settings) => {
            facts(&client.set_topic(&settings.name, settings.change()).await?).print(json)
        }
        Command::Show { name } => {
            let (topic, usage) = tokio::try_join!(client.topic(&name), client.topic_usage(&name))?;
            facts(&topic).with("records", usage.records).with("bytes", usage.bytes).print(json)
        }
        Command::List => {
            let topics: Vec<_> = client.topics().await?.iter().map(facts).collect();
            Facts::print_list(&topics, json, &["name", "order", "durability", "dedupe_window"])
        }
        Command::Delete { name, yes } => {
            if !yes {
                let records = count(client.topic_usage(&name).await?.records, "record");
                confirm(
                    &format!("delete the topic {name} and its {records}"),
                    "nothing was deleted",
                )?;
            }
            client.delete_topic(&name).await?;
            let done = Facts::default().with("name", &*name).with("deleted", true);
            done.print_or(json, format_args!("deleted the topic {name}"))
        }
    }
}

fn facts(topic: &TopicInfo) -> Facts {
    Facts::default()
        .with("name", &*topic.name)
        .with("order", topic.settings.order.to_string())
        .with("durability", topic.settings.durability.to_string())
        .with("dedupe_window", duration::exact(topic.settings.dedupe_window))
}
