//! A reader's position, in a form that can be kept anywhere.

use std::{fmt, str::FromStr};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use strandlog_model::bytes::{self, Put};
use strandlog_model::{
    Epoch, Error, ErrorKind, KeyHash, Offset, Position, Result, ShardId, TopicId, limits,
};

const PREFIX: &str = "sc";
const FORMAT: &str = "1";

/// Where a read stands. Pass it to [`after`](crate::ReadBuilder::after) to go on from there.
///
/// It prints as one word of URL-safe ASCII, and parses from that. It is good
/// for one topic in one data directory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Cursor {
    /// Hashes of the server's identity and of the topic's name.
    server: u64,
    topic: u64,
    /// For each shard; `None` is its start.
    pub(super) positions: Vec<Option<Position>>,
}

impl Cursor {
    pub(super) fn start(identity: &str, topic: &str, shards: u16) -> Self {
        let (server, topic) = (hash(identity.as_bytes()), hash(topic.as_bytes()));
        Self { server, topic, positions: vec![None; shards.into()] }
    }

    /// Where it stands on each shard that it has read from.
    pub fn positions(&self) -> impl Iterator<Item = (ShardId, Position)> {
        (0..).zip(&self.positions).filter_map(|(shard, it)| Some((ShardId(shard), (*it)?)))
    }

    /// Checks that it can stand in for `start`, the cursor of a fresh read.
    pub(super) fn check(&self, start: &Self) -> Result<()> {
        if (self.server, self.positions.len()) != (start.server, start.positions.len()) {
            let message = "the cursor belongs to another server's data; read again without it";
            return Err(Error::new(ErrorKind::CursorLost, message));
        }
        if self.topic != start.topic {
            return Err(Error::bad_input("the cursor belongs to a read of another topic"));
        }
        Ok(())
    }

    fn decode(text: &str) -> Option<Self> {
        let bytes = URL_SAFE_NO_PAD.decode(text).ok()?;
        let (fields, sum) = bytes.split_last_chunk()?;
        if *sum != checksum(fields) {
            return None;
        }
        let mut input = bytes::Reader::new(fields);
        let (server, topic) = (input.u64().ok()?, input.u64().ok()?);
        let mut positions = Vec::new();
        while !input.is_empty() && positions.len() < limits::SHARDS {
            positions.push(take_position(&mut input).ok()?);
        }
        input.is_empty().then_some(Self { server, topic, positions })
    }
}

fn take_position(input: &mut bytes::Reader<'_>) -> Result<Option<Position>> {
    if input.u8()? == 0 {
        return Ok(None);
    }
    Ok(Some(Position {
        topic: TopicId(input.varint32()?),
        epoch: Epoch(input.varint32()?),
        next: Offset(input.varint()?),
        history_end: Offset(input.varint()?),
    }))
}

fn hash(bytes: &[u8]) -> u64 {
    KeyHash::of(bytes).0
}

/// A cursor that was cut or mistyped must not pass for another position.
fn checksum(fields: &[u8]) -> [u8; 4] {
    (hash(fields) as u32).to_le_bytes()
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = [self.server.to_le_bytes(), self.topic.to_le_bytes()].concat();
        for position in &self.positions {
            bytes.put_u8(position.is_some().into());
            if let Some(Position { topic, epoch, next, history_end }) = position {
                for number in [topic.0.into(), epoch.0.into(), next.0, history_end.0] {
                    bytes.put_varint(number);
                }
            }
        }
        bytes.extend(checksum(&bytes));
        write!(f, "{PREFIX}{FORMAT}.{}", URL_SAFE_NO_PAD.encode(bytes))
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bad = || Error::bad_input("this is not a cursor, or not all of one; copy it unchanged");
        match text.trim().strip_prefix(PREFIX).and_then(|rest| rest.split_once('.')) {
            Some((FORMAT, rest)) => Self::decode(rest).ok_or_else(bad),
            Some((format, _)) if format.parse::<u32>().is_ok() => Err(Error::new(
                ErrorKind::Unsupported,
                format!("the cursor has format {format}, which this client is too old for"),
            )),
            _ => Err(bad()),
        }
    }
}

impl TryFrom<String> for Cursor {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Cursor> for String {
    fn from(cursor: Cursor) -> Self {
        cursor.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Cursor {
        let mut cursor = Cursor::start("server", "orders", 3);
        let (next, history_end) = (Offset(u64::MAX), Offset(7));
        cursor.positions[1] =
            Some(Position { topic: TopicId(4), epoch: Epoch(2), next, history_end });
        cursor
    }

    #[test]
    fn a_cursor_survives_printing_but_no_cut_or_slip() {
        let text = sample().to_string();
        assert_eq!(format!(" {text}\n").parse(), Ok(sample()));
        for at in 0..text.len() {
            assert!(text[..at].parse::<Cursor>().is_err());
            let other = if &text[at..=at] == "A" { "B" } else { "A" };
            assert!(
                format!("{}{other}{}", &text[..at], &text[at + 1..]).parse::<Cursor>().is_err()
            );
        }
        assert_eq!("sc2.AA".parse::<Cursor>().unwrap_err().kind(), ErrorKind::Unsupported);
    }

    #[test]
    fn a_cursor_is_good_for_one_topic_of_one_server() {
        let check = |identity, topic, shards| {
            sample().check(&Cursor::start(identity, topic, shards)).map_err(|error| error.kind())
        };
        assert_eq!(check("server", "orders", 3), Ok(()));
        assert_eq!(check("other", "orders", 3), Err(ErrorKind::CursorLost));
        assert_eq!(check("server", "orders", 2), Err(ErrorKind::CursorLost));
        assert_eq!(check("server", "trades", 3), Err(ErrorKind::BadInput));
    }
}
