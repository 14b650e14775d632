//! The codec against the `kafka-protocol` crate's, and against input that is meant to harm it.

use std::io::Write;

use bytes::Bytes;
use kafka_protocol::records::RecordBatchDecoder;
use proptest::{collection::vec, option, prelude::*};
use strandlog_model::record::{Body, Stamp, Stored, put_header};
use strandlog_model::{Epoch, Offset};

use super::decode::CHECKED_FROM;
use super::*;

/// The offset, the time in ms, the path behind `t/` and the value.
type Sample = (u64, i64, Option<String>, Option<Vec<u8>>);

fn encode(samples: &[Sample], next: u64) -> Vec<u8> {
    let (mut encoder, mut headers) = (Encoder::new("t", Epoch(7), Offset(0)), Vec::new());
    put_header(&mut headers, "h", None);
    for (offset, millis, path, value) in samples {
        let key = path.as_ref().map_or("t".into(), |path| format!("t/{path}"));
        let (key, event_time, value) = (key.as_bytes(), time_of(*millis), value.as_deref());
        let body = Body { key, event_time, value, headers: &headers, ..Body::default() };
        let stamp = Stamp { offset: Offset(*offset), ..Stamp::default() };
        assert!(encoder.push(&Stored { stamp, body, bytes: &[] }, usize::MAX));
    }
    encoder.finish(Offset(next), true)
}

/// A batch of one record with `value`, whose records have gone through `pack`.
fn batch(value: &[u8], codec: u8, pack: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let plain = encode(&[(0, 5, Some("k".into()), Some(value.to_vec()))], 1);
    let mut batch = [&plain[..61], &pack(&plain[61..])].concat();
    batch[22] = codec;
    seal(batch)
}

fn seal(mut batch: Vec<u8>) -> Vec<u8> {
    let (len, checksum) = (batch.len() as u32 - 12, crc_fast::crc32_iscsi(&batch[CHECKED_FROM..]));
    batch[8..12].copy_from_slice(&len.to_be_bytes());
    batch[17..21].copy_from_slice(&checksum.to_be_bytes());
    batch
}

/// A message set of one message.
fn message(magic: u8, codec: u8, value: &[u8]) -> Vec<u8> {
    let (time, len) = (&[0; 8][..8 * usize::from(magic)], (value.len() as u32).to_be_bytes());
    let fields = [&[magic, codec], time, &[0, 0, 0, 1, b'k'], &len, value].concat();
    let (len, checksum) = (fields.len() as u32 + 4, crc_fast::crc32_iso_hdlc(&fields));
    [&[0; 8][..], &len.to_be_bytes(), &checksum.to_be_bytes(), &fields].concat()
}

fn values(bytes: &[u8]) -> Result<Vec<Vec<u8>>, ResponseError> {
    let mut values = Vec::new();
    let take = |record: &decode::Record<'_>, _| {
        values.push(record.value.unwrap_or_default().to_vec());
        Ok(())
    };
    Envelope::open(bytes).and_then(|it| it.each(take)).map_err(|refusal| refusal.code)?;
    Ok(values)
}

fn lz4(plain: &[u8]) -> Vec<u8> {
    let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

fn snappy(plain: &[u8]) -> Vec<u8> {
    snap::raw::Encoder::new().compress_vec(plain).unwrap()
}

type Pack = fn(&[u8]) -> Vec<u8>;

const CODECS: [(u8, Pack); 6] = [
    (1, |plain| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap()
    }),
    (2, snappy),
    (2, |plain| {
        let blocks = plain.chunks(32 << 10).map(snappy);
        let blocks = blocks.flat_map(|it| [&(it.len() as u32).to_be_bytes(), &it[..]].concat());
        b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".iter().copied().chain(blocks).collect()
    }),
    (3, lz4),
    (4, |plain| zstd::bulk::compress(plain, 1).unwrap()),
    // A stream does not state its size.
    (4, |plain| zstd::stream::encode_all(plain, 1).unwrap()),
];

