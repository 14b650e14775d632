//! The OpenAPI document. That answers fit it is checked by every other test's requests.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::json;

use crate::harness::run;
use crate::peer::Web;

#[test]
fn the_document_has_every_route_with_its_parameters_and_the_manual_names_them() {
    let web = Web::start(&[]);
    let (paths, mut ids) = (web.document()["paths"].as_object().unwrap(), BTreeSet::new());
    let mut routes = Vec::new();
    for (path, methods) in paths {
        for (method, operation) in methods.as_object().unwrap() {
            routes.push(format!("{method} {path}"));
            assert!(ids.insert(operation["operationId"].to_string()), "{path}");
            assert_ne!(operation["summary"], "", "{path}");
            let parameters = operation["parameters"].as_array().unwrap().iter();
            let declared = parameters.filter(|it| it["in"] == "path").map(|it| it["name"].clone());
            let named = path.split('{').skip(1).map(|rest| json!(rest.split('}').next()));
            assert!(declared.eq(named), "{path}");
        }
        let (manual, start) = (include_str!("../../docs/http.md"), path.split('{').next().unwrap());
        assert!(manual.contains(start) || !path.starts_with("/v1/"), "{path}");
    }
    let promised = "post /v1/keys/{key},get /v1/keys/{key},post /v1/records,\
        post /v1/groups/{name}/pull,post /v1/groups/{name}/ack,post /v1/groups/{name}/nack,\
        post /v1/groups/{name}/extend,get /metrics,get /healthz,get /readyz,get /openapi.json";
    promised.split(',').for_each(|route| assert!(routes.iter().any(|it| it == route), "{route}"));
}

#[test]
#[ignore = "needs openapi-spec-validator, in the Python that OPENAPI_PYTHON names"]
fn a_validator_accepts_the_document_and_not_a_broken_one() {
    let mut document = Web::start(&[]).document().clone();
    let validate = |document: &serde_json::Value| {
        let mut command = Command::new(std::env::var_os("OPENAPI_PYTHON").expect("OPENAPI_PYTHON"));
        command.args(["-m", "openapi_spec_validator", "--schema", "3.1", "-"]);
        run(command, document.to_string().as_bytes())
    };
    assert_eq!(validate(&document).ok().trim(), "stdin: OK");
    document["paths"]["/v1/keys/{key}"]["get"]["parameters"][0]["name"] = "other".into();
    assert_eq!(validate(&document).code, Some(1));
}
