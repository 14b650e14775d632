//! Deleting objects once no manifest has named them for the grace period.

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use futures_util::TryStreamExt;
use strandlog_model::Result;
use strandlog_tier::{Replica, ReplicaId};

use super::Tier;

/// About the most objects that one request deletes.
const DELETES: usize = 1000;

/// What is to be deleted, each with the uptime from which it may be.
#[derive(Default)]
pub(super) struct Garbage {
    replicas: VecDeque<(Duration, Replica)>,
    /// The links before a number.
    links: VecDeque<(Duration, u64)>,
}

impl Tier {
    fn after_grace(&self) -> Duration {
        self.runtime.uptime() + self.settings.grace
    }

    /// Notes that no manifest names `replica`, or ever will.
    pub(super) fn discard(&self, replica: Replica) {
        self.garbage.borrow_mut().replicas.push_back((self.after_grace(), replica));
        self.changed.notify();
    }

    /// Notes that the newest manifest needs no link before `first`.
    pub(super) fn discard_links(&self, first: u64) {
        self.garbage.borrow_mut().links.push_back((self.after_grace(), first));
        self.changed.notify();
    }

    /// Waits until something may be deleted, and deletes some.
    pub(super) async fn collect(self: &Rc<Self>) -> Result<()> {
        let first = || {
            let garbage = self.garbage.borrow();
            let (replica, link) = (garbage.replicas.front(), garbage.links.front());
            replica.map(|it| it.0).into_iter().chain(link.map(|it| it.0)).min()
        };
        // A little later, so that one request takes what has become due meanwhile.
        let due = self.changed.wait(first).await + self.settings.grace / 4;
        self.runtime.sleep(due.saturating_sub(self.runtime.uptime())).await;
        let now = self.runtime.uptime();
        loop {
            let (mut replicas, mut names) = (Vec::new(), Vec::new());
            for &(due, replica) in &self.garbage.borrow().replicas {
                if due > now || names.len() >= DELETES {
                    break;
                }
                replicas.push(replica);
                names.extend(replica.chunks_from(0).map(|chunk| chunk.object()));
            }
            if replicas.is_empty() {
                break;
            }
            self.store().delete(names).await?;
            self.garbage.borrow_mut().replicas.drain(..replicas.len());
            for replica in replicas {
                self.uncache(replica).await;
            }
        }
        let due = self.garbage.borrow().links.iter().take_while(|it| it.0 <= now).count();
        let first = self.garbage.borrow().links.range(..due).next_back().map(|it| it.1);
        self.chain().prune(first.unwrap_or(0)).await?;
        self.garbage.borrow_mut().links.drain(..due);
        if self.settings.is_shared {
            // A hint may be due.
            self.changed.notify();
        }
        Ok(())
    }

    /// The replicas that the newest manifest names.
    pub(super) fn named(&self) -> BTreeSet<ReplicaId> {
        let (holdings, manifest) = (self.holdings.borrow(), &self.published.borrow().manifest);
        let files = holdings.published().values();
        files.chain(&manifest.open_segment).chain(&manifest.base).map(|it| it.id).collect()
    }

    /// Deletes the chunks that former lives have left, but for those that were `named` at the claim.
    pub(super) async fn collect_orphans(&self, named: &BTreeSet<ReplicaId>) -> Result<()> {
        let (claim, mut pages) = (self.chain().head().claim, self.store().list(ReplicaId::FOLDER));
        while let Some(page) = pages.try_next().await? {
            // A later owner's are its own business: this one may have been fenced, and not know.
            let is_orphan = |name: &&String| {
                ReplicaId::of(name).is_some_and(|id| id.claim < claim && !named.contains(&id))
            };
            let orphans = page.iter().filter(is_orphan);
            let orphans: Vec<_> = orphans.map(|it| format!("{}/{it}", ReplicaId::FOLDER)).collect();
            if !orphans.is_empty() {
                self.counters.orphans_deleted.add(orphans.len());
                self.store().delete(orphans).await?;
            }
            self.runtime.pause().await;
        }
        Ok(())
    }
}
