//! Takes typed values out of JSON, as [`Printer`](crate::printer::Printer) writes them.
//! Nothing is rounded.

use std::any::type_name;
use std::fmt::LowerExp;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::civil::{Date, Time};
use jiff::fmt::temporal::Pieces;

use super::{Node, Sort};
use crate::misfit::{Fit, misfit};
use crate::number::{Exact, fraction};
use crate::printer::EPOCH;

impl<'a> Node<'a> {
    fn or_not<T>(self, found: Option<T>, wanted: impl std::fmt::Display) -> Fit<T> {
        found.map_or_else(|| self.is_not(wanted), Ok)
    }

    /// Programs whose numbers are doubles put long ones in strings.
    fn literal(self) -> &'a str {
        self.string().unwrap_or(self.raw())
    }

    pub fn to_boolean(self) -> Fit<bool> {
        Ok(self.must_be(Sort::Boolean, "true or false")?.raw() == "true")
    }

    pub fn to_text(self) -> Fit<&'a str> {
        self.or_not(self.string(), "a string")
    }

    pub fn to_bytes(self) -> Fit<Vec<u8>> {
        self.or_not(self.string().and_then(|it| BASE64_STANDARD.decode(it).ok()), "bytes in base64")
    }

    pub fn to_whole<T: TryFrom<i128>>(self) -> Fit<T> {
        let sign = if type_name::<T>().starts_with('u') { " and no sign" } else { "" };
        let whole = Exact::parse(self.literal()).and_then(|it| it.whole());
        self.or_not(whole, format_args!("a whole number with {} bits{sign}", 8 * size_of::<T>()))
    }

    pub fn to_fraction<T: FromStr + LowerExp>(self) -> Fit<T> {
        let text = self.literal();
        if matches!(text, "NaN" | "Infinity" | "-Infinity") || Exact::parse(text).is_none() {
            let special = text.parse().ok().filter(|_| text.ends_with(['N', 'y']));
            return self.or_not(special, "a number");
        }
        let Some(fraction) = fraction(text) else {
            let (shown, bits) = (self.shown(), 8 * size_of::<T>());
            return misfit(format_args!("is {shown}, which a float of {bits} bits would round"));
        };
        Ok(fraction)
    }

    pub fn to_decimal(self, precision: u8, scale: u8) -> Fit<i128> {
        let (number, whole) = (Exact::parse(self.literal()), precision - scale);
        self.or_not(
            number.and_then(|it| it.decimal(precision, scale)),
            format_args!("a number with at most {whole} digits before the point and {scale} after"),
        )
    }

    /// Days since 1970.
    pub fn to_date(self) -> Fit<i32> {
        let date = self.string().filter(|it| it.len() == 10).and_then(|it| it.parse::<Date>().ok());
        let days = date.map(|date| (date.duration_since(EPOCH.date()).as_hours() / 24) as i32);
        self.or_not(days, "a date like \"2026-05-02\"")
    }

    /// Nanoseconds since 1970.
    pub fn to_instant(self) -> Fit<i128> {
        let nanos = self.string().and_then(|text| {
            let pieces = Pieces::parse(text).ok()?;
            let local = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
            let offset = pieces.to_numeric_offset()?.duration_since(jiff::tz::Offset::UTC);
            Some((local.duration_since(EPOCH) - offset).as_nanos())
        });
        self.or_not(nanos, "a time like \"2026-05-02T02:36:23Z\"")
    }
}
