//! Telling of records that are missing.

use std::sync::atomic::{AtomicBool, Ordering};

use strandlog_model::{Error, Gap, GapReason, Result};

use super::time;

/// The gap in words, with the times that it lies between.
pub fn text(gap: &Gap) -> String {
    match (gap.since.map(time::text), gap.until.map(time::text)) {
        (Some(since), Some(until)) => format!("{gap}, between {since} and {until}"),
        (None, Some(until)) => format!("{gap}, up to {until}"),
        (_, None) => gap.to_string(),
    }
}

/// Writes its line to stderr.
pub fn tell(gap: &Gap) {
    super::tell("gap", text(gap));
}

/// The gaps that a command has gone past.
#[derive(Default)]
pub struct Told {
    has_met_damage: AtomicBool,
}

impl Told {
    /// Writes a gap's line to stderr.
    pub fn tell(&self, gap: &Gap) {
        tell(gap);
        self.has_met_damage.fetch_or(gap.reason == GapReason::Damaged, Ordering::Relaxed);
    }

    /// A gap that a repair has left is history, but damage that is still there is a failure.
    pub fn verdict(&self) -> Result<()> {
        if !self.has_met_damage.load(Ordering::Relaxed) {
            return Ok(());
        }
        Err(Error::damaged("some records are damaged, and were left out").with_advice())
    }
}
