//! Writes a binary value as JSON while it is decoded. To only check one, it writes nothing.

use std::io::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::SignedDuration;
use jiff::civil::{DateTime, datetime};

use crate::limits;
use crate::misfit::{Fit, Misfit, misfit};

pub const EPOCH: DateTime = datetime(1970, 1, 1, 0, 0, 0, 0);
pub const SECOND: i128 = 1_000_000_000;

/// Also bounds the depth and the steps of the decoding.
pub struct Printer<'a> {
    out: Option<&'a mut Vec<u8>>,
    depth: usize,
    steps: usize,
}

impl<'a> Printer<'a> {
    /// For a value of `len` bytes. `out` must be empty.
    pub fn new(out: Option<&'a mut Vec<u8>>, len: usize) -> Self {
        Self { out, depth: 0, steps: limits::steps(len) }
    }

    pub fn is_printing(&self) -> bool {
        self.out.is_some()
    }

    #[inline]
    fn put(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        if let Some(out) = &mut self.out {
            if !matches!(out.last(), None | Some(b'{' | b'[' | b':')) {
                out.push(b',');
            }
            write(out);
        }
    }

    /// Counts one part, which may take no bytes of the value.
    #[inline]
    pub fn step(&mut self) -> Fit {
        self.steps = self.steps.checked_sub(1).ok_or_else(Misfit::too_costly)?;
        self.check_size()
    }

    #[inline]
    pub fn check_size(&self) -> Fit {
        if self.out.as_ref().is_some_and(|out| out.len() > limits::JSON_BYTES) {
            return misfit(format_args!("takes more than {} bytes as JSON", limits::JSON_BYTES));
        }
        Ok(())
    }

    #[inline]
    pub fn open(&mut self, bracket: u8) -> Fit {
        self.check_size()?;
        self.depth += 1;
        self.put(|out| out.push(bracket));
        if self.depth > limits::DEPTH { Err(Misfit::too_deep()) } else { Ok(()) }
    }

    #[inline]
    pub fn close(&mut self, bracket: u8) {
        self.depth -= 1;
        self.out.iter_mut().for_each(|out| out.push(bracket));
    }

    #[inline]
    pub fn name(&mut self, name: &str) {
        self.text(name);
        self.out.iter_mut().for_each(|out| out.push(b':'));
    }

    #[inline]
    pub fn word(&mut self, word: &str) {
        self.put(|out| out.extend_from_slice(word.as_bytes()));
    }

    #[inline]
    pub fn text(&mut self, text: &str) {
        self.put(|out| _ = serde_json::to_writer(out, text));
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.put(|out| _ = write!(out, "\"{}\"", BASE64_STANDARD.encode(bytes)));
    }

    #[inline]
    pub fn whole(&mut self, number: impl itoa::Integer) {
        self.put(|out| out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()));
    }

    pub fn float(&mut self, number: f32) {
        match number.is_finite() {
            true => self.put(|out| _ = serde_json::to_writer(out, &number)),
            false => self.double(number.into()),
        }
    }

    pub fn double(&mut self, number: f64) {
        match number {
            f64::INFINITY => self.text("Infinity"),
            f64::NEG_INFINITY => self.text("-Infinity"),
            _ if number.is_nan() => self.text("NaN"),
            _ => self.put(|out| _ = serde_json::to_writer(out, &number)),
        }
    }

    pub fn decimal(&mut self, digits: i128, scale: u8) {
        self.put(|out| {
            let (sign, scale) = (if digits < 0 { "-" } else { "" }, usize::from(scale));
            _ = write!(out, "{sign}{:01$}", digits.unsigned_abs(), scale + 1);
            if scale > 0 {
                out.insert(out.len() - scale, b'.');
            }
        });
    }

    /// A date, or the bare number if no year of four digits has it.
    pub fn date(&mut self, days: i32) {
        self.put(|out| match civil(i128::from(days) * 86_400 * SECOND) {
            Some(time) => _ = write!(out, "\"{}\"", time.date()),
            None => _ = write!(out, "{days}"),
        });
    }

    /// The time after `count` of `unit` nanoseconds, or else the bare count.
    pub fn instant(&mut self, count: i128, unit: i128) {
        self.put(|out| match civil(count * unit) {
            Some(time) => _ = write!(out, "\"{time}Z\""),
            None => _ = write!(out, "{count}"),
        });
    }
}

/// The time in UTC, within the years 0 to 9999.
pub fn civil(nanos: i128) -> Option<DateTime> {
    // Some 12,000 years, which keeps the arithmetic far from its own limits.
    let seconds =
        i64::try_from(nanos / SECOND).ok().filter(|it| it.unsigned_abs() < 400_000_000_000)?;
    let since = SignedDuration::new(seconds, (nanos % SECOND) as i32);
    EPOCH.checked_add(since).ok().filter(|time| time.year() >= 0)
}
