//! `serve`: runs a server until it is told to stop.

mod settings;

use std::io::Write;

use strandlog_node::Node;

pub use self::settings::Args;
use crate::exit::Done;
use crate::signal::Interrupts;

/// Runs the command.
pub async fn run(args: Args) -> Done {
    let (config, level) = args.resolve()?;
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(level)
        .with_target(false)
        // It would report a closed stderr on stderr, and panic.
        .log_internal_errors(false)
        .init();
    // Before the start, so that a signal during recovery still ends in a clean stop.
    let mut interrupts = Interrupts::catch()?;
    let node = Node::start(config)?;
    // A server has work to do even if nobody reads its output.
    _ = writeln!(std::io::stdout(), "strandlog ready on {}", node.address());
    interrupts.next().await;
    Ok(node.stop()?)
}
