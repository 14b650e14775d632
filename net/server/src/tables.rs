//! The server's side of tables. It keeps their settings, and leaves the writing to a [`Tables`].

use std::fmt::Debug;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use strandlog_model::{Position, Result, ShardId, TableInfo, TableSettings, TableStatus, TenantId};

use crate::Handle;

/// What keeps tables up to date, beside the shards. No method may block, since cores call them.
pub trait Tables: Debug + Send + Sync {
    /// Refuses a table that could not be written, before the catalog has it.
    fn check(
        &self,
        name: &str,
        tenant: TenantId,
        settings: &TableSettings,
    ) -> BoxFuture<'static, Result<()>>;
    /// Hears which tables there are: once the shards are open, and after each change.
    fn follow(&self, server: &Handle, tables: Vec<Arc<TableInfo>>);
    /// How far the table with `id` has got.
    fn status(&self, id: u32) -> TableStatus;
    /// Returns once that table has committed all that was acknowledged before.
    fn sync(&self, id: u32) -> BoxFuture<'static, Result<TableStatus>>;
}

impl Handle {
    /// Tells a shard that the table with `id` has committed its records before `position`.
    ///
    /// Until it hears that, after each start too, no fold replaces a record of the table's pattern.
    pub async fn note_copied(&self, id: u32, shard: ShardId, position: Position) -> Result<()> {
        self.0.visit(shard, move |seat| async move { seat.shard.note_copied(id, position) }).await
    }
}
