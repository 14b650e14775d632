//! A table with no catalog service: whoever makes `metadata/vN.metadata.json` has commit N.
//!
//! Old files are removed, which frees their names for a writer that has stalled:
//!
//! ```text
//! A: reads v5 ............................................. makes v6, finds no v5, backs out
//! B:          makes v6 … v200, removes v5 and then v6
//! ```
//!
//! So they go strictly in order, and a commit counts only if the file before it is still there.

use bytes::Bytes;
use iceberg::spec::TableMetadata;
use strandlog_model::Result;

use super::State;
use crate::warehouse::Warehouse;
use crate::{cannot, failed};

/// The old files that one commit removes at most.
const REMOVALS: u64 = 16;

pub(crate) struct Directory {
    name: String,
    /// The numbers of the files that are there.
    oldest: u64,
    newest: u64,
}

impl Directory {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), oldest: 0, newest: 0 }
    }

    pub fn location(&self, warehouse: &Warehouse) -> String {
        format!("{}/{}", warehouse.root, self.name)
    }

    fn file(&self, warehouse: &Warehouse, number: u64) -> String {
        format!("{}/metadata/v{number}.metadata.json", self.location(warehouse))
    }

    pub async fn load(&mut self, warehouse: &Warehouse) -> Result<Option<State>> {
        let table = self.location(warehouse);
        let number = |name: &str| {
            let stem = name.strip_suffix(".metadata.json")?;
            Some(stem.strip_prefix('v').and_then(|it| it.parse::<u32>().ok()).map(u64::from))
        };
        let numbers = warehouse.list(&format!("{table}/metadata"), number).await?;
        let Some(numbers) = numbers.into_iter().collect::<Option<Vec<_>>>() else {
            return Err(failed(format!(
                "{table} has metadata files that a catalog has named; give its --catalog, or \
                 pick another name or warehouse"
            )));
        };
        let Some((&oldest, &newest)) = numbers.iter().min().zip(numbers.iter().max()) else {
            return Ok(None);
        };
        (self.oldest, self.newest) = (oldest, newest);
        let location = self.file(warehouse, newest);
        let metadata: TableMetadata = serde_json::from_slice(&warehouse.read(&location).await?)
            .map_err(cannot(format_args!("read {location}")))?;
        if !metadata.location().ends_with(table.trim_start_matches("file://")) {
            let home = metadata.location();
            return Err(failed(format!("{table} is a copy of the table in {home}")));
        }
        // A kill may have come between a commit and its hint.
        if warehouse.get(&self.hint(warehouse)).await? != Some(newest.to_string().into()) {
            self.put_hint(warehouse).await?;
        }
        Ok(Some(State { metadata, location }))
    }

    pub async fn create(&self, warehouse: &Warehouse, first: &TableMetadata) -> Result<()> {
        warehouse.put_new(&self.file(warehouse, 1), encode(first)?).await.map(drop)
    }

    pub async fn commit(
        &mut self,
        warehouse: &Warehouse,
        metadata: TableMetadata,
    ) -> Result<Option<State>> {
        let location = self.file(warehouse, self.newest + 1);
        if !warehouse.put_new(&location, encode(&metadata)?).await? {
            return Ok(None);
        }
        if !warehouse.exists(&self.file(warehouse, self.newest)).await? {
            return warehouse.delete(&location).await.map(|()| None);
        }
        self.newest += 1;
        self.put_hint(warehouse).await?;
        // Those that the new one still names stay.
        let kept = self.newest.saturating_sub(metadata.metadata_log().len().max(1) as u64);
        for number in self.oldest..kept.min(self.oldest + REMOVALS) {
            if let Err(error) = warehouse.delete(&self.file(warehouse, number)).await {
                tracing::warn!("a table's old metadata stays for now: {error}");
                break;
            }
            self.oldest = number + 1;
        }
        Ok(Some(State { metadata, location }))
    }

    /// Only readers use it, to find the newest file without a listing.
    fn hint(&self, warehouse: &Warehouse) -> String {
        format!("{}/metadata/version-hint.text", self.location(warehouse))
    }

    async fn put_hint(&self, warehouse: &Warehouse) -> Result<()> {
        warehouse.put(&self.hint(warehouse), self.newest.to_string().into()).await
    }
}

fn encode(metadata: &TableMetadata) -> Result<Bytes> {
    serde_json::to_vec(metadata).map(Bytes::from).map_err(cannot("encode a table's metadata"))
}
