//! What is kept about a record that has failed. It lives in the index, so RAM does not limit it.

use strandlog_model::bytes::{Put, Reader};
use strandlog_model::{Error, GroupId, Offset, Result, Timestamp};

use crate::trees::{self, TreeKey};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Retry {
    pub attempts: u32,
    pub fate: Fate,
    pub reason: String,
}

/// What is to happen to a failed record while it is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    /// Nothing, by itself: it is ready, or it is blocked.
    Untimed,
    /// It is tried again at this time.
    Retry(Timestamp),
    /// It goes to the dead-letter topic at this time.
    DeadLetter(Timestamp),
}

impl Retry {
    pub fn key(group: GroupId, offset: Offset) -> TreeKey {
        TreeKey::of(group.0).number(offset.0)
    }

    pub fn timer(&self, offset: Offset) -> Option<Timer> {
        match self.fate {
            Fate::Untimed => None,
            Fate::Retry(due) | Fate::DeadLetter(due) => {
                Some(Timer { due: due.max(Timestamp(0)), offset })
            }
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.reason.len() + 16);
        out.put_varint(self.attempts.into());
        let (tag, due) = match self.fate {
            Fate::Untimed => (0, Timestamp(0)),
            Fate::Retry(due) => (1, due),
            Fate::DeadLetter(due) => (2, due),
        };
        out.put_u8(tag);
        out.put_i64(due.0);
        out.put_sized(self.reason.as_bytes());
        out
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut input = Reader::new(bytes);
        let attempts = input.varint32()?;
        let fate = match (input.u8()?, Timestamp(input.i64()?)) {
            (0, _) => Fate::Untimed,
            (1, due) => Fate::Retry(due),
            (2, due) => Fate::DeadLetter(due),
            (tag, _) => return Err(Error::damaged(format!("a retry has the unknown fate {tag}"))),
        };
        Ok(Self { attempts, fate, reason: input.text()?.to_owned() })
    }
}

/// An entry of the timer queue. It counts only while the record's [`Retry`] still names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Timer {
    pub due: Timestamp,
    pub offset: Offset,
}

impl Timer {
    pub fn key(self, group: GroupId) -> TreeKey {
        TreeKey::of(group.0).number(self.due.0 as u64).number(self.offset.0)
    }

    pub fn from_key(key: &[u8]) -> Result<Self> {
        let [due, offset] = trees::numbers(key)?;
        Ok(Self { due: Timestamp(due as i64), offset: Offset(offset) })
    }
}
