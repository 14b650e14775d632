//! From the bytes of a file to its text: compression, encodings and line ends.

mod binary;
mod charset;
mod input;
mod transcode;

use std::io::{self, Cursor, Read};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use flate2::read::MultiGzDecoder;
use strandlog_model::{Error, Result};

pub use self::charset::Charset;
pub use self::input::{Input, line_end};
use self::transcode::Transcoder;
use super::args::Shape;

/// How much of a stream's start tells what it is.
const HEAD_BYTES: usize = 4096;

/// Unpacks `bytes` to a text in which delimiters and line ends are ASCII.
pub fn open<'a>(
    mut bytes: Box<dyn Read + 'a>,
    live: bool,
    shape: &Shape,
) -> Result<(Input<'a>, Charset)> {
    let mut head = read_head(&mut bytes, live)?;
    if head.starts_with(b"\x1f\x8b") {
        bytes = Box::new(Gunzip(MultiGzDecoder::new(Cursor::new(head).chain(bytes))));
        head = read_head(&mut bytes, live)?;
    }
    binary::refuse_known(&head)?;
    let (encoding, mark_bytes) = match Encoding::for_bom(&head) {
        Some((encoding, len)) => (Some(encoding), len),
        None => (shape.encoding.or_else(|| unmarked_utf16(&head)), 0),
    };
    if encoding.is_none() && shape.format.is_none() && shape.delimiter.is_none() {
        binary::refuse_unknown(&head)?;
    }
    head.drain(..mark_bytes);
    bytes = Box::new(Cursor::new(head).chain(bytes));
    if let Some(encoding) = encoding.filter(|&encoding| encoding != UTF_8) {
        bytes = Box::new(Transcoder::new(bytes, encoding));
    }
    Ok((Input::new(bytes, live), Charset::new(encoding)))
}

fn read_head(bytes: &mut impl Read, live: bool) -> Result<Vec<u8>> {
    let (mut head, mut len) = (vec![0; HEAD_BYTES], 0);
    while len < HEAD_BYTES && !(live && (len >= 16 || line_end(&head[..len]).is_some())) {
        match input::read_some(bytes, &mut head[len..])? {
            0 => break,
            more => len += more,
        }
    }
    head.truncate(len);
    Ok(head)
}

/// In UTF-16, every delimiter, digit and line end has a zero byte, always on the same side.
pub fn unmarked_utf16(head: &[u8]) -> Option<&'static Encoding> {
    let zeros = |side| head.iter().skip(side).step_by(2).filter(|&&byte| byte == 0).count();
    let common = |side: usize| zeros(side) > (head.len() / 20).max(1).max(4 * zeros(1 - side));
    [(1, UTF_16LE), (0, UTF_16BE)].into_iter().find(|&(side, _)| common(side)).map(|it| it.1)
}

/// Tells a damaged archive, which is bad input, from a failing disk.
struct Gunzip<R>(MultiGzDecoder<R>);

impl<R: Read> Read for Gunzip<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
        self.0.read(out).map_err(|error| match error.kind() {
            InvalidData | InvalidInput | UnexpectedEof => {
                io::Error::other(Error::bad_input(format!(
                    "its gzip data is damaged or cut short ({error}); copy or compress it again"
                )))
            }
            _ => error,
        })
    }
}
