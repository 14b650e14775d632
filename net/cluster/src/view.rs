//! The cluster's keys in etcd, and what they say at one moment. `docs/formats.md` lists them.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use strandlog_model::cluster::{NodeInfo, NodeState};
use strandlog_model::{Error, ErrorKind, Result, ShardId};

use crate::Charter;
use crate::etcd::{Entry, LeaseId, Revision};

pub(crate) const CHARTER: &str = "charter";
pub(crate) const FOUNDER: &str = "founder";

/// A value may gain fields under one format, since nodes of two releases meet in an upgrade.
const FORMAT: u32 = 1;

pub(crate) fn node_key(address: &str) -> String {
    format!("nodes/{address}")
}

pub(crate) fn drain_key(address: &str) -> String {
    format!("drains/{address}")
}

pub(crate) fn shard_key(shard: ShardId) -> String {
    format!("shards/{:04}", shard.0)
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    value: T,
}

pub(crate) fn encode(value: &impl Serialize) -> String {
    serde_json::to_string(&Versioned { format: FORMAT, value }).expect("it holds what JSON can")
}

fn decode<T: DeserializeOwned>(entry: &Entry) -> Result<T> {
    let malformed =
        |_| Error::new(ErrorKind::Failed, format!("etcd's key {:?} is malformed", entry.key));
    match serde_json::from_str::<Versioned<Blank>>(&entry.value).map_err(malformed)?.format {
        FORMAT => serde_json::from_str(&entry.value).map_err(malformed),
        format => Err(Error::new(
            ErrorKind::Unsupported,
            format!("etcd's key {:?} has format {format}; upgrade this node", entry.key),
        )),
    }
}

/// The value of a key that says all by being there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Blank {}

/// What a node says of itself. It leaves its shards out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub node: NodeInfo,
    pub auth: bool,
    pub tls: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Owner {
    pub node: String,
}

/// A key that lasts as long as a lease.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Leased<T> {
    pub value: T,
    pub lease: LeaseId,
    pub revision: Revision,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct View {
    pub charter: Option<Leased<Charter>>,
    pub founder: Option<Leased<Blank>>,
    pub nodes: BTreeMap<String, Leased<Record>>,
    /// The leases of the nodes that have been drained. So a restart ends that.
    pub drained: BTreeSet<i64>,
    pub shards: BTreeMap<ShardId, Leased<Owner>>,
}

fn leased<T: DeserializeOwned>(entry: &Entry) -> Result<Leased<T>> {
    Ok(Leased { value: decode(entry)?, lease: entry.lease, revision: entry.revision })
}

/// The revision to expect of a key that is like `seen`.
pub(crate) fn revision_of<T>(seen: Option<&Leased<T>>) -> Revision {
    seen.map(|it| it.revision).unwrap_or_default()
}

impl View {
    /// It passes over keys that only a later release knows.
    pub fn of(entries: &[Entry]) -> Result<Self> {
        let mut view = Self::default();
        for entry in entries {
            match entry.key.split_once('/').unwrap_or((&entry.key, "")) {
                (CHARTER, "") => view.charter = Some(leased(entry)?),
                (FOUNDER, "") => view.founder = Some(leased(entry)?),
                ("nodes", address) => _ = view.nodes.insert(address.to_owned(), leased(entry)?),
                ("drains", _) => _ = view.drained.insert(entry.lease.0),
                ("shards", number) if let Ok(number) = number.parse() => {
                    view.shards.insert(ShardId(number), leased(entry)?);
                }
                _ => {}
            }
        }
        Ok(view)
    }

    /// Each node with its shards. Those of a node that has just restarted count as its own.
    pub fn nodes(&self) -> Vec<NodeInfo> {
        let each = self.nodes.iter().map(|(address, it)| {
            let is_drained = self.drained.contains(&it.lease.0);
            let state = if is_drained { NodeState::Draining } else { it.value.node.state };
            (&**address, NodeInfo { state, ..it.value.node.clone() })
        });
        let mut nodes: BTreeMap<_, _> = each.collect();
        for (&shard, owner) in &self.shards {
            nodes.get_mut(&*owner.value.node).into_iter().for_each(|it| it.shards.push(shard));
        }
        nodes.into_values().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn view(keys: &[(&str, &str, i64)]) -> Result<View> {
        let entry = |&(key, value, lease): &(&str, &str, i64)| Entry {
            key: key.into(),
            value: value.into(),
            lease: LeaseId(lease),
            revision: Revision(1),
        };
        View::of(&keys.iter().map(entry).collect::<Vec<_>>())
    }

    #[test]
    fn the_keys_of_format_1_read_as_ever_and_may_gain_fields() {
        let node = r#"{"format":1,"auth":false,"tls":false,"new":0,
            "node":{"address":"a:1","max_shards":2,"failures":{"3":"full"}}}"#;
        let view = view(&[
            ("charter", r#"{"format":1,"identity":"x","shards":4,"era":7}"#, 0),
            ("nodes/a:1", node, 5),
            ("drains/a:1", r#"{"format":1}"#, 5),
            ("shards/0002", r#"{"format":1,"node":"a:1"}"#, 5),
            ("later/kind", "?", 0),
        ])
        .unwrap();
        let [node] = &view.nodes()[..] else { panic!() };
        assert_eq!((node.state, &node.shards[..]), (NodeState::Draining, &[ShardId(2)][..]));
        assert_eq!((&*node.failures[&3], view.charter.unwrap().value.era), ("full", 7));
    }

    #[test]
    fn a_later_format_is_refused_by_name() {
        let error = view(&[("charter", r#"{"format":2}"#, 0)]).unwrap_err();
        assert!(error.message().contains("format 2; upgrade"), "{error}");
    }
}
