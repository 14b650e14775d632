//! Decimal numbers as they are written. No operation takes longer than their digits do to read.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt::{self, LowerExp};
use std::str::FromStr;

/// `digits` times ten to the power of `exponent`.
#[derive(Clone, Debug)]
pub struct Exact<'a> {
    is_negative: bool,
    /// They neither start nor end with a zero, and may have a point among them. Zero has none.
    digits: Cow<'a, [u8]>,
    len: i64,
    exponent: i64,
}

impl<'a> Exact<'a> {
    /// Reads a number in JSON's form. Its exponent may have up to nine digits.
    #[inline]
    pub fn parse(text: &'a str) -> Option<Self> {
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let bytes = unsigned.as_bytes();
        let (mut point, mut first, mut last, mut end) = (None, None, 0, bytes.len());
        for (at, byte) in bytes.iter().enumerate() {
            match byte {
                b'1'..=b'9' => (first, last) = (first.or(Some(at)), at),
                b'0' => {}
                b'.' if point.is_none() && at > 0 => point = Some(at),
                b'e' | b'E' => {
                    end = at;
                    break;
                }
                _ => return None,
            }
        }
        let power = match unsigned.get(end + 1..) {
            _ if end == 0 => return None,
            Some(power) => {
                power.parse().ok().filter(|it: &i64| it.unsigned_abs() < 1_000_000_000)?
            }
            None => 0,
        };
        let Some(first) = first else {
            return Some(Self {
                is_negative: false,
                digits: Cow::Borrowed(&[]),
                len: 0,
                exponent: 0,
            });
        };
        let point = point.unwrap_or(end);
        Some(Self {
            is_negative: unsigned.len() < text.len(),
            digits: Cow::Borrowed(&bytes[first..=last]),
            len: (last + 1 - first) as i64 - i64::from(first < point && point < last),
            exponent: power + point as i64 - last as i64 - i64::from(last < point),
        })
    }

    pub fn into_owned(self) -> Exact<'static> {
        let Self { is_negative, digits, len, exponent } = self;
        Exact { is_negative, digits: digits.into_owned().into(), len, exponent }
    }

    fn digits(&self) -> impl Iterator<Item = u8> {
        self.digits.iter().filter(|&&byte| byte != b'.').map(|byte| byte - b'0')
    }

    /// How many digits it needs after the point.
    pub fn scale(&self) -> i64 {
        (-self.exponent).max(0)
    }

    /// Its digits with `scale` of them after the point, if that loses none.
    pub fn scaled(&self, scale: u8) -> Option<i128> {
        let zeros = u32::try_from(self.exponent + i64::from(scale)).ok()?;
        if self.len == 0 {
            return Some(0);
        }
        let push = |sum: i128, digit| sum.checked_mul(10)?.checked_add(i128::from(digit));
        let size = self.digits().try_fold(0, push)?.checked_mul(10i128.checked_pow(zeros)?)?;
        Some(if self.is_negative { -size } else { size })
    }

    /// Like [`Exact::scaled`], with at most `precision` digits in all.
    pub fn decimal(&self, precision: u8, scale: u8) -> Option<i128> {
        self.scaled(scale).filter(|&digits| has_precision(digits, precision))
    }

    /// Its value, if it is whole and `T` can hold it.
    pub fn whole<T: TryFrom<i128>>(&self) -> Option<T> {
        self.scaled(0)?.try_into().ok()
    }

    /// It as a divisor, if it is above zero and has at most 19 digits.
    pub fn as_step(&self) -> Option<Step> {
        let digits = || self.digits().fold(0, |sum, digit| sum * 10 + u64::from(digit));
        (!self.is_negative && (1..=19).contains(&self.len))
            .then(|| Step { digits: digits(), exponent: self.exponent })
    }

    #[inline]
    pub fn is_multiple_of(&self, step: Step) -> bool {
        // Its last digit is no zero, so it is no multiple of a higher power of ten.
        if self.len == 0 || self.exponent < step.exponent || step.digits == 1 {
            return self.len == 0 || self.exponent >= step.exponent;
        }
        // 64 zeros bring all the twos and fives that a step can have.
        let zeros = std::iter::repeat_n(0, (self.exponent - step.exponent).min(64) as usize);
        let push = |rest: u128, digit| (rest * 10 + u128::from(digit)) % u128::from(step.digits);
        self.digits().chain(zeros).fold(0, push) == 0
    }
}

