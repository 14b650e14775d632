//! Topics with a schema.

use serde_json::{Value, json};

use crate::peer::{Web, column};

fn with_schema(format: &str, schema: &Value) -> Web {
    let web = Web::start(&[]);
    web.pipe(&["schema", "add", "s", "-", "--format", format], schema.to_string().as_bytes()).ok();
    web.run(&["topic", "create", "t", "--schema", "s"]).ok();
    web
}

#[test]
fn a_value_that_does_not_fit_is_refused_with_its_fields_path() {
    let price = json!({"type": "object", "properties": {"price": {"type": "number"}}});
    let web = with_schema("json", &json!({"type": "object", "properties": {"bid": price}}));
    let (good, bad) = (json!({"bid": {"price": 1}}), json!({"bid": {"price": "high"}}));
    web.post("/v1/keys/t/a").body(bad.to_string()).send().fails(400, "price");
    let lines = [("u/a", &bad), ("t/a", &good), ("tt/a", &bad), ("t/a", &bad)];
    let body = lines.map(|(key, value)| json!({"key": key, "value": value}).to_string()).join("\n");
    let problem = web.post("/v1/records").body(&body).send().fails(400, "price");
    assert_eq!((&problem["line"], &problem["records"]), (&json!(4), &json!(0)));
    assert_eq!(web.post("/v1/records?skip-bad").body(&body).send().ok()["records"], 3);
}

#[test]
fn a_binary_value_goes_in_and_comes_out_as_json() {
    let avro =
        json!({"type": "record", "name": "Bid", "fields": [{"name": "price", "type": "long"}]});
    let web = with_schema("avro", &avro);
    web.run(&["group", "create", "g", "t/**"]).ok();
    web.post("/v1/keys/t/a").body(r#"{"price":1}"#).send().ok();
    web.post("/v1/records").body(r#"{"key":"t/a","value":{"price":2}}"#).send().ok();
    web.post("/v1/keys/t/a?raw").body([6]).send().ok();
    web.post("/v1/keys/t/a").body(r#"{"price":"high"}"#).send().fails(400, "price");

    let read = web.get("/v1/keys/t/a").send();
    assert_eq!(read.text(), web.run(&["--json", "read", "t/a"]).ok());
    let values = [1, 2, 3].map(|price| json!({"price": price}).to_string());
    assert_eq!(column(&read.lines(), "value"), json!(values));
    assert_eq!(web.get("/v1/keys/t/a?raw").send().body, b"\x02\n\x04\n\x06\n");
    assert_eq!(web.post("/v1/groups/g/pull?wait=1m").send().lines()[0]["value"], values[0]);
}
