//! Drives a shard from its own thread, with no client and no socket. It is for benchmarks.

use std::collections::VecDeque;
use std::time::SystemTime;

use strandlog_engine::catalog::Wish;
use strandlog_engine::{Batch, Receipt, Shard};
use strandlog_model::report::Stats;
use strandlog_model::{Error, Result, ShardId, TenantId, TopicChange, TopicId};
use strandlog_server::Alone;

use crate::Config;

/// Runs `work` on shard `id` of those that `config` asks for, on this thread and that shard's core.
///
/// The shard gets a new directory inside `config.data`. No server can open that later.
pub fn with_shard(
    config: &Config,
    id: ShardId,
    work: impl AsyncFnOnce(&Shard) -> Result<()>,
) -> Result<Stats> {
    let cores = config.cores()?;
    let shards = config.new_shards(cores.len())?;
    let (budget, segment_bytes) = (config.budget(shards)?, config.segment_bytes()?);
    strandlog_server::check_io_uring()?;
    let directory = config.data.join(format!("direct-{}-of-{shards}", id.0));
    std::fs::create_dir(&directory)
        .map_err(|error| Error::io(format_args!("make {}", directory.display()), &error))?;
    let core = cores[usize::from(id.0) % cores.len()];
    Alone { directory, core, id, shards, budget, segment_bytes }.run(work)
}

/// Changes the shard's own catalog, in memory only.
pub fn grant(shard: &Shard, name: &str, wish: &Wish) -> Result<()> {
    let (shards, now) = (shard.options().shards, SystemTime::now().into());
    let changes = shard.catalog().decide(TenantId::DEFAULT, name, wish, shards, now)?;
    shard.apply(&changes);
    Ok(())
}

/// Makes sure of the topic `name`, and gives its id.
pub fn topic(shard: &Shard, name: &str) -> Result<TopicId> {
    grant(shard, name, &Wish::CreateTopic { settings: TopicChange::new() })?;
    Ok(shard.catalog().topics.get(TenantId::DEFAULT, name)?.id)
}

/// Appends each batch that `fill` makes, until it leaves one empty, as fast as the shard takes
/// them. `answer` gets each one's outcomes once it is durable, in order.
pub async fn append(
    shard: &Shard,
    topic: TopicId,
    mut fill: impl FnMut(&mut Vec<u8>),
    mut answer: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let (mut records, mut unanswered) = (Vec::new(), VecDeque::<Receipt>::new());
    loop {
        records.clear();
        fill(&mut records);
        if records.is_empty() {
            break;
        }
        let batch = Batch { tenant: TenantId::DEFAULT, topic, sender: None, records: &records };
        unanswered.push_back(shard.append(&batch).await?);
        shard.runtime().pause().await;
        while let Some(oldest) = unanswered.front()
            && let Some(durable) = shard.outcome(oldest.ticket)
        {
            durable.and_then(|()| answer(&oldest.outcomes))?;
            unanswered.pop_front();
        }
    }
    for receipt in unanswered {
        shard.durable(receipt.ticket).await?;
        answer(&receipt.outcomes)?;
    }
    Ok(())
}
