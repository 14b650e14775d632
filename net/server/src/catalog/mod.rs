//! The catalog's one writer, on a thread of its own.

mod usage;

use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, mpsc};
use std::time::{Instant, SystemTime};

use futures_lite::future::block_on;
use strandlog_engine::catalog::{Catalog, Change, Wish};
use strandlog_model::{Durability, Error, Result, TenantUsage, TokenId, TopicId};

use self::usage::SAVE_EVERY;
pub(crate) use self::usage::Unsaved;
use crate::Handle;
use crate::mail::{Job, Mail, Post, Wished};

/// Where the catalog is kept.
pub trait CatalogStore: Send {
    /// Makes `changes` durable, all or none. They lead on from `catalog`.
    fn commit(&mut self, catalog: &Catalog, changes: &[Change]) -> Result<()>;

    /// The same for changes that no shard acts on, so that an object store may get them late.
    fn note(&mut self, catalog: &Catalog, changes: &[Change]) -> Result<()> {
        self.commit(catalog, changes)
    }
}

pub(crate) struct Writer {
    catalog: Catalog,
    store: Box<dyn CatalogStore>,
    post: Arc<Post>,
    /// Something was noted since the last commit.
    has_noted: bool,
}

impl Writer {
    pub fn new(catalog: Catalog, store: Box<dyn CatalogStore>, post: Arc<Post>) -> Self {
        let writer = Self { catalog, store, post, has_noted: false };
        writer.tell_tables();
        writer
    }

    fn tell_tables(&self) {
        let tables = self.catalog.tables_after("").cloned().collect();
        self.post.settings.tables.follow(&Handle(self.post.clone()), tables);
    }

    pub fn run(mut self, jobs: &mpsc::Receiver<Job>) {
        let mut due = Instant::now() + SAVE_EVERY;
        loop {
            match jobs.recv_timeout(due.saturating_duration_since(Instant::now())) {
                Ok(Job::Grant(wished, done)) => _ = done.send(self.grant(&wished)),
                Ok(Job::Tally { tenants, save, done }) => _ = done.send(self.tally(tenants, save)),
                Ok(Job::Stop) | Err(RecvTimeoutError::Disconnected) => return self.close_books(),
                Err(RecvTimeoutError::Timeout) => {}
            }
            if Instant::now() >= due {
                self.save_traffic();
                due = Instant::now() + SAVE_EVERY;
            }
        }
    }

    fn grant(&mut self, Wished { tenant, name, wish, asker }: &Wished) -> Result<()> {
        if let Some((pass, request)) = asker {
            pass.check_valid(&self.catalog).and_then(|()| pass.check(&self.catalog, request))?;
        }
        let (shards, now) = (self.post.shards(), SystemTime::now().into());
        let mut changes = self.catalog.decide(*tenant, name, wish, shards, now)?;
        if !changes.is_empty() {
            self.post.library.check(&self.catalog, *tenant, wish)?;
        }
        let old = self.catalog.topics.find(*tenant, name).cloned();
        let outcome = match (&changes[..], old) {
            ([], _) => return Ok(()),
            ([Change::PutTopic { topic, .. }], _)
                if topic.settings.durability == Durability::Store
                    && self.post.settings.remote.is_none() =>
            {
                let message = "the durability store needs a server that was started with --store";
                return Err(Error::bad_input(message));
            }
            // Its order says which shard owns each key, so no record may slip in meanwhile.
            ([Change::PutTopic { topic, .. }], Some(old))
                if topic.settings.order != old.settings.order =>
            {
                self.holding(old.id, |writer, usage| match usage.traffic.records_in {
                    0 => writer.commit(changes),
                    _ => Err(Error::bad_input(format!(
                        "the order of {name:?} cannot change, because it has records; make another topic"
                    ))),
                })
            }
            // What it took in stays on its tenant's bill.
            ([Change::DeleteTopic { .. }, ..], Some(old)) if matches!(wish, Wish::DeleteTopic) => {
                self.holding(old.id, |writer, mut usage| {
                    usage.traffic.add(&writer.catalog.tenants.traffic(*tenant));
                    changes.push(Change::PutTraffic { tenant: *tenant, traffic: usage.traffic });
                    writer.commit(changes)
                })
            }
            _ => self.commit(changes),
        };
        outcome.inspect(|()| audit(name, wish, asker.as_ref().and_then(|it| it.0.token)))
    }

    /// Has appends to `topic` wait on every shard while it does `work`, which is told what that holds.
    fn holding(
        &mut self,
        topic: TopicId,
        work: impl FnOnce(&mut Self, TenantUsage) -> Result<()>,
    ) -> Result<()> {
        let post = self.post.clone();
        let hold = |held| {
            block_on(post.visit_all(move |seat| async move {
                seat.shard.hold(topic, held);
                seat.shard.usage_of([topic])
            }))
        };
        let mut usage = TenantUsage::default();
        hold(true)?.iter().for_each(|part| usage.add(part));
        let outcome = work(self, usage);
        hold(false).ok();
        outcome
    }

    fn commit(&mut self, changes: Vec<Change>) -> Result<()> {
        self.store.commit(&self.catalog, &changes)?;
        self.has_noted = false;
        for change in &changes {
            if let Change::PutTenant { tenant: new } = change
                && let Ok(old) = self.catalog.tenants.by_id(new.id)
            {
                let loader = &*self.post.settings.loader;
                self.post.allowances.change(loader, new.id, &old.quotas, &new.quotas);
            }
            self.catalog.apply(change);
        }
        use Change::{DeleteModule, DeleteSchema, DeleteTable, PutModule, PutSchema, PutTable};
        if changes.iter().any(|it| {
            matches!(
                it,
                PutSchema { .. } | DeleteSchema { .. } | PutModule { .. } | DeleteModule { .. }
            )
        }) {
            self.post.library.tidy(&self.catalog);
        }
        // Before any shard, so that none asks about a table that is not being kept yet.
        if changes.iter().any(|it| matches!(it, PutTable { .. } | DeleteTable { .. })) {
            self.tell_tables();
        }
        let (changes, (applied, all)) = (Arc::<[Change]>::from(changes), mpsc::channel());
        self.post.broadcast(|| Mail::Changes(changes.clone(), applied.clone()));
        drop(applied);
        all.recv().ok();
        if let Some(Change::DeleteTenant { tenant }) = changes.last() {
            self.post.allowances.remove(*tenant);
        }
        Ok(())
    }
}

/// Logs who has changed who may do what.
fn audit(tenant: &str, wish: &Wish, by: Option<TokenId>) {
    let by = by.map(tracing::field::display);
    match wish {
        Wish::CreateTenant { .. } => tracing::info!(tenant, by, "made a tenant"),
        Wish::SetTenant { .. } => tracing::info!(tenant, by, "changed a tenant's quotas"),
        Wish::DeleteTenant => tracing::info!(tenant, by, "deleted a tenant"),
        Wish::CreateToken { id, role, .. } => {
            tracing::info!(tenant, %id, role = role.name(), by, "made a token");
        }
        Wish::CreateTable { .. } => tracing::info!(table = tenant, by, "made a table"),
        Wish::DeleteTable => tracing::info!(table = tenant, by, "deleted a table"),
        Wish::RevokeToken { id } => tracing::info!(%id, by, "revoked a token"),
        _ => {}
    }
}
