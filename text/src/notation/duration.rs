//! Durations such as `500ms`, `1h30m` and `7d`.

use std::time::Duration;

use strandlog_model::{Error, Result, limits};

use super::{scale, split_number};

const SECOND: u64 = 1_000_000_000;
const UNITS: [(&str, u64); 7] = [
    ("d", 86_400 * SECOND),
    ("h", 3600 * SECOND),
    ("m", 60 * SECOND),
    ("s", SECOND),
    ("ms", 1_000_000),
    ("us", 1000),
    ("ns", 1),
];

/// Reads a duration of up to a hundred years, which is safe to add to any clock.
pub fn parse(text: &str) -> Result<Duration> {
    let nanos = nanos(text.trim()).ok_or_else(|| {
        Error::bad_input(format!(
            "{text:?} is not a duration; write a number and a unit, like 500ms, 30s, 1h30m or 7d"
        ))
    })?;
    u64::try_from(nanos)
        .map(Duration::from_nanos)
        .ok()
        .filter(|&span| span <= limits::DURATION)
        .ok_or_else(|| Error::bad_input(format!("{text:?} is longer than 100 years")))
}

fn nanos(mut text: &str) -> Option<u128> {
    if text == "0" {
        return Some(0);
    }
    let mut total = 0u128;
    loop {
        let (number, rest) = split_number(text);
        let rest = rest.trim_start();
        let (name, rest) =
            rest.split_at(rest.find(|c: char| !c.is_alphabetic()).unwrap_or(rest.len()));
        total = total.checked_add(scale(number, unit(name)?)?)?;
        text = rest.trim_start();
        if text.is_empty() {
            return Some(total);
        }
    }
}

fn unit(name: &str) -> Option<u64> {
    let short = match name {
        "w" | "week" | "weeks" => return Some(7 * 86_400 * SECOND),
        "day" | "days" => "d",
        "hr" | "hour" | "hours" => "h",
        "min" | "mins" | "minute" | "minutes" => "m",
        "sec" | "secs" | "second" | "seconds" => "s",
        "µs" => "us",
        short => short,
    };
    UNITS.iter().find(|(name, _)| *name == short).map(|&(_, nanos)| nanos)
}

/// Writes `span` exactly, as [`parse`] reads it.
pub fn exact(span: Duration) -> String {
    largest_units(span, UNITS.len())
}

/// Writes `span` in its two largest units.
pub fn rough(span: Duration) -> String {
    largest_units(span, 2)
}

fn largest_units(span: Duration, count: usize) -> String {
    let (mut left, mut text) = (span.as_nanos(), String::new());
    let units = UNITS.map(|(name, nanos)| (name, u128::from(nanos)));
    for (name, nanos) in units.iter().skip_while(|unit| unit.1 > span.as_nanos()).take(count) {
        if left >= *nanos {
            text += &format!("{}{name}", left / nanos);
            left %= nanos;
        }
    }
    if text.is_empty() { "0s".to_owned() } else { text }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn durations_are_read_in_their_units() {
        let cases = [("500ms", 500), ("1.5s", 1500), ("1h30m", 5_400_000), ("2 min", 120_000)];
        for (text, millis) in cases {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        assert_eq!(parse("0"), Ok(Duration::ZERO));
        assert_eq!(rough(parse("1d2h3m").unwrap()), "1d2h");
    }

    #[test]
    fn anything_else_is_refused() {
        for text in ["", "30", "s", "-1s", "1M", "1.2.3s", "1s2", "99999999999999999999d", "9999w"]
        {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn what_is_written_reads_back(nanos in 0..3_000_000_000 * SECOND) {
            let span = Duration::from_nanos(nanos);
            prop_assert_eq!(parse(&exact(span)), Ok(span));
        }
    }
}
