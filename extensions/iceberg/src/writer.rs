//! An open table, and the records that wait for its next commit.

use std::collections::BTreeMap;

use strandlog_model::Result;
use strandlog_model::sink::{Row, Writer};
use tokio::runtime::Runtime;

use crate::rows::Batch;
use crate::table::Table;

pub(crate) struct TableWriter {
    table: Table,
    batch: Batch,
    runtime: Runtime,
}

impl TableWriter {
    pub fn new(table: Table, runtime: Runtime) -> Self {
        Self { table, batch: Batch::default(), runtime }
    }
}

impl Writer for TableWriter {
    fn mark(&self) -> Option<String> {
        self.table.progress().mark
    }

    fn write(&mut self, row: Row<'_>) -> Result<()> {
        self.batch.push(row);
        Ok(())
    }

    fn commit(&mut self, mark: &str) -> Result<()> {
        // A put makes its folders, so it would bring back a removed table or a missing mount.
        if self.batch.is_empty() || !self.runtime.block_on(self.table.is_in_place()) {
            self.runtime.block_on(self.table.refresh())?;
        }
        if self.batch.is_empty() && self.mark().as_deref() == Some(mark) {
            return Ok(());
        }
        let (schema, files) = self.batch.encode(self.table.metadata())?;
        self.runtime.block_on(self.table.commit(schema, files, Some(mark)))
    }

    fn is_full(&self) -> bool {
        self.batch.is_full()
    }

    fn facts(&self) -> BTreeMap<String, String> {
        let metadata = self.table.metadata();
        let snapshot = metadata.current_snapshot_id().map(|id| ("snapshot_id", id.to_string()));
        let places = [
            ("location", metadata.location().to_owned()),
            ("metadata_location", self.table.metadata_location().to_owned()),
        ];
        places.into_iter().chain(snapshot).map(|(name, fact)| (name.to_owned(), fact)).collect()
    }
}
