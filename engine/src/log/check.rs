//! Checking a segment's bytes as they go by, so that a bit that flips on its way to the store stays here.

use strandlog_model::file::{self, Kind};

use super::Place;
use super::block::{HEADER, Header};
use crate::host::PAGE;

pub(crate) struct Checker {
    /// Where the next block starts.
    next: Place,
    /// The part of that block which came with earlier bytes.
    begun: Vec<u8>,
    /// Where the next bytes start.
    seen: u32,
    whole: u32,
}

impl Checker {
    /// Starts at `from`, where a write does.
    pub fn new(from: Place) -> Self {
        let next = Place { position: from.position.max(file::HEADER_BYTES as u32), ..from };
        Self { next, begun: Vec::new(), seen: from.position, whole: from.position }
    }

    /// The end of the last write that it has seen whole.
    pub fn whole(&self) -> u32 {
        self.whole
    }

    /// Takes the next pages, and says whether no block has failed.
    pub fn feed(&mut self, bytes: &[u8]) -> bool {
        let start = self.seen as usize;
        self.seen += bytes.len() as u32;
        if start == 0 && file::Header::decode(bytes, Kind::Segment).is_err() {
            return false;
        }
        loop {
            let Place { segment, position } = self.next;
            let rest =
                bytes.get(position as usize + self.begun.len() - start..).unwrap_or_default();
            let block = if self.begun.is_empty() { rest } else { &self.begun };
            let wanted = match Header::peek(block, segment, position) {
                None if block.len() < HEADER => HEADER,
                Some(header) if block.len() < header.len => header.len,
                Some(header) if header.checked(block).is_some() => {
                    self.next.position += header.len as u32;
                    if header.last {
                        self.whole = self.next.position.next_multiple_of(PAGE as u32);
                        self.next.position = self.whole;
                    }
                    self.begun.clear();
                    continue;
                }
                _ => return false,
            };
            if rest.is_empty() {
                return true;
            }
            self.begun.extend_from_slice(&rest[..rest.len().min(wanted - self.begun.len())]);
        }
    }
}
