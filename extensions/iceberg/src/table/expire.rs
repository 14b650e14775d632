//! Lets the table's own old snapshots go, so that its metadata does not grow with each commit.
//!
//! No data file goes with them, and another program's snapshots are left to that program.

use std::collections::HashSet;

use iceberg::spec::Snapshot;
use strandlog_model::Result;

use super::{Stamp, Table, number_of};

/// The snapshots that stay, unless the table has the property.
const KEPT: (&str, usize) = ("history.expire.min-snapshots-to-keep", 100);
/// They go so many at a time.
const BATCH: usize = 10;

impl Table {
    /// The snapshots that the next commit drops.
    pub(super) fn expired(&self) -> Vec<Snapshot> {
        let metadata = self.metadata();
        let property = |name| metadata.properties().get(name).map(String::as_str);
        let kept = property(KEPT.0).and_then(|it| it.parse().ok()).unwrap_or(KEPT.1).max(1);
        let mut own: Vec<_> = metadata.snapshots().filter(|it| number_of(it).is_some()).collect();
        if own.len() < kept.saturating_add(BATCH) || property("gc.enabled") == Some("false") {
            return Vec::new();
        }
        // Tags and branches can be listed only in this way.
        let Ok(json) = serde_json::to_value(metadata) else { return Vec::new() };
        let refs = json["refs"].as_object().into_iter().flat_map(|refs| refs.values());
        let named: HashSet<_> = refs.filter_map(|it| it["snapshot-id"].as_i64()).collect();
        own.sort_by_key(|it| it.sequence_number());
        own.truncate(own.len() - kept);
        let unnamed = own.into_iter().filter(|it| !named.contains(&it.snapshot_id()));
        unnamed.take(10 * BATCH).map(|it| (**it).clone()).collect()
    }

    /// Removes the files that only `old` needed. The commit stands whatever becomes of this.
    pub(super) async fn remove_expired(&self, mut old: Vec<Snapshot>) {
        old.retain(|it| self.metadata().snapshot_by_id(it.snapshot_id()).is_none());
        if !old.is_empty()
            && let Err(error) = self.remove_files_of(&old).await
        {
            tracing::warn!("some files of a table's old snapshots stay: {error}");
        }
    }

    async fn remove_files_of(&self, old: &[Snapshot]) -> Result<()> {
        let (metadata, mut unused) = (self.metadata(), HashSet::new());
        // A snapshot that stays, as a tagged one does, needs the manifests that it has written.
        let has_gone = |stamp: Stamp| metadata.snapshot_by_id(stamp.snapshot).is_none();
        for snapshot in old {
            let list = self.manifests_of(snapshot).await?.into_iter().map(|it| it.manifest_path);
            unused.extend(list.filter(|it| Stamp::of(metadata, it).is_some_and(has_gone)));
        }
        // A snapshot gets older manifests only from its parent, so those with none tell it all.
        for snapshot in metadata.snapshots() {
            if snapshot.parent_snapshot_id().and_then(|id| metadata.snapshot_by_id(id)).is_none() {
                for manifest in self.manifests_of(snapshot).await? {
                    unused.remove(&manifest.manifest_path);
                }
            }
        }
        let lists = old.iter().map(Snapshot::manifest_list);
        for location in unused.iter().map(String::as_str).chain(lists) {
            self.warehouse.delete(location).await?;
        }
        Ok(())
    }
}
