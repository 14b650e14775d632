//! Patterns against a naive model. The first line is the pattern, and the others are keys.

#![no_main]

use strandlog_fuzz::input;
use strandlog_model::{Key, Level, Pattern, check_key, topic_of};

libfuzzer_sys::fuzz_target!(init: input::plant("patterns", seeds()), |bytes: &[u8]| {
    let Ok(text) = str::from_utf8(bytes) else { return };
    let (text, keys) = text.split_once('\n').unwrap_or((text, ""));
    let parsed = Pattern::new(text);
    assert_eq!(parsed.is_ok(), is_pattern(text));
    let pattern = match parsed {
        Ok(pattern) => pattern,
        Err(error) => return assert!(!error.message().contains(char::is_control)),
    };
    assert_eq!(serde_json::from_value(serde_json::to_value(&pattern).unwrap()).ok().as_ref(), Some(&pattern));
    assert_eq!(pattern.levels().map(spell).collect::<Vec<_>>().join("/"), text);
    assert_eq!(pattern.is_key(), check_key(text.as_bytes()).is_ok());

    // Keys made from the pattern itself match far more often than the fuzzer's own.
    let near = ["", "x", "x/y"].map(|filling| text.replace("**", "*").replace('*', filling));
    let keys = keys.lines().chain(near.iter().map(String::as_str)).chain([pattern.topic()]);
    let levels: Vec<_> = text.split('/').collect();
    for key in keys.filter(|key| Key::new(*key).is_ok()) {
        let expected = matches(&levels, &key.split('/').collect::<Vec<_>>());
        assert_eq!(pattern.matches(key), expected, "{key}");
        assert!(!expected || key.starts_with(pattern.literal_prefix()));
        assert!(!pattern.is_whole_topic() || expected == (topic_of(key) == pattern.topic()));
    }
});

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    let seed = |text| format!("{}\no\no/bid/42\no/bids\nor/bid", Pattern::new(text).unwrap());
    ["o/**", "o/*/42", "o/bi*/**", "o/bid/42", "o/é*/*"]
        .into_iter()
        .map(seed)
        .map(String::into_bytes)
}

/// A pattern is what becomes a key once each wildcard is made a letter.
fn is_pattern(text: &str) -> bool {
    let mut levels: Vec<_> = text.split('/').map(str::to_owned).collect();
    let last = levels.len() - 1;
    for (at, level) in levels.iter_mut().enumerate().skip(1) {
        if at == last && level == "**" {
            *level = "xx".to_owned();
        } else if let Some(prefix) = level.strip_suffix('*') {
            *level = format!("{prefix}x");
        }
    }
    check_key(levels.join("/").as_bytes()).is_ok()
}

fn matches(pattern: &[&str], key: &[&str]) -> bool {
    match (pattern, key) {
        (["**"], _) | ([], []) => true,
        ([wanted, pattern @ ..], [level, key @ ..]) => {
            wanted.strip_suffix('*').map_or(wanted == level, |prefix| level.starts_with(prefix))
                && matches(pattern, key)
        }
        _ => false,
    }
}

fn spell(level: Level<'_>) -> String {
    match level {
        Level::Literal(text) => text.to_owned(),
        Level::Prefix(text) => format!("{text}*"),
        Level::Rest => "**".to_owned(),
    }
}
