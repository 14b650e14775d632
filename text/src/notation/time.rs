//! Points in time, in flags and in imported files. One that reads two ways is refused.

use std::str::FromStr;
use std::time::SystemTime;

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::{rfc2822, strtime, temporal};
pub use jiff::tz::TimeZone;
use jiff::tz::{AmbiguousOffset, Offset};
use strandlog_model::{Error, Result, Timestamp};

use super::spelling::{in_order, tidy};
pub use super::spelling::{is_rfc_3339, orders_of};
use super::{DateOrder, duration, scale};

const SECOND: u64 = 1_000_000_000;
const DAY: u64 = 86_400 * SECOND;
const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// Ways to write a date that leave no doubt about day and month.
const DATES: [&str; 12] = [
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%Y-%m-%d",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%d/%b/%Y",
];
const CLOCKS: [&str; 5] = [" %H:%M:%S%.f", "", " %H:%M", " %I:%M:%S %p", " %I:%M %p"];

/// Reads the argument of `--tz`.
pub fn zone(name: &str) -> Result<TimeZone> {
    let zone = match name {
        "UTC" | "utc" | "Z" => Ok(TimeZone::UTC),
        "local" => TimeZone::try_system(),
        _ if name.starts_with(['+', '-']) => temporal::DateTimeParser::new().parse_time_zone(name),
        _ => TimeZone::get(name),
    };
    zone.map_err(|_| {
        Error::bad_input(format!(
            "{name:?} is not a time zone that this machine knows; \
             write one like Europe/Berlin, +05:30, UTC or local"
        ))
    })
}

/// The present, by this machine's clock.
pub fn now() -> Timestamp {
    SystemTime::now().into()
}

/// Reads the argument of `flag`, which may also be `now` or a duration ago.
pub fn argument(flag: &str, text: &str, zone: &TimeZone) -> Result<Timestamp> {
    let text = text.trim();
    match duration::parse(text.strip_suffix("ago").unwrap_or(text)) {
        Ok(span) if text != "0" => Ok(now().before(span)),
        _ if text == "now" => Ok(now()),
        _ => TimeReader { in_file: false, ..TimeReader::new(zone.clone(), None) }
            .read(text)
            .map_err(|error| error.at(flag)),
    }
}

/// The argument of `--time-format`.
#[derive(Clone, Debug)]
pub enum TimeFormat {
    /// A count of this many nanoseconds since 1970.
    Epoch(u64),
    /// A spreadsheet's days since 1899-12-30.
    Serial,
    /// A `strptime` pattern.
    Pattern(String),
}

impl FromStr for TimeFormat {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        Ok(match text {
            "epoch-s" => Self::Epoch(SECOND),
            "epoch-ms" => Self::Epoch(1_000_000),
            "epoch-us" => Self::Epoch(1000),
            "epoch-ns" => Self::Epoch(1),
            "excel" => Self::Serial,
            _ if text.contains('%') => Self::Pattern(text.to_owned()),
            _ => {
                return Err(Error::bad_input(
                    "use a pattern like '%d/%m/%Y %H:%M', or epoch-s, epoch-ms, epoch-us, \
                     epoch-ns or excel",
                ));
            }
        })
    }
}

/// Reads the times of one column.
pub struct TimeReader {
    /// How to read a date that may put the day or the month first.
    pub order: Option<DateOrder>,
    /// Whether to pass over offsets, as a date is the same day in every zone.
    pub drops_offsets: bool,
    zone: TimeZone,
    format: Option<TimeFormat>,
    /// The pattern that fitted last, which spares the next row the search.
    recent: String,
    /// Only a file has `--time-format`, and may come from a spreadsheet.
    in_file: bool,
}

impl TimeReader {
    /// A reader that puts times without an offset in `zone`.
    pub fn new(zone: TimeZone, format: Option<TimeFormat>) -> Self {
        let recent = String::new();
        Self { order: None, drops_offsets: false, zone, format, recent, in_file: true }
    }

    /// Reads one time.
    pub fn read(&mut self, text: &str) -> Result<Timestamp> {
        let nanos = self.nanos(text.trim()).and_then(|nanos| {
            i64::try_from(nanos).map_err(|_| "is outside the years 1678 to 2261".into())
        });
        nanos.map(Timestamp).map_err(|why| refusal(text, &why))
    }

