//! One cell as the JSON of its field's type. What could mean two things is refused.

use std::collections::HashMap;
use std::io::Write;

use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use serde::de::IgnoredAny;
use strandlog_model::{Error, Result};
use strandlog_schema::shape::Kind;

use super::habits::Habits;
use crate::import::Args;
use crate::json::put_string;
use crate::notation::DecimalMark::{Comma, Point};
use crate::notation::number::{Number, Reading};
use crate::notation::time::{self, TimeFormat, TimeReader};
use crate::notation::{DateOrder, DecimalMark};

const TRUE: [&str; 6] = ["true", "yes", "1", "t", "y", "on"];
const FALSE: [&str; 6] = ["false", "no", "0", "f", "n", "off"];

/// Where a cell stands.
#[derive(Clone, Copy)]
pub struct Place {
    pub column: usize,
    pub line: u64,
    pub delimiter: u8,
}

/// Reads cells by the flags, and by what their table shows.
#[derive(Default)]
pub struct CellReader {
    pub habits: Habits,
    decimal: Option<DecimalMark>,
    order: Option<DateOrder>,
    format: Option<TimeFormat>,
    zone: Option<TimeZone>,
    /// By column and by whether it holds dates, since each remembers the pattern that fitted last.
    times: HashMap<(usize, bool), TimeReader>,
}

impl CellReader {
    pub fn new(args: &Args, zone: &TimeZone) -> Self {
        let (decimal, order, format) = (args.decimal, args.date_order, args.time_format.clone());
        Self { decimal, order, format, zone: Some(zone.clone()), ..Self::default() }
    }

    /// Appends the JSON of `text`, which has no spaces around it.
    pub fn put(
        &mut self,
        out: &mut Vec<u8>,
        text: &str,
        kind: &Kind,
        is_binary: bool,
        place: Place,
    ) -> Result<()> {
        if self.is_json_already(text, kind, place) {
            out.extend_from_slice(text.as_bytes());
            return Ok(());
        }
        let narrowed = (!text.is_ascii() && !is_json(kind))
            .then(|| text.chars().map(narrow).collect::<String>());
        let text = narrowed.as_deref().unwrap_or(text);
        let is_one_of = |words: &[&str]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
        match kind {
            Kind::Boolean if is_one_of(&TRUE) => out.extend_from_slice(b"true"),
            Kind::Boolean if is_one_of(&FALSE) => out.extend_from_slice(b"false"),
            Kind::Boolean => return Err(refuse(text, "is not true or false, yes or no, 1 or 0")),
            Kind::Float | Kind::Double
                if is_binary && is_one_of(&["nan", "inf", "-inf", "infinity", "-infinity"]) =>
            {
                let sign = if text.starts_with('-') { "-" } else { "" };
                put_string(
                    out,
                    &if is_one_of(&["nan"]) { "NaN".into() } else { format!("{sign}Infinity") },
                );
            }
            Kind::Int | Kind::Long | Kind::Decimal { scale: 0, .. } => {
                self.number(text, kind, place)?.put_whole(out)
            }
            Kind::Float | Kind::Double | Kind::Decimal { .. } => {
                self.number(text, kind, place)?.put(out)
            }
            // As it stands, a time keeps its offset, and digits below a nanosecond are not dropped.
            Kind::Timestamp if time::is_rfc_3339(text) => put_string(out, text),
            Kind::Timestamp => _ = write!(out, "\"{}Z\"", self.time(text, false, place)?),
            Kind::Date => {
                let local = self.time(text, true, place)?;
                if local.time() != Time::midnight() {
                    return Err(refuse(
                        text,
                        "has a time of day, but the schema has only a date for it",
                    ));
                }
                _ = write!(out, "\"{}\"", local.date());
            }
            _ if serde_json::from_str::<IgnoredAny>(text).is_ok() => {
                out.extend_from_slice(text.as_bytes())
            }
            Kind::Json => put_string(out, text),
            _ => return Err(refuse(text, "is not JSON, which a list or an object is written in")),
        }
        Ok(())
    }

    /// Most numbers are plain digits, or have a point in a column that is known for points.
    fn is_json_already(&self, text: &str, kind: &Kind, place: Place) -> bool {
        let has_points = || self.decimal.or_else(|| self.habits.marks.known(place)) == Some(Point);
        let bytes = text.as_bytes();
        let digits = bytes.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(bytes.len());
        match (kind, bytes.split_at(digits)) {
            (_, ([] | [b'0', _, ..], _)) => false,
            (Kind::Int | Kind::Long | Kind::Decimal { scale: 0, .. }, (_, rest)) => rest.is_empty(),
            (Kind::Float | Kind::Double | Kind::Decimal { .. }, (_, rest)) => match rest {
                [b'.', fraction @ ..] if !fraction.is_empty() => {
                    fraction.iter().all(u8::is_ascii_digit) && has_points()
                }
                _ => rest.is_empty(),
            },
            _ => false,
        }
    }

