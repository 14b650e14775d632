//! Errors as the problem documents of RFC 9457.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use strandlog_model::{Error, ErrorKind};

/// A status, and the cause in words.
pub(crate) struct Problem(pub StatusCode, pub String);

impl Problem {
    pub fn unavailable(cause: impl Into<String>) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, cause.into())
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Denied => StatusCode::UNAUTHORIZED,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, error.message().to_owned())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Self(status, detail) = self;
        let (code, title) = (status.as_u16(), status.canonical_reason());
        let body = serde_json::json!({ "status": code, "title": title, "detail": detail });
        let kind = [(header::CONTENT_TYPE, "application/problem+json")];
        let mut response = (status, kind, format!("{body}\n")).into_response();
        if status == StatusCode::UNAUTHORIZED {
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
