//! Which objects hold a stopped server's log, by its newest manifest.

use std::collections::BTreeMap;

use strandlog_model::Result;
use strandlog_tier::{Chain, Listing, Manifest};

use super::Store;
use crate::ledger::broken;

/// The folder of a server's only shard.
const SHARD: &str = "shard-0000";

impl Store {
    /// The objects of the sealed segments and of their maps, in the log's order.
    pub async fn sealed_log(&self) -> Result<Vec<String>> {
        let shard = self.bucket.folder(SHARD);
        let manifest = Chain::manifest(&shard, Chain::newest(&shard).await?).await?;
        let manifest = manifest.ok_or_else(|| broken("the store has no manifest".into()))?;
        let Manifest { base, changes, .. } = Manifest::decode(&manifest)?;
        let mut listed = Vec::new();
        for chunk in base.into_iter().flat_map(|base| base.chunks_from(0)) {
            listed.extend(chunk.fetch(&shard).await?);
        }
        let mut files: BTreeMap<_, _> = Listing::decode(&listed)?.0.into_iter().collect();
        files.extend(changes.0);
        files.retain(|name, _| !name.ends_with(".table"));
        let chunks = files.into_values().flatten().flat_map(|replica| replica.chunks_from(0));
        Ok(chunks.map(|chunk| format!("{SHARD}/{}", chunk.object())).collect())
    }
}
