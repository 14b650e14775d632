//! Holds answers against the OpenAPI document, in the part of JSON Schema that it uses.

use serde_json::Value;

use super::exchange::Reply;

/// Fails unless `reply` is one that the document allows for this request.
#[track_caller]
pub fn check(document: &Value, method: &str, target: &str, reply: &Reply) {
    let path = target.split('?').next().unwrap();
    let paths = document["paths"].as_object().unwrap().iter().filter(|it| matches(it.0, path));
    let found = paths.max_by_key(|(template, _)| template.split('/').count());
    let Some(operation) = found.and_then(|(_, methods)| methods.get(method.to_lowercase())) else {
        let is_refused = matches!(reply.status, 403..=405) || method == "HEAD";
        return assert!(is_refused, "{method} {path} answers, and is not in the document");
    };
    let responses = &operation["responses"];
    let response = responses.get(reply.status.to_string()).unwrap_or(&responses["default"]);
    let media = reply.header("content-type").unwrap().split(';').next().unwrap();
    let Some(content) = response["content"].get(media) else {
        panic!("{method} {path} is not said to give {} as {media}", reply.status)
    };
    let text = reply.text();
    let values = match media {
        "application/x-ndjson" => text.lines().collect(),
        _ if media.ends_with("json") => vec![text.as_str()],
        _ => Vec::new(),
    };
    for value in values {
        let is_fit = fits(document, &content["schema"], &serde_json::from_str(value).unwrap());
        assert!(is_fit, "{method} {path} gave {value}, which does not fit {}", content["schema"]);
    }
}

/// A last parameter may hold slashes.
fn matches(template: &str, path: &str) -> bool {
    let (parts, levels) = (template.split('/'), path.split('/'));
    let (wanted, given) = (parts.clone().count(), levels.clone().count());
    (given == wanted || (given > wanted && template.ends_with('}')))
        && parts.zip(levels).all(|(part, level)| part == level || part.starts_with('{'))
}

fn fits(document: &Value, schema: &Value, value: &Value) -> bool {
    let fits = |schema: &Value, value: &Value| fits(document, schema, value);
    let each = |list: &Value| list.as_array().cloned().unwrap_or_default().into_iter();
    let Some(rules) = schema.as_object() else { return schema == true };
    rules.iter().all(|(rule, term)| match rule.as_str() {
        "$ref" => fits(document.pointer(&term.as_str().unwrap()[1..]).unwrap(), value),
        "anyOf" => each(term).any(|schema| fits(&schema, value)),
        "enum" => each(term).any(|word| word == *value),
        "type" => match term.as_str().unwrap() {
            "null" => value.is_null(),
            "boolean" => value.is_boolean(),
            "integer" => value.is_u64() || value.is_i64(),
            "number" => value.is_number(),
            "string" => value.is_string(),
            "array" => value.is_array(),
            _ => value.is_object(),
        },
        "minimum" => value.as_f64() >= term.as_f64(),
        "items" => each(value).all(|item| fits(term, &item)),
        "required" => each(term).all(|name| value.get(name.as_str().unwrap()).is_some()),
        "additionalProperties" => value
            .as_object()
            .into_iter()
            .flatten()
            .all(|(name, member)| fits(schema["properties"].get(name).unwrap_or(term), member)),
        "properties" | "title" | "description" | "examples" => true,
        other => panic!("the document uses {other}, which nothing checks"),
    })
}

#[test]
fn a_member_too_many_too_few_or_of_another_type_does_not_fit() {
    let schema = serde_json::json!({
        "properties": {"a": {"type": "integer"}}, "required": ["a"], "additionalProperties": false,
    });
    let verdicts = [r#"{"a":1}"#, "{}", r#"{"a":"1"}"#, r#"{"a":1,"b":1}"#]
        .map(|text| fits(&Value::Null, &schema, &serde_json::from_str(text).unwrap()));
    assert_eq!(verdicts, [true, false, false, false]);
}
