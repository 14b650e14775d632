//! Checks a table's file without a manifest.

use strandlog_model::bytes::Reader;
use strandlog_model::codec::Coding;
use strandlog_model::file::{HEADER_BYTES, Header, Kind};
use strandlog_model::{Error, Result};

use super::layout::{Layout, TRAILER_MAGIC};
use crate::{TableId, Tree};

/// What a table's trailer says of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TableSummary {
    /// The table's name.
    pub id: TableId,
    /// 0 for key state, 1 for history, or a plain tree.
    pub tree: Tree,
    /// Its entries, tombstones included.
    pub entries: u64,
    /// The bytes of the file that are not padding.
    pub bytes: u64,
}

/// Checks the header and every block's checksum, up to and including the trailer.
pub fn verify_table(file: &[u8], coding: &Coding) -> Result<TableSummary> {
    let header = Header::decode(file, Kind::Table)?;
    let mut rest = Reader::new(&file[HEADER_BYTES..]);
    let position = |rest: &Reader<'_>| (file.len() - rest.rest().len()) as u64;
    loop {
        let start = position(&rest);
        let contents = header.take_block(coding, start, &mut rest)?;
        let Some(trailer) = contents.strip_prefix(TRAILER_MAGIC) else { continue };
        let mut fields = Reader::new(trailer);
        let (tree, layout) = (Tree(fields.u8()?), Layout::decode(&mut fields)?);
        if layout.bytes() != start {
            return Err(Error::damaged("its trailer does not follow its root"));
        }
        let (id, entries) = (layout.id(), layout.entries);
        return Ok(TableSummary { id, tree, entries, bytes: position(&rest) });
    }
}
