//! The server's side of tables. It keeps their settings, and leaves the writing to a [`Tables`].

use std::fmt::Debug;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use strandlog_model::{Position, Result, ShardId, TableInfo, TableSettings, TableStatus, TenantId};

use crate::Handle;
use crate::mail::Post;
use crate::peers::Question;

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
    /// In a cluster only the lead has any, so it also hears when the lead comes and goes.
    fn follow(&self, server: &Handle, tables: Vec<Arc<TableInfo>>);
    /// How far the table with `id` has got.
    fn status(&self, id: u32) -> TableStatus;
    /// Returns once that table has committed all that was acknowledged before.
    fn sync(&self, id: u32) -> BoxFuture<'static, Result<TableStatus>>;
}

impl Handle {
    /// Tells a shard that the table with `id` has committed its records before `position`.
    ///
    /// Until it hears that, after each start and each move too, no fold replaces a record of the
    /// table's pattern. The shard may be on another node.
    pub async fn note_copied(&self, id: u32, shard: ShardId, position: Position) -> Result<()> {
        let post = &self.0;
        if post.cluster.is_none() || post.places.find(shard).is_some() {
            return post.note_copied_here(id, shard, position).await;
        }
        let question = Question::Copied { table: id, shard, position };
        post.ask(&post.owner_of(shard)?, question, Arc::default()).await
    }
}

impl Post {
    pub async fn note_copied_here(&self, id: u32, shard: ShardId, at: Position) -> Result<()> {
        self.visit(shard, move |seat| async move { seat.shard.note_copied(id, at) }).await
    }
}
