//! Answers that are sent as they are made, and no faster than their peer takes them.
//!
//! Their status is gone by the time that they fail. So a failure is told in a last line where the
//! form has a place for one, and the body is left without its end, which any client takes for an
//! error. Server-sent events do end properly, since their clients come back by themselves.

use std::io;

use axum::body::{Body, Bytes};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use futures_util::stream::unfold;
use serde_json::json;
use tokio::sync::oneshot;

use crate::call::{Call, put_line};
use crate::problem::Problem;
use crate::route::{Answer, LINES};

pub(crate) const EVENTS: &str = "text/event-stream";
/// A chunk this full is worth a system call.
pub(crate) const CHUNK_BYTES: usize = 64 << 10;

/// What makes the text of an answer.
pub(crate) trait Source: Send + 'static {
    /// Adds about a chunk of whole lines, or those at hand, and tells whether more may follow.
    /// It is dropped halfway only if the answer ends.
    fn fill(&mut self, out: &mut Vec<u8>) -> impl Future<Output = Result<bool, Problem>> + Send;

    /// Adds what it has to say before a failure is told.
    fn break_off(&mut self, _out: &mut Vec<u8>) {}

    /// Whether its first lines may be long in coming, so that the status must not wait for them.
    fn is_live(&self) -> bool {
        false
    }
}

struct Flow<S> {
    call: Call,
    media: &'static str,
    source: S,
}

enum Step<S> {
    Fill(Flow<S>),
    /// A chunk that is made, and how its making ended.
    Send(Flow<S>, Vec<u8>, Result<bool, Problem>),
    /// The body is to break once this says that its last chunk is written.
    Break(oneshot::Receiver<()>, Call),
    End,
}

/// A last chunk. An error in the body would have the connection throw it away unwritten.
struct Last {
    bytes: Vec<u8>,
    _written: oneshot::Sender<()>,
}

impl AsRef<[u8]> for Last {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Answers `call` with the text of `source`, which is of the type `media`.
pub(crate) async fn answer(call: Call, media: &'static str, source: impl Source) -> Answer {
    let mut flow = Flow { call, media, source };
    let first = if flow.source.is_live() {
        Step::Fill(flow)
    } else {
        match flow.fill().await {
            (out, Ok(false)) => return Ok(([(header::CONTENT_TYPE, media)], out).into_response()),
            (out, Err(problem)) if out.is_empty() || media != LINES => return Err(problem),
            (out, outcome) => Step::Send(flow, out, outcome),
        }
    };
    // The second keeps nginx from gathering it.
    let headers = [("content-type", media), ("x-accel-buffering", "no")];
    Ok((headers, Body::from_stream(unfold(first, Step::next))).into_response())
}

/// Appends what tells a follower of events to come back in a second, and why.
pub(super) fn put_retry(out: &mut Vec<u8>, problem: &Problem) {
    let cause = problem.detail.replace(['\r', '\n'], " ");
    out.extend_from_slice(format!(": {cause}\nretry: 1000\n\n").as_bytes());
}

impl<S: Source> Flow<S> {
    async fn fill(&mut self) -> (Vec<u8>, Result<bool, Problem>) {
        let mut out = Vec::new();
        let outcome = tokio::select! {
            biased;
            stopping = self.call.stopping() => Err(stopping.into()),
            outcome = self.source.fill(&mut out) => outcome,
        };
        (out, outcome)
    }

    fn fail(mut self, mut out: Vec<u8>, problem: Problem) -> (Bytes, Step<S>) {
        self.source.break_off(&mut out);
        match self.media {
            EVENTS if problem.status == StatusCode::SERVICE_UNAVAILABLE => {
                put_retry(&mut out, &problem);
            }
            EVENTS => {
                let event = format!("event: problem\ndata: {}\n\n", problem.document());
                out.extend_from_slice(event.as_bytes());
            }
            LINES => put_line(&mut out, &json!({"error": problem.document()})),
            _ => {}
        }
        if self.media == EVENTS {
            return (out.into(), Step::End);
        }
        let (_written, is_written) = oneshot::channel();
        (Bytes::from_owner(Last { bytes: out, _written }), Step::Break(is_written, self.call))
    }
}

impl<S: Source> Step<S> {
    async fn next(mut self) -> Option<(io::Result<Bytes>, Self)> {
        loop {
            let (chunk, next) = match self {
                Self::Fill(mut flow) => {
                    let (out, outcome) = flow.fill().await;
                    (Bytes::new(), Self::Send(flow, out, outcome))
                }
                Self::Send(flow, out, Ok(true)) => (out.into(), Self::Fill(flow)),
                Self::Send(_, out, Ok(false)) => (out.into(), Self::End),
                Self::Send(flow, out, Err(problem)) => flow.fail(out, problem),
                Self::Break(is_written, _call) => {
                    _ = is_written.await;
                    // The head is written in this turn, if no chunk has come before.
                    tokio::task::yield_now().await;
                    return Some((Err(io::Error::other("the stream has failed")), Self::End));
                }
                Self::End => return None,
            };
            if !chunk.is_empty() {
                return Some((Ok(chunk), next));
            }
            self = next;
        }
    }
}
