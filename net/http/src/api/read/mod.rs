//! `GET /v1/keys/{pattern}`: history, and then live records.

mod terms;
mod text;

use std::slice;
use std::time::Duration;

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use strandlog_client::{Event, Reader};
use strandlog_gateway::Lease;
use strandlog_text::schema::Decoder;
use tokio::time::{Instant, timeout};

use self::terms::Terms;
use self::text::Text;
use super::room::{Hold, Kind};
use super::shapes;
use super::stream::{self, CHUNK_BYTES, EVENTS, Source};
use crate::call::Call;
use crate::problem::Problem;
use crate::route::{Answer, LINES, Route, TEXT};
use crate::shape::{self, either, object};

/// The longest that a stream of events is silent. Proxies close what they take for dead.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
/// How long a read that has an end waits for more to send in the same chunk.
const GATHER: Duration = Duration::from_millis(100);
/// What a read fetches ahead of its peer, and what it does once there are many.
const FAST_BYTES: u32 = 2 << 20;
const SLOW_BYTES: u32 = 64 << 10;

pub(super) fn route() -> Route {
    let caught_up = object([("caught_up", shape::flag())]);
    let cursor = object([("cursor", shape::text())]);
    let line = either([shapes::record(), shapes::gap(), caught_up, cursor, shapes::error()]);
    let route = Route::get("/v1/keys/{*key}", "read", read)
        .summary("Read or follow a key or a pattern")
        .about(
            "With `Accept: text/event-stream` it follows. A record is then an event without a \
             name, whose id resumes after it. The others are `gap`, `caught_up`, `cursor` and \
             `problem`. A stream of any other type that fails is left without its last chunk.",
        )
        .path("key", shapes::PATTERN)
        .gives(LINES, line)
        .gives(EVENTS, shape::text())
        .gives(TEXT, shape::text())
        .gives(text::CSV, shape::text())
        .fails(410, "The cursor's place is gone, or values or CSV would pass over a gap");
    Terms::declare(route)
}

async fn read(call: Call) -> Answer {
    let wants_events = terms::wants_events(&call);
    match begin(call).await {
        // A browser gives up following for good on any status but 200, and this one passes.
        Err(problem) if wants_events && problem.status == StatusCode::SERVICE_UNAVAILABLE => {
            let mut out = Vec::new();
            stream::put_retry(&mut out, &problem);
            Ok(([(header::CONTENT_TYPE, EVENTS)], out).into_response())
        }
        answer => answer,
    }
}

async fn begin(call: Call) -> Answer {
    let client = call.client().await?;
    let (terms, builder) = Terms::read(&call, &client)?;
    let mut speed = call.hold(Kind::FastReads);
    let buffer = if speed.try_set(1).is_ok() { FAST_BYTES } else { SLOW_BYTES };
    let reader = tokio::select! {
        biased;
        reader = builder.buffer(buffer).into_future() => reader?,
        // A follower waits for its shards for ever.
        stopping = call.stopping() => return Err(stopping.into()),
    };
    let decoder = call.shared.gateway.schemas.decoder(&client, terms.is_raw());
    let (media, text) = (terms.media(), Text::new(terms));
    let read = Read {
        reader,
        decoder,
        text,
        marked: Instant::now(),
        has_begun: false,
        is_ahead: false,
        _holds: (client, speed),
    };
    stream::answer(call, media, read).await
}

struct Read {
    reader: Reader,
    decoder: Decoder,
    text: Text,
    marked: Instant,
    has_begun: bool,
    /// The cursor covers a record that has not been written.
    is_ahead: bool,
    _holds: (Lease, Hold),
}

impl Read {
    /// Writes events until the chunk is full or has to go, and tells whether more may follow.
    async fn put_events(&mut self, out: &mut Vec<u8>) -> Result<bool, Problem> {
        let period = self.text.terms.mark_cursor.unwrap_or(KEEP_ALIVE);
        let quiet = period.clamp(Duration::from_millis(1), KEEP_ALIVE);
        while out.len() < CHUNK_BYTES {
            let event = match self.reader.try_next_event()? {
                Some(event) => event,
                None => {
                    self.text.pause(out)?;
                    let patience = match out.is_empty() {
                        true => quiet,
                        false if self.is_live() => break,
                        false => GATHER,
                    };
                    let Ok(event) = timeout(patience, self.reader.next_event()).await else {
                        break;
                    };
                    let Some(event) = event? else { return Ok(false) };
                    event
                }
            };
            self.is_ahead = true;
            if let Event::Record(record) = &event
                && !self.decoder.knows(slice::from_ref(record))
            {
                self.decoder.learn(slice::from_ref(record)).await?;
            }
            self.text.put(out, &event, &self.decoder, &self.reader)?;
            self.is_ahead = false;
        }
        Ok(true)
    }

    fn mark_cursor(&mut self, out: &mut Vec<u8>, is_last: bool) {
        let is_due = |period| is_last || self.marked.elapsed() >= period;
        if self.text.terms.mark_cursor.is_some_and(is_due) && !self.is_ahead {
            self.text.put_cursor(out, &self.reader);
            self.marked = Instant::now();
        }
    }
}

impl Source for Read {
    async fn fill(&mut self, out: &mut Vec<u8>) -> Result<bool, Problem> {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.text.begin(out, &self.reader);
        }
        let has_more = self.put_events(out).await?;
        self.mark_cursor(out, !has_more);
        if has_more {
            self.text.keep_alive(out);
        } else {
            self.text.settle(out, false)?;
        }
        Ok(has_more)
    }

    fn break_off(&mut self, out: &mut Vec<u8>) {
        // Rows that it cannot give any more are missing behind a failure that is told.
        _ = self.text.settle(out, false);
        self.mark_cursor(out, true);
    }

    fn is_live(&self) -> bool {
        self.text.terms.is_live
    }
}
