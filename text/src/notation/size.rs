//! Sizes such as `64MiB` and `1GB`.

use strandlog_model::{Error, Result};

use super::{scale, split_number};

/// Reads a number of bytes. `MB` is a power of 1000; `MiB` and a bare `M` are powers of 1024.
pub fn parse(text: &str) -> Result<u64> {
    let (number, unit) = split_number(text.trim());
    let unit: Option<u64> = match unit.trim_start().to_ascii_lowercase().as_str() {
        "" | "b" => Some(1),
        "k" | "kib" => Some(1 << 10),
        "m" | "mib" => Some(1 << 20),
        "g" | "gib" => Some(1 << 30),
        "t" | "tib" => Some(1 << 40),
        "kb" => Some(1000),
        "mb" => Some(1000u64.pow(2)),
        "gb" => Some(1000u64.pow(3)),
        "tb" => Some(1000u64.pow(4)),
        _ => None,
    };
    unit.and_then(|unit| u64::try_from(scale(number, unit)?).ok()).ok_or_else(|| {
        Error::bad_input(format!("{text:?} is not a size; write one like 64MiB or 1GB"))
    })
}

/// A size for people, like `1.5 GiB`.
pub fn rough(bytes: f64) -> String {
    let units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
    let power = ((bytes.max(1.0).log2() / 10.0) as usize).min(units.len() - 1);
    let decimals = usize::from(power > 0);
    format!("{:.decimals$} {}", bytes / 1024_f64.powi(power as i32), units[power])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_in_their_units() {
        let cases = [("64MiB", 64 << 20), ("1GB", 1_000_000_000), ("1.5 k", 1536), ("7", 7)];
        for (text, bytes) in cases {
            assert_eq!(parse(text), Ok(bytes), "{text}");
        }
        for text in ["", "MiB", "-1", "1 lot", "99999999TiB"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
