//! The stored form of every object: the header of a file, and one compressed block.

use strandlog_model::bytes::Reader;
use strandlog_model::file::{HEADER_BYTES, Header, Kind, checksum};
use strandlog_model::{Error, ErrorKind, Result};

/// The quickest level that still codes entropy, which halves JSON once more.
const LEVEL: i32 = 1;
/// More than any object holds.
const MOST_BYTES: usize = 1 << 30;
/// No frame grows more than this: four bytes of it make at most one block of 128 KiB.
const MOST_GROWTH: usize = 32 << 10;

/// The block's checksum covers this in place of a position, so an object is valid under one name only.
fn place(name: &str) -> u64 {
    checksum(name.as_bytes()).into()
}

pub(crate) fn encode(name: &str, contents: &[u8]) -> Result<Vec<u8>> {
    let failed = |why: String| Error::new(ErrorKind::Failed, format!("cannot pack {name}: {why}"));
    let salt = getrandom::u64().map_err(|error| failed(error.to_string()))?;
    let frame = zstd::bulk::compress(contents, LEVEL).map_err(|error| failed(error.to_string()))?;
    Ok(seal(name, salt, &frame))
}

/// The object that holds the compressed `frame`.
pub(crate) fn seal(name: &str, salt: u64, frame: &[u8]) -> Vec<u8> {
    let header = Header { kind: Kind::Object, salt };
    let mut object = header.encode().to_vec();
    header.put_block(place(name), frame, &mut object);
    object
}

pub(crate) fn decode(name: &str, object: &[u8]) -> Result<Vec<u8>> {
    let header = Header::decode(object, Kind::Object)?;
    let frame = header.take_block(place(name), &mut Reader::new(&object[HEADER_BYTES..]));
    let frame = frame.map_err(|_| Error::damaged("it fails its checksum"))?;
    believable_len(&frame)
        .and_then(|len| zstd::bulk::decompress(&frame, len).ok())
        .ok_or_else(|| Error::damaged("it cannot be decompressed"))
}

/// The length that `frame` claims for its contents, unless no memory should be taken on its word.
fn believable_len(frame: &[u8]) -> Option<usize> {
    let len = zstd::zstd_safe::get_frame_content_size(frame).ok()??;
    let most = MOST_BYTES.min(frame.len().saturating_mul(MOST_GROWTH));
    usize::try_from(len).ok().filter(|&len| len <= most)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_is_smaller_and_reads_only_whole_and_under_its_own_name() {
        let contents = b"orders/bid/42".repeat(1000);
        let object = encode("a", &contents).unwrap();
        assert!(object.len() < contents.len() / 10);
        assert_eq!(decode("a", &object), Ok(contents));
        assert_eq!(decode("b", &object).unwrap_err().kind(), ErrorKind::Damaged);
        for at in 0..object.len() {
            let mut flipped = object.clone();
            flipped[at] ^= 4;
            assert!(decode("a", &flipped).is_err() && decode("a", &object[..at]).is_err());
        }
        assert_eq!(decode("a", &encode("a", b"").unwrap()), Ok(Vec::new()));
    }

    #[test]
    fn a_frame_is_not_believed_to_hold_more_than_it_can() {
        let (magic, one_empty_block) = ([0x28, 0xb5, 0x2f, 0xfd, 0xa0], [1, 0, 0]);
        let claiming = |len: u32| [&magic[..], &len.to_le_bytes(), &one_empty_block].concat();
        assert_eq!(believable_len(&claiming(1000)), Some(1000));
        assert_eq!(believable_len(&claiming(1 << 30)), None);
        let zeros = vec![0; 16 << 20];
        assert!(decode("a", &encode("a", &zeros).unwrap()) == Ok(zeros));
    }
}
