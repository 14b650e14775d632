//! Times as RFC 3339 in UTC, always with nine decimals so that they sort as text.

use strandlog_model::Timestamp;

const SECOND: i64 = 1_000_000_000;

/// Writes times, and does the calendar's arithmetic only when the day changes.
#[derive(Default)]
pub struct TimeWriter {
    day: Option<i64>,
    date: String,
}

impl TimeWriter {
    /// Appends `time`.
    #[inline]
    pub fn put(&mut self, out: &mut Vec<u8>, time: Timestamp) {
        let (seconds, nanos) = (time.0.div_euclid(SECOND), time.0.rem_euclid(SECOND));
        let (day, second) = (seconds.div_euclid(86_400), seconds.rem_euclid(86_400));
        if self.day != Some(day) {
            let start = jiff::Timestamp::from_second(day * 86_400)
                .expect("64 bits of nanoseconds span fewer years than the calendar");
            self.date = jiff::tz::Offset::UTC.to_datetime(start).date().to_string();
            self.day = Some(day);
        }
        let mut clock = *b"T00:00:00.000000000Z";
        put_digits(&mut clock[1..3], second / 3600);
        put_digits(&mut clock[4..6], second / 60 % 60);
        put_digits(&mut clock[7..9], second % 60);
        put_digits(&mut clock[10..19], nanos);
        out.extend_from_slice(self.date.as_bytes());
        out.extend_from_slice(&clock);
    }
}

#[inline]
fn put_digits(place: &mut [u8], mut number: i64) {
    for digit in place.iter_mut().rev() {
        *digit = b'0' + (number % 10) as u8;
        number /= 10;
    }
}

/// One time as a string.
pub fn text(time: Timestamp) -> String {
    let mut out = Vec::new();
    TimeWriter::default().put(&mut out, time);
    String::from_utf8_lossy(&out).into_owned()
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;
    use proptest::prelude::*;

    use super::*;
    use crate::notation::time::TimeReader;

    #[test]
    fn a_time_has_nine_decimals() {
        assert_eq!(text(Timestamp(1_777_689_383_201_000_000)), "2026-05-02T02:36:23.201000000Z");
    }

    proptest! {
        #[test]
        fn any_time_reads_back(nanos in prop_oneof![any::<i64>(), Just(i64::MIN), Just(i64::MAX)]) {
            let read = TimeReader::new(TimeZone::UTC, None).read(&text(Timestamp(nanos)));
            prop_assert_eq!(read, Ok(Timestamp(nanos)));
        }
    }
}