/// What a number may have to be a multiple of.
#[derive(Clone, Copy)]
pub struct Step {
    digits: u64,
    exponent: i64,
}

impl Ord for Exact<'_> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let sign = |it: &Self| if it.is_negative { -1 } else { it.len.min(1) };
        sign(self).cmp(&sign(other)).then_with(|| {
            let size = (self.len + self.exponent).cmp(&(other.len + other.exponent));
            let size = size.then_with(|| self.digits().cmp(other.digits()));
            if self.is_negative { size.reverse() } else { size }
        })
    }
}

impl PartialOrd for Exact<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Exact<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Exact<'_> {}

/// One spelling for each number.
impl fmt::Display for Exact<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits: String = self.digits().map(|digit| char::from(b'0' + digit)).collect();
        write!(f, "{}0{digits}e{}", if self.is_negative { "-" } else { "" }, self.exponent)
    }
}

pub fn has_precision(digits: i128, precision: u8) -> bool {
    digits.unsigned_abs() < 10u128.pow(precision.into())
}

/// The binary fraction nearest to `text`, if it gives back every digit that `text` has.
pub fn fraction<T: FromStr + LowerExp>(text: &str) -> Option<T> {
    let (exact, nearest) = (Exact::parse(text)?, text.parse::<T>().ok()?);
    let gives_back = |printed: String| Exact::parse(&printed).is_some_and(|it| it == exact);
    // No binary fraction of 64 bits has more digits than this.
    let places = usize::try_from(exact.len - 1).unwrap_or(0).min(767);
    (gives_back(format!("{nearest:e}")) || gives_back(format!("{nearest:.places$e}")))
        .then_some(nearest)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A spelling of `millionths`.
    fn spell(random: &mut fastrand::Rng, millionths: i128) -> String {
        let (places, sign) = (random.usize(1..12), if millionths < 0 { "-" } else { "" });
        let digits = format!("{:01$}", millionths.abs(), places + 1);
        let (whole, rest) = digits.split_at(digits.len() - places);
        format!("{sign}{whole}.{rest}{}e{}", "0".repeat(random.usize(..3)), places as i64 - 6)
    }

    #[test]
    fn every_spelling_agrees_with_whole_numbers() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let [a, b] =
                [500, 30].map(|most| random.i128(-most..most) * 10i128.pow(random.u32(..8)));
            let texts = [a, b].map(|it| spell(&mut random, it));
            let [x, y] = [0, 1].map(|it| Exact::parse(&texts[it]).unwrap());
            assert_eq!((x.scaled(6), x.cmp(&y)), (Some(a), a.cmp(&b)), "{texts:?}");
            assert_eq!(x.whole(), (a % 1_000_000 == 0).then_some(a / 1_000_000));
            let is_multiple = y.as_step().map(|step| x.is_multiple_of(step));
            assert_eq!(is_multiple, (b > 0).then(|| a % b == 0), "{texts:?}");
        }
    }

    #[test]
    fn a_fraction_keeps_its_digits_or_is_refused() {
        for text in ["0.1", "0.10000000000000001", "78318.0", "1e-8", "-0", "9007199254740992"] {
            assert_eq!(fraction::<f64>(text), text.parse().ok(), "{text}");
        }
        for text in ["9007199254740993", "0.12345678901234567890", "1e999", "1e-999"] {
            assert_eq!(fraction::<f64>(text), None, "{text}");
        }
        assert_eq!(fraction::<f32>("78318.123"), None);
    }
}
