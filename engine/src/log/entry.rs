//! The entries inside a block. Each has a kind and a length.

use strandlog_model::bytes::{Put, Reader};
use strandlog_model::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EntryKind {
    /// A stamp and a body.
    Record = 1,
    /// A producer's batch, and the answer that it got.
    Batch = 2,
    /// What changed in a group.
    Delta = 3,
    /// The first entry of a segment: an [`Opening`].
    Opening = 4,
    /// What a repair has noted.
    Repair = 5,
    /// Which records have left.
    Removal = 6,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry<'a> {
    pub kind: EntryKind,
    pub contents: &'a [u8],
    /// The contents behind their length, which is how a record is sent.
    pub sized: &'a [u8],
}

impl<'a> Entry<'a> {
    #[inline(always)]
    pub fn decode(input: &mut Reader<'a>) -> Result<Self> {
        let kind = match input.u8()? {
            1 => EntryKind::Record,
            2 => EntryKind::Batch,
            3 => EntryKind::Delta,
            4 => EntryKind::Opening,
            5 => EntryKind::Repair,
            6 => EntryKind::Removal,
            other => {
                return Err(Error::damaged(format!("a log entry has the unknown kind {other}")));
            }
        };
        let start = input.rest();
        let contents = input.sized()?;
        Ok(Self { kind, contents, sized: &start[..start.len() - input.rest().len()] })
    }
}

/// Says where the segment before ended. All of that was durable by then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Opening {
    pub previous_len: u32,
    /// For a segment that was thinned: how many before it are part of it now. The one before those is meant.
    pub absorbed: Option<u32>,
}

impl Opening {
    pub fn after(previous_len: u32) -> Self {
        Self { previous_len, absorbed: None }
    }

    pub(super) fn encode(self) -> Vec<u8> {
        let mut contents = Vec::new();
        contents.put_varint(self.previous_len.into());
        self.absorbed.into_iter().for_each(|absorbed| contents.put_varint(absorbed.into()));
        contents
    }

    pub(super) fn decode(contents: &[u8]) -> Result<Self> {
        let mut input = Reader::new(contents);
        let previous_len = input.varint32()?;
        let absorbed = (!input.is_empty()).then(|| input.varint32()).transpose()?;
        Ok(Self { previous_len, absorbed })
    }
}
