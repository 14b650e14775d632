//! What gateways say to each other about consumers.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use strandlog_model::{Error, ErrorKind, Result, Token, Version, limits};
use strandlog_server::Cluster;
use strandlog_text::input::answer::{Answer, Verdict};

use crate::api::groups::desks::{Asker, Name};

pub(super) const SERVICE: &str = "http.consumers";
const FORMAT: u32 = 1;
/// A call's file ends once it has this many bytes.
pub(super) const FILE_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Message {
    /// Is answered at once. The node `from` then gets `Lines`, or `Failed`.
    Pull {
        from: String,
        id: u64,
        who: Who,
        terms: Terms,
    },
    /// That pull's peer has gone.
    Cancel {
        from: String,
        id: u64,
    },
    /// The file has the next bytes of a pull's lines.
    Lines {
        id: u64,
        is_last: bool,
    },
    Failed {
        id: u64,
        error: Error,
    },
    /// The file has a [`Told`] on each line. The reply has the fate of each.
    Settle {
        who: Who,
    },
}

/// A consumer, with its caller's own token.
#[derive(Serialize, Deserialize)]
pub(super) struct Who {
    pub token: Option<Token>,
    group: String,
    consumer: Option<String>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Terms {
    pub limit: usize,
    pub ack_wait: Duration,
    pub wait: Duration,
}

/// An [`Answer`] on its way.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Told {
    key: String,
    version: Version,
    epoch: Option<u64>,
    verdict: Word,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Word {
    Ack { reply: Option<Vec<u8>> },
    Nack { reason: String, delay: Option<Duration> },
    Extend,
}

impl Message {
    pub fn send(
        &self,
        cluster: &dyn Cluster,
        node: &str,
        file: &[u8],
    ) -> BoxFuture<'static, Result<Value>> {
        cluster.call(node, SERVICE, json!({"format": FORMAT, "message": self}), Arc::from(file))
    }

    pub fn parse(mut question: Value) -> Result<Self> {
        if question["format"] != FORMAT {
            let message =
                "another node's HTTP gateway speaks a format that this one is too old for";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        understand(question["message"].take())
    }
}

pub(super) fn understand<T: DeserializeOwned>(value: Value) -> Result<T> {
    serde_json::from_value(value).map_err(garbled)
}

pub(super) fn garbled(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Protocol, format!("another node's HTTP gateway makes no sense: {cause}"))
}

impl Who {
    pub fn of(Asker { token, name, .. }: &Asker) -> Self {
        Self { token: token.clone(), group: name.group.clone(), consumer: name.consumer.clone() }
    }

    pub fn name(&self) -> Result<Name> {
        Name::new(self.token.as_ref(), &self.group, self.consumer.as_deref())
    }
}

impl From<Answer> for Told {
    fn from(Answer { mut key, version, epoch, verdict }: Answer) -> Self {
        // No record has a longer key, so it stays one that awaits no answer.
        key.truncate(key.ceil_char_boundary(limits::KEY_BYTES + 1));
        let verdict = match verdict {
            Verdict::Ack { reply } => Word::Ack { reply },
            Verdict::Nack { mut reason, delay } => {
                reason.truncate(reason.floor_char_boundary(limits::REASON_BYTES));
                Word::Nack { reason, delay }
            }
            Verdict::Extend => Word::Extend,
        };
        Self { key, version, epoch, verdict }
    }
}

impl From<Told> for Answer {
    fn from(Told { key, version, epoch, verdict }: Told) -> Self {
        let verdict = match verdict {
            Word::Ack { reply } => Verdict::Ack { reply },
            Word::Nack { reason, delay } => Verdict::Nack { reason, delay },
            Word::Extend => Verdict::Extend,
        };
        Self { key, version, epoch, verdict }
    }
}
