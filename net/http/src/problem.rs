//! Errors as the problem documents of RFC 9457.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Map, Value, json};
use strandlog_model::wait::Miss;
use strandlog_model::{Error, ErrorKind};

pub(crate) const PROBLEM: &str = "application/problem+json";

/// A status, the cause in words, and what else a program can act on.
#[derive(Clone, Debug)]
pub(crate) struct Problem {
    pub status: StatusCode,
    pub detail: String,
    members: Map<String, Value>,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self { status, detail: detail.into(), members: Map::new() }
    }

    pub fn bad_input(cause: impl Into<String>) -> Self {
        Error::bad_input(cause).into()
    }

    pub fn unavailable(cause: impl Into<String>) -> Self {
        Error::unavailable(cause).into()
    }

    /// The same, with one more member.
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.members.insert(name.to_owned(), value.into());
        self
    }

    pub fn document(self) -> Value {
        let (status, detail) = (self.status, self.detail.clone());
        let whole = self.with("type", "about:blank").with("title", status.canonical_reason());
        whole.with("status", status.as_u16()).with("detail", detail).members.into()
    }
}

fn status_of(error: &Error) -> StatusCode {
    match error.kind() {
        ErrorKind::BadInput => StatusCode::BAD_REQUEST,
        // A token that is not known at all has been refused before the handler's work.
        ErrorKind::Denied => StatusCode::FORBIDDEN,
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        ErrorKind::Conflict | ErrorKind::Fenced => StatusCode::CONFLICT,
        ErrorKind::CursorLost | ErrorKind::Gap => StatusCode::GONE,
        ErrorKind::Limit if error.is_passing() => StatusCode::TOO_MANY_REQUESTS,
        ErrorKind::Limit | ErrorKind::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
        ErrorKind::Unsupported => StatusCode::NOT_IMPLEMENTED,
        ErrorKind::Unavailable
        | ErrorKind::Moved
        | ErrorKind::EarlierBatchFailed
        | ErrorKind::OutcomeUnknown => StatusCode::SERVICE_UNAVAILABLE,
        ErrorKind::TimedOut => StatusCode::GATEWAY_TIMEOUT,
        ErrorKind::Unacknowledged => match error.unacknowledged().map(|it| it.miss) {
            Some(Miss::TimedOut | Miss::Interrupted) => StatusCode::GATEWAY_TIMEOUT,
            _ => StatusCode::FAILED_DEPENDENCY,
        },
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let problem = Self::new(status_of(&error), error.message());
        let problem = problem.with("kind", json!(error.kind()));
        match (error.current_version(), error.unacknowledged()) {
            (Some(version), _) => problem.with("current_version", version.0),
            (_, Some(record)) => (problem.with("stored", true).with("version", record.version.0))
                .with("group", record.group.as_str()),
            _ => problem,
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        // To say when to retry would have clients repeat an append that may be stored.
        let is_in_doubt = self.members.get("kind") == Some(&json!(ErrorKind::OutcomeUnknown))
            || self.members.get("records").is_some_and(|records| records != 0)
            || self.members.get("in_doubt").is_some_and(|lines| *lines != json!([]));
        let more = match self.status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE if !is_in_doubt => {
                Some((header::RETRY_AFTER, "1"))
            }
            _ => None,
        };
        let (status, kind) = (self.status, [(header::CONTENT_TYPE, PROBLEM)]);
        let mut response = (status, kind, format!("{}\n", self.document())).into_response();
        let more = more.map(|(name, value)| (name, HeaderValue::from_static(value)));
        response.headers_mut().extend(more);
        response
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_words_of_a_limit_do_not_decide_its_status() {
        assert_eq!(status_of(&Error::passing_limit("t/max-bytes")), 429);
        assert_eq!(status_of(&Error::new(ErrorKind::Limit, "the hook ran out of fuel")), 507);
    }
}
