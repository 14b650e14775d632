//! Bits that flip at rest.
//!
//! One may flip anywhere but in the log's last writes, for which no mark vouches yet.
//! There no reader could tell it from a write that a crash tore.

use strandlog_engine::host::PAGE;
use strandlog_model::bytes::Reader;
use strandlog_model::file::HEADER_BYTES;

use crate::say;
use crate::world::{Site, World};

/// Flips one durable bit of some file.
pub fn strike(world: &World, site: &Site) {
    let names = site.disk.names();
    let Some(name) = names.get(world.below(names.len().max(1))) else { return };
    let mut bytes = site.disk.durable_bytes(name);
    if let Some(segment) = segment_number(name) {
        let next = format!("{:010}.log", segment + 1);
        let is_sealed =
            site.disk.has(&next) && mark(&site.disk.durable_bytes(&next), segment + 1) > 0;
        if !is_sealed {
            bytes.truncate(mark(&bytes, segment));
        }
    }
    if bytes.is_empty() {
        return;
    }
    let position = world.telling_byte(&bytes);
    say!(world, "byte {position} of {name} rots on shard {}", site.options.id);
    site.disk.flip_bit(name, position, world.below(8));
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
    name.strip_suffix(".log")?.parse().ok()
}

/// The highest mark among the whole blocks that start a page of a segment.
fn mark(bytes: &[u8], segment: u32) -> usize {
    let starts = (0..bytes.len()).step_by(PAGE).map(|page| page.max(HEADER_BYTES));
    let marks = starts.filter_map(|start| {
        let mut header = Reader::new(bytes.get(start..)?);
        let [sum, len, _, _, of, _, position, mark] = [(); 8].map(|()| header.u32().unwrap_or(0));
        let block = bytes.get(start + 4..start + (len & !(1 << 31)) as usize)?;
        let is_whole = strandlog_model::file::checksum(block) == sum;
        (of == segment && position as usize == start && is_whole).then_some(mark as usize)
    });
    marks.max().unwrap_or(0)
}
