//! Listing keys, and removing their history.

use strandlog_client::Keys;
use strandlog_model::{Key, Pattern, Version, limits};
use strandlog_text::input::append;
use strandlog_text::output::time::TimeWriter;
use strandlog_text::output::{Facts, gap, results};

use super::intake::Intake;
use super::shapes;
use super::stream::{self, CHUNK_BYTES, Source};
use crate::call::{self, Call, put_line};
use crate::problem::Problem;
use crate::route::{Answer, JSON, LINES, Route};
use crate::shape::{self, count, either, flag, object, text, time};

pub(super) fn routes() -> [Route; 3] {
    let listed = object([("key", text()), ("version", count()), ("time", time())]);
    let counted = object([("keys", count())]);
    [
        Route::get("/v1/list/{*pattern}", "listKeys", list)
            .summary("List keys, sorted by bytes, each with its newest version")
            .path("pattern", shapes::PATTERN)
            .query("count", flag(), "Give only their number")
            .query("limit", count(), "End after this many")
            .gives(LINES, either([listed, counted, shapes::gap(), shapes::error()])),
        Route::put("/v1/snapshots/{*key}", "takeSnapshot", snapshot)
            .summary("Have one value stand for a key's history")
            .path("key", shapes::KEY)
            .query("through", count(), "The last version that the value stands for")
            .required()
            .takes(shapes::BYTES, shape::any())
            .gives(JSON, object([("key", text()), ("version", count()), ("snapshot", flag())])),
        Route::delete("/v1/keys/{*key}", "deleteKey", delete)
            .summary("Delete all records of one key")
            .path("key", shapes::KEY)
            .gives(JSON, object([("key", text()), ("version", count()), ("records", count())])),
    ]
}

async fn list(call: Call) -> Answer {
    let client = call.client().await?;
    let (pattern, limit) = (Pattern::new(call.path("pattern"))?, call.query.count("limit")?);
    if call.query.flag("count")? {
        if limit.is_some() {
            return Err(Problem::bad_input("give either count or limit"));
        }
        let count = Facts::default().with("keys", client.count_keys(&pattern).await?);
        let gaps = client.gaps(pattern.topic()).await?;
        return call::lines(gaps.iter().map(gap::facts).chain([count]));
    }
    let (keys, left) = (client.keys(&pattern).await?, limit.unwrap_or(u64::MAX));
    stream::answer(call, LINES, Listing { keys, left, times: TimeWriter::default() }).await
}

struct Listing {
    keys: Keys,
    left: u64,
    times: TimeWriter,
}

impl Source for Listing {
    async fn fill(&mut self, out: &mut Vec<u8>) -> Result<bool, Problem> {
        while self.left > 0 && out.len() < CHUNK_BYTES {
            match self.keys.next().await {
                Ok(None) => return Ok(false),
                Ok(Some(key)) => {
                    results::put_key(out, &key, &mut self.times);
                    out.push(b'\n');
                    self.left -= 1;
                }
                Err(error) => put_line(out, &gap::facts(error.gap().ok_or(error.clone())?)),
            }
        }
        Ok(self.left > 0)
    }
}

async fn snapshot(call: Call) -> Answer {
    let client = call.client().await?;
    let (key, through) = (unconditional(&call)?, call.query.count("through")?.unwrap_or(0));
    if through == 0 {
        return Err(Problem::bad_input("through: versions start at 1"));
    }
    let (value, _room) = Intake::new(&call)?.whole(limits::VALUE_BYTES).await?;
    append::snapshot(&client, key.as_str(), Version(through), &value).await?;
    call::json(&results::snapshot(key.as_str(), through))
}

async fn delete(call: Call) -> Answer {
    let client = call.client().await?;
    let key = unconditional(&call)?;
    call::json(&results::deleted(key.as_str(), &client.delete(&key).await?))
}

/// The key of a request that cannot keep a condition, and so must not be given one.
fn unconditional(call: &Call) -> Result<Key, Problem> {
    match ["If-Match", "If-None-Match"].into_iter().find(|&name| call.headers.contains_key(name)) {
        Some(name) => Err(Problem::bad_input(format!("only an append takes {name}"))),
        None => Ok(Key::new(call.path("key"))?),
    }
}
