//! What a group stores apart from its marks and retries.

use strandlog_model::bytes::{Put, Reader};
use strandlog_model::{Error, GroupInfo, Offset, Pattern, Result, Start, Timestamp};

const HAS_SINCE: u8 = 1;
const HAS_RESET: u8 = 2;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Progress {
    /// The first offset that it has not examined.
    pub cursor: Offset,
    /// It starts at the first record of this time, and has not found one yet.
    pub since: Option<Timestamp>,
    pub dropped: u64,
    pub dead_lettered: u64,
    /// The newest takeover of an exclusive group.
    pub epoch: u64,
    /// A reset that is under way. It goes on after a restart, and nothing is delivered meanwhile.
    pub reset: Option<Reset>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Reset {
    /// The keys that start over; `None` for all.
    pub pattern: Option<Pattern>,
    /// The first offset that they are owed afterwards.
    pub from: Offset,
    /// The records below this have been dealt with.
    pub done: Offset,
}

impl Progress {
    pub fn at_start_of(info: &GroupInfo) -> Self {
        let since = match info.settings.from {
            Start::Now => Some(info.created),
            Start::At(time) => Some(time),
            _ => None,
        };
        Self { since, ..Self::default() }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u8(
            self.since.map_or(0, |_| HAS_SINCE) | self.reset.as_ref().map_or(0, |_| HAS_RESET),
        );
        for number in [self.cursor.0, self.dropped, self.dead_lettered, self.epoch] {
            out.put_varint(number);
        }
        if let Some(since) = self.since {
            out.put_i64(since.0);
        }
        if let Some(reset) = &self.reset {
            out.put_varint(reset.from.0);
            out.put_varint(reset.done.0);
            out.put_sized(reset.pattern.as_ref().map_or("", Pattern::as_str).as_bytes());
        }
    }

    pub fn decode(input: &mut Reader<'_>) -> Result<Self> {
        let (flags, cursor) = (input.u8()?, Offset(input.varint()?));
        let (dropped, dead_lettered, epoch) = (input.varint()?, input.varint()?, input.varint()?);
        let mut progress = Self { cursor, dropped, dead_lettered, epoch, ..Self::default() };
        if flags & HAS_SINCE != 0 {
            progress.since = Some(Timestamp(input.i64()?));
        }
        if flags & HAS_RESET != 0 {
            let (from, done) = (Offset(input.varint()?), Offset(input.varint()?));
            let pattern = Some(input.text()?).filter(|text| !text.is_empty()).map(Pattern::new);
            let pattern = pattern.transpose().map_err(|error| Error::damaged(error.message()))?;
            progress.reset = Some(Reset { pattern, from, done });
        }
        Ok(progress)
    }
}
