//! A request's query, held to what its route declares. A parameter reads as the flag of its name.

use std::str::FromStr;

use percent_encoding::percent_decode_str;
use strandlog_model::{Error, Result};

use crate::route::Route;

/// Under this, a slip in a query is an error. Monitors add what they like to other paths.
const STRICT: &str = "/v1/";

pub(crate) struct Query(Vec<(&'static str, String)>);

impl Query {
    pub fn new(route: &Route, query: &str) -> Result<Self> {
        let declared = || route.parameters.iter().filter(|it| it.place == "query");
        let mut given = Self(Vec::new());
        if !route.template.starts_with(STRICT) {
            return Ok(given);
        }
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let pair = pair.replace('+', " ");
            let (name, value) = pair.split_once('=').unwrap_or((&pair, ""));
            let name = decode(name).map_err(|error| error.at("the query"))?;
            let spelled = name.replace('_', "-");
            let Some(parameter) = declared().find(|it| it.name.replace('_', "-") == spelled) else {
                let names: Vec<_> = declared().map(|it| it.name).collect();
                let names = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
                let name = &name[..name.floor_char_boundary(64)];
                return Err(Error::bad_input(format!(
                    "there is no parameter {name:?}; this route takes {names}"
                )));
            };
            if parameter.shape["type"] != "array" && given.text(parameter.name).is_some() {
                return Err(Error::bad_input(format!("the parameter {name} is given twice")));
            }
            given.0.push((parameter.name, decode(value).map_err(|error| error.at(&name))?));
        }
        match declared().find(|it| it.is_required && given.text(it.name).is_none()) {
            Some(it) => Err(Error::bad_input(format!("the parameter {} is missing", it.name))),
            None => Ok(given),
        }
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|pair| pair.0 == name).map(|pair| pair.1.as_str())
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |pair| pair.0 == name).map(|pair| pair.1.as_str())
    }

    /// What `parse` makes of a parameter. Its error gets the name in front.
    pub fn parsed<T>(&self, name: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
        self.text(name).map(|text| parse(text).map_err(|error| error.at(name))).transpose()
    }

    /// A name alone turns it on.
    pub fn flag(&self, name: &str) -> Result<bool> {
        let flag = self.parsed(name, |text| match &*text.to_ascii_lowercase() {
            "" | "true" | "1" | "yes" | "on" => Ok(true),
            "false" | "0" | "no" | "off" => Ok(false),
            _ => Err(Error::bad_input("use true or false")),
        });
        flag.map(|flag| flag.unwrap_or(false))
    }

    pub fn count(&self, name: &str) -> Result<Option<u64>> {
        self.numeric(name, "whole number")
    }

    pub fn number(&self, name: &str) -> Result<Option<f64>> {
        self.numeric(name, "number")
    }

    fn numeric<T: FromStr>(&self, name: &str, what: &str) -> Result<Option<T>> {
        self.parsed(name, |text| {
            text.trim().parse().map_err(|_| Error::bad_input(format!("{text:?} is not a {what}")))
        })
    }

    #[cfg(feature = "api")]
    pub fn duration(&self, name: &str) -> Result<Option<std::time::Duration>> {
        self.parsed(name, strandlog_text::notation::duration::parse)
    }

    /// A time, which without an offset is in the zone of the parameter `tz`.
    #[cfg(feature = "api")]
    pub fn time(&self, name: &str) -> Result<Option<strandlog_model::Timestamp>> {
        let zone = self.zone()?;
        let read = |text| strandlog_text::notation::time::argument(name, &with_plus(text), &zone);
        self.text(name).map(read).transpose()
    }

    /// The parameter `tz`, or else UTC.
    #[cfg(feature = "api")]
    pub fn zone(&self) -> Result<strandlog_text::notation::time::TimeZone> {
        let name = self.text("tz").unwrap_or("UTC").replace(' ', "+");
        strandlog_text::notation::time::zone(&name).map_err(|error| error.at("tz"))
    }
}

/// Puts back the `+` of an offset, which a query reads as a space unless it is encoded.
pub(crate) fn with_plus(time: &str) -> String {
    let is_offset = |it: &str| it.len() >= 2 && it.bytes().all(|b| b.is_ascii_digit() || b == b':');
    let ends_in_clock = |it: &str| it.rsplit([' ', 'T']).next().is_some_and(|it| it.contains(':'));
    match time.rsplit_once(' ') {
        Some((before, offset)) if ends_in_clock(before) && is_offset(offset) => {
            format!("{before}+{offset}")
        }
        _ => time.to_owned(),
    }
}

/// Undoes percent-encoding. A stray `%` is refused, since the next key's might not be one.
pub(crate) fn decode(text: &str) -> Result<String> {
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    if !text.split('%').skip(1).all(is_escape) {
        return Err(Error::bad_input("a % is not followed by two hex digits; write % as %25"));
    }
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(Into::into).map_err(|_| Error::bad_input("what it encodes is not UTF-8"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_offset_gets_its_plus_back() {
        for (given, meant) in [
            ("2026-05-02T02:36:23.2 02:00", "2026-05-02T02:36:23.2+02:00"),
            ("2026-05-02 02:36:23 0200", "2026-05-02 02:36:23+0200"),
            ("2026-05-02 02:36", "2026-05-02 02:36"),
            ("2026-05-02 02:36 PM", "2026-05-02 02:36 PM"),
            ("5m ago", "5m ago"),
        ] {
            assert_eq!(with_plus(given), meant);
        }
    }
}
