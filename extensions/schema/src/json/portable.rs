//! A JSON Schema of any draft as one of draft 7, for a document that embeds it.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::Rules;
use super::keywords::Slot;

impl Rules {
    /// `base` is the pointer at which it will stand, such as `#/components/schemas/order`.
    pub fn draft_7(&self, base: &str) -> Value {
        let references = self.graph.rules.iter().flat_map(|rule| rule.under("$ref"));
        let shared: BTreeSet<_> = references.map(|edge| edge.to).collect();
        let writer = Writer { rules: self, base, shared: &shared };
        let mut root = writer.rule(0);
        let each = |&id: &usize| (format!("s{id}"), writer.rule(id));
        let definitions: Map<_, _> = shared.iter().filter(|&&id| id > 0).map(each).collect();
        if !definitions.is_empty() {
            root["definitions"] = definitions.into();
        }
        root
    }
}

struct Writer<'a> {
    rules: &'a Rules,
    base: &'a str,
    /// The subschemas that are referred to. Each is written once, so the text grows no larger.
    shared: &'a BTreeSet<usize>,
}

impl Writer<'_> {
    fn link(&self, id: usize) -> Value {
        match id {
            0 => json!({"$ref": self.base}),
            _ if self.shared.contains(&id) => {
                json!({"$ref": format!("{}/definitions/s{id}", self.base)})
            }
            _ => self.rule(id),
        }
    }

    fn rule(&self, id: usize) -> Value {
        let rule = &self.rules.graph.rules[id];
        if rule.types == 0 && rule.edges.is_empty() {
            return false.into();
        }
        let mut out = rule.facts.clone();
        // A reader would follow what only looks like a reference.
        out.retain(|name, value| {
            !matches!(name.as_str(), "default" | "examples")
                || !value.to_string().contains("\"$ref\":")
        });
        if let Some(needs) = out.remove("dependentRequired") {
            out.insert("dependencies".into(), needs);
        }
        let is_tuple = rule.under("prefixItems").next().is_some();
        for edge in &rule.edges {
            let keyword = match edge.keyword {
                "$ref" if rule.edges.len() == 1 && out.is_empty() => return self.link(edge.to),
                // In draft 7, a reference hides all that stands beside it.
                "$ref" => "allOf",
                "prefixItems" => "items",
                "items" if is_tuple => "additionalItems",
                "dependentSchemas" => "dependencies",
                other => other,
            };
            let (place, inner) = (out.entry(keyword).or_insert(Value::Null), self.link(edge.to));
            match (&edge.slot, place) {
                (Slot::Name(name), place) if place.is_null() || place.is_object() => {
                    place[name] = inner
                }
                (Slot::Only, place) if keyword != "allOf" => *place = inner,
                (_, Value::Array(list)) => list.push(inner),
                (_, place) => *place = json!([inner]),
            }
        }
        out.into()
    }
}
