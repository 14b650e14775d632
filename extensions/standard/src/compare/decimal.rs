//! Numbers compared by their digits, so that none is ever rounded.

use std::cmp::Ordering;

/// A number as it is written: its digits, as a fraction after `0.`, times ten to the `exponent`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Decimal<'a> {
    /// -1, 0 or 1.
    sign: i8,
    /// It stops growing far beyond [`Decimal::is_moderate`].
    exponent: i64,
    /// From the first digit that is not 0 to the last. There may be a point among them.
    digits: &'a [u8],
}

impl<'a> Decimal<'a> {
    /// Reads JSON's numbers, and also `+1`, `007`, `.5` and `5.`, with spaces around them.
    pub(super) fn parse(text: &'a [u8]) -> Option<Self> {
        let (sign, text) = signed(text.trim_ascii());
        let count = |text: &[u8]| text.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let whole = count(text);
        let len = match text.get(whole) {
            Some(b'.') => whole + 1 + count(&text[whole + 1..]),
            _ => whole,
        };
        let (digits, rest) = text.split_at(len);
        if matches!(digits, b"" | b".") {
            return None;
        }
        let power = match rest {
            [] => 0,
            [b'e' | b'E', power @ ..] => integer(power)?,
            _ => return None,
        };
        let counts = |byte: &u8| !matches!(byte, b'0' | b'.');
        let Some((first, last)) =
            digits.iter().position(counts).zip(digits.iter().rposition(counts))
        else {
            return Some(Self { sign: 0, exponent: 0, digits: &[] });
        };
        let shift = whole as i64 - first as i64 + i64::from(first > whole);
        Some(Self { sign, exponent: power.saturating_add(shift), digits: &digits[first..=last] })
    }

    /// Whether it compares exactly with every other number.
    pub(super) fn is_moderate(self) -> bool {
        self.exponent.unsigned_abs() <= 1_000_000_000
    }

    pub(super) fn compare(self, other: Self) -> Ordering {
        let digits = |number: Self| number.digits.iter().filter(|&&byte| byte != b'.');
        self.sign.cmp(&other.sign).then_with(|| {
            let size =
                self.exponent.cmp(&other.exponent).then_with(|| digits(self).cmp(digits(other)));
            if self.sign < 0 { size.reverse() } else { size }
        })
    }
}

fn signed(text: &[u8]) -> (i8, &[u8]) {
    match text {
        [b'-', rest @ ..] => (-1, rest),
        [b'+', rest @ ..] => (1, rest),
        _ => (1, text),
    }
}

fn integer(text: &[u8]) -> Option<i64> {
    let (sign, digits) = signed(text);
    let add = |sum: i64, digit: &u8| sum.saturating_mul(10).saturating_add((digit - b'0').into());
    (!digits.is_empty() && digits.iter().all(u8::is_ascii_digit))
        .then(|| i64::from(sign) * digits.iter().fold(0, add))
}
