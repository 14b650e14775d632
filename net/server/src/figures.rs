//! What a shard's connections add to its figures.

use std::collections::BTreeMap;
use std::sync::Arc;

use strandlog_model::report::Stats;
use strandlog_model::{Histogram, TenantId};

use crate::machine;
use crate::mail::Post;
use crate::seat::Seat;

#[derive(Default)]
pub(crate) struct Figures {
    pub append: Histogram,
    pub ack: Histogram,
    pub call: Histogram,
    pub requests_denied: u64,
    pub batches_slowed: u64,
    pub batches_over_quota: u64,
}

fn named(figures: impl IntoIterator<Item = (&'static str, u64)>) -> BTreeMap<String, u64> {
    figures.into_iter().map(|(name, figure)| (name.to_owned(), figure)).collect()
}

impl Post {
    pub fn process_figures(&self) -> BTreeMap<String, u64> {
        let mut figures = machine::process_figures();
        figures.insert("messages_between_cores".to_owned(), self.sent());
        figures.extend(named(self.settings.remote.iter().flat_map(|remote| remote.figures())));
        let in_memory = Arc::strong_count(&self.shards_in_memory) as u64 - 1;
        figures.extend(named(self.cluster.iter().map(|_| ("shards_in_memory", in_memory))));
        figures
    }
}

impl Seat {
    pub fn stats(&self) -> Stats {
        let (mut stats, figures) = (self.shard.stats(), self.figures.borrow());
        let memory = self.credit - self.free_credit.get() + self.outgoing.get();
        stats.shard.extend(named([
            ("shards", 1),
            ("connections", self.connections.borrow().len() as u64),
            ("connection_memory_bytes", memory as u64),
            ("connections_denied", self.denials.count.get()),
            ("requests_denied", figures.requests_denied),
            ("batches_slowed", figures.batches_slowed),
            ("batches_over_quota", figures.batches_over_quota),
        ]));
        stats.process = self.post.process_figures();
        stats.node = self.post.cluster.as_ref().map(|cluster| cluster.status().node.clone());
        let latencies =
            [("append", &figures.append), ("ack", &figures.ack), ("call", &figures.call)];
        stats.latencies = latencies.map(|(name, it)| (name.to_owned(), it.clone())).into();
        stats
    }

    /// The figures that a tenant may see, which nothing that another does can move.
    pub fn stats_of(&self, tenant: TenantId) -> Stats {
        let (usage, mut stats) = (self.shard.tenant_usage(tenant), Stats::default());
        let connections = self.accounts.borrow().get(&tenant).map_or(0, |it| it.connections.get());
        stats.shard = named([
            ("shards", 1),
            ("connections", connections),
            ("records", usage.records_stored),
            ("bytes_stored", usage.bytes_stored),
            ("records_appended", usage.traffic.records_in),
            ("bytes_appended", usage.traffic.bytes_in),
        ]);
        stats
    }
}
