//! Removes the files of commits that never landed, so that a reader of the bare Parquet
//! files finds each record once, too.
//!
//! A commit is lost only once another has taken its number. One that may still be under way
//! is first beaten to that by an empty commit.

use std::collections::{BTreeMap, HashSet};

use iceberg::spec::Snapshot;
use strandlog_model::Result;

use super::{Stamp, Table, number_of};

impl Table {
    pub async fn sweep(&mut self) -> Result<()> {
        let (folder, progress) = (self.metadata_file(""), self.progress());
        let stamped = |name: &str| Some((Stamp::of(self.metadata(), name)?, name.to_owned()));
        let mut commits = BTreeMap::<_, Vec<_>>::new();
        for (stamp, name) in self.warehouse.list(&folder, stamped).await? {
            if self.metadata().snapshot_by_id(stamp.snapshot).is_none() {
                commits.entry(stamp).or_default().push(name);
            }
        }
        if commits.keys().any(|stamp| u64::from(stamp.number) == progress.number + 1) {
            let schema = self.metadata().current_schema().clone();
            self.commit(schema, Vec::new(), progress.mark.as_deref()).await?;
        }
        let taken = self.taken_numbers();
        commits.retain(|stamp, _| taken.contains(&stamp.number.into()));
        if !commits.is_empty() {
            let shared = self.last_in_others().await.unwrap_or_else(|error| {
                tracing::warn!("the files of a table's failed commits stay: {error}");
                u32::MAX
            });
            commits.retain(|stamp, _| stamp.number > shared);
        }
        for (stamp, names) in commits {
            if let Err(error) = self.discard(stamp, &names).await {
                tracing::warn!("some files of a table's failed commit stay: {error}");
            }
        }
        Ok(())
    }

    /// The numbers under which no commit has ever landed but one whose snapshot is still there.
    fn taken_numbers(&self) -> HashSet<u64> {
        let shared = self.beside().filter_map(number_of).max();
        self.ancestors().filter_map(number_of).filter(|&number| Some(number) > shared).collect()
    }

    /// The last commit on which another program has built a snapshot beside the line, or 0.
    async fn last_in_others(&self) -> Result<u32> {
        let mut last = 0;
        for snapshot in self.beside().filter(|it| number_of(it).is_none()) {
            let list = self.manifests_of(snapshot).await?;
            let stamps = list.iter().filter_map(|it| Stamp::of(self.metadata(), &it.manifest_path));
            last = stamps.map(|stamp| stamp.number).fold(last, u32::max);
        }
        Ok(last)
    }

    /// The snapshots beside the line. After a rollback, they need files under its numbers.
    fn beside(&self) -> impl Iterator<Item = &Snapshot> {
        let line: HashSet<_> = self.ancestors().map(Snapshot::snapshot_id).collect();
        let all = self.metadata().snapshots().map(|it| &**it);
        all.filter(move |it| !line.contains(&it.snapshot_id()))
    }

    async fn discard(&self, stamp: Stamp, names: &[String]) -> Result<()> {
        if names.contains(&stamp.manifest(0)) {
            let manifest = self.read_manifest(&self.metadata_file(&stamp.manifest(0))).await?;
            let own = format!("/{stamp}.parquet");
            for entry in manifest.entries().iter().filter(|it| it.file_path().ends_with(&own)) {
                self.warehouse.delete(entry.file_path()).await?;
            }
        }
        for name in names {
            self.warehouse.delete(&self.metadata_file(name)).await?;
        }
        Ok(())
    }
}
