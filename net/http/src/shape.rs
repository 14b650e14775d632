//! The JSON Schemas in which routes say what they take and give.

use serde_json::{Map, Value, json};

pub(crate) fn text() -> Value {
    json!({"type": "string"})
}

pub(crate) fn count() -> Value {
    json!({"type": "integer", "minimum": 0})
}

pub(crate) fn number() -> Value {
    json!({"type": "number"})
}

pub(crate) fn flag() -> Value {
    json!({"type": "boolean"})
}

pub(crate) fn duration() -> Value {
    json!({"type": "string", "examples": ["500ms", "30s", "7d"]})
}

pub(crate) fn time() -> Value {
    json!({"type": "string", "examples": ["2026-05-02T02:36:23.201000000Z"]})
}

pub(crate) fn any() -> Value {
    json!({})
}

/// One of these strings.
pub(crate) fn words<const N: usize>(words: [&str; N]) -> Value {
    json!({"type": "string", "enum": words.as_slice()})
}

pub(crate) fn list(item: Value) -> Value {
    json!({"type": "array", "items": item})
}

/// An object with any names.
pub(crate) fn map(value: Value) -> Value {
    json!({"type": "object", "additionalProperties": value})
}

pub(crate) fn either<const N: usize>(shapes: [Value; N]) -> Value {
    json!({"anyOf": shapes.as_slice()})
}

pub(crate) fn nullable(shape: Value) -> Value {
    either([shape, json!({"type": "null"})])
}

/// An object with just these members. One whose name ends in `?` may be absent.
pub(crate) fn object<'a>(members: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let (mut properties, mut required) = (Map::new(), Vec::new());
    for (name, shape) in members {
        required.extend(Some(name).filter(|name| !name.ends_with('?')));
        properties.insert(name.trim_end_matches('?').to_owned(), shape);
    }
    json!({
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": false,
    })
}

/// Lets an [`object`] have other members too.
pub(crate) fn loose(mut object: Value) -> Value {
    object["additionalProperties"] = true.into();
    object
}

/// Has the document list `shape` once, under `name`.
pub(crate) fn named(name: &str, mut shape: Value) -> Value {
    shape["title"] = name.into();
    shape
}
