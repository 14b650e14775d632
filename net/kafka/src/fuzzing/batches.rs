//! Valid records in every format and compression.

use std::io::Write;

use bytes::BufMut;

/// Where every format has its length, and its number.
const LENGTH_AT: usize = 8;
const MAGIC_AT: usize = 16;
/// Where the checksum of a batch starts to count.
const ATTRIBUTES_AT: usize = 21;

/// Two records, each after its length: one with a key, a value and two headers, and one of nulls.
const RECORDS: &[u8] = b"\x22\0\0\0\x06a/\xff\x02v\x04\x02h\x02x\x02h\x01\x0c\0\x02\x02\x01\x01\0";

/// Gives the batch or the message that is all of `bytes` its true length and checksum.
pub fn seal(bytes: &mut [u8]) {
    if bytes.len() < ATTRIBUTES_AT {
        return;
    }
    let length = (bytes.len() - LENGTH_AT - 4) as u32;
    (&mut bytes[LENGTH_AT..]).put_u32(length);
    if bytes[MAGIC_AT] >= 2 {
        let sum = crc_fast::crc32_iscsi(&bytes[ATTRIBUTES_AT..]);
        (&mut bytes[MAGIC_AT + 1..]).put_u32(sum);
    } else {
        let mut sum = flate2::Crc::new();
        sum.update(&bytes[MAGIC_AT..]);
        (&mut bytes[LENGTH_AT + 4..]).put_u32(sum.sum());
    }
}

/// What a Produce may have for a partition.
pub fn batches() -> Vec<Vec<u8>> {
    let mut all: Vec<_> = compressions(RECORDS).map(|(codec, it)| batch(codec, &it)).into();
    for magic in [0, 1] {
        let set = [message(magic, 0, b"v"), message(magic, 0, b"")].concat();
        let wrappers = compressions(&set).into_iter().filter(|(codec, _)| (1..4).contains(codec));
        all.extend(wrappers.map(|(codec, value)| message(magic, codec, &value)));
        all.push(message(magic, 0, b"v"));
    }
    all
}

fn compressions(plain: &[u8]) -> [(u8, Vec<u8>); 6] {
    const IN_MEMORY: &str = "memory takes every write";
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
    gzip.write_all(plain).and_then(|()| lz4.write_all(plain)).expect(IN_MEMORY);
    let snappy = snap::raw::Encoder::new().compress_vec(plain).expect(IN_MEMORY);
    let length = (snappy.len() as u32).to_be_bytes();
    let as_java_does = [&b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01"[..], &length, &snappy].concat();
    [
        (0, plain.to_vec()),
        (1, gzip.finish().expect(IN_MEMORY)),
        (2, snappy),
        (2, as_java_does),
        (3, lz4.finish().expect(IN_MEMORY)),
        (4, zstd::encode_all(plain, 1).expect(IN_MEMORY)),
    ]
}

fn batch(codec: u8, records: &[u8]) -> Vec<u8> {
    let (last_delta, first_time, last_time) = (1, 1000, 1001);
    let (producer, epoch, sequence, count) = (5, 0, 0, 2);
    let mut out = vec![0; ATTRIBUTES_AT];
    out[MAGIC_AT] = 2;
    out.put_i16(codec.into());
    out.put_i32(last_delta);
    out.put_i64(first_time);
    out.put_i64(last_time);
    out.put_i64(producer);
    out.put_i16(epoch);
    out.put_i32(sequence);
    out.put_i32(count);
    out.put_slice(records);
    seal(&mut out);
    out
}

fn message(magic: u8, codec: u8, value: &[u8]) -> Vec<u8> {
    let mut out = vec![0; MAGIC_AT];
    out.put_slice(&[magic, codec]);
    if magic == 1 {
        out.put_i64(1000);
    }
    for field in [b"k", value] {
        out.put_i32(field.len() as i32);
        out.put_slice(field);
    }
    seal(&mut out);
    out
}
