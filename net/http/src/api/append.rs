//! `POST /v1/keys/{key}`: one record, whose value is the body.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use strandlog_client::NewRecord;
use strandlog_model::translation::Written;
use strandlog_model::{Error, ErrorKind, Key, Result, Version, limits};
use strandlog_text::input::append;
use strandlog_text::notation::duration;
use strandlog_text::output::results;
use tokio::time::{Instant, timeout_at};

use super::intake::Intake;
use super::shapes;
use super::wait::Wait;
use crate::call::{self, Call};
use crate::problem::Problem;
use crate::route::{Answer, JSON, Route};
use crate::shape;

pub(super) fn route() -> Route {
    let route = Route::post("/v1/keys/{*key}", "append", append)
        .summary("Append one record")
        .about("The body is the value, whatever its `Content-Type`. The `ETag` is the version.")
        .path("key", shapes::KEY)
        .header("If-Match", "Append only if the key is at this version, like \"3\"")
        .header("If-None-Match", "With *, append only if the key is new")
        .header("Idempotency-Key", "The key stores one record with this id")
        .query("expect-version", shape::count(), "The same as If-Match; 0 asks for a new key")
        .query("id", shape::text(), "The same as Idempotency-Key")
        .query("header", shape::list(shape::text()), "A header of the record, as NAME=VALUE")
        .query("event-time", shape::time(), "When the event happened")
        .query("tz", shape::text(), shapes::ZONE)
        .query("null", shape::flag(), "The value is null, and the body must be empty")
        .query("raw", shape::flag(), "Store JSON as it is, even under a binary schema")
        .takes(shapes::BYTES, shape::any())
        .gives(JSON, shapes::appended())
        .fails(412, "The key is at another version, which `current_version` and `ETag` give")
        .fails(413, "The value is too large");
    Wait::declare(route)
}

async fn append(call: Call) -> Answer {
    let client = call.client().await?;
    let (key, query) = (Key::new(call.path("key"))?, &call.query);
    let headers = query.all("header").map(append::header).collect::<Result<Vec<_>>>();
    let (headers, mut wait) = (headers.map_err(|error| error.at("header"))?, Wait::new(query)?);
    let mut record = describe(&call, &key, &headers)?;
    let written = if query.flag("raw")? { Written::Bytes } else { Written::Text(None) };
    let is_null = query.flag("null")?;
    let (value, mut room) = Intake::new(&call)?.whole(limits::VALUE_BYTES).await?;
    if is_null && !value.is_empty() {
        return Err(Problem::bad_input("the value is to be null, but the body is not empty"));
    }

    let limit = wait.timeout.unwrap_or(limits::DURATION);
    let (deadline, mut is_sent) = (Instant::now() + limit, false);
    let store = async {
        if !is_null {
            let schemas = &call.shared.gateway.schemas;
            record = schemas.encode_for(&client, record, &headers, value, written).await?;
        }
        wait.timeout = wait.timeout.map(|_| deadline - Instant::now());
        let mut ticket = client.independent_producer().push(wait.apply(record)).await?;
        is_sent = true;
        room.try_set(0)?;
        ticket.stored().await.map(|_| ticket)
    };
    let Ok(stored) = timeout_at(deadline, store).await else {
        let fate = match is_sent {
            true => "the record may or may not be stored; an Idempotency-Key makes a retry safe",
            false => "nothing was stored",
        };
        let cause = format!("the server did not answer within {}; {fate}", duration::exact(limit));
        return Err(Error::new(ErrorKind::TimedOut, cause).into());
    };
    let mut ticket = match stored {
        Ok(ticket) => ticket,
        Err(error) => {
            let Some(current) = error.current_version() else { return Err(error.into()) };
            let mut problem = Problem::from(error);
            problem.status = StatusCode::PRECONDITION_FAILED;
            return Ok(tagged(problem.into_response(), current));
        }
    };
    let version = wait.outcome(&call, &mut ticket).await?.version;
    let answer = results::appended(key.as_str(), &ticket.replied().await?);
    Ok(tagged(call::json(&answer)?, version))
}

/// The record that the request's head asks for, with no value yet.
fn describe<'a>(
    call: &'a Call,
    key: &'a Key,
    headers: &[(String, String)],
) -> Result<NewRecord<'a>, Problem> {
    let with_header = |record: NewRecord<'a>, (name, value): &_| record.header(name, value);
    let mut record = headers.iter().fold(NewRecord::new(key.as_str()), with_header);
    if let Some(time) = call.query.time("event-time")? {
        record = record.event_time(time);
    }
    if let Some(version) = expected(call)? {
        record = record.expect_version(version);
    }
    record = match (call.header("Idempotency-Key")?.map(unquoted), call.query.text("id")) {
        (None, None) => record,
        (Some(_), Some(_)) => return Err(Problem::bad_input("give either Idempotency-Key or id")),
        (Some(""), _) | (_, Some("")) => return Err(Problem::bad_input("the id is empty")),
        (Some(id), _) | (_, Some(id)) => record.id(id),
    };
    record.check()?;
    Ok(record)
}

/// A condition that cannot be kept is refused, since to pass over it would store the record.
fn expected(call: &Call) -> Result<Option<u64>, Problem> {
    let (matches, matches_none) = (call.header("If-Match")?, call.header("If-None-Match")?);
    let cause = match (matches, matches_none, call.query.count("expect-version")?) {
        (None, None, version) => return Ok(version),
        (None, Some("*"), None) => return Ok(Some(0)),
        (None, Some(_), None) => "If-None-Match takes only *, for a key that must be new",
        (Some(tag), None, None) => match unquoted(tag).parse() {
            Ok(version) => return Ok(Some(version)),
            Err(_) => "If-Match takes one version, like \"3\"",
        },
        _ => "give only one of If-Match, If-None-Match and expect-version",
    };
    Err(Problem::bad_input(cause))
}

fn unquoted(text: &str) -> &str {
    text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(text)
}

fn tagged(mut response: Response, version: Version) -> Response {
    let tag = HeaderValue::try_from(format!("\"{version}\"")).ok();
    response.headers_mut().extend(tag.map(|tag| (header::ETAG, tag)));
    response
}