    fn number<'a>(&mut self, text: &'a str, kind: &Kind, place: Place) -> Result<Reading<'a>> {
        let no_number = || match text.ends_with('%') {
            true => refuse(text, "may mean that number or a hundredth of it; write it without %"),
            false => refuse(text, "is not a number"),
        };
        let number = Number::parse(text).ok_or_else(no_number)?;
        if let Some(Err(line)) = number.currency.map(|it| self.habits.currencies.see(place, it)) {
            return Err(refuse(text, &format!("is in another currency than line {line}")));
        }
        let reading = match (self.decimal, number.under(Point), number.under(Comma)) {
            (_, None, None) => return Err(no_number()),
            (_, Some(reading), _) if number.has_no_mark() => reading,
            (Some(mark), ..) => {
                number.under(mark).ok_or_else(|| refuse(text, "does not fit --decimal"))?
            }
            (None, Some(point), Some(comma)) => {
                let is_whole =
                    matches!(kind, Kind::Int | Kind::Long | Kind::Decimal { scale: 0, .. });
                // Those who write decimal commas put something else between cells.
                let is_usual = place.delimiter == b',' && is_whole != text.contains('.');
                match self.habits.marks.choose(place, is_usual.then_some(Point)) {
                    Some(Point) => point,
                    Some(Comma) => comma,
                    None => {
                        let why = "may have decimals or thousands; give --decimal point or --decimal comma";
                        return Err(refuse(text, why));
                    }
                }
            }
            (None, Some(reading), None) => self.shows(Point, text, place).map(|()| reading)?,
            (None, None, Some(reading)) => self.shows(Comma, text, place).map(|()| reading)?,
        };
        if reading.may_have_lost_digits() && !matches!(kind, Kind::Float | Kind::Double) {
            let why = "has an exponent in place of its last digits, which a spreadsheet may have \
                       dropped; write all of them";
            return Err(refuse(text, why));
        }
        Ok(reading)
    }

    fn shows(&mut self, mark: DecimalMark, text: &str, place: Place) -> Result<()> {
        self.habits.marks.see(place, mark).map_err(|line| {
            let (this, other) = if mark == Point { ("point", "comma") } else { ("comma", "point") };
            let why = format!(
                "needs a decimal {this}, but line {line} was read with a {other}; \
                 write the column in one way, or give --decimal"
            );
            refuse(text, &why)
        })
    }

    fn time(&mut self, text: &str, is_date: bool, place: Place) -> Result<DateTime> {
        let zone = self.zone.clone().filter(|_| !is_date).unwrap_or(TimeZone::UTC);
        if let Some(format) = &self.format {
            // It may be meant for another column. But no date is to be read against its order.
            let mut reader = TimeReader::new(zone.clone(), Some(format.clone()));
            reader.drops_offsets = is_date;
            match reader.read_any_year(text) {
                Err(_) if self.order.is_some() || time::orders_of(text).is_empty() => {}
                read => return read,
            }
        }
        let order = match (self.order, time::orders_of(text)) {
            (Some(order), _) => Some(order),
            (None, &[only]) => {
                self.habits.orders.see(place, only).map_err(|line| {
                    refuse(text, &format!("has day and month in another order than line {line}"))
                })?;
                Some(only)
            }
            (None, []) => None,
            (None, _) => self.habits.orders.choose(place, None),
        };
        let reader = self
            .times
            .entry((place.column, is_date))
            .or_insert_with(|| TimeReader::new(zone, None));
        (reader.order, reader.drops_offsets) = (order, is_date);
        match text.len() == 8 && is_date && text.bytes().all(|byte| byte.is_ascii_digit()) {
            true => reader.read_any_year(&format!("{}-{}-{}", &text[..4], &text[4..6], &text[6..])),
            false => reader.read_any_year(text),
        }
    }
}

fn is_json(kind: &Kind) -> bool {
    matches!(kind, Kind::Json | Kind::List(_) | Kind::Map(_) | Kind::Struct(_))
}

/// East Asian keyboards type wide forms of digits and signs.
fn narrow(letter: char) -> char {
    match u32::from(letter) {
        wide @ 0xff01..=0xff5e => char::from((wide - 0xfee0) as u8),
        _ => letter,
    }
}

fn refuse(text: &str, why: &str) -> Error {
    Error::bad_input(format!("{:?} {why}", text.chars().take(60).collect::<String>()))
}
