//! JSON text read in place and written to a buffer, with no tree in between.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// Checks that `text` is one JSON object, and passes on each member's name and undecoded value.
pub fn members<'a>(text: &'a str, each: impl FnMut(&str, &'a str)) -> serde_json::Result<()> {
    let mut input = serde_json::Deserializer::from_str(text);
    input.deserialize_map(Members(each))?;
    input.end()
}

struct Members<F>(F);

impl<'a, F: FnMut(&str, &'a str)> Visitor<'a> for Members<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<(), M::Error> {
        let mut unescaped = String::new();
        while let Some(name) = map.next_key_seed(Name(&mut unescaped))? {
            self.0(name.unwrap_or(&unescaped), map.next_value::<&RawValue>()?.get());
        }
        Ok(())
    }
}

/// Lends a name from the input, or leaves it in the buffer if it had escapes.
struct Name<'b>(&'b mut String);

impl<'a> DeserializeSeed<'a> for Name<'_> {
    type Value = Option<&'a str>;

    fn deserialize<D: Deserializer<'a>>(self, input: D) -> Result<Self::Value, D::Error> {
        input.deserialize_str(self)
    }
}

impl<'a> Visitor<'a> for Name<'_> {
    type Value = Option<&'a str>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a name")
    }

    fn visit_borrowed_str<E>(self, name: &'a str) -> Result<Self::Value, E> {
        Ok(Some(name))
    }

    fn visit_str<E>(self, name: &str) -> Result<Self::Value, E> {
        name.clone_into(self.0);
        Ok(None)
    }
}

/// The text of a valid JSON value: a string's content, and anything else as it stands.
///
/// `None` if it escapes half of a surrogate pair, which UTF-8 cannot hold.
#[inline]
pub fn text<'a>(value: &'a str, buffer: &'a mut String) -> Option<&'a str> {
    let Some(mut rest) = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else {
        return Some(value);
    };
    if !rest.contains('\\') {
        return Some(rest);
    }
    buffer.clear();
    while let Some(at) = rest.bytes().position(|byte| byte == b'\\') {
        buffer.push_str(&rest[..at]);
        let escape = rest.get(at + 1..)?;
        let unit = |from: usize| u16::from_str_radix(escape.get(from..from + 4)?, 16).ok();
        let (character, len) = match *escape.as_bytes().first()? {
            b'b' => ('\u{8}', 1),
            b'f' => ('\u{c}', 1),
            b'n' => ('\n', 1),
            b'r' => ('\r', 1),
            b't' => ('\t', 1),
            b'u' => match char::from_u32(unit(1)?.into()) {
                Some(character) => (character, 5),
                None if escape.get(5..7)? != "\\u" => return None,
                None => (char::decode_utf16([unit(1)?, unit(7)?]).next()?.ok()?, 11),
            },
            other => (other.into(), 1),
        };
        buffer.push(character);
        rest = escape.get(len..)?;
    }
    buffer.push_str(rest);
    Some(buffer)
}

/// Appends `text` as a JSON string.
#[inline]
pub fn put_string(out: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(out, text).expect("a vector takes any string");
}

/// What is wrong with a text, without the place that `serde_json` appends.
pub fn fault(error: &serde_json::Error) -> String {
    let text = error.to_string();
    text.rsplit_once(" at line ").map_or(&*text, |(fault, _)| fault).to_owned()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn members_come_in_order_and_as_written() {
        let mut found = Vec::new();
        let object = r#"{"a": 1.50, "\u0062": {"c": []}, "a": "x"}"#;
        members(object, |name, value| found.push(format!("{name}={value}"))).unwrap();
        assert_eq!(found, ["a=1.50", r#"b={"c": []}"#, r#"a="x""#]);
    }

    #[test]
    fn half_a_surrogate_pair_has_no_text() {
        for value in [r#""\ud83d""#, r#""\ud83dabcdc00""#, r#""\ude00\ud83d""#] {
            assert_eq!(text(value, &mut String::new()), None);
        }
    }

    proptest! {
        #[test]
        fn escapes_are_undone(original in "(.|[\\x00-\\x1f\"\\\\]){0,12}") {
            let all_escaped: String = original.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect();
            for value in [serde_json::to_string(&original).unwrap(), format!("\"{all_escaped}\"")] {
                let mut buffer = String::new();
                prop_assert_eq!(text(&value, &mut buffer), Some(original.as_str()));
            }
        }
    }
}
