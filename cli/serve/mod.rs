//! `serve`: runs a server until it is told to stop.

mod logs;
mod settings;

use std::io::Write;

use sd_notify::NotifyState;
use strandlog_model::Result;
use strandlog_node::{Config, Node};
use tokio::signal::unix::{SignalKind, signal};

use self::logs::Format;
pub use self::settings::Args;
use crate::exit::Done;
use crate::signal::Interrupts;

/// Runs the command.
pub async fn run(args: Args) -> Done {
    let (config, logs) = args.resolve()?;
    logs.start();
    let served = serve(config).await;
    if let (Err(error), Format::Json) = (&served, logs.format) {
        // A collector that takes only JSON would miss the last line, which matters most.
        tracing::error!("{error}");
    }
    Ok(served?)
}

async fn serve(config: Config) -> Result<()> {
    // Before the start, so that a signal during recovery still ends in a clean stop.
    let mut interrupts = Interrupts::catch()?;
    // Tools that renew a certificate send this. The files are watched anyway.
    let _hangups = config.tls_cert.as_ref().map(|_| signal(SignalKind::hangup()));
    let node = Node::start(config)?;
    // A server has work to do even if nobody reads its output, and runs without systemd too.
    _ = writeln!(std::io::stdout(), "strandlog ready on {}", node.address());
    _ = sd_notify::notify(&[NotifyState::Ready]);
    interrupts.next().await;
    _ = sd_notify::notify(&[NotifyState::Stopping]);
    node.stop()
}
