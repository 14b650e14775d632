//! `group`: durable subscriptions, and the keys that are stuck in them.

mod args;

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use strandlog_client::Client;
use strandlog_model::{Error, ErrorKind, GroupChange, GroupInfo, Pattern, Version};
use strandlog_text::input::start;

pub use self::args::Command;
use crate::args::Global;
use crate::exit::Done;
use crate::output::{Facts, Print, count, report, tell};

/// Groups whose status is asked for at once.
const CALLS: usize = 16;
/// Stuck keys that are aligned as one table. There may be millions.
const PAGE: usize = 1000;

/// Runs the command.
pub async fn run(command: Command, global: &Global) -> Done {
    let (client, json) = (global.connect().await?, global.json);
    match command {
        Command::Create { group, pattern, from, settings } => {
            let mut change = settings.change();
            if let Some(from) = from {
                let from = start::of_new_group(&client, &group.name, "--from", &from, &global.tz);
                change.from = Some(from.await?);
            }
            report::group(&client.create_group(&group.name, pattern, change).await?).print(json)
        }
        Command::Set { group, settings } => {
            let change = settings.change();
            if change == GroupChange::new() {
                return Err(Error::bad_input(
                    "name a setting; `strandlog group set --help` lists them",
                )
                .into());
            }
            report::group(&client.set_group(&group.name, change).await?).print(json)
        }
        Command::List => list(&client, json).await,
        Command::Show(group) => {
            let (group, status) =
                tokio::try_join!(client.group(&group.name), client.group_status(&group.name))?;
            report::group_with_status(&group, &status, json).print(json)
        }
        Command::Delete(group) => {
            let info = client.group(&group.name).await;
            client.delete_group(&group.name).await?;
            if let Ok(info) = info
                && let Ok(topic) = client.topic(info.pattern.topic()).await
                && topic.settings.commit_group.as_ref() == Some(&info.name)
            {
                let topic = topic.name;
                tell(
                    "warning",
                    format_args!(
                        "it was the commit group of {topic}, so appends are refused until `strandlog topic set {topic} --commit-group none`"
                    ),
                );
            }
            let done = report::deleted(&group.name);
            done.print_or(json, format_args!("deleted the group {}", group.name))
        }
        Command::Stuck { group, older_than } => stuck(&client, &group.name, older_than, json).await,
        Command::Why { group, key } => {
            report::key(&client.why(&group.name, key).await?, json).print(json)
        }
        Command::Retry { group, pattern } => {
            let keys = client.retry(&group.name, pattern).await?;
            let done = report::retried(keys);
            done.print_or(json, format_args!("retrying {}", count(keys, "key")))
        }
        Command::Skip { group, key, version } => {
            let version = client.skip(&group.name, &key, version.map(Version)).await?;
            let done = report::skipped(key.as_str(), version);
            done.print_or(json, format_args!("skipped version {version} of {key}"))
        }
        Command::Reset { group, pattern, from } => {
            let pattern = pattern.as_ref().map(Pattern::as_str);
            let from = start::parse("--from", &from, &global.tz)?;
            client.reset_group(&group.name, pattern, from).await?;
            let done = report::reset(&group.name, pattern, from);
            let (keys, from) = (pattern.unwrap_or("all keys"), report::start(from));
            done.print_or(json, format_args!("{} starts over from {from} for {keys}", group.name))
        }
    }
}

async fn list(client: &Client, json: bool) -> Done {
    let describe = async |group: GroupInfo| match client.group_status(&group.name).await {
        Ok(status) => Ok(Some(report::group_with_status(&group, &status, json))),
        // It was deleted since it was listed.
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    };
    let groups = stream::iter(client.groups().await?).map(describe).buffered(CALLS);
    let groups: Vec<_> = groups.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
    let columns =
        ["name", "pattern", "unacked", "unread", "waiting_keys", "blocked_keys", "consumers"];
    Facts::print_list(&groups, json, &columns)
}

async fn stuck(client: &Client, group: &str, older_than: Option<Duration>, json: bool) -> Done {
    let columns = ["key", "state", "version", "attempts", "behind", "age", "reason"];
    let (mut keys, mut page) = (client.stuck_keys(group, older_than).await?, Vec::new());
    while let Some(key) = keys.next().await? {
        page.push(report::key(&key, json));
        if page.len() == PAGE {
            Facts::print_list(&std::mem::take(&mut page), json, &columns)?;
        }
    }
    Facts::print_list(&page, json, &columns)
}
