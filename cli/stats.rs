//! `stats`: the server's counters and gauges.

use std::collections::BTreeMap;

use crate::args::Global;
use crate::exit::Done;
use crate::output::{Facts, Print, report};

/// The flags of `stats`.
#[derive(clap::Args)]
pub struct Args {
    /// Print each shard's figures instead of their sums
    #[arg(long)]
    by_shard: bool,
}

/// Runs the command.
pub async fn run(args: Args, global: &Global) -> Done {
    let client = global.connect().await?;
    if args.by_shard {
        let mut shards = client.shard_stats().await?.into_iter().enumerate();
        return shards.try_for_each(|(shard, stats)| {
            let facts = Facts::default().with("shard", shard);
            let facts = stats.node.into_iter().fold(facts, |facts, node| facts.with("node", node));
            with_all(facts, stats.shard).print(global.json)
        });
    }
    report::stats(client.stats().await?, client.shards()).print(global.json)
}

fn with_all(facts: Facts, figures: BTreeMap<String, u64>) -> Facts {
    figures.into_iter().fold(facts, |facts, (name, figure)| facts.with(&name, figure))
}
