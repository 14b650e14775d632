//! The HTTP ports of a cluster.

#[path = "../../http/conform.rs"]
mod conform;
#[path = "../../http/exchange.rs"]
#[expect(dead_code, reason = "it is the single server's tests' too")]
mod exchange;

mod consumers;
mod records;
mod watching;

use std::sync::OnceLock;

use serde_json::Value;

use self::exchange::{Request, Site};
use crate::fleet::Fleet;

/// One node's port. Its requests have the admin's token, if there is one.
struct Port {
    host: String,
    token: Option<String>,
    document: OnceLock<Value>,
}

impl Port {
    fn all(fleet: &Fleet) -> Vec<Self> {
        let port = |host: &str| Self {
            host: host.to_owned(),
            token: fleet.admin_token(),
            document: OnceLock::new(),
        };
        fleet.nodes.iter().map(|node| port(node.http())).collect()
    }

    fn request(&self, method: &str, target: &str) -> Request<'_> {
        self.token.iter().fold(Request::new(self, method, target), |it, token| it.token(token))
    }

    fn get(&self, target: &str) -> Request<'_> {
        self.request("GET", target)
    }

    fn post(&self, target: &str) -> Request<'_> {
        self.request("POST", target)
    }
}

impl Site for Port {
    fn host(&self) -> String {
        self.host.clone()
    }

    fn document(&self) -> &Value {
        self.document.get_or_init(|| self.get("/openapi.json").open().rest().ok())
    }
}

/// A line for each of the keys `t/0` to `t/{keys - 1}`.
fn lines(keys: usize) -> String {
    (0..keys).map(|key| format!("{{\"key\":\"t/{key}\",\"value\":\"v\"}}\n")).collect()
}

/// Makes a token of the tenant `default`, and gives its id and the token.
#[track_caller]
fn token(fleet: &Fleet, flags: &[&str]) -> (String, String) {
    let made = fleet.nodes[0].json(&[&["token", "create", "default"], flags].concat()).remove(0);
    (made["id"].as_str().unwrap().to_owned(), made["token"].as_str().unwrap().to_owned())
}

#[track_caller]
fn drain(fleet: &Fleet, node: usize) {
    fleet.nodes[node].run(&["cluster", "drain", fleet.nodes[node].address()]).ok();
    fleet.settle();
}
