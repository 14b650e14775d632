//! `topic`: settings, size and deletion.

use std::time::Duration;

use strandlog_client::Client;
use strandlog_model::{Durability, Error, ErrorKind, Order, TopicChange, TopicInfo};

use crate::args::{Global, name_of, name_or_none};
use crate::exit::Done;
use crate::notation::limit::{Liftable, number, unless_none};
use crate::notation::{duration, size};
use crate::output::{Facts, Print, confirm, count, report, tell};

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
    /// Acknowledge appends from memory, from the device or from the object store [default: disk; in a cluster, store]
    #[arg(long, value_name = "buffered|disk|store")]
    durability: Option<Durability>,
    /// Let a cluster keep it below store, and so lose its newest records when a node fails
    #[arg(long, value_name = "true|false", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    accept_loss: Option<bool>,
    /// How long append ids are remembered [default: 1d]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    dedupe_window: Option<Duration>,
    /// Remove records that are older than this [default: none]
    #[arg(long, value_name = "DURATION|none", value_parser = unless_none(duration::parse))]
    retain_for: Option<Liftable<Duration>>,
    /// Remove the oldest records beyond this size, of which each shard has an even share [default: none]
    #[arg(long, value_name = "SIZE|none", value_parser = unless_none(size::parse))]
    retain_bytes: Option<Liftable<u64>>,
    /// Remove all but each key's newest N records [default: none]
    #[arg(long, value_name = "N|none", value_parser = unless_none(number))]
    keep_last: Option<Liftable<u64>>,
    /// Let those limits also take records that a group is owed, and count them in its `dropped`
    #[arg(long, value_name = "true|false", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    drop_unacked: Option<bool>,
    /// How long a key with no record left keeps its last version [default: 7d]
    #[arg(long, value_name = "DURATION|never", value_parser = unless_none(duration::parse))]
    forget_after: Option<Liftable<Duration>>,
    /// Have appends wait until this group has acknowledged them [default: none]
    #[arg(long, value_name = "GROUP|none")]
    commit_group: Option<String>,
    /// Refuse records that do not fit this schema [default: none]
    #[arg(long, value_name = "SCHEMA|none")]
    schema: Option<String>,
    /// Have this extension refuse or change each record, before the schema sees it [default: none]
    #[arg(long, value_name = "EXTENSION|none")]
    on_append: Option<String>,
    /// Replace a key's history with a snapshot as it grows: last-value, merge-patch or a module [default: none]
    #[arg(long, value_name = "EXTENSION|none")]
    fold: Option<String>,
    /// Fold a key each time it has grown by N records [default: 100]
    #[arg(long, value_name = "N", value_parser = number)]
    fold_after: Option<u64>,
}

impl Settings {
    fn change(&self) -> TopicChange {
        let mut change = TopicChange::new();
        change.order = self.order;
        change.durability = self.durability;
        change.accept_loss = self.accept_loss;
        change.dedupe_window = self.dedupe_window;
        change.retain_for = self.retain_for;
        change.retain_bytes = self.retain_bytes;
        change.keep_last = self.keep_last;
        change.drop_unacked = self.drop_unacked;
        change.forget_after = self.forget_after;
        change.commit_group = self.commit_group.as_deref().map(name_or_none);
        change.schema = self.schema.as_deref().map(name_or_none);
        change.on_append = self.on_append.as_deref().map(name_or_none);
        change.fold = self.fold.as_deref().map(name_or_none);
        change.fold_after = self.fold_after;
        change
    }
}

/// Runs the command.
pub async fn run(command: Command, global: &Global) -> Done {
    let (client, json) = (global.connect().await?, global.json);
    match command {
        Command::Create(settings) => {
            let topic = client.create_topic(&settings.name, settings.change()).await?;
            check_commit_group(&client, &topic).await;
            report::topic(&topic).print(json)
        }
        Command::Set(settings) if settings.change() == TopicChange::new() => {
            Err(Error::bad_input("name a setting; `strandlog topic set --help` lists them").into())
        }
        Command::Set(settings) => {
            let topic = client.set_topic(&settings.name, settings.change()).await?;
            check_commit_group(&client, &topic).await;
            report::topic(&topic).print(json)
        }
        Command::Show { name } => {
            let (topic, usage) = tokio::try_join!(client.topic(&name), client.topic_usage(&name))?;
            report::topic_with_usage(&topic, Some(&usage)).print(json)
        }
        Command::List => {
            let topics: Vec<_> = client.topics().await?.iter().map(report::topic).collect();
            let columns =
                ["name", "order", "durability", "retain_for", "retain_bytes", "keep_last"];
            Facts::print_list(&topics, json, &columns)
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
            let done = report::deleted(&name);
            done.print_or(json, format_args!("deleted the topic {name}"))
        }
    }
}

/// Warns of a commit group that has every append refused. It is no error, since it may be made later.
async fn check_commit_group(client: &Client, topic: &TopicInfo) {
    let Some(name) = &topic.settings.commit_group else { return };
    let fault = match client.group(name).await {
        Ok(group) if group.pattern.topic() != topic.name => "reads another topic",
        Err(error) if error.kind() == ErrorKind::NotFound => "does not exist",
        _ => return,
    };
    let topic = &topic.name;
    tell(
        "warning",
        format_args!("the commit group {name:?} {fault}, so appends to {topic} are refused"),
    );
}