    /// Reads a time that need not fit a record's, as clocks in UTC show it.
    pub fn read_any_year(&mut self, text: &str) -> Result<DateTime> {
        let time = self.nanos(text.trim()).and_then(|nanos| {
            // A year, a count or a price would else become a moment of 1970, or of the year 5000.
            let is_bare = self.format.is_none() && signed(text.trim(), 1).is_some();
            if is_bare
                && !(100_000_000..9_000_000_000).contains(&(nanos / i128::from(SECOND)).abs())
            {
                return Err(
                    "is a number whose unit is in doubt; give --time-format, like epoch-s".into()
                );
            }
            let (seconds, rest) = (nanos / i128::from(SECOND), nanos % i128::from(SECOND));
            let span = i64::try_from(seconds).map(|it| jiff::SignedDuration::new(it, rest as i32));
            let time = span.ok().and_then(|span| EPOCH.checked_add(span).ok());
            time.ok_or_else(|| "is out of range".into())
        });
        time.map_err(|why| refusal(text, &why))
    }

    fn nanos(&mut self, text: &str) -> Result<i128, String> {
        match &self.format {
            None => self.by_shape(text),
            Some(TimeFormat::Epoch(unit)) => signed(text, *unit).ok_or("is not a number".into()),
            Some(TimeFormat::Serial) => self.serial(text),
            Some(TimeFormat::Pattern(pattern)) => self
                .by_pattern(pattern, text)
                .unwrap_or_else(|| Err(format!("does not fit --time-format {pattern:?}"))),
        }
    }

    fn by_shape(&mut self, text: &str) -> Result<i128, String> {
        let whole = text.strip_prefix('-').unwrap_or(text);
        let digits = whole.bytes().take_while(u8::is_ascii_digit).count();
        let unit = match digits {
            ..=11 => SECOND,
            12..=14 => 1_000_000,
            15..=17 => 1000,
            _ => 1,
        };
        if let Some(nanos) = signed(text, unit) {
            return match digits {
                ..=8 => self.check_small(text, nanos),
                12 | 14 => self.check_compact(text, nanos),
                _ => Ok(nanos),
            };
        }
        let ordered = in_order(text, self.order);
        let spelled = ordered.as_deref().unwrap_or(text);
        let nanos = self.by_spelling(spelled).or_else(|| self.by_spelling(&tidy(spelled)));
        nanos.unwrap_or_else(|| Err(self.explain(text)))
    }

    fn by_spelling(&mut self, text: &str) -> Option<Result<i128, String>> {
        if !self.recent.is_empty()
            && let Some(nanos) = self.by_pattern(&self.recent, text)
        {
            return Some(nanos);
        }
        if let Some(nanos) = self.iso(text) {
            return Some(nanos);
        }
        if let Ok(time) = rfc2822::DateTimeParser::new().parse_zoned_datetime(text) {
            let offset = if self.drops_offsets { Offset::UTC } else { time.offset() };
            return Some(Ok(since_epoch(time.datetime(), offset)));
        }
        for pattern in patterns(&DATES) {
            if let Some(nanos) = self.by_pattern(&pattern, text) {
                self.recent = pattern;
                return Some(nanos);
            }
        }
        None
    }

    /// Few events happened in 1970, and many files hold dates as small numbers.
    fn check_small(&self, text: &str, nanos: i128) -> Result<i128, String> {
        let seconds = nanos / i128::from(SECOND);
        if (19_000_101..22_000_000).contains(&seconds) && Date::strptime("%Y%m%d", text).is_ok() {
            let fix = self.fix("--time-format %Y%m%d or --time-format epoch-s");
            return Err(format!("may be a date or seconds since 1970; {fix}"));
        }
        if self.in_file && (20_000..80_000).contains(&seconds) {
            return Err("may be a spreadsheet's day number or seconds since 1970; \
                        give --time-format excel or --time-format epoch-s"
                .into());
        }
        Ok(nanos)
    }

    /// Only times around 1976 and 2600 can be taken for such a date.
    fn check_compact(&self, text: &str, nanos: i128) -> Result<i128, String> {
        let pattern = if text.len() == 12 { "%Y%m%d%H%M" } else { "%Y%m%d%H%M%S" };
        if DateTime::strptime(pattern, text).is_ok_and(|it| (1900..2200).contains(&it.year())) {
            let fix = self.fix(&format!("--time-format {pattern} or --time-format epoch-ms"));
            return Err(format!("may be a date or milliseconds since 1970; {fix}"));
        }
        Ok(nanos)
    }

