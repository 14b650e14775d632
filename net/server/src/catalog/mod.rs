//! The catalog's one writer in this process, on a thread of its own.
//!
//! It waits for its store and for this process's cores, and never for another node: that one
//! might be waiting for this writer. What takes several nodes is in [`crate::peers`].

mod current;
mod shared;
mod usage;
mod wishes;

use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use strandlog_engine::catalog::{Catalog, Change};
use strandlog_model::Result;

pub(crate) use self::current::{Current, Office};
pub(crate) use self::shared::{LEAD, Shared};
use self::usage::SAVE_EVERY;
pub(crate) use self::usage::{Meters, describe};
pub(crate) use self::wishes::Wished;
use crate::Handle;
use crate::mail::{Job, Mail, Post};

/// Where the catalog is kept.
pub trait CatalogStore: Send {
    /// Makes `changes` durable, all or none. They lead on from `catalog`.
    fn commit(&mut self, catalog: &Catalog, changes: &[Change]) -> Result<()>;

    /// The same for changes that no shard acts on, so that an object store may get them late.
    fn note(&mut self, catalog: &Catalog, changes: &[Change]) -> Result<()> {
        self.commit(catalog, changes)
    }
}

pub(crate) enum Keeping {
    /// With whether something was noted since the last commit.
    Own {
        store: Box<dyn CatalogStore>,
        has_noted: bool,
    },
    Shared(Shared),
}

pub(crate) struct Writer {
    keeping: Keeping,
    post: Arc<Post>,
}

impl Writer {
    pub fn new(keeping: Keeping, post: Arc<Post>) -> Self {
        let writer = Self { keeping, post };
        writer.note_revision();
        writer.tell_tables();
        writer
    }

    fn tell_tables(&self) {
        let is_lead = self.post.catalog.is_lead();
        let tables =
            self.post.catalog.read().tables_after("").filter(|_| is_lead).cloned().collect();
        self.post.settings.tables.follow(&Handle(self.post.clone()), tables);
    }

    pub fn run(mut self, jobs: &mpsc::Receiver<Job>) {
        let mut due = Instant::now() + SAVE_EVERY;
        loop {
            let next = self.next_mending().map_or(due, |mending| mending.min(due));
            match jobs.recv_timeout(next.saturating_duration_since(Instant::now())) {
                Ok(Some(job)) => job(&mut self),
                Ok(None) | Err(RecvTimeoutError::Disconnected) => return self.close_books(),
                Err(RecvTimeoutError::Timeout) => {}
            }
            self.mend_if_due();
            if Instant::now() >= due {
                self.save_traffic();
                due = Instant::now() + SAVE_EVERY;
            }
        }
    }

    /// Returns once `changes` are durable, and every shard of this process has them.
    fn commit(&mut self, changes: Vec<Change>) -> Result<()> {
        match &mut self.keeping {
            Keeping::Own { store, has_noted } => {
                store.commit(&self.post.catalog.read(), &changes)?;
                *has_noted = false;
            }
            Keeping::Shared(_) => self.commit_as_lead(&changes)?,
        }
        self.apply(changes);
        Ok(())
    }

    /// Brings all of this process up to `changes`, which are durable.
    fn apply(&self, changes: Vec<Change>) {
        use Change::{DeleteModule, DeleteSchema, DeleteTable, PutModule, PutSchema, PutTable};
        let post = &self.post;
        post.catalog.set_applying(true);
        let edition = post.catalog.change(|catalog| {
            for change in &changes {
                if let Change::PutTenant { tenant: new } = change
                    && let Ok(old) = catalog.tenants.by_id(new.id)
                {
                    post.allowances.change(
                        &*post.settings.loader,
                        new.id,
                        &old.quotas,
                        &new.quotas,
                    );
                }
                catalog.apply(change);
            }
        });
        if changes.iter().any(|it| {
            matches!(
                it,
                PutSchema { .. } | DeleteSchema { .. } | PutModule { .. } | DeleteModule { .. }
            )
        }) {
            post.library.tidy(&post.catalog.read());
        }
        // Before any shard, so that none asks about a table that is not being kept yet.
        if changes.iter().any(|it| matches!(it, PutTable { .. } | DeleteTable { .. })) {
            self.tell_tables();
        }
        let (changes, (applied, all)) = (Arc::<[Change]>::from(changes), mpsc::channel());
        post.broadcast(|| Mail::Changes {
            changes: changes.clone(),
            edition,
            applied: applied.clone(),
        });
        drop(applied);
        all.recv().ok();
        for change in changes.iter() {
            if let Change::DeleteTenant { tenant } = change {
                post.allowances.remove(*tenant);
                post.served.remove(*tenant);
            }
        }
        self.note_revision();
        post.catalog.set_applying(false);
    }
}