#[test]
fn every_codec_gives_the_records_back_in_every_format() {
    let value: Vec<u8> = (0..70_000_u32).map(|n| (n % 251) as u8).collect();
    for (codec, pack) in CODECS {
        assert_eq!(values(&batch(&value, codec, pack)), Ok(vec![value.clone()]), "{codec}");
        let cut = |plain: &[u8]| pack(plain)[..40].to_vec();
        assert_eq!(values(&batch(&value, codec, cut)), Err(ResponseError::InvalidRecord));
        for magic in [0, 1] {
            let inner = [message(magic, 0, b"a"), message(magic, 0, b"b")].concat();
            let set = [message(magic, codec, &pack(&inner)), message(magic, 0, b"c")].concat();
            assert_eq!(values(&set), Ok(vec![b"a".into(), b"b".into(), b"c".into()]));
            let nested = message(magic, codec, &pack(&set));
            assert_eq!(values(&nested), Err(ResponseError::InvalidRecord));
        }
    }
    assert_eq!(values(&batch(b"", 5, snappy)), Err(ResponseError::UnsupportedCompressionType));
}

#[test]
fn the_oldest_format_has_its_own_checksum_in_an_lz4_header() {
    let mut frame = lz4(&message(0, 0, b"a"));
    frame[6] = (twox_hash::XxHash32::oneshot(0, &frame[..6]) >> 8) as u8;
    assert_eq!(values(&message(0, 3, &frame)), Ok(vec![b"a".into()]));
    assert_eq!(values(&message(1, 3, &frame)), Err(ResponseError::InvalidRecord));
}

#[test]
fn no_codec_gives_a_byte_more_than_it_may() {
    for (codec, pack) in CODECS {
        let packed = pack(&[0; 100_000]);
        let len = |most| compression::decompress(codec, &packed, most).map(|plain| plain.len());
        assert_eq!(len(100_000), Ok(100_000));
        assert_eq!(len(99_999).unwrap_err().code, ResponseError::MessageTooLarge, "{codec}");
    }
}

#[test]
fn a_mutated_batch_is_taken_or_refused_and_never_panics() {
    let (mut random, mut verdicts) = (fastrand::Rng::with_seed(1), [0; 2]);
    for (codec, pack) in CODECS.into_iter().chain([(0, <[u8]>::to_vec as Pack)]) {
        let sample = batch(b"some value, some value", codec, pack);
        for _ in 0..1000 {
            let mut bytes = sample.clone();
            for _ in 0..random.u8(1..3) {
                bytes[random.usize(CHECKED_FROM..sample.len())] = random.u8(..);
            }
            verdicts[usize::from(fuzz(&seal(bytes)))] += 1;
        }
        assert!((0..sample.len()).all(|len| !fuzz(&sample[..len])));
    }
    assert!(verdicts.iter().all(|&count| count > 300), "{verdicts:?}");
}

proptest! {
    #[test]
    fn another_decoder_reads_what_is_encoded_whatever_the_holes(
        steps in vec((
            prop_oneof![Just(0), 0..3_u64, 0..1_u64 << 32],
            0..9_000_000_000_000_i64,
            option::of("[a-c]{1,3}"),
            option::of(vec(any::<u8>(), 0..200)),
        ), 0..8),
        trailing in 0..3_u64,
    ) {
        let (mut samples, mut next) = (steps, 0);
        for (offset, ..) in &mut samples {
            *offset += next;
            next = *offset + 1;
        }
        let mut bytes = Bytes::from(encode(&samples, next + trailing));
        let sets = RecordBatchDecoder::decode_all(&mut bytes).unwrap();
        let mut records: Vec<_> = sets.into_iter().flat_map(|set| set.records).collect();
        let control = records.pop_if(|record| record.control).map(|it| it.offset as u64 + 1);
        prop_assert_eq!(control, (trailing > 0).then_some(next + trailing));
        prop_assert!(records.iter().all(|it| it.partition_leader_epoch == 7 && it.headers.len() == 1));
        let read = records.into_iter().map(|it| {
            let path = it.key.map(|key| String::from_utf8(key.into()).unwrap());
            (it.offset as u64, it.timestamp, path, it.value.map(Vec::from))
        });
        prop_assert_eq!(read.collect::<Vec<_>>(), samples);
    }
}
