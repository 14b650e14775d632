//! A page from another origin can neither write nor read.

use crate::peer::Web;

/// The method and a path of each route in the document.
pub fn each_route(web: &Web) -> Vec<(String, String, bool)> {
    let paths = web.document()["paths"].as_object().unwrap().iter();
    let routes = paths.flat_map(|(template, methods)| {
        let path = template.replace(['{', '}'], "");
        methods.as_object().unwrap().iter().map(move |(method, operation)| {
            (method.to_uppercase(), path.clone(), operation.get("security").is_some())
        })
    });
    routes.collect()
}

#[test]
fn every_route_refuses_a_foreign_origin_or_host() {
    let web = Web::start(&[]);
    let others = [
        ("GET".to_owned(), "/none".to_owned(), true),
        ("OPTIONS".into(), "/v1/records".into(), true),
    ];
    for (method, path, _) in each_route(&web).into_iter().chain(others) {
        for (name, value) in [
            ("Origin", "https://other.test"),
            ("Origin", "null"),
            ("Origin", "http://127.0.0.1:1"),
            ("Origin", "http://localhost"),
            ("Host", "other.test"),
            ("Host", "127.0.0.1.other.test"),
            ("Sec-Fetch-Site", "cross-site"),
            ("Sec-Fetch-Site", "same-site"),
        ] {
            let reply = web.request(&method, &path).header(name, value).body("v").send();
            reply.fails(403, "");
            assert!(reply.headers.iter().all(|header| !header.0.starts_with("access-control")));
        }
    }
    // The page's own name has been pointed at the server, so the browser takes it for one origin.
    let rebound = web.post("/v1/keys/t/a").header("Host", "other.test:7421");
    rebound.header("Origin", "http://other.test:7421").send().fails(403, "--http-hosts");
    assert_eq!(web.json(&["topic", "list"]).len(), 0);
}

#[test]
fn its_own_pages_and_named_hosts_pass_and_no_answer_can_be_run() {
    let web = Web::start(&["--http-hosts", "logs.test,other.test:8080"]);
    let append = || web.post("/v1/keys/t/a").body("<script>");
    append().header("Origin", &web.url()).header("Sec-Fetch-Site", "same-origin").send().ok();
    append().header("Host", "localhost:1").header("Origin", "http://localhost:1").send().ok();
    append().header("Host", "logs.test").header("Origin", "https://logs.test").send().ok();
    append().header("Origin", "http://other.test:8080").send().ok();
    append().header("Origin", "http://other.test:8081").send().fails(403, "Origin");

    let values = web.get("/v1/keys/t/a?raw").send();
    assert_eq!(values.header("content-type"), Some("text/plain; charset=utf-8"));
    assert_eq!(values.header("x-content-type-options"), Some("nosniff"));
    assert_eq!(values.header("cross-origin-resource-policy"), Some("same-origin"));
    web.run(&["serve", "--http-hosts", "https://logs.test"]).fails(2, "--http-hosts: ");
}
