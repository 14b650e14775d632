//! Kafka's four codecs, none of which may give more than it is allowed.

use std::io::{self, Read};

use flate2::bufread::MultiGzDecoder;
use kafka_protocol::ResponseError;

use super::input::Input;
use super::{PLAIN_BYTES, invalid, too_large};
use crate::codes::Refusal;

/// The bits of a batch's or a message's attributes that name its codec.
pub(super) const CODEC_BITS: u8 = 7;
pub(super) const NONE: u8 = 0;
const GZIP: u8 = 1;
const SNAPPY: u8 = 2;
pub(super) const LZ4: u8 = 3;
const ZSTD: u8 = 4;

/// What Java's snappy puts first. Two version numbers follow, and then blocks behind their lengths.
const XERIAL: &[u8] = b"\x82SNAPPY\0";

/// Decompresses `packed`, unless that gives over `most` bytes.
pub(super) fn decompress(codec: u8, packed: &[u8], most: usize) -> Result<Vec<u8>, Refusal> {
    let mut plain = Vec::with_capacity(packed.len().saturating_mul(4).min(most));
    let (name, done) = match codec {
        GZIP => ("gzip", drain(MultiGzDecoder::new(packed), most, &mut plain)),
        SNAPPY => ("snappy", snappy(packed, most, &mut plain)),
        LZ4 => ("lz4", drain(lz4_flex::frame::FrameDecoder::new(packed), most, &mut plain)),
        ZSTD => ("zstd", zstd(packed, most, &mut plain)),
        _ => {
            let message = format!("there is no compression with the number {codec}");
            return Err(Refusal::new(ResponseError::UnsupportedCompressionType, message));
        }
    };
    done.map(|()| plain).map_err(|error| match error.kind() {
        io::ErrorKind::FileTooLarge => too_large(format!(
            "the batch has over {PLAIN_BYTES} bytes once it is decompressed; send smaller ones"
        )),
        _ => invalid(format!("the batch is not valid {name}: {error}")),
    })
}

fn drain(decoder: impl Read, most: usize, plain: &mut Vec<u8>) -> io::Result<()> {
    decoder.take(most as u64 + 1).read_to_end(plain)?;
    if plain.len() > most { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(()) }
}

/// In one step the output is the window, so a frame cannot ask for more memory than that.
fn zstd(packed: &[u8], most: usize, plain: &mut Vec<u8>) -> io::Result<()> {
    let stated = zstd::zstd_safe::get_frame_content_size(packed).ok().flatten();
    let is_alone = zstd::zstd_safe::find_frame_compressed_size(packed) == Ok(packed.len());
    match stated.filter(|_| is_alone) {
        Some(len) if len > most as u64 => return Err(io::ErrorKind::FileTooLarge.into()),
        Some(len) => plain.reserve_exact(len as usize),
        // Pages that it does not write take no memory.
        None => plain.reserve_exact(most),
    }
    match zstd::bulk::Decompressor::new()?.decompress_to_buffer(packed, plain) {
        Ok(len) if len <= most => Ok(()),
        Err(error) if !error.to_string().contains("too small") => Err(error),
        _ => Err(io::ErrorKind::FileTooLarge.into()),
    }
}

fn snappy(packed: &[u8], most: usize, plain: &mut Vec<u8>) -> io::Result<()> {
    let mut block = |block: &[u8]| {
        let (start, len) = (plain.len(), snap::raw::decompress_len(block)?);
        if len > most - start {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        // The longest copy has 64 bytes for 3, and a false length must not cost more than a true one.
        if len > block.len().saturating_mul(22) {
            return Err(io::Error::other("a block is too short for its stated length"));
        }
        plain.resize(start + len, 0);
        snap::raw::Decoder::new().decompress(block, &mut plain[start..])?;
        Ok(())
    };
    let Some(framed) = packed.strip_prefix(XERIAL) else { return block(packed) };
    let mut input = Input(framed.get(8..).ok_or(io::ErrorKind::UnexpectedEof)?);
    while !input.0.is_empty() {
        block(input.counted().flatten().ok_or(io::ErrorKind::UnexpectedEof)?)?;
    }
    Ok(())
}
