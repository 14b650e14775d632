//! What the keywords of JSON Schema are for, under the names that its latest draft gives them.

use jsonschema::Draft;
use serde_json::{Map, Value};

/// Where a subschema stands under its keyword.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slot {
    Only,
    Index(usize),
    Name(String),
}

/// The keywords whose values are subschemas, alone or in an array.
const LISTS: [&str; 14] = [
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
    "prefixItems",
    "items",
    "contains",
    "unevaluatedItems",
    "additionalProperties",
    "propertyNames",
    "unevaluatedProperties",
];
/// The keywords whose values are subschemas under names.
const MAPS: [&str; 3] = ["properties", "patternProperties", "dependentSchemas"];

/// Whether the subschemas of `keyword` apply to the value itself, and not to its parts.
pub fn applies_in_place(keyword: &str) -> bool {
    LISTS[..7].contains(&keyword) || matches!(keyword, "$ref" | "dependentSchemas")
}

/// One subschema, taken apart.
#[derive(Default)]
pub struct Parts<'a> {
    /// The keywords that hold no subschema.
    pub facts: Map<String, Value>,
    pub children: Vec<(&'static str, Slot, &'a Value)>,
}

/// Takes apart all of `object` but its reference.
pub fn split(object: &Map<String, Value>, draft: Draft) -> Parts<'_> {
    let mut parts = Parts::default();
    if draft <= Draft::Draft7 && object.contains_key("$ref") {
        return parts;
    }
    let is_tuple = object.get("items").is_some_and(Value::is_array);
    for (written, value) in object {
        let is_flagged = |flag| object.get(flag) == Some(&Value::Bool(true));
        let keyword = match written.as_str() {
            "title" | "description" | "default" | "examples" | "deprecated" => written,
            "minimum" if is_flagged("exclusiveMinimum") => "exclusiveMinimum",
            "maximum" if is_flagged("exclusiveMaximum") => "exclusiveMaximum",
            "exclusiveMinimum" | "exclusiveMaximum" if value.is_boolean() => continue,
            "items" if is_tuple => "prefixItems",
            "additionalItems" if is_tuple => "items",
            "dependencies" => "dependentSchemas",
            "minContains" | "maxContains" if draft > Draft::Draft7 => written,
            "additionalItems" | "definitions" | "id" | "contentSchema" => continue,
            other if other.starts_with('$') || !draft.is_known_keyword(other) => continue,
            other => other,
        };
        match (LISTS.into_iter().chain(MAPS).find(|&it| it == keyword), value) {
            (Some(keyword), Value::Object(map)) if MAPS.contains(&keyword) => {
                for (name, value) in map {
                    if value.is_array() {
                        let needs =
                            parts.facts.entry("dependentRequired").or_insert(Map::new().into());
                        needs.as_object_mut().map(|it| it.insert(name.clone(), value.clone()));
                    } else {
                        parts.children.push((keyword, Slot::Name(name.clone()), value));
                    }
                }
            }
            (Some(keyword), Value::Array(list)) => {
                let each = |(index, value)| (keyword, Slot::Index(index), value);
                parts.children.extend(list.iter().enumerate().map(each));
            }
            (Some(keyword), _) => parts.children.push((keyword, Slot::Only, value)),
            (None, _) => _ = parts.facts.insert(keyword.into(), value.clone()),
        }
    }
    parts
}

/// A set of JSON's types.
pub mod types {
    use serde_json::{Map, Value};

    pub const NULL: u8 = 1;
    pub const BOOLEAN: u8 = 2;
    pub const INTEGER: u8 = 4;
    pub const NUMBER: u8 = 4 | 8;
    pub const STRING: u8 = 16;
    pub const ARRAY: u8 = 32;
    pub const OBJECT: u8 = 64;
    pub const ALL: u8 = 127;

    const NAMES: [(&str, u8); 7] = [
        ("number", NUMBER),
        ("integer", INTEGER),
        ("boolean", BOOLEAN),
        ("string", STRING),
        ("array", ARRAY),
        ("object", OBJECT),
        ("null", NULL),
    ];

    /// The types that `facts` allow.
    pub fn allowed(facts: &Map<String, Value>) -> u8 {
        let named = |name: &Value| NAMES.iter().find(|it| name == it.0).map_or(0, |it| it.1);
        let any = |keyword, each: &dyn Fn(&Value) -> u8| match facts.get(keyword) {
            Some(Value::Array(list)) => list.iter().fold(0, |set, value| set | each(value)),
            other => other.map_or(ALL, each),
        };
        any("type", &named) & any("enum", &of) & facts.get("const").map_or(ALL, of)
    }

    fn of(value: &Value) -> u8 {
        match value {
            Value::Null => NULL,
            Value::Bool(_) => BOOLEAN,
            Value::Number(number) if number.is_f64() => NUMBER,
            Value::Number(_) => INTEGER,
            Value::String(_) => STRING,
            Value::Array(_) => ARRAY,
            Value::Object(_) => OBJECT,
        }
    }

    pub fn describe(set: u8) -> String {
        let is_in =
            |it: &&(&str, u8)| set & it.1 == it.1 && (it.1 != INTEGER || set & NUMBER != NUMBER);
        match set {
            0 => "nothing".into(),
            ALL => "anything".into(),
            _ => NAMES.iter().filter(is_in).map(|it| it.0).collect::<Vec<_>>().join(" or "),
        }
    }
}
