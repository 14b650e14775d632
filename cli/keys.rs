//! `keys`: which keys there are.

use strandlog_model::Pattern;

use crate::args::Global;
use crate::exit::Done;
use crate::output::record::put_number;
use crate::output::time::TimeWriter;
use crate::output::{Facts, Out, Print, escape, gap, results};

/// The flags of `keys`.
#[derive(clap::Args)]
pub struct Args {
    /// A pattern like 'orders/*/42' or 'orders/**'
    pattern: Pattern,
    /// Print only their number
    #[arg(long)]
    count: bool,
}

/// Runs the command.
pub async fn run(args: Args, global: &Global) -> Done {
    let client = global.connect().await?;
    if args.count {
        let count = client.count_keys(&args.pattern).await?;
        client.gaps(args.pattern.topic()).await?.iter().for_each(gap::tell);
        return Facts::default().with("keys", count).print_or(global.json, count);
    }
    let (mut out, mut times) = (Out::open()?, TimeWriter::default());
    let mut keys = client.keys(&args.pattern).await?;
    while let Some(next) = keys.next().await.transpose() {
        if let Some(gap) = next.as_ref().err().and_then(|error| error.gap()) {
            gap::tell(gap);
            continue;
        }
        let key = next?;
        let line = &mut out.buffer;
        if global.json {
            results::put_key(line, &key, &mut times);
        } else {
            escape::put(line, key.key.as_bytes());
            put_number(line, "  v", Some(key.version.0));
            line.extend_from_slice(b"  ");
            times.put(line, key.time);
        }
        line.push(b'\n');
        out.flush_if_full()?;
    }
    out.flush()
}
