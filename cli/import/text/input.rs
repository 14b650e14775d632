//! A window on a stream, which holds the current row whole.
//!
//! Positions count from the row's start, so they stay good when more is read,
//! and a scan never starts over.

use std::io::{self, Read};

use strandlog_model::{Error, Result};

use crate::import::rows::fault_on;

/// Enough for the largest record, with every byte of its value escaped.
const ROW_BYTES: usize = 64 << 20;
const READ_BYTES: usize = 256 << 10;

/// The first line end in `bytes`: LF, CR, or the CR of CRLF.
#[inline]
pub fn line_end(bytes: &[u8]) -> Option<usize> {
    memchr::memchr2(b'\n', b'\r', bytes)
}

/// A stream of text, and the line that it has come to.
pub struct Input<'a> {
    source: Box<dyn Read + 'a>,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    ended: bool,
    live: bool,
    line: u64,
    /// The last byte passed was a CR, so an LF next ends no further line.
    after_cr: bool,
}

impl<'a> Input<'a> {
    /// Starts on line 1 of `source`.
    pub fn new(source: Box<dyn Read + 'a>, live: bool) -> Self {
        let buffer = vec![0; READ_BYTES];
        Self { source, buffer, start: 0, end: 0, ended: false, live, line: 1, after_cr: false }
    }

    /// The line of the first byte not passed.
    pub fn line(&self) -> u64 {
        self.line
    }

    /// Whether asking for more may mean a long wait.
    pub fn is_live(&self) -> bool {
        self.live && !self.ended
    }

    /// Whether the stream has nothing beyond [`Input::rest`].
    pub fn has_ended(&self) -> bool {
        self.ended
    }

    /// What has been read and not passed.
    #[inline]
    pub fn rest(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Reads more. Returns false at the end of the stream.
    pub fn fill(&mut self) -> Result<bool> {
        if self.ended {
            return Ok(false);
        }
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if self.end >= ROW_BYTES {
            let fault = "the row is longer than the limit of 64 MiB; check the file's format";
            return Err(fault_on(self.line, fault));
        }
        if self.end == self.buffer.len() {
            self.buffer.resize(2 * self.end, 0);
        }
        let len = read_some(&mut self.source, &mut self.buffer[self.end..])?;
        self.end += len;
        self.ended = len == 0;
        Ok(len > 0)
    }

    /// The byte at `at`, unless the stream ends before it.
    #[inline]
    pub fn peek(&mut self, at: usize) -> Result<Option<u8>> {
        while self.rest().len() <= at && self.fill()? {}
        Ok(self.rest().get(at).copied())
    }

    /// The first place at or after `from` that `search` finds, or else the stream's end.
    #[inline]
    pub fn find(&mut self, from: usize, search: impl Fn(&[u8]) -> Option<usize>) -> Result<usize> {
        self.find_before(from, usize::MAX, search)
    }

    /// Like [`Input::find`], but it reads no more once it has searched up to `limit`.
    #[inline]
    pub fn find_before(
        &mut self,
        mut from: usize,
        limit: usize,
        search: impl Fn(&[u8]) -> Option<usize>,
    ) -> Result<usize> {
        loop {
            if let Some(at) = self.rest().get(from..).and_then(&search) {
                return Ok(from + at);
            }
            from = from.max(self.rest().len());
            if from >= limit || !self.fill()? {
                return Ok(self.rest().len());
            }
        }
    }

    /// Moves to the start of the next line's text. Returns false at the end of the stream.
    #[inline]
    pub fn begin_line(&mut self) -> Result<bool> {
        if std::mem::take(&mut self.after_cr) && self.peek(0)? == Some(b'\n') {
            self.start += 1;
        }
        Ok(self.peek(0)?.is_some())
    }

    /// Passes `len` bytes without a line end, and the line end after them.
    #[inline]
    pub fn pass_line(&mut self, len: usize) {
        self.after_cr = self.rest().get(len) == Some(&b'\r');
        self.start = self.end.min(self.start + len + 1);
        self.line += 1;
    }

    /// Passes `len` bytes of any kind.
    pub fn pass(&mut self, len: usize) {
        for &byte in &self.buffer[self.start..self.start + len] {
            self.line += u64::from(byte == b'\r' || (byte == b'\n' && !self.after_cr));
            self.after_cr = byte == b'\r';
        }
        self.start += len;
    }
}

/// One read. A reader further down may fail with an [`Error`] of its own wording.
pub fn read_some(source: &mut impl Read, out: &mut [u8]) -> Result<usize> {
    loop {
        match source.read(out) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            read => {
                return read.map_err(|error| {
                    error.downcast::<Error>().unwrap_or_else(|error| Error::io("read it", &error))
                });
            }
        }
    }
}
