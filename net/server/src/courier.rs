//! Takes a shard's dead letters to the shards that own their keys, and brings it extensions.

use std::cell::RefCell;
use std::rc::Weak;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_channel::oneshot;
use futures_util::future::LocalBoxFuture;
use strandlog_engine::catalog::{Source, Wish};
use strandlog_engine::host::Neighbours;
use strandlog_model::batch::Item;
use strandlog_model::bytes::Reader;
use strandlog_model::extension::Extension;
use strandlog_model::{ErrorKind, KeyHash, Result, TenantId, TopicChange, topic_of};

use crate::mail::{Mail, Post, Wished};
use crate::seat::Seat;
use crate::stopping;

pub(crate) struct Courier {
    post: Arc<Post>,
    /// The shard that it works for, whose copy of the catalog it reads.
    pub seat: RefCell<Weak<Seat>>,
}

impl Courier {
    pub fn new(post: Arc<Post>) -> Self {
        Self { post, seat: RefCell::default() }
    }

    fn carry(
        &self,
        tenant: TenantId,
        batch: Vec<u8>,
        needs_store: bool,
    ) -> LocalBoxFuture<'static, Result<()>> {
        let (post, seat) = (self.post.clone(), self.seat.borrow().upgrade());
        Box::pin(async move {
            let seat = seat.ok_or_else(stopping)?;
            seat.account(tenant)?.take_room(batch.len(), Instant::now()).await?;
            let own = &seat.shard;
            let body = Item::decode(&mut Reader::new(&batch))?.body;
            body.check()?;
            let (key, hash) = (String::from_utf8_lossy(body.key), KeyHash::of(body.key));
            loop {
                let found = own.catalog().topics.find(tenant, topic_of(&key)).cloned();
                let Some(topic) = found else {
                    let wish = Wish::CreateTopic { settings: TopicChange::new() };
                    let name = topic_of(&key).to_owned();
                    post.wish(Wished { tenant, name, wish, asker: None }).await?;
                    continue;
                };
                let (shard, (done, outcome)) =
                    (topic.shard_of(hash, post.shards()), oneshot::channel());
                let mail = Mail::Append {
                    shard,
                    tenant,
                    topic: topic.id,
                    batch: batch.clone(),
                    needs_store,
                    done,
                };
                post.send(post.core_of(shard), mail);
                match outcome.await.map_err(|_| stopping())? {
                    // The two shards' copies of the catalog are about to agree.
                    Err(error) if error.kind() == ErrorKind::Moved => {
                        own.runtime().sleep(Duration::from_millis(1)).await
                    }
                    outcome => return outcome,
                }
            }
        })
    }
}

impl Neighbours for Courier {
    fn append(&self, tenant: TenantId, batch: Vec<u8>) -> LocalBoxFuture<'static, Result<()>> {
        self.carry(tenant, batch, false)
    }

    fn append_stored(
        &self,
        tenant: TenantId,
        batch: Vec<u8>,
    ) -> LocalBoxFuture<'static, Result<()>> {
        self.carry(tenant, batch, true)
    }

    fn extension(&self, source: Source) -> LocalBoxFuture<'static, Result<Arc<dyn Extension>>> {
        let post = self.post.clone();
        Box::pin(async move { post.library.extension(source).await })
    }

    fn note_growth(&self, tenant: TenantId, bytes: usize) {
        let account = self.seat.borrow().upgrade().and_then(|seat| seat.account(tenant).ok());
        account.into_iter().for_each(|account| account.note_growth(bytes));
    }

    fn store_catalog(&self) -> LocalBoxFuture<'static, Result<()>> {
        match &self.post.settings.remote {
            Some(remote) => remote.store_catalog(),
            None => Box::pin(async { Ok(()) }),
        }
    }
}
