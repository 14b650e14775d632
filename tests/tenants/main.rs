//! Many tenants on one real server: who may do what, quotas, usage and TLS.

#[path = "../harness/mod.rs"]
pub mod harness;
#[path = "../server/peer.rs"]
mod peer;

mod access;
mod lobby;
mod quotas;
mod strangers;
mod tls;
mod tokens;
mod usage;

use serde_json::Value;

use crate::harness::{Finished, Running, Server};

/// The holder of a token, at the command line.
pub struct Holder {
    id: String,
    token: String,
}

impl Holder {
    /// Makes a tenant with `quotas`, and a token for all of it.
    #[track_caller]
    fn of_new(server: &Server, tenant: &str, quotas: &[&str]) -> Self {
        server.run(&[&["tenant", "create", tenant], quotas].concat()).ok();
        Self::with(server, tenant, &[])
    }

    /// Makes a token with `flags`.
    #[track_caller]
    fn with(server: &Server, tenant: &str, flags: &[&str]) -> Self {
        let made = server.json(&[&["token", "create", tenant], flags].concat()).remove(0);
        let [id, token] = ["id", "token"].map(|name| made[name].as_str().unwrap().to_owned());
        Self { id, token }
    }

    fn args<'a>(&'a self, args: &[&'a str]) -> Vec<&'a str> {
        [&["--token", &self.token], args].concat()
    }

    #[track_caller]
    fn run(&self, server: &Server, args: &[&str]) -> Finished {
        server.run(&self.args(args))
    }

    #[track_caller]
    fn json(&self, server: &Server, args: &[&str]) -> Vec<Value> {
        server.json(&self.args(args))
    }

    fn spawn(&self, server: &Server, args: &[&str]) -> Running {
        server.spawn(&self.args(args))
    }

    /// Imports `count` records of 1,000 bytes to `topic`, over 50 keys.
    #[track_caller]
    fn import(&self, server: &Server, topic: &str, count: usize) -> Finished {
        let value = "v".repeat(1000);
        let line = |number: usize| {
            format!("{{\"key\":\"{topic}/{}\",\"value\":\"{value}\"}}\n", number % 50)
        };
        server
            .pipe(&self.args(&["import", "-"]), (0..count).map(line).collect::<String>().as_bytes())
    }
}
