//! Consuming by long poll: `pull`, `ack`, `nack` and `extend`, with the lines of `consume --manual`.
//!
//! A delivery belongs to a consumer, and requests come and go. So the gateway keeps one consumer
//! for each token, group and name that is in use. Its `clerk` takes the requests, and its `desk`
//! has the records. A token finds only its own, so it can settle no other's. In a cluster, one
//! node keeps each consumer, and the others reach it from `afar`.

mod afar;
mod clerk;
mod desk;
mod desks;

use std::time::Duration;

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use serde::Serialize;
use serde_json::json;
use strandlog_model::{Error, ErrorKind, Version};
use strandlog_text::input::answer::{self, Op, Verdict};
use strandlog_text::input::row;
use strandlog_text::output::{Facts, count};
use tokio::time::Instant;

pub(super) use self::afar::{Errands, offer};
use self::clerk::Fate;
pub(super) use self::desks::Desks;
use self::desks::{Asker, Name};
use super::intake::Intake;
use super::lines::{Lines, advise};
use super::shapes;
use crate::call::{self, Call};
use crate::problem::Problem;
use crate::route::{Answer, JSON, LINES, Route};
use crate::shape;

const PULL_RECORDS: u64 = 10_000;
/// Even a pull that is not to wait has to give the shards time to say what they have.
const LEAST_WAIT: Duration = Duration::from_millis(250);
const MOST_WAIT: Duration = Duration::from_secs(3600);
/// The answers in one request, and their bytes once they are read.
const ANSWERS: usize = 65_536;
const ANSWER_BYTES: usize = 16 << 20;
const IGNORED_BYTES: usize = 4096;

/// What names an answer that did not count.
#[derive(Serialize)]
struct Place {
    line: u64,
    key: String,
    version: Version,
}

pub(super) fn routes() -> [Route; 4] {
    let of_group = |route: Route| {
        let name = "Tells apart the consumers of one token, as an exclusive group's must be";
        let route = route.path("name", "The group").query("consumer", shape::text(), name);
        route.fails(404, "There is no such group")
    };
    let answers = |template, op: Op| {
        of_group(Route::post(template, op.name(), move |call| settle(call, op)))
            .takes(LINES, shapes::answer())
            .gives(JSON, shape::object([(done(op), shape::count())]))
            .fails(409, "The lines in `stale`, and perhaps those in `in_doubt`, did not count")
    };
    [
        of_group(Route::post("/v1/groups/{name}/pull", "pull", pull))
            .summary("Take records from a group, at most one of each key")
            .about("It answers as soon as it has records, or with no line once `wait` is over.")
            .query("limit", shape::count(), "The most records; 1 by default, and up to 10,000")
            .query("wait", shape::duration(), "How long to wait for the first; up to 1h")
            .gives(LINES, shape::either([shapes::record(), shapes::gap()])),
        answers("/v1/groups/{name}/ack", Op::Ack).summary("Acknowledge records, durably"),
        answers("/v1/groups/{name}/nack", Op::Nack).summary("Fail records, to have them again"),
        answers("/v1/groups/{name}/extend", Op::Extend).summary("Ask for another ack wait"),
    ]
}

/// What the answer calls the number of lines that counted.
fn done(op: Op) -> &'static str {
    match op {
        Op::Ack => "acked",
        Op::Nack => "nacked",
        Op::Extend => "extended",
    }
}

async fn asker(call: &Call) -> Result<Asker, Problem> {
    let (client, token) = (call.client().await?, call.token());
    let name = Name::new(token.as_ref(), call.path("name"), call.query.text("consumer"))?;
    Ok(Asker { shared: call.shared.clone(), token, client, name })
}

