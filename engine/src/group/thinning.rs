//! An old delta without what it says of records that have gone. Only a repair reads such a delta.

use strandlog_model::bytes::{Put, Reader};
use strandlog_model::{Offset, Result};

use super::marks::thin_marks;
use super::progress::Progress;
use super::store::Start;
use crate::retention::Offsets;

pub(crate) enum Thinned {
    Wanted(Vec<u8>),
    /// Any later delta of its group makes up for it.
    Idle(Vec<u8>),
}

pub(crate) fn thin_delta(delta: &[u8], needed: &Offsets) -> Result<Thinned> {
    let mut input = Reader::new(delta);
    input.varint32()?;
    let (start, progress) = (Start::decode(&mut input)?, Progress::decode(&mut input)?);
    let mut out = delta[..delta.len() - input.rest().len()].to_vec();
    let marks = thin_marks(&mut input, |offset| needed.contains(offset), &mut out)?;
    let (mut retries, mut kept) = (Reader::new(input.sized()?), Vec::new());
    while !retries.is_empty() {
        let (offset, retry) = (Offset(retries.varint()?), retries.sized()?);
        if needed.contains(offset) {
            kept.put_varint(offset.0);
            kept.put_sized(retry);
        }
    }
    out.put_sized(&kept);
    // A repair doubts the records that a missing delta has taken the cursor over.
    let passes_none = matches!(start, Start::From(from)
        if from <= progress.cursor && needed.count(from..progress.cursor) == 0);
    let is_idle = marks == 0 && kept.is_empty() && passes_none && progress.reset.is_none();
    Ok(if is_idle { Thinned::Idle(out) } else { Thinned::Wanted(out) })
}
