//! Brings the spellings of a date to the few that have a pattern.

use super::DateOrder;

const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// The two numbers before the year of a date like `02/05/2026`, its separator, and the rest.
fn year_last(text: &str) -> Option<(u8, u8, char, &str)> {
    let gap = text.chars().take(3).find(|it| matches!(it, '/' | '-' | '.'))?;
    let mut parts = text.splitn(3, gap);
    let (first, second, rest) =
        (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?, parts.next()?);
    (rest.bytes().take_while(u8::is_ascii_digit).count() == 4).then_some((first, second, gap, rest))
}

/// The orders in which `text` may be meant, if they differ. With dots the day comes first.
pub fn orders_of(text: &str) -> &'static [DateOrder] {
    match year_last(text) {
        Some((13..=31, ..=12, '/' | '-', _)) => &[DateOrder::Dmy],
        Some((..=12, 13..=31, '/' | '-', _)) => &[DateOrder::Mdy],
        Some((first @ ..=12, second @ ..=12, '/' | '-', _)) if first != second => {
            &[DateOrder::Dmy, DateOrder::Mdy]
        }
        _ => &[],
    }
}

/// A date that ends in its year, with the year first, if its order is known or does not matter.
pub fn in_order(text: &str, order: Option<DateOrder>) -> Option<String> {
    let (first, second, _, rest) = year_last(text)?;
    let (day, month) = match order.or((first == second).then_some(DateOrder::Dmy))? {
        DateOrder::Dmy => (first, second),
        DateOrder::Mdy => (second, first),
    };
    Some(format!("{}-{month:02}-{day:02}{}", &rest[..4], &rest[4..]))
}

/// `text` without a weekday, an ordinal's letters, a comma after the year, and odd spaces.
pub fn tidy(text: &str) -> String {
    fn bare(word: &str) -> &str {
        let number = word.trim_end_matches(|it: char| !it.is_ascii_digit());
        let is_number = !number.is_empty() && number.bytes().all(|it| it.is_ascii_digit());
        match &word[number.len()..] {
            "st" | "nd" | "rd" | "th" | "st," | "nd," | "rd," | "th," | "." if is_number => number,
            _ => word.trim_end_matches(','),
        }
    }
    let is_weekday = |word: &&str| {
        word.len() >= 3 && WEEKDAYS.iter().any(|it| it.starts_with(&word.to_lowercase()))
    };
    let words = text.split_whitespace().take(12).map(bare).skip_while(is_weekday);
    words.filter(|&word| word != "at").collect::<Vec<_>>().join(" ")
}

/// Whether `text` is laid out like `2026-05-02T02:36:23Z`, with any fraction and offset.
pub fn is_rfc_3339(text: &str) -> bool {
    let fits = |text: &[u8], form: &[u8]| {
        let each =
            |(byte, form): (&u8, &u8)| byte == form || *form == b'0' && byte.is_ascii_digit();
        text.len() == form.len() && text.iter().zip(form).all(each)
    };
    let Some((start, rest)) = text.as_bytes().split_at_checked(19) else { return false };
    let digits = rest.iter().skip(1).take_while(|it| it.is_ascii_digit()).count();
    let offset = if rest.starts_with(b".") && digits > 0 { &rest[1 + digits..] } else { rest };
    fits(start, b"0000-00-00T00:00:00")
        && [&b"Z"[..], b"+00:00", b"-00:00"].iter().any(|it| fits(offset, it))
}
