//! The stored form of every object: the header of a file, and one compressed block.
//!
//! A codec comes after the compression. The log's own blocks have passed through it before, and
//! so might not compress at all; the object has them in their loose form.

use std::borrow::Cow;

use strandlog_model::bytes::Reader;
use strandlog_model::codec::Coding;
use strandlog_model::file::{HEADER_BYTES, Header, Kind, checksum};
use strandlog_model::{Error, ErrorKind, Result};

/// The quickest level that still codes entropy, which halves JSON once more.
const LEVEL: i32 = 1;
/// More than any object holds.
const MOST_BYTES: usize = 1 << 30;
/// No frame grows more than this: four bytes of it make at most one block of 128 KiB.
const MOST_GROWTH: usize = 32 << 10;

/// The block's checksum covers this in place of a position, so an object is valid under one name only.
fn place(name: &str) -> (u64, &[u8]) {
    (checksum(name.as_bytes()).into(), name.as_bytes())
}

pub(crate) fn encode(coding: &Coding, name: &str, contents: &[u8]) -> Result<Vec<u8>> {
    let failed = |why: String| Error::new(ErrorKind::Failed, format!("cannot pack {name}: {why}"));
    let salt = getrandom::u64().map_err(|error| failed(error.to_string()))?;
    let (mut header, mut loose) = (coding.header(Kind::Object, salt), Cow::Borrowed(contents));
    if !coding.is_plain() {
        let (bytes, of_blocks) = coding.loosen(contents);
        header.inner = Header::decode_any(contents).map_or(of_blocks, |file| file.scheme);
        loose = bytes.into();
    }
    let frame = zstd::bulk::compress(&loose, LEVEL).map_err(|error| failed(error.to_string()))?;
    Ok(seal(coding, header, name, &frame))
}

/// The object that holds the compressed `frame`.
pub(crate) fn seal(coding: &Coding, header: Header, name: &str, frame: &[u8]) -> Vec<u8> {
    let mut object = header.encode().to_vec();
    header.put_bound(coding, place(name), frame, &mut object);
    object
}

/// The header of `object` and the stored bytes of its block, if both have their checksums.
pub(crate) fn check<'a>(name: &str, object: &'a [u8]) -> Result<(Header, &'a [u8])> {
    let header = Header::decode(object, Kind::Object)?;
    let stored = header.take_stored(place(name).0, &mut Reader::new(&object[HEADER_BYTES..]));
    Ok((header, stored.map_err(|_| Error::damaged("it fails its checksum"))?))
}

pub(crate) fn decode(coding: &Coding, name: &str, object: &[u8]) -> Result<Vec<u8>> {
    let (header, stored) = check(name, object)?;
    let frame = header.contents(coding, place(name), stored)?;
    let contents = believable_len(&frame)
        .and_then(|len| zstd::bulk::decompress(&frame, len).ok())
        .ok_or_else(|| Error::damaged("it cannot be decompressed"))?;
    if header.scheme.is_plain() { Ok(contents) } else { coding.tighten(&contents, header.scheme) }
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

    const PLAIN: &Coding = &Coding::PLAIN;

    #[test]
    fn an_object_is_smaller_and_reads_only_whole_and_under_its_own_name() {
        let contents = b"orders/bid/42".repeat(1000);
        let object = encode(PLAIN, "a", &contents).unwrap();
        assert!(object.len() < contents.len() / 10);
        assert_eq!(decode(PLAIN, "a", &object), Ok(contents));
        assert_eq!(decode(PLAIN, "b", &object).unwrap_err().kind(), ErrorKind::Damaged);
        for at in 0..object.len() {
            let mut flipped = object.clone();
            flipped[at] ^= 4;
            assert!(
                decode(PLAIN, "a", &flipped).is_err() && decode(PLAIN, "a", &object[..at]).is_err()
            );
        }
        assert_eq!(decode(PLAIN, "a", &encode(PLAIN, "a", b"").unwrap()), Ok(Vec::new()));
    }

    #[test]
    fn a_frame_is_not_believed_to_hold_more_than_it_can() {
        let (magic, one_empty_block) = ([0x28, 0xb5, 0x2f, 0xfd, 0xa0], [1, 0, 0]);
        let claiming = |len: u32| [&magic[..], &len.to_le_bytes(), &one_empty_block].concat();
        assert_eq!(believable_len(&claiming(1000)), Some(1000));
        assert_eq!(believable_len(&claiming(1 << 30)), None);
        let zeros = vec![0; 16 << 20];
        assert!(decode(PLAIN, "a", &encode(PLAIN, "a", &zeros).unwrap()) == Ok(zeros));
    }
}
