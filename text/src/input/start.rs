//! Where a group is to start: `earliest`, `now`, a time or a duration ago.

use std::time::Duration;

use strandlog_client::Client;
use strandlog_model::{Result, Start};

use crate::notation::duration;
use crate::notation::time::{self, TimeZone};

/// How far the server's clock and the request's delay may put a group's creation from our own reckoning.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

/// Reads the argument of `flag`.
pub fn parse(flag: &str, text: &str, zone: &TimeZone) -> Result<Start> {
    match text {
        "earliest" => Ok(Start::Earliest),
        "now" => Ok(Start::Now),
        _ => time::argument(&format!("{flag} takes earliest, now or a time"), text, zone)
            .map(Start::At),
    }
}

/// The same, for creating the group `name`. A duration ago is another instant each time, and
/// creating a group again must succeed.
pub async fn of_new_group(
    client: &Client,
    name: &str,
    flag: &str,
    text: &str,
    zone: &TimeZone,
) -> Result<Start> {
    if let Ok(ago) = duration::parse(text)
        && let Ok(existing) = client.group(name).await
        && let Start::At(since) = existing.settings.from
        && existing.created.since(since).abs_diff(ago) < CLOCK_SKEW
    {
        return Ok(existing.settings.from);
    }
    parse(flag, text, zone)
}
