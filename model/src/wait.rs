//! What an append that waits for a group asks, and what it is told.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::bytes::{Put, Reader};
use crate::{Epoch, Error, GroupId, Key, Offset, Result, TopicId, Version};

/// Why a stored record's wait ended without its group's ack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Miss {
    /// The time was up. The group is still owed the record.
    TimedOut,
    /// The server was lost or failed. The group is still owed the record, unless it is done with it.
    Interrupted,
    /// An operator skipped the record, or it ran out of attempts in a group that then skips.
    Skipped,
    /// It ran out of attempts, and went to the dead-letter topic.
    DeadLettered,
    /// Retention, a deletion of its key or damage took it from the group.
    Dropped,
    /// A reset moved the group past it.
    Passed,
    /// The group was deleted.
    GroupDeleted,
    /// The topic was deleted, and the record with it.
    TopicDeleted,
    /// The group is done with it, and the server no longer knows whether by an ack.
    Unknown,
}

/// A record that is stored, and that a group has not been seen to acknowledge.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unacknowledged {
    /// The version that it is stored at.
    pub version: Version,
    /// Whether an earlier append with its id stored it.
    pub duplicate: bool,
    /// The group.
    pub group: String,
    /// What happened instead.
    pub miss: Miss,
}

impl Unacknowledged {
    /// Describes one.
    pub fn new(version: Version, duplicate: bool, group: String, miss: Miss) -> Self {
        Self { version, duplicate, group, miss }
    }
}

/// What one group has done with one record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// A consumer acknowledged it, with this reply if it gave one.
    Acked(Option<Arc<[u8]>>),
    /// A consumer acknowledged it. If that gave a reply, the shard no longer has it.
    AckedEarlier,
    /// The group will not acknowledge it.
    Missed(Miss),
}

/// A verdict, with its place in a wait.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Told {
    /// The record's place among those of the wait.
    pub record: u32,
    /// The group's place among those of the wait.
    pub group: u8,
    /// What the group has done.
    pub verdict: Verdict,
}

/// The codes of verdicts. Those of misses follow, in this order.
const ACKED: u8 = 0;
const REPLIED: u8 = 1;
const ACKED_EARLIER: u8 = 2;
const MISSED: u8 = 3;
const MISSES: [Miss; 9] = [
    Miss::Unknown,
    Miss::Skipped,
    Miss::DeadLettered,
    Miss::Dropped,
    Miss::Passed,
    Miss::GroupDeleted,
    Miss::TopicDeleted,
    Miss::TimedOut,
    Miss::Interrupted,
];

impl Told {
    /// Appends its encoding.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_varint(self.record.into());
        out.put_u8(self.group);
        match &self.verdict {
            Verdict::Acked(None) => out.put_u8(ACKED),
            Verdict::Acked(Some(reply)) => {
                out.put_u8(REPLIED);
                out.put_sized(reply);
            }
            Verdict::AckedEarlier => out.put_u8(ACKED_EARLIER),
            Verdict::Missed(miss) => {
                out.put_u8(MISSED + MISSES.iter().position(|it| it == miss).unwrap_or(0) as u8);
            }
        }
    }

    /// Takes one off `input`. A miss that only a newer server knows reads as [`Miss::Unknown`].
    pub fn decode(input: &mut Reader<'_>) -> Result<Self> {
        let (record, group) = (input.varint32()?, input.u8()?);
        let verdict = match input.u8()? {
            ACKED => Verdict::Acked(None),
            REPLIED => Verdict::Acked(Some(input.sized()?.into())),
            ACKED_EARLIER => Verdict::AckedEarlier,
            code => {
                let miss = MISSES.get(usize::from(code - MISSED));
                Verdict::Missed(miss.copied().unwrap_or(Miss::Unknown))
            }
        };
        Ok(Self { record, group, verdict })
    }
}

/// Names a stored record in a [`Resumption`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Awaited {
    /// One that the batch stored.
    At(Offset),
    /// A duplicate, whose offset no answer gives, with the id that made it one.
    Duplicate(Key, Version, Vec<u8>),
}

/// A wait for records that were stored before: after a lost connection, or for duplicates.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resumption {
    /// Their topic.
    pub topic: TopicId,
    /// The shard's epoch when their batch was answered.
    pub epoch: Epoch,
    /// The offset after that batch. With the epoch, it shows whether a crash has taken them.
    pub end: Offset,
    /// The groups, as that answer named them.
    pub groups: Vec<GroupId>,
    /// The records.
    pub records: Vec<Awaited>,
}

/// Checks the length of a consumer's reply.
pub fn check_reply(reply: &[u8]) -> Result<()> {
    let (len, limit) = (reply.len(), crate::limits::REPLY_BYTES);
    if len <= limit {
        return Ok(());
    }
    Err(Error::bad_input(format!(
        "the reply is {len} bytes, and the limit is {limit}; append the result, and reply with its key"
    )))
}

/// Checks how many groups an append waits for.
pub fn check_group_count(groups: usize) -> Result<()> {
    let limit = crate::limits::WAIT_GROUPS;
    if groups <= limit {
        return Ok(());
    }
    Err(Error::bad_input(format!("an append may wait for {limit} groups, and this names {groups}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_verdict_round_trips() {
        let acks = [None, Some([][..].into()), Some(b"yes"[..].into())].map(Verdict::Acked);
        let misses = MISSES.map(Verdict::Missed);
        for verdict in acks.into_iter().chain(misses).chain([Verdict::AckedEarlier]) {
            let (told, mut bytes) = (Told { record: 70_000, group: 7, verdict }, Vec::new());
            told.encode(&mut bytes);
            assert_eq!(Told::decode(&mut Reader::new(&bytes)), Ok(told));
        }
        let newer = Told::decode(&mut Reader::new(&[0, 0, 255])).unwrap();
        assert_eq!(newer.verdict, Verdict::Missed(Miss::Unknown));
    }
}
