//! Keys and names, against the rules as the manual words them.

#![no_main]

use strandlog_fuzz::input;
use strandlog_model::{ErrorKind, Key, Pattern, check_key, check_name, limits};

libfuzzer_sys::fuzz_target!(init: input::plant("keys", seeds()), |bytes: &[u8]| {
    let checked = check_key(bytes);
    assert_eq!(checked.is_ok(), str::from_utf8(bytes).is_ok_and(is_key));
    if let Err(error) = &checked {
        assert_eq!(error.kind(), ErrorKind::BadInput);
        assert!(!error.message().contains(char::is_control) && error.message().len() < 2000);
    }
    let Ok(text) = str::from_utf8(bytes) else { return };
    let is_name = is_level(text) && text.len() <= limits::NAME_BYTES;
    assert_eq!(check_name("topic", text).is_ok(), is_name);

    let key = serde_json::from_value::<Key>(text.into()).ok();
    assert_eq!((&key, key.is_some()), (&text.parse().ok(), checked.is_ok()));
    if let Some(key) = key {
        assert_eq!((key.as_str(), Some(key.topic())), (text, text.split('/').next()));
        let pattern = Pattern::new(text).expect("every key is a pattern");
        assert!(pattern.is_key() && pattern.matches(text) && pattern == key.into());
    }
});

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    let longest = format!("{}/{}", "t".repeat(255), "x".repeat(768));
    let keys = ["orders/bid/42".to_owned(), "büro/注文 1".to_owned(), ["a"; 32].join("/"), longest];
    keys.into_iter().map(|key| Key::new(key).unwrap().as_str().into())
}

fn is_level(text: &str) -> bool {
    !text.is_empty() && !text.contains(|c: char| c == '/' || c == '*' || c.is_control())
}

fn is_key(text: &str) -> bool {
    let levels: Vec<_> = text.split('/').collect();
    text.len() <= limits::KEY_BYTES
        && levels.len() <= limits::KEY_LEVELS
        && levels[0].len() <= limits::NAME_BYTES
        && levels.into_iter().all(is_level)
}
