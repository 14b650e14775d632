//! `cluster`: its nodes, and taking one out of service. None of it needs a shard to have an owner.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde_json::{Value, json};
use strandlog_client::{ClusterStatus, NodeInfo, NodeState};
use strandlog_model::{Error, ShardId};

use crate::args::Global;
use crate::exit::Done;
use crate::notation::duration;
use crate::output::{self, Facts, Print, count};

/// What to do with a cluster.
#[derive(clap::Subcommand)]
pub enum Command {
    /// List the nodes and their shards
    Status,
    /// Move all of a node's shards to the others, so that it can stop with no failed request
    Drain {
        /// Its address, as `cluster status` shows it
        node: String,
    },
    /// Let a drained node take shards again
    Resume {
        /// Its address, as `cluster status` shows it
        node: String,
    },
}

/// Runs the command.
pub async fn run(command: Command, global: &Global) -> Done {
    let (lobby, json) = (global.client()?.lobby(global.addresses()).await?, global.json);
    let done = |node: &str, drained| Facts::default().with("node", node).with("drained", drained);
    match command {
        Command::Status => show(&lobby.cluster_status().await?, json),
        Command::Drain { node } => {
            lobby.drain(&node).await?;
            done(&node, true).print_or(json, format_args!("{node} has no shards, and takes none"))
        }
        Command::Resume { node } => {
            lobby.resume(&node).await?;
            done(&node, false).print_or(json, format_args!("{node} takes shards again"))
        }
    }
}

fn show(status: &ClusterStatus, json: bool) -> Done {
    let mut rows: Vec<_> = status.nodes.iter().map(|node| facts(node, status, json)).collect();
    let unowned = status.unowned();
    if !unowned.is_empty() {
        let row = Facts::default().with("address", Value::Null).with("state", "unowned");
        rows.push(row.with("shards", shards(&unowned, json)));
    }
    Facts::print_list(&rows, json, &["address", "state", "version", "shards"])?;
    if !json {
        status.nodes.iter().for_each(tell_failures);
    }
    let Some(trouble) = &status.trouble else { return Ok(()) };
    let message = format!("what {} knows may be out of date: {trouble}", status.node);
    Err(Error::unavailable(message).into())
}

fn facts(node: &NodeInfo, status: &ClusterStatus, json: bool) -> Facts {
    let state = match node.state {
        NodeState::Draining if node.shards.is_empty() => "drained",
        NodeState::Draining => "draining",
        NodeState::NoStore => "no_store",
        _ => "serving",
    };
    Facts::default()
        .with("address", &*node.address)
        .with("state", state)
        .with("version", &*node.version)
        .with("shards", shards(&node.shards, json))
        .with("max_shards", node.max_shards)
        .with("lease", status.lease.map(duration::exact))
        .with("http", node.http.clone())
        .with("kafka", node.kafka.clone())
        .with("failures", json!(node.failures))
}

fn tell_failures(node: &NodeInfo) {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for (&shard, reason) in &node.failures {
        by_reason.entry(reason).or_default().push(ShardId(shard));
    }
    for (reason, shards) in by_reason {
        let (many, which) = (count(shards.len() as u64, "shard"), ranges(&shards));
        output::tell(
            "note",
            format_args!("{} cannot open {many} ({which}): {reason}", node.address),
        );
    }
}

/// A list for programs, and for people how many and which.
fn shards(shards: &[ShardId], json: bool) -> Value {
    match shards.len() {
        _ if json => shards.iter().map(|shard| shard.0).collect(),
        0 => "0".into(),
        many => format!("{many} ({})", ranges(shards)).into(),
    }
}

/// Like `0-3,8`.
fn ranges(shards: &[ShardId]) -> String {
    let mut text = String::new();
    for run in shards.chunk_by(|a, b| a.0.checked_add(1) == Some(b.0)) {
        _ = match run {
            [first, .., last] => write!(text, "{first}-{last},"),
            _ => write!(text, "{},", run[0]),
        };
    }
    text.pop();
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbouring_shards_are_shown_as_ranges() {
        let shown = |ids: &[u16]| shards(&Vec::from_iter(ids.iter().map(|&id| id.into())), false);
        assert_eq!(shown(&[0, 1, 2, 3, 8, 10, 11]), "7 (0-3,8,10-11)");
        assert_eq!(shown(&[u16::MAX, 0]), "2 (65535,0)");
        assert_eq!(shown(&[]), "0");
    }
}
