//! Numbers as people and spreadsheets write them. Their digits are only ever moved, never rounded.

use std::io::Write;

use super::DecimalMark;

const CURRENCIES: [char; 12] = ['$', '€', '£', '¥', '₹', '₽', '₩', '₺', '₪', '₿', '₴', '฿'];
const SPACES: [char; 4] = [' ', '\u{a0}', '\u{202f}', '\u{2009}'];
const MINUS: [char; 3] = ['-', '\u{2212}', '\u{2013}'];
/// From this many digits on, spreadsheets save a number with an exponent, and only its first few.
const SHORTENED_DIGITS: i64 = 12;

/// A number whose decimal mark is not yet known.
#[derive(Clone, Copy)]
pub struct Number<'a> {
    /// The sign of money that it had.
    pub currency: Option<char>,
    is_negative: bool,
    /// With marks and separators.
    digits: &'a str,
    /// From its `e` on, or empty.
    exponent: &'a str,
}

/// A number under one decimal mark.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    number: Number<'a>,
    /// With separators.
    whole: &'a str,
    fraction: &'a str,
}

impl<'a> Number<'a> {
    /// Takes off the signs around `text`. `None` if what is left is not made of a number's parts.
    pub fn parse(text: &'a str) -> Option<Self> {
        let bracketed = text.strip_prefix('(').and_then(|it| it.strip_suffix(')'));
        let (mut rest, mut currency) = (bracketed.unwrap_or(text), None);
        let (mut is_negative, mut has_sign) = (bracketed.is_some(), bracketed.is_some());
        let is_digit = |it: char| it.is_ascii_digit() || matches!(it, '.' | ',');
        loop {
            let mut letters = rest.chars();
            let edge =
                if rest.starts_with(is_digit) { letters.next_back() } else { letters.next() }?;
            match edge {
                _ if is_digit(edge) => break,
                _ if SPACES.contains(&edge) => {}
                _ if CURRENCIES.contains(&edge) && currency.is_none() => currency = Some(edge),
                _ if (edge == '+' || MINUS.contains(&edge)) && !has_sign => {
                    (is_negative, has_sign) = (edge != '+', true);
                }
                _ => return None,
            }
            rest = letters.as_str();
        }
        let (digits, exponent) = rest.split_at(rest.find(['e', 'E']).unwrap_or(rest.len()));
        let is_power = exponent.is_empty() || exponent[1..].parse::<i16>().is_ok();
        is_power.then_some(Self { currency, is_negative, digits, exponent })
    }

    /// Whether it reads the same under both marks.
    pub fn has_no_mark(self) -> bool {
        !self.digits.contains(['.', ','])
    }

    /// It under `mark`, if it then is a number.
    pub fn under(self, mark: DecimalMark) -> Option<Reading<'a>> {
        let (mark, other) = if mark == DecimalMark::Point { ('.', ',') } else { (',', '.') };
        let (whole, fraction) = self.digits.split_once(mark).unwrap_or((self.digits, ""));
        let is_whole = match whole.chars().find(|it| !it.is_ascii_digit()) {
            None => whole.len() + fraction.len() > 0,
            Some(gap) if gap == other || SPACES.contains(&gap) || matches!(gap, '\'' | '’') => {
                self.exponent.is_empty() && is_grouped(whole, gap)
            }
            Some(_) => false,
        };
        (is_whole && are_digits(fraction)).then_some(Reading { number: self, whole, fraction })
    }
}

