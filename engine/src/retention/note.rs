//! What the log says of records that have left.

use strandlog_model::bytes::{Put, Reader};
use strandlog_model::{Error, Offset, Result, Timestamp, TopicId, Version};

use crate::Ticket;
use crate::log::{Claim, EntryKind};
use crate::shard::Parts;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Removal<'a> {
    /// One encoded part of all that the topic keeps. What it lacks may be missing from the log.
    Kept(&'a [u8]),
    /// The same for what it has just forgotten.
    Remembered(&'a [u8]),
    Deleted(Deleted<'a>),
    /// A deletion of several steps begins, and hides at once all that they will take.
    Doomed(Deleted<'a>),
    /// A key was deleted at this time that may be a forgotten one, whose bytes are to leave the disk.
    Erased(Timestamp),
}

/// One step of a key's deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Deleted<'a> {
    pub key: &'a [u8],
    /// Its records up to this one go.
    pub through: Offset,
    /// The record at which the next step starts, if one follows.
    pub next: Option<Offset>,
    /// The last version that the last step takes.
    pub version: Version,
    pub time: Timestamp,
}

impl<'a> Removal<'a> {
    pub fn encode(&self, topic: TopicId) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_varint(topic.0.into());
        match *self {
            Self::Kept(part) => out.extend([&[0], part].concat()),
            Self::Remembered(part) => out.extend([&[1], part].concat()),
            Self::Erased(time) => {
                out.put_u8(4);
                out.put_i64(time.0);
            }
            Self::Deleted(step) | Self::Doomed(step) => {
                let Deleted { key, through, next, version, time } = step;
                out.put_u8(if matches!(self, Self::Deleted(_)) { 2 } else { 3 });
                out.put_varint(through.0);
                out.put_varint(next.map_or(0, |next| next.0));
                out.put_varint(version.0);
                out.put_i64(time.0);
                out.put(key);
            }
        }
        out
    }

    pub fn decode(contents: &'a [u8]) -> Result<(TopicId, Self)> {
        let mut input = Reader::new(contents);
        let topic = TopicId(input.varint32()?);
        let removal = match input.u8()? {
            0 => Self::Kept(input.rest()),
            1 => Self::Remembered(input.rest()),
            tag @ (2 | 3) => {
                let (through, next) = (Offset(input.varint()?), Offset(input.varint()?));
                let (version, time) = (Version(input.varint()?), Timestamp(input.i64()?));
                let key = input.rest();
                strandlog_model::check_key(key).map_err(|error| Error::damaged(error.message()))?;
                let next = Some(next).filter(|&next| next > through);
                let step = Deleted { key, through, next, version, time };
                if tag == 2 { Self::Deleted(step) } else { Self::Doomed(step) }
            }
            4 => Self::Erased(Timestamp(input.i64()?)),
            tag => return Err(Error::damaged(format!("a removal has the unknown kind {tag}"))),
        };
        Ok((topic, removal))
    }
}

impl Parts {
    /// Logs `removal`, also on a full disk. It returns in the same step as it writes.
    pub(super) async fn log_removal(&self, topic: TopicId, removal: Removal<'_>) -> Result<Ticket> {
        let entry = removal.encode(topic);
        let claim = Claim::upkeep(1, entry.len());
        while !self.log.has_room(claim) {
            self.log.make_room(claim).await?;
        }
        self.consider_flush();
        Ok(self.log.write(claim, |pen| pen.entry(EntryKind::Removal, &entry)).1)
    }
}
