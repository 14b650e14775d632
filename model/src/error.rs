//! The one error type that crosses crates and the wire.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

use crate::cluster::Redirect;
use crate::wait::Unacknowledged;
use crate::{Gap, Version};

/// A result whose error is Strandlog's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, named by what the caller can do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request can never succeed as it stands; correct it.
    BadInput,
    /// There is no such topic, group, tenant or token.
    NotFound,
    /// The key is not at the expected version; see [`Error::current_version`].
    Conflict,
    /// The topic or group was replaced or lives on another shard; look it up again.
    Moved,
    /// Not stored, because an earlier batch of this producer failed.
    EarlierBatchFailed,
    /// The append may or may not be stored; read the key to find out.
    OutcomeUnknown,
    /// The record is stored, and its wait ended without the group's ack; see [`Error::unacknowledged`].
    Unacknowledged,
    /// A cursor points at records that are gone.
    CursorLost,
    /// Another consumer took over, or the delivery is no longer this one's.
    Fenced,
    /// The token is missing, unknown or revoked, or does not allow this.
    Denied,
    /// A stated limit or a quota was reached; see [`Error::is_passing`].
    Limit,
    /// The disk is full; the same request works once there is room.
    DiskFull,
    /// Stored bytes fail their checks.
    Damaged,
    /// Records are missing here; see [`Error::gap`]. The same call again goes on after them.
    Gap,
    /// Stored bytes or a peer use a newer format than this build knows.
    Unsupported,
    /// The server cannot be reached or is stopping; try again.
    Unavailable,
    /// No answer came in time.
    TimedOut,
    /// The peer broke the protocol.
    Protocol,
    /// Anything else, including kinds that only a newer server knows.
    #[serde(other)]
    Failed,
}

/// An error with a kind for programs and a message for people.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error(Box<Detail>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Detail {
    kind: ErrorKind,
    message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    current_version: Option<Version>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    passing: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    redirect: Option<Box<Redirect>>,
    #[serde(skip)]
    gap: Option<Box<Gap>>,
    #[serde(skip)]
    unacknowledged: Option<Box<Unacknowledged>>,
}

impl Error {
    /// An error of `kind`. The message names the cause and, if there is one, the fix.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let (current_version, passing, redirect, gap, unacknowledged) = Default::default();
        Self(Box::new(Detail {
            kind,
            message: message.into(),
            current_version,
            passing,
            redirect,
            gap,
            unacknowledged,
        }))
    }

    /// An [`ErrorKind::BadInput`].
    #[cold]
    pub fn bad_input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::BadInput, message)
    }

    /// An [`ErrorKind::Damaged`].
    #[cold]
    pub fn damaged(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Damaged, message)
    }

    /// An [`ErrorKind::Unavailable`].
    #[cold]
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    /// An [`ErrorKind::Limit`] on what is under way at once.
    #[cold]
    pub fn passing_limit(message: impl Into<String>) -> Self {
        let mut error = Self::new(ErrorKind::Limit, message);
        error.0.passing = true;
        error
    }

    /// An [`ErrorKind::Unavailable`] from a node that does not serve the shard.
    #[cold]
    pub fn elsewhere(redirect: Redirect, message: impl Into<String>) -> Self {
        let mut error = Self::new(ErrorKind::Unavailable, message);
        error.0.redirect = Some(Box::new(redirect));
        error
    }

    /// An [`ErrorKind::Conflict`]: `key` is at `current`, not at `expected`.
    #[cold]
    pub fn conflict(key: &str, expected: Version, current: Version) -> Self {
        let message =
            format!("{key} is at version {current}, not {expected}; read it again and retry");
        let mut error = Self::new(ErrorKind::Conflict, message);
        error.0.current_version = Some(current);
        error
    }

    /// An [`ErrorKind::Unacknowledged`] about `record`.
    #[cold]
    pub fn without_ack(record: Unacknowledged, message: impl Into<String>) -> Self {
        let mut error = Self::new(ErrorKind::Unacknowledged, message);
        error.0.unacknowledged = Some(Box::new(record));
        error
    }

    /// A failed system call. `doing` completes "cannot …".
    #[cold]
    pub fn io(doing: impl fmt::Display, error: &io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::new(
                ErrorKind::DiskFull,
                format!("cannot {doing}: the disk is full; free some space and try again"),
            ),
            _ => Self::new(ErrorKind::Failed, format!("cannot {doing}: {error}")),
        }
    }

    /// The same error, with `place` in front of its message.
    #[must_use]
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.0.message = format!("{place}: {}", self.0.message);
        self
    }

    /// The same error and, if it is damage, the command that looks into that.
    #[must_use]
    pub fn with_advice(mut self) -> Self {
        if self.0.kind == ErrorKind::Damaged && !self.0.message.contains("strandlog verify") {
            self.0.message += "; with the server stopped, `strandlog verify --data DIR` \
                shows all damage, and `--repair` mends it";
        }
        self
    }

    /// The same error in other words.
    #[must_use]
    pub fn with_message(mut self, message: impl Into<String>) -> Self {
        self.0.message = message.into();
        self
    }

    /// The same message under another kind.
    #[must_use]
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    /// What the caller can do next.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The cause, worded for a person.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// For a conflict, the version that the key is really at.
    pub fn current_version(&self) -> Option<Version> {
        self.0.current_version
    }

    /// Whether it is a limit that lifts as other work ends, so that a later try may succeed.
    pub fn is_passing(&self) -> bool {
        self.0.passing
    }

    /// From a node of a cluster, where else to look.
    pub fn redirect(&self) -> Option<&Redirect> {
        self.0.redirect.as_deref()
    }

    /// For an [`ErrorKind::Gap`], what is missing.
    pub fn gap(&self) -> Option<&Gap> {
        self.0.gap.as_deref()
    }

    /// For an [`ErrorKind::Unacknowledged`], where the record is stored and what became of it.
    pub fn unacknowledged(&self) -> Option<&Unacknowledged> {
        self.0.unacknowledged.as_deref()
    }
}

impl From<Gap> for Error {
    fn from(gap: Gap) -> Self {
        let mut error = Self::new(ErrorKind::Gap, gap.to_string());
        error.0.gap = Some(Box::new(gap));
        error
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

// Lets an API take `impl TryInto<Key>`, and so both a `Key` and a `&str`.
impl From<std::convert::Infallible> for Error {
    fn from(never: std::convert::Infallible) -> Self {
        match never {}
    }
}
