//! Blocks that are wanted together, and the reads of the device that bring them.

use std::ops::Range;

use super::locate::Located;

/// The bytes that one reader asks the device for at once, unless one block is larger.
const WAVE_BYTES: usize = 1088 << 10;
/// The separate reads among those.
const WAVE_READS: usize = 256;
/// One read is cheaper than two for blocks this close.
const GAP: u32 = 8 << 10;
/// A longer read is split, so that the device works on the parts at once.
pub(super) const READ_BYTES: u32 = 256 << 10;

/// The blocks to be read next, in the order of their offsets.
#[derive(Default)]
pub(super) struct Wave {
    pub blocks: Vec<Located>,
    /// The blocks that each read covers.
    pub reads: Vec<Range<usize>>,
    pub bytes: usize,
}

impl Wave {
    pub fn add(&mut self, block: Located) {
        let end = block.spot.position + block.spot.len;
        let joins = self.reads.last().and_then(|read| {
            let (first, last) = (self.blocks[read.start], self.blocks[read.end - 1]);
            let gap = block.spot.position.checked_sub(last.spot.position + last.spot.len)?;
            let near = gap <= GAP && end - first.spot.position <= READ_BYTES;
            (near && first.layout.salt == block.layout.salt).then_some(gap)
        });
        self.blocks.push(block);
        self.bytes += (joins.unwrap_or(0) + block.spot.len) as usize;
        match (joins, self.reads.last_mut()) {
            (Some(_), Some(read)) => read.end += 1,
            _ => self.reads.push(self.blocks.len() - 1..self.blocks.len()),
        }
    }

    pub fn has_room(&self, bytes: usize) -> bool {
        self.bytes < bytes.min(WAVE_BYTES) && self.reads.len() < WAVE_READS
    }
}
