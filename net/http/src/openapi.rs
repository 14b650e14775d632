//! The OpenAPI 3.1 document, made of the routes' own declarations.

use std::sync::{Arc, OnceLock};

use axum::body::Bytes;
use axum::http::header;
use axum::response::IntoResponse;
use serde_json::{Map, Value, json};

use crate::problem::PROBLEM;
use crate::route::{JSON, Route};
use crate::shape;

const ABOUT: &str = "Strandlog is a durable broker of keyed streams. Where the media type is \
    `application/x-ndjson`, a body has a JSON value on each line, and the schema is that of one \
    line. Errors are the problem documents of RFC 9457.";

/// The route of the document, which describes `others` and itself.
pub(crate) fn route(others: &[Route]) -> Route {
    let text = Arc::new(OnceLock::<Bytes>::new());
    let own = text.clone();
    let serve = move |_| {
        let body = own.get().cloned().unwrap_or_default();
        async { Ok(([(header::CONTENT_TYPE, JSON)], body).into_response()) }
    };
    let route = Route::get("/openapi.json", "describeApi", serve)
        .summary("This document")
        .open()
        .gives(JSON, shape::map(shape::any()));
    text.get_or_init(|| format!("{:#}\n", document(others.iter().chain([&route]))).into());
    route
}

fn document<'a>(routes: impl Iterator<Item = &'a Route>) -> Value {
    let (mut paths, mut schemas) = (json!({}), Map::new());
    for route in routes {
        let method = route.method.as_str().to_ascii_lowercase();
        paths[route.template.replace("{*", "{")][method] = operation(route);
    }
    hoist(&mut paths, &mut schemas);
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Strandlog", "version": env!("CARGO_PKG_VERSION"), "description": ABOUT},
        "security": [{"token": []}, {}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    })
}

fn operation(route: &Route) -> Value {
    let parameters = route.parameters.iter().map(|it| {
        let (name, place, about, is_required) = (it.name, it.place, it.about, it.is_required);
        json!({"name": name, "in": place, "description": about, "required": is_required, "schema": it.shape})
    });
    let mut operation = json!({
        "operationId": route.id,
        "summary": route.summary,
        "parameters": parameters.collect::<Vec<_>>(),
        "responses": {"200": {"description": "Done", "content": content(&route.gives)}},
    });
    if !route.about.is_empty() {
        operation["description"] = route.about.into();
    }
    if !route.takes.is_empty() {
        operation["requestBody"] = json!({"content": content(&route.takes)});
    }
    if route.is_open {
        operation["security"] = json!([]);
    }
    let common: &[_] = match route.is_open {
        true => &[(403, "The request comes from another origin")],
        false => &[
            (400, "The request can never succeed as it stands"),
            (401, "The token is missing, unknown or revoked"),
            (403, "The token does not allow this, or the request comes from another origin"),
        ],
    };
    let problems = common.iter().chain(&route.fails).map(|(code, when)| (code.to_string(), *when));
    for (status, when) in problems.chain([("default".to_owned(), "Any other problem")]) {
        let content = content(&[(PROBLEM, problem())]);
        operation["responses"][status] = json!({"description": when, "content": content});
    }
    operation
}

fn content(forms: &[(&str, Value)]) -> Value {
    let bare = |media: &str| media.split(';').next().unwrap_or(media).to_owned();
    forms.iter().map(|(media, shape)| (bare(media), json!({"schema": shape}))).collect()
}

/// The shape of a problem document. A route tells of the members that it adds.
pub(crate) fn problem() -> Value {
    let members = shape::object([
        ("type", shape::text()),
        ("title", shape::text()),
        ("status", shape::count()),
        ("detail", shape::text()),
        ("kind?", shape::text()),
        ("current_version?", shape::count()),
    ]);
    shape::named("Problem", shape::loose(members))
}

/// Moves the named shapes within `value` to `schemas`, and leaves references.
fn hoist(value: &mut Value, schemas: &mut Map<String, Value>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| hoist(item, schemas)),
        Value::Object(members) => members.values_mut().for_each(|member| hoist(member, schemas)),
        _ => {}
    }
    if let Some(name) = value.get("title").and_then(Value::as_str).map(str::to_owned) {
        let reference = json!({"$ref": format!("#/components/schemas/{name}")});
        let shape = std::mem::replace(value, reference);
        debug_assert!(schemas.get(&name).is_none_or(|other| *other == shape), "two of {name}");
        schemas.insert(name, shape);
    }
}
