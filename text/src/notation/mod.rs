//! How people write durations, sizes, numbers and times.

pub mod duration;
pub mod limit;
pub mod number;
pub mod size;
mod spelling;
pub mod time;

/// What stands before the fraction of a number.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
pub enum DecimalMark {
    /// As in 1.5
    #[cfg_attr(feature = "clap", value(alias = ".", alias = "dot"))]
    Point,
    /// As in 1,5
    #[cfg_attr(feature = "clap", value(alias = ","))]
    Comma,
}

/// Whether the day or the month comes first in a date like 02/05/2026.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
pub enum DateOrder {
    /// The day
    Dmy,
    /// The month
    Mdy,
}

/// `number` times `unit`, where `number` is digits with an optional fraction.
///
/// It is exact, as floating point would not be for nanoseconds since 1970.
fn scale(number: &str, unit: u64) -> Option<u128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    if whole.len() + fraction.len() == 0 || !digits(whole) || !digits(fraction) {
        return None;
    }
    let value = |text: &str| if text.is_empty() { Some(0) } else { text.parse::<u64>().ok() };
    let fraction = &fraction[..fraction.len().min(18)];
    let mut total = u128::from(value(whole)?) * u128::from(unit);
    if !fraction.is_empty() {
        total +=
            u128::from(value(fraction)?) * u128::from(unit) / 10u128.pow(fraction.len() as u32);
    }
    Some(total)
}

/// Splits `text` after its leading number.
fn split_number(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()))
}
