//! The lines with which a program answers the records that it was delivered.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::value::RawValue;
use strandlog_model::wait::check_reply;
use strandlog_model::{Error, Result, Version};

use crate::json;
use crate::notation::duration;

/// What a program says about one record.
pub struct Answer {
    /// The record's key.
    pub key: String,
    /// Its version.
    pub version: Version,
    /// The takeover that it came under, if the line repeats that.
    pub epoch: Option<u64>,
    /// What to do with it.
    pub verdict: Verdict,
}

/// What to do with a record.
pub enum Verdict {
    /// It is dealt with, and the append that waits for it gets `reply`.
    Ack {
        /// Up to 4,096 bytes.
        reply: Option<Vec<u8>>,
    },
    /// It failed, and is to come again after `delay` or the group's backoff.
    Nack {
        /// What `group why` will tell.
        reason: String,
        /// How long its key is to wait.
        delay: Option<Duration>,
    },
    /// It needs another ack wait.
    Extend,
}

/// Other fields are let through, so that a program may add `op` to the record that it got.
#[derive(Deserialize)]
struct Line {
    op: Option<Op>,
    key: String,
    version: Version,
    epoch: Option<Box<RawValue>>,
    delay: Option<String>,
    reason: Option<String>,
    reply: Option<Box<RawValue>>,
    reply_base64: Option<String>,
}

/// The kind of an answer.
#[derive(Clone, Copy, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum Op {
    /// A [`Verdict::Ack`].
    Ack,
    /// A [`Verdict::Nack`].
    Nack,
    /// A [`Verdict::Extend`].
    Extend,
}

impl Op {
    /// Its name in a line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ack => "ack",
            Self::Nack => "nack",
            Self::Extend => "extend",
        }
    }
}

/// Reads one line. If it can be `only` of one kind, it need not say so.
pub fn parse(line: &[u8], only: Option<Op>) -> Result<Answer> {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    let misfit = |fault: String| {
        let op = only.unwrap_or(Op::Ack).name();
        Error::bad_input(format!(
            r#"{fault}; an answer is like {{"op":"{op}","key":"orders/42","version":1}}"#
        ))
    };
    let Line { op, key, version, epoch, delay, reason, reply, reply_base64 } =
        serde_json::from_slice(line).map_err(|error| misfit(json::fault(&error)))?;
    let op = op.or(only).ok_or_else(|| misfit("missing field `op`".to_owned()))?;
    if only.is_some_and(|only| only != op) {
        return Err(misfit(format!("the op {:?} does not belong here", op.name())));
    }
    let epoch = epoch.and_then(|epoch| epoch.get().parse().ok());
    let reply = decode_reply(reply.as_deref(), reply_base64.as_deref())?;
    let verdict = match op {
        Op::Ack => Verdict::Ack { reply },
        _ if reply.is_some() => {
            return Err(Error::bad_input("only an ack may have a reply; a nack has a reason"));
        }
        Op::Extend => Verdict::Extend,
        Op::Nack => Verdict::Nack {
            reason: reason.unwrap_or_default(),
            delay: delay.as_deref().map(duration::parse).transpose()?,
        },
    };
    Ok(Answer { key, version, epoch, verdict })
}

/// A string stands for its text, and any other JSON for itself.
fn decode_reply(json: Option<&RawValue>, base64: Option<&str>) -> Result<Option<Vec<u8>>> {
    let reply = match (json, base64) {
        (None, None) => return Ok(None),
        (Some(json), None) => json::text(json.get(), &mut String::new())
            .map(Vec::from)
            .ok_or_else(|| Error::bad_input("the reply holds half of a surrogate pair"))?,
        (None, Some(text)) => BASE64_STANDARD
            .decode(text)
            .map_err(|error| Error::bad_input(format!("the base64 is malformed: {error}")))?,
        (Some(_), Some(_)) => {
            return Err(Error::bad_input("the answer has both \"reply\" and \"reply_base64\""));
        }
    };
    check_reply(&reply).map(|()| Some(reply))
}
