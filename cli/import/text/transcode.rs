//! A stream in a known encoding, as UTF-8.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding};

const BUFFER_BYTES: usize = 64 << 10;

/// Malformed input comes out as a byte that UTF-8 never has. So it makes a bad
/// row with a line number, where a replacement character would pass unseen.
pub struct Transcoder<R> {
    source: BufReader<R>,
    decoder: Decoder,
    decoded: Vec<u8>,
    unread: std::ops::Range<usize>,
    ended: bool,
}

impl<R: Read> Transcoder<R> {
    /// Decodes `source`, which has no byte-order mark.
    pub fn new(source: R, encoding: &'static Encoding) -> Self {
        Self {
            source: BufReader::with_capacity(BUFFER_BYTES, source),
            decoder: encoding.new_decoder_without_bom_handling(),
            decoded: vec![0; BUFFER_BYTES + 1],
            unread: 0..0,
            ended: false,
        }
    }
}

impl<R: Read> Read for Transcoder<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() && !self.ended {
            let bytes = self.source.fill_buf()?;
            self.ended = bytes.is_empty();
            let room = &mut self.decoded[..BUFFER_BYTES];
            let (result, taken, made) =
                self.decoder.decode_to_utf8_without_replacement(bytes, room, self.ended);
            self.source.consume(taken);
            self.decoded[made] = 0xff;
            self.unread = 0..made + usize::from(matches!(result, DecoderResult::Malformed(..)));
        }
        let len = (&self.decoded[self.unread.clone()]).read(out)?;
        self.unread.start += len;
        Ok(len)
    }
}
