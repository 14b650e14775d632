//! Takes a shard's dead letters to the shards that own their keys, and brings it extensions.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};
use strandlog_engine::Batch;
use strandlog_engine::catalog::{Source, Wish};
use strandlog_engine::host::Neighbours;
use strandlog_model::batch::{Item, Outcome};
use strandlog_model::bytes::Reader;
use strandlog_model::extension::Extension;
use strandlog_model::{
    Error, ErrorKind, KeyHash, Result, ShardId, TenantId, TopicChange, TopicId, topic_of,
};

use crate::catalog::Wished;
use crate::mail::Post;
use crate::peers::{Question, RETRY, is_passing};
use crate::seat::Seat;
use crate::stopping;
use crate::tasks::within;

/// How long another node's letter may keep one of the calls that it has.
const LETTER: Duration = Duration::from_secs(5);

pub(crate) struct Courier {
    post: Arc<Post>,
    /// The shard that it works for, whose copy of the catalog it reads.
    pub seat: RefCell<Weak<Seat>>,
}

/// Where a dead letter goes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Address {
    shard: ShardId,
    tenant: TenantId,
    topic: TopicId,
    /// It must be in the object store, whatever its topic asks.
    needs_store: bool,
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
        let (seat, batch) = (self.seat.borrow().upgrade(), Arc::<[u8]>::from(batch));
        Box::pin(async move {
            let seat = seat.ok_or_else(stopping)?;
            let in_cluster = seat.post.cluster.is_some();
            // The record's ack may outlive the machine that takes the letter.
            let (needs_store, mut has_room) = (needs_store || in_cluster, false);
            loop {
                let sent = async {
                    if !has_room {
                        seat.account(tenant)?.take_room(batch.len(), Instant::now()).await?;
                        has_room = true;
                    }
                    let to = seat.address_of(tenant, &batch, needs_store).await?;
                    seat.post.send_letter(to, batch.clone()).await
                };
                let pause = match sent.await {
                    // A letter has an id, so it can be sent for as long as this shard is here.
                    Err(it) if in_cluster && (is_passing(&it) || it.kind() == ErrorKind::Moved) => {
                        RETRY
                    }
                    // The two shards' copies of the catalog are about to agree.
                    Err(it) if it.kind() == ErrorKind::Moved => Duration::from_millis(1),
                    outcome => return outcome,
                };
                seat.shard.runtime().sleep(pause).await;
            }
        })
    }
}

impl Seat {
    /// It makes the letter's topic if need be.
    async fn address_of(
        &self,
        tenant: TenantId,
        batch: &[u8],
        needs_store: bool,
    ) -> Result<Address> {
        let body = Item::decode(&mut Reader::new(batch))?.body;
        body.check()?;
        let (key, hash) = (String::from_utf8_lossy(body.key), KeyHash::of(body.key));
        let find = || self.shard.catalog().topics.find(tenant, topic_of(&key)).cloned();
        if find().is_none() {
            let wish = Wish::CreateTopic { settings: TopicChange::new() };
            let name = topic_of(&key).to_owned();
            self.post.wish(Wished { tenant, name, wish, asker: None }).await?;
        }
        let topic = find().ok_or_else(|| Error::new(ErrorKind::Moved, "the topic was deleted"))?;
        let shard = topic.shard_of(hash, self.post.shards());
        Ok(Address { shard, tenant, topic: topic.id, needs_store })
    }

    async fn store_letter(self: Rc<Self>, to: Address, records: Arc<[u8]>) -> Result<()> {
        let shard = &self.shard;
        let batch = Batch { tenant: to.tenant, topic: to.topic, sender: None, records: &records };
        self.check_serving()?;
        if shard.catalog().is_held(to.topic) {
            return Err(Error::unavailable("the topic is being changed"));
        }
        // In a cluster, a failure of this node must not block the letter's key.
        let passing = |error: Error| match self.post.cluster {
            Some(_) => error.with_kind(ErrorKind::Unavailable),
            None => error,
        };
        let is_ailing = || shard.failure().is_some() || shard.is_upload_stalled();
        let receipt = shard.append(&batch).await;
        let receipt = receipt.map_err(|error| if is_ailing() { passing(error) } else { error })?;
        if let Outcome::Refused(why) = Outcome::decode(&mut Reader::new(&receipt.outcomes))? {
            return Err(why);
        }
        shard.durable(receipt.ticket).await.map_err(passing)?;
        match to.needs_store {
            true => shard.flush().await.map_err(passing),
            false => shard.durable(shard.ticket()).await.map_err(passing),
        }
    }
}

impl Post {
    async fn send_letter(&self, to: Address, batch: Arc<[u8]>) -> Result<()> {
        match self.places.find(to.shard) {
            Some(_) => self.visit(to.shard, move |seat| seat.store_letter(to, batch)).await?,
            None => self.ask(&self.owner_of(to.shard)?, Question::Letter { to }, batch).await,
        }
    }

    /// Stores another node's dead letter.
    pub async fn take_letter(&self, to: Address, batch: Arc<[u8]>) -> Result<()> {
        let stored = within(LETTER, self.visit(to.shard, move |seat| seat.store_letter(to, batch)));
        stored.await.ok_or_else(|| Error::unavailable(format!("shard {} is slow", to.shard)))??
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