impl Reading<'_> {
    fn whole_digits(&self) -> impl Iterator<Item = u8> {
        self.whole.bytes().filter(u8::is_ascii_digit).skip_while(|&digit| digit == b'0')
    }

    fn power(&self) -> i64 {
        self.number.exponent.get(1..).and_then(|it| it.parse().ok()).unwrap_or(0)
    }

    /// Whether it is long, and its exponent stands for digits that are not written.
    pub fn may_have_lost_digits(&self) -> bool {
        let power = self.power();
        power > self.fraction.len() as i64
            && self.whole_digits().count() as i64 + power >= SHORTENED_DIGITS
    }

    /// Appends it as JSON, with the digits and the exponent that it was written with.
    pub fn put(&self, out: &mut Vec<u8>) {
        out.extend(self.number.is_negative.then_some(b'-'));
        let start = out.len();
        out.extend(self.whole_digits());
        out.extend((out.len() == start).then_some(b'0'));
        if !self.fraction.is_empty() {
            _ = write!(out, ".{}", self.fraction);
        }
        out.extend_from_slice(self.number.exponent.as_bytes());
    }

    /// The same, but with neither point nor exponent if it is whole and of a usual size.
    pub fn put_whole(&self, out: &mut Vec<u8>) {
        let mut digits: Vec<_> = self.whole_digits().chain(self.fraction.bytes()).collect();
        let len = (digits.len() - self.fraction.len()) as i64 + self.power();
        let kept = len.max(0) as usize;
        if len > 40 || digits.iter().skip(kept).any(|&digit| digit != b'0') {
            return self.put(out);
        }
        digits.resize(kept, b'0');
        match digits.iter().position(|&digit| digit != b'0') {
            Some(first) => {
                out.extend(self.number.is_negative.then_some(b'-'));
                out.extend_from_slice(&digits[first..]);
            }
            None => out.push(b'0'),
        }
    }
}

fn are_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// In threes, or as in India in twos before the last three.
fn is_grouped(whole: &str, gap: char) -> bool {
    let mut groups = whole.split(gap);
    let (first, last) = (groups.next().unwrap_or_default(), groups.next_back().unwrap_or_default());
    let all_have =
        |len| (1..=len).contains(&first.len()) && groups.clone().all(|it| it.len() == len);
    whole.split(gap).all(are_digits)
        && !first.starts_with('0')
        && last.len() == 3
        && (all_have(3) || gap == ',' && all_have(2))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Its JSON under a point and under a comma.
    fn readings(text: &str) -> String {
        let json = |mark| {
            let mut out = Vec::new();
            Number::parse(text)?.under(mark)?.put(&mut out);
            String::from_utf8(out).ok()
        };
        [DecimalMark::Point, DecimalMark::Comma]
            .map(|mark| json(mark).unwrap_or("no".into()))
            .join(" ")
    }

    #[test]
    fn a_spelling_has_the_readings_that_people_mean() {
        for (text, expected) in [
            ("007", "7 7"),
            ("1,234", "1234 1.234"),
            ("0,123", "no 0.123"),
            ("1234.567", "1234.567 no"),
            ("1.234.567", "no 1234567"),
            ("1.234,50 €", "no 1234.50"),
            ("-$1,234.50", "-1234.50 no"),
            ("(12.5)", "-12.5 no"),
            ("12,5-", "no -12.5"),
            ("\u{2212}1\u{202f}234,5", "no -1234.5"),
            ("1'234.5", "1234.5 no"),
            ("12,34,567", "1234567 no"),
            ("7,18E-06", "no 7.18E-06"),
            ("+.5", "0.5 no"),
        ] {
            assert_eq!(readings(text), expected, "{text}");
        }
        for text in
            ["", ".", "1,23,4", "1.2.3", "--1", "(-1)", "12%", "1e", "1 2", "2026-05-02", "e5"]
        {
            assert_eq!(readings(text), "no no", "{text}");
        }
    }

    #[test]
    fn a_whole_number_comes_back_from_every_spelling() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..5000 {
            let value = random.i128(-10i128.pow(25)..10i128.pow(25)) / 10i128.pow(random.u32(..26));
            let (mark, point, gap) = random
                .choice([
                    (DecimalMark::Point, '.', ","),
                    (DecimalMark::Comma, ',', "."),
                    (DecimalMark::Comma, ',', " "),
                ])
                .unwrap();
            let (digits, sign) = (value.abs().to_string(), if value < 0 { "-" } else { "" });
            let groups: Vec<_> =
                digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
            let (head, tail) = digits.split_at(random.usize(..=digits.len()));
            let grouped = format!("{sign}{}{point}00", groups.join(gap));
            for text in [grouped, format!("{sign}{head}{point}{tail}E+{}", tail.len())] {
                let (reading, mut out) =
                    (Number::parse(&text).unwrap().under(mark).unwrap(), Vec::new());
                reading.put_whole(&mut out);
                assert_eq!(String::from_utf8(out).unwrap(), value.to_string(), "{text}");
                assert!(!reading.may_have_lost_digits());
            }
        }
    }
}
