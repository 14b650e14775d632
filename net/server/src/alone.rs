//! One shard on a core with no sockets, to measure the engine by itself.

use std::path::PathBuf;
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use strandlog_engine::catalog::Catalog;
use strandlog_engine::host::Neighbours;
use strandlog_engine::uring::UringRuntime;
use strandlog_engine::{Budget, Options, Shard};
use strandlog_model::report::Stats;
use strandlog_model::{Error, ErrorKind, Result, ShardId, TenantId};

use crate::core::{REPLAY_BYTES, cannot_start, executor, open_disk};
use crate::machine::process_figures;

/// A shard that runs as it does in a server, but serves nobody.
#[derive(Clone, Debug)]
pub struct Alone {
    /// Its directory, which exists and is empty.
    pub directory: PathBuf,
    /// The core to run on.
    pub core: usize,
    /// Which shard it is.
    pub id: ShardId,
    /// Of how many.
    pub shards: u16,
    /// Its memory.
    pub budget: Budget,
    /// The size at which a segment ends.
    pub segment_bytes: u32,
}

impl Alone {
    /// Pins this thread, opens the shard, runs `work` on it, and stops it.
    ///
    /// Gives the figures that a server would have reported when `work` ended.
    pub fn run(self, work: impl AsyncFnOnce(&Shard) -> Result<()>) -> Result<Stats> {
        let Self { directory, core, id, shards, budget, segment_bytes } = self;
        executor(core, None)?.run(async {
            let runtime = UringRuntime::on_this_executor().map_err(|e| cannot_start(core, &e))?;
            let options = Options { id, shards, budget, segment_bytes, replay_bytes: REPLAY_BYTES };
            let (disk, catalog) = (open_disk(&directory).await?, Catalog::default());
            let shard =
                Shard::open(options, disk, Rc::new(runtime), Rc::new(Nobody), &catalog).await?;
            let worked = work(&shard).await;
            let mut stats = shard.stats();
            stats.process = process_figures();
            worked.and(shard.stop().await).map(|()| stats)
        })
    }
}

struct Nobody;

impl Neighbours for Nobody {
    fn append(&self, _: TenantId, _: Vec<u8>) -> LocalBoxFuture<'static, Result<()>> {
        let message = "a shard that runs alone has nowhere to send a dead letter";
        Box::pin(async move { Err(Error::new(ErrorKind::Unsupported, message)) })
    }
}
