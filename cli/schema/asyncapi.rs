//! `schema asyncapi`: a channel for each topic, and a message for each schema.

use serde_json::{Map, Value, json};
use strandlog_model::{Result, SchemaFormat, SchemaVersion};
use strandlog_schema::Schema;

use crate::args::Global;
use crate::exit::Done;
use crate::output::Out;

/// Prints the document: on one line with `--json`, and else indented.
pub async fn print(global: &Global) -> Done {
    let client = global.connect().await?;
    let [mut channels, mut operations, mut messages, mut schemas] = [(); 4].map(|()| Map::new());
    // The topics first: a schema that one of them has cannot be deleted, so it is listed.
    let topics = client.topics().await?;
    for info in client.schemas().await? {
        let (version, id) = (client.schema(&info.name, None).await?, identifier(&info.name));
        let (content_type, payload) = payload(&version, &id)?;
        let message = json!({
            "name": info.name,
            "contentType": content_type,
            "payload": {"$ref": format!("#/components/schemas/{id}")},
            "x-schema-version": version.info.version,
        });
        messages.insert(id.clone(), message);
        schemas.insert(id, payload);
    }
    for topic in topics {
        let id = identifier(&topic.name);
        let mut channel = json!({
            "title": topic.name,
            "address": format!("{}/{{key}}", escape(&topic.name, |it| !b"{}?#%".contains(&it), '%')),
            "parameters": {"key": {"description": "The levels of the key after its topic."}},
        });
        if let Some(schema) = topic.settings.schema.as_deref().map(identifier) {
            channel["messages"] =
                json!({&schema: {"$ref": format!("#/components/messages/{schema}")}});
        }
        for (verb, action) in [("append", "send"), ("read", "receive")] {
            let operation =
                json!({"action": action, "channel": {"$ref": format!("#/channels/{id}")}});
            operations.insert(format!("{verb}-{id}"), operation);
        }
        channels.insert(id, channel);
    }
    let document = json!({
        "asyncapi": "3.0.0",
        "info": {"title": "Strandlog topics", "version": env!("CARGO_PKG_VERSION")},
        "channels": channels,
        "operations": operations,
        "components": {"messages": messages, "schemas": schemas},
    });
    let mut out = Out::open()?;
    if global.json {
        out.json(&document);
    } else {
        out.buffer.extend(format!("{document:#}\n").into_bytes());
    }
    out.flush()
}

/// The content type of values, and the schema in its own language.
fn payload(
    SchemaVersion { source, .. }: &SchemaVersion,
    id: &str,
) -> Result<(&'static str, Value)> {
    let schema = Schema::compile(source)?;
    let embedded = schema.embedded(&source.text, &format!("#/components/schemas/{id}/schema"));
    let (content_type, format) = match source.format {
        SchemaFormat::Json => ("application/json", "application/schema+json;version=draft-07"),
        SchemaFormat::Avro => ("avro/binary", "application/vnd.apache.avro+json;version=1.9.0"),
        _ if source.text.contains("\"proto3\"") || source.text.contains("'proto3'") => {
            ("application/x-protobuf", "application/vnd.google.protobuf;version=3")
        }
        _ => ("application/x-protobuf", "application/vnd.google.protobuf;version=2"),
    };
    let mut payload = json!({"schemaFormat": format, "schema": embedded});
    if let Some(message) = &source.message {
        payload["x-message"] = message.as_str().into();
    }
    Ok((content_type, payload))
}

/// `name` in the few characters that AsyncAPI allows in one. Different names stay different.
fn identifier(name: &str) -> String {
    escape(name, |byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'), '.')
}

fn escape(name: &str, is_plain: impl Fn(u8) -> bool, mark: char) -> String {
    let each = |byte: u8| match byte.is_ascii_graphic() && is_plain(byte) {
        true => char::from(byte).to_string(),
        false => format!("{mark}{byte:02X}"),
    };
    name.bytes().map(each).collect()
}
