//! `top`: a live view of rates, latencies and the groups that are behind.

mod sample;
mod screen;

use std::io::IsTerminal;
use std::time::Duration;

use strandlog_model::Error;

use self::sample::Sample;
use crate::args::Global;
use crate::exit::Done;
use crate::notation::duration;
use crate::output::Out;

const SHORTEST: Duration = Duration::from_millis(100);

/// The flags of `top`.
#[derive(clap::Args)]
pub struct Args {
    /// How long each view covers
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = duration::parse)]
    interval: Duration,
    /// End after this many views [default: at Ctrl-C; 1 if the output is no terminal]
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
}

/// Runs the command.
pub async fn run(args: Args, global: &Global) -> Done {
    if args.interval < SHORTEST {
        return Err(Error::bad_input("--interval must be at least 100ms").into());
    }
    let (client, mut out) = (global.connect().await?, Out::open()?);
    let is_watched = std::io::stdout().is_terminal();
    let mut before = Sample::take(&client).await?;
    for _ in 0..args.limit.unwrap_or(if is_watched { u64::MAX } else { 1 }) {
        tokio::time::sleep(args.interval).await;
        let now = Sample::take(&client).await?;
        let view = now.since(&before, sample::groups(&client).await?);
        match (global.json, is_watched) {
            (true, _) => out.json(&view),
            (false, true) => screen::redraw(&mut out, &view),
            (false, false) => screen::put(&mut out, &view, usize::MAX),
        }
        out.flush()?;
        before = now;
    }
    Ok(())
}
