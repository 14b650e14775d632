//! `flush`: waits for the object store.

use crate::args::Global;
use crate::exit::Done;
use crate::output::{Facts, Print};

/// Runs the command.
pub async fn run(global: &Global) -> Done {
    global.connect().await?.flush_to_store().await?;
    let done = Facts::default().with("flushed", true);
    done.print_or(global.json, format_args!("all that was acknowledged is in the store"))
}
