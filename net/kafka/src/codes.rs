//! Errors as Kafka clients are told them.

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use strandlog_model::{Error, ErrorKind};

/// A message may quote its request, and an answer may have one for each of thousands of entries.
const MESSAGE_BYTES: usize = 1000;

/// Why a request, or one entry of it, fails. The code decides whether a client tries again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Refusal {
    pub code: ResponseError,
    pub message: String,
}

impl Refusal {
    pub fn new(code: ResponseError, message: impl Into<String>) -> Self {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(MESSAGE_BYTES));
        Self { code, message }
    }

    /// For an answer's `error_code`.
    pub fn code(&self) -> i16 {
        self.code.code()
    }

    /// For an answer's `error_message`.
    pub fn text(&self) -> Option<StrBytes> {
        Some(self.message.clone().into())
    }
}

/// The `error_code` and the `error_message` of an outcome.
pub(crate) fn told<T>(outcome: &Result<T, Refusal>) -> (i16, Option<StrBytes>) {
    outcome.as_ref().err().map_or((0, None), |refusal| (refusal.code(), refusal.text()))
}

/// Takes the error to be about a topic.
impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::BadInput => ResponseError::InvalidRequest,
            ErrorKind::NotFound => ResponseError::UnknownTopicOrPartition,
            ErrorKind::Denied => ResponseError::TopicAuthorizationFailed,
            ErrorKind::Limit => ResponseError::PolicyViolation,
            // Clients look the topic up anew, and try again.
            ErrorKind::Moved | ErrorKind::Unavailable => ResponseError::NotLeaderOrFollower,
            ErrorKind::TimedOut | ErrorKind::OutcomeUnknown => ResponseError::RequestTimedOut,
            ErrorKind::DiskFull | ErrorKind::Damaged => ResponseError::KafkaStorageError,
            ErrorKind::CursorLost => ResponseError::OffsetOutOfRange,
            _ => ResponseError::UnknownServerError,
        };
        Self::new(code, error.message())
    }
}
