//! Memory for answers that grow with what is stored, and not with their request.

use strandlog_model::{Error, ErrorKind, Result};

use crate::call::Call;

/// What an answer may take unasked, and how much more it asks for at a time.
const STEP: usize = 256 << 10;
const MOST: usize = 64 << 20;
/// What an entry costs beside its text.
pub const ENTRY_BYTES: usize = 256;

/// What one answer has taken.
pub struct Budget<'a> {
    call: &'a Call,
    spent: usize,
    reserved: usize,
}

impl<'a> Budget<'a> {
    pub fn new(call: &'a Call) -> Self {
        Self { call, spent: 0, reserved: STEP }
    }

    /// Counts an entry with so many bytes of `text`.
    pub fn spend(&mut self, text: usize) -> Result<()> {
        self.spent += ENTRY_BYTES + text;
        if self.spent > MOST {
            let message = format!("an answer about groups would take over {MOST} bytes");
            return Err(Error::new(ErrorKind::Limit, message));
        }
        if self.spent > self.reserved {
            let more = STEP.max(self.spent - self.reserved);
            if !self.call.try_reserve(more) {
                return Err(Error::unavailable("there is no memory for a large answer now"));
            }
            self.reserved += more;
        }
        Ok(())
    }
}
