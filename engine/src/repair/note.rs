//! What a repair writes to the log, so that what it knew outlives the index.

use strandlog_index::Head;
use strandlog_model::bytes::{Put, Reader};
use strandlog_model::{Error, Offset, Result, Timestamp, TopicId, Version};

use crate::gaps::Hole;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Note<'a> {
    /// A repair wrote this segment. No shard opens until a checkpoint has passed it.
    Begun,
    Gap(TopicId, Hole),
    /// A key's last record is lost. Its next takes the version after this one.
    LostHead(TopicId, &'a [u8], Head),
    /// The topic went on at this offset, and had no record after this time.
    End(TopicId, Offset, Timestamp),
}

impl<'a> Note<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        match self {
            Self::Begun => out.put_u8(0),
            Self::Gap(topic, hole) => {
                out.put_u8(1);
                hole.encode(*topic, &mut out);
            }
            Self::LostHead(topic, key, head) => {
                out.put_u8(2);
                [topic.0.into(), head.version.0, head.offset.0]
                    .iter()
                    .for_each(|&it| out.put_varint(it));
                out.put_i64(head.time.0);
                out.put_sized(key);
            }
            Self::End(topic, next, time) => {
                out.put_u8(3);
                [topic.0.into(), next.0].iter().for_each(|&it| out.put_varint(it));
                out.put_i64(time.0);
            }
        }
        out
    }

    pub fn decode(contents: &'a [u8]) -> Result<Self> {
        let mut input = Reader::new(contents);
        match input.u8()? {
            0 => Ok(Self::Begun),
            1 => Hole::decode(&mut input).map(|(topic, hole)| Self::Gap(topic, hole)),
            2 => {
                let (topic, version) = (TopicId(input.varint32()?), Version(input.varint()?));
                let (offset, time) = (Offset(input.varint()?), Timestamp(input.i64()?));
                let key = input.sized()?;
                strandlog_model::check_key(key).map_err(|error| Error::damaged(error.message()))?;
                Ok(Self::LostHead(topic, key, Head { version, offset, time }))
            }
            3 => {
                let (topic, next) = (TopicId(input.varint32()?), Offset(input.varint()?));
                if next.0 > u64::MAX / 2 {
                    return Err(Error::damaged("a topic's end is out of range"));
                }
                Ok(Self::End(topic, next, Timestamp(input.i64()?)))
            }
            tag => Err(Error::damaged(format!("a repair's note has the unknown kind {tag}"))),
        }
    }
}
