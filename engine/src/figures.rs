//! What a shard tells of its topics, its tenants and its work.

use strandlog_model::report::{GroupStatus, Stats, TopicUsage};
use strandlog_model::{Error, GroupId, Offset, Result, TenantId, TenantUsage, TopicId};

use crate::Shard;
use crate::retention::{owner_of, shadow_of};
use crate::topic::Topic;

impl Shard {
    /// What this shard holds of the topic `name`.
    pub fn usage(&self, tenant: TenantId, name: &str) -> Result<TopicUsage> {
        self.catalog().topics.get(tenant, name)?;
        let mut usage = TopicUsage::default();
        if let Some(topic) = self.topic(tenant, name) {
            let (kept, all) = (self.remains.kept(topic.id), Offset(0)..topic.visible());
            usage.records = self.records_of(&topic);
            usage.bytes = topic.bytes_in(&self.remains.readable(topic.id));
            usage.owed = self.gaps.of(topic.id).records_in(&kept, all) - usage.records;
            usage.unstored = self.unstored(&topic);
            usage.fold_error =
                topic.folding.borrow().as_ref().and_then(|it| it.error.borrow().clone());
        }
        Ok(usage)
    }

    fn records_of(&self, topic: &Topic) -> u64 {
        self.gaps
            .of(topic.id)
            .records_in(&self.remains.readable(topic.id), Offset(0)..topic.visible())
    }

    /// This shard's counters and gauges.
    pub fn stats(&self) -> Stats {
        let (index, counters) = (self.index.stats(), &self.files.counters);
        let topics = self.topics.borrow();
        let named = || topics.values().filter(|topic| owner_of(topic.id) == topic.id);
        let records = named().map(|topic| self.records_of(topic)).sum();
        let removed = named().map(|topic| self.remains.readable(topic.id).lost()).sum();
        let figures = counters.named().chain([
            ("records", records),
            ("records_removed", removed),
            ("bytes_read", counters.bytes_read.get() + index.bytes_asked),
            ("index_filter_bytes_read", index.filter_bytes_asked),
            ("index_lookups", index.lookups),
            ("index_flushes", index.flushes),
            ("index_compactions", index.compactions),
            ("index_tables", index.tables),
            ("index_bytes", index.table_bytes),
            ("index_memory_bytes", index.memory),
            ("log_memory_bytes", self.log.tail_bytes() as u64),
            ("map_memory_bytes", self.log.map_bytes() as u64),
            ("reserve_bytes", self.files.reserve.len()),
            ("consumers", self.shares.consumers.get() as u64),
            ("waiting_records", self.shares.waits.records() as u64),
            ("failed_shards", self.log.has_failed().into()),
        ]);
        let (figures, mut stats) = (figures.chain(self.tier_figures()), Stats::default());
        stats.shard.extend(figures.map(|(name, figure)| (name.to_owned(), figure)));
        stats
    }

    /// What this shard has and has had of `topics`, with their snapshots.
    /// The stored bytes are as good as the last [`Shard::measure`] has made them.
    pub fn usage_of(&self, topics: impl IntoIterator<Item = TopicId>) -> TenantUsage {
        let (all, mut usage) = (self.topics.borrow(), TenantUsage::default());
        let ids = topics.into_iter().flat_map(|id| [id, shadow_of(id)]);
        for topic in ids.filter_map(|id| all.get(&id)) {
            let (kept, mut part) = (self.remains.kept(topic.id), TenantUsage::default());
            (part.traffic.bytes_in, part.traffic.records_in) =
                (topic.bytes.get(), topic.next.get().0);
            part.bytes_stored = self.kept_bytes(topic);
            part.records_stored =
                self.gaps.of(topic.id).records_in(&kept, Offset(0)..topic.next.get());
            usage.add(&part);
        }
        usage
    }

    /// The same for all topics of `tenant`.
    pub fn tenant_usage(&self, tenant: TenantId) -> TenantUsage {
        self.usage_of(self.catalog().topics.after(tenant, "").map(|topic| topic.id))
    }

    /// The figures of every group, as far as they take no reading. See [`crate::Group::glance`].
    pub async fn glance_at_groups(&self) -> Vec<(GroupId, GroupStatus)> {
        let groups: Vec<_> = self.groups.borrow().values().cloned().collect();
        let mut glances = Vec::with_capacity(groups.len());
        for group in groups {
            glances.push((group.id(), group.glance()));
            self.runtime().pause().await;
        }
        glances
    }

    /// Whether a write has failed, so that it refuses appends until a restart.
    pub fn has_failed(&self) -> bool {
        self.log.has_failed()
    }

    /// Why it refuses appends until it is opened again: it was fenced, or a write has failed.
    pub fn failure(&self) -> Option<Error> {
        self.log.failure()
    }

    /// Whether its last upload has failed, or the store has long stopped answering.
    pub fn is_upload_stalled(&self) -> bool {
        self.files.tier.as_ref().is_some_and(|tier| tier.is_stalled())
    }
}
