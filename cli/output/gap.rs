//! Telling of records that are missing.

use std::sync::atomic::{AtomicBool, Ordering};

use strandlog_model::{Error, Gap, GapReason, Result};
pub use strandlog_text::output::gap::text;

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
