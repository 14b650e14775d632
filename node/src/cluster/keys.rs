//! Sees to it that every node can read what any other writes.
//!
//! A scheme gets its [mark](crate::store::schemes) only once all running nodes can read it, and
//! no node joins that cannot read all that have one. Until then, a node with a new key goes on
//! writing under the former. So a key changes by two rounds of restarts, and no stop.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_lite::future::block_on;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use strandlog_model::codec::{Coding, Scheme};
use strandlog_model::{Error, ErrorKind, Result};
use strandlog_server::{Cluster, Handle};
use strandlog_tier::{Bucket, Store};

use crate::coding::Keys;
use crate::store::schemes;

/// It is asked about a scheme.
const SERVICE: &str = "keys";

#[derive(Serialize, Deserialize)]
struct Answer {
    /// Whether the node can read that.
    reads: bool,
    /// What it writes.
    writes: Scheme,
}

/// The other nodes, for one that has yet to join.
pub(super) struct Peers<'a> {
    pub cluster: &'a dyn Cluster,
    pub own: &'a str,
    /// How long it waits for one to answer or to lose its lease.
    pub patience: Duration,
}

fn malformed(error: serde_json::Error) -> Error {
    Error::new(ErrorKind::Protocol, format!("another node's word on keys is malformed: {error}"))
}

/// Answers the nodes that start later.
pub(super) fn offer(server: &Handle, coding: Coding) {
    server.offer(SERVICE, move |question: Value, _| {
        let answer = serde_json::from_value(question).map_err(malformed).map(|scheme| {
            json!(Answer { reads: coding.check(scheme).is_ok(), writes: coding.scheme() })
        });
        Box::pin(std::future::ready(answer))
    });
}

impl Peers<'_> {
    fn ask(&self, scheme: Scheme) -> Result<BTreeMap<String, Answer>> {
        let (mut answers, deadline) = (BTreeMap::new(), Instant::now() + self.patience);
        loop {
            let status = block_on(self.cluster.fresh_status())?;
            let mut nodes = status.nodes.iter().map(|node| &node.address);
            let Some(node) = nodes.find(|&it| it != self.own && !answers.contains_key(it)) else {
                return Ok(answers);
            };
            match block_on(self.cluster.call(node, SERVICE, json!(scheme), Arc::default())) {
                Ok(answer) => {
                    answers
                        .insert(node.clone(), serde_json::from_value(answer).map_err(malformed)?);
                }
                Err(error)
                    if error.kind() == ErrorKind::Unavailable && Instant::now() < deadline =>
                {
                    std::thread::sleep(super::RETRY)
                }
                Err(error) => return Err(error.at(format_args!("cannot ask {node} for its keys"))),
            }
        }
    }
}

/// What this node is to write with: `coding`, or the same `keys` under a former one.
/// The others are asked only if its keys differ from the marks.
pub(super) fn settle(
    peers: &Peers,
    bucket: &Bucket,
    coding: &Coding,
    keys: Option<&Keys>,
) -> Result<Coding> {
    let (marked, own) = (block_on(schemes::marked(bucket))?, coding.scheme());
    let (is_new, lacking) = (!own.is_plain() && !marked.contains(&own), lacking(&marked, coding));
    if !is_new && lacking.is_empty() {
        return Ok(coding.clone());
    }
    let answers = peers.ask(own)?;
    for (node, answer) in &answers {
        let checked = coding.check(answer.writes);
        checked.map_err(|error| error.at(format_args!("all that {node} writes")))?;
    }
    if !lacking.is_empty() {
        block_on(schemes::check_objects(bucket, coding))?;
        unmark(bucket, &lacking)?;
    }
    let Some((node, answer)) = answers.iter().find(|(_, answer)| !answer.reads) else {
        return mark(bucket, [own]).map(|()| coding.clone());
    };
    let former = keys.and_then(|keys| keys.under(answer.writes)).ok_or_else(|| {
        Error::bad_input(format!(
            "{node} could not read what this node would write; to encrypt a cluster or change \
             its codec, stop all its nodes, and start them with the same keys"
        ))
    })?;
    tracing::warn!(
        "{node} lacks the key {}, so this node goes on writing under {}; \
         restart it once more when all nodes have the new key",
        own.key,
        answer.writes.key
    );
    Ok(former)
}

/// Those of `schemes` that `coding` cannot read.
pub(super) fn lacking(schemes: &BTreeSet<Scheme>, coding: &Coding) -> Vec<Scheme> {
    schemes.iter().copied().filter(|&scheme| coding.check(scheme).is_err()).collect()
}

pub(super) fn mark(store: &dyn Store, all: impl IntoIterator<Item = Scheme>) -> Result<()> {
    let mut names = all.into_iter().filter(|scheme| !scheme.is_plain()).map(schemes::mark);
    names.try_for_each(|name| block_on(store.create_plain(&name, Vec::new())).map(drop))
}

fn unmark(store: &dyn Store, all: &[Scheme]) -> Result<()> {
    block_on(store.delete(all.iter().copied().map(schemes::mark).collect()))
}
