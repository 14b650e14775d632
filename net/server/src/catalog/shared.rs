//! The writer in a cluster: it follows the catalog in the store, and commits to it only as the lead.

use std::time::{Duration, Instant};

use strandlog_engine::catalog::Change;
use strandlog_model::{ErrorKind, Result, ShardId, TenantId, TopicId, Traffic};

use super::{Keeping, Office, Writer};
use crate::SharedCatalog;
use crate::mail::Post;

/// The shard whose node leads.
pub(crate) const LEAD: ShardId = ShardId(0);
/// How often the lead tries to put right what a failed commit has left.
const MEND_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Shared {
    store: Box<dyn SharedCatalog>,
    /// When the last catch-up began that has succeeded.
    caught_up: Option<Instant>,
    /// A commit has failed, and may have taken effect. Nothing is decided before that is known.
    is_in_doubt: bool,
    /// If it was to save traffic: what each tenant had before, and what it was to add.
    pub(super) doubted: Vec<(TenantId, Traffic, Traffic)>,
    /// The topic that a wish is holding. Any other hold is left over.
    pub(super) hold: Option<TopicId>,
    /// When it next tries to end a doubt, or to release what is left over.
    mending: Option<Instant>,
}

impl Shared {
    pub fn new(store: Box<dyn SharedCatalog>) -> Self {
        let (caught_up, is_in_doubt, doubted, hold, mending) = Default::default();
        Self { store, caught_up, is_in_doubt, doubted, hold, mending }
    }
}

impl Post {
    /// Returns once every shard here has all that was committed before.
    pub async fn catch_up(&self) -> Result<()> {
        let asked = Instant::now();
        self.with_writer(move |writer| match writer.shared()?.caught_up {
            Some(began) if began > asked => Ok(()),
            _ => writer.catch_up(),
        })
        .await
    }

    /// Saves the traffic of all shards here, and gives up the lead.
    pub async fn resign(&self) {
        self.visit_all(|seat| async move { seat.report_traffic() }).await.ok();
        let resign = |writer: &mut Writer| {
            writer.save_traffic();
            writer.resign();
            Ok(())
        };
        self.with_writer(resign).await.ok();
    }
}

impl Writer {
    fn shared(&mut self) -> Result<&mut Shared> {
        match &mut self.keeping {
            Keeping::Shared(shared) => Ok(shared),
            Keeping::Own { .. } => Err(crate::alone()),
        }
    }

    pub(super) fn note_revision(&self) {
        if let Keeping::Shared(shared) = &self.keeping {
            self.post.catalog.set_revision(shared.store.revision());
        }
    }

    fn catch_up(&mut self) -> Result<()> {
        let (post, began) = (self.post.clone(), Instant::now());
        let shared = self.shared()?;
        let changes = shared.store.catch_up(&post.catalog.read())?;
        (shared.caught_up, shared.is_in_doubt) = (Some(began), false);
        let doubted = std::mem::take(&mut shared.doubted);
        match changes.is_empty() {
            true => self.note_revision(),
            false => self.apply(changes),
        }
        for (tenant, before, more) in doubted {
            if post.catalog.read().tenants.traffic(tenant) == before {
                post.unsaved.add(tenant, &more);
            }
        }
        Ok(())
    }

    pub fn take_lead(&mut self) -> Result<()> {
        // A claim that comes too late would only cost the true lead its office.
        self.post.check_lease()?;
        self.shared()?.store.lead()?;
        self.catch_up()?;
        self.post.catalog.set_office(Office::Lead);
        self.tell_tables();
        self.hold(None)
    }

    pub fn resign(&mut self) {
        self.leave_office(Office::Follower);
    }

    fn leave_office(&mut self, next: Office) {
        let Ok(shared) = self.shared() else { return };
        shared.store.resign();
        (shared.hold, shared.mending) = (None, None);
        if self.post.catalog.set_office(next) == Office::Lead {
            self.tell_tables();
        }
    }

    /// Fails unless its catalog is the one to decide by.
    pub fn check_lead(&mut self) -> Result<()> {
        match &self.keeping {
            Keeping::Shared(_) if !self.post.catalog.is_lead() => Err(self.post.leaderless()),
            Keeping::Shared(shared) if shared.is_in_doubt => self.catch_up().map_err(|error| {
                error.at("cannot read the catalog").with_kind(ErrorKind::Unavailable)
            }),
            _ => Ok(()),
        }
    }

    /// It fails with `OutcomeUnknown` if the changes may have taken effect.
    pub(super) fn commit_as_lead(&mut self, changes: &[Change]) -> Result<()> {
        let post = self.post.clone();
        let shared = self.shared()?;
        let Err(error) = shared.store.commit(&post.catalog.read(), changes) else { return Ok(()) };
        if error.kind() == ErrorKind::Fenced {
            self.leave_office(Office::Deposed(error));
            return Err(post.leaderless());
        }
        (shared.is_in_doubt, shared.mending) = (true, Some(Instant::now() + MEND_EVERY));
        Err(match error.kind() {
            ErrorKind::Limit | ErrorKind::BadInput => error,
            _ => {
                error.at("the change may or may not be stored").with_kind(ErrorKind::OutcomeUnknown)
            }
        })
    }

    /// Has the catalog hold `topic`, and no other. It keeps trying to release what it cannot now.
    pub fn hold(&mut self, topic: Option<TopicId>) -> Result<()> {
        self.shared()?.hold = topic;
        let outcome = self.check_lead().and_then(|()| {
            let held: Vec<_> = self.post.catalog.read().held().collect();
            let releases = held.iter().filter(|&&it| Some(it) != topic).map(|&it| (it, false));
            let new = topic.filter(|it| !held.contains(it)).map(|it| (it, true));
            let changes =
                releases.chain(new).map(|(topic, held)| Change::HoldTopic { topic, held });
            let changes: Vec<_> = changes.collect();
            if changes.is_empty() { Ok(()) } else { self.commit(changes) }
        });
        let is_due = outcome.is_err() && self.post.catalog.is_lead();
        self.shared()?.mending = is_due.then(|| Instant::now() + MEND_EVERY);
        outcome
    }

    pub(super) fn next_mending(&self) -> Option<Instant> {
        match &self.keeping {
            Keeping::Shared(shared) => shared.mending,
            Keeping::Own { .. } => None,
        }
    }

    pub(super) fn mend_if_due(&mut self) {
        if let Keeping::Shared(Shared { mending: Some(due), hold, .. }) = self.keeping
            && due <= Instant::now()
        {
            self.hold(hold).ok();
        }
    }
}
