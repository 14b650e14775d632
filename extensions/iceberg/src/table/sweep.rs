//! Removes the files of commits that never landed, so that a reader of the bare Parquet
//! files finds each record once, too.
//!
//! A commit is lost only once another has taken its number. One that may still be under way
//! is first beaten to that by an empty commit.

use std::collections::{BTreeMap, HashSet};

use iceberg::spec::{DataFile, Snapshot};
use strandlog_model::Result;

use super::{Stamp, Table, number_of};

/// Each with the names of its files of metadata.
type Commits = BTreeMap<Stamp, Vec<String>>;

impl Table {
    pub async fn sweep(&mut self) -> Result<()> {
        let (commits, progress) = (self.strays().await?, self.progress());
        if commits.keys().any(|stamp| u64::from(stamp.number) == progress.number + 1) {
            let schema = self.metadata().current_schema().clone();
            self.commit(schema, Vec::new(), progress.mark.as_deref()).await?;
        }
        for (stamp, names) in self.only_lost(commits).await {
            if let Err(error) = self.discard(stamp, &names).await {
                tracing::warn!("some files of a table's failed commit stay: {error}");
            }
        }
        Ok(())
    }

    /// Removes the files of its own commit `stamp`, which another writer has beaten. That one
    /// has swept already, and this one may never open the table again.
    pub(super) async fn withdraw(&self, stamp: Stamp, added: &[DataFile]) -> Result<()> {
        let mut commits = self.strays().await?;
        commits.retain(|other, _| *other == stamp);
        for (stamp, names) in self.only_lost(commits).await {
            // That sweep may have taken the manifest before the files that it names were there.
            for file in added {
                self.warehouse.delete(file.file_path()).await?;
            }
            self.discard(stamp, &names).await?;
        }
        Ok(())
    }

    /// The commits that have no snapshot.
    async fn strays(&self) -> Result<Commits> {
        let folder = self.metadata_file("");
        let stamped = |name: &str| Some((Stamp::of(self.metadata(), name)?, name.to_owned()));
        let mut commits = Commits::new();
        for (stamp, name) in self.warehouse.list(&folder, stamped).await? {
            if self.metadata().snapshot_by_id(stamp.snapshot).is_none() {
                commits.entry(stamp).or_default().push(name);
            }
        }
        Ok(commits)
    }

    /// Those of `commits` that surely never landed, and never will.
    async fn only_lost(&self, mut commits: Commits) -> Commits {
        let taken = self.taken_numbers();
        commits.retain(|stamp, _| taken.contains(&stamp.number.into()));
        if !commits.is_empty() {
            let shared = self.last_in_others().await.unwrap_or_else(|error| {
                tracing::warn!("the files of a table's failed commits stay: {error}");
                u32::MAX
            });
            commits.retain(|stamp, _| stamp.number > shared);
        }
        commits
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