    fn iso(&self, text: &str) -> Option<Result<i128, String>> {
        let utc = text.strip_suffix(" UTC").or_else(|| text.strip_suffix(" GMT"));
        // Go and Git put a space before the offset.
        let closed_up = text.rsplit_once(' ').filter(|(_, end)| end.starts_with(['+', '-']));
        let closed_up = closed_up.map(|(time, offset)| [time, offset].concat());
        let pieces = temporal::Pieces::parse(utc.or(closed_up.as_deref()).unwrap_or(text)).ok()?;
        let local = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
        Some(match (pieces.to_numeric_offset(), pieces.to_time_zone().ok()?) {
            _ if self.drops_offsets => place(local, &TimeZone::UTC),
            (Some(offset), _) => place(local, &TimeZone::fixed(offset)),
            (None, Some(zone)) => place(local, &zone),
            (None, None) if utc.is_some() => place(local, &TimeZone::UTC),
            (None, None) => place(local, &self.zone),
        })
    }

    fn by_pattern(&self, pattern: &str, text: &str) -> Option<Result<i128, String>> {
        let parts = strtime::parse(pattern, text).ok()?;
        if parts.offset().is_some() && !self.drops_offsets || parts.timestamp().is_some() {
            return Some(Ok(parts.to_timestamp().ok()?.as_nanosecond()));
        }
        // `%Y` also takes two digits, which would not be the year that was meant.
        let local = parts.to_datetime().ok().filter(|local| local.year() >= 1000)?;
        Some(place(local, &self.zone))
    }

    fn serial(&self, text: &str) -> Result<i128, String> {
        let nanos = signed(text, DAY).ok_or("is not a spreadsheet's day number")?;
        // Spreadsheets keep milliseconds; the digits beyond are rounding.
        let millis = (nanos - 25_569 * i128::from(DAY) + 500_000).div_euclid(1_000_000);
        let as_utc = i64::try_from(millis)
            .ok()
            .and_then(|millis| jiff::Timestamp::from_millisecond(millis).ok());
        place(TimeZone::UTC.to_datetime(as_utc.ok_or("is out of range")?), &self.zone)
    }

    fn explain(&self, text: &str) -> String {
        if self.order.is_some() && in_order(text, self.order).is_some() {
            return "is not a valid date and time in the order of --date-order, or of its column"
                .into();
        }
        let either_way = ["%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y"];
        if let Some(found) = patterns(&either_way).find(|it| self.by_pattern(it, text).is_some()) {
            let other = found.replace("%d", "%_").replace("%m", "%d").replace("%_", "%m");
            let orders = if found.contains("%Y") { "--date-order dmy or mdy, or " } else { "" };
            let fix =
                self.fix(&format!("{orders}--time-format '{found}' or --time-format '{other}'"));
            return format!("is in a form that may put the day or the month first; {fix}");
        }
        if text.contains(['e', 'E']) && text.parse::<f64>().is_ok() {
            return "has an exponent, so it may have lost digits; write all of them".into();
        }
        let more = if self.in_file { "or give --time-format" } else { "or as a duration ago" };
        format!(
            "is not a valid date and time; write it like 2026-05-02T02:36:23Z or \
             2026-05-02 02:36:23, as epoch seconds to nanoseconds, {more}"
        )
    }

    fn fix(&self, flags: &str) -> String {
        if self.in_file { format!("give {flags}") } else { "write it as YYYY-MM-DD".to_owned() }
    }
}

fn refusal(text: &str, why: &str) -> Error {
    let start: String = text.trim().chars().take(60).collect();
    Error::bad_input(format!("the time {start:?} {why}"))
}

fn patterns(dates: &[&str]) -> impl Iterator<Item = String> {
    dates.iter().flat_map(|date| CLOCKS.map(|clock| format!("{date}{clock}")))
}

fn signed(text: &str, unit: u64) -> Option<i128> {
    let (sign, number) = text.strip_prefix('-').map_or((1, text), |number| (-1, number));
    Some(sign * i128::try_from(scale(number, unit)?).ok()?)
}

