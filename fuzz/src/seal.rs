//! Takes the checksums off a file, and puts them on other contents, as `docs/formats.md` says.

use strandlog_model::bytes::{Put, Reader};
use strandlog_model::codec::Coding;
use strandlog_model::file::{HEADER_BYTES, Header, Kind, checksum};

const PAGE: usize = strandlog_engine::host::PAGE;
const LOG_BLOCK_HEADER: usize = 32;
const LAST_BLOCK: u32 = 1 << 31;

/// In the byte that starts a segment's piece, above its entry's kind.
const ENDS_WRITE: u8 = 0x80;
const ENDS_BLOCK: u8 = 0x40;
/// The rest of the piece is not an entry's contents, but goes into the block as it is.
const RAW: u8 = 0x20;

fn header(file: &[u8]) -> Header {
    Header::decode_any(file).expect("a valid file")
}

/// The position that the checksum of a block at `at` covers, when the first block ends at `first`.
fn place(header: Header, first: Option<usize>, at: usize) -> u64 {
    match first {
        Some(root_end) if header.kind == Kind::Map => 1 << 32 | (at - root_end) as u64,
        _ => at as u64,
    }
}

/// A piece for each entry of a segment, or for each block of another file.
pub fn unseal(file: &[u8]) -> Vec<Vec<u8>> {
    let header = header(file);
    if header.kind == Kind::Segment {
        return unseal_segment(file);
    }
    let (mut rest, mut first, mut pieces) = (Reader::new(&file[HEADER_BYTES..]), None, Vec::new());
    let at = |rest: &Reader<'_>| file.len() - rest.rest().len();
    while let Ok(contents) =
        header.take_block(&Coding::PLAIN, place(header, first, at(&rest)), &mut rest)
    {
        first.get_or_insert(at(&rest));
        pieces.push(contents.to_vec());
    }
    pieces
}

/// A file that can stand in for `original`, and holds `pieces`.
pub fn seal(original: &[u8], pieces: &[&[u8]]) -> Vec<u8> {
    let (header, mut file, mut first) = (header(original), original[..HEADER_BYTES].to_vec(), None);
    match header.kind {
        Kind::Segment => seal_segment(&original[HEADER_BYTES..], pieces, &mut file),
        _ => pieces.iter().for_each(|piece| {
            header.put_block(&Coding::PLAIN, place(header, first, file.len()), piece, &mut file);
            first.get_or_insert(file.len());
        }),
    }
    if !matches!(header.kind, Kind::Identity | Kind::Catalog) {
        pad(&mut file);
    }
    file
}

fn pad(file: &mut Vec<u8>) {
    file.extend_from_slice(&[0; PAGE][..file.len().next_multiple_of(PAGE) - file.len()]);
}

fn unseal_segment(file: &[u8]) -> Vec<Vec<u8>> {
    let (mut at, mut pieces) = (HEADER_BYTES, Vec::<Vec<u8>>::new());
    while let Some(Ok(field @ 1..)) = file.get(at + 4..).map(|rest| Reader::new(rest).u32()) {
        let (end, is_last) = (at + (field & !LAST_BLOCK) as usize, field & LAST_BLOCK != 0);
        let mut entries = Reader::new(&file[at + LOG_BLOCK_HEADER..end]);
        if entries.is_empty() {
            pieces.push(vec![RAW]);
        }
        while let Ok(kind) = entries.u8() {
            pieces.push([&[kind], entries.sized().unwrap()].concat());
        }
        pieces.last_mut().unwrap()[0] |= if is_last { ENDS_WRITE } else { ENDS_BLOCK };
        at = if is_last { end.next_multiple_of(PAGE) } else { end };
    }
    pieces
}

/// Takes the salt, the segment and the epoch from `first_block`.
fn seal_segment(first_block: &[u8], pieces: &[&[u8]], file: &mut Vec<u8>) {
    let (mut block, mut mark) = (first_block[..LOG_BLOCK_HEADER].to_vec(), 0_u32);
    for (&flags, contents) in pieces.iter().filter_map(|piece| piece.split_first()) {
        if flags & RAW == 0 {
            block.put_u8(flags % RAW);
            block.put_varint(contents.len() as u64);
        }
        block.put(contents);
        if flags & (ENDS_BLOCK | ENDS_WRITE) != 0 {
            let len = block.len() as u32 | if flags & ENDS_WRITE != 0 { LAST_BLOCK } else { 0 };
            for (at, field) in [(4, len), (24, file.len() as u32), (28, mark)] {
                block[at..at + 4].copy_from_slice(&field.to_le_bytes());
            }
            file.put(&checksum(&block[4..]).to_le_bytes());
            file.put(&block[4..]);
            block.truncate(LOG_BLOCK_HEADER);
        }
        if flags & ENDS_WRITE != 0 {
            pad(file);
            mark = file.len() as u32;
        }
    }
}