async fn pull(call: Call) -> Answer {
    let (asker, limit) = (asker(&call).await?, call.query.count("limit")?.unwrap_or(1));
    if !(1..=PULL_RECORDS).contains(&limit) {
        return Err(Problem::bad_input(format!("limit: use a number from 1 to {PULL_RECORDS}")));
    }
    let (limit, wait) = (limit as usize, call.query.duration("wait")?.unwrap_or_default());
    if wait > MOST_WAIT {
        return Err(Problem::bad_input("wait: use at most 1h"));
    }
    // Behind a body that nobody reads, the connection would not notice that its peer has gone.
    Intake::new(&call)?.whole(IGNORED_BYTES).await?;
    // A consumer does not hear of a change to its group's settings.
    let ack_wait = asker.client.group(&asker.name.group).await?.settings.ack_wait;
    let deadline = Instant::now() + wait.max(LEAST_WAIT);
    let lines = match call.shared.cluster.get() {
        Some(cluster) => afar::pull(&asker, cluster, limit, ack_wait, deadline).await?,
        None => asker.pull(limit, ack_wait, deadline).await?,
    };
    Ok(([(header::CONTENT_TYPE, LINES)], lines).into_response())
}

async fn settle(call: Call, op: Op) -> Answer {
    let (asker, mut lines) = (asker(&call).await?, Lines::new(&call)?);
    let (places, answers) = read(&mut lines, op).await?;
    let fates = match call.shared.cluster.get() {
        Some(cluster) => afar::settle(&asker, cluster, answers).await?,
        None => asker.settle(answers).await?,
    };
    if fates.iter().all(|&fate| fate == Fate::Stale) {
        // There may be no such group.
        asker.client.group(&asker.name.group).await?;
    }
    let with = |fate: Fate| -> Vec<&Place> {
        places.iter().zip(&fates).filter(|it| *it.1 == fate).map(|it| it.0).collect()
    };
    let (counted, stale, in_doubt) =
        (with(Fate::Counted).len(), with(Fate::Stale), with(Fate::InDoubt));
    let moved = call.shared.cluster.get().map_or("", |_| ", or its shard or node has changed");
    let cause = match stale.first() {
        None if in_doubt.is_empty() => {
            return call::json(&Facts::default().with(done(op), counted));
        }
        None => format!("the server did not confirm {}", count(in_doubt.len() as u64, "answer")),
        Some(first) => format!(
            "line {}: {} at version {} awaits no answer from this consumer; it has had one, was \
             not pulled with this token and name, or its ack wait has passed{moved}",
            first.line, first.key, first.version
        ),
    };
    let problem = Problem::from(Error::new(ErrorKind::Fenced, cause)).with(done(op), counted);
    Err(problem.with("stale", json!(stale)).with("in_doubt", json!(in_doubt)))
}

/// All answers of a body, and what names each. A bad line keeps all from counting.
async fn read(lines: &mut Lines, op: Op) -> Result<(Vec<Place>, Vec<answer::Answer>), Problem> {
    let (mut places, mut answers, mut bytes) = (Vec::new(), Vec::new(), 0);
    while lines.fill(bytes).await? {
        while let Some((line, text)) = lines.next() {
            // What a pull gave may be sent back as it is.
            let Some(row) = row(text).filter(|row| !row.starts_with(b"{\"gap\":")) else {
                continue;
            };
            let answer = answer::parse(row, Some(op)).map_err(|error| {
                Problem::from(advise(error, row).at(format_args!("line {line}"))).with("line", line)
            })?;
            bytes += size_of_val(&answer) + 2 * answer.key.len();
            bytes += match &answer.verdict {
                Verdict::Ack { reply } => reply.as_ref().map_or(0, Vec::len),
                Verdict::Nack { reason, .. } => reason.len(),
                Verdict::Extend => 0,
            };
            if answers.len() == ANSWERS || bytes > ANSWER_BYTES {
                let cause = format!("a request may have {ANSWERS} answers of {ANSWER_BYTES} bytes");
                return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, cause));
            }
            places.push(Place { line, key: answer.key.clone(), version: answer.version });
            answers.push(answer);
        }
    }
    Ok((places, answers))
}
