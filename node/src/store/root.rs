//! What the store's own chain holds: the identity and the catalog.
//!
//! A single server adds only manifests, each with the whole catalog. A cluster adds a tail with the
//! changes of each commit, and a manifest now and then.

use std::collections::BTreeSet;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use strandlog_engine::catalog::{Catalog, Change};
use strandlog_model::codec::Scheme;
use strandlog_model::{Error, ErrorKind, Result, Token, limits};
use strandlog_tier::{Body, Chain, Head, Store};

use super::schemes;
use crate::directory::Identity;

/// Links that are fetched at once.
const LINKS: usize = 16;
/// What a link weighs beside its bytes, for the request that it takes to read it.
pub(crate) const LINK_WEIGHT: usize = 16 << 10;

/// The start of a single server under which every shard last opened.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Served {
    pub owner: u64,
    pub start: u64,
    /// It is uploading its directory to found a cluster, so the store may have only a part of that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_leaving: bool,
}

/// What is fixed when a cluster takes a store.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Founding {
    /// The claim by which it did.
    pub era: u64,
    /// What its nodes show each other.
    pub secret: Token,
}

/// A manifest.
#[derive(Serialize, Deserialize)]
pub(crate) struct Contents {
    pub identity: Identity,
    /// A cluster has none. So a build that would overlook its tails refuses its manifest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub served: Option<Served>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Founding>,
    pub changes: Vec<Change>,
    /// No object needs any other, though some of these may be of no more use. A cluster has marks instead.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub schemes: BTreeSet<Scheme>,
}

impl Contents {
    pub fn encode(&self) -> Body {
        Body::Manifest(serde_json::to_vec(self).expect("a catalog holds only what JSON can"))
    }
}

/// How far the chain has been read, and what a reader from scratch would have to read for that.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Position {
    pub head: Head,
    /// The bytes of the newest manifest.
    pub manifest_bytes: usize,
    /// Those of the links after it, each with [`LINK_WEIGHT`].
    pub weight: usize,
}

impl Position {
    /// The position after the next link.
    pub fn after(self, head: Head, body: &Body) -> Self {
        let (manifest_bytes, weight) = match body {
            Body::Manifest(json) => (json.len(), 0),
            Body::Tail(json) => (self.manifest_bytes, self.weight + LINK_WEIGHT + json.len()),
            Body::Claim(_) | Body::LaterClaim { .. } => {
                (self.manifest_bytes, self.weight + LINK_WEIGHT)
            }
        };
        Self { head, manifest_bytes, weight }
    }

    /// Reads on to the link `last`, and gives the changes on the way.
    /// It fails with [`ErrorKind::Damaged`] also if some of the links have been pruned.
    pub async fn read_to(mut self, store: &dyn Store, last: u64) -> Result<(Self, Vec<Change>)> {
        let links = stream::iter(self.head.number + 1..=last).map(|it| Chain::read(store, it));
        let (mut links, mut changes) = (links.buffered(LINKS), Vec::new());
        while let Some((head, body)) = links.try_next().await? {
            // One who has stalled may have put a claim, in vain, where a pruned link was.
            // The next real link does not go on from that claim.
            let former = match &body {
                Body::Claim(claims) | Body::LaterClaim { claims, .. } => {
                    claims.iter().rev().nth(1).copied()
                }
                _ => Some(head.claim),
            };
            if former != Some(self.head.claim) {
                return Err(malformed(store));
            }
            if let Body::Tail(json) = &body {
                let commit = serde_json::from_slice::<Vec<Change>>(json);
                changes.extend(commit.map_err(|_| malformed(store))?);
            }
            self = self.after(head, &body);
        }
        Ok((self, changes))
    }
}

/// All that the chain holds as of one link.
pub(crate) struct Stored {
    pub identity: Identity,
    pub served: Served,
    pub cluster: Option<Founding>,
    pub catalog: Catalog,
    /// Those of the manifest, or the cluster's marks.
    pub schemes: BTreeSet<Scheme>,
    #[cfg_attr(not(feature = "cluster"), expect(dead_code, reason = "only a cluster reads on"))]
    pub position: Position,
}

fn malformed(store: &dyn Store) -> Error {
    Error::damaged(format!("the catalog in {} is malformed", store.describe("")))
}

impl Stored {
    /// What `store` has as of `head`, unless no server has put anything there.
    pub async fn read(store: &dyn Store, head: Head) -> Result<Option<Self>> {
        if head.manifest == 0 {
            return Ok(None);
        }
        let (first, body) = Chain::read(store, head.manifest).await?;
        let Body::Manifest(json) = &body else { return Err(malformed(store)) };
        let contents = serde_json::from_slice::<Contents>(json).ok();
        let Contents { identity, served, cluster, mut changes, mut schemes } = contents
            .filter(|it| (1..=limits::SHARDS).contains(&it.identity.shards.into()))
            .ok_or_else(|| malformed(store))?;
        let mut position = Position::default().after(first, &body);
        if cluster.is_some() {
            let (end, later) = position.read_to(store, head.number).await?;
            changes.extend(later);
            (position, schemes) = (end, schemes::marked(store).await?);
        }
        let (mut catalog, served) = (Catalog::default(), served.unwrap_or_default());
        changes.iter().for_each(|change| catalog.apply(change));
        Ok(Some(Self { identity, served, cluster, catalog, schemes, position }))
    }

    /// What `store` has now, while its owner may be adding links and pruning them.
    pub async fn newest(store: &dyn Store) -> Result<(Head, Option<Self>)> {
        let mut head = Chain::newest(store).await?;
        loop {
            match Self::read(store, head).await {
                Err(error) if error.kind() == ErrorKind::Damaged => {
                    let failed = std::mem::replace(&mut head, Chain::newest(store).await?);
                    if head.manifest <= failed.manifest {
                        return Err(error);
                    }
                }
                read => return read.map(|stored| (head, stored)),
            }
        }
    }

    /// Lets go of the topics that a former cluster was holding, since nobody else would.
    pub fn release_holds(&mut self) {
        for topic in self.catalog.held().collect::<Vec<_>>() {
            self.catalog.apply(&Change::HoldTopic { topic, held: false });
        }
    }
}
