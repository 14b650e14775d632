//! A group's stuck keys, and what an operator can do about them.

use futures_util::TryStreamExt;
use strandlog_gateway::Lease;
use strandlog_model::Version;
use strandlog_text::input::start;
use strandlog_text::output::report;

use super::groups::of_one;
use super::listing;
use super::settings::has_body;
use crate::call::{self, Call};
use crate::problem::Problem;
use crate::route::{Answer, JSON, Route};
use crate::shape::{count, duration, named, nullable, number, object, text, time, words};

pub(super) fn routes() -> [Route; 5] {
    let status = object([
        ("key", text()),
        ("state", words(["idle", "ready", "in_flight", "waiting", "blocked"])),
        ("version", nullable(count())),
        ("attempts", count()),
        ("reason", nullable(text())),
        ("behind", count()),
        ("retry_at", nullable(time())),
        ("time", nullable(time())),
        ("age_seconds", nullable(number())),
    ]);
    let status = named("KeyStatus", status);
    let all = of_one(Route::get("/v1/groups/{name}/stuck", "listStuckKeys", stuck))
        .summary("List the keys that are waiting or blocked, oldest first")
        .query("older-than", duration(), "Also those that have been in flight this long");
    [
        listing::declare(all, status.clone()),
        of_one(Route::get("/v1/groups/{name}/why", "whyKey", why))
            .summary("Tell why a key is or is not flowing")
            .query("key", text(), "The key")
            .required()
            .gives(JSON, status),
        of_one(Route::post("/v1/groups/{name}/retry", "retryKeys", retry))
            .summary("Retry waiting and blocked keys now")
            .query("pattern", text(), "A key, or a pattern of them")
            .required()
            .gives(JSON, object([("retried", count())])),
        of_one(Route::post("/v1/groups/{name}/skip", "skipRecord", skip))
            .summary("Give up the first record that a key owes")
            .query("key", text(), "The key")
            .required()
            .query("version", count(), "Do so only if that record has this version")
            .gives(JSON, object([("key", text()), ("version", count())]))
            .fails(409, "That record has another version"),
        of_one(Route::post("/v1/groups/{name}/reset", "resetGroup", reset))
            .summary("Start over, for all keys or those of a pattern")
            .query("from", text(), "earliest, now, a time or a duration ago")
            .required()
            .query("pattern", text(), "Only for these keys")
            .query("tz", text(), "The zone of a time without an offset; UTC by default")
            .gives(
                JSON,
                object([("name", text()), ("pattern", nullable(text())), ("from", text())]),
            ),
    ]
}

async fn stuck(call: Call) -> Answer {
    let client = call.client().await?;
    let keys = client.stuck_keys(call.path("name"), call.query.duration("older-than")?).await?;
    listing::answer(call, client, keys.into_stream().map_ok(|key| report::key(&key, true))).await
}

async fn why(call: Call) -> Answer {
    let key = call.query.text("key").unwrap_or_default();
    call::json(&report::key(&call.client().await?.why(call.path("name"), key).await?, true))
}

async fn retry(call: Call) -> Answer {
    let pattern = call.query.text("pattern").unwrap_or_default();
    call::json(&report::retried(operator(&call).await?.retry(call.path("name"), pattern).await?))
}

async fn skip(call: Call) -> Answer {
    let client = operator(&call).await?;
    let (key, version) = (call.query.text("key").unwrap_or_default(), call.query.count("version")?);
    let version = client.skip(call.path("name"), key, version.map(Version)).await?;
    call::json(&report::skipped(key, version))
}

async fn reset(call: Call) -> Answer {
    let (client, name) = (operator(&call).await?, call.path("name"));
    let from = crate::query::with_plus(call.query.text("from").unwrap_or_default());
    let (pattern, from) =
        (call.query.text("pattern"), start::parse("from", &from, &call.query.zone()?)?);
    client.reset_group(name, pattern, from).await?;
    call::json(&report::reset(name, pattern, from))
}

/// The client of a call that changes a group. A version or a pattern in its body would be passed
/// over, and the change would take more than was meant.
async fn operator(call: &Call) -> Result<Lease, Problem> {
    let client = call.client().await?;
    match has_body(call) {
        true => Err(Problem::bad_input("this route takes no body; put its terms in the query")),
        false => Ok(client),
    }
}
