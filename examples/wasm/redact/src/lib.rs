//! An append hook: refuses a payment with no card, and stores only the card's last four digits.

use std::collections::BTreeMap;

use serde_json::value::{RawValue, to_raw_value};
use strandlog_guest::{Record, Result, Verdict};

strandlog_guest::export!(hook = redact);

fn redact(record: &Record) -> Result<Verdict> {
    let Some(value) = record.value else { return Ok(Verdict::Accept) };
    // The other fields stay raw, so that their numbers keep every digit.
    let mut payment: BTreeMap<String, Box<RawValue>> = match serde_json::from_slice(value) {
        Ok(payment) => payment,
        Err(error) => return Ok(Verdict::Reject(format!("it is no JSON object: {error}"))),
    };
    let card = payment.get("card").and_then(|card| serde_json::from_str(card.get()).ok());
    let digits: String = card.unwrap_or("").chars().filter(char::is_ascii_digit).collect();
    if digits.len() < 12 {
        return Ok(Verdict::Reject("a payment needs a card of at least 12 digits".into()));
    }
    payment.insert("card".into(), to_raw_value(&digits[digits.len() - 4..])?);
    Ok(Verdict::Replace(Some(serde_json::to_vec(&payment)?)))
}
