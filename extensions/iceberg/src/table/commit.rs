//! One commit: a manifest, then its data files, and then one snapshot with the mark.
//!
//! The manifest goes first, so that a sweep can find the files of a commit that was cut off.

use std::collections::HashMap;
use std::time::SystemTime;

use iceberg::spec::{
    DataFile, MAIN_BRANCH, ManifestFile, Operation, SchemaRef, Snapshot, Summary,
    TableMetadataBuildResult,
};
use strandlog_model::{Result, Timestamp};

use super::manifests::Draft;
use super::{MARK, NUMBER, Stamp, Table, overtaken};
use crate::rows::Parquet;
use crate::{cannot, failed};

/// How often it starts again on top of another program's commit.
const ATTEMPTS: usize = 5;

impl Table {
    /// Adds `files`, which have the columns of `schema`.
    pub async fn commit(
        &mut self,
        schema: SchemaRef,
        files: Vec<Parquet>,
        mark: Option<&str>,
    ) -> Result<()> {
        let (base, uuid) = (self.progress(), self.metadata().uuid());
        let columns = (self.metadata().current_schema_id(), self.metadata().last_column_id());
        let number = u32::try_from(base.number + 1);
        let stamp = Stamp::draw(self.metadata(), number.map_err(cannot("number a commit"))?)?;
        let mut draft = Draft { stamp, schema, count: 0 };
        let (added, manifest) = self.put_files(&mut draft, files).await?;
        let mut progress = HashMap::from([(NUMBER.to_owned(), stamp.number.to_string())]);
        progress.extend(mark.map(|mark| (MARK.to_owned(), mark.to_owned())));

        for attempt in 0..ATTEMPTS {
            let first_merged = draft.count;
            let list = manifest.iter().cloned().chain(self.carry_over(&mut draft).await?).collect();
            let location = self.metadata_file(&stamp.manifest_list(attempt));
            let next = self.next_metadata(&draft, &location, &added, &progress);
            let (next, old) = next.map_err(cannot("update the table's metadata"))?;
            let snapshot = next.metadata.current_snapshot().expect("it has just been added");
            self.put_list(snapshot, list).await?;
            let landed = self.catalog.commit(&self.warehouse, &self.state, next).await?;
            match landed {
                Some(state) => self.state = state,
                None => self.reload().await?,
            }
            if self.metadata().snapshot_by_id(stamp.snapshot).is_some() {
                self.remove_expired(old).await;
                return Ok(());
            }
            let metadata = self.metadata();
            if (&base, uuid) != (&self.progress(), metadata.uuid()) {
                if let Err(error) = self.withdraw(stamp, &added).await {
                    tracing::warn!("some files of a table's failed commit stay: {error}");
                }
                return Err(overtaken());
            }
            if columns != (metadata.current_schema_id(), metadata.last_column_id()) {
                return Err(failed("the table's columns were changed during a commit"));
            }
            self.warehouse.delete(&location).await?;
            for index in first_merged..draft.count {
                self.warehouse.delete(&self.metadata_file(&stamp.manifest(index))).await?;
            }
        }
        Err(failed(format!("others have changed the table during {ATTEMPTS} tries to commit")))
    }

    async fn put_files(
        &self,
        draft: &mut Draft,
        files: Vec<Parquet>,
    ) -> Result<(Vec<DataFile>, Option<ManifestFile>)> {
        if files.is_empty() {
            // The first name is only for a manifest whose files a sweep may remove.
            draft.count += 1;
            return Ok(Default::default());
        }
        let (table, spec) = (self.metadata().location(), self.spec()?.spec_id());
        let describe = |file: &Parquet| {
            file.describe(format!("{table}/data/{}/{}.parquet", file.date(), draft.stamp), spec)
        };
        let added = files.iter().map(describe).collect::<Result<Vec<_>>>()?;
        let manifest = self.put_added(draft, &added).await?;
        for (file, entry) in files.into_iter().zip(&added) {
            self.warehouse.put(entry.file_path(), file.bytes).await?;
        }
        Ok((added, Some(manifest)))
    }

    /// The metadata after this commit, and the snapshots that have left it.
    fn next_metadata(
        &self,
        draft: &Draft,
        list: &str,
        added: &[DataFile],
        progress: &HashMap<String, String>,
    ) -> iceberg::Result<(TableMetadataBuildResult, Vec<Snapshot>)> {
        let base = self.metadata();
        let start = || base.clone().into_builder(Some(self.state.location.clone()));
        let (mut builder, mut schema_id) = (start(), base.current_schema_id());
        if draft.schema.as_struct() != base.current_schema().as_struct() {
            let schema = || (*draft.schema).clone();
            builder = builder.add_current_schema(schema())?;
            // The builder tells the id that it has given only when it ends.
            schema_id = start().add_current_schema(schema())?.build()?.metadata.current_schema_id();
        }
        let now = Timestamp::from(SystemTime::now()).0 / 1_000_000;
        let snapshot = Snapshot::builder()
            .with_snapshot_id(draft.stamp.snapshot)
            .with_parent_snapshot_id(base.current_snapshot_id())
            .with_sequence_number(base.next_sequence_number())
            .with_timestamp_ms(now.max(base.last_updated_ms()))
            .with_manifest_list(list)
            .with_summary(self.summary(added, progress))
            .with_schema_id(schema_id)
            .build();
        let old = self.expired();
        let ids: Vec<_> = old.iter().map(Snapshot::snapshot_id).collect();
        let builder = builder.set_branch_snapshot(snapshot, MAIN_BRANCH)?.remove_snapshots(&ids);
        Ok((builder.set_properties(progress.clone())?.build()?, old))
    }

    fn summary(&self, added: &[DataFile], progress: &HashMap<String, String>) -> Summary {
        let parent = self.metadata().current_snapshot();
        let mut all = progress.clone();
        for (name, more) in [
            ("data-files", Some(added.len() as u64)),
            ("records", Some(added.iter().map(DataFile::record_count).sum())),
            ("files-size", Some(added.iter().map(DataFile::file_size_in_bytes).sum())),
            ("delete-files", None),
            ("position-deletes", None),
            ("equality-deletes", None),
        ] {
            let total = format!("total-{name}");
            let before = parent.map_or(Some(0), |parent| {
                parent.summary().additional_properties.get(&total)?.parse::<u64>().ok()
            });
            let after = before.map(|before| before.saturating_add(more.unwrap_or(0)));
            all.extend(after.map(|after| (total, after.to_string())));
            all.extend(more.map(|more| (format!("added-{name}"), more.to_string())));
        }
        Summary { operation: Operation::Append, additional_properties: all }
    }
}
