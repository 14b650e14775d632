//! `schema asyncapi`.

use std::process::Command;

use serde_json::Value;

use crate::harness::{self, Server};
use crate::{ORDERS, file, order, topic};

const ODD_NAME: &str = "Größe {1} #?";

fn described() -> Server {
    let server = Server::start();
    ORDERS.iter().for_each(|(name, _)| topic(&server, name, name, &order(name, 2)));
    let tree = r##"{"$id":"https://example.com/tree","type":"object","examples":[{"$ref":"x"}],
        "properties":{"kids":{"type":"array","items":{"$ref":"#"}},"size":{"$ref":"#n","maximum":9}},
        "$defs":{"n":{"$anchor":"n","type":"integer"}}}"##;
    topic(&server, ODD_NAME, "json", tree);
    server.run(&["topic", "create", "plain"]).ok();
    server
}

#[test]
fn each_topic_leads_to_its_schema() {
    let document = described().json(&["schema", "asyncapi"]).remove(0);
    let follow = |link: &Value| document.pointer(&link["$ref"].as_str().unwrap()[1..]).unwrap();
    let payload = |name| follow(&follow(&document["channels"][name]["messages"][name])["payload"]);
    assert_eq!(payload("json")["schema"]["properties"]["price"]["multipleOf"], 0.01);
    assert_eq!(payload("avsc")["schema"]["fields"][2]["name"], "note");
    assert_eq!(payload("proto")["schema"], order("proto", 2));
    assert_eq!(follow(&document["operations"]["read-plain"]["channel"])["address"], "plain/{key}");
}

#[test]
#[ignore = "needs the AsyncAPI parser, which .ci/schemas.sh installs"]
fn the_official_parser_accepts_the_document() {
    let parser =
        std::env::var("ASYNCAPI_PARSER").expect("ASYNCAPI_PARSER names the package's folder");
    let script = "const [folder, file] = process.argv.slice(1);
        new (require(folder).Parser)().parse(fs.readFileSync(file, 'utf8')).then(result => {
            const faults = result.diagnostics.filter(it => it.severity < 2).map(it => it.message);
            const topics = result.document?.channels().all().map(it => it.messages().all().length);
            console.log(JSON.stringify({faults, topics}));
        })";
    let parse = |server: &Server, document: &str| {
        let mut node = Command::new("node");
        node.args(["-e", script, &parser, &file(server, "asyncapi.json", document)]);
        harness::run(node, b"").ok()
    };
    for (server, topics) in [(Server::start(), "[]"), (described(), "[1,1,1,0,1]")] {
        let document = server.run(&["schema", "asyncapi"]).ok();
        assert_eq!(parse(&server, &document), format!("{{\"faults\":[],\"topics\":{topics}}}\n"));
        assert!(!parse(&server, &document.replace("\"info\"", "\"no\"")).contains("\"faults\":[]"));
    }
}
