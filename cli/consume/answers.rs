//! The lines that a program sends to `consume --manual`.

use std::io::{self, BufRead, Read};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::value::RawValue;
use strandlog_model::wait::check_reply;
use strandlog_model::{Error, Result, Version};
use tokio::sync::mpsc;

use crate::json;
use crate::notation::duration;

const LINE_BYTES: u64 = 1 << 20;
const WAITING_ANSWERS: usize = 4096;

/// What a program says about one record.
pub struct Answer {
    /// The record's key.
    pub key: String,
    /// Its version.
    pub version: Version,
    /// What to do with it.
    pub verdict: Verdict,
}

/// What to do with a record.
pub enum Verdict {
    /// It is dealt with, and the append that waits for it gets `reply`.
    Ack { reply: Option<Vec<u8>> },
    /// It failed, and is to come again after `delay` or the group's backoff.
    Nack { reason: String, delay: Option<Duration> },
    /// It needs another ack wait.
    Extend,
}

/// Other fields are let through, so that a program may add `op` to the record that it got.
#[derive(Deserialize)]
struct Line {
    op: Op,
    key: String,
    version: Version,
    delay: Option<String>,
    reason: Option<String>,
    reply: Option<Box<RawValue>>,
    reply_base64: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Op {
    Ack,
    Nack,
    Extend,
}

/// The answers on stdin, until it closes or holds something else.
pub fn from_stdin() -> Result<mpsc::Receiver<Result<Answer>>> {
    let (sender, receiver) = mpsc::channel(WAITING_ANSWERS);
    let read = move || {
        let (mut stdin, mut line) = (io::stdin().lock(), Vec::new());
        for number in 1u64.. {
            line.clear();
            let answer = match (&mut stdin).take(LINE_BYTES).read_until(b'\n', &mut line) {
                Ok(0) => return,
                Ok(len) if len as u64 == LINE_BYTES => {
                    Err(Error::bad_input("it is over 1 MiB long"))
                }
                Ok(_) if line.trim_ascii().is_empty() => continue,
                Ok(_) => parse(&line),
                Err(error) => Err(Error::io("read it", &error)),
            };
            let answer = answer.map_err(|error| error.at(format_args!("stdin: line {number}")));
            if sender.blocking_send(answer).is_err() {
                return;
            }
        }
    };
    std::thread::Builder::new().spawn(read).map_err(|error| Error::io("start a thread", &error))?;
    Ok(receiver)
}

fn parse(line: &[u8]) -> Result<Answer> {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    let Line { op, key, version, delay, reason, reply, reply_base64 } =
        serde_json::from_slice(line).map_err(|error| {
            Error::bad_input(format!(
                r#"{}; an answer is like {{"op":"ack","key":"orders/42","version":1}}"#,
                json::fault(&error)
            ))
        })?;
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
    Ok(Answer { key, version, verdict })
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
