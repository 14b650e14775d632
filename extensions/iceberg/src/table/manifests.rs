//! Manifests and their lists. Small manifests are merged by size, as runs of an LSM are, so
//! a list stays short and each entry is rewritten at most three times.

use iceberg::io::FileIO;
use iceberg::spec::{
    DataFile, FormatVersion, Manifest, ManifestFile, ManifestList, ManifestListWriter,
    ManifestWriter, ManifestWriterBuilder, SchemaRef, Snapshot,
};
use strandlog_model::Result;

use super::{Stamp, Table};
use crate::cannot;

/// So many manifests whose numbers of files have as many digits become one.
const FAN: usize = 10;
/// One with more digits is left alone.
const DIGITS: u32 = 3;

/// The manifests of one commit, as it writes them.
pub(super) struct Draft {
    pub stamp: Stamp,
    pub schema: SchemaRef,
    /// How many it has named.
    pub count: usize,
}

impl Table {
    pub(super) async fn manifests_of(&self, snapshot: &Snapshot) -> Result<Vec<ManifestFile>> {
        let location = snapshot.manifest_list();
        let bytes = self.warehouse.read(location).await?;
        let list = ManifestList::parse_with_version(&bytes, FormatVersion::V2);
        Ok(list
            .map_err(cannot(format_args!("read {location}")))?
            .consume_entries()
            .into_iter()
            .collect())
    }

    pub(super) async fn read_manifest(&self, location: &str) -> Result<Manifest> {
        let bytes = self.warehouse.read(location).await?;
        Manifest::parse_avro(&bytes).map_err(cannot(format_args!("read {location}")))
    }

    pub(super) async fn put_added(
        &self,
        draft: &mut Draft,
        files: &[DataFile],
    ) -> Result<ManifestFile> {
        let (memory, mut writer) = self.start_manifest(draft)?;
        for file in files {
            // With no sequence number, it gets that of whichever attempt lands.
            writer.add_file(file.clone(), -1).map_err(cannot("write a manifest"))?;
        }
        self.put_manifest(&memory, writer).await
    }

    /// The manifests of the current snapshot, merged where that is due.
    pub(super) async fn carry_over(&self, draft: &mut Draft) -> Result<Vec<ManifestFile>> {
        let Some(parent) = self.metadata().current_snapshot() else { return Ok(Vec::new()) };
        let mut list = self.manifests_of(parent).await?;
        list.retain(|it| it.has_added_files() || it.has_existing_files());
        // Large ones first. One that is made and merged again at once is in no list, and would stay.
        for digits in (1..=DIGITS).rev() {
            let is_of_size = |it: &ManifestFile| {
                let files = it.added_files_count?.checked_add(it.existing_files_count?)?;
                Stamp::of(self.metadata(), &it.manifest_path)?;
                Some(files.checked_ilog10()? + 1 == digits)
            };
            let is_due = |it: &ManifestFile| is_of_size(it) == Some(true);
            if list.iter().filter(|it| is_due(it)).count() >= FAN {
                let small: Vec<_> = list.extract_if(.., |it| is_due(it)).take(FAN).collect();
                list.push(self.merge(draft, &small).await?);
            }
        }
        Ok(list)
    }

    async fn merge(&self, draft: &mut Draft, small: &[ManifestFile]) -> Result<ManifestFile> {
        let (memory, mut writer) = self.start_manifest(draft)?;
        for manifest in small {
            let entries = self.read_manifest(&manifest.manifest_path).await?.into_parts().0;
            for entry in entries.iter().filter(|entry| entry.is_alive()) {
                let added = writer.add_existing_file(
                    entry.data_file.clone(),
                    entry.snapshot_id.unwrap_or(manifest.added_snapshot_id),
                    entry.sequence_number.unwrap_or(manifest.sequence_number),
                    entry.file_sequence_number.or(Some(manifest.sequence_number)),
                );
                added.map_err(cannot("merge manifests"))?;
            }
        }
        self.put_manifest(&memory, writer).await
    }

    fn start_manifest(&self, draft: &mut Draft) -> Result<(FileIO, ManifestWriter)> {
        let memory = FileIO::new_with_memory();
        let output = memory.new_output(self.metadata_file(&draft.stamp.manifest(draft.count)));
        draft.count += 1;
        let (snapshot, spec) = (Some(draft.stamp.snapshot), self.spec()?.clone());
        let output = output.map_err(cannot("write a manifest"))?;
        let writer = ManifestWriterBuilder::new(output, snapshot, draft.schema.clone(), spec);
        Ok((memory, writer.build_v2_data()))
    }

    async fn put_manifest(&self, memory: &FileIO, writer: ManifestWriter) -> Result<ManifestFile> {
        let manifest = writer.write_manifest_file().await.map_err(cannot("write a manifest"))?;
        self.upload(memory, &manifest.manifest_path).await.map(|()| manifest)
    }

    pub(super) async fn put_list(
        &self,
        snapshot: &Snapshot,
        list: Vec<ManifestFile>,
    ) -> Result<()> {
        let (memory, location) = (FileIO::new_with_memory(), snapshot.manifest_list());
        let write = async {
            let output = memory.new_output(location)?.writer().await?;
            let (id, parent) = (snapshot.snapshot_id(), snapshot.parent_snapshot_id());
            let mut writer = ManifestListWriter::v2(output, id, parent, snapshot.sequence_number());
            writer.add_manifests(list.into_iter())?;
            writer.close().await
        };
        write.await.map_err(cannot("write a manifest list"))?;
        self.upload(&memory, location).await
    }

    async fn upload(&self, memory: &FileIO, location: &str) -> Result<()> {
        let bytes = async { memory.new_input(location)?.read().await }.await;
        self.warehouse.put(location, bytes.map_err(cannot(format_args!("write {location}")))?).await
    }
}
