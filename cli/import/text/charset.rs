//! Tells UTF-8 from Windows-1252, row by row.
//!
//! The two agree on ASCII, so a stream is not committed to either before its
//! first other byte, which may be gigabytes in.

use encoding_rs::{Encoding, WINDOWS_1252};
use strandlog_model::{Error, Result};

/// What is known of a stream's encoding so far.
pub struct Charset {
    state: State,
    decoded: String,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Only ASCII so far.
    Open,
    /// A mark or the user named it, and the stream was made UTF-8.
    Named(&'static Encoding),
    Utf8,
    Windows1252,
}

impl Charset {
    /// For a stream that was in `encoding`, if that is known.
    pub fn new(encoding: Option<&'static Encoding>) -> Self {
        Self { state: encoding.map_or(State::Open, State::Named), decoded: String::new() }
    }

    /// Whether Windows-1252 was guessed.
    pub fn fell_back(&self) -> bool {
        self.state == State::Windows1252
    }

    /// The text of `row`. If it is longer than `row`, each byte became one character.
    #[inline]
    pub fn decode<'a>(&'a mut self, row: &'a [u8]) -> Result<&'a str> {
        match (self.state, str::from_utf8(row)) {
            (State::Named(_) | State::Utf8, Ok(text)) => Ok(text),
            (State::Open | State::Windows1252, Ok(text)) if text.is_ascii() => Ok(text),
            (State::Open, Ok(text)) => {
                self.state = State::Utf8;
                Ok(text)
            }
            (State::Named(encoding), Err(_)) => {
                Err(Error::bad_input(format!("the text is not valid {}", encoding.name())))
            }
            (State::Utf8, Err(_)) | (State::Windows1252, Ok(_)) => Err(Error::bad_input(
                "the file mixes UTF-8 with another encoding; save it as UTF-8, \
                 or name its one encoding with --encoding",
            )),
            (State::Open | State::Windows1252, Err(_)) => self.fall_back(row),
        }
    }

    fn fall_back(&mut self, row: &[u8]) -> Result<&str> {
        // Western words have an accent here and there; other scripts have runs of high bytes.
        let foreign = row.split(u8::is_ascii).any(|run| run.len() >= 4)
            || row.iter().any(|byte| matches!(byte, 0x81 | 0x8d | 0x8f | 0x90 | 0x9d));
        if foreign {
            return Err(Error::bad_input(
                "the text is not UTF-8, and does not look like Windows-1252; save it as UTF-8, or \
                 name its encoding, like --encoding windows-1251 or --encoding shift_jis",
            ));
        }
        self.state = State::Windows1252;
        self.decoded.clear();
        self.decoded.reserve(3 * row.len() + 4);
        let mut decoder = WINDOWS_1252.new_decoder_without_bom_handling();
        _ = decoder.decode_to_string(row, &mut self.decoded, true);
        Ok(&self.decoded)
    }
}