/// It reaches 9999-12-31, which tables write for "no end", and which a timestamp does not.
fn since_epoch(local: DateTime, offset: Offset) -> i128 {
    (local.duration_since(EPOCH) - offset.duration_since(Offset::UTC)).as_nanos()
}

fn place(local: DateTime, zone: &TimeZone) -> Result<i128, String> {
    let name = zone.iana_name().unwrap_or("its time zone");
    match zone.to_ambiguous_timestamp(local).offset() {
        AmbiguousOffset::Unambiguous { offset } => Ok(since_epoch(local, offset)),
        AmbiguousOffset::Gap { .. } => {
            Err(format!("never happened in {name}, whose clocks skipped it; check --tz"))
        }
        AmbiguousOffset::Fold { before, after } => Err(format!(
            "happened twice in {name}; add its offset, {before} or {after}, or give one as --tz"
        )),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// 2026-05-02T02:36:23Z.
    const MOMENT: i64 = 1_777_689_383 * SECOND as i64;

    fn read(text: &str, zone_name: &str, format: Option<&str>) -> Result<Timestamp> {
        TimeReader::new(zone(zone_name)?, format.map(|it| it.parse().unwrap())).read(text)
    }

    #[test]
    fn one_moment_may_be_written_in_many_ways() {
        for text in [
            "2026-05-02T02:36:23Z",
            "2026-05-02 02:36:23",
            "2026-05-02 2:36:23",
            "2026-05-02T08:06:23+05:30",
            "2026-05-02 03:36:23 +0100",
            "2026-05-02 02:36:23.000 UTC",
            "2026/05/02 02:36:23",
            "02.05.2026 02:36:23",
            "2 May 2026 02:36:23",
            "May 2, 2026 2:36:23 AM",
            "Sat, 02 May 2026 02:36:23 GMT",
            "1777689383",
            "1777689383000",
            "1777689383000000.0",
            "1777689383000000000",
        ] {
            assert_eq!(read(text, "UTC", None), Ok(Timestamp(MOMENT)), "{text}");
        }
        assert_eq!(read("1777689383.000000001", "UTC", None), Ok(Timestamp(MOMENT + 1)));
        assert_eq!(read("2026-05-02 04:36:23", "+02:00", None), Ok(Timestamp(MOMENT)));
        assert_eq!(read("46144.108599537", "UTC", Some("excel")), Ok(Timestamp(MOMENT)));
        assert_eq!(read("5/2/2026 2:36:23", "UTC", Some("%m/%d/%Y %T")), Ok(Timestamp(MOMENT)));
    }

    #[test]
    fn a_doubtful_time_is_refused_with_the_fix() {
        for (text, cause) in [
            ("02/05/2026 02:36", "--time-format '%m/%d/%Y %H:%M'"),
            ("46144.5", "--time-format excel"),
            ("20260502", "%Y%m%d"),
            ("202605021430", "%Y%m%d%H%M"),
            ("1.77769E+12", "lost digits"),
            ("2026-02-30", "not a valid"),
            ("02.05.26", "not a valid"),
            ("99999999999", "outside the years"),
        ] {
            let error = read(text, "UTC", None).unwrap_err();
            assert!(error.message().contains(cause), "{error}");
        }
    }

    #[test]
    fn a_change_of_the_clocks_is_not_guessed_at() {
        let mut times = TimeReader::new(TimeZone::posix("EST5EDT,M3.2.0,M11.1.0").unwrap(), None);
        assert!(times.read("2026-11-01 01:30:00").unwrap_err().message().contains("twice"));
        assert!(times.read("2026-03-08 02:30:00").unwrap_err().message().contains("never"));
    }

    #[test]
    fn a_flag_may_give_a_duration_ago() {
        let hour = std::time::Duration::from_secs(3600);
        let (before, time, after) = (now(), argument("--since", "1h", &TimeZone::UTC), now());
        assert!((before..=after).contains(&time.unwrap().after(hour)));
        assert_eq!(argument("--since", "0", &TimeZone::UTC), Ok(Timestamp(0)));
    }

    proptest! {
        #[test]
        fn a_refusal_names_the_time(text in "[-0-9]{0,22}[-./: TZ+é0-9]{0,16}") {
            for format in [None, Some("excel"), Some("epoch-s"), Some("%s")] {
                if let Err(error) = read(&text, "UTC", format) {
                    prop_assert!(error.message().contains(text.trim()));
                }
            }
        }
    }
}
