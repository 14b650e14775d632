use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use serde_json::{Value, json};
use strandlog_model::extension::Extension;
use strandlog_model::{ErrorKind, limits};
use strandlog_standard::{LastValue, MergePatch};

use crate::{document, record, seeded};

type State = Option<Vec<u8>>;

fn fold(extension: &dyn Extension, snapshot: Option<State>, values: &[State]) -> State {
    let mut fold = extension.fold().unwrap();
    if let Some(state) = snapshot {
        fold.resume(state.as_deref()).unwrap();
    }
    values.iter().for_each(|value| fold.add(&record(value.as_deref())).unwrap());
    fold.finish().unwrap()
}

fn patched(target: &str, patch: &str) -> String {
    let result = fold(&MergePatch, Some(Some(target.into())), &[Some(patch.into())]);
    String::from_utf8(result.unwrap()).unwrap()
}

#[test]
fn a_patch_sets_removes_and_replaces() {
    for (target, patch, result) in [
        (r#"{"b":1,"c":2}"#, r#"{"a":3,"c":null}"#, r#"{"a":3,"b":1}"#),
        (r#"{"a":{"b":1,"c":2}}"#, r#"{"a":{"b":null}}"#, r#"{"a":{"c":2}}"#),
        (r#"{"a":[{"b":1}]}"#, r#"{"a":[{"c":null}]}"#, r#"{"a":[{"c":null}]}"#),
        (r#"{"kept":null}"#, r#"{"a":{"b":{"c":null}}}"#, r#"{"a":{"b":{}},"kept":null}"#),
        ("[1]", r#"{"a":1}"#, r#"{"a":1}"#),
        (r#"{"a":1}"#, "null", "null"),
        (r#"{"é":1}"#, "\u{feff}{ \"\\u00e9\": 2, \"\\u00E9\": 3 }\r\n", r#"{"é":3}"#),
    ] {
        assert_eq!(patched(target, patch), result);
    }
}

#[test]
fn numbers_keep_their_digits() {
    let result = patched(r#"{"id":12345678901234567890123}"#, r#"{"p":0.10,"q":[1E+999,-0]}"#);
    assert_eq!(result, r#"{"id":12345678901234567890123,"p":0.10,"q":[1E+999,-0]}"#);
}

#[test]
fn a_refused_patch_changes_nothing() {
    let nested = |depth| format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth));
    let wide = |count| (0..count).map(|n| format!(r#""{n}":0"#)).collect::<Vec<_>>().join(",");
    let long = |len| format!(r#"{{"b":"{}"}}"#, "x".repeat(len - r#"{"a":1,"b":""}"#.len()));
    for (patch, kind, cause) in [
        (r#"{"a":2,"b""#.to_owned(), ErrorKind::BadInput, "the patch is not JSON"),
        (nested(65), ErrorKind::Limit, "64 levels"),
        (nested(200_000), ErrorKind::Limit, "64 levels"),
        (format!("{{{}}}", wide(65_537)), ErrorKind::Limit, "more than 65536 members"),
        (format!("{{{}}}", wide(65_536)), ErrorKind::Limit, "has 65537 members"),
        (long(limits::VALUE_BYTES + 1), ErrorKind::Limit, "has 8388609 bytes"),
    ] {
        let mut fold = MergePatch.fold().unwrap();
        fold.add(&record(Some(br#"{"a":1}"#))).unwrap();
        let error = fold.add(&record(Some(patch.as_bytes()))).unwrap_err();
        assert!(error.kind() == kind && error.message().contains(cause), "{error}");
        assert_eq!(fold.finish().unwrap().unwrap(), br#"{"a":1}"#);
    }
    assert_eq!(patched("1", &nested(64)), nested(64));
    assert_eq!(patched(r#"{"a":1}"#, &long(limits::VALUE_BYTES)).len(), limits::VALUE_BYTES);
}

/// The algorithm as RFC 7386 gives it.
fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(patch) = patch else { return patch.clone_into(target) };
    if !target.is_object() {
        *target = json!({});
    }
    for (name, value) in patch {
        if value.is_null() {
            target.as_object_mut().unwrap().remove(name);
        } else {
            merge(&mut target[name], value);
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_snapshot_and_the_rest_equal_the_whole_history(
        history in vec(option::weighted(0.95, document()), 1..8),
        cut in any::<prop::sample::Index>(),
    ) {
        let values: Vec<State> =
            history.iter().map(|value| value.as_ref().map(|v| format!("{v:#}").into())).collect();
        let (before, after) = values.split_at(cut.index(values.len() + 1));
        for extension in [&MergePatch as &dyn Extension, &LastValue] {
            let snapshot = fold(extension, None, before);
            prop_assert_eq!(fold(extension, Some(snapshot), after), fold(extension, None, &values));
        }

        prop_assert_eq!(&fold(&LastValue, None, &values), values.last().unwrap());
        let mut expected = Value::Null;
        for patch in &history {
            merge(&mut expected, patch.as_ref().unwrap_or(&Value::Null));
        }
        let merged = fold(&MergePatch, None, &values);
        let merged = merged.map(|text| serde_json::from_slice::<Value>(&text).unwrap());
        prop_assert_eq!(merged, history.last().unwrap().as_ref().map(|_| expected));
    }
}
