//! `POST /v1/records`: JSON Lines of records, as `import` takes them without `--key`.
//!
//! Lines become records in a `stage`, go from there to the shards by an `upload`, and end in an
//! `account`. A small body waits in the stage until all of it is known to be good.

mod account;
mod stage;
mod upload;

use strandlog_client::Client;
use strandlog_text::input;

use self::account::Account;
use self::stage::Stage;
use self::upload::Upload;
use super::lines::Lines;
use super::shapes;
use super::wait::Wait;
use crate::call::Call;
use crate::problem::Problem;
use crate::route::{Answer, JSON, LINES, Route};
use crate::shape;

/// A body of up to this size is checked whole before its first record is appended.
const CHECKED_BYTES: usize = 4 << 20;

pub(super) fn route() -> Route {
    let route = Route::post("/v1/records", "appendLines", append)
        .summary("Append many records")
        .about(
            "It answers once all are durable. A problem names the `line` that failed. All lines \
             up to `through_line` are then stored, but for those in `not_stored` and perhaps those \
             in `in_doubt`, and no later one is. A body with a `Content-Length` of up to 4 MiB is \
             checked whole first. The body may be gzipped.",
        )
        .query("skip-bad", shape::flag(), "Go on after a bad line or a conflict, and count it")
        .query("tz", shape::text(), shapes::ZONE)
        .takes(LINES, shapes::new_record())
        .gives(JSON, Account::shape())
        .fails(409, "A line's key is not at its `expect_version`")
        .fails(413, "A line is too long");
    Wait::declare(route)
}

async fn append(call: Call) -> Answer {
    let client = call.client().await?;
    let names = ["If-Match", "If-None-Match", "Idempotency-Key"];
    if let Some(name) = names.into_iter().find(|&name| call.headers.contains_key(name)) {
        let cause = format!("{name} is for one record; give each line its expect_version or id");
        return Err(Problem::bad_input(cause));
    }
    let account = Account::new(call.query.flag("skip-bad")?);
    let mut upload = Upload::new(&call, &client, Wait::new(&call.query)?, account);
    let mut stage = Stage::new(call.query.zone()?);
    let read = read(&call, &client, &mut stage, &mut upload).await;
    // Also after a failure, so that the answer can say exactly what was stored.
    upload.finish().await.close(read.err())
}

/// Sends the lines on as they come, until they end or one fails.
async fn read(
    call: &Call,
    client: &Client,
    stage: &mut Stage,
    upload: &mut Upload<'_>,
) -> Result<(), Problem> {
    let mut lines = Lines::new(call)?;
    let mut is_held = lines.declared().is_some_and(|len| len <= CHECKED_BYTES);
    let mut seen = 0;
    while !upload.account.has_failed() {
        let has_more = tokio::select! {
            biased;
            stopping = call.stopping(), if !is_held => return Err(stopping.into()),
            has_more = lines.fill(stage.bytes()) => has_more?,
            // A stream that rests must still learn that its last line has failed.
            () = upload.failure() => break,
        };
        while let Some((number, line)) = lines.next() {
            seen += line.len();
            let Some(row) = input::row(line) else { continue };
            if let Err(error) = stage.add(number, row, &call.shared.gateway.schemas, client).await {
                if !is_held {
                    upload.send(stage).await;
                }
                upload.account.count(number, Err(error));
                if upload.account.has_failed() {
                    return Ok(());
                }
            }
        }
        // What is small when zipped may be large in the end.
        is_held &= has_more && seen <= CHECKED_BYTES;
        if !is_held {
            upload.send(stage).await;
        }
        if !has_more {
            break;
        }
    }
    Ok(())
}
