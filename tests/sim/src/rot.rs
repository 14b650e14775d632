//! Bits that flip at rest, and what each puts at risk by the layout in `docs/formats.md`.
//!
//! One may flip anywhere but in the log's last writes, for which no mark vouches yet.
//! There no reader could tell it from a write that a crash tore.

use std::ops::Range;

use strandlog_engine::host::{Disk, PAGE};
use strandlog_model::bytes::Reader;
use strandlog_model::codec::log::{CODED, LAST, scheme_of};
use strandlog_model::file::{HEADER_BYTES, checksum};
use strandlog_model::record::Stamp;

use crate::model::AtRisk;
use crate::say;
use crate::world::{Site, World};

const BLOCK_HEADER: usize = 32;

/// Flips one durable bit of some file, which is mostly a segment.
pub fn strike(world: &World, site: &Site) {
    let mut names = site.disk.names();
    if world.one_in(2) {
        names.retain(|name| segment_number(name).is_some());
        // Readers and groups are most likely to need the newest.
        names.drain(..names.len().saturating_sub(1 + world.up_to(16)));
    }
    let Some(name) = names.get(world.below(names.len().max(1))) else { return };
    let bytes = site.disk.durable_bytes(name);
    let blocks = segment_number(name).map(|segment| blocks(&bytes, segment)).unwrap_or_default();
    let mut len = bytes.len();
    if let Some(segment) = segment_number(name).filter(|_| name.ends_with(".log")) {
        let next = format!("{:010}.log", segment + 1);
        let next = site.disk.has(&next).then(|| site.disk.durable_bytes(&next));
        let is_sealed = next.is_some_and(|next| mark(&self::blocks(&next, segment + 1)) > 0);
        len = if is_sealed { len } else { mark(&blocks) };
    }
    if len == 0 {
        return;
    }
    let position = world.telling_byte(&bytes[..len]);
    say!(world, "byte {position} of {name} rots on shard {}", site.options.id);
    site.disk.flip_bit(name, position, world.below(8));
    if let Some(Block { bytes: range, .. }) = blocks.iter().find(|it| it.bytes.contains(&position))
    {
        let block = &bytes[range.clone()];
        let entries = match scheme_of(block).is_plain() {
            true => block[BLOCK_HEADER..].to_vec(),
            false => site.disk.coding().decode_entries(block).unwrap(),
        };
        endanger(&entries, &mut site.model.borrow_mut().at_risk);
    }
    site.has_rot.set(true);
    site.has_had_rot.set(true);
    world.trace.count("rotten_bits");
}

/// Puts back what has rotted, as an operator with a backup would.
pub fn mend(site: &Site) {
    site.disk.mend();
    site.has_rot.set(false);
}

fn segment_number(name: &str) -> Option<u32> {
    let (number, kind) = name.split_once('.')?;
    number.parse().ok().filter(|_| ["log", "packed", "repacked"].contains(&kind))
}

struct Block {
    bytes: Range<usize>,
    mark: usize,
}

/// The blocks of a segment, up to the first that is not whole.
fn blocks(file: &[u8], segment: u32) -> Vec<Block> {
    let mut start = HEADER_BYTES;
    let next = || {
        let mut header = Reader::new(file.get(start..)?);
        let [sum, len, _, _, of, _, position, mark] = [(); 8].map(|()| header.u32().unwrap_or(0));
        let bytes = start..start + (len & !(LAST | CODED)) as usize;
        let is_whole = checksum(file.get(start + 4..bytes.end)?) == sum;
        start = bytes.end.next_multiple_of(if len & LAST == 0 { 1 } else { PAGE });
        let is_own = of == segment && position as usize == bytes.start;
        (is_whole && is_own).then_some(Block { bytes, mark: mark as usize })
    };
    std::iter::from_fn(next).collect()
}

fn mark(blocks: &[Block]) -> usize {
    blocks.iter().map(|block| block.mark).max().unwrap_or(0)
}

fn endanger(entries: &[u8], at_risk: &mut AtRisk) {
    let mut entries = Reader::new(entries);
    while let (Ok(kind), Ok(contents)) = (entries.u8(), entries.sized()) {
        match kind {
            1 => {
                let stamp = Stamp::decode(&mut Reader::new(contents)).unwrap();
                at_risk.records.insert((stamp.topic, stamp.offset));
                at_risk.has_removals |= stamp.topic.0 >> 31 == 1;
            }
            2 => at_risk.has_answers = true,
            3 => at_risk.has_acks = true,
            5 => at_risk.has_notes = true,
            6 => at_risk.has_removals = true,
            _ => {}
        }
    }
}
