//! Cuts a body into numbered lines as it arrives, where `import` would cut a file.

use axum::http::StatusCode;
use memchr::memchr2;
use strandlog_model::Error;

use super::intake::{FREE_BYTES, Intake};
use super::room::BODY_BYTES;
use crate::call::Call;
use crate::problem::Problem;

/// It leaves room for the largest value with each of its bytes escaped.
const LINE_BYTES: usize = 64 << 20;
/// Room is taken in two steps: this, which the largest value fits, and then all that a token may.
const STEP_BYTES: usize = 24 << 20;

pub(super) struct Lines {
    intake: Intake,
    buffer: Vec<u8>,
    /// Where the next line starts, and how far it is known not to end.
    start: usize,
    searched: usize,
    /// The number of the last line that was given.
    number: u64,
    /// That line ended in a carriage return, to which a line feed would belong.
    is_after_return: bool,
    has_ended: bool,
}

impl Lines {
    /// Takes the body of a `call` that has its client.
    pub fn new(call: &Call) -> Result<Self, Problem> {
        let intake = Intake::new(call)?.sniffing();
        let (buffer, start, searched, number, is_after_return, has_ended) = Default::default();
        Ok(Self { intake, buffer, start, searched, number, is_after_return, has_ended })
    }

    /// The length of the body as it is sent, if the request says that.
    pub fn declared(&self) -> Option<usize> {
        self.intake.declared
    }

    /// The next line that has come whole, with its number.
    #[inline]
    pub fn next(&mut self) -> Option<(u64, &[u8])> {
        if self.start < self.buffer.len()
            && std::mem::take(&mut self.is_after_return)
            && self.buffer[self.start] == b'\n'
        {
            self.start += 1;
        }
        let (start, from, len) = (self.start, self.searched.max(self.start), self.buffer.len());
        self.searched = memchr2(b'\n', b'\r', &self.buffer[from..]).map_or(len, |at| from + at);
        let end = self.searched;
        if end == len && !(self.has_ended && start < len) {
            return None;
        }
        self.is_after_return = self.buffer.get(end) == Some(&b'\r');
        (self.start, self.number) = (len.min(end + 1), self.number + 1);
        Some((self.number, &self.buffer[start..end]))
    }

    /// Waits for more, once every whole line has been taken, and gives `false` if there is none.
    ///
    /// `kept` is the bytes that the caller keeps of earlier lines. It is cancel-safe.
    pub async fn fill(&mut self, kept: usize) -> Result<bool, Problem> {
        if self.has_ended {
            return Ok(false);
        }
        self.buffer.drain(..self.start);
        (self.searched, self.start) = (self.searched.saturating_sub(self.start), 0);
        if self.buffer.len() > LINE_BYTES {
            let line = self.number + 1;
            let cause = format!("line {line}: it is over the limit of {LINE_BYTES} bytes");
            return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, cause).with("line", line));
        }
        self.make_room(kept).await?;
        // A stream that holds no room may rest, as `tail -f` does.
        let may_pause = self.declared().is_none() && self.intake.room.amount() == 0;
        match self.intake.next(may_pause).await? {
            Some(chunk) => self.buffer.extend_from_slice(&chunk),
            None => self.has_ended = true,
        }
        if self.number == 0 && matches!(self.buffer[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
            return Err(Problem::bad_input("the body is UTF-16; send it as UTF-8"));
        }
        Ok(true)
    }

    async fn make_room(&mut self, kept: usize) -> Result<(), Problem> {
        // A line is there twice while it is decoded.
        let need = 2 * self.buffer.len() + kept;
        let step = self.intake.length().map_or(usize::MAX, |len| len.saturating_mul(4));
        let room = &mut self.intake.room;
        if need <= FREE_BYTES {
            self.buffer.shrink_to(FREE_BYTES);
            room.set(0).await?;
        } else if need > room.amount() {
            let step = step.min(STEP_BYTES);
            room.set(if need <= step { step } else { BODY_BYTES / 2 }).await?;
        }
        Ok(())
    }
}

/// Names the usual causes of a row that is not one object.
#[cold]
pub(super) fn advise(error: Error, row: &[u8]) -> Error {
    let advice = match row.trim_ascii() {
        [b'[', ..] | b"{" => "put each object on one line, as jq -c does",
        _ if error.message().contains("trailing characters") => {
            "put each object on its own line, and give curl --data-binary, since -d joins lines"
        }
        _ => return error,
    };
    let message = format!("{error}; {advice}");
    error.with_message(message)
}
